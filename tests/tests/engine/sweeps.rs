//! Every file call of each kind of work fails in turn, and the power is cut at each.

use std::cell::Cell;

use leaflog::internals::{Tuning, seal_around};
use leaflog_tests::host::DAY;
use leaflog_tests::sweep::sweep;
use leaflog_tests::world::{A, B, Machine, World};
use serde_json::{Value, json};

/// A has a sealed day with an entry, a deleted one and an overwritten key, and B knows all of it.
fn world_with_garbage() -> World {
    let world = World::new(2);
    world[A].add("/tasks", &json!({"n": 1})).unwrap();
    let deleted = world[A].add("/tasks", &json!({"n": 2})).unwrap();
    world[A].put("/x", &1).unwrap();
    world[A].put("/x", &2).unwrap();
    world[A].seal().unwrap();
    world.settle();
    world[B].remove(&deleted).unwrap();
    world.settle();
    world
}

/// Sweeps work on A that must end with `after` if it is acknowledged, and else with that or with `before`.
fn sweep_a(mut world: World, work: impl Fn(&Machine) -> leaflog::Result<()>, before: &Value, after: &Value) {
    world[A].stop();
    let runs = sweep(&world[A], work, |machine, acknowledged| {
        machine.catch_up().unwrap();
        let found = machine.tree();
        assert!(found == *after || found == *before && !acknowledged, "{found}");
        machine.newcomer().assert_shows(&found);
    });
    println!("{runs} runs");
}

fn sweep_unchanging(world: World, work: impl Fn(&Machine) -> leaflog::Result<()>) {
    let tree = world[A].tree();
    sweep_a(world, work, &tree, &tree);
}

fn sweep_put(world: World, value: Value) {
    let (before, mut after) = (world[A].tree(), world[A].tree());
    after["new"] = value;
    sweep_a(world, |machine| machine.put("/new", &after["new"]).map(drop), &before, &after);
}

#[test]
fn a_commit_that_opens_a_day_survives_every_fault() {
    sweep_put(world_with_garbage(), json!({"a": 1, "b": 2}));
}

#[test]
fn a_commit_of_a_large_value_to_an_open_log_survives_every_fault() {
    let world = World::new(1);
    world[A].put("/old", &1).unwrap();
    sweep_put(world, json!({"small": 1, "large": "x".repeat(66_000)}));
}

#[test]
fn a_seal_that_finishes_a_month_survives_every_fault() {
    let mut world = World::new(1);
    world[A].put("/x", &1).unwrap();
    world.advance(DAY * 20);
    world[A].put("/y", &2).unwrap();
    sweep_unchanging(world, |machine| machine.seal().map(drop));
}

#[test]
fn a_commit_during_a_seal_survives_every_fault() {
    let mut world = World::new(1);
    world[A].put("/before", &1).unwrap();
    world[A].stop();
    let acknowledged = Cell::new(false);
    let work = |machine: &Machine| {
        acknowledged.set(false);
        seal_around(machine, || acknowledged.set(machine.put("/during", &2).is_ok())).map(drop)
    };
    sweep(&world[A], work, |machine, _| {
        machine.sync().unwrap();
        let found = machine.tree();
        let is_whole = found == json!({"before": 1, "during": 2});
        assert!(is_whole || found == json!({"before": 1}) && !acknowledged.get(), "{found}");
        machine.newcomer().assert_shows(&found);
    });
}

#[test]
fn copying_sealing_and_rewriting_survive_every_fault() {
    let world = world_with_garbage();
    let mut rehearsal = world[A].fork(0);
    rehearsal.start().unwrap();
    let done = rehearsal.compact(true).unwrap();
    assert!(done.records_copied > 0 && done.logs_rewritten > 0, "{done:?}");
    sweep_unchanging(world, |machine| machine.compact(true).map(drop));
}

#[test]
fn deleting_old_revisions_survives_every_fault() {
    let world = world_with_garbage();
    assert!(world[A].compact(true).unwrap().space.awaiting_peers_bytes > 0);
    world.copy(A, B);
    world[B].sync().unwrap();
    world.copy(B, A);
    sweep_unchanging(world, |machine| machine.sync());
}

#[test]
fn taking_in_a_peers_days_and_merging_the_cache_survive_every_fault() {
    let mut world = World::new(2);
    world[A].settings.cache = Tuning::tiny();
    world[A].put("/mine", &1).unwrap();
    world.settle();
    for day in 0..3 {
        world[B].put(&format!("/theirs/{day}"), &"x".repeat(1500)).unwrap();
        world[B].seal().unwrap();
    }
    world[B].put("/theirs/open", &1).unwrap();
    world[B].flush().unwrap();
    world.copy(B, A);
    let tree = world[B].tree();
    sweep_a(world, |machine| machine.sync(), &tree, &tree);
}
