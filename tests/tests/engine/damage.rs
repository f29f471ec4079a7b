//! Folders that vanish, files that are garbled, unreadable or rolled back, litter, and wrong clocks.

use std::collections::BTreeSet;

use leaflog::internals::Clock;
use leaflog::{ErrorKind, Level, Reason};
use leaflog_format::Time;
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::tool::conflict_name;
use leaflog_tests::world::{A, B, CACHE, FOLDER, Files, Machine, World, difference, tree};
use serde_json::{Value, json};

use crate::read;

fn warnings(machine: &Machine) -> String {
    machine.status().unwrap().warnings.join("\n")
}

#[test]
fn rot_that_a_check_has_found_is_still_known_after_a_kill() {
    let mut world = World::new(2);
    world[B].put("/key", &"value").unwrap();
    world[B].seal().unwrap();
    world.settle();
    assert_eq!(world[A].verify(Level::Content, false).unwrap().problems, []);
    let (name, _) = world[B].own_file(".data");
    world[A].disk().rot(format!("{FOLDER}/{name}"), |bytes| bytes[0] ^= 1);
    assert_eq!(world[A].verify(Level::Content, true).unwrap().problems.len(), 1);

    world[A].disk().kill();
    world[A].stop();
    world[A].start().unwrap();
    world[A].catch_up().unwrap();
    assert!(!world[A].is_complete());
    assert_eq!(world[A].verify(Level::Content, false).unwrap().problems.len(), 1);
}

/// A's directory gets every kind of file: a finished month, a rewritten log, a large value and an open day.
fn varied_world() -> (World, Value) {
    let mut world = World::new(2);
    world[A].add("/tasks", &json!({"n": 1})).unwrap();
    world[A].put("/x", &1).unwrap();
    world[A].put("/x", &2).unwrap();
    world.collect();
    world.advance(DAY * 20);
    world[A].put("/large", &"long ".repeat(14_000)).unwrap();
    world[A].put("/y", &1).unwrap();
    world[A].seal().unwrap();
    world[A].put("/y", &2).unwrap();
    let expected = world.converged();
    [".idx", ".r2.log", "/10/05/index"].iter().for_each(|suffix| _ = world[A].own_file(suffix));
    (world, expected)
}

#[test]
fn writes_queue_while_the_folder_is_away_and_nothing_lands_in_its_place() {
    let mut world = World::new(2);
    world[B].put("/theirs", &0).unwrap();
    world.settle();
    let other_store = world.stranger("other");
    other_store.put("/foreign", &0).unwrap();
    other_store.flush().unwrap();
    world[A].disk().rename(FOLDER, "/away");

    for (number, stand_in) in [None, Some(Files::new()), Some(other_store.folder())].iter().enumerate() {
        if let Some(files) = stand_in {
            world[A].disk().create_dirs(FOLDER);
            difference(&Files::new(), files).iter().for_each(|file| world[A].receive(file));
        }
        world[A].start().unwrap();
        world[A].catch_up().unwrap();
        assert!(world[A].put(&format!("/queued/{number}"), &true).unwrap().queued.is_some());
        world.advance(DAY);
        world[A].maintain().unwrap();
        assert!(
            warnings(&world[A]).contains("is missing, or holds another store"),
            "{}",
            warnings(&world[A])
        );
        assert_eq!(read(&world[A], "/theirs"), Ok(json!(0)));
        assert_eq!(read(&world[A], "/foreign"), Err(ErrorKind::Pending));
        assert!(!world[A].assert_wrote_only_its_own() || number == 0);
        assert_eq!(world[A].folder(), stand_in.clone().unwrap_or_default());
    }

    world[A].disk().rename("/away", FOLDER);
    world[A].catch_up().unwrap();
    world[A].maintain().unwrap();
    world.copy(A, B);
    world[B].catch_up().unwrap();
    let expected = json!({"theirs": 0, "queued": {"0": true, "1": true, "2": true}});
    assert_eq!((world[B].tree(), warnings(&world[A])), (expected.clone(), String::new()));
    assert_eq!(world.converged(), expected);
}

/// Each of A's files in turn, emptied, cut, zero-filled and with a byte flipped.
fn each_damage(world: &World, mut try_it: impl FnMut(&str, Vec<u8>, &dyn Fn(&Machine))) {
    for (name, good) in world[A].files_in(&world[A].dir()) {
        let mut flipped = good.to_vec();
        flipped[good.len() / 2] ^= 1;
        for bad in [Vec::new(), good[..good.len() / 2].to_vec(), vec![0; good.len()], flipped] {
            println!("{name} with {} of {} bytes", bad.len(), good.len());
            try_it(&name, bad, &|machine| machine.receive(&(name.clone(), Some(good.clone()))));
        }
    }
}

