//! The reader of an export. An input is its `data.jsonl`, and the manifest is made to agree.
//!
//! A load that is refused must have written nothing. One that is not must survive another export and load.
#![no_main]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use leaflog::{Result, Store};
use leaflog_fuzz::plant_seeds;
use leaflog_fuzz::sample::fresh;
use serde_json::json;
use serde_json::value::RawValue;

/// The files of a small export, by their names in it.
static EXPORT: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let (store, dir) = (fresh(), tempfile::tempdir().unwrap());
    let mut batch = leaflog::Batch::new();
    batch.add("/lists", &json!({"n": 1})).and_then(|batch| batch.add("$0/inner", &json!({}))).unwrap();
    batch.add_owned("/tasks", &json!({"$literal": {"$link": "/x"}}), "$1").unwrap();
    store.commit(batch.link("/a/link", "$2").unwrap().clone()).unwrap();
    store.put_file("/a/file", &b"bytes"[..]).unwrap();
    export(&store, dir.path()).unwrap();
    let file = fs::read_dir(dir.path().join("files")).unwrap().next().unwrap().unwrap().file_name();
    let names = ["data.jsonl".into(), format!("files/{}", file.display())];
    names.map(|name| (name.clone(), fs::read(dir.path().join(name)).unwrap())).into()
});

fn export(store: &Store, dir: &Path) -> Result<u64> {
    Ok(store.export(dir, &Default::default())?.lines)
}

fn text(store: &Store) -> String {
    store.get::<Box<RawValue>>("/").unwrap().unwrap().to_string()
}

libfuzzer_sys::fuzz_target!(init: plant_seeds("load", [EXPORT[0].1.clone()]), |data: &[u8]| {
    let (store, dir) = (fresh(), tempfile::tempdir().unwrap());
    let lines = serde_json::Deserializer::from_slice(data).into_iter::<&RawValue>().map_while(Result::ok).count();
    let manifest = json!({"format": 1, "complete": true, "lines": lines, "repositories": [], "skipped": []});
    fs::create_dir(dir.path().join("files")).unwrap();
    for (name, bytes) in [("export.json", manifest.to_string().as_bytes()), ("data.jsonl", data), (&EXPORT[1].0, &EXPORT[1].1)] {
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    match store.load(dir.path(), &Default::default()) {
        Err(error) => assert_eq!(text(&store), "{}", "{error}"),
        Ok(_) => {
            let (again, dir) = (fresh(), dir.path().join("again"));
            export(&store, &dir).unwrap();
            again.load(&dir, &Default::default()).unwrap();
            // Entries have new names, of the same length.
            assert_eq!(text(&again).len(), text(&store).len());
        }
    }
});
