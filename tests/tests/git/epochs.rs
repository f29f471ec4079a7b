//! Recompaction and removal: space comes back, and no reader or offline machine is harmed.

use std::io::{self, Write};

use leaflog::ErrorKind;
use leaflog::internals::git::{Call, Client};
use leaflog_tests::git::{Refs, Repo, noise, page};
use leaflog_tests::programs;
use leaflog_tests::world::{A, B, World};

use crate::rig::{MAIN, Notes, Site, empty_repo, own_files, push_through};

#[test]
fn a_push_made_offline_on_logs_that_an_epoch_has_replaced_survives() {
    let world = programs::World::new();
    let [a, b] = &Site::several(&world, ["a", "b"]);
    let first = Repo::init(&a.agent, "");
    first.commit("f", page(1));
    first.ok("switch --create doomed");
    first.commit("f", noise(1, 100_000));
    first.ok("push origin main doomed");
    Site::settle(&[a, b]);
    let old_log = a.logs().remove(0);

    // B builds on the very branch that A deletes, which the new epoch does not hold.
    let offline = Repo::cloned(&b.agent, "--branch=doomed");
    let tip = offline.commit("f", noise(1, 100_008));
    offline.ok("push origin HEAD:rescued");
    first.ok("push origin :doomed");
    let said = a.agent.run(&["repo", "recompact", "notes"]);
    assert!(said.code == 0 && said.stderr.contains("b has yet to acknowledge epoch 1"), "{said:?}");
    Site::settle(&[a, b]);
    assert!(old_log.exists());
    assert_eq!(Repo::cloned(&a.agent, "--mirror").id("rescued"), tip);

    b.agent.ok(&["repo", "recompact", "notes"]);
    Site::settle(&[a, b]);
    assert_eq!((a.logs().len(), b.logs().len()), (0, 1));
    assert_eq!(Repo::cloned(&a.agent, "--mirror").id("rescued"), tip);

    offline.ok("push origin :rescued");
    b.agent.ok(&["repo", "recompact", "notes"]);
    Site::settle(&[a, b]);
    for site in [a, b] {
        assert!(site.agent.json(&["repo", "list", "--json"])[0]["bytes"].as_u64().unwrap() < 2000);
        site.agent.ok(&["verify"]);
    }
    assert_eq!(Repo::cloned(&a.agent, "--mirror").refs(), Refs::from([(MAIN.into(), first.id("main"))]));
}

fn shared_history() -> (World, Repo, Repo) {
    let (world, repo) = (World::new(2), empty_repo());
    (1..3).for_each(|number| _ = world[A].push_file(&repo, "f", page(number)));
    world.settle();
    let other = world[B].checkout();
    (world, repo, other)
}

#[test]
fn a_retired_machines_push_works_even_after_the_logs_under_it_are_gone() {
    let (world, _, offline) = shared_history();
    let old_log = own_files(&world[A], ".keeper").remove(0);
    let tip = world[B].push_file(&offline, "f", page(3));
    world[A].retire("b").unwrap();
    assert_eq!(world[A].recompact(), "");
    assert!(!world[A].folder().contains_key(&old_log));
    world.converged();
    assert!(world.machines.iter().all(|machine| machine.mirror().id("main") == tip));
}

#[test]
fn no_length_of_silence_frees_logs_that_a_machine_may_have_built_on() {
    let (mut world, ..) = shared_history();
    world[A].recompact();
    world.advance(400 * leaflog_tests::host::DAY);
    world[A].compact(true).unwrap();
    assert_eq!(own_files(&world[A], ".keeper").len(), 2);
    world.converged();
    assert_eq!(own_files(&world[A], ".keeper").len(), 1);
}

#[test]
fn two_machines_may_begin_the_same_epoch() {
    let (world, first, second) = shared_history();
    world[A].push_file(&first, "a", "1");
    world[B].push_file(&second, "b", "1");
    world.machines.iter().for_each(|machine| _ = machine.recompact());
    world.converged();
    for machine in &world.machines {
        assert_eq!((machine.mirror().refs().len(), own_files(machine, ".keeper").len()), (2, 1));
    }
}

