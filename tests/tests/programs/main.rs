//! Tests that run the real programs.
//!
//! Those that need signals, modes, links, a shell or a Unix socket run only on Unix.

mod alarms;
mod arrays;
mod commands;
mod conditions;
#[cfg(unix)]
mod crowds;
mod damaged_cache;
mod doctor;
#[cfg(unix)]
mod files;
#[cfg(unix)]
mod home;
mod http;
#[cfg(unix)]
mod http_limits;
#[cfg(unix)]
mod install;
mod kills;
#[cfg(unix)]
mod links;
mod mongodb;
mod moving;
mod older_copies;
mod origins;
mod past;
mod placeholders;
mod refusals;
#[cfg(unix)]
mod requests;
#[cfg(unix)]
mod service;
#[cfg(unix)]
mod slow_clients;
#[cfg(unix)]
mod syncthing;
#[cfg(unix)]
mod syncthing_settings;
mod tokens;
mod turns;
mod vanishing;
#[cfg(unix)]
mod watches;
