//! Taking over a machine and forgetting its files, on disks in memory.

mod forget;
mod late_writes;
mod lists;
mod mistakes;
mod readers;
mod take_over;

use leaflog::{Forgotten, TakeOverOptions, TakenOver};
use leaflog_tests::logs::log_of;
use leaflog_tests::world::{Files, Machine, World, difference, tiny_world};
use serde_json::Value;

/// A world of `living` machines, and one more that knows them. That one is no part of the world, so nothing that it writes
/// from now on arrives anywhere unless the test [gives](give) it.
fn world_and_doomed(living: usize) -> (World, Machine) {
    let mut world = tiny_world(living + 1);
    let doomed = world.machines.pop().unwrap();
    (world, doomed)
}

/// Makes the copy that `to` has of the directory of `from` equal to the original, and has `to` catch up.
fn give(from: &Machine, to: &Machine) {
    from.flush().unwrap();
    put_files(to, &from.dir(), &from.files_in(&from.dir()));
}

/// Makes `files` all that a machine has in one directory, and has it catch up.
fn put_files(to: &Machine, dir: &str, files: &Files) {
    difference(&to.files_in(dir), files).iter().for_each(|delivery| to.receive(delivery));
    to.catch_up().unwrap();
}

/// The same as [`give`], but the files whose names `is_late` accepts stay as `to` has them.
fn give_without(from: &Machine, to: &Machine, is_late: impl Fn(&str) -> bool) {
    from.flush().unwrap();
    let deliveries = difference(&to.files_in(&from.dir()), &from.files_in(&from.dir()));
    deliveries.iter().filter(|(name, _)| !is_late(name)).for_each(|delivery| to.receive(delivery));
    to.catch_up().unwrap();
}

fn give_all(from: &Machine, world: &World) {
    world.machines.iter().for_each(|machine| give(from, machine));
}

fn options(change: impl FnOnce(&mut TakeOverOptions)) -> TakeOverOptions {
    let mut options = TakeOverOptions::default();
    change(&mut options);
    options
}

#[track_caller]
fn take_over(heir: &Machine, dead: &Machine) -> TakenOver {
    heir.take_over(&dead.id.to_string(), &TakeOverOptions::default()).unwrap()
}

/// Lets the world settle, has `heir` forget a machine, and lets the world settle again.
#[track_caller]
fn forget(world: &mut World, heir: usize, dead: &Machine) -> Forgotten {
    world.settle();
    world.allow_forgetting(dead.id);
    let forgotten = world[heir].forget(&dead.id.to_string()).unwrap();
    world.settle();
    forgotten
}

/// The names of the logs, objects and pack logs that a machine has of `dead`.
fn content_left(machine: &Machine, dead: &Machine) -> Vec<String> {
    let names = machine.files_in(&format!("machines/{}", dead.id)).into_keys();
    names
        .filter(|name| log_of(name).is_some() || name.contains("/objects/") || name.contains("/git/"))
        .collect()
}

/// The tree on which all machines and a new one agree, after checking that none of them has anything to warn of.
#[track_caller]
fn sound(world: &World) -> Value {
    let tree = world.converged();
    for machine in &world.machines {
        assert_eq!(machine.status().unwrap().warnings, [""; 0]);
        let findings = machine.doctor().unwrap().findings;
        assert!(findings.iter().all(|finding| finding.severity == leaflog::Severity::Note), "{findings:?}");
    }
    tree
}
