//! Building generations, retiring loose objects, and collecting.

use std::io::Read;

use leaflog::ErrorKind;
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::memfs::{Call, Fault, Op};
use leaflog_tests::world::{A, B, STATE, difference};
use serde_json::Value;

use crate::*;

#[test]
fn an_incremental_build_leaves_every_pack_untouched() {
    let world = world(1);
    let large = put(&world[A], "/large", 1, LARGE);
    assert_eq!(world[A].pack_build(true).unwrap().packs_written, 0, "a bulk write is packed already");
    let (packs, small) = (objects(&world[A], ".pack"), put(&world[A], "/small", 2, SMALL));
    world[A].disk().take_written();

    let built = world[A].pack_build(true).unwrap();
    assert_eq!((built.generation, built.packs_kept, built.packs_written), (2, packs.len() as u64, 1));
    let written = world[A].disk().take_written();
    assert!(packs.keys().all(|pack| !written.contains(std::path::Path::new(&on_disk(pack)))));
    assert_eq!(difference(&packs, &objects(&world[A], ".pack")).len(), 1);
    assert!(objects(&world[A], "gen-1/").is_empty());

    let folder = world[A].folder();
    assert!(!world[A].pack_build(true).unwrap().published);
    assert!(world[A].folder() == folder, "a build with nothing to do wrote something");
    assert_reads(&world[A], "/large", &large);
    assert_reads(&world[A], "/small", &small);
}

#[test]
fn a_generation_has_the_stated_files_and_record_widths() {
    let world = world(1);
    put(&world[A], "/file", 1, MEDIUM);
    world[A].pack_build(true).unwrap();
    let file = |name| objects(&world[A], name).pop_first().unwrap().1;
    let meta: Value = serde_json::from_slice(&file("gen-1/index.meta.json")).unwrap();
    assert_eq!((&meta["version"], &meta["kind"]), (&3.into(), &"pack-v3".into()));
    assert_eq!(file("gen-1/objects.idx").len() as u64, 52 * meta["objects"].as_u64().unwrap());
    assert_eq!(file("gen-1/blocks.idx").len() as u64, 69 * meta["blocks"].as_u64().unwrap());
    assert!(meta["blocks"].as_u64() > meta["objects"].as_u64(), "no object has several blocks");
}

#[test]
fn only_packs_that_lost_references_are_rewritten() {
    let world = world(1);
    let kept = put(&world[A], "/kept", 1, MEDIUM);
    let untouched = objects(&world[A], ".pack");
    let half = put(&world[A], "/shrinks", 2, 2 * MEDIUM)[..MEDIUM].to_vec();
    world[A].pack_build(true).unwrap();
    world[A].put_file("/shrinks", &half[..]).unwrap();
    assert_eq!(world[A].pack_build(true).unwrap().packs_replaced, 0, "history still needs it");
    let before = object_bytes(&world[A]);
    world.collect();
    assert!(object_bytes(&world[A]) < before - MEDIUM);
    assert!(untouched.keys().all(|pack| objects(&world[A], ".pack").contains_key(pack)));
    put(&world[A], "/later", 3, MEDIUM);
    let in_packs: usize = objects(&world[A], ".pack").values().map(|pack| pack.len()).sum();
    assert_eq!(world[A].status().unwrap().space.pack_bytes, in_packs as u64);
    assert_reads(&world[A], "/kept", &kept);
    assert_reads(&world[A], "/shrinks", &half);
}

#[test]
fn sixteen_under_filled_packs_are_merged() {
    let world = world(1);
    for number in 1..=17 {
        put(&world[A], &format!("/{number}"), number, SMALL);
        let built = world[A].pack_build(true).unwrap();
        assert_eq!(built.packs_replaced, if number == 17 { 16 } else { 0 }, "build {number}");
    }
    assert_eq!(objects(&world[A], ".pack").len(), 1);
    assert_sound(&world[A]);
}

#[test]
fn another_block_size_or_the_option_rewrites_every_pack() {
    let mut world = world(1);
    let bytes = put(&world[A], "/file", 1, LARGE);
    let packs = world[A].pack_build(true).unwrap().packs_kept;
    let built = world[A].pack_build(false).unwrap();
    assert_eq!((built.packs_kept, built.packs_replaced), (0, packs));

    world[A].settings.objects.block_bytes = 300;
    world[A].start().unwrap();
    world[A].catch_up().unwrap();
    let built = world[A].pack_build(true).unwrap();
    assert!(built.packs_kept == 0 && built.packs_written > 0 && built.bytes_freed > 0, "{built:?}");
    assert_reads(&world[A], "/file", &bytes);
    assert_sound(&world[A]);
}

