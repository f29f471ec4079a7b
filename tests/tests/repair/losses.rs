//! Whatever any reader finds, the status knows until it is mended. A machine that has lost bytes is no copy of them.

use leaflog::{ErrorKind, Level, MachineState, Reason, Severity};
use leaflog_tests::git::noise;
use leaflog_tests::host::HOUR;
use leaflog_tests::world::{A, B, FOLDER, Machine, World, difference};
use serde_json::json;

use crate::{findings, world, write_all_kinds};

/// Two machines, of which B holds a sealed day and an open day of A's, and A knows that.
pub(crate) fn copied() -> World {
    let mut world = world(2);
    write_all_kinds(&world[A], "sealed");
    world[A].put_file("/small", &b"loose"[..]).unwrap();
    world[A].seal().unwrap();
    world[A].put("/open", &1).unwrap();
    world.settle();
    world.advance(HOUR);
    assert!(b_is_a_copy(&world));
    world
}

/// What A makes of B's head as it is now. B is not asked to publish one.
pub(crate) fn b_is_a_copy(world: &World) -> bool {
    world.copy(B, A);
    world[A].catch_up().unwrap();
    world[A].holders(&world[A].mark()).unwrap()[0].is_copy
}

/// The names of those of A's files in a machine's folder that have `part` in them.
pub(crate) fn files_of_a(world: &World, machine: usize, part: &str) -> Vec<String> {
    let mut names: Vec<_> = world[machine].files_in(&world[A].dir()).into_keys().collect();
    names.retain(|name| name.contains(part));
    assert!(!names.is_empty(), "no file has {part}");
    names
}

pub(crate) fn rot(machine: &Machine, name: &str) {
    machine.disk().rot(format!("{FOLDER}/{name}"), |bytes| {
        let place = bytes.len() / 3;
        bytes[place] ^= 1;
    });
}

/// Checks that B names a loss and is no copy, even after a restart, and that both end once the files are back.
#[track_caller]
pub(crate) fn assert_lost_until_mended(world: &mut World, what: &str) {
    assert!(!b_is_a_copy(world), "{what}: A has not been told");
    for _ in 0..2 {
        world[B].sync().unwrap();
        assert!(
            !world[B].is_complete() && !world[B].problems().is_empty(),
            "{what}: {:?}",
            world[B].status()
        );
        assert!(!b_is_a_copy(world), "{what}");
        world[B].start().unwrap();
    }
    world.copy(A, B);
    world[B].catch_up().unwrap();
    assert!(world[B].is_complete(), "{what}: {:?}", world[B].status());
    assert!(b_is_a_copy(world), "{what}: it is mended");
}

#[test]
fn a_machine_whose_verify_misses_files_is_pending_and_no_longer_a_copy() {
    for level in [Level::Presence, Level::Content] {
        for part in ["/objects/", "/loose/", ".pack", "/2026/", "/15/000001.log", "/16/000001.data", "/"] {
            let mut world = copied();
            files_of_a(&world, B, part).into_iter().for_each(|name| world[B].receive(&(name, None)));
            assert_ne!(world[B].verify(level, false).unwrap().problems, [], "{part}");
            assert_lost_until_mended(&mut world, &format!("{part} at {level:?}"));
        }
    }
}

#[test]
fn a_flipped_byte_that_verify_finds_is_in_the_status() {
    for part in ["/15/000001.log", "/15/000001.data", "/15/index", "/16/000001.log", ".pack", "/loose/"] {
        let mut world = copied();
        rot(&world[B], &files_of_a(&world, B, part)[0]);
        assert_ne!(world[B].verify(Level::Content, true).unwrap().problems, [], "{part}");
        assert_lost_until_mended(&mut world, part);
    }
}

#[test]
fn a_machine_whose_whole_directory_has_left_is_noticed_by_the_next_pass() {
    let mut world = copied();
    world[B].disk().remove(format!("{FOLDER}/{}", world[A].dir()));
    world[B].catch_up().unwrap();
    assert_lost_until_mended(&mut world, "the directory");
}

#[test]
fn what_a_read_has_failed_on_is_in_the_status_of_the_next_process() {
    type Fails = fn(&Machine) -> bool;
    let file: Fails = |machine| machine.open_file("/small").unwrap().copy_to(&mut Vec::new()).is_err();
    let history: Fails = |machine| machine.history("/").is_err();
    let uncached: Fails = |machine| {
        let snapshot = machine.snapshot_uncached().unwrap();
        snapshot.etag("/").is_err() || !snapshot.is_complete()
    };
    let cases = [("/loose/", file), ("/15/000001.data", history), ("/15/000001.data", uncached)];
    for ((part, fails), is_missing) in cases.into_iter().flat_map(|case| [(case, true), (case, false)]) {
        let mut world = copied();
        for name in files_of_a(&world, B, part) {
            if is_missing { world[B].receive(&(name, None)) } else { rot(&world[B], &name) }
        }
        assert!(fails(&world[B]), "{part}");
        world[B].start().unwrap();
        world[B].catch_up().unwrap();
        assert_lost_until_mended(&mut world, part);
    }
}

