//! What is pushed comes back, whatever the history.

use std::fs;

use leaflog_tests::git::{Repo, noise, page};
use leaflog_tests::programs::{Agent, World, files_in, fingerprint};

use crate::rig::logs_in;

/// Pushes after every step, so that objects come twice and deltas build on earlier packs.
fn a_varied_history_comes_back(agent: &Agent, format: &str) {
    let repo = Repo::init(agent, &format!("--object-format={format}"));
    let push = |_| _ = repo.ok("push origin main");
    push(repo.commit("dir/text", page("first")));
    let follower = Repo::cloned(agent, "");
    push(repo.commit("dir/text", page("edited")));
    push(repo.commit("dir/text", page("first")));
    push(repo.commit("binary", noise(1, 100_000)));
    repo.ok("rm binary");
    push(repo.commit("empty", ""));
    // One pack that both repeats an object and has a delta within itself.
    repo.commit("other", page("a").repeat(2));
    repo.commit("other", page("a").repeat(3));
    push(repo.commit("binary", noise(1, 100_000)));
    repo.ok("switch --create topic HEAD~2");
    repo.commit("é ü/topic", page("topic"));
    repo.ok("push origin topic");
    repo.ok("switch main");
    push(repo.ok("merge --no-edit topic"));
    repo.ok("tag --annotate --message=release v1 HEAD~1");
    repo.ok("tag --annotate --message=nested v1-again v1");
    repo.ok("tag light HEAD~3");
    repo.ok("tag a-blob HEAD:dir/text");
    repo.ok("tag --annotate --message=tree a-tree HEAD:dir");
    repo.ok("notes add --message=noted");
    repo.ok("push origin --tags refs/notes/*");

    let mut expected = repo.refs();
    expected.retain(|name, _| !name.starts_with("refs/remotes/"));
    assert_eq!(Repo::cloned(agent, "--mirror").refs(), expected);
    let clone = Repo::cloned(agent, "--config transfer.fsckObjects=true");
    assert_eq!(clone.ok("rev-parse --show-object-format"), format);
    assert_eq!(fs::read(clone.dir().join("binary")).unwrap(), noise(1, 100_000));
    follower.ok("-c fetch.unpackLimit=1 pull --ff-only");
    follower.fsck();
    assert_eq!((follower.id("HEAD"), follower.id("v1")), (repo.id("main"), repo.id("v1")));
    agent.ok(&["repo", "verify", "notes"]);
}

#[test]
fn a_varied_sha1_history_comes_back_without_the_service() {
    a_varied_history_comes_back(&World::new().machine("a"), "sha1");
}

#[test]
fn a_varied_sha256_history_comes_back_through_the_service() {
    let world = World::new();
    let agent = world.machine("a");
    let _service = agent.serve(&[]);
    a_varied_history_comes_back(&agent, "sha256");
}

#[test]
fn a_thin_pack_builds_on_another_machines_push_and_logs_only_grow() {
    let world = World::new();
    let (a, b) = (world.machine("a"), world.machine("b"));
    let (first, mut content) = (Repo::init(&a, ""), noise(2, 200_000));
    first.commit("large", &content);
    first.ok("push --set-upstream origin main");
    let second = Repo::cloned(&b, "");
    let logs = || logs_in(&world.folder()).into_iter().map(|log| (fs::read(&log).unwrap(), log));
    for (round, repo) in [&second, &first, &second].into_iter().enumerate() {
        let before: Vec<_> = logs().collect();
        repo.ok("pull --ff-only");
        content[round] ^= 1;
        repo.commit("large", &content);
        repo.ok("push");
        assert!(before.iter().all(|(bytes, log)| fs::read(log).unwrap().starts_with(bytes)));
    }
    let lengths: Vec<usize> = logs().map(|(bytes, _)| bytes.len()).collect();
    assert!(lengths.len() == 2 && lengths.iter().sum::<usize>() < 205_000, "{lengths:?}");
    assert!(logs().all(|(bytes, _)| bytes.windows(4).filter(|word| word == b"PACK").count() == 1));

    let idle = fingerprint(&world.folder());
    assert_eq!(fs::read(Repo::cloned(&a, "").dir().join("large")).unwrap(), content);
    assert_eq!(fingerprint(&world.folder()), idle, "a clone wrote to the folder");
}

