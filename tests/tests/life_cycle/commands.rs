//! The same through the real program, and over HTTP.

use std::fs;
use std::path::PathBuf;

use leaflog_tests::git::Repo;
use leaflog_tests::programs::{World, files_in, require};
use serde_json::json;

use crate::holds;

#[test]
fn purge_says_who_is_awaited_and_in_the_end_no_file_has_the_value() {
    let world = World::new();
    let [laptop, desktop] = ["laptop", "desktop"].map(|name| world.machine(name));
    laptop.ok(&["put", "/login", r#"{"user": "ann", "password": "hunter2-horse"}"#]);
    desktop.ok(&["sync"]);
    let traces = || {
        files_in(&world.path(""))
            .into_iter()
            .filter(|file| holds(&fs::read(file).unwrap(), "hunter2-horse"))
            .count()
    };
    assert!(traces() >= 4);

    assert!(desktop.ok(&["purge", "/login/password"]).contains("not finished on laptop"));
    assert!(laptop.ok(&["status"]).contains("The purge of /login/password is not finished on laptop"));
    for agent in [&laptop, &desktop, &laptop, &desktop] {
        agent.ok(&["sync"]);
    }
    assert_eq!(desktop.json(&["status", "--json"])["purges"], json!([]));
    assert_eq!(traces(), 0);
    assert!(desktop.run(&["purge", "/logni"]).stderr.contains("nothing was known"));
    desktop.fails(&["purge", "/"], 1, "root");
}

#[test]
fn purge_names_the_former_id_that_delays_it() {
    let world = World::new();
    let agent = world.machine("a");
    let on = |computer: &str, arguments: &[&str]| {
        let ran = agent.command().args(arguments).env("LEAFLOG_COMPUTER", computer).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap()
    };
    on("old", &["sync"]);
    let former_id = agent.json(&["status", "--json"])["machine"]["id"].as_str().unwrap().to_owned();
    on("new", &["put", "/password", "1"]);
    assert!(on("new", &["purge", "/password"]).contains(&format!("`agent machine retire {former_id}`")));
    on("new", &["machine", "retire", &former_id]);
    on("new", &["sync"]);
    assert!(!on("new", &["status"]).contains("not finished"));
}

#[test]
fn purge_and_space_are_served_over_http() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["put", "/login", r#"{"user": "ann", "password": "secret"}"#]);
    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    assert_eq!(service.get("/v1/space/login?limit=1").json()["truncated"], true);
    let purged = service.request("POST", "/v1/purge/login/password", &[], "").json();
    assert_eq!((&purged["found"], &purged["waiting_for"]), (&json!(true), &json!([])));
    assert_eq!(service.get("/v1/data/login").json(), json!({"user": "ann"}));
    assert_eq!(agent.json(&["space", "--json"])["keys"][0]["name"], "/login");
}

#[test]
fn space_names_a_repository_and_its_command() {
    if !require("git") {
        return;
    }
    let world = World::new();
    let agent = world.machine("a");
    let repo = Repo::init(&agent, "");
    repo.commit("f", leaflog_tests::git::noise(1, 50_000));
    repo.ok("push origin main");
    assert!(agent.json(&["space", "--json"])["repositories"][0]["live_bytes"].as_u64().unwrap() > 50_000);
    assert!(agent.ok(&["space"]).contains("live: agent repo rm"));
}

#[test]
fn a_late_attachment_or_one_on_demand_leaves_an_absent_path_absent() {
    let world = World::new();
    let [writer, reader, small] = ["writer", "reader", "small"].map(|name| world.machine(name));
    small.configure("files = 'on-demand'\n");
    let file = world.path("scan.pdf");
    fs::write(&file, "the scan").unwrap();
    writer.ok(&["file", "put", "/scan", file.to_str().unwrap()]);
    fs::remove_dir_all(world.folder().join("machines").join(writer.id()).join("objects")).unwrap();
    for agent in [&reader, &small] {
        assert!(!agent.fails(&["get", "/absent"], 3, "nothing is at").stderr.contains("warning"));
    }
    reader.fails(&["file", "get", "/scan", "-"], 4, "agent wait");
    reader.fails(&["status", "--check"], 4, "not complete");
    small.fails(&["file", "get", "/scan", "-"], 4, "on demand");
    small.ok(&["wait", "--timeout", "1"]);
    writer.fails(&["wait", "--peer", "small", "--timeout", "0.2"], 4, "on demand");
}

#[test]
fn load_keeps_names_when_asked_to() {
    let world = World::new();
    let (old, new) = (world.machine("old"), world.machine_in("new", &world.path("new-folder")));
    old.ok(&["add", "/tasks", r#"{"title": "Milk"}"#]);
    let dir = world.path("export");
    old.ok(&["export", dir.to_str().unwrap()]);
    assert_eq!(new.ok(&["load", "--keep-names", dir.to_str().unwrap()]), "");
    assert_eq!(new.ok(&["get", "/"]), old.ok(&["get", "/"]));
    new.fails(&["load", "--keep-names", dir.to_str().unwrap()], 1, "never held any data");
}

#[test]
fn a_machine_is_taken_over_and_forgotten_by_commands_and_over_http() {
    let world = World::new();
    let [old, new, older] = ["old", "new", "older"].map(|name| world.machine(name));
    old.ok(&["put", "/x", "1"]);
    older.ok(&["put", "/y", "2"]);
    new.fails(&["machine", "forget", "old"], 1, "take-over");
    assert!(new.ok(&["machine", "take-over", "old", "--dry-run"]).contains("would copy"));
    assert_eq!(new.json(&["machine", "take-over", "old", "--json"])["live_records"], 1);
    assert!(new.ok(&["machine", "list"]).contains("old (taken over)"));
    new.fails(&["machine", "forget", "old"], 4, "older");

    let service = new.serve(&["--http", "127.0.0.1:0"]);
    let post = |path: &str| service.request("POST", path, &[], "");
    assert_eq!(post("/v1/take-over").status, 400);
    assert_eq!(post("/v1/take-over?machine=older&discard_history").json()["live_records"], 1);
    assert_eq!(post("/v1/forget?machine=older").json()["files_deleted"], 2);
    assert!(new.ok(&["machine", "forget", "old"]).contains("Deleted 2 files"));
    assert!(new.ok(&["status"]).contains("old (forgotten)"));
    assert_eq!(world.machine("late").json(&["get", "/", "--no-cache"]), json!({"x": 1, "y": 2}));
}

#[test]
fn pushes_outlive_a_longer_line_of_heirs_than_a_reader_follows() {
    if !require("git") {
        return;
    }
    let world = World::new();
    let mut agent = world.machine("m0");
    let repo = Repo::init(&agent, "");
    repo.commit("first", "one");
    repo.ok("push origin main");
    let tip = repo.commit("second", "two");
    repo.ok("push origin main");
    let is_pack_log = |file: &PathBuf| file.extension().is_some_and(|it| it == "keeper");
    let pack_logs = || files_in(&world.folder()).into_iter().filter(is_pack_log).count();
    for number in 1..=10 {
        agent = world.machine(&format!("m{number}"));
        let dead = format!("m{}", number - 1);
        assert_eq!(agent.json(&["machine", "take-over", &dead, "--json"])["git_packs"], 2);
        assert_eq!(pack_logs(), 2);
        agent.ok(&["machine", "forget", &dead]);
    }
    assert_eq!(pack_logs(), 1);
    let clone = Repo::cloned(&world.machine("late"), "");
    assert_eq!(clone.id("main"), tip);
    let next = clone.commit("third", "three");
    clone.ok("push origin main");
    assert_eq!(Repo::cloned(&agent, "").id("main"), next);
    agent.ok(&["repo", "verify", "notes"]);
}

#[test]
fn a_push_that_a_take_over_gave_up_harms_nobody_and_is_kept_if_it_comes_before_the_forgetting() {
    if !require("git") {
        return;
    }
    for does_it_come in [false, true] {
        let world = World::new();
        let repo = Repo::init(&world.machine("old"), "");
        let tip = repo.commit("first", "one");
        repo.ok("push origin main");
        let is_pack_log = |file: &PathBuf| file.extension().is_some_and(|it| it == "keeper");
        let log = files_in(&world.folder()).into_iter().find(is_pack_log).unwrap();
        fs::rename(&log, world.path("late")).unwrap();
        let heir = world.machine("new");
        assert!(heir.ok(&["machine", "take-over", "old", "--accept-loss"]).contains("Given up: a push"));
        heir.ok(&["status", "--check"]);
        if does_it_come {
            fs::rename(world.path("late"), &log).unwrap();
        }
        heir.ok(&["machine", "forget", "old"]);
        if !does_it_come {
            let again = Repo::init(&heir, "");
            again.ok(&format!("pull {} main", repo.dir().display()));
            again.ok("push origin main");
        }
        let late = world.machine("late");
        assert_eq!(Repo::cloned(&late, "").id("main"), tip);
        late.ok(&["status", "--check"]);
    }
}
