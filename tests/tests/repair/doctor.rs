//! What the doctor says of each kind of trouble, and what a repair brings back.

use leaflog::{ErrorKind, Severity};
use leaflog_tests::host::DAY;
use leaflog_tests::tool::{Tool, conflict_name};
use leaflog_tests::world::{A, B, FOLDER, Machine, World};
use serde_json::json;

use crate::{assert_has_all_kinds, findings, world, write_all_kinds};

/// A has a sealed day that B has acknowledged, so A keeps no journal of it.
pub fn acknowledged() -> World {
    let mut world = world(2);
    write_all_kinds(&world[A], "old");
    world.advance(DAY);
    world[A].maintain().unwrap();
    world.settle();
    world
}

/// Zero-fills one of A's files on every machine, and returns its name.
pub fn destroy(world: &World, suffix: &str) -> String {
    let (name, bytes) = world[A].own_file(suffix);
    let zeros = (name.clone(), Some(vec![0; bytes.len()].into()));
    world.machines.iter().for_each(|machine| machine.receive(&zeros));
    name
}

/// Repairs, and checks that this took no file away and left no loss.
#[track_caller]
fn repair_fully(machine: &Machine) -> u64 {
    let before = machine.folder();
    let repair = machine.repair().unwrap();
    assert_eq!(repair.lost, [""; 0]);
    let after = machine.folder();
    assert_eq!(before.keys().filter(|name| !after.contains_key(*name)).collect::<Vec<_>>(), [""; 0]);
    repair.recovered
}

#[test]
fn a_sound_store_has_no_findings_and_a_repair_changes_nothing() {
    let world = acknowledged();
    write_all_kinds(&world[B], "theirs");
    world[B].remove("/old/entries").unwrap();
    world[B].put("/old/field", &2).unwrap();
    for _ in 0..2 {
        world.settle();
        for machine in &world.machines {
            let before = machine.folder();
            assert_eq!(format!("{:?}", machine.doctor().unwrap().findings), "[]");
            assert_eq!(repair_fully(machine), 0);
            assert_eq!(machine.folder(), before);
        }
        world.collect();
    }
}

#[test]
fn a_log_that_is_destroyed_in_every_copy_comes_back_from_its_owners_cache() {
    for suffix in ["/15/000001.log", "/15/000001.data"] {
        let world = acknowledged();
        let expected = world[A].tree();
        let name = destroy(&world, suffix);
        let said = findings(&world[A], Severity::Damage);
        assert!(said.contains(&name) && said.contains("doctor --repair"), "{said}");

        assert!(repair_fully(&world[A]) > 0);
        assert_eq!(findings(&world[A], Severity::Damage), "");
        world.collect();
        assert_eq!(world.converged(), expected);
        assert_has_all_kinds(&world[B].newcomer(), "old");
        assert!(world[A].folder().contains_key(&name));
    }
}

#[test]
fn an_index_that_is_destroyed_in_every_copy_is_built_again_unasked() {
    for suffix in ["/15/index", "/09/index", "/2026/index"] {
        let mut world = acknowledged();
        let before = world[A].own_file(suffix);
        destroy(&world, suffix);
        world[A].lose_cache();
        world.converged();
        assert_eq!(world[A].own_file(suffix), before);
    }
}

#[test]
fn what_no_copy_here_holds_is_listed_and_another_machines_cache_brings_it_back() {
    let mut world = acknowledged();
    let (expected, name) = (world[A].tree(), destroy(&world, "/15/000001.data"));
    world[A].lose_cache();
    let repair = world[A].repair().unwrap();
    assert!(repair.lost.len() == 1 && repair.lost[0].contains(&name), "{repair:?}");
    let read = world[A].get::<String>("/old/field").unwrap_err();
    assert!(matches!(read.kind(), ErrorKind::Pending | ErrorKind::Damaged), "{read}");

    assert!(world[B].repair().unwrap().recovered > 0);
    world.settle();
    assert_eq!(world[A].tree(), expected);
    world[A].repair_accepting_loss().unwrap();
    world.collect();
    assert_eq!(world.converged(), expected);
}

#[test]
fn a_loss_that_nobody_can_mend_is_named_until_a_repair_accepts_it() {
    let mut world = acknowledged();
    world[A].put("/later", &1).unwrap();
    let name = destroy(&world, "/15/000001.data");
    world.machines.iter_mut().for_each(Machine::lose_cache);
    world.settle();
    world[A].put("/old/field", "written again").unwrap();
    assert!(world[A].repair().unwrap().lost[0].contains(&name));
    world.settle();
    assert!(!world[B].is_complete());

    assert!(world[A].repair_accepting_loss().unwrap().lost[0].contains("given up"));
    // The large value has a log of its own, which is whole.
    let old = json!({"field": "written again", "large": "old".repeat(70_000 / 3)});
    assert!(world.converged() == json!({"later": 1, "old": old}));
}

#[test]
fn the_writes_of_a_lost_machine_come_back_from_a_peers_cache() {
    let mut world = acknowledged();
    let expected = world[B].tree();
    destroy(&world, "/15/000001.log");
    world.machines.remove(A);
    let survivor = &world.machines[0];
    let said = findings(survivor, Severity::Damage) + &findings(survivor, Severity::Pending);
    assert!(said.contains("000001.log") && said.contains("is gone"), "{said}");
    assert!(repair_fully(survivor) > 0);
    assert!(!survivor.newcomer().is_complete());

    survivor.retire_accepting_loss("a").unwrap();
    assert_eq!(world.converged(), expected);
    assert_has_all_kinds(&survivor.newcomer(), "old");
}

