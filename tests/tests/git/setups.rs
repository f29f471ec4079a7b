//! The ways in which people set up a local repository, and the settings that change what git's plumbing does.

use std::fs;

use leaflog_tests::git::{Repo, page};
use leaflog_tests::programs::{World, require, write_program};

use crate::rig::{MAIN, pushed};

#[test]
fn with_a_replace_ref_or_a_graft_the_commit_that_git_reports_is_stored_with_its_true_history() {
    for is_graft in [false, true] {
        let world = World::new();
        let agent = world.machine("a");
        let repo = Repo::init(&agent, "");
        let [first, second, third] = [1, 2, 3].map(|number| repo.commit("f", page(number)));
        repo.ok("config core.useReplaceRefs true");
        if is_graft {
            fs::create_dir_all(repo.dir().join(".git/info")).unwrap();
            fs::write(repo.dir().join(".git/info/grafts"), format!("{third} {first}\n")).unwrap();
        } else {
            repo.ok(&format!("replace --graft {third} {first}"));
        }
        repo.ok("push origin HEAD~1:refs/heads/x main");
        assert_eq!(repo.remote_refs()["refs/heads/x"], first);
        assert_eq!(Repo::cloned(&agent, "--single-branch --branch=main").id("HEAD~1"), second);

        let without = "-c core.useReplaceRefs=false";
        repo.ok(&format!("{without} push origin HEAD~1:refs/heads/y"));
        assert_eq!(repo.remote_refs()["refs/heads/y"], repo.ok(&format!("{without} rev-parse HEAD~1")));
    }
}

#[test]
fn a_submodule_is_cloned_once_the_protocol_is_allowed() {
    let world = World::new();
    let (agent, outer) = pushed(&world);
    outer.ok("push leaflog::library main");
    outer.fails("submodule add ../library", "transport 'leaflog' not allowed");
    let allow = "config --global protocol.leaflog.allow always";
    outer.ok(allow);
    outer.ok("submodule add ../library");
    outer.ok("commit --message=library");
    outer.ok("-C library commit --allow-empty --message=inner");
    outer.commit("f", "3");
    outer.ok("push --recurse-submodules=on-demand");

    let clone = Repo::beside(&agent);
    clone.ok(allow);
    clone.ok("clone --recurse-submodules leaflog::notes .");
    assert_eq!(clone.ok("-C library rev-parse HEAD"), outer.id("HEAD:library"));
}

#[test]
fn lfs_files_go_to_a_url_of_their_own_or_become_ordinary_files() {
    if !require("git-lfs") {
        return;
    }
    let world = World::new();
    let (agent, repo) = pushed(&world);
    repo.ok("lfs install");
    repo.ok("lfs track *.bin");
    repo.commit("large.bin", page(1));
    assert_ne!(repo.run("push").code, 0);

    let server = Repo::default();
    server.ok("init --bare");
    repo.ok(&format!("config --file .lfsconfig lfs.url file://{}", server.dir().display()));
    repo.commit("f", "3");
    repo.ok("push");
    let clone = Repo::beside(&agent);
    clone.ok("lfs install --skip-repo");
    clone.ok("clone leaflog::notes .");
    assert_eq!(fs::read_to_string(clone.dir().join("large.bin")).unwrap(), page(1));

    repo.ok("lfs migrate export --everything --include=*");
    repo.ok("push leaflog::plain main");
    let plain = Repo::beside(&agent);
    plain.ok("clone leaflog::plain .");
    assert_eq!(fs::read_to_string(plain.dir().join("large.bin")).unwrap(), page(1));
}

#[test]
fn a_linked_worktree_and_a_subdirectory_push_and_fetch() {
    let world = World::new();
    let (agent, repo) = pushed(&world);
    repo.commit("deep/down/f", "3");
    repo.ok("worktree add -b topic ../linked");
    repo.ok("-C ../linked commit --allow-empty --message=linked");
    repo.ok("-C ../linked/deep/down push leaflog::other main topic");
    assert!(repo.ok("ls-remote --symref leaflog::other").starts_with("ref: refs/heads/topic"));
    repo.ok("-C deep/down --git-dir=../../.git --work-tree=../.. push");

    let other = Repo::cloned(&agent, "");
    let tip = other.commit("f", "4");
    other.ok("push");
    repo.ok("-C ../linked/deep -c fetch.unpackLimit=1 fetch origin");
    assert_eq!(repo.id("origin/main"), tip);
    repo.fsck();
}

