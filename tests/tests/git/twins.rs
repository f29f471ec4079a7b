//! Two copies of one machine, which push under one id until they hear of each other.

use std::collections::BTreeSet;
use std::time::Duration;

use leaflog_tests::git::{noise, page};
use leaflog_tests::tool::Tool;
use leaflog_tests::world::{A, B, C, World};

use crate::rig::{MAIN, Notes, empty_repo};

/// A is cloned as C. Each pushes twice to `main`, and the tool takes the files of `last` as the newest.
fn twins_both_survive(last: usize, keeps_conflicts: bool, bytes: usize) {
    let (mut world, repo) = (World::new(2), empty_repo());
    let mut tool = Tool::default();
    tool.keeps_conflicts = keeps_conflicts;
    world[A].push_file(&repo, "f", page(0));
    tool.settle(&world);
    let mut twin = world[A].fork(7);
    twin.start().unwrap();
    world.machines.push(twin);
    tool.held.insert(C, tool.held[&A].clone());

    let mut tips = BTreeSet::new();
    for machine in [A + C - last, last] {
        world.advance(Duration::from_secs(1));
        world[machine].catch_up().unwrap();
        let repo = world[machine].checkout();
        repo.ok("config core.compression 0");
        world[machine].push_file(&repo, "own", noise(machine as u64, bytes + machine));
        tips.insert(world[machine].push_file(&repo, "f", page(machine + 1)));
        world[machine].flush().unwrap();
        tool.scan(machine, &world[machine]);
        // B sees the first history whole before the second takes its place.
        tool.update(B, &world[B], "");
        world[B].catch_up().unwrap();
        let _ = world[B].try_list();
    }
    tool.settle(&world);

    let refs = world[B].mirror().refs();
    assert_eq!(BTreeSet::from_iter(refs.values().cloned()), tips, "{refs:?}");
    for machine in &world.machines {
        assert_eq!(machine.mirror().refs(), refs);
        assert!(machine.is_complete(), "{:?}", machine.status());
        assert_eq!(machine.client(|client| client.inspect()).unwrap(), []);
    }

    let merger = world[B].checkout();
    merger.ok(&format!("merge --no-edit --strategy=ours {}", Vec::from_iter(tips).join(" ")));
    world[B].push(&merger, &format!("HEAD:{MAIN}"));
    world[B].recompact();
    tool.settle(&world);
    for machine in &world.machines {
        assert_eq!(Vec::from_iter(machine.mirror().refs().into_values()), [merger.id("HEAD")]);
    }
}

#[test]
fn the_pushes_of_both_twins_survive_whichever_the_tool_prefers() {
    twins_both_survive(A, false, 100);
    twins_both_survive(C, true, 100);
}

#[test]
fn large_pushes_of_both_twins_survive() {
    twins_both_survive(C, false, 4_200_000);
}

#[test]
fn a_machine_restored_from_a_backup_keeps_the_pushes_made_since() {
    let (mut world, repo) = (World::new(2), empty_repo());
    let mut tool = Tool::default();
    world[A].push_file(&repo, "f", page(0));
    tool.settle(&world);
    let (backup, held) = (world[A].fork(7), tool.held[&A].clone());
    let since = world[A].push_file(&repo, "f", page(1));
    tool.settle(&world);

    // The whole disk comes back, and then the sync tool brings the folder up to date.
    world.advance(Duration::from_secs(1));
    world[A] = backup;
    world[A].start().unwrap();
    tool.held.insert(A, held);
    tool.update(A, &world[A], "");
    world[A].catch_up().unwrap();
    let restored = world[A].checkout();
    assert_eq!(restored.id("HEAD"), since);
    let tip = world[A].push_file(&restored, "f", page(2));
    tool.settle(&world);
    assert!(
        world
            .machines
            .iter()
            .all(|machine| Vec::from_iter(machine.mirror().refs().into_values()) == [tip.clone()])
    );
}
