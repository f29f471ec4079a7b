//! Packs that are late, damaged, rolled back or removed.

use std::fs;

use leaflog::{ErrorKind, MachineState, Reason};
use leaflog_tests::git::{Refs, Repo, noise, page};
use leaflog_tests::programs;
use leaflog_tests::tool::conflict_name;
use leaflog_tests::world::{A, B, C, FOLDER, STATE, World};

use crate::rig::{MAIN, Notes, Site, empty_repo, logs_in, named_files, own_files};

#[test]
fn row_17_a_ref_arrives_without_its_pack_then_half_of_it_then_all() {
    let world = programs::World::new();
    let [a, b] = &Site::several(&world, ["a", "b"]);
    let repo = Repo::init(&a.agent, "");
    let mut last_complete = None;
    for round in 0..2 {
        let had = a.logs().first().map_or(0, |log| fs::read(log).unwrap().len());
        let tip = repo.commit("f", noise(round, 5000));
        repo.ok("push origin main");
        let log = a.logs().remove(0);
        let (bytes, name) = (fs::read(&log).unwrap(), log.strip_prefix(&a.folder).unwrap().to_str().unwrap());
        a.deliver_but(b, std::slice::from_ref(&log));
        for arrived in [had, had.midpoint(bytes.len())] {
            if arrived > 0 {
                fs::write(a.copy_at(b, &log), &bytes[..arrived]).unwrap();
            }
            let clone = Repo::beside(&b.agent);
            match &last_complete {
                None => clone.fails("clone leaflog::notes .", "the repository notes is still arriving"),
                Some(id) => {
                    clone.says("clone leaflog::notes .", name);
                    clone.fsck();
                    assert_eq!(&clone.id("HEAD"), id);
                }
            }
            let status = b.agent.run(&["status", "--check", "--json"]);
            assert!(status.code == 4 && status.stdout.contains(name), "{status:?}");
            for command in [&["verify"][..], &["repo", "verify", "notes"], &["wait", "--timeout", "0"]] {
                assert_eq!(b.agent.run(command).code, 4, "{command:?}");
            }
            b.agent.ok(&["sync"]);
            b.deliver_but(a, &[]);
            assert_eq!(
                a.agent.run(&["wait", "--peer", "b", "--timeout", "0"]).code,
                4,
                "a receipt came early"
            );
        }
        Site::settle(&[a, b]);
        assert_eq!(Repo::cloned(&b.agent, "").id("HEAD"), tip);
        b.agent.ok(&["status", "--check"]);
        a.agent.ok(&["wait", "--peer", "b", "--timeout", "0"]);
        last_complete = Some(tip);
    }
}

/// A has pushed twice, and B has both pushes.
fn two_pushes() -> (World, Repo, [String; 2]) {
    let (world, repo) = (World::new(3), empty_repo());
    let tips = [1, 2].map(|number| world[A].push_file(&repo, "f", page(number)));
    world.settle();
    assert_eq!(world[B].offered()[MAIN], tips[1]);
    (world, repo, tips)
}

/// Each way to spoil a file, and whether its first push stays whole.
fn spoilings(good: &[u8]) -> [(Option<Vec<u8>>, bool); 6] {
    let flipped =
        |at: usize| good.iter().enumerate().map(|(index, byte)| byte ^ u8::from(index == at)).collect();
    [
        (None, false),
        (Some(Vec::new()), false),
        (Some(vec![0; good.len()]), false),
        (Some(flipped(20)), false),
        (Some(flipped(good.len() - 1)), true),
        (Some(good[..good.len() - 1].to_vec()), true),
    ]
}

#[test]
fn a_spoilt_copy_is_named_and_never_served_and_a_good_one_clears_it() {
    let (world, _, tips) = two_pushes();
    for name in own_files(&world[A], "") {
        let good = world[A].folder()[&name].clone();
        for (bytes, first_is_whole) in spoilings(&good) {
            world[B].receive(&(name.clone(), bytes.map(Into::into)));
            match world[B].try_mirror() {
                Ok(clone) => assert!(first_is_whole && clone.id("main") == tips[0]),
                Err(error) => assert!(!first_is_whole && error.kind() == ErrorKind::Pending, "{error}"),
            }
            world[B].catch_up().unwrap();
            assert_eq!((named_files(&world[B]), world[B].is_complete()), (vec![name.clone()], false));
            world.deliver(A, B);
            assert!(world[B].is_complete());
            assert_eq!(
                world[B].try_list().unwrap(),
                (Refs::from([(MAIN.into(), tips[1].clone())]), String::new())
            );
        }
    }
}

