//! Two copies of one machine, which store files under one id until they hear of each other.

use std::io::Write;
use std::time::Duration;

use leaflog_tests::tool::Tool;
use leaflog_tests::world::{A, B, C};

use crate::*;

/// The path and length of each file, whose length is also its seed.
const SHARED: [(&str, usize); 2] = [("/shared/loose", SMALL), ("/shared/packed", MEDIUM)];
const OF_A: [(&str, usize); 2] = [("/a/loose", SMALL + 1), ("/a/packed", MEDIUM + 1)];
const OF_C: [(&str, usize); 2] = [("/c/loose", SMALL + 2), ("/c/packed", MEDIUM + 2)];

fn store(machine: &Machine, files: &[(&str, usize)]) {
    files.iter().for_each(|&(path, len)| _ = put(machine, path, len as u64, len));
    machine.flush().unwrap();
}

/// A stores some files, and is then cloned as C. Unless B takes part, A awaits nobody.
fn cloned(b_takes_part: bool) -> (World, Tool) {
    let (mut world, mut tool) = (world(2), Tool::default());
    if !b_takes_part {
        world[A].retire("b").unwrap();
    }
    store(&world[A], &SHARED);
    tool.settle(&world);
    tool.add_twin(&mut world, A);
    world[C].catch_up().unwrap();
    world.advance(Duration::from_secs(1));
    (world, tool)
}

/// Delivers those of the newest files that `wanted` picks.
fn deliver(world: &World, tool: &mut Tool, to: usize, wanted: impl Fn(&str) -> bool) {
    for delivery in tool.due(to, "").iter().filter(|(name, _)| wanted(name)) {
        tool.put(to, &world[to], delivery);
    }
}

#[track_caller]
fn assert_all_read(world: &World, files: &[&[(&str, usize)]]) {
    for machine in world.machines.iter().chain([&world[B].newcomer()]) {
        assert!(machine.is_complete(), "{:?}", machine.status());
        for &(path, len) in files.concat().iter() {
            assert_reads(machine, path, &noise(len as u64, len));
        }
    }
}

#[test]
fn the_files_of_both_twins_survive_whichever_the_tool_prefers() {
    for (last, keeps_conflicts, builds) in
        [(A, false, false), (C, true, false), (C, false, true), (A, true, true)]
    {
        let (world, mut tool) = cloned(true);
        tool.keeps_conflicts = keeps_conflicts;
        for machine in [A + C - last, last] {
            store(&world[machine], if machine == A { &OF_A } else { &OF_C });
            if builds {
                world[machine].pack_build(true).unwrap();
            }
            tool.scan(machine, &world[machine]);
            tool.update(B, &world[B], "");
            world[B].catch_up().unwrap();
        }
        tool.settle(&world);
        assert_all_read(&world, &[&SHARED, &OF_A, &OF_C]);
        for machine in &world.machines {
            machine.compact(true).unwrap();
            assert_sound(machine);
        }
        tool.settle(&world);
        assert_all_read(&world, &[&SHARED, &OF_A, &OF_C]);
    }
}

#[test]
fn a_twins_objects_that_arrive_before_any_sign_of_it_are_not_collected() {
    let (world, mut tool) = cloned(false);
    store(&world[C], &OF_C);
    tool.scan(C, &world[C]);
    deliver(&world, &mut tool, A, |name| name.ends_with(".pack") || name.contains("/loose/"));
    store(&world[A], &OF_A);
    world[A].pack_build(false).unwrap();
    world[A].compact(true).unwrap();
    tool.settle(&world);
    assert_all_read(&world, &[&SHARED, &OF_A, &OF_C]);
}

#[test]
fn a_file_whose_commit_meets_the_twin_is_stored_under_the_new_id() {
    let (world, mut tool) = cloned(true);
    let bytes = noise(1, MEDIUM);
    let mut writer = world[C].create_file().unwrap();
    writer.write_all(&bytes).unwrap();
    let file = writer.finish().unwrap();
    store(&world[A], &OF_A);
    tool.scan(A, &world[A]);
    tool.scan(C, &world[C]);
    tool.update(C, &world[C], "");
    world[C].put("/file", &file).unwrap();
    tool.settle(&world);
    assert_sound(&world[C]);
    assert_all_read(&world, &[&SHARED, &OF_A]);
    assert_reads(&world[B], "/file", &bytes);
}

#[test]
fn a_file_whose_bytes_a_twin_has_repacked_is_carried_over_once_they_arrive() {
    let (world, mut tool) = cloned(false);
    let same_bytes = [("/c/copy", MEDIUM)];
    store(&world[C], &same_bytes);
    tool.scan(C, &world[C]);
    store(&world[A], &OF_A);
    world[A].pack_build(false).unwrap();
    tool.scan(A, &world[A]);
    let new_packs = objects(&world[A], ".pack");
    deliver(&world, &mut tool, C, |name| !new_packs.contains_key(name));
    world[C].sync().unwrap();
    let asks_for_repair = || world[C].status().unwrap().warnings.concat().contains("not in the folder");
    assert!(asks_for_repair());
    let waiting = world[C].folder();
    world[C].sync().unwrap();
    assert!(world[C].folder() == waiting, "it wrote while it waited");

    tool.settle(&world);
    assert!(!asks_for_repair());
    assert_all_read(&world, &[&SHARED, &OF_A, &same_bytes]);
}

#[test]
fn nothing_needs_the_old_ids_objects_once_both_twins_have_left_it() {
    let (world, mut tool) = cloned(true);
    store(&world[A], &OF_A);
    store(&world[C], &OF_C);
    let old = format!("{}/objects", world[A].dir());
    tool.settle(&world);
    world.machines.iter().for_each(|machine| machine.disk().remove(on_disk(&old)));
    tool.settle(&world);
    assert_all_read(&world, &[&SHARED, &OF_A, &OF_C]);
}

#[test]
fn a_machine_restored_from_a_backup_keeps_the_files_stored_since() {
    let (mut world, mut tool) = cloned(true);
    let (backup, held) = (world.machines.pop().unwrap(), tool.held.remove(&C).unwrap());
    store(&world[A], &OF_A);
    world[A].pack_build(false).unwrap();
    tool.settle(&world);
    world[A].compact(true).unwrap();
    tool.settle(&world);

    // The whole disk comes back, and is written to before the sync tool has brought the folder up to date.
    world[A] = backup;
    tool.held.insert(A, held);
    store(&world[A], &OF_C);
    tool.settle(&world);
    // Its logs have replaced the later ones, whose records only B's cache still has.
    assert_eq!(world[B].repair().unwrap().lost, [""; 0]);
    tool.settle(&world);
    assert_all_read(&world, &[&SHARED, &OF_A, &OF_C]);
}

#[test]
fn a_disk_that_goes_back_to_before_a_needless_pack_was_collected_is_not_damaged() {
    let (mut world, mut tool) = (world(2), Tool::default());
    let mut never_committed = world[A].create_file().unwrap();
    never_committed.write_all(&noise(1, MEDIUM)).unwrap();
    drop(never_committed.finish().unwrap());
    tool.settle(&world);
    assert!(!objects(&world[A], ".pack").is_empty());
    tool.add_twin(&mut world, A);
    let (backup, held) = (world.machines.pop().unwrap(), tool.held.remove(&C).unwrap());
    world[A].compact(true).unwrap();
    tool.settle(&world);
    assert!(objects(&world[A], ".pack").is_empty());

    world[A] = backup;
    tool.held.insert(A, held);
    tool.settle(&world);
    assert_sound(&world[A]);
    assert!(world[A].is_complete());
}
