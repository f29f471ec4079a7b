//! What one command finds, the next one knows. And no command finds fault with a store that is merely busy.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use leaflog_tests::git::noise;
use leaflog_tests::programs::{Agent, World, deliver, eventually, files_in};

#[test]
fn a_file_that_get_cannot_read_shows_in_the_next_status_and_ends_the_wait_of_its_writer() {
    let world = World::new();
    let [here, there] = ["here", "there"].map(|name| world.path(name));
    let a = world.machine_in("a", &here);
    a.run_with(&["file", "put", "/file", "-"], "content");
    deliver(&here, &there, |_| true);
    let b = world.machine_in("b", &there);
    let report_back = || {
        b.ok(&["sync"]);
        let own = b.id();
        deliver(&there, &here, |file| file.to_string_lossy().contains(&own));
    };
    report_back();
    a.ok(&["wait", "--peer", "b", "--timeout", "0"]);

    fs::remove_dir_all(there.join("machines").join(a.id()).join("objects")).unwrap();
    b.fails(&["file", "get", "/file", "-"], 4, "missing");
    b.fails(&["status", "--check"], 4, "not complete");
    b.fails(&["wait", "--timeout", "0"], 4, "missing");
    report_back();
    a.fails(&["wait", "--peer", "b", "--timeout", "0"], 4, "not known to hold");

    deliver(&here, &there, |file| file.to_string_lossy().contains("objects"));
    report_back();
    b.ok(&["status", "--check"]);
    a.ok(&["wait", "--peer", "b", "--timeout", "0"]);
}

#[test]
fn the_service_finds_a_lost_pack_unasked_and_the_metrics_say_so() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.machine(name));
    a.run_with(&["file", "put", "/file", "-"], noise(1, 1 << 20));
    b.configure(
        "presence_check_interval = '200ms'\ncontent_check_interval = '200ms'\npoll_interval = '200ms'",
    );
    let service = b.serve(&["--http", "127.0.0.1:0"]);
    eventually("both checks", || {
        b.json(&["status", "--json"])["checks"]["content_finished"].as_str().map(drop)
    });
    assert!(!b.ok(&["status", "--check"]).contains("not yet"));
    let pack =
        files_in(&world.folder()).into_iter().find(|file| file.extension().is_some_and(|it| it == "pack"));
    fs::remove_file(pack.unwrap()).unwrap();
    eventually("the loss to show", || (b.run(&["status", "--check"]).code == 4).then_some(()));
    let metrics = String::from_utf8(service.get("/metrics").body).unwrap();
    assert!(metrics.contains("leaflog_complete 0") && metrics.contains(r#"{check="content"}"#), "{metrics}");

    a.configure("background_checks = false");
    assert!(a.ok(&["status"]).contains("switched off"));
}

/// Has `checker` read the folder in every way, while `writer` seals and compacts without a pause.
fn check_beside_compaction(writer: &Agent, checker: &Agent) {
    writer.ok(&["put", "/kept", "1"]);
    let is_over = AtomicBool::new(false);
    let failures = thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..).take_while(|_| !is_over.load(Relaxed)) {
                writer.ok(&["put", "/count", &round.to_string()]);
                writer.run_with(&["file", "put", "/file", "-"], noise(round, 2000));
                writer.ok(if round % 2 == 0 { &["seal"] } else { &["compact", "--discard-history"] });
            }
        });
        let commands: [&[&str]; 5] = [
            &["verify"],
            &["doctor"],
            &["history", "/kept"],
            &["get", "/kept", "--no-cache"],
            &["conflicts"],
        ];
        let runs = commands.into_iter().cycle().take(60).map(|command| (command, checker.run(command)));
        let failures: Vec<_> =
            runs.filter(|(_, ran)| ran.code != 0 || ran.stdout.contains("Warning")).collect();
        is_over.store(true, Relaxed);
        failures
    });
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn no_check_raises_an_alarm_during_its_own_machines_seals_and_compactions() {
    let world = World::new();
    let agent = world.machine("a");
    let _service = agent.serve(&[]);
    check_beside_compaction(&agent, &agent);
}

#[test]
fn a_compaction_beside_writers_seals_a_few_days_and_ends() {
    let world = World::new();
    let agent = world.machine("a");
    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    let is_over = AtomicBool::new(false);
    let compacted = thread::scope(|scope| {
        for writer in 0..4 {
            let (service, is_over) = (&service, &is_over);
            scope.spawn(move || {
                for count in (0..).take_while(|_| !is_over.load(Relaxed)) {
                    service.request("PUT", &format!("/v1/data/{writer}"), &[], count.to_string());
                }
            });
        }
        eventually("garbage", || {
            agent.run(&["get", "/0"]).stdout.trim().parse().ok().filter(|count: &u32| *count > 3)
        });
        let compacted = agent.run(&["compact", "--discard-history"]);
        is_over.store(true, Relaxed);
        compacted
    });
    assert!(compacted.stdout.starts_with("Dropped"), "{compacted:?}");
    let days = agent.json(&["status", "--json"])["machines"][0]["days"]["verified"].as_u64().unwrap();
    assert!(days <= 5, "{days} days");
}

#[test]
fn compact_says_what_it_has_freed_when_it_rewrites_no_log() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.machine(name));
    a.run_with(&["file", "put", "/file", "-"], noise(1, 1 << 20));
    a.ok(&["rm", "/file"]);
    a.ok(&["compact", "--discard-history"]);
    b.ok(&["sync"]);
    let said = a.ok(&["compact"]);
    assert!(said.starts_with("Freed 1."), "{said}");
}
