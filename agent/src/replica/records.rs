//! Takes the verified batches of a log into the cache.

use std::collections::BTreeSet;

use leaflog_format::{BlobRef, FIRST_FORMAT, Fact, Hash, Kind, LogCursor, LogId, LogRead};

use super::WantedValue;
use super::awaited_bytes::names_bytes;
use super::reader::MachineReader;
use crate::cached::keys::Space;
use crate::cached::large::large_values;
use crate::error::Result;
use crate::objects::Objects;
use crate::problem::Problem;
use crate::tree::{Cell, Origin, Source};

/// Large values of more than this length together are not read while the engine's lock is held.
const QUICKLY_READ_BYTES: u64 = 1 << 20;

/// Whole batches of one log.
pub(super) struct Batches<'a> {
    pub log: LogId,
    pub read: &'a LogRead,
    /// The place in the log at which they start.
    pub start: LogCursor,
    /// Up to where the cache has this log already. `None` has the log replace any earlier revision of itself.
    pub cached_up_to: Option<LogCursor>,
    /// The sorted hashes of the records that the day's index marks as collected.
    pub collected: &'a [Hash],
}

impl Batches<'_> {
    fn first_new(&self) -> LogCursor {
        self.cached_up_to.unwrap_or(self.start)
    }

    /// Each record that the cache lacks, with its number in the log.
    fn new_records(&self) -> impl Iterator<Item = (u32, Fact<'_>)> + Clone {
        let cached = self.first_new().records - self.start.records;
        (self.start.records..).zip(self.read.facts.iter()).skip(cached as usize)
    }

    fn is_collected(&self, fact: &Fact) -> bool {
        self.collected.binary_search(&fact.record.hash).is_ok()
    }

    /// The end of the last batch that has only records before the one with this number.
    fn end_before(&self, number: u32) -> LogCursor {
        self.read.batch_ends.iter().rfind(|end| end.records <= number).copied().unwrap_or(self.start)
    }
}

/// Whether a record is a large value that is taken without its text.
fn is_value_on_demand(objects: &Objects, origin: Origin, fact: &Fact) -> bool {
    fact.record.kind == Kind::Large && objects.is_content_on_demand(origin.machine, fact.payload.path)
}

