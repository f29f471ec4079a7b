//! Each command, run once on its own and once through a service. The two must behave alike.

use std::fs;
use std::path::Path;

use leaflog::internals::{Host, Settings, Setup};
use leaflog_tests::programs::{Agent, World, deliver, files_in, fingerprint};
use serde_json::{Value, json};

pub fn both_ways(test: impl Fn(&World, &Agent)) {
    for served in [false, true] {
        println!("with a service: {served}");
        let world = World::new();
        let agent = world.machine("laptop");
        let _service = served.then(|| agent.serve(&[]));
        test(&world, &agent);
    }
}

pub fn is_log(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "log")
}

/// A machine that knows of another one's sealed day, but lacks its log. `late/` holds every file.
pub fn machine_with_a_late_file(world: &World) -> Agent {
    let desktop = world.machine_in("desktop", &world.path("late"));
    desktop.ok(&["put", "/late", "1"]);
    desktop.ok(&["seal"]);
    deliver(&world.path("late"), &world.folder(), |file| !is_log(file));
    world.machine("laptop")
}

#[test]
fn put_patch_and_rm_change_what_get_prints() {
    both_ways(|_, agent| {
        assert_eq!(agent.ok(&["put", "/a", r#"{"n": 1.10, "big": 123456789012345678901234567890}"#]), "");
        agent.ok(&["put", "/a/text", "--string", "say \"hi\"\n"]);
        agent.ok(&["put", "/a/below", "-5"]);
        assert_eq!(agent.ok(&["get", "/a/n"]), "1.10\n");
        assert_eq!(agent.ok(&["get", "/a/big", "--raw"]), "123456789012345678901234567890\n");
        assert_eq!(agent.ok(&["get", "/a/text", "--raw"]), "say \"hi\"\n\n");
        agent.ok(&["patch", "/a", r#"{"big": null, "n": [true]}"#]);
        agent.ok(&["rm", "/a/text"]);
        assert_eq!(agent.ok(&["get", "/a/"]), "{\"below\":-5,\"n\":[true]}\n");
        assert_eq!(agent.ok(&["get", "/a/n", "--pretty"]), "[\n  true\n]\n");
        assert_eq!(agent.ok(&["get", "/", "--no-cache"]), agent.ok(&["get", "/"]));
        assert_eq!(agent.fails(&["get", "/a/text"], 3, "/a/text").stdout, "");

        assert_eq!(agent.run_with(&["put", "/in", "-"], "\u{feff}{\r\n\"k\": \"日本\"\r\n}\r\n").code, 0);
        assert_eq!(agent.json(&["get", "/in"]), json!({"k": "日本"}));
        agent.fails(&["rm", "/"], 1, "--force");
        agent.ok(&["rm", "/", "--force"]);
        assert_eq!(agent.json(&["get", "/"]), json!({}));
    });
}

#[test]
fn bad_input_is_named_and_writes_nothing() {
    both_ways(|world, agent| {
        agent.ok(&["put", "/value", "1"]);
        agent.ok(&["sync"]);
        let before = fingerprint(&world.folder());
        agent.fails(&["put", "/a", "{\"a\": "], 1, "line 1 column 6");
        agent.fails(&["put", "/a", "hello"], 1, "double quotes");
        agent.fails(&["put", "a", "1"], 1, "/");
        agent.fails(&["put", "/a//b", "1"], 1, "empty");
        agent.fails(&["put", "/value/below", "1"], 1, "/value");
        agent.fails(&["add", "/tasks", "5"], 1, "object");
        agent.fails(&["get", "/value", "--at", "teatime"], 1, "teatime");
        agent.fails(&["ls", "/", "--where", "done"], 1, "FIELD=JSON");
        agent.fails(&["batch", "no-such-file"], 1, "no-such-file");
        agent.fails(&["put", "/a"], 2, "Usage");
        agent.fails(&["wait", "--timeout", "soon"], 2, "length of time");
        let binary = agent.run_with(&["put", "/a", "-"], b"\"\xff\"");
        assert!(binary.code == 1 && binary.stderr.contains("UTF-8"), "{binary:?}");
        let lines =
            agent.run_with(&["batch"], "{\"op\":\"put\",\"path\":\"/a\",\"value\":1}\n{\"op\":\"frob\"}");
        assert!(lines.code == 1 && lines.stderr.contains("line 2"), "{lines:?}");
        assert_eq!(fingerprint(&world.folder()), before);
        assert_eq!(agent.json(&["get", "/"]), json!({"value": 1}));
    });
}

#[test]
fn a_failed_condition_exits_6() {
    both_ways(|_, agent| {
        agent.ok(&["put", "/n", "1", "--if-absent"]);
        agent.fails(&["put", "/n", "2", "--if-absent"], 6, "/n");
        let tag = agent.ok(&["get", "/n", "--etag"]);
        agent.ok(&["put", "/n", "3", "--if-match", tag.trim()]);
        agent.fails(&["put", "/n", "4", "--if-match", tag.trim()], 6, "/n");
        agent.fails(&["rm", "/n", "--if-match", tag.trim()], 6, "/n");
        let batch =
            "{\"op\":\"put\",\"path\":\"/m\",\"value\":1}\n{\"op\":\"test\",\"path\":\"/n\",\"value\":9}";
        assert_eq!(agent.run_with(&["batch"], batch).code, 6);
        assert_eq!(agent.json(&["get", "/"]), json!({"n": 3}));
    });
}

#[test]
fn ls_selects_orders_and_counts() {
    both_ways(|_, agent| {
        agent.ok(&[
            "put",
            "/t",
            r#"{"a":{"n":3,"k":"x"},"ab":{"n":1},"b/c":{"n":2,"k":"x"},"new\nline":{}}"#,
        ]);
        let ls = |options: &[&str]| agent.ok(&[&["ls", "/t"], options].concat());
        assert_eq!(ls(&[]), "a\nab\nb/c\n\"new\\nline\"\n");
        assert_eq!(ls(&["--prefix", "a", "--reverse"]), "ab\na\n");
        assert_eq!(ls(&["--after", "a", "--before", "c", "--limit", "1"]), "ab\n");
        assert_eq!(ls(&["--where", "k=\"x\"", "--order-by", "n"]), "b/c\na\n");
        assert_eq!(ls(&["--count"]), "4\n");
        assert_eq!(ls(&["--prefix", "b", "--json"]), "{\"key\":\"b/c\",\"path\":\"/t/b~1c\"}\n");
        assert_eq!(
            ls(&["--prefix", "ab", "--values"]),
            "{\"key\":\"ab\",\"path\":\"/t/ab\",\"value\":{\"n\":1}}\n"
        );
        assert_eq!(ls(&["--no-cache"]), ls(&[]));
        agent.fails(&["ls", "/nothing"], 3, "/nothing");
    });
}

#[test]
fn entries_are_added_linked_and_deleted_with_what_they_own() {
    both_ways(|_, agent| {
        let list = agent.ok(&["add", "/lists", r#"{"name": "Shop"}"#]).trim().to_owned();
        let task = agent.ok(&["add", "/tasks", r#"{"title": "Milk"}"#, "--owner", &list]).trim().to_owned();
        agent.ok(&["link", "/current", &task]);
        assert_eq!(agent.json(&["get", "/current"]), json!({"$link": task}));
        assert_eq!(agent.ok(&["refs", &task]), "/current\n");
        assert_eq!(agent.json(&["refs", &task, "--json"]), json!(["/current"]));
        agent.ok(&["rm", &list]);
        agent.fails(&["get", &task], 3, &task);
        agent.fails(&["get", "/current"], 3, "/current");

        let lines = r#"{"op": "add", "path": "/tasks", "value": {}}
                       {"op": "put", "path": "$0/title", "value": "Tea"}"#;
        let added = agent.run_with(&["batch"], lines).stdout;
        assert_eq!(agent.json(&["get", added.trim()]), json!({"title": "Tea"}));
    });
}

#[test]
fn history_names_versions_that_get_and_restore_take() {
    both_ways(|_, agent| {
        let first =
            agent.run_with(&["batch", "--json"], r#"{"op": "put", "path": "/x", "value": "old"}"#).stdout;
        let first: Value = serde_json::from_str(&first).unwrap();
        let version = first["version"].as_str().unwrap();
        agent.ok(&["put", "/x", "\"new\""]);
        let history = agent.ok(&["history", "/x"]);
        assert!(
            ["\"old\"", "\"new\"", "laptop", version].iter().all(|part| history.contains(part)),
            "{history}"
        );
        assert_eq!(agent.json(&["history", "/x", "--json"]).as_array().unwrap().len(), 2);
        assert_eq!(agent.json(&["get", "/x", "--at", version]), "old");
        agent.fails(&["restore", "/", "--at", version], 1, "--force");
        agent.ok(&["restore", "/x", "--at", version]);
        assert_eq!(agent.json(&["get", "/x"]), "old");

        let entry = agent.ok(&["add", "/tasks", r#"{"title": "Milk"}"#]).trim().to_owned();
        let born = agent.json(&["history", &format!("{entry}/title"), "--json"])[0]["version"].clone();
        agent.ok(&["rm", &entry]);
        let renamed = agent.ok(&["restore", "/tasks", "--at", born.as_str().unwrap()]);
        let (from, to) = renamed.trim().split_once(" -> ").unwrap();
        assert_eq!((from, agent.json(&["get", to])), (entry.as_str(), json!({"title": "Milk"})));
    });
}

#[test]
fn conflicts_shows_the_write_that_lost() {
    both_ways(|world, agent| {
        let desktop = world.machine_in("desktop", &world.path("apart"));
        assert_eq!(agent.json(&["conflicts", "--json"]), json!([]));
        desktop.ok(&["put", "/x", "\"earlier\""]);
        agent.ok(&["put", "/x", "\"later\""]);
        deliver(&world.path("apart"), &world.folder(), |_| true);
        agent.ok(&["sync"]);
        let shown = agent.ok(&["conflicts"]);
        assert!(
            ["/x", "earlier", "desktop", "later", "laptop"].iter().all(|part| shown.contains(part)),
            "{shown}"
        );
        assert_eq!(agent.json(&["conflicts", "/x", "--json"]).as_array().unwrap().len(), 1);
    });
}

#[test]
fn a_late_file_is_pending_and_not_absent() {
    for served in [false, true] {
        let world = World::new();
        let agent = machine_with_a_late_file(&world);
        let _service = served.then(|| agent.serve(&[]));
        agent.ok(&["put", "/here", "2"]);
        assert_eq!(agent.fails(&["get", "/here"], 0, "not complete").stdout, "2\n");
        agent.fails(&["get", "/here", "--require-complete"], 4, "not complete");
        agent.fails(&["get", "/late"], 4, "/late");
        agent.fails(&["verify"], 4, "on their way");
        agent.fails(&["wait", "--timeout", "0.1"], 4, ".log is missing");
        let shown = agent.fails(&["status", "--check"], 4, "").stdout;
        assert!(shown.contains("desktop") && shown.contains(".log is missing"), "{shown}");
        let status = agent.json(&["status", "--json"]);
        let desktop =
            status["machines"].as_array().unwrap().iter().find(|machine| machine["name"] == "desktop");
        assert_eq!(desktop.unwrap()["problems"][0]["reason"], "missing");
        assert_eq!((&status["complete"], &status["service"]["running"]), (&json!(false), &json!(served)));

        let mut waiting = agent.start(&["wait"]);
        deliver(&world.path("late"), &world.folder(), is_log);
        assert_eq!(waiting.wait(), 0);
        assert_eq!(agent.ok(&["get", "/late", "--require-complete"]), "1\n");
        agent.ok(&["status", "--check"]);
    }
}

#[test]
fn status_has_the_fields_that_scripts_rely_on() {
    let world = World::new();
    let agent = machine_with_a_late_file(&world);
    let status = agent.json(&["status", "--json"]);
    assert_eq!([&status["folder"], &status["machine"]["name"]], [world.folder().to_str().unwrap(), "laptop"]);
    assert_eq!(status["warnings"], json!([]));
    let machines = status["machines"].as_array().unwrap();
    let (own, other): (Vec<_>, Vec<_>) = machines.iter().partition(|machine| machine["id"] == agent.id());
    assert!(own[0]["state"] == "complete" && own[0]["complete_up_to"].as_str().unwrap().ends_with('Z'));
    assert_eq!(
        [&other[0]["state"], &other[0]["days"]],
        [&json!("pending"), &json!({"verified": 0, "pending": 1})]
    );
    assert!(other[0]["holds_my_writes"].is_boolean() && other[0]["complete_up_to"].is_null());
    assert!(other[0]["problems"][0]["file"].as_str().unwrap().starts_with("machines/"));
}

#[test]
fn wait_ends_only_once_the_peer_says_that_it_holds_the_writes() {
    both_ways(|world, agent| {
        let desktop = world.machine("desktop");
        agent.ok(&["put", "/x", "1"]);
        agent.ok(&["sync"]);
        agent.fails(&["wait", "--peer", "desktop", "--timeout", "0.1"], 4, "desktop is not known to hold");
        agent.fails(&["wait", "--peer", "nobody", "--timeout", "0"], 4, "no machine called nobody");
        agent.fails(&["wait", "--peer", "laptop"], 1, "this machine");
        let mut waiting = agent.start(&["wait", "--peer", "desktop"]);
        desktop.ok(&["sync"]);
        assert_eq!(waiting.lines().line().as_deref(), Some("desktop"));
        assert_eq!(waiting.wait(), 0);
        agent.fails(&["wait", "--copies", "1", "--timeout", "0"], 4, "is on this computer");
    });
}

#[test]
fn copies_are_counted_by_computer_and_a_retired_one_is_none() {
    let world = World::new();
    let agent = world.machine("laptop");
    agent.ok(&["put", "/x", "1"]);
    for (name, computer) in [("app", "desktop"), ("shell", "desktop"), ("nas", "nas")] {
        let (state, cache) = (world.path(&format!("{name}-state")), world.path(&format!("{name}-cache")));
        let host = Host { id: computer.into(), ..Host::real() };
        let setup = Setup { host, folder: world.folder(), state, cache, settings: Settings::default() };
        setup.init(Some(name), true).unwrap();
        let store = setup.open().unwrap();
        store.sync().unwrap();
        if name == "nas" {
            assert_eq!(agent.ok(&["wait", "--copies", "2"]).lines().count(), 3);
            agent.fails(&["wait", "--copies", "3", "--timeout", "0"], 4, "2 of 3");
            agent.ok(&["machine", "retire", "nas"]);
            store.sync().unwrap();
        }
    }
    agent.fails(&["wait", "--copies", "1", "--timeout", "0"], 4, "0 of 1");
}

#[test]
fn accepting_the_loss_of_a_machines_files_makes_the_store_complete() {
    let world = World::new();
    let agent = machine_with_a_late_file(&world);
    agent.fails(&["machine", "retire", "desktop"], 0, "--accept-loss");
    agent.fails(&["get", "/late"], 4, "on their way");
    assert!(agent.ok(&["machine", "retire", "desktop", "--accept-loss"]).contains(".log is missing"));
    agent.ok(&["status", "--check"]);
    agent.fails(&["get", "/late"], 3, "/late");
    deliver(&world.path("late"), &world.folder(), is_log);
    assert_eq!(agent.json(&["get", "/late"]), 1, "what comes after all is still read");
}

#[test]
fn machines_are_listed_renamed_and_retired() {
    both_ways(|world, agent| {
        world.machine("old");
        agent.ok(&["sync"]);
        agent.ok(&["machine", "rename", "notebook"]);
        agent.ok(&["machine", "retire", "old"]);
        assert_ne!(agent.run(&["machine", "retire", "nobody"]).code, 0);
        let machines = agent.json(&["machine", "list", "--json"]);
        let retired = |name: &str| {
            machines.as_array().unwrap().iter().find(|machine| machine["name"] == name).unwrap()["retired"]
                == true
        };
        assert_eq!((retired("old"), retired("notebook")), (true, false));
        let listed = agent.ok(&["machine", "list"]);
        assert!(listed.contains("notebook") && listed.contains("retired"), "{listed}");
    });
}

#[test]
fn compact_removes_a_deleted_value_from_the_folder() {
    both_ways(|world, agent| {
        let holds_secret = || {
            let mut files = files_in(&world.folder()).into_iter().filter_map(|file| fs::read(file).ok());
            files.any(|bytes| String::from_utf8_lossy(&bytes).contains("hunter2"))
        };
        assert_eq!(agent.json(&["seal", "--json"]), json!({"sealed": null}));
        agent.ok(&["put", "/secret", "\"hunter2\""]);
        assert!(agent.ok(&["seal"]).starts_with("Sealed 2"));
        agent.ok(&["rm", "/secret"]);
        agent.ok(&["compact"]);
        assert!(holds_secret());
        agent.ok(&["compact", "--discard-history"]);
        assert!(!holds_secret());
    });
}

#[test]
fn verify_names_a_damaged_file_and_exits_5() {
    let world = World::new();
    let agent = world.machine("laptop");
    agent.ok(&["put", "/x", "1"]);
    agent.ok(&["seal"]);
    assert!(agent.ok(&["verify"]).contains("all is well"));
    // Only the journal could mend it, and that goes once the day is sealed and nobody is awaited.
    agent.ok(&["compact"]);
    let log = files_in(&world.folder()).into_iter().find(|file| is_log(file)).unwrap();
    fs::write(&log, vec![0; fs::read(&log).unwrap().len()]).unwrap();
    agent.ok(&["verify", "--level", "presence"]);
    assert!(agent.fails(&["verify", "--rehash"], 5, "damage").stdout.contains(".log is mismatched"));
}

#[test]
fn watch_prints_a_snapshot_and_then_changes_and_resumes_from_a_cursor() {
    both_ways(|world, agent| {
        let desktop = world.machine("desktop");
        agent.ok(&["put", "/w/a", "1"]);
        let mut watch = agent.start(&["watch", "/w"]);
        let events = watch.lines();
        assert_eq!(events.event()["value"], json!({"a": 1}));
        desktop.ok(&["put", "/w/b", "2"]);
        let change = events.event();
        assert_eq!(change["changes"], json!([{"op": "put", "path": "/w/b", "value": 2}]));
        assert_eq!(change["machine"], "desktop");
        drop(watch);

        desktop.ok(&["rm", "/w/a"]);
        let mut resumed = agent.start(&["watch", "/w", "--since", change["cursor"].as_str().unwrap()]);
        assert_eq!(resumed.lines().event()["changes"], json!([{"op": "rm", "path": "/w/a"}]));
    });
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    both_ways(|_, agent| {
        assert_eq!(agent.run_with(&["put", "/big", "--string", "-"], "x".repeat(300_000)).code, 0);
        for arguments in [&["get", "/"][..], &["ls"], &["watch", "/"], &["status"], &["completions", "bash"]]
        {
            let (reader, writer) = std::io::pipe().unwrap();
            drop(reader);
            let output = agent.command().args(arguments).stdout(writer).output().unwrap();
            assert_eq!(
                (output.status.code(), &*String::from_utf8_lossy(&output.stderr)),
                (Some(0), ""),
                "{arguments:?}"
            );
        }
    });
}

#[test]
fn completions_and_help_need_no_store() {
    let world = World::new();
    let agent = world.agent("new");
    assert!(agent.ok(&["completions", "zsh"]).contains("--discard-history"));
    assert!(agent.ok(&["put", "--help"]).contains("agent put /settings"));
    assert!(!agent.home.exists());
}