#[test]
fn retiring_is_a_dry_run_unless_applied_and_takes_only_what_is_packed() {
    for workers in [0, 1, 16] {
        let world = world(1);
        let files: Vec<_> =
            (0..20).map(|number| put(&world[A], &format!("/{number}"), number, SMALL)).collect();
        world[A].pack_build(true).unwrap();
        let unpacked = put(&world[A], "/later", 99, SMALL);
        let folder = world[A].folder();
        let dry = world[A].pack_retire_loose(false, workers).unwrap();
        assert_eq!((dry.retired, dry.retained, dry.audit_record), (20, 1, None));
        assert!(world[A].folder() == folder);

        let done = world[A].pack_retire_loose(true, workers).unwrap();
        assert_eq!((done.retired, done.retained, done.workers), (20, 1, workers.max(1)));
        assert_eq!(done.bytes_freed, 20 * 4096, "what counts is the disk that the files took");
        let record = done.audit_record.unwrap();
        assert!(record.starts_with(STATE));
        let audit: Value = serde_json::from_slice(&world[A].disk().get(record).unwrap()).unwrap();
        assert_eq!((&audit["finished"], &audit["retired"]), (&true.into(), &20.into()));
        assert_eq!(objects(&world[A], "/loose/").len(), 1);
        assert_eq!(world[A].pack_retire_loose(true, workers).unwrap().retired, 0);
        files
            .iter()
            .enumerate()
            .for_each(|(number, bytes)| assert_reads(&world[A], &format!("/{number}"), bytes));
        assert_reads(&world[A], "/later", &unpacked);
        assert_eq!(kind(world[A].pack_retire_loose(true, 17)), ErrorKind::Invalid);
    }
}

#[test]
fn large_objects_get_more_workers() {
    let mut world = world(1);
    world[A].settings.objects = ObjectSizes::default();
    world[A].start().unwrap();
    world[A].catch_up().unwrap();
    world[A].put_file("/zeros", &vec![0; 600_000][..]).unwrap();
    world[A].pack_build(true).unwrap();
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(world[A].pack_retire_loose(true, 0).unwrap().workers, cores.min(4));
}

#[test]
fn nothing_is_retired_while_a_pack_is_damaged() {
    let world = world(1);
    let bytes = put(&world[A], "/file", 1, SMALL);
    world[A].pack_build(true).unwrap();
    let (pack, _) = objects(&world[A], ".pack").pop_first().unwrap();
    world[A].disk().rot(on_disk(&pack), |bytes| bytes[5] ^= 1);
    assert_eq!(kind(world[A].pack_retire_loose(true, 0)), ErrorKind::Damaged);
    assert_reads(&world[A], "/file", &bytes);
    world[A].pack_build(true).unwrap();
    assert_eq!(world[A].pack_retire_loose(true, 0).unwrap().retired, 1);
    assert_reads(&world[A], "/file", &bytes);
}

#[test]
fn nothing_is_removed_until_each_peer_has_the_packs_or_is_given_up() {
    for how in ["acknowledges", "is retired", "stays away"] {
        let mut world = world(2);
        put(&world[A], "/file", 1, SMALL);
        world.settle();
        assert_eq!(world[A].pack_build(true).unwrap().awaited, ["b"]);
        let without_packs = world.undelivered(A, B).into_iter().filter(|(name, _)| !name.ends_with(".pack"));
        without_packs.for_each(|delivery| world[B].receive(&delivery));
        world[B].sync().unwrap();
        world.deliver(B, A);
        assert_eq!(world[A].pack_retire_loose(false, 0).unwrap().awaited, ["b"]);
        assert_eq!(kind(world[A].pack_retire_loose(true, 0)), ErrorKind::Pending);
        world[A].maintain().unwrap();
        assert_eq!(objects(&world[A], "/loose/").len(), 1);
        match how {
            "acknowledges" => world.settle(),
            "is retired" => world[A].retire("b").unwrap(),
            _ => world.advance(DAY * 31),
        }
        assert_eq!(world[A].pack_retire_loose(true, 0).unwrap().retired, 1, "b {how}");
    }
}

