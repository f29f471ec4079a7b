//! What the cache has taken from each sealed day.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::index::{FileId, LogEntry};
use leaflog_format::{Day, Hash, LogCursor, LogId, MachineId};
use serde::{Deserialize, Serialize};

use super::keys::Space;
use super::{Cached, Edit, bad_row};
use crate::error::Result;

/// What has been taken from a sealed day.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TakenDay {
    /// Its index, once all the files that it names are verified.
    pub index: Option<FileId>,
    /// The hash of the day's first index.
    pub first_hash: Hash,
    /// The revision of the index whose list of surviving entries is in the cache, or 0 if there is none.
    /// `identity/gone.rs` decides which list that is.
    #[serde(rename = "births")]
    pub survivors_revision: u32,
    /// Whether any revision has ever been taken whole, so that the copies in it are in the cache.
    pub in_effect: bool,
    /// Whether two histories of the day have been seen, as twins write them.
    pub forked: bool,
    /// The logs from which records of two histories may have been taken.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub doubted: BTreeSet<u32>,
    pub logs: BTreeMap<u32, TakenLog>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct TakenLog {
    pub revision: u32,
    pub end: LogCursor,
    /// Where its first revision ended.
    pub first_end: LogCursor,
    /// How many of its records are marked as collected.
    pub marks: usize,
}

impl TakenLog {
    pub fn of(log: &LogEntry) -> Self {
        Self { revision: log.id.revision, end: log.end, first_end: log.first_end, marks: log.collected.len() }
    }
}

impl Cached {
    pub fn taken_day(&self, machine: MachineId, day: Day) -> Result<TakenDay> {
        Ok(self.json(&Space::Day.of_day(machine, day))?.unwrap_or_default())
    }

    /// Whether the cache holds every live record of this revision of a sealed log.
    pub fn has_taken(&self, log: &LogId) -> Result<bool> {
        let day = self.taken_day(log.machine, log.day)?;
        Ok(day.logs.get(&log.number).is_some_and(|taken| taken.revision == log.revision))
    }

    /// Each sealed day of a machine that anything has been taken from.
    pub fn days_of(&self, machine: MachineId) -> impl Iterator<Item = Result<(Day, TakenDay)>> {
        self.scan(&Space::Day.key(&[&machine.0])).map(|row| {
            let (key, taken) = row?;
            let day = Day::new(key.last_chunk().copied().map_or(u32::MAX, u32::from_be_bytes));
            Ok((day.map_err(bad_row)?, serde_json::from_slice(taken).map_err(bad_row)?))
        })
    }
}

impl Edit<'_> {
    pub fn set_taken_day(&mut self, machine: MachineId, day: Day, taken: &TakenDay) {
        self.set_json(&Space::Day.of_day(machine, day), taken);
    }
}
