//! Files and the object store, on disks in memory. Objects are tiny, so a few kilobytes fill several packs.

mod arrival;
mod damage;
mod packing;
mod rejections;
mod small_disks;
mod storing;
mod sweeps;
mod twins;

use leaflog::internals::ObjectSizes;
use leaflog::{ErrorKind, Level, Problem};
use leaflog_tests::git::noise;
use leaflog_tests::world::{FOLDER, Files, Machine, World, tiny_world as world};

/// One chunk, which is left loose.
const SMALL: usize = 200;
/// A pack of its own.
const MEDIUM: usize = 12_000;
/// Several packs, and two levels of manifests.
const LARGE: usize = 100_000;

/// Stores noise at a path, and returns it.
fn put(machine: &Machine, path: &str, seed: u64, len: usize) -> Vec<u8> {
    let bytes = noise(seed, len);
    machine.put_file(path, &bytes[..]).unwrap();
    bytes
}

fn read(machine: &Machine, path: &str) -> leaflog::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    machine.open_file(path)?.copy_to(&mut bytes).map(|()| bytes)
}

#[track_caller]
fn assert_reads(machine: &Machine, path: &str, expected: &[u8]) {
    assert!(read(machine, path).unwrap() == expected, "{path} has other bytes");
}

#[track_caller]
fn kind<T>(result: leaflog::Result<T>) -> ErrorKind {
    result.err().expect("it should fail").kind()
}

/// The files of a machine's own object store whose names have `part` in them.
fn objects(machine: &Machine, part: &str) -> Files {
    let mut files = machine.files_in(&format!("{}/objects", machine.dir()));
    files.retain(|name, _| name.contains(part));
    files
}

fn object_bytes(machine: &Machine) -> usize {
    objects(machine, "").values().map(|bytes| bytes.len()).sum()
}

fn on_disk(name: &str) -> String {
    format!("{FOLDER}/{name}")
}

fn names(problems: &[Problem]) -> Vec<&str> {
    problems.iter().map(|problem| problem.file.as_str()).collect()
}

#[track_caller]
fn assert_sound(machine: &Machine) {
    assert_eq!(machine.pack_doctor().unwrap().problems, []);
    assert_eq!(machine.verify(Level::Content, true).unwrap().problems, []);
    assert_eq!(machine.problems(), []);
}
