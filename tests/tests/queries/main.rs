//! Listings, tables and SQL. SQLite reads and writes real files, so these stores are on the real disk.

mod following;
mod manual;
mod model;
mod programs;
mod sql;

use std::path::PathBuf;

use leaflog::{Query, Store};
use leaflog_tests::programs::World;
use serde_json::Value;

/// The machine with this name, on the folder that all machines of the world share.
fn open(world: &World, name: &str) -> Store {
    Store::options().name(name).open(world.folder(), world.path(name)).unwrap()
}

/// An array of rows, each an array.
fn try_rows(store: &Store, query: &Query) -> leaflog::Result<Value> {
    let mut rows = Vec::new();
    store.sql(query, &mut |row: Vec<Value>| {
        rows.push(row);
        Ok(())
    })?;
    Ok(rows.into())
}

#[track_caller]
fn rows(store: &Store, sql: &str) -> Value {
    try_rows(store, &Query::new(sql)).unwrap()
}

/// The directory that holds `index`, which is the cache of the tree, and `tables`.
fn cache_of(store: &Store) -> PathBuf {
    let cache = store.tables_file().unwrap().ancestors().nth(2).unwrap().to_owned();
    assert!(cache.join("tables").is_dir());
    cache
}
