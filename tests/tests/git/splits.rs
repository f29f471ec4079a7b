//! Pushes that did not know of each other.

use leaflog_tests::git::{Refs, Repo, page};
use leaflog_tests::programs;
use leaflog_tests::world::{A, B, C, World};

use crate::rig::{MAIN, Notes, Site, empty_repo};

#[test]
fn row_16_two_pushes_at_once_both_survive_and_a_merge_ends_the_split() {
    let world = programs::World::new();
    let [a, b] = &Site::several(&world, ["laptop", "desktop"]);
    let first = Repo::init(&a.agent, "");
    first.commit("base", page(0));
    first.ok("push --set-upstream origin main");
    Site::settle(&[a, b]);
    let second = Repo::cloned(&b.agent, "");
    let tips = [("first", &first), ("second", &second)].map(|(file, repo)| {
        for number in 0..10 {
            repo.commit(file, page(number));
            repo.ok("push");
        }
        repo.id("HEAD")
    });
    Site::settle(&[a, b]);

    let split = Refs::from([(MAIN.into(), tips[1].clone()), (format!("{MAIN}--laptop"), tips[0].clone())]);
    for site in [a, b] {
        assert_eq!(Repo::cloned(&site.agent, "--mirror").refs(), split);
        let status = site.agent.json(&["status", "--json"]);
        assert!(status["warnings"].to_string().contains("main--laptop"), "{status}");
        assert!(site.agent.ok(&["conflicts"]).contains("main--laptop"));
    }
    first.says("fetch", "refs/heads/main is split");
    first.fails("push origin main:main--laptop main", "non-fast-forward");
    first.ok("merge --no-edit origin/main");
    first.fails("push origin main:main--laptop", "this name is kept for another tip");
    first.ok("push");
    Site::settle(&[a, b]);

    for site in [a, b] {
        let clone = Repo::cloned(&site.agent, "--mirror");
        assert_eq!(clone.refs(), Refs::from([(MAIN.into(), first.id("HEAD"))]));
        assert_eq!(clone.ok("rev-list --count main"), "22");
        assert_eq!(site.agent.json(&["status", "--check", "--json"])["warnings"], serde_json::json!([]));
        assert!(!site.agent.ok(&["conflicts"]).contains("main"));
    }
}

/// Three machines that have one commit on `main`, and a clone on each.
fn together() -> (World, [Repo; 3]) {
    let world = World::new(3);
    world[A].push_file(&empty_repo(), "base", page(0));
    world.settle();
    let repos = [A, B, C].map(|machine| world[machine].checkout());
    (world, repos)
}

#[test]
fn neither_a_deletion_nor_a_forced_push_beats_a_push_that_it_did_not_see() {
    let (mut world, [a, b, c]) = together();
    let unseen = world[A].push_file(&a, "a", "1");
    world.advance(std::time::Duration::from_secs(1));
    world[B].push(&b, &format!(":{MAIN}"));
    c.ok("commit --amend --message=amended");
    world[C].push(&c, &format!("+HEAD:{MAIN}"));
    world.converged();
    let expected = Refs::from([(MAIN.into(), c.id("HEAD")), (format!("{MAIN}--a"), unseen)]);
    assert!([A, B, C].iter().all(|&machine| world[machine].offered() == expected));

    world[B].push(&b, &format!(":{MAIN}--a"));
    world.converged();
    assert_eq!(world[A].mirror().refs(), Refs::from([(MAIN.into(), c.id("HEAD"))]));
}

#[test]
fn the_same_commit_pushed_on_two_machines_is_no_split() {
    let (world, [repo, ..]) = together();
    let tip = world[A].push_file(&repo, "f", "1");
    world[B].push(&repo, &format!("HEAD:{MAIN}"));
    world.converged();
    assert_eq!(world[C].try_list().unwrap(), (Refs::from([(MAIN.into(), tip)]), String::new()));
    let next = world[C].push_file(&repo, "f", "2");
    world.converged();
    assert_eq!(world[A].mirror().refs(), Refs::from([(MAIN.into(), next)]));
}

#[test]
fn first_pushes_at_once_make_one_repository_even_with_names_that_git_cannot_hold_together() {
    let world = World::new(2);
    for (machine, branch) in [(A, "fix"), (B, "fix/login")] {
        let repo = empty_repo();
        repo.commit("f", branch);
        world[machine].push(&repo, &format!("HEAD:refs/heads/{branch}"));
    }
    world.converged();
    assert_eq!(
        Vec::from_iter(world[B].mirror().refs().keys()),
        ["refs/heads/fix--a", "refs/heads/fix/login"]
    );
    assert_eq!(world[A].offered(), world[B].offered());
}
