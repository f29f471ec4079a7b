//! This machine's own *garbage*: the records in its logs that have been replaced, removed or copied. The cache notes
//! when it first saw each of them to be garbage, and keeps the sum of their weights for each log.
//!
//! Compaction uses these notes to choose a log. It decides anew for each record whether that may be dropped.

use std::collections::HashSet;

use leaflog_format::bytes::Reader;
use leaflog_format::{Day, Facts, LogCursor, MachineId, PathRef, Time, Version};
use serde::{Deserialize, Serialize};

use super::keys::{self, Space};
use super::{Cached, Edit, bad_row};
use crate::error::Result;
use crate::tree::{Cell, Origin};

/// The time noted for a record that a later log holds too. It needs no keeping for history.
const COPIED: Time = Time(0);

/// What a single record takes besides its path and value: its 64 bytes, the start of its payload, and its rows in an index.
const SINGLE_RECORD_BYTES: usize = 124;

/// About how many bytes a record takes in the folder, before compression.
#[inline]
pub(crate) fn weight(path: PathRef, record: &Cell) -> u64 {
    match record.stored_hash {
        Some(_) => (SINGLE_RECORD_BYTES + path.bytes().len() + record.value.len()) as u64,
        None => weight_of_member(path.key().as_bytes(), &record.value),
    }
}

#[inline]
pub(super) fn weight_of_member(key: &[u8], value: &[u8]) -> u64 {
    (key.len() + value.len() + 2) as u64
}

/// Some of a log's records, with the sum of their [`weight`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Amount {
    records: u32,
    /// It is zero in a cache of release 1.
    #[serde(default)]
    weight: u64,
}

impl Amount {
    fn add(&mut self, more: Amount) {
        self.records = self.records.saturating_add(more.records);
        self.weight = self.weight.saturating_add(more.weight);
    }
}

/// The garbage of one log.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    records: u32,
    #[serde(default)]
    weight: u64,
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
        self.weight = self.weight.saturating_add(more.weight);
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

    /// Its row, which also has the record's weight.
    fn row(self, weight: u64) -> Vec<u8> {
        [self.seen.0, self.needed_until.0, weight].map(u64::to_be_bytes).concat()
    }
}

/// The weight in a row that [`Death::row`] has made.
fn weight_in(row: &[u8]) -> u64 {
    Reader(row.get(16..).unwrap_or_default()).u64().unwrap_or(0)
}

/// Why a record is garbage.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    /// The log of this later day has a copy of it.
    CopiedInto(Day),
    /// The record with this version has replaced or removed it. The version is zero if that record is not known.
    BeatenBy(Version),
}

fn key(path: PathRef, record: &Cell) -> Vec<u8> {
    Space::Garbage
        .of_log(record.origin, &[&record.version.0.to_be_bytes()[..], &record.hash(path).0].concat())
}

/// The key that each single record and each member of a bundle would have as garbage.
fn keys_of(origin: Origin, facts: &Facts) -> HashSet<Vec<u8>> {
    let mut keys = HashSet::new();
    let mut path = Vec::new();
    for fact in facts.iter() {
        let record = Cell::of(&fact, origin);
        match fact.members() {
            Some(members) => {
                keys.extend(members.map(|member| {
                    key(member.payload(&fact.payload, &mut path).path, &record.member(&member))
                }))
            }
            None => keys.extend([key(fact.payload.path, &record)]),
        }
    }
    keys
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
    pub fn death_of(&self, path: PathRef, record: &Cell) -> Result<Option<Death>> {
        self.get(&key(path, record))?.map(Death::read).transpose()
    }

    /// Whether at least `count` of a log's records are noted as garbage.
    pub fn has_garbage(&self, origin: Origin, count: usize) -> bool {
        self.scan(&Space::Garbage.of_log(origin, &[])).take(count).count() == count
    }

    /// The keys of the notes on those records of a log that its new revision, which holds `facts`, has left out.
    pub fn dropped_garbage(&self, origin: Origin, facts: &Facts) -> impl Iterator<Item = Result<Vec<u8>>> {
        let kept = keys_of(origin, facts);
        let keys = self.scan(&Space::Garbage.of_log(origin, &[])).map(|row| Ok(row?.0.to_vec()));
        keys.filter(move |key| !key.as_ref().is_ok_and(|key| kept.contains(key)))
    }

    /// How much of the log that has this `tally` and `end` was already garbage at `time`, from 0 to 1.
    pub fn share_of_garbage(
        &self,
        origin: Origin,
        tally: &Tally,
        end: &LogCursor,
        time: Time,
    ) -> Result<f64> {
        let garbage = self.garbage_by(origin, tally, time)?;
        let merged: Amount = self.json(&Space::LogSize.of_log(origin, &[]))?.unwrap_or_default();
        // A record may have been merged twice, or before weights were noted. So only their average weight is used.
        let whole = u128::from(merged.weight) * u128::from(end.records) / u128::from(merged.records.max(1));
        let share = if garbage.weight > 0 && whole > 0 {
            garbage.weight as f64 / whole as f64
        } else {
            f64::from(garbage.records) / f64::from(end.records.max(1))
        };
        Ok(share.min(1.0))
    }

    fn garbage_by(&self, origin: Origin, tally: &Tally, time: Time) -> Result<Amount> {
        let mut garbage = Amount::default();
        match tally.seen {
            Some((_, last)) if last <= time => {
                garbage = Amount { records: tally.records, weight: tally.weight }
            }
            Some((first, _)) if first <= time => {
                for row in self.scan(&Space::Garbage.of_log(origin, &[])) {
                    let (_, row) = row?;
                    if Death::read(row)?.seen <= time {
                        garbage.add(Amount { records: 1, weight: weight_in(row) });
                    }
                }
            }
            _ => {}
        }
        Ok(garbage)
    }
}

impl Edit<'_> {
    /// Notes that so many of a log's records, with this weight, have been taken in, if the log is this machine's.
    pub(super) fn note_size(&mut self, origin: Origin, records: usize, weight: u64) {
        if origin.machine == self.me {
            self.sizes.entry(origin).or_default().add(Amount { records: records as u32, weight });
        }
    }

    /// Notes that a record is garbage, if it is this machine's.
    pub(super) fn note_garbage(&mut self, path: PathRef, cell: &Cell, cause: Cause) -> Result<()> {
        if cell.origin.machine != self.me {
            return Ok(());
        }
        let key = key(path, cell);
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
        let weight = weight(path, cell);
        self.set(&key, &death.row(weight));
        self.noted_garbage.insert(key);
        let blob_seen = cell.kind.blob(&cell.value).filter(|_| copied_into.is_none()).map(|_| seen);
        let more = Tally { records: 1, weight, seen: Some((seen, seen)), copied_into, blob_seen };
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
        for (origin, more) in std::mem::take(&mut self.sizes) {
            let key = Space::LogSize.of_log(origin, &[]);
            let mut size: Amount = self.cached.json(&key)?.unwrap_or_default();
            size.add(more);
            self.set_json(&key, &size);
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
        for space in
            [Space::Garbage, Space::Tally, Space::LogSize, Space::AwaitedBytes, Space::OnDemand, Space::Blob]
        {
            self.delete_all(&space.of_log(origin, &[]))?;
        }
        self.flush()
    }
}
