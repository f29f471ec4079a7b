//! Reads that go through the folder's indexes.

use std::path::Path;

use leaflog::internals::Settings;
use leaflog::{ErrorKind, ListOptions, Snapshot};
use leaflog_tests::host::ManualClock;
use leaflog_tests::memfs::Op;
use leaflog_tests::world::{A, B, CACHE, FOLDER, World, tree};
use serde_json::{Value, json};

use crate::{DAY, files};

fn uncached(world: &World, machine: usize) -> Snapshot {
    world[machine].snapshot_uncached().unwrap()
}

/// A writes, and B has all its files but has never caught up.
fn world(settings: Settings, write: impl FnOnce(&mut World)) -> World {
    let mut world = World::empty(0, settings, leaflog::internals::Clock::now(&ManualClock::default()));
    world.join();
    write(&mut world);
    world[A].flush().unwrap();
    world.join();
    world.copy(A, B);
    world
}

#[test]
fn both_forms_of_index_give_what_the_cache_does_and_leave_it_alone() {
    for wide_index in [false, true] {
        let mut entry = String::new();
        let world = world(Settings { wide_index, log_bytes: 4096, ..Settings::default() }, |world| {
            entry = world[A].add("/t", &json!({"n": 0})).unwrap();
            for day in 0..6 {
                let rows = (0..900).map(|n| (format!("k{}", n * day), format!("{n:0100}")));
                world[A].patch("/rows", &rows.collect::<Value>()).unwrap();
                world[A].link(&format!("/links/l{day}"), &entry).unwrap();
                world[A].remove(&format!("/rows/k{day}")).unwrap();
                world.advance(DAY * 40);
            }
        });
        let options =
            serde_json::from_value::<ListOptions>(json!({"prefix": "k1", "reverse": true, "limit": 9}))
                .unwrap();
        let answers = |snapshot: Snapshot| {
            let mut keys = Vec::new();
            snapshot
                .list("/rows", &options, &mut |child| {
                    keys.push(child.key);
                    Ok(())
                })
                .unwrap();
            let points =
                ["/rows/k4", "/rows/k60", "/rows/k5"].map(|path| snapshot.get::<Value>(path).unwrap());
            (tree(&snapshot).unwrap(), keys, points, snapshot.refs(&entry).unwrap(), snapshot.is_complete())
        };
        let (found, calls) = world[B].disk().trace(|| answers(uncached(&world, B)));
        world[A].catch_up().unwrap();
        assert_eq!(found, answers(world[A].snapshot()));
        assert!(calls.iter().all(|call| !call.op.writes() && !call.path.starts_with(CACHE)));
    }
}

#[test]
fn a_lookup_opens_no_log_but_its_own_and_costs_little_more_after_years() {
    let opened = |days: u32| {
        let world = world(Settings::default(), |world| {
            world[A].put("/old", &1).unwrap();
            for day in 0..days {
                world.advance(DAY * 4);
                world[A].put("/counter", &day).unwrap();
            }
            world[A].seal().unwrap();
        });
        let (found, calls) = world[B].disk().trace(|| uncached(&world, B).get("/old").unwrap());
        assert_eq!(found, Some(1));
        let opened: Vec<_> =
            calls.into_iter().filter(|call| call.op == Op::Open).map(|call| call.path).collect();
        assert_eq!(opened.iter().filter(|path| path.extension().is_some_and(|it| it == "data")).count(), 1);
        opened.len()
    };
    // Both end in the middle of September.
    let (one_year, four_years) = (opened(91), opened(365));
    assert!(four_years <= one_year + 3 * 2 + 2, "{one_year} files after one year, {four_years} after four");
}

#[test]
fn whichever_file_is_late_a_batch_shows_whole_and_a_live_key_is_never_absent() {
    let world = world(Settings { log_bytes: 1, ..Settings::default() }, |world| {
        for day in 0..4 {
            world[A].patch("/", &json!({"pair": {"a": day, "deep": {"b": day}}})).unwrap();
            world[A]
                .patch("/", &json!({"pair": {"deep": {format!("c{day}"): 0}}, format!("d{day}"): 0}))
                .unwrap();
            world.advance(DAY * 9);
        }
    });
    for (name, bytes) in world[B].files_in(&world[A].dir()) {
        for late in [None, Some(bytes[..bytes.len() / 2].to_vec()), Some(vec![0; bytes.len()])] {
            world[B].receive(&(name.clone(), late.map(Into::into)));
            let snapshot = uncached(&world, B);
            match tree(&snapshot) {
                Ok(tree) => {
                    assert_eq!(tree["pair"]["a"], tree["pair"]["deep"]["b"], "{name}");
                    let pair = |day| (&tree["pair"]["deep"][format!("c{day}")], &tree[format!("d{day}")]);
                    assert!((0..4).map(pair).all(|(c, d)| c == d), "{name}: {tree}");
                    assert!(tree == world[A].tree() || !snapshot.is_complete(), "{name}");
                }
                Err(error) => {
                    assert!(error.kind() == ErrorKind::Pending && !snapshot.is_complete(), "{name}")
                }
            }
            for day in 0..4 {
                let found = uncached(&world, B).get::<u8>(&format!("/d{day}")).map_err(|error| error.kind());
                assert!(matches!(found, Ok(Some(0)) | Err(ErrorKind::Pending)), "{name}");
            }
        }
        world[B].receive(&(name, Some(bytes)));
    }
    assert_eq!(uncached(&world, B).get::<u8>("/nothing").unwrap(), None);
}

