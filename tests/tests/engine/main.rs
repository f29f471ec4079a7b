//! The engine on disks in memory, with the test playing the sync tool.

mod bundles;
mod cache;
mod collection;
mod damage;
mod delivery;
mod entries;
mod growth;
mod journal;
mod large_values;
mod merge;
mod migration;
mod retries;
mod simulator;
mod sweeps;
mod upgrade;

use std::time::Duration;

use leaflog::ErrorKind;
use leaflog_tests::world::Machine;
use serde_json::Value;

const SECOND: Duration = Duration::from_secs(1);

/// The value at a path, or why there is none.
fn read(machine: &Machine, path: &str) -> Result<Value, ErrorKind> {
    machine.get(path).map_err(|error| error.kind())?.ok_or(ErrorKind::NotFound)
}

/// A message with its paths written as the tests write them, on Windows too.
fn with_slashes(message: impl ToString) -> String {
    message.to_string().replace(std::path::MAIN_SEPARATOR, "/")
}

/// The last key of an entry's path.
fn name(entry: &str) -> &str {
    entry.rsplit('/').next().unwrap()
}