#[test]
fn files_that_are_only_late_take_no_earlier_receipt_back() {
    let world = copied();
    let earlier = world[A].mark();
    world[A].put_file("/late", &b"late"[..]).unwrap();
    world[A].flush().unwrap();
    let without_objects = world.undelivered(A, B).into_iter().filter(|(name, _)| !name.contains("/objects/"));
    without_objects.for_each(|delivery| world[B].receive(&delivery));
    world[B].catch_up().unwrap();
    assert!(world[B].open_file("/late").unwrap().copy_to(&mut Vec::new()).is_err());
    assert_ne!(world[B].verify(Level::Content, false).unwrap().problems, []);
    world[B].sync().unwrap();
    assert!(!b_is_a_copy(&world));
    assert!(world[A].holders(&earlier).unwrap()[0].holds);
}

#[test]
fn a_log_or_a_pack_that_is_late_during_a_check_takes_no_earlier_receipt_back() {
    for late in ["/16/", ".pack"] {
        let world = copied();
        let earlier = world[A].mark();
        world[A].put("/open", &2).unwrap();
        world[A].put_file("/late", &noise(7, 12_000)[..]).unwrap();
        world[A].flush().unwrap();
        let on_time = world.undelivered(A, B).into_iter().filter(|(name, _)| !name.contains(late));
        on_time.for_each(|delivery| world[B].receive(&delivery));
        world[B].catch_up().unwrap();
        assert_ne!(world[B].verify(Level::Presence, false).unwrap().problems, []);
        world[B].sync().unwrap();
        assert!(!b_is_a_copy(&world) && world[A].holders(&earlier).unwrap()[0].holds, "{late}");
        world.deliver(A, B);
        assert!(world[B].is_complete(), "{late}");
    }
}

#[test]
fn a_copy_that_is_restored_from_an_older_backup_is_no_copy() {
    let mut world = copied();
    let backup = world[B].files_in(&world[A].dir());
    world[A].seal().unwrap();
    world.settle();
    difference(&world[B].files_in(&world[A].dir()), &backup).iter().for_each(|old| world[B].receive(old));
    assert_ne!(world[B].verify(Level::Presence, false).unwrap().problems, []);
    assert_lost_until_mended(&mut world, "the rollback");
}

#[test]
fn a_lost_index_of_a_peers_packs_is_in_the_status_until_it_is_back() {
    for part in ["CURRENT", "index.meta.json"] {
        let world = copied();
        world[A].pack_build(true).unwrap();
        world.settle();
        files_of_a(&world, B, part).into_iter().for_each(|name| world[B].receive(&(name, None)));
        assert_ne!(world[B].verify(Level::Presence, false).unwrap().problems, []);
        world[B].catch_up().unwrap();
        assert!(!world[B].is_complete(), "{part}");
        world.deliver(A, B);
        assert!(world[B].is_complete(), "{part}");
    }
}

#[test]
fn an_own_pack_that_a_stub_has_replaced_is_evicted_and_not_damaged() {
    for (before, after) in [(".", ".icloud"), ("", ".nextcloud"), ("", ".rsls")] {
        let world = world(1);
        let machine = &world[A];
        machine.put_file("/file", &noise(1, 12_000)[..]).unwrap();
        let (pack, bytes) = machine.own_file(".pack");
        let (dir, name) = pack.rsplit_once('/').unwrap();
        let stub = format!("{dir}/{before}{name}{after}");
        machine.receive(&(pack.clone(), None));
        machine.receive(&(stub.clone(), Some(b"stub".to_vec().into())));

        let error = machine.open_file("/file").unwrap().copy_to(&mut Vec::new()).unwrap_err();
        assert!(error.kind() == ErrorKind::Pending && error.to_string().contains("download it"), "{error}");
        let said = machine.repair_accepting_loss().unwrap();
        assert!(said.findings.iter().all(|found| found.severity == Severity::Pending), "{said:?}");
        assert!(findings(machine, Severity::Pending).contains("evicted") && said.lost.is_empty(), "{said:?}");
        let problems = machine.problems();
        assert!(problems.len() == 1 && problems[0].reason == Reason::Evicted, "{problems:?}");
        assert_eq!(machine.status().unwrap().machines[0].state, MachineState::Pending);

        machine.receive(&(stub, None));
        machine.receive(&(pack, Some(bytes)));
        machine.catch_up().unwrap();
        assert!(machine.is_complete());
    }
}

#[test]
fn a_peers_damaged_log_is_not_blamed_on_this_machines_own_keys() {
    let mut world = world(2);
    world[A].put("/list", &json!({"a": 1, "m": 1})).unwrap();
    world[A].seal().unwrap();
    world.settle();
    world[B].put("/list/mine", &2).unwrap();
    world[B].put("/zone/mine", &2).unwrap();
    world.settle();
    world.advance(HOUR);
    rot(&world[B], &files_of_a(&world, B, ".data")[0]);
    let said = findings(&world[B], Severity::Damage) + &findings(&world[B], Severity::Pending);
    assert!(said.contains(".data") && !said.contains("mine"), "{said}");
}

#[test]
fn a_file_that_could_not_be_looked_for_is_no_loss_once_it_is_known_never_to_have_been_there() {
    let world = world(1);
    world[A].disk().before_each_call(|call| {
        if call.path.ends_with("CURRENT") { Err(std::io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    });
    assert_ne!(world[A].pack_doctor().unwrap().problems, []);
    world[A].disk().unhook();
    world[A].catch_up().unwrap();
    assert_eq!(world[A].problems(), []);
}
