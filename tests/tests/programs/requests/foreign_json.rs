//! JSON from elsewhere that uses `$link`, `$file` or `$literal` is refused by name, or taken as it is.

use leaflog::{ErrorKind, ImportOptions, Literal, Store};
use leaflog_tests::programs::World;
use serde_json::{Value, json};

use crate::commands::both_ways;
use crate::http::listen;

/// A document, the key that is to blame, and a pointer to a value beneath that key.
const FOREIGN: [(&str, &str, &str); 6] = [
    (r#"{"$project": {"one": {"$literal": 1}}}"#, "$literal", "/$project/one/$literal"),
    (r#"{"one": {"$literal": {"a": 1}}}"#, "$literal", "/one/$literal/a"),
    (r#"{"next": {"$link": "https://example.org/2"}}"#, "$link", "/next/$link"),
    (r#"{"next": {"$link": "/page/2"}}"#, "$link", "/next/$link"),
    (r#"{"next": {"$link": "$ref"}}"#, "$link", "/next/$link"),
    (r#"{"logo": {"$file": {"name": "logo.png"}}}"#, "$file", "/logo/$file/name"),
];

fn value_at(json: &str, pointer: &str) -> Value {
    serde_json::from_str::<Value>(json).unwrap().pointer(pointer).unwrap().clone()
}

#[test]
fn an_import_of_foreign_json_names_the_key_and_takes_it_as_it_is_on_request() {
    both_ways(|_, agent| {
        for (json, key, pointer) in FOREIGN {
            let refused = agent.run_with(&["import", "/doc", "-"], json);
            let names = |part: &&str| refused.stderr.contains(part);
            assert!(refused.code == 1 && ["line 1", key, "--literal"].iter().all(names), "{refused:?}");
            agent.fails(&["get", "/doc"], 3, "/doc");

            assert_eq!(agent.run_with(&["import", "/doc", "-", "--literal"], json).code, 0);
            assert_eq!(agent.json(&["get", &format!("/doc{pointer}")]), value_at(json, pointer));
            // What `get` prints needs no option.
            agent.ok(&["put", "/copy", &agent.ok(&["get", "/doc"])]);
            assert_eq!(agent.json(&["get", &format!("/copy{pointer}")]), value_at(json, pointer));
            agent.ok(&["rm", "/doc"]);
        }
    });
}

#[test]
fn no_write_drops_a_foreign_key_in_silence() {
    let world = World::new();
    let agent = world.machine("a");
    let service = listen(&agent);
    for (json, key, pointer) in FOREIGN {
        let line = format!(r#"{{"op": "put", "path": "/doc", "value": {json}}}"#);
        let check_and_remove = |path: &str| {
            assert_eq!(agent.json(&["get", &format!("{path}{pointer}")]), value_at(json, pointer));
            agent.ok(&["rm", "/doc"]);
        };
        for command in ["put", "patch", "add"] {
            agent.fails(&[command, "/doc", json], 1, key);
            let added = agent.ok(&[command, "/doc", json, "--literal"]);
            check_and_remove(added.lines().next().unwrap_or("/doc"));
        }
        assert!(agent.run_with(&["batch"], &line).stderr.contains(key));
        assert_eq!(agent.run_with(&["batch", "--literal"], &line).code, 0);
        check_and_remove("/doc");
        for (method, path, body) in [("PUT", "/v1/data/doc", json), ("POST", "/v1/batch", &line)] {
            let refused = service.request(method, path, &[], body);
            assert!(refused.status >= 400 && refused.text().contains(key), "{}", refused.text());
            assert_eq!(service.request(method, &format!("{path}?literal"), &[], body).status, 200);
            check_and_remove("/doc");
        }
    }
}

#[test]
fn the_library_takes_foreign_json_as_it_is_whatever_its_size() {
    let world = World::new();
    let store = Store::open(world.folder(), world.path("app")).unwrap();
    let mut literal = ImportOptions::default();
    literal.literal = true;
    // The second is too long to be read whole.
    for padding in [1, 70_000] {
        let document = json!({"$literal": {"pad": "x".repeat(padding), "to": {"$link": "b"}}});
        let text = document.to_string();
        let refused = store.import("/imported", text.as_bytes(), &ImportOptions::default()).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Invalid);
        store.import("/imported", text.as_bytes(), &literal).unwrap();
        assert_eq!(store.import("/imported", text.as_bytes(), &literal).unwrap().records, 0);
        assert_eq!(store.put("/imported", &Literal(&document)).unwrap().records, 0);
        assert_eq!(store.get::<String>("/imported/$literal/to/$link").unwrap().as_deref(), Some("b"));
    }
    literal.key = Some("id".into());
    store.import("/rows", &br#"{"id": 1, "n": {"$literal": 2}}"#[..], &literal).unwrap();
    assert_eq!(store.get::<u8>("/rows/1/n/$literal").unwrap(), Some(2));
}

#[test]
fn a_file_with_a_field_of_its_own_is_refused() {
    let world = World::new();
    let store = Store::open(world.folder(), world.path("app")).unwrap();
    store.put_file("/file", &b"bytes"[..]).unwrap();
    let mut file: Value = store.get("/file").unwrap().unwrap();
    store.put("/copy", &file).unwrap();
    file["$file"]["caption"] = json!("would be dropped");
    assert!(store.put("/copy", &file).unwrap_err().to_string().contains("\"caption\""));
}

#[test]
fn a_new_file_inside_an_array_is_refused_since_its_bytes_would_be_collected() {
    let world = World::new();
    let store = Store::open(world.folder(), world.path("app")).unwrap();
    let file = store.create_file().unwrap().finish().unwrap();
    let refused = store.put("/mail", &json!({"attachments": [{"file": &file}]})).unwrap_err();
    assert!(refused.to_string().contains("inside an array"), "{refused}");
    store.put("/mail", &json!({"attachments": {"0": &file}, "data": [{"$file": {"name": "a"}}]})).unwrap();
}