#[test]
fn an_open_reader_keeps_its_generation_and_its_deleted_file() {
    let world = world(1);
    let bytes = put(&world[A], "/file", 1, LARGE);
    world[A].pack_build(true).unwrap();
    let (mut reader, mut read) = (world[A].open_file("/file").unwrap(), vec![0; 10]);
    reader.read_exact(&mut read).unwrap();
    world[A].remove("/file").unwrap();
    world.collect();
    assert_eq!(objects(&world[A], "gen-1/").len(), 3);
    reader.read_to_end(&mut read).unwrap();
    assert!(read == bytes);
    drop(reader);
    world.collect();
    assert!(objects(&world[A], ".pack").is_empty() && objects(&world[A], "gen-1/").is_empty());
}

/// Runs what a service does, on every machine, while the sync tool carries everything.
fn serve(world: &mut World, hours: u32) {
    world.advance(HOUR * hours);
    for _ in 0..4 {
        world.advance(HOUR / 30);
        world.settle();
        world.machines.iter().for_each(|machine| _ = machine.maintain().unwrap());
    }
}

#[test]
fn upkeep_packs_and_retires_unprompted_and_frees_a_deleted_file_after_its_history() {
    let mut world = world(2);
    let files: Vec<_> = (0..40).map(|number| put(&world[A], &format!("/{number}"), number, SMALL)).collect();
    put(&world[A], "/deleted", 99, LARGE);
    serve(&mut world, 0);
    assert_eq!(objects(&world[A], "/loose/").len(), 0);

    world[B].remove("/deleted").unwrap();
    serve(&mut world, 0);
    serve(&mut world, 24 * 29);
    assert!(object_bytes(&world[A]) > LARGE, "it went within the history window");
    (0..3).for_each(|_| serve(&mut world, 24));
    assert!(object_bytes(&world[A]) < LARGE / 4, "{} bytes are left", object_bytes(&world[A]));
    files
        .iter()
        .enumerate()
        .for_each(|(number, bytes)| assert_reads(&world[B], &format!("/{number}"), bytes));

    serve(&mut world, 24);
    let settled = world[A].folder();
    world[A].start().unwrap();
    serve(&mut world, 24);
    assert_eq!(difference(&settled, &world[A].folder()).len(), 0, "an idle machine wrote");
    world.converged();
}

#[test]
fn writers_readers_and_collections_at_once_lose_nothing() {
    let world = world(1);
    let machine = &world[A];
    std::thread::scope(|scope| {
        let writers = [SMALL, MEDIUM].map(|len| {
            scope.spawn(move || {
                // The same few contents keep turning from garbage into something that is needed.
                for round in 0..40 {
                    let bytes = put(machine, &format!("/{len}"), round % 3, len);
                    assert_reads(machine, &format!("/{len}"), &bytes);
                }
            })
        });
        while writers.iter().any(|writer| !writer.is_finished()) {
            machine.compact(true).unwrap();
            machine.pack_build(true).unwrap();
        }
    });
    world.collect();
    assert_sound(machine);
}

#[test]
fn a_build_that_was_killed_goes_on_with_the_packs_that_it_had_finished() {
    let mut world = world(1);
    let large = put(&world[A], "/large", 1, LARGE);
    world[A].pack_build(true).unwrap();
    // With another block size, every pack has to be written anew.
    world[A].settings.objects.block_bytes /= 2;
    world[A].start().unwrap();
    let mut rehearsal = world[A].fork(0);
    rehearsal.start().unwrap();
    rehearsal.catch_up().unwrap();
    let (whole, calls) = rehearsal.disk().trace(|| rehearsal.pack_build(true).unwrap());
    let is_naming_a_pack =
        |call: &&Call| call.op == Op::Rename && call.path.iter().any(|part| part == "objects");
    let midway = calls.iter().enumerate().filter(|(_, call)| is_naming_a_pack(call)).nth(6).unwrap().0;

    for is_incremental in [true, false] {
        let mut machine = world[A].fork(0);
        machine.start().unwrap();
        machine.catch_up().unwrap();
        machine.disk().fail_after(midway as u64, Fault::Kill);
        assert!(machine.pack_build(true).is_err());
        machine.disk().heal();
        machine.start().unwrap();
        machine.catch_up().unwrap();
        let resumed = machine.pack_build(is_incremental).unwrap();
        assert!(resumed.packs_kept >= 2, "{resumed:?}");
        assert_eq!(resumed.packs_kept + resumed.packs_written, whole.packs_written);
        assert_eq!(objects(&machine, ".pack").len() as u64, whole.packs_written);
        assert_reads(&machine, "/large", &large);
        assert_sound(&machine);
    }
}
