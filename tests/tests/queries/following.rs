//! Tables follow each kind of change, and read only the rows that it has touched.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use leaflog::{Batch, Query, Store, Table};
use leaflog_tests::programs::{World, deliver, files_in};
use serde_json::{Map, Value, json};

use crate::{cache_of, open, rows};

fn notes() -> Table {
    Table::new("notes", "/notes").column("body").search("body")
}

fn many(count: usize, body: &str) -> Value {
    Map::from_iter((0..count).map(|number| (format!("{number:05}"), json!({"body": body})))).into()
}

/// A table that is built anew numbers its rows in the order of their keys, and one that follows gives a new row the last number.
fn has_been_built_since_first_key_came(store: &Store) -> bool {
    rows(store, "SELECT rowid FROM notes ORDER BY key LIMIT 1") == json!([[1]])
}

#[test]
fn a_restart_and_a_batch_of_thousands_of_rows_do_not_build_the_table_anew() {
    let world = World::new();
    let store = open(&world, "a");
    store.put("/notes", &many(7000, "old")).unwrap();
    store.add_table(&notes()).unwrap();
    store.put("/notes/!first/body", "old").unwrap();
    drop(store);

    let store = open(&world, "a");
    store.patch("/notes", &many(3000, "new")).unwrap();
    assert_eq!(rows(&store, "SELECT count(*) FROM notes_search('new')"), json!([[3000]]));
    assert!(!has_been_built_since_first_key_came(&store));

    store.patch("/notes", &many(7000, "newest")).unwrap();
    assert_eq!(rows(&store, "SELECT count(*) FROM notes_search('newest')"), json!([[7000]]));
    assert!(has_been_built_since_first_key_came(&store));
}

#[test]
fn a_table_that_has_fallen_behind_the_log_of_changes_catches_up() {
    let world = World::new();
    let store = open(&world, "a");
    store.put("/notes/a/body", "old").unwrap();
    store.add_table(&notes()).unwrap();
    store.put("/notes/a/body", "new").unwrap();
    for number in 0..100 {
        store.put("/elsewhere", &format!("{number:060000}")).unwrap();
    }
    assert_eq!(rows(&store, "SELECT body FROM notes"), json!([["new"]]));
}

/// The removal shows nothing when it comes first, and the rows are too long for the log of changes to hold.
#[test]
fn a_new_cache_that_gets_a_removal_before_its_row_does_not_pass_for_the_old_cache() {
    let world = World::new();
    let (writer, remover) = (open(&world, "a"), open(&world, "b"));
    writer.put("/notes", &many(100, &"milk ".repeat(600))).unwrap();
    writer.sync().unwrap();
    remover.catch_up().unwrap();
    remover.remove("/notes/00005").unwrap();
    remover.sync().unwrap();
    let copy = world.path("copy");
    let dir_of = |store: &Store| Path::new("machines").join(store.status().unwrap().machine.id);
    let receive =
        |store: &Store| deliver(&world.folder().join(dir_of(store)), &copy.join(dir_of(store)), |_| true);
    let reader = || Store::open(&copy, world.path("c")).unwrap();

    receive(&writer);
    reader().add_table(&notes()).unwrap();
    let cache = cache_of(&reader());
    fs::remove_dir_all(cache.join("index")).unwrap();
    fs::remove_dir_all(copy.join(dir_of(&writer))).unwrap();
    receive(&remover);
    let reader = reader();
    receive(&writer);
    reader.catch_up().unwrap();
    assert_eq!(rows(&reader, "SELECT count(*) FROM notes"), json!([[99]]));
}

#[test]
fn a_query_sees_each_acknowledged_write_and_only_whole_batches() {
    let world = World::new();
    let store = open(&world, "a");
    for name in ["debits", "credits"] {
        store.add_table(&Table::new(name, &format!("/{name}"))).unwrap();
    }
    let counts =
        || rows(&store, "SELECT (SELECT count(*) FROM debits), (SELECT count(*) FROM credits)")[0].clone();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(Ordering::SeqCst) {
                let counts = counts();
                assert_eq!(counts[0], counts[1]);
            }
        });
        let write_and_count = |number: usize| {
            let mut batch = Batch::new();
            batch.put(&format!("/debits/{number}"), &1)?.put(&format!("/credits/{number}"), &1)?;
            store.commit(batch).map(|_| counts()[0] == number)
        };
        let has_seen_all = (1..=200).all(|number| write_and_count(number).unwrap_or(false));
        is_done.store(true, Ordering::SeqCst);
        assert!(has_seen_all);
    });
}

