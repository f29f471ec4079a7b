//! A JSON value is as safe at 70 kB as at 60 kB.

use std::time::Duration;

use leaflog::internals::seal_around;
use leaflog::{Batch, Diagnosis, ErrorKind, Severity};
use leaflog_format::{decode_checked, encode_checked};
use leaflog_tests::memfs::Fault;
use leaflog_tests::sweep::sweep;
use leaflog_tests::world::{A, B, C, CACHE, FOLDER, Files, Machine, STATE, World, difference};
use serde_json::{Value, json};

use super::read;

/// Text of this length that does not compress much, and is another for each seed.
fn text(seed: u64, len: usize) -> Value {
    let mut rng = fastrand::Rng::with_seed(seed);
    json!(std::iter::repeat_with(|| rng.alphanumeric()).take(len).collect::<String>())
}

fn large(seed: u64) -> Value {
    text(seed, 70_000)
}

fn put_back(machine: &Machine, earlier: &Files) {
    difference(&machine.folder(), earlier).iter().for_each(|delivery| machine.receive(delivery));
}

/// Removes the objects of `writer` from every copy of the folder.
fn destroy_objects(world: &World, writer: usize) {
    let dir = format!("{FOLDER}/{}/objects", world[writer].dir());
    world.machines.iter().for_each(|machine| machine.disk().remove(&dir));
}

fn destroy_private_copies(machine: &Machine) {
    machine.disk().remove(format!("{STATE}/values"));
    machine.disk().remove(format!("{CACHE}/values"));
}

/// How many copies of large values it has in its state, and in its cache.
fn private_copies(machine: &Machine) -> [usize; 2] {
    [STATE, CACHE].map(|dir| machine.disk().files(format!("{dir}/values")).len())
}

#[track_caller]
fn assert_is_well(found: &Diagnosis) {
    assert!(found.findings.iter().all(|finding| finding.severity > Severity::Pending), "{found:#?}");
}

#[test]
fn a_large_value_is_published_again_after_a_rollback_of_the_folder() {
    // The longer value goes into a pack.
    for len in [60_000, 70_000, 1_500_000] {
        for (sealed, cache_is_lost) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut world = World::new(2);
            let before = world[A].folder();
            world[A].put("/doc", &text(1, len)).unwrap();
            if sealed {
                world[A].seal().unwrap();
            }
            world[A].stop();
            put_back(&world[A], &before);
            if cache_is_lost {
                world[A].disk().remove(CACHE);
            }
            world[A].start().unwrap();
            assert!(world.converged() == json!({"doc": text(1, len)}), "{len} {sealed} {cache_is_lost}");
            assert_is_well(&world[A].doctor().unwrap());
        }
    }
}

#[test]
fn a_large_value_that_has_been_packed_is_published_again_after_a_rollback() {
    let world = World::new(2);
    let before = world[A].folder();
    world[A].put("/doc", &large(1)).unwrap();
    world[A].put("/other", &text(2, 1_500_000)).unwrap();
    world[A].pack_build(false).unwrap();
    put_back(&world[A], &before);
    world[A].sync().unwrap();
    let expected = json!({"doc": large(1), "other": text(2, 1_500_000)});
    assert!(world[A].newcomer().tree() == expected);
    assert_eq!(world[A].problems(), []);
    assert!(world.converged() == expected);
}

#[test]
fn a_large_value_that_waits_for_a_seal_is_no_damage_to_the_object_store() {
    let world = World::new(1);
    world[A].put("/old", &large(1)).unwrap();
    world[A].sync().unwrap();
    seal_around(&world[A], || {
        assert!(world[A].put("/new", &large(2)).unwrap().queued.is_some());
        assert_eq!(world[A].pack_doctor().unwrap().problems, []);
    })
    .unwrap();
    assert!(world.converged() == json!({"old": large(1), "new": large(2)}));
}

