//! The entries of a machine that has been taken over.

use leaflog::Batch;
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::logs::{records, reserved_paths};
use leaflog_tests::model::Fact;
use leaflog_tests::world::{A, B, Machine, World, tree};
use serde_json::json;

use super::{forget, give, give_all, give_without, sound, take_over, world_and_doomed};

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

#[test]
fn each_heir_logs_all_lists_before_its_succession_and_copies_none_that_has_been_replaced() {
    let (mut world, mut dead) = world_and_doomed(4);
    let first = dead.id.to_string();
    dead.add("/list", &json!({})).unwrap();
    dead.seal().unwrap();
    give_all(&dead, &world);
    while let Some(heir) = world.machines.len().checked_sub(1) {
        take_over(&world[heir], &dead);
        forget(&mut world, heir, &dead);
        let logged = reserved_paths(&world[heir].files_in(&world[heir].dir()));
        let first_at =
            |place: [&str; 3]| logged.iter().position(|path| path.iter().take(3).eq(&place)).unwrap();
        let (heir_id, dead_id) = (world[heir].id.to_string(), dead.id.to_string());
        assert!(first_at(["lists", &heir_id, &first]) < first_at(["heirs", &dead_id, &heir_id]));
        let mut of_lists = logged.iter().filter(|path| path[0] == "lists" && path.len() > 3);
        assert!(of_lists.all(|path| path[1] == heir_id || path[1] == dead_id));
        dead = world.machines.pop().unwrap();
    }
}

#[test]
fn a_list_counts_only_once_the_root_that_it_rests_on_has_come() {
    let (mut world, dead) = world_and_doomed(3);
    let entry = dead.add("/list", &json!({"n": 1})).unwrap();
    dead.seal().unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    forget(&mut world, A, &dead);
    let away = world.machines.pop().unwrap();
    world[A].retire("c").unwrap();
    world[B].remove(&entry).unwrap();
    world.settle();
    // The heir drops the container, and then puts the shorter list into an open log, which is read without the root.
    world[A].compact(true).unwrap();
    world.settle();
    let (heir, number) = (&world[A], format!("{entry}/n"));
    give_without(heir, &away, |name| name == format!("{}/index", heir.dir()));
    assert_eq!(away.get(&number).unwrap(), Some(1));
    come_back(&away, &world);
    assert_eq!(away.get::<u8>(&number).unwrap(), None);
}

#[test]
fn a_day_that_was_sealed_after_the_take_over_keeps_its_history() {
    let (mut world, dead) = world_and_doomed(1);
    dead.put("/x", &1).unwrap();
    dead.seal().unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    let entry = dead.add("/list", &json!({"n": 1})).unwrap();
    world.advance(HOUR);
    let then = world.now().to_string();
    world.advance(HOUR);
    dead.computer.clock.advance(HOUR * 2);
    dead.remove(&entry).unwrap();
    dead.seal().unwrap();
    give_all(&dead, &world);
    world[A].seal().unwrap();
    world.settle();
    assert!(!reserved_paths(&world[A].folder()).iter().any(|path| path[0] == "lists"));
    assert_eq!(tree(&world[A].snapshot_at(&then).unwrap()).unwrap().pointer(&entry), Some(&json!({"n": 1})));
}

#[test]
fn a_list_of_one_twins_day_says_nothing_of_the_others() {
    let (mut world, dead) = world_and_doomed(2);
    let mut twin = dead.fork(7);
    twin.start().unwrap();
    twin.computer.clock.advance(HOUR);
    dead.add("/list", &json!({"n": 1})).unwrap();
    dead.seal().unwrap();
    let [kept, deleted] = [2, 3].map(|number| twin.add("/list", &json!({"n": number})).unwrap());
    twin.seal().unwrap();
    assert_eq!(twin.current_id(), dead.id);
    give(&dead, &world[A]);
    give(&twin, &world[B]);
    take_over(&world[A], &dead);
    give(&world[A], &world[B]);
    assert_eq!(world[B].get(&format!("{kept}/n")).unwrap(), Some(2));

    // So the other twin's rewritten index is not deleted either, since it may be the only trace of a deletion.
    world.machines.pop();
    world[A].retire("b").unwrap();
    forget(&mut world, A, &dead);
    twin.remove(&deleted).unwrap();
    twin.compact(true).unwrap();
    let index = format!("{}/2026/09/15/index", twin.dir());
    world[A].receive(&(index.clone(), Some(twin.folder()[&index].clone())));
    world[A].start().unwrap();
    world[A].sync().unwrap();
    assert!(world[A].folder().contains_key(&index));
}
