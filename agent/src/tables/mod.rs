//! Tables: the children of a path as rows of an SQLite file in the cache, and SQL on them.
//!
//! Writes never touch that file. It is brought up to date before each query, and by the upkeep for other programs that read it.

#[cfg(feature = "service")]
mod confined;
mod database;
mod definition;
mod fault;
mod follow;
mod query;
mod reader;
mod run;
mod schema;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;

use self::database::Database;
use self::definition::Definition;
pub use self::definition::Table;
pub use self::query::{Queried, Query};
pub(crate) use self::reader::Rows;
pub(crate) use self::values::{Cell, must_be_distinct};
use crate::error::{Error, ErrorKind, Result};
use crate::json::quote;
use crate::store::{Arrived, Feature, Published, Store};
use crate::tree::ListOptions;

/// The least time between two updates by the upkeep, so that a stream of commits shares them.
const REST: Duration = Duration::from_millis(100);
/// How soon the upkeep tries again after a failure, or for values that could not be read.
const RETRY_INTERVAL: Duration = Duration::from_secs(15);
const FOLLOWING: &str = "bring its tables up to date";

/// What a store holds of its tables. The engine's lock may be taken while this is held.
#[derive(Default)]
struct State {
    /// `None` until they have been read.
    definitions: Option<Vec<Definition>>,
    database: Database,
    /// When the upkeep may next update the tables, by the host's steady time.
    rests_until: Duration,
    /// When it next tries the values that could not be read.
    retries_from: Duration,
}

/// How much the tables had when a query began.
#[derive(Clone, Copy)]
pub(crate) struct Coverage {
    pub arrived: Arrived,
    /// How many rows lack a value that is late or damaged.
    pub unread_rows: u64,
}

impl Coverage {
    pub fn is_complete(self) -> bool {
        self.arrived == Arrived::Everything && self.unread_rows == 0
    }
}

impl State {
    fn definitions(&mut self, store: &Store) -> Result<&[Definition]> {
        if self.definitions.is_none() {
            self.definitions = Some(definition::load(&store.setup())?);
        }
        Ok(self.definitions.as_deref().unwrap_or_default())
    }

    fn tables(&mut self, store: &Store) -> Result<Vec<Table>> {
        Ok(self.definitions(store)?.iter().map(|definition| definition.table.clone()).collect())
    }

    /// Makes these the tables of the machine, durably.
    fn define(&mut self, store: &Store, tables: &[Table]) -> Result<()> {
        let definitions = tables.iter().map(Definition::of).collect::<Result<Vec<_>>>()?;
        schema::rehearse(&definitions)?;
        definition::save(&store.setup(), &definitions)?;
        self.definitions = Some(definitions);
        self.database.note_new_definitions();
        Ok(())
    }

    fn follow(&mut self, store: &Store, now: &Published, retries: bool) -> Result<Coverage> {
        let has_tables = !self.definitions(store)?.is_empty();
        if now.cached.lists_paths_of_large_changes()? != has_tables {
            store.with_engine(|engine| {
                engine.edit_cache(|edit| {
                    edit.list_paths_of_large_changes(has_tables);
                    Ok(())
                })
            })?;
        }
        let unread_rows =
            self.database.follow(self.definitions.as_deref().unwrap_or_default(), now, retries)?;
        Ok(Coverage { arrived: now.arrived(), unread_rows })
    }
}

impl Store {
    /// Keeps the children of a path as an SQLite table on this machine, and builds it. It says whether that was news: adding the
    /// same table again does nothing, and another definition under the same name replaces the old one.
    ///
    /// ```
    /// # use serde_json::json;
    /// use leaflog::{Query, Table};
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = leaflog::Store::open(dir.path().join("synced"), dir.path().join("private"))?;
    /// store.add_table(&Table::new("trees", "/trees").column("height:integer").index(&["height"]))?;
    /// store.put("/trees", &json!({"elm": {"height": 30}, "fig": {"height": 8}, "oak": {"height": 25}}))?;
    ///
    /// let query = Query::new("SELECT key, height FROM trees WHERE height > ? ORDER BY height").bind(&10)?;
    /// let mut tall: Vec<(String, u32)> = Vec::new();
    /// store.sql(&query, &mut |row| Ok(tall.push(row)))?;
    /// assert_eq!(tall, [("oak".into(), 25), ("elm".into(), 30)]);
    /// # Ok::<(), leaflog::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) if the definition is not sound, or its names clash with those of another table.
    pub fn add_table(&self, table: &Table) -> Result<bool> {
        let is_news = self.with_tables(|state| {
            let mut tables = state.tables(self)?;
            if tables.contains(table) {
                return Ok(false);
            }
            // SQL does not tell names apart by the case of ASCII letters.
            tables.retain(|other| !other.name.eq_ignore_ascii_case(&table.name));
            tables.push(table.clone());
            tables.sort_by(|a, b| a.name.cmp(&b.name));
            state.define(self, &tables).map(|()| true)
        })?;
        if is_news { self.follow_tables(true, |_, _| Ok(true)) } else { Ok(false) }
    }

