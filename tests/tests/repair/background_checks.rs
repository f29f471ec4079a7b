//! Upkeep finds lost and rotten files unasked, slowly, and without downloading any.

use std::time::Duration;

use leaflog::internals::CheckIntervals;
use leaflog_tests::git::noise;
use leaflog_tests::host::DAY;
use leaflog_tests::memfs::Op;
use leaflog_tests::world::{A, B, FOLDER, World};

use crate::losses::{assert_lost_until_mended, copied, files_of_a, rot};
use crate::world;

const MINUTE: Duration = Duration::from_secs(60);

fn switch_on(world: &mut World, machine: usize) {
    world[machine].settings.checks = Some(CheckIntervals::default());
    world[machine].start().unwrap();
}

/// Does on one machine what a service would in a few minutes.
fn idle(world: &mut World, machine: usize, minutes: u32) {
    for _ in 0..minutes {
        world[machine].catch_up().unwrap();
        world[machine].maintain().unwrap();
        world.advance(MINUTE);
    }
}

/// As [`copied`], and B has made both checks once.
fn checked() -> World {
    let mut world = copied();
    switch_on(&mut world, B);
    idle(&mut world, B, 5);
    let status = world[B].status().unwrap();
    assert!(status.checks.presence_finished.is_some() && status.checks.content_finished.is_some());
    assert!(status.complete && status.warnings.is_empty(), "{status:?}");
    world
}

#[test]
fn a_missing_file_is_found_within_a_day() {
    for part in [".pack", "/loose/", "/15/000001.data", "/16/000001.log"] {
        let mut world = checked();
        files_of_a(&world, B, part).into_iter().for_each(|name| world[B].receive(&(name, None)));
        idle(&mut world, B, 5);
        assert!(world[B].is_complete(), "no check is due yet");
        world.advance(DAY);
        idle(&mut world, B, 2);
        assert_lost_until_mended(&mut world, part);
    }
}

#[test]
fn a_rotten_file_is_found_within_a_month() {
    for part in [".pack", "/loose/", "/15/000001.log", "/15/000001.data", "/15/index", "/16/000001.data"] {
        let mut world = checked();
        let before = world[B].status().unwrap().checks.content_finished;
        rot(&world[B], &files_of_a(&world, B, part)[0]);
        world.advance(30 * DAY);
        idle(&mut world, B, 5);
        assert_ne!(world[B].status().unwrap().checks.content_finished, before);
        assert_lost_until_mended(&mut world, part);
    }
}

#[test]
fn an_own_index_that_has_rotted_is_mended_unasked() {
    let mut world = copied();
    let (name, bytes) = world[A].own_file("/15/index");
    rot(&world[A], &name);
    switch_on(&mut world, A);
    idle(&mut world, A, 5);
    assert!(world[A].own_file("/15/index").1 == bytes && world[A].is_complete());
}

#[test]
fn no_check_opens_an_evicted_file_or_takes_it_for_a_loss() {
    let mut world = checked();
    let mut evicted = files_of_a(&world, B, "/2026/09/15/");
    evicted.extend(files_of_a(&world, B, ".pack"));
    evicted.extend(files_of_a(&world, B, "/loose/"));
    let paths: Vec<_> = evicted.iter().map(|name| format!("{FOLDER}/{name}")).collect();
    paths.iter().for_each(|path| world[B].disk().make_dataless(path));
    world.advance(30 * DAY);
    let disk = world[B].disk().clone();
    let ((), calls) = disk.trace(|| idle(&mut world, B, 5));
    let mut opened = calls.iter().filter(|call| call.op == Op::Open);
    assert!(!opened.any(|call| paths.iter().any(|path| call.path.as_os_str() == &**path)));
    let status = world[B].status().unwrap();
    assert!(status.complete && status.checks.evicted_files == evicted.len() as u64, "{status:?}");
}

#[test]
fn a_long_reading_rests_between_steps_and_goes_on_after_a_restart() {
    let mut world = world(1);
    // These are over 256 packs, each of which counts for 64 KiB.
    for number in 0..4 {
        world[A].put_file(&format!("/{number}"), &noise(number, 2_200_000)[..]).unwrap();
    }
    idle(&mut world, A, 3);
    switch_on(&mut world, A);
    idle(&mut world, A, 1);
    let packs_read = |world: &World| {
        let (rest, calls) = world[A].disk().trace(|| world[A].maintain().unwrap());
        let is_pack = |path: &std::path::Path| path.extension().is_some_and(|it| it == "pack");
        (rest, calls.iter().filter(|call| call.op == Op::Open && is_pack(&call.path)).count())
    };
    let (rest, read) = packs_read(&world);
    assert!(read > 0 && rest >= Duration::from_secs(2), "{read} packs, and a rest of {rest:?}");
    assert_eq!(packs_read(&world).1, 0, "it has not rested");
    assert_eq!(world[A].status().unwrap().checks.content_finished, None);
    world[A].start().unwrap();
    idle(&mut world, A, 2);
    assert!(world[A].status().unwrap().checks.content_finished.is_some());
}

#[test]
fn nothing_is_checked_when_the_checks_are_switched_off() {
    let mut world = copied();
    rot(&world[B], &files_of_a(&world, B, ".pack")[0]);
    world.advance(40 * DAY);
    idle(&mut world, B, 5);
    let status = world[B].status().unwrap();
    assert!(status.complete && !status.checks.enabled && status.checks.presence_finished.is_none());
}