fn is_named(machine: &Machine, name: &str) -> bool {
    machine.verify(Level::Content, false).unwrap().problems.iter().any(|problem| problem.file == name)
}

#[test]
fn a_peers_damaged_file_is_named_serves_nothing_wrong_and_is_cleared_by_a_good_copy() {
    let (world, expected) = varied_world();
    each_damage(&world, |name, bad, mend| {
        let mut reader = world[B].fork(0);
        reader.receive(&(name.into(), Some(bad.into())));
        reader.lose_cache();
        reader.catch_up().unwrap();
        assert!(is_named(&reader, name));
        for snapshot in [Ok(reader.snapshot()), reader.snapshot_uncached()] {
            match snapshot.and_then(|snapshot| Ok((tree(&snapshot)?, snapshot.is_complete()))) {
                Ok((found, true)) => assert_eq!(found, expected),
                Ok((found, false)) => {
                    let was_written = |(key, value): (&String, &Value)| {
                        *value == expected[key]
                            || (key.as_str(), value) == ("y", &json!(1))
                            || *value == json!({})
                    };
                    assert!(found.as_object().unwrap().iter().all(was_written), "{found}");
                }
                Err(error) => {
                    assert!(matches!(error.kind(), ErrorKind::Pending | ErrorKind::Damaged), "{error}")
                }
            }
        }
        mend(&reader);
        reader.catch_up().unwrap();
        assert!(!is_named(&reader, name));
        reader.assert_shows(&expected);
    });
}

#[test]
fn an_owner_publishes_a_damaged_file_again_or_names_it_and_does_not_compact() {
    let (world, expected) = varied_world();
    let mut refusals = 0;
    each_damage(&world, |name, bad, mend| {
        let mut owner = world[A].fork(0);
        owner.receive(&(name.into(), Some(bad.into())));
        owner.start().unwrap();
        owner.sync().unwrap();
        if is_named(&owner, name) {
            let logs = |owner: &Machine| owner.folder().into_keys().filter(|name| name.ends_with(".log"));
            let before: Vec<_> = logs(&owner).collect();
            if name.contains("/objects/") {
                // Logs only name objects, and compacting them is how one that is lost for good is given up.
                let mut compacted = owner.fork(0);
                compacted.start().unwrap();
                compacted.compact(true).unwrap();
                assert_eq!(compacted.folder()[name], owner.folder()[name]);
                assert!(is_named(&compacted, name));
            } else {
                assert_eq!(owner.compact(true).unwrap_err().kind(), ErrorKind::Damaged);
                refusals += 1;
            }
            assert_eq!(logs(&owner).collect::<Vec<_>>(), before);
            mend(&owner);
            owner.sync().unwrap();
            assert!(!is_named(&owner, name));
        }
        assert!(owner.compact(true).unwrap().logs_rewritten > 0);
        owner.newcomer().assert_shows(&expected);
    });
    assert!(refusals > 0);
}

#[test]
fn a_placeholder_is_unreadable_and_neither_complete_nor_deleted() {
    let mut world = World::new(2);
    world[A].put("/old", &1).unwrap();
    world.settle();
    world[A].put("/new", &2).unwrap();
    world[A].seal().unwrap();
    for (name, _) in world.undelivered(A, B).into_iter().filter(|(name, _)| !name.ends_with("head.json")) {
        let mut reader = world[B].fork(0);
        world.undelivered(A, B).iter().for_each(|delivery| reader.receive(delivery));
        reader.disk().set_unreadable(format!("{FOLDER}/{name}"), true);
        reader.start().unwrap();
        reader.catch_up().unwrap();
        let named: Vec<_> =
            reader.problems().into_iter().map(|problem| (problem.file, problem.reason)).collect();
        assert!(named.contains(&(name.clone(), Reason::Unreadable)), "{name}: {named:?}");
        assert_eq!((read(&reader, "/old"), read(&reader, "/none")), (Ok(json!(1)), Err(ErrorKind::Pending)));
        reader.disk().set_unreadable(format!("{FOLDER}/{name}"), false);
        reader.catch_up().unwrap();
        reader.assert_shows(&json!({"old": 1, "new": 2}));
    }
    world.advance(HOUR);
    world.converged();
}

