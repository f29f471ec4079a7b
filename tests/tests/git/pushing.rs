//! What git expects of a server: refusals in its own words, and its options.

use leaflog_tests::git::Repo;
use leaflog_tests::programs::{World, fingerprint};

use crate::rig::pushed;

#[test]
fn a_non_fast_forward_is_refused_in_gits_words_until_it_is_forced() {
    let world = World::new();
    let (agent, first) = pushed(&world);
    let second = Repo::cloned(&agent, "");
    let (theirs, ours) = (first.commit("f", "theirs"), second.commit("f", "ours"));
    first.ok("tag v1");
    first.ok("push origin main v1");
    second.fails("push", "[rejected]        main -> main (fetch first)");
    second.fails("push --force-with-lease", "(stale info)");
    second.ok("fetch --no-tags");
    second.fails("push", "[rejected]        main -> main (non-fast-forward)");
    second.fails("push origin main:refs/tags/v1", "(already exists)");
    second.fails("push --force-with-lease=main: origin main", "(stale info)");
    assert_eq!(second.remote_refs()["refs/heads/main"], theirs);
    second.says("push --force-with-lease", "(forced update)");
    assert_eq!(Repo::cloned(&agent, "").id("HEAD"), ours);
    first.ok("push --force");
    assert_eq!(Vec::from_iter(first.remote_refs().into_values()), [&*theirs, &*theirs]);
    second.ok("push --force-with-lease=naïve: origin main:naïve");
}

#[test]
fn atomic_takes_all_or_nothing_and_a_dry_run_writes_nothing() {
    let world = World::new();
    let (agent, first) = pushed(&world);
    let second = Repo::cloned(&agent, "");
    first.commit("f", "theirs");
    first.ok("push");
    second.commit("f", "ours");
    let before = fingerprint(&world.folder());
    second.fails("push --atomic origin main main:new", "atomic push fail");
    second.fails("push --atomic origin main:main/below main:new", "refs/heads/main exists");
    second.says("push --dry-run origin main:new", "[new branch]");
    second.fails("push --dry-run", "(fetch first)");
    second.ok("push --dry-run leaflog::another main");
    assert_eq!(fingerprint(&world.folder()), before);
    second.fails("push origin main main:new", "(fetch first)");
    second.ok("push --atomic origin +main :new main:new/below");
    assert_eq!(Vec::from_iter(second.remote_refs().keys()), ["refs/heads/main", "refs/heads/new/below"]);
}

#[test]
fn a_mirror_push_adds_moves_and_deletes() {
    let world = World::new();
    let (agent, repo) = pushed(&world);
    repo.ok("push origin main:gone");
    // Newer versions of git would move the tracking branches of a remote with the same URL.
    repo.ok("remote remove origin");
    repo.ok("branch kept HEAD~1");
    repo.ok("tag --annotate --message=release v1");
    repo.ok("commit --amend --message=amended");
    repo.ok("push --mirror leaflog::notes");
    assert_eq!(Repo::cloned(&agent, "--mirror").refs(), repo.refs());
    repo.says("push --mirror leaflog::notes", "Everything up-to-date");
}

#[test]
fn the_first_push_chooses_the_default_branch() {
    let world = World::new();
    let agent = world.machine("a");
    let repo = Repo::init(&agent, "");
    let default = || Repo::cloned(&agent, "").ok("branch --show-current");
    repo.commit("f", "1");
    repo.ok("switch --create trunk");
    repo.ok("push origin main trunk");
    repo.ok("push origin main:another");
    assert_eq!(default(), "trunk");
    assert!(repo.ok("ls-remote --symref origin").starts_with("ref: refs/heads/trunk\tHEAD"));
    agent.ok(&["repo", "head", "notes", "another"]);
    assert_eq!(default(), "another");
    agent.fails(&["repo", "head", "notes", "nowhere"], 3, "has no branch nowhere");
    repo.ok("push origin --delete another");
    assert!(!repo.ok("ls-remote origin").contains("HEAD"));
    repo.commit("f", "2");
    repo.ok("push origin trunk");
    assert_eq!(default(), "trunk");
}

#[test]
fn progress_shows_only_when_asked_for() {
    let world = World::new();
    let (agent, repo) = pushed(&world);
    repo.commit("f", "3");
    repo.says("push --progress", "Writing objects: 100%");
    Repo::beside(&agent).says("clone --progress leaflog::notes .", "Receiving objects: 100%");
    repo.commit("f", "4");
    assert_eq!(repo.run("push --quiet").stderr, "");
    assert_eq!(Repo::beside(&agent).run("clone --quiet leaflog::notes .").stderr, "");
}

#[test]
fn what_is_unsupported_says_so() {
    let world = World::new();
    let (agent, repo) = pushed(&world);
    for option in ["--depth=1", "--shallow-since=2020-01-01", "--shallow-exclude=main"] {
        Repo::beside(&agent)
            .fails(&format!("clone {option} leaflog::notes ."), "shallow clones and fetches are not");
    }
    Repo::beside(&agent).says("clone --filter=blob:none leaflog::notes .", "--filter is ignored");
    repo.commit("f", "3");
    repo.fails("push --signed", "does not support --signed");
    repo.fails("push --push-option=x", "does not support");
    repo.fails("ls-remote leaflog::nothing", "there is no repository named nothing");
    repo.fails("push leaflog::.. main", "cannot name a repository");
    repo.fails("push leaflog::elsewhere/notes main", "elsewhere");

    let other = Repo::init(&agent, "--object-format=sha256");
    other.commit("f", "1");
    other.fails("push origin main:other", "git cannot mix them");
    other.fails("fetch origin", "git cannot mix them");
}

#[test]
fn a_shallow_clone_pushes_only_onto_parents_that_the_store_has() {
    let world = World::new();
    let (agent, full) = pushed(&world);
    full.commit("f", "3");
    let shallow = Repo::beside(&agent);
    shallow.ok(&format!("clone --depth=1 file://{} .", full.dir().display()));
    let tip = shallow.commit("f", "4");
    shallow.fails("push leaflog::another main", "shallow update not allowed");
    shallow.ok("push leaflog::notes main:new");
    assert_eq!(Repo::cloned(&agent, "--single-branch --branch=new").id("HEAD"), tip);
}

#[test]
fn of_pushes_at_once_on_one_machine_exactly_one_wins() {
    let world = World::new();
    let (agent, _) = pushed(&world);
    for served in [false, true] {
        let _service = served.then(|| agent.serve(&[]));
        let racers: Vec<_> = (0..3).map(|_| Repo::cloned(&agent, "")).collect();
        let tips = Vec::from_iter(
            racers.iter().zip(0..).map(|(repo, number)| repo.commit("f", format!("{served} {number}"))),
        );
        let start =
            |repo: &Repo| repo.command("push --quiet").stderr(std::process::Stdio::piped()).spawn().unwrap();
        let running: Vec<_> = racers.iter().map(start).collect();
        let won = running
            .into_iter()
            .zip(tips)
            .filter_map(|(push, tip)| push.wait_with_output().unwrap().status.success().then_some(tip));
        assert_eq!(Vec::from_iter(won), Vec::from_iter(racers[0].remote_refs().into_values()));
    }
}
