//! `agent run`: starting, following the folder, idling and stopping.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use leaflog_tests::cloud::{Drive, Fault};
use leaflog_tests::programs::{World, deliver, eventually, files_in, fingerprint, write_program};
use serde_json::json;

#[test]
fn run_joins_a_folder_refuses_a_second_service_and_stops_on_a_signal() {
    let world = World::new();
    let agent = world.agent("a");
    let mut service = agent.serve(&[world.folder().to_str().unwrap()]);
    agent.fails(&["run"], 1, &format!("process {}", service.process.id()));
    let status = agent.json(&["status", "--json"]);
    assert_eq!(status["service"]["socket"], service.socket().to_str().unwrap());
    assert_eq!(service.socket().metadata().unwrap().mode() & 0o077, 0);
    agent.ok(&["put", "/x", "1"]);

    assert_eq!(service.process.stop(), 0);
    assert!(!service.socket().exists());
    let log = service.log();
    assert!(
        log.contains("INFO serving folder from") && log.ends_with("stopped\n") && !log.contains("WARN"),
        "{log}"
    );
    assert_eq!(agent.json(&["status", "--json"])["service"], json!({"running": false}));
    assert_eq!(world.machine("b").json(&["get", "/x", "--require-complete"]), 1);
}

#[test]
fn state_cache_socket_and_token_are_private_whatever_the_umask() {
    let world = World::new();
    let mut agent = world.agent("a");
    // Directories that were there before, and open to all, must not leave their contents open.
    for dir in ["state", "cache"] {
        fs::create_dir_all(agent.home.join(dir)).unwrap();
        fs::set_permissions(agent.home.join(dir), Permissions::from_mode(0o755)).unwrap();
    }
    let lax = world.path("lax-agent");
    write_program(&lax, format!("#!/bin/sh\numask 0\nexec '{}' \"$@\"\n", agent.program.display()));
    agent.program = lax;
    let service = agent.serve(&[world.folder().to_str().unwrap(), "--http", "127.0.0.1:0"]);
    agent.ok(&["put", "/secret", "1"]);
    agent.ok(&["seal"]);

    let is_private = |path: &Path| path.metadata().is_ok_and(|found| found.mode() & 0o077 == 0);
    let files = files_in(&agent.home);
    assert!(
        files.iter().any(|file| file.ends_with("token") && is_private(file)) && is_private(service.socket())
    );
    for file in files.iter().filter(|file| file.exists()) {
        let mut way = file.ancestors().take_while(|above| *above != agent.home);
        assert!(way.any(is_private), "others can reach {}", file.display());
    }
}

#[test]
fn a_long_home_path_does_not_break_the_socket() {
    let world = World::new();
    let agent = world.machine(&"long-".repeat(10));
    let agent = leaflog_tests::programs::Agent { home: agent.home.join("deeper-".repeat(20)), ..agent };
    agent.ok(&["init", world.folder().to_str().unwrap()]);
    let service = agent.serve(&[]);
    let dir = service.socket().parent().unwrap().to_owned();
    assert_eq!(dir.metadata().unwrap().mode() & 0o077, 0);
    assert_eq!(agent.json(&["status", "--json"])["service"]["running"], true);
    drop(service);
    assert!(!dir.exists());
}

#[test]
fn file_events_alone_bring_new_machines_days_and_writes() {
    let world = World::new();
    let agent = world.machine("a");
    agent.configure("poll_interval = '1h'");
    let _service = agent.serve(&[]);
    let other = world.machine("b");
    let arrives = |number: &str| {
        other.ok(&["put", "/n", number]);
        eventually(number, || (agent.run(&["get", "/n"]).stdout.trim() == number).then_some(()));
    };
    arrives("1");
    arrives("2");
    other.ok(&["seal"]);
    arrives("3");
    assert_eq!(other.ok(&["wait", "--peer", "a", "--timeout", "60"]), "a\n");

    // A sync tool may replace directories, which ends the watches on them.
    let id = other.json(&["status", "--json"])["machine"]["id"].as_str().unwrap().to_owned();
    let dir = world.folder().join("machines").join(id);
    deliver(&dir, &world.path("copy"), |_| true);
    fs::remove_dir_all(&dir).unwrap();
    fs::rename(world.path("copy"), &dir).unwrap();
    arrives("4");
    arrives("5");
}

#[test]
fn settled_services_idle_and_restart_without_writing() {
    let world = World::new();
    let (a, b) = (world.machine("a"), world.machine("b"));
    a.configure("poll_interval = '1h'");
    b.configure("poll_interval = '20ms'");
    a.ok(&["put", "/a", "1"]);
    b.ok(&["put", "/b", "2"]);
    for agent in [&a, &b, &a] {
        agent.ok(&["sync"]);
    }
    let before = fingerprint(&world.folder());
    let services = (a.serve(&["--http", "127.0.0.1:0"]), b.serve(&[]));
    sleep(Duration::from_secs(1));
    let metrics = services.0.get("/metrics");
    let passes = metrics.text().lines().find_map(|line| line.strip_prefix("leaflog_catch_ups_total "));
    assert!(passes.unwrap().parse::<u32>().unwrap() <= 3, "reading must not wake the watcher: {passes:?}");
    drop(services);
    assert_eq!(fingerprint(&world.folder()), before);
}

#[test]
fn the_log_names_a_late_file_and_can_go_to_a_file() {
    let world = World::new();
    let agent = crate::commands::machine_with_a_late_file(&world);
    let file = world.path("service.log");
    let service = agent.serve(&["--log-file", file.to_str().unwrap()]);
    eventually("the log line", || {
        let log = fs::read_to_string(&file).unwrap();
        (log.contains("machine desktop is pending: ") && log.contains(".log is missing")).then_some(())
    });
    assert_eq!(service.log(), "");
}

#[test]
fn a_port_that_is_taken_is_named() {
    let world = World::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    world.machine("a").fails(&["run", "--http", &address], 1, "choose another port");
}

#[test]
fn a_panic_in_the_engine_stops_the_service_with_a_failure_and_loses_nothing() {
    let world = World::new();
    let (served, peer) = (world.machine("served"), world.machine("peer"));
    let drive = Drive::of(&served);
    served.configure("poll_interval = '50ms'");
    let mut service = served.serve(&[]);
    served.ok(&["put", "/mine", "1"]);

    drive.evict(&format!("machines/{}/", peer.id()), Fault::OpenPanics);
    peer.ok(&["put", "/theirs", "2"]);
    assert_eq!(service.process.wait(), 1);
    assert!(service.log().contains("the store has stopped"), "{}", service.log());

    drive.download();
    assert_eq!(served.json(&["get", "/"]), json!({"mine": 1, "theirs": 2}));
}