#[test]
fn writes_that_only_a_conflict_copy_holds_come_back() {
    let mut world = world(2);
    world[A].put("/first", &1).unwrap();
    world.settle();
    world[A].put("/second", &2).unwrap();
    for (name, bytes) in [world[A].own_file(".log"), world[A].own_file(".data")] {
        world[B].receive(&(conflict_name(&name, name.len()), Some(bytes)));
    }
    world.machines.remove(A);
    let survivor = &world.machines[0];
    assert!(findings(survivor, Severity::Warning).contains("conflict copies"));
    assert_eq!(survivor.tree(), json!({"first": 1}));
    assert_eq!((repair_fully(survivor), repair_fully(survivor)), (1, 0));
    assert_eq!(world.converged(), json!({"first": 1, "second": 2}));
}

#[test]
fn an_emptied_folder_is_filled_again_only_when_asked() {
    let world = acknowledged();
    world[A].put("/open", &1).unwrap();
    world[B].put("/theirs", &2).unwrap();
    let expected = world.converged();
    world[A].disk().remove(FOLDER);
    world[A].disk().create_dirs(FOLDER);
    let said = world[A].repair().unwrap().findings;
    assert!(said[0].advice.contains("create the directory `machines`"), "{said:?}");
    assert_eq!(world[A].folder().len(), 0);

    world[A].disk().create_dirs(format!("{FOLDER}/machines"));
    let lost = world[A].repair().unwrap().lost.join("\n");
    assert!(lost.contains("/old/file") && !lost.contains("/old/large"), "{lost}");
    let newcomer = world[A].newcomer();
    for path in ["/open", "/theirs", "/old/field", "/old/large", "/old/entries", "/old/owned", "/old/link"] {
        assert_eq!(newcomer.get(path).unwrap().as_ref(), expected.pointer(path), "{path}");
    }
}

#[test]
fn late_files_placeholders_and_litter_are_told_apart_from_damage() {
    let world = world(2);
    world[A].put("/x", &1).unwrap();
    world[A].seal().unwrap();
    world.copy(A, B);
    let (log, data) = (world[A].own_file(".log").0, world[A].own_file(".data").0);
    world[B].receive(&(format!("{}/.DS_Store", world[A].dir()), Some(vec![1].into())));
    world[B].receive(&(data.clone(), None));
    let said = findings(&world[B], Severity::Pending);
    assert!(said.contains("have not arrived") && said.contains(&data), "{said}");

    world[B].receive(&(data, Some(world[A].own_file(".data").1)));
    world[B].disk().set_unreadable(format!("{FOLDER}/{log}"), true);
    let said = findings(&world[B], Severity::Pending);
    assert!(said.contains("cannot be read") && said.contains(&log), "{said}");
    assert!(findings(&world[B], Severity::Note).contains(".DS_Store"));
    assert_eq!(findings(&world[B], Severity::Damage), "");
}

#[test]
fn a_repair_brings_back_nothing_that_was_deleted() {
    let (world, mut tool) = (acknowledged(), Tool::default());
    let copies = [world[A].own_file(".log"), world[A].own_file(".data")];
    let entries = world[B].tree()["old"]["entries"].take();
    world[B]
        .remove(&format!("/old/entries/{}", entries.as_object().unwrap().keys().next().unwrap()))
        .unwrap();
    world[B].remove("/old/field").unwrap();
    world.collect();
    let expected = world.converged();
    copies.into_iter().for_each(|(name, bytes)| world[B].receive(&(conflict_name(&name, 1), Some(bytes))));
    tool.settle(&world);
    world.machines.iter().for_each(|machine| assert_eq!(repair_fully(machine), 0));
    tool.settle(&world);
    assert_eq!(world.agreed(), expected);
}

#[test]
fn a_log_that_came_yesterday_without_its_head_raises_no_alarm() {
    let mut world = world(2);
    world.settle();
    world[B].put("/early", &1).unwrap();
    world.copy(B, A);
    world[A].catch_up().unwrap();
    assert_eq!(world[A].tree()["early"], 1);
    world.advance(DAY);
    let findings = world[A].doctor().unwrap().findings;
    assert!(findings.is_empty(), "{findings:?}");
}

#[test]
fn a_machine_that_was_seen_before_the_first_write_is_no_stranger_though_its_head_comes_late() {
    for was_seen in [true, false] {
        let mut world = world(1);
        let other = world.stranger("other");
        if was_seen {
            let (name, bytes) = other.own_file("machine.json");
            world[A].receive(&(name, Some(bytes)));
        }
        world[A].catch_up().unwrap();
        for machine in [&world[A], &other] {
            machine.put("/x", &machine.computer.name).unwrap();
            machine.flush().unwrap();
        }
        other
            .files_in(&other.dir())
            .into_iter()
            .for_each(|(name, bytes)| world[A].receive(&(name, Some(bytes))));
        world[A].catch_up().unwrap();
        let warnings = world[A].status().unwrap().warnings.concat();
        assert_eq!(warnings.contains("two stores"), !was_seen, "{warnings}");
    }
}
