//! Two copies of one machine, which push under one id until they hear of each other.

use std::collections::BTreeSet;
use std::time::Duration;

use leaflog_tests::git::{noise, page};
use leaflog_tests::tool::Tool;
use leaflog_tests::world::{A, B, C, World};

use crate::rig::{MAIN, Notes, empty_repo};

/// A has pushed once, and is then cloned as C.
fn twins() -> (World, Tool) {
    let (mut world, mut tool) = (World::new(2), Tool::default());
    world[A].push_file(&empty_repo(), "f", page(0));
    tool.settle(&world);
    tool.add_twin(&mut world, A);
    world[C].catch_up().unwrap();
    (world, tool)
}

/// Every machine, and a new one, is complete and offers just these commits, whole.
#[track_caller]
fn assert_all_offer(world: &World, tips: &BTreeSet<String>) {
    let refs = world[B].mirror().refs();
    assert_eq!(&BTreeSet::from_iter(refs.values().cloned()), tips, "{:?}", world[B].try_list());
    for machine in world.machines.iter().chain([&world[B].newcomer()]) {
        assert_eq!(machine.offered(), refs);
        assert_eq!(machine.client(|client| client.inspect()).unwrap(), []);
        assert!(machine.is_complete(), "{:?}", machine.status());
    }
}

/// Each twin pushes twice to `main`, and the tool takes the files of `last` as the newest.
fn twins_both_survive(last: usize, keeps_conflicts: bool, bytes: usize) {
    let (mut world, mut tool) = twins();
    tool.keeps_conflicts = keeps_conflicts;
    let mut tips = BTreeSet::new();
    for machine in [A + C - last, last] {
        world.advance(Duration::from_secs(1));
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
    assert_all_offer(&world, &tips);

    let merger = world[B].checkout();
    merger.ok(&format!("merge --no-edit --strategy=ours {}", Vec::from_iter(tips).join(" ")));
    world[B].push(&merger, &format!("HEAD:{MAIN}"));
    world[B].recompact();
    tool.settle(&world);
    assert_all_offer(&world, &[merger.id("HEAD")].into());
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
fn the_pushes_of_both_twins_survive_the_end_of_an_epoch_that_one_of_them_missed() {
    for (order, both_recompact) in [([A, C], false), ([C, A], false), ([A, C], true)] {
        let (mut world, mut tool) = twins();
        let mut tips = BTreeSet::new();
        for machine in order {
            world.advance(Duration::from_secs(1));
            tips.insert(world[machine].push_file(&world[machine].checkout(), "f", page(machine + 1)));
            if machine == A || both_recompact {
                world[machine].retire("b").unwrap();
                assert_eq!(world[machine].recompact(), "");
            }
            world[machine].flush().unwrap();
            tool.scan(machine, &world[machine]);
        }
        tool.settle(&world);
        assert_all_offer(&world, &tips);
    }
}

#[test]
fn repair_takes_the_pushes_of_a_twin_that_is_gone_from_the_conflict_copies() {
    let (mut world, mut tool) = twins();
    tool.keeps_conflicts = true;
    let tips = [C, A].map(|machine| {
        world.advance(Duration::from_secs(1));
        let tip = world[machine].push_file(&world[machine].checkout(), "f", page(machine + 1));
        world[machine].flush().unwrap();
        tool.scan(machine, &world[machine]);
        tip
    });
    // C never runs again, and nothing but the conflict copies tells of it.
    world.machines.pop();
    tool.settle(&world);
    let repaired = world[A].repair().unwrap();
    assert!(repaired.lost.is_empty(), "{repaired:?}");
    tool.settle(&world);
    assert_all_offer(&world, &tips.into());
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
