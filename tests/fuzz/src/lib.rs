//! What the fuzz targets share: a small real store to start from, and the mending of checksums.

#[path = "../../src/host.rs"]
pub mod host;
#[path = "../../src/memfs/mod.rs"]
pub mod memfs;
pub mod mutate;
pub mod repository;
pub mod sample;
pub mod seal;

use std::fs;
use std::path::Path;

/// Puts the first inputs where `cargo fuzz run` looks for them. They are made afresh, so they follow the format.
pub fn plant_seeds(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&dir).unwrap();
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(dir.join(format!("seed-{number}")), seed).unwrap();
    }
}
