//! `import`, through the library and as a command.

use std::fs;

use leaflog::{ErrorKind, ImportFormat, ImportOptions, Store};
use leaflog_tests::programs::{World, fingerprint};
use serde_json::{Map, Value, json};

use crate::{open, text};

fn options(choose: impl FnOnce(&mut ImportOptions)) -> ImportOptions {
    let mut options = ImportOptions::default();
    choose(&mut options);
    options
}

fn by_id() -> ImportOptions {
    options(|it| it.key = Some("id".into()))
}

/// Returns how many records it took.
#[track_caller]
fn import(store: &Store, path: &str, input: impl AsRef<[u8]>, options: &ImportOptions) -> u64 {
    store.import(path, input.as_ref(), options).unwrap().records
}

#[test]
fn rows_read_the_same_however_they_were_saved() {
    let world = World::new();
    let store = open(&world, "store");
    let rows = [r#"{"id":"木/~","n":1.10}"#, r#"{"id":12,"tags":["a","é"]}"#, r#"{"id":"","in":{"x":null}}"#];
    let wanted =
        r#"{"":{"id":"","in":{"x":null}},"12":{"id":12,"tags":["a","é"]},"木/~":{"id":"木/~","n":1.10}}"#;
    let pretty = rows.map(|row| row.replace(',', ",\r\n  ").replace('{', "{\r\n  "));
    let forms = [
        rows.join("\n") + "\n",
        rows.join("\n"),
        rows.join("\r\n") + "\r\n",
        format!("\u{feff}\n\n{}\n \t\n", rows.join("\n\n")),
        format!("\u{feff}{}", rows.join("\n\u{feff}")),
        rows.join("\n").replace('é', r"\u00e9").replace('/', r"\/"),
        format!("[{}]", rows.join(",")),
        format!("\u{feff}[\r\n{}\r\n]\r\n", pretty.join(",\r\n")),
        pretty.join("\r\n"),
    ];
    for (number, form) in forms.iter().enumerate() {
        let path = format!("/{number}");
        assert_eq!(store.import(&path, form.as_bytes(), &by_id()).unwrap().rows, 3, "{form}");
        assert_eq!(text(&store, &path), wanted, "{form}");
    }
}

#[test]
fn a_fault_anywhere_is_named_by_its_line_and_nothing_is_written() {
    let world = World::new();
    let store = open(&world, "store");
    store.flush().unwrap();
    let before = fingerprint(&world.path("store"));
    let deep = format!(r#"{{"id":"z","a":{}1{}}}"#, r#"{"a":"#.repeat(126), "}".repeat(126));
    let long_key = format!(r#"{{"id":"{}"}}"#, "k".repeat(40_000));
    let foreign = open(&world, "other").add("/tasks", &json!({})).unwrap();
    let foreign = json!({"id": "z", "to": {"$link": foreign}}).to_string();
    let faults: [(&[u8], &str); 15] = [
        (br#"{"id": "z", "a": 1,}"#, "not valid JSON"),
        (br#"{"id": "z", "a": NaN}"#, "not valid JSON"),
        (br#"{"id": "z", "a": "cut"#, "cut short"),
        (b"{\"id\": \"caf\xe9\"}", "not UTF-8"),
        (br#"{"name": "z"}"#, r#"no field "id"; it has "name""#),
        (br#"{"id": null}"#, "is null"),
        (br#"{"id": "1"}"#, r#"the key "1" was already used on line 2"#),
        (br#"{"id": "z", "a": 1, "a": 2}"#, r#""a" twice"#),
        (br#""z""#, "must be an object"),
        (br#"{"id": "z", "to": {"$link": "/nowhere"}}"#, "not an entry"),
        (br#"{"id": "z", "a": "cut \ud83c"}"#, "half of a"),
        (b"\x1f\x8b", "at the byte 0x1f"),
        (foreign.as_bytes(), "export and load"),
        (deep.as_bytes(), "128 keys"),
        (long_key.as_bytes(), "32768 bytes"),
    ];
    for (number, (fault, cause)) in faults.into_iter().enumerate() {
        // The first comes after more than a batch of good rows.
        let good = if number == 0 { 9_000 } else { 3 };
        let rows: String = (0..good).map(|id| format!("{{\"id\": {id}}}\n")).collect();
        let error =
            store.import("/rows", &[rows.as_bytes(), fault].concat()[..], &by_id()).unwrap_err().to_string();
        let line = format!("line {}", good + 1);
        assert!(
            [&line, cause, "nothing was written"].iter().all(|part| error.contains(part)),
            "{cause}: {error}"
        );
    }
    store.flush().unwrap();
    assert_eq!((text(&store, "/"), fingerprint(&world.path("store"))), ("{}".into(), before));
}

#[test]
fn select_looks_inside_a_document_or_each_line() {
    let world = World::new();
    let store = open(&world, "store");
    let select = |pointer: &str, key: Option<&str>| {
        options(|it| (it.select, it.key) = (Some(pointer.into()), key.map(String::from)))
    };
    // The second wrapper is too long to be taken whole.
    for (name, padding) in [("short", 1), ("long", 5 << 20)] {
        let reply = json!({"pad": "x".repeat(padding), "data": [{"items": [{"id": 1, "by": {"k": "a"}}]}]});
        import(&store, &format!("/{name}"), reply.to_string(), &select("/data/0/items", Some("/by/k")));
        assert_eq!(store.get::<u8>(&format!("/{name}/a/id")).unwrap(), Some(1));
        let error =
            store.import("/x", reply.to_string().as_bytes(), &select("/date", Some("id"))).unwrap_err();
        assert!(error.to_string().contains("--select finds no"), "{error}");
    }
    import(
        &store,
        "/lines",
        r#"{"key": "a", "doc": {"n": 1}} {"key": "b", "doc": 2}"#,
        &select("/doc", Some("key")),
    );
    assert_eq!(text(&store, "/lines"), r#"{"a":{"n":1},"b":2}"#);
    import(&store, "/one", r#"{"a": {"b": [1, 2]}}"#, &select("/a/b", None));
    assert_eq!(text(&store, "/one"), "[1,2]");
}

#[test]
fn entries_keep_the_order_of_the_rows() {
    let world = World::new();
    let store = open(&world, "store");
    let titles = || {
        let entries: std::collections::BTreeMap<String, Value> = store.get("/notes").unwrap().unwrap();
        entries.into_values().map(|entry| entry["n"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    import(&store, "/notes", r#"[{"n": 3}, {"n": 1}]"#, &options(|it| it.entries = true));
    import(&store, "/notes", r#"{"n": 2}"#, &options(|it| it.entries = true));
    assert_eq!(titles(), [3, 1, 2]);
    import(&store, "/notes", r#"[{"n": 7}]"#, &options(|it| (it.entries, it.replace) = (true, true)));
    assert_eq!(titles(), [7]);
}

#[test]
fn an_empty_input_never_wipes_what_is_stored() {
    let world = World::new();
    let store = open(&world, "store");
    import(&store, "/rows", r#"{"id": 1}"#, &by_id());
    let mut replace = by_id();
    replace.replace = true;
    assert_eq!(store.import("/rows", &b"\n"[..], &replace).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(store.import("/", &b"[]"[..], &replace).unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(text(&store, "/rows"), r#"{"1":{"id":1}}"#);
    import(&store, "/rows", "[]", &replace);
    assert_eq!(text(&store, "/rows"), "{}");
}

/// Some of its objects are too long to be taken whole.
fn document(random: &mut fastrand::Rng, depth: u32) -> Value {
    match random.u32(..if depth == 0 { 1 } else { 8 }) {
        _ if depth == 4 => json!(random.u8(..3)),
        0..4 => {
            let keys = ["", "a", "b/c", "..", "~", "é"].into_iter().filter(|_| random.u8(..4) > 0);
            let keys: Vec<_> = keys.collect();
            keys.into_iter().map(|key| (key, document(random, depth + 1))).collect::<Value>()
        }
        4 => json!("x".repeat(30_000)),
        5 => json!([{"a": random.u8(..2)}]),
        _ => Value::Null,
    }
}

fn merged(old: Value, new: &Value) -> Value {
    let Value::Object(new) = new else { return new.clone() };
    let mut fields = if let Value::Object(old) = old { old } else { Map::new() };
    for (key, value) in new {
        let old = fields.remove(key).unwrap_or_default();
        fields.insert(key.clone(), merged(old, value));
    }
    fields.into()
}

#[test]
fn a_document_merges_or_replaces_as_a_plain_model_does_and_a_repeat_writes_nothing() {
    let world = World::new();
    let store = open(&world, "store");
    let mut model = Value::Null;
    for seed in 0..16 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let (new, replace) = (document(&mut random, 0), random.bool());
        let input = serde_json::to_string_pretty(&new).unwrap();
        let rehearsed =
            import(&store, "/doc", &input, &options(|it| (it.replace, it.dry_run) = (replace, true)));
        assert!(store.get::<Value>("/doc").unwrap().unwrap_or_default() == model, "a dry run wrote");
        let options = options(|it| (it.replace, it.format) = (replace, Some(ImportFormat::Json)));
        assert_eq!(import(&store, "/doc", &input, &options), rehearsed);
        model = if replace { new } else { merged(model, &new) };
        assert!(store.get::<Value>("/doc").unwrap().unwrap() == model);
        assert_eq!(import(&store, "/doc", &input, &options), 0);
    }
}

#[test]
fn a_batch_may_be_lines_or_an_array() {
    let world = World::new();
    let store = open(&world, "store");
    let (first, second) = (r#"{"op": "put", "path": "/a", "value": 1}"#, r#"{"op": "rm", "path": "/a"}"#);
    for form in [format!("{second}\r\n{first}"), format!("\u{feff}[{second},\n{first}]")] {
        assert_eq!(store.commit(leaflog::Batch::from_json_lines(&form).unwrap()).unwrap().records, 1);
        store.remove("/a").unwrap();
        let error = leaflog::Batch::from_json_lines(&form.replace("value", "vaule")).unwrap_err().to_string();
        assert!(error.starts_with("line 2: not an operation: unknown field `vaule`"), "{error}");
        let error = leaflog::Batch::from_json_lines(&form.replace("1}", "1,}")).unwrap_err().to_string();
        assert_eq!(error, "not valid JSON: trailing comma (line 2 column 40)");
    }
}

#[test]
fn the_command_reads_files_and_stdin_with_and_without_the_service() {
    let world = World::new();
    let agent = world.machine("laptop");
    let file = world.path("люди 2.JSONL");
    fs::write(&file, "\u{feff}{\"id\": 1, \"name\": \"Oak\"}\r\n\r\n{\"id\": 2}").unwrap();
    let file = file.to_str().unwrap();
    agent.fails(&["import", "/a", file], 1, "add --key FIELD");
    agent.fails(
        &["import", "/a", file, "--format", "json"],
        1,
        "line 3: more follows the end of the document",
    );
    agent.fails(&["import", "/a", file, "--key", "id", "--entries"], 2, "cannot be used with");
    agent.fails(&["import", "/a", "absent.json"], 1, "absent.json");
    agent.fails(&["import", "/a", "."], 1, "is a directory; `agent load`");

    for path in ["/direct", "/served"] {
        let _service = (path == "/served").then(|| agent.serve(&[]));
        let said = agent.ok(&["import", path, file, "--key", "id", "--dry-run"]);
        assert_eq!(said, format!("Would import 2 rows into {path} (6 records)\n"));
        agent.fails(&["get", path], 3, "nothing is at");
        assert_eq!(
            agent.json(&["import", path, file, "--key", "id", "--json"]),
            json!({"rows": 2, "records": 6})
        );
        assert!(agent.ok(&["import", path, file, "--key", "id"]).contains("no change"));
        let ran = agent.run_with(&["import", path, "-", "--key", "id", "--replace"], r#"[{"id": 1}]"#);
        assert_eq!((ran.code, agent.json(&["get", path])), (0, json!({"1": {"id": 1}})), "{ran:?}");
        agent.fails(&["import", &format!("{path}/1/id/x"), file, "--key", "id"], 1, "is a value");
    }
}
