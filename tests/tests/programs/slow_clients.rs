//! Clients that stall, trickle or go away: what they cost the service, and everyone else.
#![cfg(unix)]

use std::io::{BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use leaflog_format::Hash;
use leaflog_format::packlog::{ObjectFormat, ObjectId, PackInfo};
use leaflog_tests::cloud::{Drive, Fault};
use leaflog_tests::git::{Repo, noise};
use leaflog_tests::programs::{Agent, Service, World, eventually, files_in};
use serde_json::json;

use crate::crowds::{calling_command, on_socket, read_until, watching_command};
use crate::http_limits::status;

/// A service that never drops a client for stalling.
fn patient_service(agent: &Agent) -> Service {
    agent.configure("client_timeout = '1h'");
    agent.serve(&["--http", "127.0.0.1:0", "--log-level", "debug"])
}

/// Asks with HTTP/1.0, whose answers are not cut into chunks.
fn get(service: &Service, route: &str) -> UnixStream {
    on_socket(service, format!("GET {route} HTTP/1.0\r\n\r\n").as_bytes())
}

/// Reads until the service is well into a large answer, and then no more.
fn stall(mut client: UnixStream) -> UnixStream {
    client.read_exact(&mut [0; 2000]).unwrap();
    client
}

#[test]
fn stalled_readers_of_a_large_value_take_little_memory_and_lose_nothing() {
    let world = World::new();
    let agent = world.machine("a");
    let value = format!("{}the end", "x".repeat(5_000_000));
    assert_eq!(agent.run_with(&["put", "/big/value", "--string", "-"], &value).code, 0);
    let service = patient_service(&agent);
    let mut watchers: Vec<_> = (0..40).map(|_| stall(get(&service, "/v1/watch/big"))).collect();
    watchers.extend((0..40).map(|_| stall(watching_command(&service, "/big"))));
    let routes = ["/v1/data/big", "/v1/list/big?values", "/v1/history/big"];
    let readers: Vec<_> = routes.iter().cycle().take(30).map(|route| stall(get(&service, route))).collect();
    let mut pagers: Vec<_> = (0..10).map(|_| agent.start(&["get", "/big/value", "--raw"])).collect();
    for pager in &mut pagers {
        pager.child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }

    #[cfg(target_os = "linux")]
    {
        let figures = std::fs::read_to_string(format!("/proc/{}/status", service.process.id())).unwrap();
        let peak = figures.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak_kib: usize = peak.trim_end_matches("kB").trim().parse().unwrap();
        println!("the service has taken {peak_kib} KiB");
        assert!(peak_kib < 400 << 10, "{peak_kib} KiB");
    }
    let events = service.events("/v1/watch/small", &[]);
    assert_eq!(events.event()["event"], "snapshot");
    agent.ok(&["put", "/small", "1"]);
    assert_eq!((service.get("/v1/data/small").json(), agent.json(&["get", "/small"])), (1.into(), 1.into()));
    assert_eq!(events.event()["event"], "change");

    agent.ok(&["put", "/big/later", r#""afterwards""#]);
    for watcher in watchers.into_iter().step_by(13) {
        let mut watcher = BufReader::new(watcher);
        read_until(&mut watcher, "the end");
        read_until(&mut watcher, "afterwards");
    }
    for mut reader in readers.into_iter().take(routes.len()) {
        let mut rest = String::new();
        reader.read_to_string(&mut rest).unwrap();
        assert!(rest.contains(&value[2000..]));
    }
    assert!(pagers[0].lines().line().unwrap() == value[1..]);
}

#[test]
fn small_reads_and_changes_pass_a_crowd_of_large_reads_that_cannot_go_on() {
    let world = World::new();
    let agent = world.machine("a");
    assert_eq!(agent.run_with(&["put", "/big", "--string", "-"], "x".repeat(100_000)).code, 0);
    let drive = Drive::of(&agent);
    let service = patient_service(&agent);
    // The private copy is not in the folder, so a read of it hangs for as long as the test likes.
    drive.evict("/values/", Fault::OpenHangs);
    let _crowd: Vec<_> =
        ["/v1/data/big", "/v1/watch/big"].repeat(20).into_iter().map(|route| get(&service, route)).collect();
    eventually("every turn to be taken", || (drive.hung() >= 12).then_some(()));

    let events = service.events("/v1/watch/small", &[]);
    assert_eq!(events.event()["event"], "snapshot");
    assert_eq!(service.request("PUT", "/v1/data/small", &[], r#"{"a": 1}"#).status, 200);
    assert_eq!(
        (service.get("/v1/data/small/a").json(), service.get("/v1/list/small?count").json()),
        (1.into(), 1.into())
    );
    assert_eq!(events.event()["event"], "change");
    drive.download();
}

#[test]
fn large_bodies_that_stall_hold_up_no_other_and_can_still_end() {
    let world = World::new();
    let service = patient_service(&world.machine("a"));
    // More than a socket holds, so the service has read past a mebibyte once this is sent.
    let padding = " ".repeat(3 << 20);
    let begin = |key| {
        let length = padding.len() + 1;
        on_socket(
            &service,
            format!("PUT /v1/data/{key} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{padding}").as_bytes(),
        )
    };
    let [mut first, _second, _third] = ["a", "b", "c"].map(begin);
    assert_eq!(service.request("PUT", "/v1/data/d", &[], format!("[4,{padding}5]")).status, 200);
    first.write_all(b"1").unwrap();
    assert_eq!(status(&first), 200);
    assert_eq!(service.get("/v1/data").text(), "{\"a\":1,\"d\":[4,5]}\n");
}

#[test]
fn file_transfers_that_stall_give_up_their_turns_to_others() {
    let world = World::new();
    let service = patient_service(&world.machine("a"));
    let content = vec![7; 2 << 20];
    assert_eq!(service.request("PUT", "/v1/files/f", &[], &content).status, 200);

    let downloads: Vec<_> = (0..96).map(|_| stall(get(&service, "/v1/files/f"))).collect();
    assert!(service.get("/v1/files/f").body == content);
    let is_cut =
        |mut download: UnixStream| download.read_to_end(&mut Vec::new()).unwrap() + 2000 < content.len();
    assert!(downloads.into_iter().any(is_cut));

    let start =
        [b"PUT /v1/files/g HTTP/1.1\r\nContent-Length: 9999999\r\n\r\n", &content[..1_900_000]].concat();
    let _uploads: Vec<_> = (0..96).map(|_| on_socket(&service, &start)).collect();
    assert_eq!(service.request("PUT", "/v1/files/h", &[], &content).status, 200);
    assert_eq!(service.get("/v1/files/g").status, 404);
}

#[test]
fn a_push_or_a_recompaction_whose_pack_stalls_holds_up_no_other() {
    /// The tag of the frame that asks a command for its input.
    const READ: u8 = 2;
    let world = World::new();
    let agent = world.machine("a");
    let service = patient_service(&agent);
    let format = ObjectFormat::Sha1;
    let hash = Hash::of(b"");
    let info = PackInfo { format, objects: 1, bytes: 100, hash, run_bytes: 100, run_hash: hash };
    let id: ObjectId = "1".repeat(40).parse().unwrap();
    let push = json!({"Push": {
        "epoch": 0, "format": format, "heads": [], "atomic": false, "dry_run": false,
        "updates": [{"name": "refs/heads/stalled", "new": {"id": id}, "merged": []}],
        "pack": {"info": info, "bases": []},
    }});
    let _stalled = [push, json!({"Recompact": {"root": info}})].map(|request| {
        let command = calling_command(&service, &[("repo", json!({"name": "notes", "request": request}))]);
        let mut command = BufReader::new(command);
        read_until(&mut command, "101");
        let mut bytes = command.by_ref().bytes().map(Result::unwrap);
        assert!(bytes.any(|byte| byte == READ));
        command
    });

    let repo = Repo::init(&agent, "");
    // This is more than the store keeps of a pack in memory.
    let tip = repo.commit("f", noise(1, 2_500_000));
    repo.ok("push origin main");
    agent.ok(&["repo", "recompact", "notes"]);
    assert_eq!(Repo::cloned(&agent, "").id("HEAD"), tip);
    agent.ok(&["verify"]);
}

#[test]
fn a_pack_build_whose_command_reads_nothing_holds_up_no_other() {
    let world = World::new();
    let agent = world.machine("a");
    assert_eq!(agent.run_with(&["file", "put", "/f", "-"], noise(1, 100_000)).code, 0);
    let service = patient_service(&agent);
    let has_pack =
        || files_in(&world.folder()).iter().any(|file| file.extension().is_some_and(|end| end == "pack"));
    assert!(!has_pack());
    // The first refusal quotes its argument, and so fills the socket. The next two fill the queue behind it.
    let calls = [
        ("watch", json!("x".repeat(2 << 20))),
        ("watch", json!("")),
        ("watch", json!("")),
        ("pack-build", json!({"incremental": false})),
    ];
    let _suspended = calling_command(&service, &calls);
    eventually("the pack to be built", || has_pack().then_some(()));
    agent.ok(&["pack", "build"]);
}

#[test]
fn a_long_task_ends_once_its_command_has_gone_and_raises_no_alarm() {
    for (arguments, call) in
        [(&["verify"][..], "verify"), (&["doctor"], "doctor"), (&["history", "/x"], "history")]
    {
        let world = World::new();
        let agent = world.machine("a");
        let drive = Drive::of(&agent);
        let mut last_day = String::new();
        for value in ["1", "2", "3"] {
            agent.ok(&["put", "/x", value]);
            last_day = agent.json(&["seal", "--json"])["sealed"].as_str().unwrap().replace('-', "/");
        }
        let service = patient_service(&agent);
        drive.evict(&format!("{last_day}/index"), Fault::OpenHangs);
        let command = agent.start(arguments);
        eventually("the task to be under way", || (drive.hung() > 0).then_some(()));
        drop(command);
        // By the time that it has answered this, the service has seen the connection end.
        service.get("/v1/openapi.json");
        drive.download();
        let ending = format!("command {call} failed: ");
        eventually(&ending, || service.log().contains(&ending).then_some(()));
        agent.ok(&["status", "--check"]);
        agent.ok(arguments);
    }
}
