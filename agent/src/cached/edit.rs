//! A change to the cache, made on a copy: if it fails, it is dropped and nothing has changed.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use leaflog_cache::Cache;
use leaflog_format::{MachineId, PathRef, Time};
use serde::Serialize;

use super::garbage::Tally;
use super::{Cached, encode_node, keys};
use crate::error::Result;
use crate::objects::Objects;
use crate::tree::{Node, Origin};

/// Long edits write their rows out after so many.
const ROWS_IN_MEMORY: usize = 1 << 16;

pub(crate) struct Edit<'a> {
    /// Has the rows that were set before the last [`Edit::flush`].
    pub cached: Cached,
    cache: &'a mut Cache,
    pub(super) objects: &'a Objects,
    pub(super) me: MachineId,
    pub(super) now: Time,
    pub merged_records: usize,
    /// Keys and values of `rows`.
    bytes: Vec<u8>,
    rows: Vec<(Range<usize>, Option<Range<usize>>)>,
    pub(super) tallies: BTreeMap<Origin, Tally>,
    /// Keys of garbage that was noted since the last flush.
    pub(super) noted: std::collections::HashSet<Vec<u8>>,
    /// When records were first seen as garbage in an earlier revision of their log.
    pub(super) earlier: HashMap<Vec<u8>, Time>,
}

impl<'a> Edit<'a> {
    pub fn new(
        cache: &'a mut Cache,
        cached: &Cached,
        objects: &'a Objects,
        me: MachineId,
        now: Time,
    ) -> Self {
        let (bytes, rows, tallies, noted, earlier) = Default::default();
        Self {
            cached: cached.clone(),
            cache,
            objects,
            me,
            now,
            merged_records: 0,
            bytes,
            rows,
            tallies,
            noted,
            earlier,
        }
    }

    fn keep(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Range<usize> {
        let start = self.bytes.len();
        write(&mut self.bytes);
        start..self.bytes.len()
    }

    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        let row = (self.keep(|to| to.extend(key)), Some(self.keep(|to| to.extend(value))));
        self.rows.push(row);
    }

    pub fn set_json(&mut self, key: &[u8], value: &impl Serialize) {
        self.set(key, &serde_json::to_vec(value).expect("plain data is always JSON"));
    }

    pub(super) fn set_node(&mut self, path: PathRef, node: &Node) {
        let key = self.keep(|to| keys::with_node(path, |key| to.extend(key)));
        let value = self.keep(|to| encode_node(node, to));
        self.rows.push((key, Some(value)));
    }

    pub fn delete(&mut self, key: &[u8]) {
        let key = self.keep(|to| to.extend(key));
        self.rows.push((key, None));
    }

    /// Deletes the flushed rows whose keys start with `prefix`.
    pub fn delete_all(&mut self, prefix: &[u8]) -> Result<()> {
        self.cached.clone().scan(prefix).try_for_each(|row| {
            self.delete(row?.0);
            self.flush_if_full()
        })
    }

    pub(super) fn flush_if_full(&mut self) -> Result<()> {
        if self.rows.len() < ROWS_IN_MEMORY { Ok(()) } else { self.flush() }
    }

    /// Makes the rows that were set readable. Of two with one key, the later stays.
    pub fn flush(&mut self) -> Result<()> {
        self.write_tallies()?;
        if self.rows.is_empty() {
            return Ok(());
        }
        let slice = |range: Range<usize>| &self.bytes[range];
        let mut rows: Vec<_> =
            self.rows.drain(..).map(|(key, value)| (slice(key), value.map(slice))).collect();
        rows.sort_by_key(|row| row.0);
        rows.dedup_by(|later, earlier| {
            let same = later.0 == earlier.0;
            earlier.1 = if same { later.1 } else { earlier.1 };
            same
        });
        self.cache.write(&mut self.cached.0, &rows)?;
        self.bytes.clear();
        self.noted.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Cached> {
        self.flush().map(|()| self.cached)
    }
}
