//! The routes of the HTTP API.

#[cfg(unix)]
use std::io::{Read, Write};
#[cfg(unix)]
use std::os::unix::net::UnixStream;

use leaflog_tests::programs::{Agent, Response, STOPPED, Service, World, deliver};
use serde_json::{Value, json};

use crate::commands::{is_log, machine_with_a_late_file};

pub fn listen(agent: &Agent) -> Service {
    agent.serve(&["--http", "127.0.0.1:0"])
}

#[track_caller]
fn assert_problem(response: &Response, status: u16, kind: &str) {
    assert_eq!((response.status, &response.json()["kind"]), (status, &json!(kind)), "{}", response.text());
    assert_eq!(response.header("content-type"), Some("application/problem+json"));
    assert!(response.json()["detail"].is_string());
}

#[test]
fn data_is_put_patched_read_listed_and_deleted() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    let put = service.request("PUT", "/v1/data/t", &[], r#"{"a b": {"n": 1.50}, "c/d": {"n": 2}, "%41": 3}"#);
    assert_eq!(service.get("/v1/data/t/a%20b/n").text(), "1.50\n");
    assert_eq!(service.get("/v1/data/t/c~1d/").json(), json!({"n": 2}));
    assert_eq!(service.get("/v1/data/t/%2541").json(), 3, "a path is decoded only once");
    assert_eq!(service.request("PATCH", "/v1/data/t", &[], r#"{"%41": null}"#).status, 200);
    assert_eq!(service.get("/v1/list/t?reverse&limit=1").json(), json!([{"key": "c/d", "path": "/t/c~1d"}]));
    assert_eq!(service.get("/v1/list/t?where=n%3D2&values=true").json()[0]["value"], json!({"n": 2}));
    assert_eq!(service.get("/v1/list/t?count=true").json(), 2);
    assert_eq!(service.get("/v1/list/t?prefix=z").json(), json!([]));
    assert_eq!(service.request("DELETE", "/v1/data/t/a%20b", &[], "").status, 200);
    for root in ["/v1/data", "/v1/data/", "/v1/data?no_cache=true"] {
        assert_eq!(service.get(root).json(), json!({"t": {"c/d": {"n": 2}}}));
    }
    assert_eq!(service.get("/v1/data").header("leaflog-complete"), Some("true"));

    let version = put.json()["version"].as_str().unwrap().to_owned();
    assert_eq!(service.get(&format!("/v1/data/t/%2541?at={version}")).json(), 3);
    assert!(
        service.get("/v1/history/t/%2541").json().as_array().unwrap().iter().any(|old| old["value"] == 3)
    );
    assert_eq!(service.request("POST", &format!("/v1/restore/t?at={version}"), &[], "").json(), json!([]));
    assert_eq!(service.get("/v1/list/t?count").json(), 3);
    assert_eq!(service.request("DELETE", "/v1/data?force=true", &[], "").status, 200);
    assert_eq!(service.get("/v1/data").json(), json!({}));
}

#[test]
fn errors_are_problem_details() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    service.request("PUT", "/v1/data/value", &[], "1");
    for (method, path, body, status, kind) in [
        ("GET", "/v1/data/nothing", "", 404, "not-found"),
        ("GET", "/v1/list/nothing", "", 404, "not-found"),
        ("GET", "/v1/data/a//b", "", 400, "invalid"),
        ("GET", "/v1/watch/a//b", "", 400, "invalid"),
        ("GET", "/v1/data/%ff", "", 400, "invalid"),
        ("GET", "/v1/list?limt=5", "", 400, "invalid"),
        ("GET", "/v1/list?limit=many", "", 400, "invalid"),
        ("PUT", "/v1/data/x", "{", 400, "invalid"),
        ("PUT", "/v1/data/value/below", "1", 409, "refused"),
        ("POST", "/v1/restore/x", "", 400, "invalid"),
        ("GET", "/v2", "", 404, "no-route"),
        ("POST", "/command", "", 404, "no-route"),
        ("DELETE", "/v1/status", "", 405, "no-route"),
    ] {
        println!("{method} {path}");
        assert_problem(&service.request(method, path, &[], body), status, kind);
    }
    assert!(service.request("DELETE", "/v1/data", &[], "").status >= 400);
    assert_eq!(service.get("/v1/data").json(), json!({"value": 1}));
}

#[test]
fn tags_make_reads_and_writes_conditional() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    let put = |condition: (&str, &str), body: &str| service.request("PUT", "/v1/data/n", &[condition], body);
    assert_problem(&put(("If-Match", "*"), "0"), 412, "condition");
    assert_eq!(put(("If-None-Match", "*"), "1").status, 200);
    assert_problem(&put(("If-None-Match", "*"), "2"), 412, "condition");
    let tag = service.get("/v1/data/n").header("etag").unwrap().to_owned();
    assert_eq!(service.request("GET", "/v1/data/n", &[("If-None-Match", &tag)], "").status, 304);
    assert_eq!(put(("If-Match", &format!("\"other\", {tag}")), "3").status, 200);
    assert_problem(&put(("If-Match", &tag), "4"), 412, "condition");
    assert_problem(&service.request("DELETE", "/v1/data/n", &[("If-Match", &tag)], ""), 412, "condition");
    assert_eq!(service.request("GET", "/v1/data/n", &[("If-None-Match", &tag)], "").json(), 3);
}

