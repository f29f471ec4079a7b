//! Texts and counters.

mod conflicts;
mod counters;
mod editors;
mod past;
mod programs;
mod simulator;
mod space;
mod texts;

use std::time::Duration;

use leaflog::{Batch, Committed};
use leaflog_tests::world::{A, Machine, World};

/// Settled machines that all have this text at `/note`.
fn with_note(machines: usize, text: &str) -> World {
    let mut world = World::new(machines);
    write(&mut world, A, |a| a.put_text("/note", text, None));
    world.settle();
    world
}

/// Makes a write that no other shares a time with, and returns its version.
fn write(
    world: &mut World,
    machine: usize,
    write: impl FnOnce(&Machine) -> leaflog::Result<Committed>,
) -> String {
    world.advance(Duration::from_secs(1));
    let version = write(&world[machine]).unwrap().version.expect("it has written something");
    world.advance(Duration::from_secs(1));
    version
}

fn edit(world: &mut World, machine: usize, text: &str) -> String {
    write(world, machine, |store| store.put_text("/note", text, None))
}

fn commit(machine: &Machine, lines: &str) -> leaflog::Result<Committed> {
    machine.commit(Batch::from_json_lines(lines)?)
}

/// Each loser's path and value.
fn losers(machine: &Machine) -> Vec<(String, serde_json::Value)> {
    let value = |conflict: &leaflog::Conflict| {
        serde_json::from_str(conflict.loser.value.as_ref().unwrap().get()).unwrap()
    };
    machine.conflicts("/").unwrap().iter().map(|conflict| (conflict.path.clone(), value(conflict))).collect()
}