#[test]
fn objects_of_a_large_value_that_are_removed_or_garbled_are_published_again() {
    for (len, suffix) in [(70_000, "/loose/"), (1_500_000, ".pack")] {
        for is_garbled in [false, true] {
            let world = World::new(2);
            world[A].put("/doc", &text(1, len)).unwrap();
            world[A].sync().unwrap();
            let (name, bytes) = world[A].folder().into_iter().find(|file| file.0.contains(suffix)).unwrap();
            world[A].receive(&(name, is_garbled.then(|| vec![7; bytes.len()].into())));
            assert!(world.converged() == json!({"doc": text(1, len)}), "{len} {is_garbled}");
        }
    }
}

#[test]
fn a_large_value_queues_while_the_folder_is_missing_and_no_peer_is_said_to_hold_it() {
    let mut world = World::new(2);
    world[A].disk().rename(FOLDER, "/away");
    assert!(world[A].put("/doc", &large(1)).unwrap().queued.is_some());
    world[A].cut_power(None);
    world[A].lose_cache();
    assert!(read(&world[A], "/doc") == Ok(large(1)));
    assert!(world[A].disk().files(FOLDER).is_empty());
    let mark = world[A].mark();
    world[A].disk().rename("/away", FOLDER);
    world[A].sync().unwrap();

    // B gets all but the value's bytes.
    let deliveries = world.undelivered(A, B);
    deliveries.iter().filter(|file| !file.0.contains("/objects/")).for_each(|file| world[B].receive(file));
    world[B].sync().unwrap();
    world.deliver(B, A);
    assert!(!world[A].holders(&mark).unwrap()[0].holds);
    assert!(world.converged() == json!({"doc": large(1)}));
    assert!(world[A].holders(&mark).unwrap()[0].holds);
}

#[test]
fn a_large_value_queues_while_the_folder_is_full_or_read_only() {
    let mut world = World::new(2);
    world[A].put("/doc", &large(0)).unwrap();
    world[A].stop();
    let started = || {
        let mut copy = world[A].fork(1);
        copy.start().unwrap();
        copy
    };
    let rehearsal = started();
    let (_, calls) = rehearsal.disk().trace(|| rehearsal.put("/doc", &large(1)).unwrap());
    let in_folder = (0..).zip(&calls).filter(|(_, call)| call.op.writes() && call.path.starts_with(FOLDER));
    let in_folder: Vec<u64> = in_folder.map(|(number, _)| number).collect();
    assert!(in_folder.len() > 3);
    for number in in_folder {
        for fault in [Fault::Full, Fault::Once(std::io::ErrorKind::ReadOnlyFilesystem)] {
            let machine = started();
            machine.disk().fail_after(number, fault);
            assert!(machine.put("/doc", &large(1)).unwrap().queued.is_some());
            assert!(read(&machine, "/doc") == Ok(large(1)));
            machine.disk().heal();
            machine.sync().unwrap();
            machine.newcomer().assert_shows(&json!({"doc": large(1)}));
        }
    }
}

#[test]
fn writer_peer_and_watcher_read_a_large_value_while_the_folder_is_missing() {
    let mut world = World::new(2);
    world[A].put("/doc", &large(1)).unwrap();
    world[A].seal().unwrap();
    world.settle();
    assert_eq!(private_copies(&world[A]), [0, 1]);
    for machine in &mut world.machines {
        machine.lose_cache();
        machine.catch_up().unwrap();
        machine.disk().rename(FOLDER, "/away");
        machine.cut_power(None);
        machine.start().unwrap();
        assert!(machine.tree() == json!({"doc": large(1)}));
        let mut watcher = machine.subscribe("/", None).unwrap();
        machine.put("/other", &large(2)).unwrap();
        let events = std::iter::from_fn(|| watcher.next_timeout(Duration::ZERO).unwrap());
        assert!(format!("{:?}", events.collect::<Vec<_>>()).contains(large(2).as_str().unwrap()));
    }
}

#[test]
fn a_damaged_private_copy_is_never_served_and_is_made_again() {
    let world = World::new(2);
    world[A].put("/doc", &large(1)).unwrap();
    world.settle();
    let dir = format!("{CACHE}/values");
    let good = world[B].disk().files(&dir);
    good.keys().for_each(|name| world[B].disk().rot(format!("{dir}/{name}"), |bytes| bytes[9] ^= 1));
    assert!(read(&world[B], "/doc") == Ok(large(1)));
    world[B].sync().unwrap();
    assert!(world[B].disk().files(&dir) == good && good.len() == 1);
}

