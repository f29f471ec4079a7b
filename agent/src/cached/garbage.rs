//! This machine's own *garbage*: the records in its logs that have been replaced, removed or copied. The cache notes
//! when it first saw each of them to be garbage, and keeps a count for each log.
//!
//! Compaction uses these notes to choose a log. It decides anew for each record whether that may be dropped.

use leaflog_format::bytes::Reader;
use leaflog_format::{Day, Hash, MachineId, Time, Version};
use serde::{Deserialize, Serialize};

use super::keys::{self, Space};
use super::{Cached, Edit, bad_row};
use crate::error::Result;
use crate::tree::{Cell, Origin};

/// The time noted for a record that a later log holds too. It needs no keeping for history.
const COPIED: Time = Time(0);

/// The garbage of one log.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub records: u32,
    /// When the first and the last of those records became garbage.
    pub seen: Option<(Time, Time)>,
    /// The latest day that holds copies from this log.
    pub copied_into: Option<Day>,
    /// When the first record whose content is still in the object store became garbage.
    pub blob_seen: Option<Time>,
}

impl Tally {
    fn add(&mut self, more: Tally) {
        let spans = self.seen.into_iter().chain(more.seen);
        self.seen = spans.reduce(|(first, last), (from, until)| (first.min(from), last.max(until)));
        self.records = self.records.saturating_add(more.records);
        self.copied_into = self.copied_into.max(more.copied_into);
        self.blob_seen = self.blob_seen.into_iter().chain(more.blob_seen).min();
    }
}

/// When a record became garbage, by two measures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Death {
    /// When this machine first saw it as garbage, by its own clock. The history window runs from then.
    pub seen: Time,
    /// The time in the version of the record that replaced or removed it. States of the tree before that time need the
    /// record, whatever this machine's clock reads.
    pub needed_until: Time,
}

impl Death {
    fn read(row: &[u8]) -> Result<Self> {
        let mut from = Reader(row);
        let seen = Time(from.u64().map_err(bad_row)?);
        // A cache of release 1 has only the first time.
        let needed_until = from.u64().map_or(seen, Time);
        Ok(Self { seen, needed_until })
    }

    fn row(self) -> Vec<u8> {
        [self.seen.0.to_be_bytes(), self.needed_until.0.to_be_bytes()].concat()
    }
}

/// Why a record is garbage.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    /// The log of this later day has a copy of it.
    CopiedInto(Day),
    /// The record with this version has replaced or removed it. The version is zero if that record is not known.
    BeatenBy(Version),
}

fn key(origin: Origin, version: Version, hash: Hash) -> Vec<u8> {
    Space::Garbage.of_log(origin, &[&version.0.to_be_bytes()[..], &hash.0].concat())
}

impl Cached {
    /// Each of the logs of this machine, `me`, that has garbage, oldest first.
    pub fn tallies(&self, me: MachineId) -> Result<Vec<(Origin, Tally)>> {
        let tally = |row: Result<(&[u8], &[u8])>| {
            let (key, tally) = row?;
            let (origin, _) = keys::origin(key).ok_or_else(|| bad_row(()))?;
            Ok((origin, serde_json::from_slice(tally).map_err(bad_row)?))
        };
        self.scan(&Space::Tally.key(&[&me.0])).map(tally).collect()
    }

    /// When this record of this machine's became garbage.
    pub fn death_of(&self, cell: &Cell) -> Result<Option<Death>> {
        self.get(&key(cell.origin, cell.version, cell.hash))?.map(Death::read).transpose()
    }

    /// How many of a log's records were already garbage at `time`.
    pub fn garbage_by(&self, origin: Origin, tally: &Tally, time: Time) -> Result<u32> {
        match tally.seen {
            Some((_, last)) if last <= time => Ok(tally.records),
            Some((first, _)) if first <= time => {
                let rows = self.scan(&Space::Garbage.of_log(origin, &[]));
                rows.map(|row| Ok(u32::from(Death::read(row?.1)?.seen <= time))).sum()
            }
            _ => Ok(0),
        }
    }
}

impl Edit<'_> {
    /// Notes that a record is garbage, if it is this machine's.
    pub(super) fn note_garbage(&mut self, cell: &Cell, cause: Cause) -> Result<()> {
        if cell.origin.machine != self.me {
            return Ok(());
        }
        let key = key(cell.origin, cell.version, cell.hash);
        if self.noted_garbage.contains(&key) || self.cached.get(&key)?.is_some() {
            return Ok(());
        }
        let mut copied_into = None;
        let death = match cause {
            Cause::CopiedInto(day) => {
                copied_into = Some(day);
                Death { seen: COPIED, needed_until: COPIED }
            }
            Cause::BeatenBy(version) => {
                let needed_until = version.max(cell.version).max(cell.replaced).time();
                self.earlier_deaths.get(&key).copied().unwrap_or(Death { seen: self.now, needed_until })
            }
        };
        let seen = death.seen;
        self.set(&key, &death.row());
        self.noted_garbage.insert(key);
        let blob_seen = cell.kind.blob(&cell.value).filter(|_| copied_into.is_none()).map(|_| seen);
        let more = Tally { records: 1, seen: Some((seen, seen)), copied_into, blob_seen };
        self.tallies.entry(cell.origin).or_default().add(more);
        Ok(())
    }

    pub(super) fn write_tallies(&mut self) -> Result<()> {
        for (origin, more) in std::mem::take(&mut self.tallies) {
            let key = Space::Tally.of_log(origin, &[]);
            let mut tally: Tally = self.cached.json(&key)?.unwrap_or_default();
            tally.add(more);
            self.set_json(&key, &tally);
        }
        Ok(())
    }

    /// Forgets what was noted of a log's records, before another revision of it is taken in.
    pub fn forget_log(&mut self, origin: Origin) -> Result<()> {
        self.flush()?;
        for row in self.cached.scan(&Space::Garbage.of_log(origin, &[])) {
            let (key, death) = row?;
            self.earlier_deaths.insert(key.to_vec(), Death::read(death)?);
        }
        for space in [Space::Garbage, Space::Tally, Space::AwaitedBytes, Space::Blob] {
            self.delete_all(&space.of_log(origin, &[]))?;
        }
        self.flush()
    }
}
