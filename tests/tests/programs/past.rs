//! `restore`, `resolve` and the times that they take, through the commands and over HTTP.

use std::path::Path;

use leaflog_tests::programs::{Agent, World, deliver, files_in};
use serde_json::json;

/// Two machines, each with its own copy of the folder. At each of `keys`, a's 1 has lost to b's 2, and both replaced 0.
fn in_conflict(world: &World, keys: &[&str]) -> (Agent, Agent) {
    let folders = [world.path("at-a"), world.path("at-b")];
    let agents = [world.machine_in("a", &folders[0]), world.machine_in("b", &folders[1])];
    let carry = |from: usize| {
        let own = agents[from].id();
        deliver(&folders[from], &folders[1 - from], |file: &Path| file.to_string_lossy().contains(&own));
    };
    keys.iter().for_each(|key| _ = agents[0].ok(&["put", key, "0"]));
    carry(0);
    for (agent, value) in agents.iter().zip(["1", "2"]) {
        keys.iter().for_each(|key| _ = agent.ok(&["put", key, value]));
    }
    carry(0);
    carry(1);
    agents.into()
}

#[test]
fn every_time_that_history_prints_restores_the_value_on_its_line() {
    let world = World::new();
    let agent = world.machine("a");
    ["1", "2", "3"].iter().for_each(|value| _ = agent.ok(&["put", "/x", value]));
    let history = agent.ok(&["history", "/x"]);
    let lines: Vec<Vec<_>> = history.lines().skip(1).map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(lines.len(), 3);
    for words in lines {
        let (time, value) = (words[0], words[words.len() - 1]);
        assert_eq!(agent.ok(&["get", "/x", "--at", time]).trim(), value);
        agent.ok(&["restore", "/x", "--at", time]);
        assert_eq!(agent.ok(&["get", "/x"]).trim(), value);
    }
}

#[test]
fn restore_says_what_it_changes_and_a_dry_run_changes_nothing() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["put", "/doc", r#"{"a": 1}"#]);
    let version = agent.json(&["history", "/doc/a", "--json"])[0]["version"].as_str().unwrap().to_owned();
    agent.ok(&["put", "/doc", r#"{"a": 2, "b": 2}"#]);

    assert_eq!(
        agent.ok(&["restore", "/", "--at", &version, "--dry-run"]),
        "would write /doc/a\nwould remove /doc/b\n"
    );
    let report = json!({"wrote": ["/doc/a"], "removed": ["/doc/b"], "renamed": [], "version": null});
    assert_eq!(agent.json(&["restore", "/doc", "--at", &version, "--dry-run", "--json"]), report);
    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    assert_eq!(
        service.request("POST", &format!("/v1/restore/doc?at={version}&dry_run"), &[], "").json(),
        report
    );
    assert_eq!(agent.json(&["get", "/doc"]), json!({"a": 2, "b": 2}));

    let ran = agent.run(&["restore", "/doc", "--at", &version]);
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, "", "note: wrote /doc/a\nnote: removed /doc/b\n"));
    assert!(agent.run(&["restore", "/doc", "--at", &version]).stderr.contains("nothing to write"));
    assert_eq!(agent.json(&["get", "/doc"]), json!({"a": 1}));
}

#[test]
fn a_conflict_outlives_discarded_history_and_is_settled_by_resolve() {
    let world = World::new();
    let (a, b) = in_conflict(&world, &["/x", "/y"]);
    let conflict = &b.json(&["conflicts", "/x", "--json"])[0];
    assert_eq!(["base", "loser", "winner"].map(|side| &conflict[side]["value"]), [0, 1, 2]);
    assert!(a.ok(&["compact", "--discard-history"]).contains("Kept the losing write of 2 open conflicts"));
    assert_eq!(a.json(&["conflicts", "/x", "--json"])[0]["loser"]["value"], 1);

    a.fails(&["resolve", "/"], 1, "--force");
    a.fails(&["resolve", "/x", "{"], 1, "not JSON");
    assert_eq!(a.ok(&["resolve", "/x"]), "settled /x\n");
    a.fails(&["resolve", "/x", "5"], 3, "no conflict");
    a.ok(&["resolve", "/y", "--string", "merged"]);
    assert_eq!(
        (a.json(&["get", "/"]), a.json(&["conflicts", "--json"])),
        (json!({"x": 2, "y": "merged"}), json!([]))
    );
}

#[test]
fn the_winners_machine_resolves_over_http_and_a_retry_writes_nothing() {
    let world = World::new();
    let (_, b) = in_conflict(&world, &["/x", "/y"]);
    let service = b.serve(&["--http", "127.0.0.1:0"]);
    assert_eq!(
        service.request("POST", "/v1/resolve/y", &[], "").json(),
        json!({"settled": ["/y"], "version": null})
    );
    assert_eq!(service.request("POST", "/v1/resolve/x", &[("If-Match", "\"stale\"")], "3").status, 412);

    let key = [("Idempotency-Key", "once")];
    let first = service.request("POST", "/v1/resolve/x", &key, "3").json();
    assert_eq!(b.json(&["get", "/x"]), 3);
    b.ok(&["put", "/x", "4"]);
    assert_eq!(service.request("POST", "/v1/resolve/x", &key, "3").json(), first);
    assert_eq!(service.request("POST", "/v1/resolve/x", &[], "3").status, 404);
    assert_eq!(
        (b.json(&["get", "/"]), service.get("/v1/conflicts").json()),
        (json!({"x": 4, "y": 2}), json!([]))
    );
}