#[test]
fn a_machine_publishes_its_own_spoilt_log_again() {
    let (mut world, repo, _) = two_pushes();
    for name in own_files(&world[A], "") {
        let good = world[A].folder()[&name].clone();
        for (bytes, _) in spoilings(&good) {
            world[A].receive(&(name.clone(), bytes.map(Into::into)));
            world[A].sync().unwrap();
            assert_eq!(world[A].folder().get(&name), Some(&good));
        }
    }
    let old = world[A].files_in(&format!("{}/git", world[A].dir()));
    world[A].push_file(&repo, "f", page(3));
    old.into_iter().for_each(|(name, bytes)| world[A].receive(&(name, Some(bytes))));
    world[A].lose_cache();
    world[A].catch_up().unwrap();
    let tip = world[A].push_file(&repo, "f", page(4));
    world.converged();
    assert_eq!(world[B].mirror().id("main"), tip);
}

#[test]
fn an_old_version_of_a_log_that_was_left_long_ago_is_mended() {
    let (world, repo) = (World::new(1), empty_repo());
    world[A].push_file(&repo, "f", page(0));
    let old = world[A].files_in(&format!("{}/git", world[A].dir()));
    for number in 1..8 {
        world[A].push_file(&repo, "f", page(number));
        // Junk at its end makes the next push leave a log, as being full does.
        let log = own_files(&world[A], ".keeper").pop().unwrap();
        world[A].disk().rot(format!("{FOLDER}/{log}"), |bytes| bytes.push(0));
    }
    old.into_iter().for_each(|(name, bytes)| world[A].receive(&(name, Some(bytes))));
    world.converged();
    assert_eq!(
        (world[A].newcomer().mirror().id("main"), own_files(&world[A], ".keeper").len()),
        (repo.id("HEAD"), 7)
    );
}

#[test]
fn doctor_names_a_lost_pack_and_repair_on_any_machine_takes_it_from_a_conflict_copy() {
    let (world, repo, _) = two_pushes();
    repo.ok("config core.compression 0");
    let tip = world[A].push_file(&repo, "large", noise(1, 4_300_000));
    let log = own_files(&world[A], ".keeper").pop().unwrap();
    let good = world[A].folder()[&log].clone();
    world[A].receive(&(log.clone(), Some(vec![0; good.len()].into())));
    world.settle();
    let failed = world[A].repair().unwrap();
    assert!(matches!(&failed.lost[..], [only] if only.starts_with(&log)), "{failed:?}");
    let finding = &failed.findings[0];
    assert!(finding.what.contains(&log) && finding.advice.contains("push its commits again"), "{finding:?}");

    let copy = conflict_name(&log, 1);
    world[B].receive(&(copy.clone(), Some(good)));
    let repaired = world[B].repair().unwrap();
    assert!(repaired.lost.is_empty() && repaired.recovered > 0, "{repaired:?}");
    assert!(world[B].folder().contains_key(&copy));
    world.converged();
    assert_eq!(world[C].mirror().id("main"), tip);
}

#[test]
fn bytes_that_rot_without_a_sign_are_caught_as_they_are_served() {
    let (world, _, tips) = two_pushes();
    let log = own_files(&world[A], ".keeper").remove(0);
    world[B].disk().rot(format!("{FOLDER}/{log}"), |bytes| *bytes.last_mut().unwrap() ^= 1);
    let error = world[B].try_mirror().err().unwrap();
    assert!(error.to_string().contains(&log), "{error}");
    assert_eq!(world[B].mirror().id("main"), tips[0]);
    let problems = world[B].client(|client| client.inspect()).unwrap();
    assert!(matches!(&problems[..], [only] if only.file == log && only.damaged), "{problems:?}");
}

#[test]
fn what_a_clone_finds_the_status_names_until_it_is_mended() {
    let (mut world, _, tips) = two_pushes();
    for name in own_files(&world[A], "") {
        for is_missing in [false, true] {
            if is_missing {
                world[B].receive(&(name.clone(), None));
            } else {
                world[B].disk().rot(format!("{FOLDER}/{name}"), |bytes| *bytes.last_mut().unwrap() ^= 1);
            }
            assert!(world[B].try_mirror().is_err());
            assert_eq!((named_files(&world[B]), world[B].is_complete()), (vec![name.clone()], false));
            world[B].disk().kill();
            world[B].start().unwrap();
            world[B].catch_up().unwrap();
            assert_eq!(named_files(&world[B]), [name.as_str()]);

            let good = world[A].folder()[&name].clone();
            world[B].receive(&(name.clone(), Some(good)));
            world[B].catch_up().unwrap();
            assert_eq!((named_files(&world[B]), world[B].is_complete()), (vec![], true));
            assert_eq!(world[B].mirror().id("main"), tips[1]);
        }
    }
}

