//! What a store needs after years: replacing a computer, purging a secret, finding what takes space, small disks, and moving to a new store.

mod commands;
mod heirs;
mod keep_names;
mod on_demand;
mod purge;
mod usage;

use leaflog::{Batch, ErrorKind};
use leaflog_tests::logs::holds;
use leaflog_tests::world::Machine;
use serde_json::Value;

#[track_caller]
fn kind<T>(result: leaflog::Result<T>) -> ErrorKind {
    result.err().expect("it should fail").kind()
}

fn read(machine: &Machine, path: &str) -> leaflog::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    machine.open_file(path)?.copy_to(&mut bytes).map(|()| bytes)
}

fn add_owned(machine: &Machine, path: &str, value: Value, owner: &str) -> String {
    let mut batch = Batch::new();
    batch.add_owned(path, &value, owner).unwrap();
    machine.commit(batch).unwrap().added.concat()
}

/// A text that is too long for a log, and holds `word` in each of its chunks.
fn large(word: &str) -> String {
    (0..70_000 / word.len()).map(|number| format!("{word}{number} ")).collect()
}
