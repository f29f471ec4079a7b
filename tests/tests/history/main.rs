//! All that reads the folder itself, or looks back: reads without the cache, history, events and verification.

mod conflicts;
mod deleted;
mod events;
mod kept_indexes;
mod large;
mod large_listings;
mod lasting_conflicts;
mod past;
mod restore;
mod unaware_writes;
mod uncached;
mod undo;
mod verify;
mod whole;

use std::time::Duration;

use leaflog::internals::Clock;
use leaflog::{Committed, Restored};
use leaflog_tests::world::{A, Machine, World};
use serde_json::Value;

const DAY: Duration = Duration::from_secs(86_400);

/// A time that lies between all writes so far and all later ones.
fn moment(world: &mut World) -> String {
    world.advance(Duration::from_secs(1));
    let now = world[A].computer.clock.now().to_string();
    world.advance(Duration::from_secs(1));
    now
}

/// The names, within the folder, of a machine's own files that end in `suffix`.
fn files(machine: &Machine, suffix: &str) -> Vec<String> {
    machine.files_in(&machine.dir()).into_keys().filter(|name| name.ends_with(suffix)).collect()
}

/// The version of a write. No later write shares it.
fn version(
    world: &mut World,
    machine: usize,
    write: impl FnOnce(&Machine) -> leaflog::Result<Committed>,
) -> String {
    world.advance(Duration::from_secs(1));
    let version = write(&world[machine]).unwrap().version.unwrap();
    world.advance(Duration::from_secs(1));
    version
}

/// The key of a row. Keys sort as their numbers do.
fn key(number: usize) -> String {
    format!("k{number:05}")
}

/// Fills `/rows` so that each row after the hundredth has a record of its own. The keys of a new or small object are bundled.
fn write_separate_rows(machine: &Machine, count: usize) {
    for numbers in [0..100, 100..count] {
        machine.patch("/rows", &numbers.map(|number| (key(number), number)).collect::<Value>()).unwrap();
    }
}

fn undo(world: &mut World, machine: usize, version: &str) -> Restored {
    world.advance(Duration::from_secs(1));
    let undone = world[machine].undo(version, &Default::default()).unwrap();
    world.advance(Duration::from_secs(1));
    undone
}
