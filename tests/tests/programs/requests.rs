//! A request or a command that is not understood is refused, and writes nothing.

mod foreign_json;

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use leaflog_tests::programs::{Service, World, files_in, finish};
use serde_json::json;

use crate::commands::{both_ways, machine_with_a_late_file};
use crate::http::listen;

const JSON_PATCH: &str = r#"[{"op": "replace", "path": "/a", "value": 2}]"#;
const WRITES: [(&str, &str, &str); 5] = [
    ("PUT", "/v1/data/doc", r#"{"b": 2}"#),
    ("PATCH", "/v1/data/doc", r#"{"b": 2}"#),
    ("POST", "/v1/data/doc", r#"{"b": 2}"#),
    ("POST", "/v1/batch", r#"{"op": "rm", "path": "/doc"}"#),
    ("PUT", "/v1/files/doc/a", "bytes"),
];

/// Runs `test` against a service, and checks that it has written nothing.
fn writes_nothing(test: impl FnOnce(&Service)) {
    let world = World::new();
    let service = listen(&world.machine("a"));
    service.request("PUT", "/v1/data/doc", &[], r#"{"a": 1}"#);
    test(&service);
    assert_eq!(service.get("/v1/data").json(), json!({"doc": {"a": 1}}));
}

#[track_caller]
fn assert_refused(
    service: &Service,
    (method, path, body): (&str, &str, &str),
    headers: &[(&str, &str)],
    status: u16,
    cause: &str,
) {
    let response = service.request(method, path, headers, body);
    let detail = response.text();
    assert!(response.status == status && detail.contains(cause), "{method} {path} {headers:?}: {detail}");
}

/// Sends a request as it is written, over the private socket.
fn send_raw(service: &Service, start: &str, rest: &str) -> String {
    let mut socket = UnixStream::connect(service.socket()).unwrap();
    socket
        .write_all(format!("{start} HTTP/1.1\r\nHost: any\r\nConnection: close\r\n{rest}").as_bytes())
        .unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_json_patch_is_refused_whatever_its_stated_type() {
    writes_nothing(|service| {
        let stated = [("Content-Type", "Application/JSON-Patch+json; charset=utf-8")];
        let response = service.request("PATCH", "/v1/data/doc", &stated, JSON_PATCH);
        assert_eq!((response.status, &response.json()["kind"]), (415, &json!("unsupported")));
        assert_eq!(response.header("accept-patch"), Some("application/merge-patch+json"));
        assert_refused(service, ("PUT", "/v1/data/doc", JSON_PATCH), &stated, 415, "json-patch");
        assert_refused(service, ("POST", "/v1/batch", JSON_PATCH), &stated, 415, "json-patch");
        assert_refused(service, ("PATCH", "/v1/data/doc", JSON_PATCH), &[], 400, "RFC 6902");
    });
    let world = World::new();
    let agent = world.machine("a");
    agent.fails(&["patch", "/doc", JSON_PATCH], 1, "RFC 6902");
    agent.ok(&["put", "/doc", JSON_PATCH]);
    agent.ok(&["patch", "/doc", r#"[{"path": "/a"}]"#]);
}

#[test]
fn an_encoded_body_is_refused_on_every_route() {
    writes_nothing(|service| {
        for write in WRITES {
            assert_refused(service, write, &[("Content-Encoding", "gzip")], 415, "Content-Encoding: gzip");
        }
        let large = "x".repeat(8 << 20);
        assert_refused(service, ("PUT", "/v1/files/large", &large), &[("Content-Encoding", "br")], 415, "br");
        let coded = "Transfer-Encoding: gzip, chunked\r\n\r\n1\r\n7\r\n0\r\n\r\n";
        let response = send_raw(service, "PUT /v1/files/coded", coded);
        assert!(response.starts_with("HTTP/1.1 501"), "{response}");
    });
}

#[test]
fn a_body_of_another_type_or_charset_is_refused() {
    writes_nothing(|service| {
        for write in WRITES {
            assert_refused(
                service,
                write,
                &[("Content-Type", "multipart/form-data; boundary=x")],
                415,
                "form",
            );
        }
        for write in &WRITES[..4] {
            assert_refused(service, *write, &[("Content-Type", "application/yaml")], 415, "yaml");
            assert_refused(service, *write, &[("Content-Type", "text/plain; charset=UTF-16")], 415, "utf-16");
        }
        assert_refused(service, WRITES[0], &[("Content-Type", "application/merge-patch+json")], 415, "patch");
        let latin = [("Content-Type", "application/json; charset=iso-8859-1")];
        assert_refused(service, ("PUT", "/v1/data/doc", "\"é\""), &latin, 415, "iso-8859-1");
    });
}

#[test]
fn the_types_that_clients_send_unasked_are_read_as_json() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    for media_type in [
        "application/x-www-form-urlencoded",
        "text/plain;charset=UTF-8",
        "text/plain; charset=ISO-8859-1",
        "application/json; charset=\"utf-8\"",
    ] {
        for (method, path, body) in WRITES {
            let headers = [("Content-Type", media_type), ("Content-Encoding", "identity")];
            let response = service.request(method, path, &headers, body);
            assert!(response.status < 300, "{method} {path} as {media_type}: {}", response.text());
        }
    }
    let response = send_raw(&service, "DELETE /v1/data/doc", "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n");
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
}

#[test]
fn a_header_or_a_body_that_a_route_would_ignore_is_refused() {
    writes_nothing(|service| {
        for write in WRITES.into_iter().chain([("DELETE", "/v1/data/doc", "")]) {
            for header in [
                ("Content-Range", "bytes 0-7/100"),
                ("Range", "bytes=0-1"),
                ("If-Unmodified-Since", "Sat, 01 Jan 2000 00:00:00 GMT"),
                ("X-HTTP-Method-Override", "GET"),
                ("Idempotency-Key", "\"\""),
            ] {
                assert_refused(service, write, &[header], 400, header.0);
            }
        }
        assert_refused(service, WRITES[3], &[("If-None-Match", "*")], 400, "`test` operation");
        assert_refused(service, ("GET", "/v1/list/doc", ""), &[("If-Match", "\"tag\"")], 400, "If-Match");
        for start in ["DELETE /v1/data/doc", "GET /v1/list/doc"] {
            let response = send_raw(service, start, "Content-Length: 5\r\n\r\n[\"a\"]");
            assert!(response.starts_with("HTTP/1.1 400") && response.contains("no body"), "{response}");
        }
    });
}

#[test]
fn parameters_that_clash_or_would_be_misread_are_refused() {
    writes_nothing(|service| {
        for (path, cause) in [
            ("/v1/data/doc?at=1s&no_cache", "no_cache"),
            ("/v1/list/doc?count&values", "values"),
            ("/v1/list/doc?limit=1&limit=2", "more than once"),
            ("/v1/list/doc?prefix=%ff", "UTF-8"),
            ("/metrics?name=complete", "name"),
            ("/v1/openapi.json?format=yaml", "format"),
        ] {
            assert_refused(service, ("GET", path, ""), &[], 400, cause);
        }
        assert_refused(service, ("DELETE", "/v1/data/doc?literal", ""), &[], 400, "literal");
        assert_refused(service, ("PUT", "/v1/data/doc", r#"{"a": 2, "a": 3}"#), &[], 400, "twice");
    });
}

#[test]
fn the_retry_of_a_conditional_write_or_of_a_file_gets_its_first_answer() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    service.request("PUT", "/v1/data/n", &[], "0");
    let tags = format!("\"other\", {}", service.get("/v1/data/n").header("etag").unwrap());
    for (path, condition) in [
        ("/v1/data/n", ("If-Match", tags.as_str())),
        ("/v1/data/n", ("If-Match", "*")),
        ("/v1/files/f", ("If-None-Match", "*")),
        ("/v1/files/f", ("If-Match", "*")),
    ] {
        let key = format!("{path} {}", condition.1.len() + condition.0.len());
        let write = || service.request("PUT", path, &[condition, ("Idempotency-Key", &key)], "1");
        let first = write();
        assert_eq!(first.status, 200, "{}", first.text());
        service.request("PUT", path, &[], "2");
        assert_eq!(write().json(), first.json());
        assert_eq!(service.get(path).json(), 2);
    }
}

#[test]
fn options_that_name_two_stores_are_refused() {
    let world = World::new();
    let agent = world.machine("a");
    let (first, second) = (world.folder(), world.path("second"));
    fs::create_dir(&second).unwrap();
    let (first, second) = (first.to_str().unwrap(), second.to_str().unwrap());
    agent.fails(&["init", second, "--folder", first], 1, "--folder names another");
    agent.fails(&["init", second, "--store", "work"], 1, "--alias work");
    agent.ok(&["init", second, "--folder", second, "--alias", "work"]);
    agent.fails(&["run", first, "--store", "work"], 1, "--store work does not name");

    let put = |folder: &str| {
        let mut command = agent.command();
        finish(
            command.env("LEAFLOG_STORE", "work").env("LEAFLOG_FOLDER", folder).args(["put", "/x", "1"]),
            b"",
        )
    };
    assert!(put(first).stderr.contains("LEAFLOG_STORE and LEAFLOG_FOLDER name different stores"));
    assert_ne!(agent.run(&["--store", "work", "put", "/x", "1", "--folder", first]).code, 0);
    agent.fails(&["get", "/x", "--store", "work"], 3, "/x");
    assert_eq!(put(second).code, 0);
}

#[test]
fn a_write_that_requires_a_complete_store_is_not_made_without_one() {
    let world = World::new();
    let agent = machine_with_a_late_file(&world);
    agent.fails(&["put", "/late", "2", "--if-absent", "--require-complete"], 4, "not complete");
    agent.fails(&["status", "--require-complete"], 4, "not complete");
    agent.fails(&["get", "/late"], 4, "on their way");
    both_ways(|_, agent| drop(agent.ok(&["put", "/x", "1", "--require-complete"])));
}

#[test]
fn an_empty_json_patch_is_refused_unless_it_is_stated_to_be_a_merge_patch() {
    writes_nothing(|service| {
        assert_refused(service, ("PATCH", "/v1/data/doc", "[ ]\n"), &[], 400, "use put");
    });
    let world = World::new();
    let agent = world.machine("a");
    agent.fails(&["patch", "/doc", "[]"], 1, "use put");
    let service = listen(&agent);
    let stated = [("Content-Type", "application/merge-patch+json")];
    assert_eq!(service.request("PATCH", "/v1/data/doc", &stated, "[]").status, 200);
    assert_eq!(service.get("/v1/data/doc").json(), json!([]));
}

#[test]
fn a_refused_upload_gets_its_answer_however_large_it_is() {
    writes_nothing(|service| {
        let rest = format!("Content-Length: {}\r\n\r\n{}", 30 << 20, "x".repeat(30 << 20));
        let response = send_raw(service, "PUT /v1/files/large?unknown", &rest);
        assert!(response.starts_with("HTTP/1.1 400"), "{response}");
        let response = send_raw(service, "PUT /v1/files/large", &format!("If-Match: *\r\n{rest}"));
        assert!(response.starts_with("HTTP/1.1 412"), "{response}");
    });
}

#[test]
fn a_command_refuses_a_service_of_release_1() {
    let world = World::new();
    let agent = world.machine("a");
    let service = listen(&agent);
    let files = files_in(&agent.home.join("state"));
    let file = files.iter().find(|file| file.ends_with("service.json")).unwrap();
    let mut announcement: serde_json::Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    announcement.as_object_mut().unwrap().remove("revision").unwrap();
    fs::write(file, announcement.to_string()).unwrap();
    agent.fails(&["put", "/doc", "--literal", r#"{"$link": 1}"#], 1, "restart the service");
    assert_eq!(service.get("/v1/data/doc").status, 404);
}
