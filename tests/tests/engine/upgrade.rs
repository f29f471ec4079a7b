//! Moving a store from format 1 to format 2.

use std::io::Write;

use leaflog::ErrorKind;
use leaflog_format::{Head, MachineFile, decode_checked, encode_checked};
use leaflog_tests::logs::bundles;
use leaflog_tests::world::{A, B, C, Machine, STATE, World};
use serde_json::json;

fn format_of(machine: &Machine) -> u32 {
    machine.status().unwrap().format
}

fn published_format(machine: &Machine) -> u32 {
    decode_checked::<MachineFile>(&machine.own_file("machine.json").1).unwrap().format
}

/// Gives `to` the head that `from` would have written if its program read only format 1.
fn deliver_older_head(world: &World, from: usize, to: usize) {
    let (name, bytes) = world[from].own_file("head.json");
    let head: Head = decode_checked(&bytes).unwrap();
    let older = Head { reads: None, counter: head.counter + 1, ..head };
    world[to].receive(&(name, Some(encode_checked(&older).into())));
}

fn put_private_file(machine: &Machine) -> leaflog::Result<leaflog::Committed> {
    let mut file = machine.create_file()?;
    file.set_private(true);
    file.write_all(b"key").unwrap();
    machine.put("/key", &file.finish()?)
}

#[test]
fn a_store_keeps_its_format_until_it_is_upgraded_and_then_nothing_is_rewritten() {
    assert_eq!(published_format(&World::new(1)[A]), 2);
    let world = World::in_format(1, 3);
    world[A].put("/old", &json!({"a": 1, "b": 2})).unwrap();
    world[A].seal().unwrap();
    world[A].put("/open", &json!({"a": 1, "b": 2})).unwrap();
    world.settle();
    assert_eq!(bundles(&world[A].folder()), []);
    let before = world[A].folder();
    let ids: Vec<_> = world.machines.iter().map(Machine::current_id).collect();

    assert!(world[B].upgrade().unwrap().changed);
    assert_eq!(world.machines.iter().map(format_of).collect::<Vec<_>>(), [1, 2, 1]);
    world.deliver(B, A);
    // Any machine that has moved passes the word on.
    world.deliver(A, C);
    assert_eq!(world.machines.iter().map(published_format).collect::<Vec<_>>(), [2, 2, 2]);
    assert!(!world[C].upgrade().unwrap().changed);
    let after = world[A].folder();
    assert!(before.iter().all(|(name, bytes)| name.ends_with(".json") || after[name] == *bytes));

    world[A].put("/new", &json!({"a": 1, "b": 2})).unwrap();
    world[A].seal().unwrap();
    assert_eq!(bundles(&world[A].folder()), [("/new".into(), 3)]);
    assert_eq!(world.converged().as_object().unwrap().len(), 3);
    assert!(world.machines.iter().map(Machine::current_id).eq(ids));
}

#[test]
fn an_upgrade_names_the_machines_that_cannot_read_it_until_they_are_retired_or_it_is_forced() {
    let world = World::in_format(1, 3);
    deliver_older_head(&world, B, A);
    deliver_older_head(&world, C, A);
    let error = world[A].upgrade().unwrap_err();
    assert!(error.kind() == ErrorKind::Refused && error.to_string().contains("format 2: "), "{error}");
    assert!(error.to_string().contains("b, c") || error.to_string().contains("c, b"), "{error}");
    assert_eq!(published_format(&world[A]), 1);
    world[A].retire("c").unwrap();
    assert!(world[A].upgrade().unwrap_err().to_string().contains("format 2: b;"));
    assert_eq!(world[A].upgrade_by_force().unwrap().shut_out, ["b"]);
    assert_eq!(published_format(&world[A]), 2);
    let warnings = world[A].status().unwrap().warnings;
    assert!(matches!(&warnings[..], [only] if only.starts_with("b runs an older Leaflog")), "{warnings:?}");
}

#[test]
fn a_machine_whose_head_has_not_come_holds_an_upgrade_up() {
    let mut world = World::in_format(1, 1);
    let late = world.join();
    let (name, bytes) = world[late].own_file("machine.json");
    world[A].receive(&(name, Some(bytes)));
    assert!(world[A].upgrade().unwrap_err().to_string().contains(&world[late].id.to_string()));
    world.deliver(late, A);
    assert_eq!(world[A].upgrade().unwrap().shut_out, [""; 0]);
}

#[test]
fn a_machine_begun_on_an_unfilled_folder_shuts_no_older_program_out() {
    let mut world = World::in_format(1, 2);
    deliver_older_head(&world, B, A);
    world.settings.format_of_new_store = 2;
    let hasty = world.join();
    world[hasty].put("/new", &json!({"a": 1})).unwrap();
    world.deliver(hasty, A);
    assert_eq!((format_of(&world[A]), world[A].tree()), (1, json!({"new": {"a": 1}})));
    assert_eq!(format_of(&world[A].newcomer()), 1);
    world[A].retire("b").unwrap();
    assert_eq!(format_of(&world[A]), 2);
}

#[test]
fn records_that_come_before_the_word_of_the_upgrade_are_read_and_followed() {
    let world = World::in_format(1, 2);
    world[A].upgrade().unwrap();
    world[A].put("/new", &json!({"a": 1})).unwrap();
    world[A].flush().unwrap();
    let all_but_the_word =
        world.undelivered(A, B).into_iter().filter(|(name, _)| !name.ends_with("machine.json"));
    all_but_the_word.for_each(|delivery| world[B].receive(&delivery));
    world[B].catch_up().unwrap();
    world[B].assert_shows(&json!({"new": {"a": 1}}));
    assert_eq!(format_of(&world[B]), 2);
}

#[test]
fn neither_a_rollback_of_the_folder_nor_an_older_state_undoes_an_upgrade() {
    let mut world = World::in_format(1, 1);
    world[A].stop();
    let state = format!("{STATE}/state.json");
    let old_state = world[A].disk().get(&state).unwrap();
    let (name, old_file) = world[A].own_file("machine.json");
    world[A].start().unwrap();
    world[A].upgrade().unwrap();
    world[A].receive(&(name, Some(old_file)));
    world[A].catch_up().unwrap();
    assert_eq!(published_format(&world[A]), 2);

    world[A].stop();
    world[A].disk().put(&state, old_state);
    world[A].start().unwrap();
    world[A].catch_up().unwrap();
    assert_eq!((format_of(&world[A]), published_format(&world[A])), (2, 2));
}

#[test]
fn a_private_file_needs_the_upgrade() {
    let world = World::in_format(1, 2);
    let error = put_private_file(&world[A]).unwrap_err();
    assert!(error.kind() == ErrorKind::Refused && error.to_string().contains("`agent upgrade`"), "{error}");
    world[A].upgrade().unwrap();
    put_private_file(&world[A]).unwrap();
    assert_eq!(world.converged()["key"]["$file"]["private"], true);
    assert!(world[B].open_file("/key").unwrap().info().private);
}
