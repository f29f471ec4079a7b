//! Packing on a disk that is nearly full, and what it leaves in the folder.

use std::io::ErrorKind::StorageFull;

use leaflog::ErrorKind;
use leaflog_tests::git::noise;
use leaflog_tests::memfs::Op;
use leaflog_tests::world::{A, B, FOLDER, Machine, World};

use crate::{assert_reads, assert_sound, kind, object_bytes, objects, put, world};

const FILES: u64 = 30;
const FILE_BYTES: usize = 10_000;

/// A machine with packs in each of which a third is garbage.
fn with_sparse_packs(machines: usize) -> World {
    let world = world(machines);
    (0..FILES).for_each(|number| drop(put(&world[A], &format!("/{number}"), number, FILE_BYTES)));
    world[A].pack_build(false).unwrap();
    world.collect();
    (0..FILES).step_by(3).for_each(|number| drop(world[A].remove(&format!("/{number}")).unwrap()));
    world
}

/// Makes writes to the object store fail once that has grown by `room` bytes.
fn limit_objects(machine: &Machine, room: usize) {
    let capacity = object_bytes(machine) + room;
    let disk = machine.disk().clone();
    let dir = format!("{FOLDER}/{}/objects", machine.dir());
    machine.disk().before_each_call(move |call| {
        let used = || disk.files(&dir).values().map(|bytes| bytes.len()).sum::<usize>();
        if call.op == Op::Write && call.path.starts_with(&dir) && used() > capacity {
            return Err(StorageFull.into());
        }
        Ok(())
    });
}

fn assert_has_the_rest(machine: &Machine) {
    for number in (0..FILES).filter(|number| number % 3 > 0) {
        assert_reads(machine, &format!("/{number}"), &noise(number, FILE_BYTES));
    }
}

#[test]
fn space_comes_back_a_pack_at_a_time_where_there_is_no_room_for_all_the_copies() {
    let world = with_sparse_packs(1);
    let before = object_bytes(&world[A]);
    limit_objects(&world[A], before / 3);
    world[A].compact(true).unwrap();
    world[A].disk().unhook();
    assert!(object_bytes(&world[A]) < before * 3 / 4);
    assert_has_the_rest(&world[A]);
    assert_sound(&world[A]);
}

#[test]
fn a_peer_can_read_everything_between_the_rounds() {
    let world = with_sparse_packs(2);
    let before = object_bytes(&world[A]);
    limit_objects(&world[A], before / 3);
    for _ in 0..20 {
        world[A].compact(true).unwrap();
        world.settle();
        assert!(world[B].is_complete());
        assert_has_the_rest(&world[B]);
        world[A].maintain().unwrap();
    }
    world[A].disk().unhook();
    assert!(object_bytes(&world[A]) < before * 3 / 4);
}

#[test]
fn a_build_that_fails_for_want_of_space_leaves_nothing_behind() {
    let world = with_sparse_packs(1);
    let before = objects(&world[A], "");
    limit_objects(&world[A], 1000);
    assert_eq!(kind(world[A].compact(true)), ErrorKind::Io);
    world[A].disk().unhook();
    let all = world[A].disk().files(FOLDER).into_keys();
    let new: Vec<_> = all.filter(|name| name.contains("/objects/") && !before.contains_key(name)).collect();
    assert_eq!(new, [""; 0]);
    assert_has_the_rest(&world[A]);
}

#[test]
fn every_temporary_file_of_a_build_has_a_name_that_sync_tools_skip() {
    let world = with_sparse_packs(1);
    let (_, calls) = world[A].disk().trace(|| world[A].pack_build(false).unwrap());
    let created = calls.iter().filter(|call| call.op == Op::OpenWrite && call.path.starts_with(FOLDER));
    let of_objects: Vec<_> = created.filter(|call| call.path.iter().any(|part| part == "objects")).collect();
    assert!(!of_objects.is_empty());
    for call in of_objects {
        assert!(call.path.file_name().unwrap().to_string_lossy().starts_with("~syncthing~"), "{call:?}");
    }
}

#[test]
fn doctor_does_not_call_leaflogs_own_leftovers_foreign() {
    let world = with_sparse_packs(2);
    world.settle();
    let leftover = format!("{}/objects/~syncthing~leaflog-candidate.tmp/objects.idx", world[A].dir());
    world[B].receive(&(leftover, Some(vec![0; 10].into())));
    assert!(world[B].doctor().unwrap().findings.is_empty());
}

#[test]
fn a_retirement_that_is_cut_off_has_recorded_all_that_it_may_have_removed() {
    let world = world(1);
    (0..8).for_each(|number| drop(put(&world[A], &format!("/{number}"), number, 200)));
    world[A].pack_build(true).unwrap();
    let disk = world[A].disk().clone();
    let dir = format!("{FOLDER}/{}/objects/loose", world[A].dir());
    world[A].disk().before_each_call(move |_| {
        if disk.files(&dir).len() <= 3 {
            disk.kill();
        }
        Ok(())
    });
    assert!(world[A].pack_retire_loose(true, 1).is_err());
    world[A].disk().unhook();
    let state = world[A].disk().files("/home/state");
    let (_, audit) = state.iter().rfind(|(name, _)| name.contains("/audit/")).unwrap();
    let audit: serde_json::Value = serde_json::from_slice(audit).unwrap();
    let [retired, retiring] = ["retired", "retiring"].map(|field| audit[field].as_u64().unwrap());
    assert!(retiring > 0 && (retired..=retired + retiring).contains(&5), "{audit}");
}

#[test]
fn the_packs_of_a_file_that_did_not_fit_go_without_waiting_for_a_peer() {
    let world = world(2);
    limit_objects(&world[A], 70_000);
    assert_eq!(kind(world[A].put_file("/large", &noise(1, 200_000)[..])), ErrorKind::Io);
    assert!(object_bytes(&world[A]) > 60_000);
    world[A].maintain().unwrap();
    assert_eq!(object_bytes(&world[A]), 0);
}

#[test]
fn such_packs_do_not_keep_a_compaction_from_making_room() {
    let world = with_sparse_packs(1);
    let before = object_bytes(&world[A]);
    limit_objects(&world[A], before / 3);
    assert_eq!(kind(world[A].put_file("/large", &noise(99, before)[..])), ErrorKind::Io);
    world[A].disk().unhook();
    limit_objects(&world[A], 0);
    world[A].compact(true).unwrap();
    assert!(object_bytes(&world[A]) < before * 3 / 4);
}