#[test]
fn history_comes_in_pages_through_the_command_and_over_http() {
    let world = World::new();
    let agent = world.machine("a");
    assert_eq!(agent.ok(&["history", "/n", "--json"]), "[]\n");
    ["1", "2", "3"].iter().for_each(|value| _ = agent.ok(&["put", "/n", value]));
    let whole = agent.json(&["history", "/n", "--json"]);
    let first = agent.run(&["history", "/n", "--limit", "1"]);
    assert_eq!(first.stdout.lines().count(), 2);
    let cursor = first.stderr.split_whitespace().last().unwrap();
    assert_eq!(cursor, format!("{}/n", whole[0]["version"].as_str().unwrap()));
    assert_eq!(agent.json(&["history", "/n", "--after", cursor, "--json"]), json!([whole[1], whole[2]]));
    agent.fails(&["history", "/n", "--after", "yesterday"], 1, "is not a cursor");

    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    assert_eq!(agent.json(&["history", "/n", "--json"]), whole);
    assert_eq!(service.get(&format!("/v1/history/n?limit=1&after={cursor}")).json(), json!([whole[1]]));
    assert_eq!(service.get("/v1/history/n?after=yesterday").status, 400);
}

#[test]
fn a_read_without_the_cache_warns_only_if_it_lacked_a_file_unless_completeness_is_required() {
    let world = World::new();
    let writer = world.machine("a");
    for key in ["/old", "/new"] {
        writer.ok(&["put", key, "1"]);
        writer.ok(&["seal"]);
    }
    let reader = world.machine("b");
    let mut files = files_in(&world.folder()).into_iter();
    let oldest_log = files.find(|file| file.extension().is_some_and(|it| it == "log")).unwrap();
    std::fs::remove_file(oldest_log).unwrap();

    let unaffected = reader.run(&["get", "/new", "--no-cache"]);
    assert_eq!((&*unaffected.stdout, &*unaffected.stderr), ("1\n", ""));
    reader.fails(&["get", "/new", "--no-cache", "--require-complete"], 4, "not complete");
    reader.fails(&["get", "/old", "--no-cache"], 4, "on their way");
    reader.fails(&["get", "/", "--no-cache"], 0, "not complete");
}

#[test]
fn a_deletion_is_listed_and_undone_through_the_commands_and_over_http() {
    let world = World::new();
    let agent = world.machine("a");
    let notes =
        ["1", "2"].map(|n| agent.ok(&["add", "/notes", &format!(r#"{{"n": {n}}}"#)]).trim().to_owned());
    notes.iter().for_each(|note| _ = agent.ok(&["rm", note]));
    assert_eq!(agent.ok(&["ls", "/notes", "--deleted"]).lines().count(), 3);
    agent.fails(&["ls", "/notes", "--deleted", "--count"], 2, "--count");
    let last = agent.json(&["ls", "/notes", "--deleted", "--values", "--limit", "1"]);
    assert_eq!((&last["path"], &last["value"]), (&json!(notes[1]), &json!({"n": 2})));
    let version = last["version"].as_str().unwrap();
    assert!(agent.ok(&["undo", version, "--dry-run"]).contains("would give a new name"));
    assert!(agent.ok(&["undo", version]).starts_with(&format!("{} -> /notes/@", notes[1])));
    assert!(agent.run(&["undo", version]).stderr.contains("nothing of that write is left"));

    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    let left = service.get("/v1/deleted/notes").json();
    assert_eq!(left, json!([agent.json(&["ls", "/notes", "--deleted", "--json"])]));
    let route = format!("/v1/undo?version={}", left[0]["version"].as_str().unwrap());
    let request = || service.request("POST", &route, &[("Idempotency-Key", "once")], "").json();
    let undone = request();
    assert_eq!((&undone["renamed"][0]["from"], &undone), (&json!(notes[0]), &request()));
    assert_eq!(service.request("POST", "/v1/undo", &[], "").status, 400);
    assert_eq!(agent.ok(&["ls", "/notes", "--count"]).trim(), "2");
    agent.ok(&["doctor"]);
}

#[test]
fn sort_keys_come_from_the_command_and_over_http() {
    let world = World::new();
    let first = world.agent("without-a-store").ok(&["sort-key"]).trim().to_owned();
    let agent = world.machine("a");
    let last = agent.ok(&["sort-key", "--after", &first]).trim().to_owned();
    agent.fails(&["sort-key", "--after", &last, "--before", &first], 1, "must be below");
    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    let middle = service.get(&format!("/v1/sort-key?after={first}&before={last}")).json();
    assert!([&first, middle.as_str().unwrap(), &last].is_sorted_by(|a, b| a < b), "{middle}");
}