#[test]
fn an_open_log_that_is_swapped_for_an_earlier_prefix_is_published_again() {
    for restart in [false, true] {
        let mut world = World::new(2);
        world[A].put("/first", &1).unwrap();
        let earlier = [world[A].own_file(".log"), world[A].own_file(".data")];
        world[A].put("/second", &2).unwrap();
        world[A].flush().unwrap();
        world.copy(A, B);
        for (name, bytes) in earlier {
            for machine in &world.machines {
                machine
                    .disk()
                    .rename(format!("{FOLDER}/{name}"), format!("{FOLDER}/{}", conflict_name(&name, 1)));
                machine.receive(&(name.clone(), Some(bytes.clone())));
            }
        }
        if restart {
            world[A].lose_cache();
        }
        world[A].put("/third", &3).unwrap();
        let expected = json!({"first": 1, "second": 2, "third": 3});
        assert_eq!(world[A].newcomer().tree(), expected);
        assert_eq!(world.converged(), expected);
    }
}

#[test]
fn litter_in_every_directory_changes_no_answer_and_is_never_deleted() {
    let (mut world, mut expected) = varied_world();
    let (mut litter, mut dirs) = (Files::new(), BTreeSet::from([String::new()]));
    for (name, bytes) in world[A].folder() {
        dirs.extend(name.match_indices('/').map(|(at, _)| name[..=at].to_string()));
        let copies =
            [conflict_name(&name, 1), format!("{name} 2"), format!("{name}.partial"), format!("{name}~")];
        litter.extend(copies.map(|copy| (copy, bytes.clone())));
    }
    for dir in dirs {
        let names =
            ["desktop.ini", ".DS_Store", "._index", "000009.LOG", "2026 (1)/index", "@eaDir/000001.log"];
        litter.extend(names.map(|name| (format!("{dir}{name}"), b"litter".to_vec().into())));
    }
    for machine in &mut world.machines {
        difference(&Files::new(), &litter).iter().for_each(|file| machine.receive(file));
        machine.disk().remove(CACHE);
        machine.start().unwrap();
    }
    assert_eq!(world.converged(), expected);
    world[A].remove("/large").unwrap();
    expected.as_object_mut().unwrap().remove("large");
    world.collect();
    assert_eq!(world.converged(), expected);
    for machine in &world.machines {
        let folder = machine.folder();
        litter.iter().for_each(|(name, bytes)| assert_eq!(folder.get(name), Some(bytes), "{name}"));
        assert_eq!(machine.verify(Level::Content, true).unwrap().problems, []);
    }
}

#[test]
fn a_clock_ten_years_ahead_locks_nobody_out_and_is_named() {
    let world = World::new(2);
    let clock = &world[A].computer.clock;
    clock.advance(DAY * 3653);
    world[A].put("/x", &"from the future").unwrap();
    assert_eq!(world[A].seal().unwrap().unwrap(), "2036-09-15");
    clock.set(world.now());
    world.settle();
    world[B].put("/x", &"corrected").unwrap();
    world[A].put("/y", &1).unwrap();
    assert_eq!(world[A].seal().unwrap().unwrap(), "2036-09-16");
    assert_eq!(world.converged(), json!({"x": "corrected", "y": 1}));
    for machine in &world.machines {
        assert!(warnings(machine).contains("the clock of a has read 2036-"), "{}", warnings(machine));
    }
}

#[test]
fn a_clock_that_steps_back_over_midnight_reopens_no_day() {
    let mut world = World::new(2);
    world[A].put("/x", &1).unwrap();
    world.advance(HOUR * 13);
    world[A].maintain().unwrap();
    let sealed = world[A].files_in(&format!("{}/2026/09/15", world[A].dir()));
    assert_eq!(sealed.len(), 3);
    let clock = world[A].computer.clock.clone();
    clock.set(Time(clock.now().0 - (HOUR * 14).as_micros() as u64));
    world[A].put("/x", &2).unwrap();
    assert_eq!(world[A].seal().unwrap().unwrap(), "2026-09-16");
    assert_eq!(world[A].files_in(&format!("{}/2026/09/15", world[A].dir())), sealed);
    assert_eq!(world.converged(), json!({"x": 2}));
}

#[test]
fn a_machine_whose_indexes_roll_back_and_whose_cache_is_lost_reopens_no_day() {
    let mut world = World::new(2);
    world[A].put("/first", &1).unwrap();
    world.settle();
    let before_the_seal = world[A].folder();
    world[A].seal().unwrap();
    world.deliver(A, B);
    world[A].stop();
    difference(&world[A].folder(), &before_the_seal).iter().for_each(|file| world[A].receive(file));
    world[A].lose_cache();
    world[A].put("/second", &2).unwrap();
    world[A].own_file("/16/000001.log");
    assert_eq!(world.converged(), json!({"first": 1, "second": 2}));
}
