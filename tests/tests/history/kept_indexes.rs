//! A process keeps the indexes that it builds for open days. No answer may differ for that.

use std::path::Path;

use leaflog::ErrorKind;
use leaflog_tests::memfs::Op;
use leaflog_tests::world::{A, B, FOLDER, Machine, STATE, World, tree};
use serde_json::json;

use crate::{files, moment, write_separate_rows};

/// A's open day has a log with so many records that its index goes to a scratch file.
fn world_with_large_day() -> World {
    let world = World::new(2);
    write_separate_rows(&world[A], 30_000);
    world[A].put("/doc", &0).unwrap();
    world.settle();
    world
}

/// The files in a machine's scratch directory.
fn scratch_files(machine: &Machine) -> Vec<String> {
    machine.disk().files(STATE).into_keys().filter(|name| name.contains("scratch/")).collect()
}

#[test]
fn a_large_open_day_is_indexed_once_while_it_grows_and_its_index_goes_when_it_is_sealed() {
    let mut world = world_with_large_day();
    for machine in [A, B] {
        assert_eq!(world[machine].history("/doc").unwrap().len(), 1);
        assert_eq!(scratch_files(&world[machine]).len(), 1);
    }
    for number in 1..4 {
        moment(&mut world);
        world[A].put("/doc", &number).unwrap();
        world.settle();
        for machine in [A, B] {
            let (history, calls) = world[machine].disk().trace(|| world[machine].history("/doc").unwrap());
            assert_eq!(history.len(), number + 1);
            assert!(calls.iter().all(|call| call.op != Op::Write), "it has been indexed again");
        }
    }
    world[A].seal().unwrap();
    world.settle();
    assert_eq!([A, B].map(|machine| scratch_files(&world[machine]).len()), [0, 0]);
}

#[test]
fn a_log_that_changes_after_it_was_indexed_is_noticed() {
    let mut world = World::new(2);
    world[A].put("/doc", &1).unwrap();
    world[A].put("/beside", &2).unwrap();
    world.settle();
    let then = moment(&mut world);
    let look_back = |machine: usize| {
        world[machine].history("/doc").map(|writes| writes.len()).map_err(|error| error.kind())
    };
    for name in [files(&world[A], ".log"), files(&world[A], ".data")].concat() {
        // The byte belongs to the other path, so only a check of the whole log meets it.
        let flip = |machine: usize| {
            world[machine].disk().rot(Path::new(FOLDER).join(&name), |bytes| *bytes.last_mut().unwrap() ^= 1)
        };
        assert_eq!([A, B].map(look_back), [Ok(1), Ok(1)]);
        [A, B].into_iter().for_each(flip);
        // The writer has its journal.
        assert_eq!([A, B].map(look_back), [Ok(1), Err(ErrorKind::Pending)], "{name}");
        assert_eq!(tree(&world[A].snapshot_at(&then).unwrap()).unwrap(), json!({"doc": 1, "beside": 2}));
        [A, B].into_iter().for_each(flip);
    }
}

#[test]
fn a_batch_waits_again_if_its_large_value_leaves_the_folder_after_it_was_indexed() {
    let mut world = World::new(1);
    world[A].put("/early", &1).unwrap();
    moment(&mut world);
    world[A].patch("/", &json!({"small": 1, "large": "x".repeat(70_000)})).unwrap();
    world[A].flush().unwrap();
    world.join();
    world.copy(A, B);
    let in_folder = || tree(&world[B].snapshot_uncached().unwrap()).unwrap();
    assert_eq!(in_folder(), world[A].tree());
    let objects = world[B].files_in(&format!("{}/objects", world[A].dir()));
    objects.into_keys().for_each(|name| world[B].receive(&(name, None)));
    assert_eq!(in_folder(), json!({"early": 1}));
}

#[test]
fn a_kept_index_that_is_damaged_is_built_again() {
    let world = world_with_large_day();
    let writes = || world[A].history("/rows/k00700").map(|writes| writes.len());
    assert_eq!(writes().unwrap(), 1);
    let damaged = scratch_files(&world[A]);
    let index = Path::new(STATE).join(&damaged[0]);
    // The first page and the trailer stay whole, so it still opens.
    world[A].disk().rot(index, |bytes| {
        let end = bytes.len() - 10_000;
        bytes[20_000..end].fill(0);
    });
    // The read that meets the damage may fail.
    assert_eq!(writes().or_else(|_| writes()).unwrap(), 1);
    assert_ne!(scratch_files(&world[A]), damaged);
}
