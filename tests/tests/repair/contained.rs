//! The steps that follow a twin lose no write, and do not fail in silence.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};

use leaflog::Store;
use leaflog::internals::rename_entry;
use leaflog_tests::memfs::Op;
use leaflog_tests::tool::Tool;
use leaflog_tests::world::{A, B, C, FOLDER};
use serde_json::{Value, json};

use crate::{assert_has_all_kinds, file_of, warnings, world, write_all_kinds};

#[test]
fn a_write_that_lands_while_its_entry_gets_a_new_name_is_kept() {
    let world = world(1);
    let old = world[A].add("/tasks", &json!({"a": "early", "large": "x".repeat(70_000)})).unwrap();
    // Reading the large value is the one moment at which the renaming touches the disk before it commits.
    let (store, entry, has_written) = (Store::clone(&world[A]), old.clone(), AtomicBool::new(false));
    world[A].disk().before_each_call(move |call| {
        let is_value = call.op == Op::Read && call.path.iter().any(|part| part == "values");
        if is_value && !has_written.swap(true, Ordering::SeqCst) {
            store.patch(&entry, &json!({"a": "late", "b": "late"})).unwrap();
            store.put_file(&format!("{entry}/file"), &file_of("late")[..]).unwrap();
        }
        Ok(())
    });
    let renamed = rename_entry(&world[A], &old).unwrap();
    world[A].disk().unhook();

    let entry: Value = world[A].get(&renamed[0].to).unwrap().unwrap();
    assert_eq!([&entry["a"], &entry["b"]], ["late", "late"]);
    let mut bytes = Vec::new();
    world[A].open_file(&format!("{}/file", renamed[0].to)).unwrap().copy_to(&mut bytes).unwrap();
    assert!(bytes == file_of("late"));
    assert_eq!(world[A].get::<Value>(&old).unwrap(), None);
}

#[test]
fn a_failure_to_carry_writes_over_is_reported_and_tried_again() {
    let (mut world, mut tool) = (world(2), Tool::default());
    tool.settle(&world);
    tool.add_twin(&mut world, A);
    write_all_kinds(&world[A], "first");
    write_all_kinds(&world[C], "second");
    // The other twin rewrites the day, so the later steps have work while A's entries are not carried over.
    world[C].remove(&world[C].add("/gone", &json!({})).unwrap()).unwrap();
    world[C].compact(true).unwrap();
    let old = world[A].dir();
    let old_objects = format!("{old}/objects");
    world[A].disk().before_each_call(move |call| {
        let path = call.path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        let is_copy = call.op.writes() && path.contains("/objects") && !path.contains(&old_objects);
        if is_copy { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    });
    tool.settle(&world);
    let warned = warnings(&world[A]);
    assert!(
        warned.contains("could not carry over the writes") && warned.contains("free some space"),
        "{warned}"
    );
    assert_eq!(world[A].tree()["first"]["entries"].as_object().unwrap().len(), 1);

    world[A].disk().unhook();
    tool.settle(&world);
    assert!(!warnings(&world[A]).contains("could not"), "{}", warnings(&world[A]));
    for machine in [A, B, C] {
        assert_has_all_kinds(&world[machine], "first");
        assert_has_all_kinds(&world[machine], "second");
    }
}

#[test]
fn a_conflict_copy_that_a_repair_cannot_read_is_named() {
    let world = world(1);
    world[A].put("/x", &1).unwrap();
    let (log, bytes) = world[A].own_file(".log");
    let copy = log.replace(".log", ".sync-conflict-1.log");
    world[A].receive(&(copy.clone(), Some(bytes)));
    world[A].disk().set_unreadable(format!("{FOLDER}/{copy}"), true);
    assert_eq!(
        world[A].repair().unwrap().lost,
        [format!("{copy} is unreadable (timed out), so nothing was taken from it")]
    );
}
