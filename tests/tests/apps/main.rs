//! What people and apps build on: data in and out, the examples, the dashboard, and the stated limits.

mod browser;
mod dashboard;
#[cfg(unix)]
mod examples;
mod export;
mod import;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(unix)]
mod notes;

use std::fs;
use std::path::{Path, PathBuf};

use leaflog::Store;
use leaflog::internals::{Host, Settings, Setup};
use leaflog_tests::programs::{World, files_in};

/// A store of its own, opened as an app would.
fn open(world: &World, name: &str) -> Store {
    Store::open(world.path(name), world.path(&format!("app-{name}"))).unwrap()
}

/// A machine on the shared folder that counts as another computer.
fn other_computer(world: &World, folder: &Path, name: &str) -> Setup {
    let (state, cache) = (world.path(&format!("state-{name}")), world.path(&format!("cache-{name}")));
    let host = Host { id: name.into(), ..Host::real() };
    let setup = Setup { host, folder: folder.into(), state, cache, settings: Settings::default() };
    setup.init(Some(name), true).unwrap();
    setup
}

/// What `get` prints.
fn text(store: &Store, path: &str) -> String {
    let mut text = Vec::new();
    store.snapshot().write_json(path, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

/// Takes the last file of this kind out of `dir`, as if it had not arrived, and returns it.
fn withhold(dir: &Path, extension: &str) -> (PathBuf, Vec<u8>) {
    let file =
        files_in(dir).into_iter().rfind(|file| file.extension().is_some_and(|own| own == extension)).unwrap();
    let bytes = fs::read(&file).unwrap();
    fs::remove_file(&file).unwrap();
    (file, bytes)
}
