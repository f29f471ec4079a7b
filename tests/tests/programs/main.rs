//! Tests that run the real programs.
#![cfg(unix)]

mod alarms;
mod arrays;
mod commands;
mod conditions;
mod crowds;
mod damaged_cache;
mod doctor;
mod files;
mod home;
mod http;
mod http_limits;
mod install;
mod kills;
mod links;
mod mongodb;
mod moving;
mod older_copies;
mod past;
mod placeholders;
mod refusals;
mod requests;
mod service;
mod slow_clients;
mod syncthing;
mod syncthing_settings;
mod turns;
mod vanishing;
mod watches;