    /// The tables of this machine, by name.
    pub fn tables(&self) -> Result<Vec<Table>> {
        self.with_tables(|state| state.tables(self))
    }

    /// Removes a table, and leaves the tree as it is.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if this machine has no such table.
    pub fn remove_table(&self, name: &str) -> Result<()> {
        self.with_tables(|state| {
            let mut tables = state.tables(self)?;
            if tables.extract_if(.., |table| table.name.eq_ignore_ascii_case(name)).count() == 0 {
                return Err(Error::new(
                    ErrorKind::NotFound,
                    format_args!("this machine has no table {}", quote(name)),
                ));
            }
            state.define(self, &tables)
        })?;
        self.follow_tables(false, |_, _| Ok(()))
    }

    /// Brings the tables up to date, and returns their file. Other programs may read it, and must not write it.
    pub fn tables_file(&self) -> Result<PathBuf> {
        self.follow_tables(true, |_, _| Ok(database::file(&self.shared())))
    }

    /// The fields of a table's columns that no child has.
    pub(crate) fn unknown_fields_of(&self, table: &Table) -> Result<Vec<String>> {
        let fields = Definition::of(table)?.columns.into_iter().map(|column| column.spelling).collect();
        let options = ListOptions { fields, ..ListOptions::default() };
        self.with_snapshot(|snapshot| snapshot.unknown_fields(&table.path, &options))
    }

    fn with_tables<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        work(&mut self.feature_state::<Mutex<State>>().lock())
    }

    /// Brings the tables to the present, and calls `then` before any other thread can change them.
    fn follow_tables<T>(
        &self,
        retries: bool,
        mut then: impl FnMut(&mut State, Coverage) -> Result<T>,
    ) -> Result<T> {
        // A damaged cache is rebuilt without the lock. The state is taken with it, so that the tables never go back in time.
        self.with_published(|_| {
            self.with_tables(|state| {
                let coverage = state.follow(self, &self.published(), retries)?;
                then(state, coverage)
            })
        })
    }
}

/// Keeps the tables' file current for other programs.
pub(crate) struct Tables;

impl Feature for Tables {
    fn before_announcing(&self, store: &Store) -> Result<()> {
        let follow =
            |tables: Vec<Table>| if tables.is_empty() { Ok(()) } else { store.tables_file().map(drop) };
        store.note_attempt(FOLLOWING, store.tables().and_then(follow));
        Ok(())
    }

    fn maintain(&self, store: &Store) -> Result<Duration> {
        let now = store.shared().host.clock.elapsed();
        let tables = store.feature_state::<Mutex<State>>();
        let Some(mut state) = tables.try_lock() else { return Ok(REST) };
        if state.definitions(store).is_ok_and(<[_]>::is_empty) {
            return Ok(Duration::MAX);
        }
        if now < state.rests_until {
            return Ok(state.rests_until - now);
        }
        state.rests_until = now + REST;
        let retries = now >= state.retries_from;
        if retries {
            state.retries_from = now + RETRY_INTERVAL;
        }
        drop(state);
        let unread_rows = store.follow_tables(retries, |_, coverage| Ok(coverage.unread_rows));
        Ok(if store.note_attempt(FOLLOWING, unread_rows) == Some(0) { Duration::MAX } else { RETRY_INTERVAL })
    }

    fn drop_copies_of_values(&self, store: &Store) -> Result<()> {
        store.with_tables(|state| state.database.discard(&store.shared()))
    }
}