#[test]
fn racing_conditional_writers_lose_no_increment() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    service.request("PUT", "/v1/data/n", &[], "0");
    let increment = || {
        let read = service.get("/v1/data/n");
        let next = (read.json().as_u64().unwrap() + 1).to_string();
        service.request("PUT", "/v1/data/n", &[("If-Match", read.header("etag").unwrap())], next).status
            == 200
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|_| while !increment() {}));
        }
    });
    assert_eq!(service.get("/v1/data/n").json(), 40);
}

#[test]
fn a_repeated_idempotency_key_adds_once_even_across_a_restart() {
    let world = World::new();
    let agent = world.machine("a");
    let add =
        |service: &Service| service.request("POST", "/v1/data/my%20lists", &[("Idempotency-Key", "k")], "{}");
    let service = listen(&agent);
    let added = add(&service);
    let list = added.json()["path"].as_str().unwrap().replace(' ', "%20");
    assert_eq!((added.status, added.header("location")), (201, Some(&*format!("/v1/data{list}"))));
    assert_eq!(add(&service).json()["path"], added.json()["path"]);
    drop(service);
    let service = listen(&agent);
    assert_eq!(add(&service).json()["path"], added.json()["path"]);
    assert_eq!(service.get("/v1/list/my%20lists?count").json(), 1);

    let lines = r#"{"op": "add", "path": "/tasks", "value": {}}
                   {"op": "put", "path": "/latest", "value": {"$link": "$0"}}"#;
    let batch =
        || service.request("POST", "/v1/batch", &[("Idempotency-Key", "b")], lines).json()["added"].clone();
    let task = batch();
    assert_eq!(batch(), task);
    assert_eq!(service.get(&format!("/v1/refs{}", task[0].as_str().unwrap())).json(), json!(["/latest"]));
    assert_eq!(service.request("POST", &format!("/v1/data/tasks?owner={list}"), &[], "{}").status, 201);
    service.request("DELETE", &format!("/v1/data{list}"), &[], "");
    assert_eq!(service.get("/v1/list/tasks?count").json(), 1);
}