#[test]
fn a_repair_brings_a_large_value_back_from_the_cache_of_its_writer_or_of_a_peer() {
    for holder in [A, B] {
        let world = World::new(3);
        world[A].put("/doc", &large(1)).unwrap();
        world[A].seal().unwrap();
        world.settle();
        destroy_objects(&world, A);
        [A, B, C]
            .into_iter()
            .filter(|&other| other != holder)
            .for_each(|it| destroy_private_copies(&world[it]));
        assert!(world[holder].repair().unwrap().recovered > 0);
        world.copy(B, A);
        let done = world[A].repair().unwrap();
        assert_eq!(done.lost, [""; 0]);
        assert_is_well(&done);
        assert!(world.converged() == json!({"doc": large(1)}));
    }
}

#[test]
fn a_repair_brings_a_large_value_back_from_a_journal_whose_state_file_is_lost() {
    let mut world = World::new(2);
    world[A].disk().rename(FOLDER, "/away");
    world[A].put("/doc", &large(1)).unwrap();
    world[A].stop();
    world[A].disk().rename("/away", FOLDER);
    world[A].disk().remove(CACHE);
    world[A].disk().remove(format!("{STATE}/state.json"));
    world[A].setup().init(Some("a again"), false).unwrap();
    world[A].start().unwrap();
    assert_eq!(world[A].repair().unwrap().recovered, 1);
    world.deliver(A, B);
    assert!(world[B].tree() == json!({"doc": large(1)}));
}

#[test]
fn a_copied_home_and_a_twin_carry_over_a_large_value_that_the_folder_lacks() {
    for is_twin in [false, true] {
        let mut world = World::new(2);
        world[A].stop();
        let mut twin = world[A].fork(7);
        world[A].start().unwrap();
        world[A].disk().rename(FOLDER, "/away");
        world[A].put("/doc", &large(1)).unwrap();
        world[A].stop();
        world[A].disk().rename("/away", FOLDER);
        world[A].disk().remove(CACHE);
        if is_twin {
            twin.start().unwrap();
            twin.put("/other", &1).unwrap();
            twin.flush().unwrap();
            put_back(&world[A], &twin.folder());
        } else {
            world[A].computer.name = "another computer".into();
        }
        world[A].start().unwrap();
        world[A].sync().unwrap();
        assert_eq!(world[A].ids().len(), 2);
        assert!(read(&world[A].newcomer(), "/doc") == Ok(large(1)));
    }
}

#[test]
fn the_private_copies_and_the_space_of_a_large_value_go_when_it_does() {
    let world = World::new(2);
    world[A].put("/doc", &large(1)).unwrap();
    world[A].put("/gone", &large(2)).unwrap();
    world.settle();
    assert_eq!([A, B].map(|it| private_copies(&world[it])), [[2, 2], [0, 2]]);
    world[B].remove("/gone").unwrap();
    world.collect();
    assert_eq!([A, B].map(|it| private_copies(&world[it])), [[0, 1], [0, 1]]);
    world[A].put("/doc", &1).unwrap();
    world.collect();
    world.collect();
    assert_eq!([A, B].map(|it| private_copies(&world[it])), [[0, 0], [0, 0]]);
    assert!(world[A].folder().values().map(|bytes| bytes.len()).sum::<usize>() < 30_000);
}

/// A has written two large values and a small one, and the text of the first is lost before anybody has read it.
fn world_with_a_lost_value(sealed: bool, len: usize) -> (World, Files) {
    let world = World::new(3);
    world[A].put("/lost", &"an older value").unwrap();
    world[A]
        .commit(Batch::new().put("/lost", &text(1, len)).unwrap().put("/beside", &1).unwrap().clone())
        .unwrap();
    let objects = world[A].files_in(&format!("{}/objects", world[A].dir()));
    destroy_objects(&world, A);
    destroy_private_copies(&world[A]);
    world[A].put("/later", &large(2)).unwrap();
    world[A].put("/small", &1).unwrap();
    if sealed {
        world[A].seal().unwrap();
    }
    world.settle();
    assert!(!world[B].is_complete());
    assert_eq!(read(&world[B], "/beside"), Err(ErrorKind::Pending));
    (world, objects)
}