fn holds(dir: &Path, word: &str) -> bool {
    files_in(dir).iter().any(|file| memchr::memmem::find(&fs::read(file).unwrap(), word.as_bytes()).is_some())
}

#[test]
fn a_purge_leaves_nothing_of_a_value_in_any_machines_tables_or_search() {
    let world = World::new();
    let machines = ["a", "b"].map(|name| open(&world, name));
    machines[0].put("/notes", &json!({"key": {"body": "xyzzyplugh"}, "list": {"body": "milk"}})).unwrap();
    machines[0].sync().unwrap();
    let dirs = machines.each_ref().map(|store| {
        store.catch_up().unwrap();
        store.add_table(&notes()).unwrap();
        store.tables_file().unwrap().parent().unwrap().to_owned()
    });
    assert!(dirs.iter().all(|dir| holds(dir, "xyzzyplugh")));

    machines[0].purge("/notes/key").unwrap();
    for (store, dir) in machines.iter().zip(&dirs) {
        store.sync().unwrap();
        assert!(holds(dir, "milk") && !holds(dir, "yzzyplugh"));
        assert_eq!(rows(store, "SELECT key FROM notes"), json!([["list"]]));
    }
}

#[test]
fn a_file_that_is_damaged_anywhere_in_its_structure_is_built_anew() {
    let world = World::new();
    let store = open(&world, "a");
    store.put("/notes", &many(500, "milk")).unwrap();
    store.add_table(&notes()).unwrap();
    let file = store.tables_file().unwrap();
    drop(store);
    let good = fs::read(&file).unwrap();
    for page in 0..good.len() / 4096 {
        let mut damaged = good.clone();
        damaged[page * 4096..][..4096].fill(0xFF);
        fs::write(&file, damaged).unwrap();
        let store = open(&world, "a");
        let counts = "SELECT count(body), (SELECT count(*) FROM notes_search('milk')) FROM notes";
        assert_eq!(rows(&store, counts), json!([[500, 500]]), "page {page}");
    }
}

#[cfg(unix)]
#[test]
fn a_file_that_is_deleted_while_the_store_is_open_comes_back() {
    let world = World::new();
    let store = open(&world, "a");
    store.put("/notes/a/body", "milk").unwrap();
    store.add_table(&notes()).unwrap();
    let file = store.tables_file().unwrap();
    assert_eq!(rows(&store, "SELECT body FROM notes"), json!([["milk"]]));
    fs::remove_file(&file).unwrap();
    assert_eq!(rows(&store, "SELECT body FROM notes"), json!([["milk"]]));
    assert!(store.tables_file().unwrap().exists());
    fs::remove_file(&file).unwrap();
    store.put("/notes/a/body", "tea").unwrap();
    assert_eq!(rows(&store, "SELECT body FROM notes"), json!([["tea"]]));
    assert!(file.exists());
}

#[test]
fn a_large_value_that_is_not_here_is_null_until_it_comes_and_the_query_says_so() {
    let world = World::new();
    let writer = open(&world, "a");
    let long = "milk ".repeat(100_000);
    writer.put("/notes", &json!({"long": {"body": long, "n": 1}, "short": {"body": "tea", "n": 2}})).unwrap();
    writer.sync().unwrap();
    let copy = world.path("copy");
    deliver(&world.folder(), &copy, |file| !file.iter().any(|name| name == "objects"));
    let reader = Store::options().files_on_demand(true).open(&copy, world.path("b")).unwrap();
    reader.add_table(&notes().column("n")).unwrap();
    let is_complete = || reader.sql(&Query::new("SELECT 1"), &mut |_: Value| Ok(())).unwrap().complete;
    let lengths = "SELECT n, length(body), doc IS NULL FROM notes ORDER BY n";
    assert_eq!((rows(&reader, lengths), is_complete()), (json!([[1, null, 1], [2, 3, 0]]), false));
    assert_eq!(rows(&reader, "SELECT * FROM leaflog_unread"), json!([["notes", "long"]]));

    deliver(&world.folder(), &copy, |_| true);
    reader.catch_up().unwrap();
    assert_eq!((rows(&reader, lengths), is_complete()), (json!([[1, long.len(), 0], [2, 3, 0]]), true));
}
