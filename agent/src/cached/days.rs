//! What the cache has taken from each sealed day.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::index::{FileId, LogEntry};
use leaflog_format::{Day, Fact, Hash, LogCursor, LogId, MachineId};
use serde::{Deserialize, Serialize};

use super::keys::Space;
use super::{Cached, Edit, bad_row};
use crate::error::Result;
use crate::tree::LISTS;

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
    /// Where the first revision of each log ended, if that is known although some of the logs have not been taken.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stated_ends: BTreeMap<u32, LogCursor>,
}

impl TakenDay {
    /// Where the first revision of each log ended.
    pub fn first_ends(&self) -> BTreeMap<u32, LogCursor> {
        let of_taken = self.logs.iter().map(|(&number, log)| (number, log.first_end));
        of_taken.chain(self.stated_ends.clone()).collect()
    }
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

    /// The IDs of entries that `space` has for one birth day.
    pub fn ids_born(&self, space: Space, creator: MachineId, day: Day) -> Result<BTreeSet<Hash>> {
        let prefix = space.of_birth(&creator.creator(), day, &[]);
        let id = |key: &[u8]| key[prefix.len()..].try_into().ok().map(Hash);
        self.scan(&prefix).filter_map(|row| row.map(|(key, _)| id(key)).transpose()).collect()
    }

    /// The IDs of the entries of one birth day that are not gone; `None` if nothing has said which those are.
    pub fn survivors(&self, creator: MachineId, day: Day) -> Result<Option<BTreeSet<Hash>>> {
        let marker = self.get(&Space::Survivors.of_birth(&creator.creator(), day, &[]))?;
        marker.map(|_| self.ids_born(Space::Survivors, creator, day)).transpose()
    }

    /// A number that changes whenever the cache takes in a record of a list of survivors.
    pub fn changes_of_lists(&self) -> Result<u64> {
        Ok(self.json(&Space::ListChanges.key(&[]))?.unwrap_or(0))
    }

    /// For each forgotten machine whose files have been deleted here, whether any log or object was left.
    pub fn leftovers(&self) -> Result<BTreeMap<MachineId, bool>> {
        Ok(self.json(&Space::Leftovers.key(&[]))?.unwrap_or_default())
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
    /// Counts a change of the lists of survivors, if any of these records belongs to one.
    pub(super) fn note_lists<'f>(&mut self, mut facts: impl Iterator<Item = Fact<'f>>) -> Result<()> {
        if facts.any(|fact| fact.payload.path.is_reserved() && fact.payload.path.keys().next() == Some(LISTS))
        {
            self.set_json(&Space::ListChanges.key(&[]), &(self.cached.changes_of_lists()? + 1));
        }
        Ok(())
    }

    pub fn set_taken_day(&mut self, machine: MachineId, day: Day, taken: &TakenDay) {
        self.set_json(&Space::Day.of_day(machine, day), taken);
    }
}