impl MachineReader<'_> {
    /// Takes batches, and returns the place after the last one that the cache now has.
    ///
    /// A batch waits, and those after it too, while one of its large values cannot be read. If its writer has been given
    /// up, only the record of that value is left out.
    pub fn take_records(&mut self, batches: Batches) -> Result<LogCursor> {
        if self.leaves_values_to_fetch(&batches)? {
            return Ok(batches.first_new());
        }
        let mut reached = batches.end_before(u32::MAX);
        let mut passed_over = BTreeSet::new();
        if self.known().passes_over_lost_values() {
            passed_over.extend(self.missing_values(&batches).map(|(number, _)| number));
        } else if let Some((number, problem)) = { self.missing_values(&batches).next() } {
            reached = batches.end_before(number);
            self.note(problem);
            // A reserved record has a version of its own, which may be that of another batch that has been read.
            let waiting = batches
                .new_records()
                .filter(|(number, fact)| *number >= reached.records && !fact.payload.path.is_reserved());
            self.known().waiting.extend(waiting.map(|(_, fact)| fact.record.version));
            if reached.records <= batches.first_new().records {
                return Ok(batches.first_new());
            }
        }

        let origin = Origin::from(batches.log);
        let is_mine = self.is_mine();
        let objects = self.replica.shared.objects.clone();
        let mut latest_time = self.known().latest_time;
        self.replica.edit(|edit| {
            if batches.cached_up_to.is_none() {
                edit.delete_all(&Space::PassedOver.of_log(origin, &[]))?;
                edit.forget_log(origin)?;
            }
            let taken = batches.new_records().take_while(|(number, _)| *number < reached.records);
            for (number, fact) in taken.clone() {
                if batches.is_collected(&fact) {
                    edit.skip_collected(origin, &fact)?;
                    continue;
                }
                if passed_over.contains(&number) {
                    edit.pass_over(origin, &fact);
                    continue;
                }
                if is_mine {
                    edit.note_blob(origin, &fact);
                } else if names_bytes(fact.record.kind, fact.payload.path)
                    || is_value_on_demand(&objects, origin, &fact)
                {
                    edit.await_bytes(origin, number, &fact);
                }
                latest_time = latest_time.max(fact.payload.wall);
            }
            let is_merged =
                |(number, fact): &(u32, Fact)| !batches.is_collected(fact) && !passed_over.contains(number);
            let merged = taken.filter(is_merged).map(|(_, fact)| fact);
            edit.merge(origin, merged.clone())?;
            edit.keep_large_values(origin, merged)
        })?;
        self.known().latest_time = latest_time;
        self.note_late_reading();
        self.known().has_records_of_format_2 |= batches.read.facts.format() > FIRST_FORMAT;
        // These may be a twin's records, under its old id or its new one, so the notes on twins are applied again.
        for known in self.replica.progress.machines.values_mut() {
            known.applied_notes = 0;
        }
        // A log that waits for a value and cannot be taken up in the middle is taken again by each pass. If that used up the
        // pass, another would follow for ever.
        if batches.cached_up_to.is_some() || reached == batches.end_before(u32::MAX) {
            self.reading.spend(batches.read.facts.singles());
        }
        Ok(reached)
    }

    /// Each new record of another machine that has a large value, with its number and that value.
    fn new_values<'b>(&self, batches: &'b Batches) -> impl Iterator<Item = (u32, Fact<'b>, BlobRef)> {
        batches.new_records().filter_map(move |(number, fact)| {
            if fact.record.kind != Kind::Large || self.is_mine() || batches.is_collected(&fact) {
                return None;
            }
            // One that is longer than any value may be is never read, so nothing waits for it.
            let origin = batches.log.into();
            if Cell::of(&fact, origin).is_oversized()
                || is_value_on_demand(&self.replica.shared.objects, origin, &fact)
            {
                return None;
            }
            Some((number, fact, Kind::Large.blob(fact.payload.value)?))
        })
    }

    /// The number of each such record whose value cannot be read, and why it cannot.
    fn missing_values(&self, batches: &Batches) -> impl Iterator<Item = (u32, Problem)> {
        self.new_values(batches).filter_map(|(number, _, blob)| {
            let fetched =
                self.reading.fetched.as_ref().and_then(|fetched| fetched.outcome(self.machine, blob));
            let checked = fetched.unwrap_or_else(|| self.replica.shared.objects.check(self.machine, &blob));
            Some((number, checked.err()?))
        })
    }

    /// Ends the pass if the batches have long values, and the caller can read those before the next. Says whether it did.
    fn leaves_values_to_fetch(&mut self, batches: &Batches) -> Result<bool> {
        let Some(fetched) = &self.reading.fetched else { return Ok(false) };
        let mut unread = Vec::new();
        let mut paths = Vec::new();
        for (_, fact, blob) in self.new_values(batches) {
            match fetched.outcome(self.machine, blob) {
                Some(Ok(())) => continue,
                None if self.replica.shared.objects.is_likely_whole(self.machine, &blob) => {}
                // The check of this value fails quickly, and the batches after it wait for it.
                _ => break,
            }
            let held = self.replica.cached.node(fact.payload.path)?.and_then(|node| node.content);
            let may_win = held.is_none_or(|held| held.version <= fact.record.version);
            unread.push(WantedValue { machine: self.machine, blob, may_win });
            paths.push(fact.payload.path);
        }
        if unread.iter().map(|value| value.blob.size).sum::<u64>() <= QUICKLY_READ_BYTES {
            return Ok(false);
        }
        let mut written_later = BTreeSet::new();
        for (value, path) in unread.iter_mut().zip(paths).rev() {
            value.may_win &= written_later.insert(path);
        }
        self.reading.to_fetch = unread;
        self.reading.stop();
        Ok(true)
    }

    /// Takes the records that were passed over, and whose large values have come since.
    pub fn take_late_values(&mut self) -> Result<()> {
        let cached = self.replica.cached.clone();
        for record in cached.passed_over(self.machine) {
            let record = record?;
            let objects = &self.replica.shared.objects;
            let on_demand = record.facts.iter().find(|fact| is_value_on_demand(objects, record.origin, fact));
            let mut awaited = large_values(&record.facts).filter(|_| on_demand.is_none());
            match awaited.try_for_each(|blob| objects.check(self.machine, &blob)) {
                Ok(()) => {
                    self.replica.edit(|edit| {
                        edit.delete(record.key);
                        on_demand.inspect(|fact| edit.await_bytes(record.origin, 0, fact));
                        edit.merge(record.origin, record.facts.iter())?;
                        edit.keep_large_values(record.origin, record.facts.iter())
                    })?;
                    self.note_late_reading();
                }
                // Its writer has written again, so it is awaited again.
                Err(problem) if !self.known().is_given_up() => self.note(problem),
                Err(_) => {}
            }
        }
        Ok(())
    }
}
