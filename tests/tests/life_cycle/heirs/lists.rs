//! The entries of a machine that has been taken over.

use leaflog::Batch;
use leaflog_tests::host::DAY;
use leaflog_tests::logs::records;
use leaflog_tests::model::Fact;
use leaflog_tests::world::{A, B, Machine, World};
use serde_json::json;

use super::{forget, give, give_all, sound, take_over, world_and_doomed};

fn tombstones(machine: &Machine) -> usize {
    records(&machine.folder()).iter().filter(|record| record.fact == Fact::Tombstone).count()
}

/// Has a machine that is no part of the world get the whole folder of one that is, deletions too.
fn come_back(away: &Machine, world: &World) {
    for dir in
        away.folder().keys().chain(world[A].folder().keys()).map(|name| &name[.."machines/".len() + 16])
    {
        if dir != away.dir() {
            super::put_files(away, dir, &world[A].files_in(dir));
        }
    }
}

#[test]
fn tombstones_of_inherited_entries_go_and_the_entries_stay_deleted_for_a_machine_that_was_away() {
    let (mut world, dead) = world_and_doomed(3);
    let [before, after, kept] = [1, 2, 3].map(|number| dead.add("/list", &json!({"n": number})).unwrap());
    dead.seal().unwrap();
    give_all(&dead, &world);
    let mut away = world.machines.pop().unwrap();
    away.forgotten.insert(dead.id);
    away.put(&format!("{after}/n"), "edited while away").unwrap();
    world[A].retire("c").unwrap();
    world[B].remove(&before).unwrap();
    world.settle();
    take_over(&world[A], &dead);
    forget(&mut world, A, &dead);
    world[B].remove(&after).unwrap();
    world.collect();
    assert_eq!(tombstones(&world[A]), 0);

    come_back(&away, &world);
    world.machines.push(away);
    let tree = world.converged();
    assert_eq!((tree["list"].as_object().unwrap().len(), tree.pointer(&kept)), (1, Some(&json!({"n": 3}))));
}

#[test]
fn a_long_list_has_parts_that_a_machine_without_any_objects_can_read() {
    let (mut world, dead) = world_and_doomed(2);
    let mut batch = Batch::new();
    (0..3000).for_each(|_| _ = batch.add("/list", &json!({})).unwrap());
    let entries = dead.commit(batch).unwrap().added;
    dead.seal().unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    forget(&mut world, A, &dead);
    world[B].remove(&entries[7]).unwrap();
    world.collect();
    assert_eq!((tombstones(&world[A]), sound(&world)["list"].as_object().unwrap().len()), (0, 2999));
    assert!(!world[A].folder().keys().any(|name| name.contains("/objects/")));
}

#[test]
fn two_heirs_at_once_are_both_right_and_either_is_enough() {
    let (mut world, dead) = world_and_doomed(2);
    let [deleted, kept] = [1, 2].map(|number| dead.add("/list", &json!({"n": number})).unwrap());
    dead.seal().unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    take_over(&world[B], &dead);
    let expected = world[A].tree();
    world[A].newcomer().assert_shows(&expected);
    forget(&mut world, B, &dead);
    world[A].remove(&deleted).unwrap();
    world.collect();
    assert_eq!(tombstones(&world[A]), 0);
    assert_eq!(sound(&world).pointer(&kept), Some(&json!({"n": 2})));
}

#[test]
fn an_heirs_heir_inherits_its_lists_and_its_duties() {
    let (mut world, first) = world_and_doomed(3);
    let [early, late, kept] = [1, 2, 3].map(|number| first.add("/list", &json!({"n": number})).unwrap());
    first.seal().unwrap();
    give_all(&first, &world);
    let away = world[B].newcomer();
    take_over(&world[2], &first);
    world[B].remove(&early).unwrap();
    world.collect();

    let second = world.machines.pop().unwrap();
    give(&second, &world[A]);
    take_over(&world[A], &second);
    forget(&mut world, A, &second);
    forget(&mut world, A, &first);
    world[B].remove(&late).unwrap();
    world.collect();
    assert_eq!(tombstones(&world[A]), 0);
    let tree = sound(&world);
    assert_eq!((tree["list"].as_object().unwrap().len(), tree.pointer(&kept)), (1, Some(&json!({"n": 3}))));
    come_back(&away, &world);
    away.assert_shows(&tree);
}

#[test]
fn an_entry_of_a_day_that_was_never_sealed_keeps_its_tombstone() {
    let (mut world, dead) = world_and_doomed(2);
    let entry = dead.add("/list", &json!({})).unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    forget(&mut world, A, &dead);
    world[B].remove(&entry).unwrap();
    world.collect();
    assert_eq!((tombstones(&world[A]), sound(&world)), (1, json!({"list": {}})));
}

#[test]
fn an_entry_that_an_heir_deleted_while_away_stays_deleted_under_the_next_heir() {
    let (mut world, first) = world_and_doomed(2);
    let entry = first.add("/list", &json!({})).unwrap();
    first.seal().unwrap();
    give_all(&first, &world);
    take_over(&world[B], &first);
    forget(&mut world, B, &first);
    let second = world.machines.pop().unwrap();
    second.remove(&entry).unwrap();
    for _ in 0..4 {
        second.computer.clock.advance(DAY * 40);
        second.sync().unwrap();
        second.compact(true).unwrap();
    }
    assert_eq!(tombstones(&second), 0);
    world.advance(DAY * 200);
    take_over(&world[A], &second);
    give(&second, &world[A]);
    assert_eq!(world.converged(), json!({"list": {}}));
}

#[test]
fn a_pass_ends_while_an_heirs_head_is_ahead_of_its_root() {
    let (world, dead) = world_and_doomed(2);
    dead.add("/list", &json!({})).unwrap();
    dead.seal().unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    world[A].seal().unwrap();
    world.settle();
    world[A].put("/x", &1).unwrap();
    world[A].seal().unwrap();
    let head = format!("{}/head.json", world[A].dir());
    world[B].receive(&(head.clone(), world[A].folder().remove(&head)));
    world[B].catch_up().unwrap();
    assert!(!world[B].is_complete());
}