#[test]
fn rot_at_which_git_stops_reading_a_large_pack_is_named_too() {
    let (world, repo, tips) = two_pushes();
    repo.ok("config core.compression 0");
    world[A].push_file(&repo, "large", noise(1, 4_300_000));
    world.settle();
    world[B].offered();
    let log = own_files(&world[A], ".keeper").pop().unwrap();
    world[B].disk().rot(format!("{FOLDER}/{log}"), |bytes| bytes[40] ^= 1);
    let error = world[B].try_mirror().err().unwrap();
    assert!(error.to_string().contains(&log), "{error}");
    assert_eq!(named_files(&world[B]), [log]);
    assert_eq!(world[B].mirror().id("main"), tips[1]);
}

#[test]
fn what_verifying_or_a_search_for_a_commit_finds_the_status_names() {
    for is_search in [false, true] {
        let (world, _, tips) = two_pushes();
        let index = own_files(&world[A], ".idx").remove(0);
        world[B].disk().rot(format!("{FOLDER}/{index}"), |bytes| *bytes.last_mut().unwrap() ^= 1);
        if is_search {
            let old_commit = Refs::from([(tips[0].clone(), tips[0].clone())]);
            // The first try meets the damage, and the second has the commit as the last complete tip.
            world[B].try_fetch(&empty_repo(), &old_commit, "").unwrap();
        } else {
            assert_eq!(world[B].client(|client| client.inspect()).unwrap().len(), 1);
        }
        assert_eq!(named_files(&world[B]), [index]);
    }
}

#[test]
fn a_placeholder_is_pending_and_is_not_written_over() {
    let (world, _, tips) = two_pushes();
    let log = own_files(&world[A], ".keeper").remove(0);
    for machine in [&world[A], &world[B]] {
        machine.receive(&(log.clone(), Some(world[A].folder()[&log].clone())));
        machine.disk().set_unreadable(format!("{FOLDER}/{log}"), true);
        machine.disk().take_written();
        assert_eq!(machine.try_list().unwrap_err().kind(), ErrorKind::Pending);
        let problems = machine.client(|client| client.inspect()).unwrap();
        assert!(matches!(&problems[..], [only] if only.reason == Reason::Unreadable && !only.damaged));
        // A head may say that the machine cannot vouch for the log just now.
        let written = machine.disk().take_written();
        assert!(
            !written.iter().any(|path| path.starts_with(FOLDER) && path.iter().any(|part| part == "git"))
        );
        machine.disk().set_unreadable(format!("{FOLDER}/{log}"), false);
        assert_eq!(machine.offered()[MAIN], tips[1]);
    }
}

#[test]
fn a_pack_that_is_lost_everywhere_is_named_and_pushing_again_heals_it() {
    let (world, repo, tips) = two_pushes();
    let offline = world[C].checkout();
    offline.commit("g", "on top of the lost pack");
    world[C].push(&offline, "HEAD:refs/heads/topic");

    let log = own_files(&world[A], ".keeper").remove(0);
    let (bytes, _) = spoilings(&world[A].folder()[&log])[4].clone();
    world[A].disk().remove(format!("{STATE}/git/machines"));
    world[A].receive(&(log.clone(), bytes.map(Into::into)));
    world[A].sync().unwrap();
    let status = world[A].status().unwrap();
    let own = status.machines.iter().find(|machine| machine.name == "a").unwrap();
    assert_eq!((own.state, &own.problems[0].file), (MachineState::Damaged, &log));
    assert_eq!(world[A].mirror().id("main"), tips[0]);

    world[A].push(&repo, &format!("HEAD:{MAIN}"));
    world[A].catch_up().unwrap();
    assert!(world[A].is_complete(), "{:?}", world[A].status());
    world.converged();
    let expected =
        Refs::from([(MAIN.into(), tips[1].clone()), ("refs/heads/topic".into(), offline.id("HEAD"))]);
    for machine in &world.machines {
        assert_eq!(machine.mirror().refs(), expected);
        assert_eq!(machine.client(|client| client.inspect()).unwrap(), []);
    }
}

