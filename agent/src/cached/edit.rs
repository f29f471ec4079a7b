//! A change to the cache, made on a copy: if it fails, it is dropped and nothing has changed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use leaflog_cache::{Cache, Change};
use leaflog_format::{MachineId, PathRef, Time};
use serde::Serialize;

use super::garbage::{Amount, Death, Tally};
use super::place::Nodes;
use super::row::Row;
use super::{Cached, keys};
use crate::error::Result;
use crate::objects::Objects;
use crate::tree::Origin;

/// Long edits write their rows out after so many.
const ROWS_IN_MEMORY: usize = 1 << 16;

/// Rows that have been set or deleted.
#[derive(Default)]
pub(super) struct Rows {
    bytes: Vec<u8>,
    /// Where each key is in `bytes`, and where its value is, unless the row is deleted.
    changes: Vec<(Range<usize>, Option<Range<usize>>)>,
}

impl Rows {
    fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Range<usize> {
        let start = self.bytes.len();
        write(&mut self.bytes);
        start..self.bytes.len()
    }

    pub fn set(&mut self, key: &[u8], value: impl FnOnce(&mut Vec<u8>)) {
        let change = (self.append(|to| to.extend(key)), Some(self.append(value)));
        self.changes.push(change);
    }

    /// Hands the changes to `write`, sorted by key. Of two changes with one key, the later stays.
    pub fn write(&mut self, write: impl FnOnce(&[Change]) -> Result<()>) -> Result<()> {
        let Rows { bytes, changes } = self;
        if changes.is_empty() {
            return Ok(());
        }
        let slice = |range: Range<usize>| &bytes[range];
        let mut rows: Vec<_> = changes.drain(..).map(|(key, value)| (slice(key), value.map(slice))).collect();
        rows.sort_by_key(|row| row.0);
        rows.dedup_by(|later, earlier| {
            let is_same_key = later.0 == earlier.0;
            if is_same_key {
                earlier.1 = later.1;
            }
            is_same_key
        });
        write(&rows)?;
        bytes.clear();
        Ok(())
    }

    pub fn set_row(&mut self, path: PathRef, row: Row) {
        keys::with_node(path, |key| self.set(key, |to| row.write(to)));
    }

    pub fn delete(&mut self, key: &[u8]) {
        let key = self.append(|to| to.extend(key));
        self.changes.push((key, None));
    }
}

pub(crate) struct Edit<'a> {
    /// Has the rows that were set before the last [`Edit::flush`].
    pub cached: Cached,
    cache: &'a mut Cache,
    pub(super) objects: &'a Objects,
    pub(super) me: MachineId,
    pub(super) now: Time,
    pub(super) nodes: Nodes,
    rows: Rows,
    /// What each log's garbage has grown by since the last flush.
    pub(super) tallies: BTreeMap<Origin, Tally>,
    /// How much of each of this machine's logs has been merged since the last flush.
    pub(super) sizes: BTreeMap<Origin, Amount>,
    /// Keys of garbage that was noted since the last flush.
    pub(super) noted_garbage: HashSet<Vec<u8>>,
    /// When records were first seen as garbage in an earlier revision of their log.
    pub(super) earlier_deaths: HashMap<Vec<u8>, Death>,
    /// How many removed writes have become suspects although their remover has probably read them.
    pub(super) probably_seen: usize,
}

impl<'a> Edit<'a> {
    pub fn new(
        cache: &'a mut Cache,
        cached: &Cached,
        objects: &'a Objects,
        me: MachineId,
        now: Time,
    ) -> Self {
        Self {
            cached: cached.clone(),
            cache,
            objects,
            me,
            now,
            nodes: Nodes::default(),
            rows: Rows::default(),
            tallies: BTreeMap::new(),
            sizes: BTreeMap::new(),
            noted_garbage: HashSet::new(),
            earlier_deaths: HashMap::new(),
            probably_seen: 0,
        }
    }

    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        self.rows.set(key, |to| to.extend(value));
    }

    pub fn set_json(&mut self, key: &[u8], value: &impl Serialize) {
        self.set(key, &serde_json::to_vec(value).expect("plain data is always JSON"));
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.rows.delete(key);
    }

    /// Deletes the flushed rows whose keys start with `prefix`.
    pub fn delete_all(&mut self, prefix: &[u8]) -> Result<()> {
        let before = self.cached.clone();
        for (count, row) in (1..).zip(before.scan(prefix)) {
            self.delete(row?.0);
            // The runs of `before` may have been merged since, and then no write releases their memory.
            if count % ROWS_IN_MEMORY == 0 {
                before.0.release();
            }
            self.flush_if_full()?;
        }
        Ok(())
    }

    pub(super) fn flush_if_full(&mut self) -> Result<()> {
        if self.rows.changes.len() + self.nodes.len() < ROWS_IN_MEMORY { Ok(()) } else { self.flush() }
    }

    /// Makes the rows that were set readable.
    pub fn flush(&mut self) -> Result<()> {
        self.write_tallies()?;
        self.nodes.place(&self.cached, &mut self.rows)?;
        self.rows.write(|rows| Ok(self.cache.write(&mut self.cached.0, rows)?))?;
        self.noted_garbage.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Cached> {
        self.flush()?;
        Ok(self.cached)
    }
}
