//! Which store a remote means, in a home that has several.

use std::fs;

use leaflog_tests::git::Repo;
use leaflog_tests::programs::{Agent, World};

use crate::rig::{MAIN, pushed};

fn join_second(world: &World, agent: &Agent, alias: &str) {
    fs::create_dir(world.path("second")).unwrap();
    agent.ok(&["init", world.path("second").to_str().unwrap(), "--alias", alias]);
}

#[test]
fn a_url_names_one_of_several_stores() {
    let world = World::new();
    let (agent, repo) = pushed(&world);
    join_second(&world, &agent, "work");
    repo.ok("push leaflog::work/notes main:elsewhere");
    assert!(repo.ok("ls-remote leaflog::work/notes").ends_with("refs/heads/elsewhere"));
    assert!(repo.ok("ls-remote leaflog::folder/notes").ends_with("refs/heads/main"));
}

#[test]
fn a_remote_keeps_working_after_a_second_store_is_joined() {
    let world = World::new();
    let (agent, repo) = pushed(&world);
    join_second(&world, &agent, "another");
    let tip = repo.commit("f", "3");
    repo.ok("push");
    assert_eq!(Repo::cloned(&agent, "").id("HEAD"), tip);
    assert_eq!(agent.ok(&["repo", "list", "--json", "--store", "another"]).trim(), "[]");

    repo.ok("push leaflog::another/diary main");
    assert!(repo.ok("ls-remote leaflog::diary").contains(&tip));
    fs::rename(world.path("second"), world.path("unmounted")).unwrap();
    assert_eq!(repo.remote_refs()[MAIN], tip);
    repo.fails("push leaflog::diary main", "mount it or move it back");
}

#[test]
fn a_remote_is_not_guessed_when_no_store_or_several_have_the_repository() {
    let world = World::new();
    let (agent, repo) = pushed(&world);
    join_second(&world, &agent, "work");
    repo.fails("push leaflog::new main", "use leaflog::folder/new or leaflog::work/new");
    repo.ok("push leaflog::work/notes main:elsewhere");
    repo.fails("fetch", "several of this home's stores have a repository named notes");
    agent.ok(&["store", "default", "work"]);
    assert_eq!(Vec::from_iter(repo.remote_refs().keys()), ["refs/heads/elsewhere"]);
}