#[test]
fn a_file_that_every_push_changes_is_not_one_chain_of_deltas() {
    let world = World::new();
    let agent = world.machine("a");
    let (repo, _service) = (Repo::init(&agent, ""), agent.serve(&[]));
    for number in 0..120 {
        repo.commit("text", page(number));
        repo.ok("push origin main");
    }
    let clone = Repo::cloned(&agent, "--bare --config fetch.unpackLimit=1");
    let bases = clone.ok("cat-file --batch-all-objects --batch-check=%(objecttype),%(deltabase)");
    let whole = bases.lines().filter(|line| *line == format!("blob,{}", "0".repeat(40))).count();
    assert!((2..12).contains(&whole), "{whole} of 120 versions are whole");
}

#[test]
fn a_full_log_is_left_and_a_large_pack_has_its_own() {
    let world = World::new();
    let agent = world.machine("a");
    let repo = Repo::init(&agent, "");
    repo.ok("config core.compression 0");
    for (seed, (bytes, logs)) in
        [(2_200_000, 1), (2_200_000, 1), (10, 2), (4_300_000, 3)].into_iter().enumerate()
    {
        repo.commit(seed.to_string(), noise(seed as u64, bytes));
        repo.ok("push origin main");
        assert_eq!(logs_in(&world.folder()).len(), logs);
    }
    assert_eq!(Repo::cloned(&agent, "--bare").id("main"), repo.id("main"));
}

#[test]
fn branches_that_differ_only_in_case_stay_apart() {
    let world = World::new();
    let agent = world.machine("a");
    let repo = Repo::init(&agent, "");
    let (upper, lower) = (repo.commit("f", "1"), repo.commit("f", "2"));
    repo.ok(&format!("push origin main {upper}:refs/heads/Fix {lower}:refs/heads/fix"));
    let clone = Repo::cloned(&agent, "--mirror").refs();
    assert_eq!((&clone["refs/heads/Fix"], &clone["refs/heads/fix"]), (&upper, &lower));
    repo.ok("push origin :refs/heads/fix");
    assert_eq!(Vec::from_iter(repo.remote_refs().keys()), ["refs/heads/Fix", "refs/heads/main"]);
    let names = files_in(&world.folder().join("machines"));
    let has_upper_case =
        |file: &std::path::PathBuf| file.file_name().unwrap().to_str().unwrap().contains(char::is_uppercase);
    assert!(!names.iter().any(has_upper_case), "{names:?}");
}

#[test]
fn a_commit_is_fetched_by_its_id_and_a_branch_starts_from_an_old_commit() {
    let world = World::new();
    let agent = world.machine("a");
    let repo = Repo::init(&agent, "");
    let commits = [1, 2, 3].map(|number| repo.commit("f", page(number)));
    repo.ok("push origin main");
    let other = Repo::init(&agent, "");
    other.ok(&format!("fetch origin {}", commits[1]));
    other.ok(&format!("switch --create old {}", commits[0]));
    let tip = other.commit("g", "new");
    other.ok("push origin old");
    assert_eq!(Repo::cloned(&agent, "--single-branch --branch=old").id("HEAD"), tip);
    other.fails(&format!("fetch origin {}", "1".repeat(40)), "no ref reaches");
}

#[test]
fn fsck_objects_is_obeyed() {
    let world = World::new();
    let agent = world.machine("a");
    let repo = Repo::init(&agent, "");
    repo.commit("f", "1");
    let text = format!("tree {}\nauthor nobody 1 +0000\ncommitter nobody 1 +0000\n\nbad\n", repo.id("HEAD:"));
    let bad = repo.feed("hash-object --literally -t commit -w --stdin", text);
    repo.ok(&format!("push origin {bad}:refs/heads/main"));
    Repo::beside(&agent).fails("-c transfer.fsckObjects=yes clone --bare leaflog::notes .", "missingEmail");
    Repo::init(&agent, "").fails("-c fetch.fsckObjects=true fetch origin", "missingEmail");
    let mut redirected = Repo::init(&agent, "");
    redirected.ok("config transfer.fsckObjects true");
    // Only `git config` heeds this variable.
    redirected.set_variable("GIT_CONFIG", "/dev/null");
    redirected.fails("fetch origin", "missingEmail");
    let levels = "-c fetch.fsck.missingEmail=ignore -c fetch.fsck.ofALaterVersion=ignore";
    Repo::init(&agent, "").ok(&format!("-c fetch.fsckObjects=true {levels} fetch origin"));
}
