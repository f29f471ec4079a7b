//! Tests that run the real programs.
#![cfg(unix)]

mod commands;
mod files;
mod home;
mod http;
mod http_limits;
mod install;
mod kills;
mod placeholders;
mod service;
mod syncthing;
mod turns;