#[test]
fn no_flipped_byte_in_a_sealed_log_is_ever_served() {
    let world = world(Settings::default(), |world| {
        world[A].put("/a", &json!({"x": 1})).unwrap();
        world[A].put("/a/x", &2).unwrap();
        world[A].seal().unwrap();
    });
    for name in [files(&world[A], ".log"), files(&world[A], ".data")].concat() {
        let path = Path::new(FOLDER).join(&name);
        for at in 0..world[B].disk().get(&path).unwrap().len() {
            let flip = || world[B].disk().rot(&path, |bytes| bytes[at] ^= 0x10);
            flip();
            let found = uncached(&world, B).get::<Value>("/a").map_err(|error| error.kind());
            assert!(
                found == Ok(Some(json!({"x": 2}))) || found == Err(ErrorKind::Pending),
                "{name} at {at}: {found:?}"
            );
            flip();
        }
    }
}

#[test]
fn a_batch_waits_for_its_large_value_in_an_open_day_and_in_a_sealed_one() {
    for sealed in [false, true] {
        let world = world(Settings::default(), |world| {
            world[A].put("/early", &1).unwrap();
            crate::moment(world);
            world[A].patch("/", &json!({"small": 1, "large": "x".repeat(70_000)})).unwrap();
            sealed.then(|| world[A].seal().unwrap());
        });
        let objects = world[B].files_in(&format!("{}/objects", world[A].dir()));
        objects.into_keys().for_each(|name| world[B].receive(&(name, None)));
        assert_eq!(tree(&uncached(&world, B)).unwrap(), json!({"early": 1}));
        assert_eq!(uncached(&world, B).get::<u8>("/small").unwrap_err().kind(), ErrorKind::Pending);
        world.copy(A, B);
        assert_eq!(tree(&uncached(&world, B)).unwrap(), world[A].tree());
    }
}

#[test]
fn a_container_does_not_show_before_the_day_that_its_fields_were_copied_into() {
    let mut entry = String::new();
    let world = world(Settings::default(), |world| {
        entry = world[A].add("/t", &json!({"n": 1})).unwrap();
        (0..2).for_each(|n| _ = world[A].put("/x", &n).unwrap());
        world.collect();
        world[A].put("/x", &2).unwrap();
        world.collect();
    });
    assert_eq!(uncached(&world, B).get(&entry).unwrap(), Some(json!({"n": 1})));
    world[B].receive(&(files(&world[A], ".log").pop().unwrap(), None));
    assert_eq!(uncached(&world, B).get::<Value>(&entry).unwrap_err().kind(), ErrorKind::Pending);
}

#[test]
fn a_reader_that_lacks_a_compactions_evidence_is_incomplete_until_the_loss_is_accepted() {
    let mut world = World::new(2);
    world[A].put("/x", &1).unwrap();
    world.settle();
    world[B].put("/x", &2).unwrap();
    world.deliver(B, A);
    world[A].compact(true).unwrap();
    let newcomer = world.join();
    world.copy(A, newcomer);
    assert_eq!(uncached(&world, newcomer).get::<u8>("/x").unwrap_err().kind(), ErrorKind::Pending);
    world[A].retire_accepting_loss("b").unwrap();
    world[A].flush().unwrap();
    world.copy(A, newcomer);
    assert!(uncached(&world, newcomer).is_complete());
}

#[test]
fn children_that_do_not_fit_in_memory_come_in_order_either_way() {
    let world = world(Settings::default(), |world| {
        let rows = (0..600).map(|n| (format!("k{n:03}"), "v".repeat(60_000)));
        world[A].put("/rows", &rows.collect::<Value>()).unwrap();
        world[A].seal().unwrap();
    });
    for reverse in [false, true] {
        let (options, mut keys) = (serde_json::from_value(json!({"reverse": reverse})).unwrap(), Vec::new());
        uncached(&world, B)
            .list("/rows", &options, &mut |child| {
                keys.push(child.key);
                Ok(())
            })
            .unwrap();
        assert_eq!(
            keys,
            (0..600).map(|n| format!("k{:03}", if reverse { 599 - n } else { n })).collect::<Vec<_>>()
        );
    }
}

#[test]
fn with_a_wide_index_a_lookup_opens_only_the_index_and_the_data_file() {
    let world = world(Settings { wide_index: true, ..Settings::default() }, |world| {
        world[A].put("/doc", &json!({"a": 1, "b": 2})).unwrap();
        world[A].seal().unwrap();
    });
    let (found, calls) = world[B].disk().trace(|| uncached(&world, B).get("/doc/b").unwrap());
    assert_eq!(found, Some(2));
    let opened = calls.iter().filter(|call| call.op == Op::Open).filter_map(|call| call.path.extension());
    assert_eq!(Vec::from_iter(opened.filter(|extension| *extension != "json")), ["data"]);
}

#[test]
fn a_zero_filled_log_makes_the_folder_incomplete_though_a_wide_index_stands_in_for_it() {
    let world = world(Settings { wide_index: true, ..Settings::default() }, |world| {
        world[A].put("/x", &1).unwrap();
        world[A].seal().unwrap();
    });
    assert!(uncached(&world, B).is_complete());
    world[B].disk().rot(Path::new(FOLDER).join(files(&world[A], ".log").remove(0)), |bytes| bytes.fill(0));
    assert!(!uncached(&world, B).is_complete());
}