#[test]
fn a_lost_large_pack_is_healed_by_a_push_from_another_machine() {
    let (world, repo, _) = two_pushes();
    repo.ok("config core.compression 0");
    let tip = world[A].push_file(&repo, "large", noise(1, 4_300_000));
    world.settle();
    let log = own_files(&world[A], ".keeper").pop().unwrap();
    world[A].receive(&(log.clone(), None));
    world[A].receive(&(log.replace(".keeper", ".idx"), None));
    world.settle();
    assert!(world.machines.iter().all(|machine| named_files(machine) == [log.clone()]));
    world[B].push(&repo, &format!("HEAD:{MAIN}"));
    world.converged();
    assert_eq!(world[C].mirror().id("main"), tip);
}

#[test]
fn a_lost_push_that_no_clone_has_can_be_given_up() {
    let (world, repo, tips) = two_pushes();
    let log = own_files(&world[A], ".keeper").remove(0);
    let (bytes, _) = spoilings(&world[A].folder()[&log])[5].clone();
    world[A].disk().remove(format!("{STATE}/git/machines"));
    world[A].receive(&(log, bytes.map(Into::into)));
    let refusal = world[A].try_push(&repo, &format!(":{MAIN}")).unwrap();
    assert!(refusal.contains("give it up by deleting refs/heads/main--a"), "{refusal}");
    world[A].push(&repo, &format!(":{MAIN}--a"));
    assert_eq!(world[A].offered(), Refs::from([(MAIN.into(), tips[0].clone())]));
    world[A].recompact();
    world.converged();
    assert_eq!(world[B].mirror().id("main"), tips[0]);
}

#[test]
fn litter_is_ignored_and_outlives_its_epoch() {
    let (world, repo, _) = two_pushes();
    let log = own_files(&world[A], ".keeper").remove(0);
    let dir = log.rsplit_once('/').unwrap().0;
    let litter = [
        ".DS_Store",
        "0000000001 2.keeper",
        "0000000001.sync-conflict-20260915-120000-ABCDEFG.idx",
        "2.keeper",
    ];
    litter
        .iter()
        .for_each(|name| world[A].receive(&(format!("{dir}/{name}"), Some(b"litter".to_vec().into()))));
    let tip = world[A].push_file(&repo, "f", page(3));
    world[A].recompact();
    world.converged();
    assert_eq!(
        Vec::from_iter(world[A].files_in(dir).into_keys()),
        litter.map(|name| format!("{dir}/{name}"))
    );
    assert_eq!(world[B].mirror().id("main"), tip);
}

#[test]
fn while_the_folder_is_away_git_is_refused_and_nothing_takes_its_place() {
    let (world, repo, _) = two_pushes();
    let tip = repo.commit("f", page(3));
    world[A].disk().rename(FOLDER, "/away");
    world[A].disk().create_dirs(FOLDER);
    let _ = world[A].sync();
    for error in
        [world[A].try_push(&repo, &format!("HEAD:{MAIN}")).unwrap_err(), world[A].try_list().unwrap_err()]
    {
        assert!(error.to_string().contains("mount it or move it back"), "{error}");
    }
    assert_eq!(world[A].folder().len(), 0);
    world[A].disk().rename("/away", FOLDER);
    world[A].push(&repo, &format!("HEAD:{MAIN}"));
    world.converged();
    assert_eq!(world[B].mirror().id("main"), tip);
}

#[test]
fn a_terabyte_of_junk_after_the_last_pack_is_neither_read_nor_written_over() {
    let world = programs::World::new();
    let agent = world.machine("a");
    let repo = Repo::init(&agent, "");
    repo.commit("f", "1");
    repo.ok("push origin main");
    let log = logs_in(&world.folder()).remove(0);
    for file in [log.with_extension("idx"), log] {
        fs::File::options().write(true).open(file).unwrap().set_len(1 << 40).unwrap();
    }
    let tip = repo.commit("f", "2");
    repo.ok("push origin main");
    assert_eq!((Repo::cloned(&agent, "").id("HEAD"), logs_in(&world.folder()).len()), (tip, 2));
    agent.ok(&["verify", "--rehash"]);
}

#[test]
fn a_link_planted_among_the_logs_is_never_written_through() {
    let world = programs::World::new();
    let agent = world.machine("a");
    let repo = Repo::init(&agent, "");
    repo.commit("f", "1");
    repo.ok("push origin main");
    let (log, victim) = (logs_in(&world.folder()).remove(0), world.path("victim"));
    fs::write(&victim, "mine").unwrap();
    fs::remove_file(&log).unwrap();
    std::os::unix::fs::symlink(&victim, &log).unwrap();
    let tip = repo.commit("f", "2");
    repo.ok("push origin main");
    agent.ok(&["repo", "recompact", "notes"]);
    assert_eq!(fs::read_to_string(victim).unwrap(), "mine");
    assert_eq!(Repo::cloned(&agent, "").id("HEAD"), tip);
}
