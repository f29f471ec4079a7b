//! A user who does what the warning of a split says loses no commit.

use leaflog_tests::git::{Refs, Repo, page};
use leaflog_tests::programs::World;

use crate::rig::{MAIN, Site};

const MERGE: &str = "git pull --no-rebase origin main main--laptop";

/// A clone on each of two machines, which share one commit.
fn clones(laptop: &Site, desktop: &Site) -> [Repo; 2] {
    let first = Repo::init(&laptop.agent, "");
    first.commit("base", page(0));
    first.ok("push --set-upstream origin main");
    Site::settle(&[laptop, desktop]);
    [first, Repo::cloned(&desktop.agent, "")]
}

/// Runs the first two git commands that a warning quotes.
#[track_caller]
fn follow(repo: &Repo, warning: &str) {
    let commands: Vec<_> = warning.split('`').filter_map(|part| part.strip_prefix("git ")).take(2).collect();
    assert_eq!(commands.len(), 2, "{warning}");
    for command in commands {
        repo.ok(command);
    }
}

#[test]
fn after_a_rebase_drops_the_losers_commit_the_warning_says_whose_it_is_and_brings_it_back() {
    let world = World::new();
    let [laptop, desktop] = &Site::several(&world, ["laptop", "desktop"]);
    let [loser, winner] = clones(laptop, desktop);
    let mine = loser.commit("mine", page(1));
    loser.ok("push");
    let theirs = winner.commit("theirs", page(2));
    winner.ok("push");
    Site::settle(&[laptop, desktop]);

    let pulled = loser.run("pull --rebase");
    assert_eq!((pulled.code, loser.id("main")), (0, theirs), "git no longer drops the commit: {pulled:?}");
    let warning = pulled.stderr.lines().find(|line| line.contains("is split")).unwrap();
    assert!(warning.contains("your commits, pushed from this machine (laptop)"), "{warning}");
    assert!(warning.contains(MERGE) && !warning.contains("delete"), "{warning}");

    for (site, whose) in [(laptop, "your commits"), (desktop, "the commits that laptop pushed")] {
        for command in [&["status"][..], &["repo", "list"], &["conflicts"]] {
            let ran = site.agent.run(command);
            let said = ran.stdout + &ran.stderr;
            assert!(said.contains(whose) && said.contains(MERGE), "{command:?}: {said}");
        }
    }
    assert!(include_str!("../../../docs/git.md").contains(MERGE));

    follow(&loser, warning);
    Site::settle(&[laptop, desktop]);
    let clone = Repo::cloned(&desktop.agent, "--mirror");
    assert_eq!(clone.refs(), Refs::from([(MAIN.into(), loser.id("main"))]));
    clone.ok(&format!("merge-base --is-ancestor {mine} main"));
    assert!(loser.dir().join("mine").exists() && loser.dir().join("theirs").exists());
}

#[test]
fn the_advice_ends_a_split_from_the_losers_clone_the_winners_and_one_that_has_neither_tip() {
    for place in 0..3 {
        let world = World::new();
        let [laptop, desktop] = &Site::several(&world, ["laptop", "desktop"]);
        let [loser, winner] = clones(laptop, desktop);
        let behind = Repo::cloned(&desktop.agent, "--single-branch");
        let tips = [("mine", &loser), ("theirs", &winner)].map(|(file, repo)| {
            let tip = repo.commit(file, page(file));
            repo.ok("push");
            tip
        });
        Site::settle(&[laptop, desktop]);

        let repo = [&loser, &winner, &behind][place];
        repo.ok("config pull.rebase true");
        follow(repo, &repo.run("fetch").stderr);
        assert_eq!(repo.remote_refs(), Refs::from([(MAIN.into(), repo.id("main"))]), "clone {place}");
        for tip in tips {
            repo.ok(&format!("merge-base --is-ancestor {tip} main"));
        }
    }
}

#[test]
fn the_advice_gives_a_new_name_to_a_tip_that_cannot_be_merged() {
    for (lost, won, kept) in [
        ("refs/tags/v1", "refs/tags/v1", "refs/tags/NEW-NAME"),
        ("refs/heads/fix", "refs/heads/fix/login", "refs/heads/NEW-NAME"),
    ] {
        let world = World::new();
        let [laptop, desktop] = &Site::several(&world, ["laptop", "desktop"]);
        let [loser, winner] = clones(laptop, desktop);
        let base = loser.id("main");
        let mine = loser.commit("mine", page(1));
        loser.ok(&format!("push origin HEAD:{lost}"));
        let theirs = winner.commit("theirs", page(2));
        winner.ok(&format!("push origin HEAD:{won}"));
        Site::settle(&[laptop, desktop]);

        follow(&winner, &winner.run("ls-remote").stderr);
        let expected = Refs::from([(MAIN.into(), base), (kept.into(), mine), (won.into(), theirs)]);
        assert_eq!(winner.remote_refs(), expected);
    }
}

#[test]
fn deleting_the_losing_tip_says_whose_it_was_and_how_to_undo_that() {
    let world = World::new();
    let [laptop, desktop] = &Site::several(&world, ["laptop", "desktop"]);
    let [loser, winner] = clones(laptop, desktop);
    let mine = loser.commit("mine", page(1));
    loser.ok("push");
    winner.commit("theirs", page(2));
    winner.ok("push");
    Site::settle(&[laptop, desktop]);
    loser.ok("pull --rebase");

    let undo = format!("push origin {mine}:refs/heads/NEW-NAME");
    loser.says("push origin --delete main--laptop", &undo);
    loser.ok(&undo);
    assert_eq!(loser.remote_refs()["refs/heads/NEW-NAME"], mine);
}

#[test]
fn the_advice_works_for_a_branch_whose_name_starts_with_a_dash() {
    let world = World::new();
    let [laptop, desktop] = &Site::several(&world, ["laptop", "desktop"]);
    let [loser, winner] = clones(laptop, desktop);
    let commits = [(&loser, "mine", 1), (&winner, "theirs", 2)].map(|(repo, file, number)| {
        let commit = repo.commit(file, page(number));
        repo.ok("push origin HEAD:refs/heads/-f");
        commit
    });
    Site::settle(&[laptop, desktop]);

    let said = laptop.agent.ok(&["conflicts"]);
    let pull = said.split('`').find_map(|part| part.strip_prefix("git ")).unwrap();
    loser.ok(pull);
    for commit in commits {
        loser.ok(&format!("merge-base --is-ancestor {commit} HEAD"));
    }
}
