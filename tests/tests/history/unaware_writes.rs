//! A write whose machine had not received the loser settles no conflict, and one that had makes none.

use leaflog::internals::Clock;
use leaflog::{Batch, ErrorKind};
use leaflog_format::Time;
use leaflog_tests::host::HOUR;
use leaflog_tests::world::{A, B, C, World};
use serde_json::{Value, json};

use crate::conflicts::{agreed, apart};
use crate::moment;

/// Checks that every machine lists `expected`, both before and after all history is discarded.
#[track_caller]
fn assert_lasting(world: &mut World, expected: &[&str]) {
    assert_eq!(agreed(world), expected, "before compaction");
    world.collect();
    assert_eq!(agreed(world), expected, "after compaction");
}

#[test]
fn a_write_to_another_path_settles_nothing() {
    let mut world = World::new(2);
    world[A].put("/doc", &json!({"x": 0, "y": 0})).unwrap();
    world.settle();
    apart(&mut world, &[(A, "/doc/x", json!(1)), (B, "/doc/x", json!(2))]);
    world.settle();
    apart(&mut world, &[(A, "/doc/y", json!(3)), (B, "/doc/z", json!(4)), (A, "/doc/z", Value::Null)]);
    assert_lasting(&mut world, &["/doc/x: a 1 lost to b 2"]);
}

#[test]
fn of_three_writers_apart_two_lose() {
    let mut world = World::new(3);
    world[A].put("/x", &0).unwrap();
    world.settle();
    apart(&mut world, &[(A, "/x", json!(1)), (B, "/x", json!(2)), (C, "/x", json!(3))]);
    assert_lasting(&mut world, &["/x: a 1 lost to c 3", "/x: b 2 lost to c 3"]);
}

#[test]
fn an_unaware_write_beneath_a_removal_leaves_the_loser_listed() {
    let mut world = World::new(3);
    world[B].put("/doc/other", &0).unwrap();
    world.settle();
    apart(&mut world, &[(A, "/doc/x", json!(1)), (B, "/doc", Value::Null)]);
    world.deliver(B, C);
    apart(&mut world, &[(C, "/doc/x", json!(3))]);
    assert_lasting(&mut world, &["/doc/x: a 1 lost to c 3"]);
}

#[test]
fn a_second_unaware_value_above_a_hidden_edit_leaves_it_listed() {
    let mut world = World::new(3);
    world[A].put("/doc", &json!({"body": 1})).unwrap();
    world.settle();
    apart(&mut world, &[(B, "/doc", json!("flat")), (C, "/doc", json!("flat")), (A, "/doc/body", json!(2))]);
    assert_lasting(&mut world, &[r#"/doc/body: a 2 lost to c "flat""#]);
}

#[test]
fn deleting_an_owner_is_no_conflict_with_what_its_machine_had_read() {
    let mut world = World::new(2);
    let owner = world[B].add("/projects", &json!({})).unwrap();
    world.settle();
    moment(&mut world);
    let mut batch = Batch::new();
    batch.add_owned("/tasks", &json!({"title": "read by both"}), &owner).unwrap();
    world[A].commit(batch).unwrap();
    world.settle();
    apart(&mut world, &[(B, &owner, Value::Null)]);
    assert_lasting(&mut world, &[]);
}

#[test]
fn a_large_value_whose_bytes_were_late_is_listed_though_a_later_write_had_arrived() {
    let mut world = World::new(2);
    world[B].put("/doc/other", &0).unwrap();
    world.settle();
    let large = json!("x".repeat(70_000));
    apart(&mut world, &[(A, "/doc/large", large.clone()), (A, "/later", json!(1))]);
    world[A].flush().unwrap();
    let without_objects = world.undelivered(A, B).into_iter().filter(|(name, _)| !name.contains("/objects/"));
    without_objects.for_each(|delivery| world[B].receive(&delivery));
    world[B].catch_up().unwrap();
    assert_eq!(world[B].get::<Value>("/doc/large").unwrap_err().kind(), ErrorKind::Pending);
    apart(&mut world, &[(B, "/doc", Value::Null)]);
    assert_lasting(&mut world, &[&format!("/doc/large: a {large} lost to b rm")]);
}

#[test]
fn a_clock_that_is_an_hour_ahead_neither_hides_a_conflict_nor_makes_one() {
    for fast in [A, B] {
        let mut world = World::new(2);
        let clock = &world[fast].computer.clock;
        clock.set(Time(clock.now().0 + HOUR.as_micros() as u64));
        apart(&mut world, &[(A, "/seen/x", json!(1)), (A, "/x", json!(0))]);
        world.settle();
        apart(&mut world, &[(B, "/seen", Value::Null), (A, "/x", json!(1)), (B, "/x", json!(2))]);
        let expected = if fast == A { "/x: b 2 lost to a 1" } else { "/x: a 1 lost to b 2" };
        assert_lasting(&mut world, &[expected]);
    }
}

#[test]
fn a_value_over_a_link_whose_entry_is_deleted_makes_no_conflict() {
    let mut world = World::new(2);
    world[A].put("/pins", &json!({})).unwrap();
    world.settle();
    let entry = world[B].add("/list", &json!({})).unwrap();
    world[B].link("/pins/first", &entry).unwrap();
    world[B].remove(&entry).unwrap();
    // Without the object that A has written, nothing at all shows at `/pins`.
    world[B].stop();
    for name in world[B].files_in(&world[A].dir()).into_keys() {
        world[B].receive(&(name, None));
    }
    world[B].lose_cache();
    world[B].start().unwrap();
    world[B].catch_up().unwrap();
    world[B].put("/pins", &"none").unwrap();
    world.settle();
    assert!(world[A].conflicts("/pins/first").unwrap().is_empty());
}
