//! A path is a JSON Pointer, so a read reaches into an array. A write does not, and says so.

use std::time::Duration;

use leaflog::{Batch, ErrorKind, Event, Store};
use leaflog_tests::programs::World;
use serde_json::{Value, json};

use crate::commands::both_ways;
use crate::http::listen;

/// With enough padding, the array is kept in the object store.
fn list(padding: usize) -> Value {
    json!(["oak", {"name": "elm", "a/b": [null, 7], "": 0}, "x".repeat(padding)])
}

#[test]
fn every_command_that_reads_reaches_into_an_array_of_any_size() {
    both_ways(|_, agent| {
        for padding in [1, 70_000] {
            let document = json!({"list": list(padding)});
            assert_eq!(agent.run_with(&["put", "/doc", "-"], document.to_string()).code, 0);
            let version = agent.json(&["history", "/doc/list", "--json"])[0]["version"].clone();
            for source in [&[][..], &["--no-cache"], &["--at", version.as_str().unwrap()]] {
                for pointer in ["/list/0", "/list/1", "/list/1/a~1b/0", "/list/1/a~1b/1", "/list/2"] {
                    let found = agent.json(&[&["get", &format!("/doc{pointer}")], source].concat());
                    assert_eq!(Some(&found), document.pointer(pointer), "{pointer} {source:?}");
                }
            }
            for absent in ["3", "-", "-1", "00", "+0", "name", "0/0", "1/none", "99999999999999999999"] {
                agent.fails(&["get", &format!("/doc/list/{absent}")], 3, "nothing is at");
            }
            assert_eq!(agent.ok(&["get", "/doc/list/1/name", "--raw"]), "elm\n");
            assert_eq!(agent.ok(&["get", "/doc/list/1/~2"]), "0\n");
            agent.ok(&["put", "/copy", &agent.ok(&["get", "/doc/list/1"])]);
            assert_eq!(agent.ok(&["get", "/doc/list/1", "--etag"]), agent.ok(&["get", "/copy", "--etag"]));
        }
        agent.ok(&["put", "/rows", r#"{"a": {"tags": [2]}, "b": {"tags": [1]}, "c": {"tags": []}}"#]);
        assert_eq!(agent.ok(&["ls", "/rows", "--where", "/tags/0=1"]), "b\n");
        assert_eq!(agent.ok(&["ls", "/rows", "--order-by", "/tags/0"]), "b\na\nc\n");
    });
}

#[test]
fn a_write_beneath_an_array_is_refused() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["put", "/list", &list(1).to_string()]);
    for write in [
        &["put", "/list/0", "1"][..],
        &["put", "/list/-", "1"],
        &["patch", "/list/1", "{}"],
        &["add", "/list", "{}"],
        &["rm", "/list/0"],
        &["rm", "/list/9"],
    ] {
        agent.fails(write, 1, "an array is one value");
    }
    agent.fails(&["ls", "/list/1"], 1, "part of an array");
    let service = listen(&agent);
    let element = service.get("/v1/data/list/1/name");
    assert_eq!(element.json(), "elm");
    let tag = [("If-Match", element.header("etag").unwrap())];
    assert_eq!(service.request("DELETE", "/v1/data/list/1/name", &tag, "").status, 409);
    assert_eq!(service.get("/v1/data/list/3").status, 404);
    assert_eq!(service.get("/v1/data/list").json(), list(1));
}

#[test]
fn conditions_and_watches_reach_into_an_array() {
    let world = World::new();
    let store = Store::open(world.folder(), world.path("app")).unwrap();
    store.put("/list", &list(1)).unwrap();
    assert_eq!(store.get::<u8>("/list/1/a~1b/1").unwrap(), Some(7));

    let mut holds = Batch::new();
    holds.test("/list/1", &list(1)[1]).unwrap().if_absent("/list/3").unwrap();
    holds.if_match("/list/0", &store.snapshot().etag("/list/0").unwrap()).unwrap();
    store.commit(holds).unwrap();
    let kind_of = |batch: &mut Batch| store.commit(batch.clone()).unwrap_err().kind();
    assert_eq!(kind_of(Batch::new().if_absent("/list/0").unwrap()), ErrorKind::Condition);
    assert_eq!(kind_of(Batch::new().test("/list/0", "ash").unwrap()), ErrorKind::Condition);

    let mut watch = store.subscribe("/list/0", None).unwrap();
    let mut next = || -> Value {
        let event: Event = watch.next_timeout(Duration::ZERO).unwrap().unwrap();
        serde_json::to_value(event).unwrap()
    };
    assert_eq!(next()["value"], "oak");
    store.put("/list", &["ash", &"x".repeat(70_000)]).unwrap();
    assert_eq!(next()["changes"], json!([{"op": "put", "path": "/list/0", "value": "ash"}]));
    store.put("/list", &json!([])).unwrap();
    assert_eq!(next()["changes"], json!([{"op": "rm", "path": "/list/0"}]));
}

#[test]
fn an_element_that_looks_like_a_link_is_copied_as_data() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["put", "/list", r#"[{"$link": "/a"}, {"k": 1, "k": 2}]"#]);
    agent.ok(&["put", "/copy", &agent.ok(&["get", "/list/0"])]);
    assert_eq!(agent.json(&["get", "/copy/$link"]), "/a");
    agent.fails(&["get", "/list/1/k"], 1, "\"k\" twice");
}
