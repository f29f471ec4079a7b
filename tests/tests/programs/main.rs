//! Tests that run the real programs.
#![cfg(unix)]

mod arrays;
mod commands;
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
mod older_copies;
mod past;
mod placeholders;
mod requests;
mod service;
mod syncthing;
mod turns;
mod vanishing;