#[test]
fn a_lost_large_value_holds_back_no_small_write() {
    for sealed in [false, true] {
        let (world, _) = world_with_a_lost_value(sealed, 70_000);
        assert_eq!(read(&world[B], "/small"), Ok(json!(1)));
    }
}

#[test]
fn its_writer_names_a_lost_large_value_and_accepting_the_loss_lets_the_rest_arrive() {
    for (sealed, len) in [(false, 70_000), (true, 70_000), (false, 1_500_000), (true, 1_500_000)] {
        let (world, _) = world_with_a_lost_value(sealed, len);
        let found = format!("{:?}", world[A].doctor().unwrap());
        assert!(found.contains("/lost") && found.contains("--accept-loss"), "{found}");
        assert!(world[A].repair().unwrap().lost.iter().any(|what| what.contains("/lost")));
        let done = world[A].repair_accepting_loss().unwrap();
        assert!(done.lost.iter().any(|what| what.contains("/lost")), "{done:#?}");
        assert_is_well(&done);
        assert!(world.converged() == json!({"beside": 1, "later": large(2), "small": 1}));
        world.collect();
        assert_is_well(&world[B].doctor().unwrap());
    }
}

#[test]
fn accepting_the_loss_of_a_large_value_spares_a_later_write_that_has_not_arrived() {
    let (mut world, _) = world_with_a_lost_value(false, 70_000);
    world.advance(super::SECOND);
    world[B].put("/lost", &"written again").unwrap();
    world.advance(super::SECOND);
    world[A].repair_accepting_loss().unwrap();
    assert_eq!(world.converged()["lost"], "written again");
}

#[test]
fn retiring_the_writer_of_a_lost_large_value_names_it_and_lets_the_rest_arrive() {
    for sealed in [false, true] {
        let (world, objects) = world_with_a_lost_value(sealed, 70_000);
        assert!(format!("{:?}", world[B].doctor().unwrap()).contains("retire"));
        world[B].repair().unwrap();
        world[B].retire_accepting_loss("a").unwrap();
        world.deliver(B, C);
        let mut expected = json!({"lost": "an older value", "beside": 1, "later": large(2), "small": 1});
        for machine in [&world[B], &world[C], &world[B].newcomer()] {
            assert!(machine.is_complete() && machine.tree() == expected);
            let found = machine.doctor().unwrap();
            assert!(found.findings.iter().any(|finding| finding.what.contains("/lost")), "{found:#?}");
        }
        assert_is_well(&world[B].repair().unwrap());

        // The text was only late.
        objects.into_iter().for_each(|(name, bytes)| world[C].receive(&(name, Some(bytes))));
        world[C].catch_up().unwrap();
        expected["lost"] = large(1);
        assert!(world[C].tree() == expected);
    }
}

#[test]
fn a_peer_keeps_a_large_value_whose_writer_and_objects_are_gone() {
    let world = World::new(2);
    world[A].put("/doc", &large(1)).unwrap();
    world.settle();
    destroy_objects(&world, A);
    world[B].repair().unwrap();
    world[B].retire_accepting_loss("a").unwrap();
    world[B].sync().unwrap();
    world[B].newcomer().assert_shows(&json!({"doc": large(1)}));
    let findings = world[B].doctor().unwrap().findings;
    assert!(findings.len() == 1 && findings[0].what.contains("given up"), "{findings:?}");
}

