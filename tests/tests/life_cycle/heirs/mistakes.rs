//! Histories that a simpler design gets wrong.

use leaflog::ErrorKind;
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::world::{A, B, C};
use serde_json::{Value, json};

use super::{forget, give, give_all, options, put_files, sound, take_over, world_and_doomed};
use crate::kind;

#[test]
fn the_heir_does_not_compact_a_copy_away_as_beaten_by_its_original() {
    let (mut world, dead) = world_and_doomed(2);
    let expected = Value::Object((0..20).map(|number| (format!("k{number}"), json!(number))).collect());
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| drop(dead.put(&format!("/{key}"), value).unwrap()));
    give_all(&dead, &world);
    world[A].put("/k0", "garbage in the log of the copies").unwrap();
    world[A].put("/k0", &0).unwrap();
    take_over(&world[A], &dead);
    world[A].lose_cache();
    world.collect();
    forget(&mut world, A, &dead);
    assert_eq!(sound(&world), expected);
}

#[test]
fn an_entry_that_its_creator_deleted_and_compacted_while_away_does_not_return_by_the_heirs_list() {
    for is_forgotten_first in [false, true] {
        let (mut world, dead) = world_and_doomed(2);
        let entry = dead.add("/list", &json!({"title": "deleted"})).unwrap();
        dead.seal().unwrap();
        give_all(&dead, &world);
        take_over(&world[A], &dead);
        if is_forgotten_first {
            forget(&mut world, A, &dead);
        }
        dead.remove(&entry).unwrap();
        dead.computer.clock.advance(DAY * 40);
        for _ in 0..2 {
            dead.compact(true).unwrap();
        }
        dead.computer.clock.advance(DAY * 40);
        dead.compact(true).unwrap();
        let tombstones = leaflog_tests::logs::records(&dead.files_in(&dead.dir()));
        assert!(tombstones.iter().all(|record| record.fact != leaflog_tests::model::Fact::Tombstone));

        // Once it is forgotten, it is enough that one machine reads the index.
        give(&dead, &world[B]);
        if !is_forgotten_first {
            give(&dead, &world[A]);
        }
        assert_eq!(world.converged(), json!({"list": {}}));
    }
}

#[test]
fn a_receipt_for_an_append_that_only_an_absent_peer_has_leaves_nobody_pending() {
    let (mut world, dead) = world_and_doomed(3);
    dead.put("/x", &1).unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    dead.put("/y", &2).unwrap();
    give(&dead, &world[C]);
    let mut away = world.machines.pop().unwrap();
    away.sync().unwrap();
    world[A].retire("c").unwrap();
    forget(&mut world, A, &dead);

    give_all(&away, &world);
    assert_eq!(world.converged(), json!({"x": 1}));
    assert!(world[B].status().unwrap().warnings.concat().contains("d wrote more than was taken over"));

    away.forgotten.insert(dead.id);
    put_files(&away, &dead.dir(), &world[A].files_in(&dead.dir()));
    world.machines.push(away);
    assert_eq!(world.converged(), json!({"x": 1, "y": 2}));
}

#[test]
fn an_heir_that_has_given_up_a_log_lists_nothing_of_its_day() {
    let (mut world, dead) = world_and_doomed(2);
    let first = dead.add("/list", &json!({"n": 1})).unwrap();
    dead.computer.clock.advance(HOUR);
    // A batch with a large value has a log of its own.
    let second = dead.add("/list", &json!({"n": crate::large("two")})).unwrap();
    dead.seal().unwrap();
    give(&dead, &world[B]);
    let mut files = dead.files_in(&dead.dir());
    files.retain(|name, _| !name.ends_with("000002.log"));
    put_files(&world[A], &dead.dir(), &files);
    assert!(!world[A].is_complete());

    world[A].take_over("c", &options(|it| it.accept_loss = true)).unwrap();
    take_over(&world[B], &dead);
    world.collect();
    forget(&mut world, B, &dead);
    let tree = world.converged();
    assert!(tree.pointer(&first).is_some() && tree.pointer(&second).is_some());
}

#[test]
fn a_newcomer_that_skips_the_dead_machines_root_still_awaits_the_write_for_which_that_dropped_one() {
    let (mut world, dead) = world_and_doomed(2);
    dead.put("/x", &1).unwrap();
    give(&dead, &world[B]);
    world.advance(HOUR);
    world[B].put("/x", &2).unwrap();
    give(&world[B], &dead);
    dead.compact(true).unwrap();
    give(&dead, &world[A]);
    world[A].take_over("c", &options(|it| it.accept_loss = true)).unwrap();

    let newcomer = world.stranger("newcomer");
    put_files(&newcomer, &world[B].dir(), &world[A].files_in(&world[B].dir()));
    give(&world[A], &newcomer);
    assert_eq!(kind(newcomer.get::<u8>("/x")), ErrorKind::Pending);
    give(&world[B], &newcomer);
    newcomer.assert_shows(&json!({"x": 2}));
}
