//! `load --keep-names`.

use std::path::Path;

use leaflog::{ErrorKind, LoadOptions};
use leaflog_tests::world::{A, B, Machine, World};
use serde_json::{Value, json};

use crate::{add_owned, kind};

/// Exports a store whose text refers to its entries. Returns its tree, and the entry that owns the others.
fn export(dir: &Path) -> (World, Value, String) {
    let world = World::new(1);
    let project = world[A].add("/projects", &json!({"title": "Garden"})).unwrap();
    let task = add_owned(&world[A], "/tasks", json!({"note": format!("see {project}")}), &project);
    world[A].add(&format!("{task}/steps"), &json!({"do": "dig"})).unwrap();
    world[A].link("/pinned", &task).unwrap();
    world[A].export(dir, &Default::default()).unwrap();
    let tree = world[A].tree();
    (world, tree, project)
}

fn load(machine: &Machine, dir: &Path) -> leaflog::Result<leaflog::Loaded> {
    let mut options = LoadOptions::default();
    options.keep_names = true;
    machine.load(dir, &options)
}

/// Two machines whose ids are not those of [`export`].
fn new_store() -> World {
    let mut world = World::empty(7, Default::default(), World::new(0).now());
    (0..2).for_each(|_| _ = world.join());
    world.settle();
    world
}

#[test]
fn entries_keep_their_names_through_compaction_and_stay_deleted() {
    let dir = tempfile::tempdir().unwrap();
    let (_, tree, project) = export(dir.path());
    let world = new_store();
    assert!(load(&world[A], dir.path()).unwrap().renamed.is_empty());
    world[A].put("/garbage", &1).unwrap();
    world[A].remove("/garbage").unwrap();
    world.collect();
    assert_eq!(world.converged(), tree);

    let away = world[A].newcomer();
    world[B].remove(&project).unwrap();
    world.collect();
    assert_eq!(world.converged(), json!({"projects": {}, "tasks": {}}));
    // No index can say that these entries are gone, so a machine that was away depends on the tombstone.
    world[A].files_in("machines").into_iter().for_each(|(name, bytes)| away.receive(&(name, Some(bytes))));
    away.catch_up().unwrap();
    away.assert_shows(&world[A].tree());
}

#[test]
fn a_store_that_has_held_data_or_knows_an_entrys_creator_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    export(dir.path());
    let used = new_store();
    used[A].put("/x", &1).unwrap();
    used[A].remove("/x").unwrap();
    assert_eq!(kind(load(&used[A], dir.path())), ErrorKind::Refused);

    // This machine has the id of the one that made the entries.
    let creator = World::new(1);
    assert!(load(&creator[A], dir.path()).unwrap_err().to_string().contains("cannot keep its name"));
    assert_eq!(creator[A].tree(), json!({}));
}

#[test]
fn a_repair_keeps_the_loaded_entries_of_a_log_that_is_lost() {
    let dir = tempfile::tempdir().unwrap();
    let (_, tree, _) = export(dir.path());
    let world = new_store();
    load(&world[A], dir.path()).unwrap();
    world[A].seal().unwrap();
    world.settle();
    world[A].receive(&(world[A].own_file(".data").0, None));
    world[A].repair().unwrap();
    assert_eq!(world.converged(), tree);
}
