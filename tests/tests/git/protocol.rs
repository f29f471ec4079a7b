//! The commands and options of `gitremote-helpers(7)`.

use std::fs;

use leaflog_tests::git::Repo;
use leaflog_tests::programs::{self, files_in};
use leaflog_tests::world::{A, World};

use crate::rig::{MAIN, Notes, empty_repo, pushed};

#[test]
fn each_option_is_taken_refused_or_found_invalid() {
    let world = World::new(1);
    for (option, expected) in [
        ("verbosity 0", "ok"),
        ("progress false", "ok"),
        ("dry-run maybe", "error the value must be true or false"),
        ("update-shallow true", "ok"),
        ("object-format", "ok"),
        ("object-format sha256", "ok"),
        ("pushcert false", "ok"),
        ("pushcert if-asked", "ok"),
        ("pushcert true", "unsupported"),
        ("push-option x", "unsupported"),
        ("followtags true", "unsupported"),
        ("from-the-future true", "unsupported"),
    ] {
        let (answer, _) =
            world[A].client(|client| client.converse(None, &format!("option {option}\n"))).unwrap();
        assert_eq!(answer.trim_end(), expected, "{option}");
    }
}

#[test]
fn a_conversation_may_have_several_batches_of_pushes_with_options_in_them() {
    let world = World::new(1);
    let repo = empty_repo();
    let [first, _] = ["1", "2"].map(|content| repo.commit("f", content));
    let back = format!("push HEAD~1:{MAIN}\n");
    let commands = format!("list for-push\npush HEAD:{MAIN}\n\n{back}\n{back}option force true\n\n");
    let git_dir = repo.dir().join(".git");
    let (answers, _) = world[A].client(|client| client.converse(Some(&git_dir), &commands)).unwrap();
    assert_eq!(answers, format!("\nok {MAIN}\n\nerror {MAIN} non-fast forward\n\nok\nok {MAIN}\n\n"));
    assert_eq!(world[A].offered()[MAIN], first);
}

#[test]
fn a_push_that_is_signed_only_if_asked_is_made() {
    let world = programs::World::new();
    let (_, repo) = pushed(&world);
    let tip = repo.commit("f", "3");
    repo.ok("-c push.gpgSign=if-asked push");
    assert_eq!(repo.remote_refs()[MAIN], tip);
}

#[test]
fn a_refetch_brings_back_an_object_that_the_clone_has_lost() {
    let world = programs::World::new();
    let (agent, repo) = pushed(&world);
    let blob = repo.id("HEAD~1:f");
    fs::remove_file(repo.dir().join(".git/objects").join(&blob[..2]).join(&blob[2..])).unwrap();
    if knows_refetch(&repo) {
        repo.ok("-c maintenance.auto=false fetch --refetch");
    } else {
        // Git has the option since 2.36. This says to the helper what git would.
        let commands = format!("option refetch true\nfetch {} {MAIN}\n\n", repo.id("HEAD"));
        repo.feed("--git-dir=.git remote-leaflog origin notes", commands);
    }
    repo.fsck();
    assert_eq!(Repo::cloned(&agent, "").id("HEAD"), repo.id("HEAD"));
}

fn knows_refetch(repo: &Repo) -> bool {
    let usage = repo.run("fetch -h");
    (usage.stdout + &usage.stderr).contains("refetch")
}

#[test]
fn a_clone_takes_only_what_its_reference_lacks() {
    let world = programs::World::new();
    let (agent, repo) = pushed(&world);
    let reference = Repo::cloned(&agent, "");
    let options = format!("--reference={}", reference.dir().display());
    assert_eq!(files_in(&Repo::cloned(&agent, &options).dir().join(".git/objects/pack")).len(), 0);
    let tip = repo.commit("g", "3");
    repo.ok("push");
    let clone = Repo::cloned(&agent, &options);
    assert!(clone.ok("count-objects --verbose").contains("in-pack: 3\n"));
    assert_eq!(
        (clone.id("HEAD"), Repo::cloned(&agent, &format!("{options} --dissociate")).id("HEAD")),
        (tip.clone(), tip)
    );
}

#[test]
fn pruning_works_in_both_directions() {
    let world = programs::World::new();
    let (agent, repo) = pushed(&world);
    repo.ok("push origin main:gone main:refs/tags/gone");
    let clone = Repo::cloned(&agent, "");
    assert!(clone.refs().contains_key("refs/tags/gone"));
    repo.ok("push --prune origin refs/heads/*:refs/heads/* refs/tags/*:refs/tags/*");
    clone.ok("fetch --prune --prune-tags");
    assert_eq!(clone.refs().keys().find(|name| name.ends_with("gone")), None);
}

#[test]
fn each_way_to_name_the_helper_reaches_the_repository() {
    let world = programs::World::new();
    let (_, repo) = pushed(&world);
    repo.ok("config remote.foreign.vcs leaflog");
    // Git gives one argument for a remote without a URL, if it does not crash as 2.31 does.
    repo.fails("remote-leaflog foreign", "set remote.foreign.url");
    repo.ok("config remote.foreign.url notes");
    for remote in ["foreign", "leaflog://notes", "leaflog://folder/notes/", "short:notes"] {
        assert!(repo.ok(&format!("-c url.leaflog::.insteadOf=short: ls-remote {remote}")).contains(MAIN));
    }
    repo.fails("ls-remote leaflog::-x", "cannot name a repository");
}
