//! What Leaflog's tests share.

pub mod cloud;
pub mod encrypted;
pub mod git;
pub mod host;
pub mod logs;
pub mod memfs;
pub mod model;
pub mod plant;
pub mod programs;
pub mod sim;
pub mod sweep;
pub mod syncthing;
pub mod theft;
pub mod threads;
pub mod tool;
pub mod world;
