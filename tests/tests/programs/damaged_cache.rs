//! Damage to the cache never moves a snapshot, and costs a command or a request only time.

use std::fs;
use std::io::Write;
use std::path::Path;

use leaflog::{ErrorKind, ListOptions, Snapshot, Store};
use leaflog_tests::programs::{World, files_in};
use serde_json::{Value, json};

use crate::http::listen;

const ROWS: usize = 4000;

fn rows() -> Value {
    (0..ROWS)
        .map(|row| (format!("{row:04}"), json!({"text": format!("row {row} {}", "x".repeat(60))})))
        .collect()
}

/// Changes a value where the cache beneath `home` holds it. A page is checked only when it is first read.
fn damage(home: &Path, row: usize) {
    let text = format!("row {row} x");
    let mut changed = 0;
    let is_cache = |file: &Path| file.strip_prefix(home).unwrap().iter().any(|name| name == "cache");
    for file in files_in(home).into_iter().filter(|file| is_cache(file)) {
        let mut bytes = fs::read(&file).unwrap();
        let places = bytes.windows(text.len()).enumerate().filter(|(_, window)| *window == text.as_bytes());
        for place in places.map(|(place, _)| place).collect::<Vec<_>>() {
            bytes[place] ^= 1;
            changed += 1;
        }
        // The file may be mapped, so it is not cut short first.
        fs::File::options().write(true).open(&file).unwrap().write_all(&bytes).unwrap();
    }
    assert!(changed > 0, "the cache does not hold row {row}");
}

#[test]
fn a_snapshot_whose_cache_is_damaged_fails_and_never_moves_to_the_present() {
    let reads: [fn(&Snapshot) -> leaflog::Result<()>; 4] = [
        |snapshot| snapshot.get::<Value>("/").map(drop),
        |snapshot| snapshot.etag("/").map(drop),
        |snapshot| snapshot.write_json("/", &mut Vec::new()),
        |snapshot| snapshot.list("/rows", &ListOptions::default(), &mut |_| Ok(())),
    ];
    let world = World::new();
    let open = || Store::open(world.folder(), world.path("app")).unwrap();
    open().put("/rows", &rows()).unwrap();
    for (round, read) in reads.into_iter().enumerate() {
        open().put("/round", &round).unwrap();
        // Opening the store searches the cache by halves. It would meet damage in the middle row, and mend it too soon.
        damage(&world.path("app"), ROWS / 3);
        let store = open();
        let snapshot = store.snapshot();
        store.put("/round", &"later").unwrap();

        assert_eq!(read(&snapshot).map_err(|error| error.kind()), Err(ErrorKind::Cache), "round {round}");
        assert_eq!(read(&snapshot).unwrap_err().kind(), ErrorKind::Cache, "the snapshot stays lost");
        assert_eq!(snapshot.get::<Value>("/round").unwrap(), Some(json!(round)));
        let present = store.snapshot().get::<Value>("/").unwrap();
        assert_eq!(present, Some(json!({"rows": rows(), "round": "later"})));
    }
}

#[test]
fn commands_and_requests_that_meet_a_damaged_cache_answer_from_a_new_snapshot() {
    let world = World::new();
    let agent = world.machine("a");
    assert_eq!(agent.run_with(&["put", "/rows", "-"], rows().to_string()).code, 0);
    let listing = agent.ok(&["ls", "/rows", "--values"]);
    // Damage to the second is met after much has been sent.
    for row in [100, ROWS - 500] {
        damage(&agent.home, row);
        assert_eq!(agent.json(&["get", "/rows"]), rows());
        damage(&agent.home, row);
        assert_eq!(agent.ok(&["ls", "/rows", "--values"]), listing);
        damage(&agent.home, row);
        assert_eq!(listen(&agent).get("/v1/data/rows").json(), rows());
        damage(&agent.home, row);
        let listed = listen(&agent).get("/v1/list/rows?values");
        assert_eq!(listed.header("leaflog-complete"), Some("true"));
        assert_eq!(listed.json().as_array().unwrap().len(), ROWS);
    }
}

/// A store whose cache has every row in a file, and has checked every page of that file.
fn with_checked_cache(world: &World) -> Store {
    let open = || Store::open(world.folder(), world.path("app")).unwrap();
    open().put("/rows", &rows()).unwrap();
    let store = open();
    assert_eq!(store.get::<Value>("/rows").unwrap(), Some(rows()));
    store
}

#[test]
fn a_merge_of_the_cache_does_not_copy_a_page_that_has_changed_since_its_check() {
    let world = World::new();
    let store = with_checked_cache(&world);
    damage(&world.path("app"), ROWS / 3);
    for name in ["/more", "/yet-more", "/most"] {
        store.put(name, &rows()).unwrap();
        store.seal().unwrap();
    }
    drop(store);
    let store = Store::open(world.folder(), world.path("app")).unwrap();
    assert!(store.get::<Value>("/rows").unwrap() == Some(rows()));
}

#[test]
fn doctor_finds_a_page_of_the_cache_that_has_changed_since_its_check() {
    let world = World::new();
    let store = with_checked_cache(&world);
    damage(&world.path("app"), ROWS / 3);
    assert!(store.doctor().unwrap().findings.is_empty());
    assert!(store.get::<Value>("/rows").unwrap() == Some(rows()));
}

#[test]
fn doctor_finds_a_wrong_value_in_the_cache_that_has_a_right_checksum() {
    const PAGE_BYTES: usize = 1024;
    let world = World::new();
    drop(with_checked_cache(&world));
    let runs = files_in(&world.path("app"))
        .into_iter()
        .filter(|file| file.extension().is_some_and(|it| it == "run"));
    let before: Vec<_> = runs.map(|file| (fs::read(&file).unwrap(), file)).collect();
    damage(&world.path("app"), ROWS / 3);
    for (old, file) in before {
        let mut new = fs::read(&file).unwrap();
        let Some(changed) = old.iter().zip(&new).position(|(old, new)| old != new) else { continue };
        let checksum =
            |bytes: &[u8]| crc32fast::hash(bytes.chunks(PAGE_BYTES).nth(changed / PAGE_BYTES).unwrap());
        let [old_sum, new_sum] = [&old, &new].map(|bytes| checksum(bytes).to_le_bytes());
        let place = old.windows(4).rposition(|bytes| bytes == old_sum).unwrap();
        new[place..][..4].copy_from_slice(&new_sum);
        fs::write(file, new).unwrap();
    }
    let store = Store::open(world.folder(), world.path("app")).unwrap();
    assert!(store.get::<Value>("/rows").unwrap() != Some(rows()), "the damage cannot be seen");
    assert!(store.doctor().unwrap().findings.is_empty());
    assert!(store.get::<Value>("/rows").unwrap() == Some(rows()));
}