#[test]
fn pending_is_503_until_wait_returns() {
    let world = World::new();
    let service = listen(&machine_with_a_late_file(&world));
    for path in ["/v1/data/late", "/v1/data?require_complete", "/v1/wait?timeout=0.05"] {
        let response = service.get(path);
        assert_problem(&response, 503, "pending");
        assert!(response.header("retry-after").is_some());
    }
    assert_eq!(service.get("/v1/data").header("leaflog-complete"), Some("false"));
    assert!(service.get("/v1/calendar").text().contains("pending"));
    assert!(service.get("/metrics").text().contains("\nleaflog_complete 0\n"));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| service.get("/v1/wait").status);
        deliver(&world.path("late"), &world.folder(), is_log);
        assert_eq!(waiting.join().unwrap(), 200);
    });
    assert_eq!(service.get("/v1/data/late").json(), 1);
    assert_eq!(service.get("/v1/status").json()["complete"], true);
    assert_eq!(service.get("/v1/conflicts").json(), json!([]));
}

#[test]
fn events_reach_another_service_and_resume_after_a_restart() {
    let world = World::new();
    let (a, b) = (world.machine("a"), world.machine("b"));
    let (writer, mut reader) = (listen(&a), listen(&b));
    let (events, pulses) = (reader.events("/v1/watch/w", &[]), reader.events("/v1/pulse", &[]));
    assert_eq!((events.event()["event"].as_str(), pulses.event()), (Some("snapshot"), json!({})));
    writer.request("PUT", "/v1/data/w", &[], "[1,\n\"a\\nb\"]");
    let change = events.event();
    assert_eq!(change["changes"], json!([{"op": "put", "path": "/w", "value": [1, "a\nb"]}]));
    assert_eq!(pulses.event(), json!({}));
    assert_eq!(writer.get("/v1/wait?peer=b").json()["holders"][0]["name"], "b");
    assert_eq!(reader.process.stop(), STOPPED);
    while events.line().is_some() {}

    let reader = listen(&b);
    let resumed = reader.events("/v1/watch/w", &[("Last-Event-ID", change["cursor"].as_str().unwrap())]);
    writer.request("DELETE", "/v1/data/w", &[], "");
    assert_eq!(resumed.event()["changes"], json!([{"op": "rm", "path": "/w"}]));
}

#[test]
#[cfg(unix)]
fn the_private_socket_needs_no_token() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["put", "/x", "41"]);
    let service = agent.serve(&[]);
    let (mut socket, mut response) = (UnixStream::connect(service.socket()).unwrap(), String::new());
    socket.write_all(b"GET /v1/data/x HTTP/1.1\r\nHost: any\r\nConnection: close\r\n\r\n").unwrap();
    socket.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 200") && response.ends_with("\r\n\r\n41\n"), "{response}");
}

#[test]
fn every_described_route_takes_its_described_parameters() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["machine", "rename", "say \"hi\""]);
    let service = listen(&agent);
    let description = service.get("/v1/openapi.json").json();
    let resolve = |value: &Value| {
        value["$ref"].as_str().map_or(value, |to| description.pointer(&to[1..]).unwrap()).clone()
    };
    let mut tried = 0;
    for (path, item) in description["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters") {
            let parameters = operation["parameters"].as_array().into_iter().flatten().map(resolve);
            for parameter in parameters.filter(|parameter| parameter["in"] == "query") {
                // With another that is unknown, it is refused before any work is done.
                let (name, example) = (parameter["name"].as_str().unwrap(), &parameter["example"]);
                let value = example.get(0).unwrap_or(example).to_string();
                let url = format!("{}?{name}={}&zzz", path.replace("{path}", "x"), value.trim_matches('"'));
                let body = if ["get", "delete"].contains(&method.as_str()) { "" } else { "{}" };
                let response = service.request(&method.to_uppercase(), &url, &[], body);
                assert!(
                    response.status == 400 && !response.text().contains(&format!("`{name}`")),
                    "{url}: {}",
                    response.text()
                );
                tried += 1;
            }
        }
    }
    assert!(tried > 20);
    let described = description["components"]["schemas"]["Status"]["properties"].as_object().unwrap();
    assert!(described.keys().eq(service.get("/v1/status").json().as_object().unwrap().keys()));
    assert!(service.get("/metrics").text().contains(r#",name="say \"hi\""} 1"#));
}