#[test]
fn a_removed_repository_is_freed_and_only_an_unseen_push_brings_it_back() {
    let (world, repo, offline) = shared_history();
    let remove = |world: &World| world[A].client(|client| client.remove()).unwrap();
    let tip = offline.commit("g", "1");
    world[B].push(&offline, "HEAD:refs/heads/unseen");
    remove(&world);
    world.converged();
    assert_eq!(world[A].mirror().refs(), Refs::from([("refs/heads/unseen".into(), tip)]));

    remove(&world);
    world.converged();
    for machine in &world.machines {
        assert_eq!(
            (machine.try_list().unwrap_err().kind(), own_files(machine, "")),
            (ErrorKind::NotFound, vec![])
        );
        assert!(!machine.disk().files("/home").keys().any(|name| name.ends_with(".keeper")));
    }
    let tip = world[B].push_file(&repo, "f", "anew");
    world.converged();
    assert_eq!(world[A].mirror().refs(), Refs::from([(MAIN.into(), tip)]));
}

/// Passes bytes on, after doing something else before the first of them.
struct Interrupted<'a>(Option<&'a dyn Fn()>, &'a mut dyn Write);

impl Write for Interrupted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.take().inspect(|meanwhile| meanwhile());
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

#[test]
fn a_fetch_that_has_begun_outlives_the_logs_that_it_reads() {
    let (world, repo, clone) = (World::new(1), empty_repo(), empty_repo());
    let tips = [1, 2].map(|seed| world[A].push_file(&repo, "f", noise(seed, 300_000)));
    let old_log = own_files(&world[A], ".keeper").remove(0);
    let recompact = || _ = world[A].recompact();
    let make =
        |call: Call, output: &mut dyn Write| call.make(&world[A], &mut Interrupted(Some(&recompact), output));
    let commands = format!("fetch {} {MAIN}\n\n", tips[1]);
    Client { name: "notes", make: &make }.converse(Some(&clone.dir().join(".git")), &commands).unwrap();
    assert!(!world[A].folder().contains_key(&old_log));
    clone.ok(&format!("update-ref {MAIN} {}", tips[1]));
    clone.fsck();
}

#[test]
fn a_fetch_finds_what_was_listed_in_an_epoch_that_began_meanwhile() {
    let (world, repo, clone) = (World::new(1), empty_repo(), empty_repo());
    let (tip, calls) = (world[A].push_file(&repo, "f", page(1)), std::cell::Cell::new(0));
    let make = |call: Call, output: &mut dyn Write| {
        if calls.replace(calls.get() + 1) == 1 {
            world[A].push_file(&repo, "f", page(2));
            assert_eq!(world[A].recompact(), "");
        }
        call.make(&world[A], output)
    };
    let commands = format!("list\nfetch {tip} {MAIN}\n\n");
    Client { name: "notes", make: &make }.converse(Some(&clone.dir().join(".git")), &commands).unwrap();
    clone.ok(&format!("rev-list --objects {tip}"));
}

#[test]
fn a_push_that_was_planned_on_a_retired_epoch_is_refused_and_can_be_repeated() {
    let (world, repo) = (World::new(1), empty_repo());
    world[A].push_file(&repo, "f", page(1));
    let (tip, refspec) = (repo.commit("f", page(2)), format!("HEAD:{MAIN}"));
    let make = |call: Call, output: &mut dyn Write| {
        call.writes().then(|| world[A].recompact());
        call.make(&world[A], output)
    };
    let error = push_through(&Client { name: "notes", make: &make }, &repo, &refspec).unwrap_err();
    assert!(error.to_string().contains("recompacted meanwhile; push again"), "{error}");
    world[A].push(&repo, &refspec);
    assert_eq!(world[A].mirror().id("main"), tip);
}