#[test]
fn hooks_may_push_and_run_commands_and_refuse_a_push() {
    let world = World::new();
    let (agent, repo) = pushed(&world);
    let hook = |repo: &Repo, name: &str, script: &str| {
        fs::create_dir_all(repo.dir().join(".git/hooks")).unwrap();
        write_program(&repo.dir().join(".git/hooks").join(name), format!("#!/bin/sh\n{script}\n"));
    };
    hook(&repo, "post-commit", "git push");
    hook(&repo, "pre-push", &format!("'{}' put /hook true", agent.program.display()));
    let tip = repo.commit("f", "3");
    assert_eq!((&repo.remote_refs()[MAIN], agent.json(&["get", "/hook"])), (&tip, true.into()));
    hook(&repo, "pre-push", "exit 1");
    let refused = repo.commit("f", "4");
    assert_eq!(repo.remote_refs()[MAIN], tip);

    // While this hook runs, the new objects are in a directory that only the environment names.
    let server = Repo::init(&agent, "");
    hook(&server, "pre-receive", r#"read old new name && git push leaflog::relayed "$new:$name""#);
    repo.ok(&format!("push --no-verify {} main:topic", server.dir().display()));
    assert!(repo.ok("ls-remote leaflog::relayed").contains(&refused));
    agent.ok(&["repo", "verify", "relayed"]);
}

#[test]
fn unusual_settings_and_variables_change_nothing_that_is_stored() {
    let world = World::new();
    let agent = world.machine("a");
    let [first, second] = [(); 2].map(|()| {
        let mut repo = Repo::init(&agent, "");
        for setting in [
            "color.ui always",
            "core.abbrev 5",
            "core.bigFileThreshold 2k",
            "feature.experimental true",
            "feature.manyFiles true",
            "fetch.unpackLimit 1",
            "log.showSignature true",
            "pack.indexVersion 1",
            "pack.packSizeLimit 1m",
            "pack.usePathWalk true",
            "pack.writeReverseIndex true",
            "pager.rev-list cat",
            "push.negotiate true",
            "transfer.fsckObjects true",
        ] {
            repo.ok(&format!("config --global {setting}"));
        }
        for (name, value) in
            [("GIT_FLUSH", "0"), ("GIT_TRACE", "1"), ("GIT_DEFAULT_HASH", "sha256"), ("GIT_NAMESPACE", "n")]
        {
            repo.set_variable(name, value);
        }
        repo
    });
    for (number, (from, to)) in
        [(&first, &second), (&second, &first), (&first, &second)].into_iter().enumerate()
    {
        let tip = from.commit("dir/f", page(number));
        from.ok("repack -a -d --write-bitmap-index");
        from.ok("push origin main");
        to.ok("pull --ff-only origin main");
        assert_eq!(to.id("HEAD"), tip);
    }
    assert_eq!(Repo::cloned(&agent, "").id("HEAD"), first.id("HEAD"));
}

#[test]
fn a_command_works_on_its_own_copy_whatever_repository_the_environment_names() {
    let world = World::new();
    let (agent, repo) = pushed(&world);
    let elsewhere = world.path("elsewhere");
    fs::create_dir(&elsewhere).unwrap();
    for action in ["verify", "recompact"] {
        let mut command = agent.command();
        for name in ["GIT_DIR", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE"] {
            command.env(name, &elsewhere);
        }
        command.env("GIT_REFERENCE_BACKEND", format!("files://{}", elsewhere.display()));
        let output =
            command.env("GIT_DEFAULT_HASH", "sha256").args(["repo", action, "notes"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);
    assert_eq!(Repo::cloned(&agent, "").id("HEAD"), repo.id("HEAD"));
}