#[test]
fn an_acknowledged_large_value_survives_every_fault_and_then_a_rollback() {
    let mut world = World::new(2);
    world[A].put("/doc", &1).unwrap();
    world[A].stop();
    let before = world[A].folder();
    let work = |machine: &Machine| machine.put("/doc", &large(1)).map(drop);
    sweep(&world[A], work, |machine, acknowledged| {
        let tree = machine.tree();
        assert!(tree == json!({"doc": large(1)}) || tree == json!({"doc": 1}) && !acknowledged);
        put_back(machine, &before);
        machine.disk().remove(format!("{CACHE}/values"));
        machine.sync().unwrap();
        machine.newcomer().assert_shows(&tree);
    });
}

#[test]
fn a_peer_that_has_passed_over_a_large_value_is_not_said_to_hold_it() {
    for sealed in [false, true] {
        let world = World::new(2);
        world[A].put("/big", &large(1)).unwrap();
        let mark = world[A].mark();
        if sealed {
            world[A].seal().unwrap();
        }
        world[A].sync().unwrap();
        let deliveries = world.undelivered(A, B);
        deliveries
            .iter()
            .filter(|file| !file.0.contains("/objects/"))
            .for_each(|file| world[B].receive(file));
        world[B].sync().unwrap();
        world[B].retire_accepting_loss("a").unwrap();
        world[B].sync().unwrap();
        assert!(world[B].is_complete());
        world.deliver(B, A);
        assert!(!world[A].holders(&mark).unwrap()[0].holds);

        world.deliver(A, B);
        world[B].sync().unwrap();
        world.deliver(B, A);
        assert!(world[A].holders(&mark).unwrap()[0].holds);
    }
}

#[test]
fn large_values_get_their_private_copies_when_a_state_of_release_1_is_opened() {
    let mut world = World::new(2);
    world[A].put("/doc", &large(1)).unwrap();
    world.settle();
    for machine in &mut world.machines {
        machine.stop();
        destroy_private_copies(machine);
        let path = format!("{STATE}/state.json");
        let mut state: Value = decode_checked(&machine.disk().get(&path).unwrap()).unwrap();
        state.as_object_mut().unwrap().remove("checksum");
        state["machine"]["format"] = json!(1);
        machine.disk().put(path, encode_checked(&state));
        machine.start().unwrap();
    }
    assert_eq!([A, B].map(|it| private_copies(&world[it])), [[1, 1], [0, 1]]);
    destroy_objects(&world, A);
    assert!(world.converged() == json!({"doc": large(1)}));
}

#[test]
fn a_failed_first_write_of_a_day_leaves_no_journal_and_no_copy() {
    let mut world = World::new(1);
    world[A].stop();
    let started = || {
        let mut copy = world[A].fork(1);
        copy.start().unwrap();
        copy
    };
    let rehearsal = started();
    let (_, calls) = rehearsal.disk().trace(|| rehearsal.put("/doc", &large(1)).unwrap());
    let in_journal = |path: &std::path::Path| path.parent().is_some_and(|dir| dir.ends_with("journal"));
    let last_write = calls.iter().rposition(|call| call.op.writes() && in_journal(&call.path)).unwrap();

    let machine = started();
    machine.disk().fail_after(last_write as u64, Fault::Once(std::io::ErrorKind::StorageFull));
    machine.put("/doc", &large(1)).unwrap_err();
    assert_eq!(private_copies(&machine)[0], 1);
    machine.seal().unwrap();
    assert_eq!(private_copies(&machine)[0], 0);
    assert!(machine.disk().files(STATE).keys().all(|name| !name.contains("/journal/")));
    machine.put("/doc", &large(2)).unwrap();
    machine.sync().unwrap();
    machine.newcomer().assert_shows(&json!({"doc": large(2)}));
}

#[test]
fn doctor_names_no_path_of_the_reserved_tree() {
    let world = World::new(2);
    world[A].put("/doc", &1).unwrap();
    world.settle();
    world[B].put("/doc", &2).unwrap();
    world[B].retire("a").unwrap();
    world[B].sync().unwrap();
    world.deliver(B, A);
    world[A].disk().remove(format!("{FOLDER}/{}", world[B].dir()));
    let found = format!("{:?}", world[A].doctor().unwrap());
    assert!(found.contains("/doc, Leaflog's own records.") && !found.contains("reserved:"), "{found}");
}
