//! Many clients at once: none of them keeps another out.
#![cfg(unix)]

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread;

use leaflog_tests::programs::{Lines, PATIENCE, Process, Service, World, eventually};
use serde_json::{Value, json};

use crate::http::listen;
use crate::http_limits::{head, send, status};

/// How many watchers a listener takes under `ulimit -n 1024`.
const WATCHERS_WITH_1024_DESCRIPTORS: usize = 149;

/// Lets this process open as many files as it may.
fn allow_many_connections() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both pointers are to one initialised `rlimit`, which outlives the calls.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(10_240));
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
    }
}

pub fn on_socket(service: &Service, bytes: &[u8]) -> UnixStream {
    let mut socket = UnixStream::connect(service.socket()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(bytes).unwrap();
    socket
}

/// Makes calls as a command would, without the cost of a process, and reads nothing.
pub fn calling_command(service: &Service, calls: &[(&str, Value)]) -> UnixStream {
    let mut bytes = b"POST /command HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: leaflog\r\n\r\n".to_vec();
    for (name, arguments) in calls {
        for (tag, text) in [(0, *name), (1, &arguments.to_string())] {
            bytes.extend([&[tag][..], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat());
        }
    }
    on_socket(service, &bytes)
}

/// Says what `agent watch` would.
pub fn watching_command(service: &Service, path: &str) -> UnixStream {
    let arguments = json!({"subject": {"path": path, "require_complete": false}, "first": true});
    calling_command(service, &[("watch", arguments)])
}

/// Reads lines until one has `wanted` in it.
#[track_caller]
pub fn read_until(from: &mut impl BufRead, wanted: &str) {
    let mut lines = from.split(b'\n');
    assert!(
        lines.any(|line| String::from_utf8_lossy(&line.unwrap()).contains(wanted)),
        "it ended without {wanted}"
    );
}

#[test]
fn a_thousand_watchers_on_each_listener_get_each_change_and_keep_nobody_out() {
    allow_many_connections();
    let world = World::new();
    // This is the soft limit that launchd gives.
    let agent = world.machine("a").after_shell("ulimit -S -n 256");
    let mut service = listen(&agent);
    let request = format!("{}\r\n", head(&service, "GET /v1/watch/w"));
    let mut watchers: Vec<BufReader<Box<dyn Read>>> = Vec::new();
    for _ in 0..1000 {
        watchers.push(BufReader::new(Box::new(send(&service, &request))));
        watchers.push(BufReader::new(Box::new(watching_command(&service, "/w"))));
    }
    watchers.iter_mut().for_each(|watcher| read_until(watcher, r#"{"event":"snapshot""#));

    assert_eq!(agent.json(&["status", "--json"])["complete"], true);
    agent.ok(&["put", "/w", r#""by a command""#]);
    assert_eq!(service.request("PUT", "/v1/data/w", &[], r#""over HTTP""#).status, 200);
    for watcher in &mut watchers {
        read_until(watcher, "by a command");
        read_until(watcher, "over HTTP");
    }
    assert_eq!(service.process.stop(), 0);
}

#[test]
fn watchers_beyond_the_limit_are_told_so_and_leave_room_for_everything_else() {
    allow_many_connections();
    let world = World::new();
    let agent = world.machine("a").after_shell("ulimit -n 1024");
    let service = listen(&agent);
    let request = format!("{}\r\n", head(&service, "GET /v1/watch"));
    let mut over_http: Vec<_> =
        (0..WATCHERS_WITH_1024_DESCRIPTORS).map(|_| send(&service, &request)).collect();
    let mut over_socket: Vec<_> =
        (0..WATCHERS_WITH_1024_DESCRIPTORS).map(|_| on_socket(&service, request.as_bytes())).collect();
    assert!(over_http.iter().map(status).chain(over_socket.iter().map(status)).all(|status| status == 200));

    for route in ["/v1/watch", "/v1/pulse", "/v1/wait?copies=1"] {
        assert_eq!(service.get(route).json()["kind"], "busy", "{route}");
    }
    let mut late = agent.start(&["watch", "/x"]);
    agent.ok(&["put", "/x", "1"]);
    agent.ok(&["wait"]);
    assert_eq!((service.get("/v1/data/x").json(), service.get("/v1/wait").status), (json!(1), 200));

    over_socket.pop();
    assert_eq!(late.lines().event()["value"], 1);
    over_http.pop();
    eventually("room", || (status(send(&service, &request)) == 200).then_some(()));
}

#[test]
fn a_watch_that_has_to_wait_for_room_keeps_its_cursor() {
    /// How many watchers a listener takes under `ulimit -n 512`.
    const WATCHERS: usize = 14;
    let world = World::new();
    let agent = world.machine("a").after_shell("ulimit -n 512");
    let service = listen(&agent);
    let snapshot = service.events("/v1/watch/x", &[]).event();
    agent.ok(&["put", "/x", "1"]);
    let mut crowd: Vec<_> =
        (0..WATCHERS).map(|_| on_socket(&service, b"GET /v1/watch HTTP/1.1\r\n\r\n")).collect();
    assert!(crowd.iter().all(|watcher| status(watcher) == 200));

    let arguments = ["watch", "/x", "--since", snapshot["cursor"].as_str().unwrap()];
    let mut late =
        Process::start(agent.command().args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()));
    let warnings = Lines::of(late.child.stderr.take().unwrap());
    assert!(warnings.line().unwrap().contains("waiting for room"));
    crowd.pop();
    let event = late.lines().event();
    assert_eq!(event["changes"][0]["value"], 1, "{event}");
}

#[test]
fn idle_and_half_sent_requests_make_way_and_watchers_keep_their_seats() {
    allow_many_connections();
    let world = World::new();
    let agent = world.machine("a").after_shell("ulimit -n 1024");
    agent.configure("client_timeout = '1h'");
    let service = listen(&agent);
    let events = service.events("/v1/watch/x", &[]);
    let mut command = agent.start(&["watch", "/x"]);
    let lines = command.lines();
    assert_eq!([&events.event()["event"], &lines.event()["event"]], ["snapshot"; 2]);

    let upload = |route| format!("{}Content-Length: 9\r\n\r\n1", head(&service, route));
    let starts = [String::new(), "GET /v1/sta".into(), upload("PUT /v1/data/j"), upload("PUT /v1/files/f")];
    let starts = starts.iter().cycle().take(400);
    let _silent: Vec<_> =
        starts.map(|start| (send(&service, start), on_socket(&service, start.as_bytes()))).collect();

    agent.ok(&["put", "/x", "1"]);
    assert_eq!(service.get("/v1/data").json(), json!({"x": 1}));
    assert_eq!([&events.event()["event"], &lines.event()["event"]], ["change"; 2]);
}

#[test]
fn many_waits_hold_up_nobody_and_all_end() {
    allow_many_connections();
    let world = World::new();
    let agent = world.machine("a");
    let peer = world.machine("b");
    let service = listen(&agent);
    agent.ok(&["put", "/x", "1"]);
    let request = format!("{}\r\n", head(&service, "GET /v1/wait?peer=b"));
    let waits: Vec<_> = (0..300).map(|_| send(&service, &request)).collect();
    agent.ok(&["put", "/x", "2"]);
    assert_eq!(service.get("/v1/data/x").json(), 2);
    peer.ok(&["sync"]);
    assert!(waits.iter().all(|wait| status(wait) == 200));
}

#[test]
fn a_crowd_that_asks_for_history_stays_within_1024_descriptors() {
    let world = World::new();
    let agent = world.machine("a").after_shell("ulimit -n 1024");
    let service = listen(&agent);
    for day in 0..30 {
        service.request("PUT", "/v1/data/x", &[], day.to_string());
        agent.ok(&["seal"]);
    }
    let request = format!("{}Connection: close\r\n\r\n", head(&service, "GET /v1/history/x"));
    thread::scope(|scope| {
        for _ in 0..20 {
            scope
                .spawn(|| assert_eq!(agent.json(&["history", "/x", "--json"]).as_array().unwrap().len(), 30));
        }
        for mut asked in (0..100).map(|_| send(&service, &request)).collect::<Vec<_>>() {
            let mut answer = String::new();
            asked.read_to_string(&mut answer).unwrap();
            assert_eq!(answer.matches(r#""op":"put""#).count(), 30, "{answer}");
        }
    });
    assert_eq!(agent.json(&["status", "--json"])["complete"], true);
}
