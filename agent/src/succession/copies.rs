//! Reads another machine's logs, and chooses what its heir logs again: all that compaction would keep.
//!
//! Compaction may have moved the records of one batch into several logs. The chosen ones are sorted by version, so that the
//! heir logs each batch in one piece again.
//!
//! A machine that is shut out of an encrypted store may have changed its files since they were verified. Of those, only what
//! agrees with the cache is chosen.

use std::collections::BTreeSet;
use std::sync::Arc;

use leaflog_format::bytes::Reader;
use leaflog_format::index::{FileId, LogEntry, Part};
use leaflog_format::{
    BlobRef, Day, Fact, Facts, Kind, LogCursor, LogId, LogPart, LogRead, MachineId, NodePath, PathRef,
    Period, Position, Record, Time, Version,
};

use crate::compaction::{Due, Judge, Verdict, horizon_for};
use crate::errand;
use crate::error::{Error, ErrorKind, Result};
use crate::folder::{Folder, Visit, Visitor, walk};
use crate::git;
use crate::identity::{Carrier, lists};
use crate::objects::{OnProgress, UNWATCHED, is_announcement};
use crate::problem::{Problem, Reason};
use crate::purges::Purges;
use crate::replica::Known;
use crate::sorter::Sorter;
use crate::store::Published;
use crate::tree::{Cell, Origin, Source};

/// The length of a record without its CRC.
const ENCODED_RECORD_BYTES: usize = 60;

/// What has been found in a machine's logs.
#[derive(Default)]
pub(super) struct Found {
    pub live_records: u64,
    pub history_records: u64,
    pub dropped_records: u64,
    /// The length of the files and large values that the chosen records name.
    pub content_bytes: u64,
    /// From when history is whole without the dropped records.
    pub horizon: Time,
    /// The files that could not be read.
    pub unreadable: Vec<Problem>,
    /// The paths of the chosen records whose bytes are missing.
    pub without_bytes: Vec<NodePath>,
}

/// Goes through one machine's logs.
pub(super) struct Chooser<'a> {
    /// The state by which records are judged.
    judged: &'a Published,
    purges: Purges,
    /// Garbage that was such by this time is dropped. With `None`, only what is purged or collected is.
    window_start: Option<Time>,
    /// What this machine has copied in an earlier take-over.
    already_copied: Position,
    /// The machine whose logs are read, and those that it had taken over.
    writers: BTreeSet<MachineId>,
    folder: Folder,
    /// Whether that machine is shut out.
    is_distrusted: bool,
    progress: OnProgress<'a>,
    /// Takes the chosen records, unless they are only counted.
    chosen: Option<Sorter<Vec<u8>>>,
    found: Found,
}

impl<'a> Chooser<'a> {
    /// A chooser that only counts.
    pub fn new(judged: &'a Published, window_start: Option<Time>, progress: OnProgress<'a>) -> Result<Self> {
        Ok(Self {
            judged,
            purges: Purges::of(&judged.view())?,
            window_start,
            already_copied: Position::default(),
            writers: BTreeSet::new(),
            folder: judged.shared.folder.with_shut_out_machines(),
            is_distrusted: false,
            progress,
            chosen: None,
            found: Found::default(),
        })
    }

    /// Has it keep what it chooses, for [`copy`](Self::copy).
    pub fn keeping(self) -> Self {
        let shared = &self.judged.shared;
        Self { chosen: Some(Sorter::new(shared.host.fs.clone(), &shared.scratch())), ..self }
    }

    pub fn found(&self) -> &Found {
        &self.found
    }

    /// Goes through the logs of `machine`, as far as they are `known`.
    pub fn read(&mut self, machine: MachineId, known: &Known) -> Result<()> {
        let folder = &self.judged.shared.folder;
        self.writers = self.judged.survey.inherited_by([machine]);
        self.writers.insert(machine);
        let earlier = known.estate.successions.get(&folder.me()).filter(|earlier| earlier.whole);
        self.already_copied = earlier.map(|earlier| earlier.at.clone()).unwrap_or_default();
        self.is_distrusted = known.is_shut_out;
        if known.is_shut_out {
            self.already_copied.include(&known.estate.copied);
            self.read_verified_days(machine)?;
        } else if let Some(expected) = &known.root
            && let Some((root, file)) = self.if_readable(folder.root_index(machine))
        {
            if file != expected.file && !known.is_given_up() && known.has_all_records() {
                return Err(Error::new(ErrorKind::Pending, "its files are changing; is it still running?"));
            }
            walk(&root.years, self)?;
        }
        let sealed = known.root.as_ref().and_then(|root| root.position.sealed);
        let has_sealed_all = known.root.as_ref().is_none_or(|root| known.verified.covers(&root.position));
        let mut open = Position::default();
        // A log that was read while its day was open may be all that has come of that day.
        for (&day, logs) in known.open.iter().filter(|(day, _)| Some(**day) > sealed || !has_sealed_all) {
            logs.iter().for_each(|(&number, end)| open.include_log(day, number, end.records));
        }
        known.verified.logs().for_each(|(day, number, records)| open.include_log(day, number, records));
        for (day, number, records) in open.logs() {
            if self.already_copied.records(day, number) < records {
                let verified_end = known.open.get(&day).and_then(|logs| logs.get(&number)).copied();
                self.read_open_log(LogId::first(machine, day, number), records, verified_end)?;
            }
        }
        Ok(())
    }

    /// Goes through the sealed days of a machine by the indexes that the cache has verified, whatever its root now says.
    fn read_verified_days(&mut self, machine: MachineId) -> Result<()> {
        for row in self.judged.cached.days_of(machine) {
            let (day, taken) = row?;
            if Some(day) <= self.already_copied.sealed {
                continue;
            }
            match taken.index {
                Some(index) => _ = self.read_day(machine, day, index)?,
                None if taken.logs.is_empty() => {}
                None => self
                    .found
                    .unreadable
                    .push(Problem::new(Period::Day(day).index_file(machine), Reason::Short)),
            }
        }
        Ok(())
    }

    /// Says whether the day's index could be read.
    fn read_day(&mut self, machine: MachineId, day: Day, index: FileId) -> Result<bool> {
        let Some(index) = self.if_readable(self.folder.index_of_day(machine, day, index)) else {
            return Ok(false);
        };
        for log in index.meta.logs.iter().filter(|log| log.end.records > 0) {
            if let Some(read) = self.if_readable(self.folder.sealed_log(log)) {
                self.choose_from(log, &read)?;
            }
        }
        Ok(true)
    }

    fn read_open_log(&mut self, id: LogId, records: u32, verified_end: Option<LogCursor>) -> Result<()> {
        let Some((log, mut read)) = self.if_readable(self.folder.open_log_so_far(id)) else {
            return Ok(());
        };
        if self.is_distrusted && !verified_end.is_some_and(|end| read.batch_ends.contains(&end)) {
            self.found.unreadable.push(Problem::new(id.file(LogPart::Records), Reason::Mismatched));
            return Ok(());
        }
        if log.end.records < records {
            self.found.unreadable.push(Problem::new(id.file(LogPart::Records), Reason::Short));
        }
        // What the cache has not taken yet cannot be judged, and no succession will cover it.
        let mut taken = Facts::default();
        read.facts.iter().take(records as usize).for_each(|fact| taken.copy(&fact));
        read.facts = taken;
        self.choose_from(&log, &read)
    }

    fn if_readable<T>(&mut self, read: Result<T, Problem>) -> Option<T> {
        read.map_err(|problem| self.found.unreadable.push(problem)).ok()
    }

    fn choose_from(&mut self, log: &LogEntry, read: &LogRead) -> Result<()> {
        errand::check()?;
        let chosen = Judge::new(self.judged, log).sift(read, |path, record, verdict| {
            let is_collected =
                record.stored_hash.is_some_and(|hash| log.collected.binary_search(&hash).is_ok());
            Ok(!is_collected && self.chooses(path, record, verdict)?)
        })?;
        self.judged.cached.0.release();
        if let Some(sorter) = &mut self.chosen {
            chosen.iter().try_for_each(|fact| sorter.push(row_of(&fact)))?;
        }
        let Found { live_records, history_records, dropped_records, .. } = self.found;
        (self.progress)("Reading records", live_records + history_records + dropped_records)
    }

    fn chooses(&mut self, path: PathRef, record: &Cell, verdict: Verdict) -> Result<bool> {
        let writer = record.origin.machine;
        if is_announcement(record.kind, path)
            || git::expects_pack_of(&self.judged.view(), path, record, &self.writers)?
        {
            return Ok(false);
        }
        // An open log is tied to what was verified only by a CRC, which its writer can forge.
        let is_doomed_part = record.kind == Kind::Part && matches!(verdict, Verdict::Garbage(_));
        if self.is_distrusted && !is_doomed_part && self.would_change_cache(path, record)? {
            let Origin { machine, day, log, .. } = record.origin;
            let name = LogId::first(machine, day, log).file(LogPart::Records);
            self.found.unreadable.push(Problem::new(name, Reason::Mismatched));
            return Ok(false);
        }
        if let Verdict::Garbage(garbage) = verdict {
            let death = garbage.death(self.judged, path, record)?;
            let is_purged = Due::Purged(&self.purges).includes(path, record, death);
            // Each heir writes all lists anew, so their history would grow with the square of the number of heirs.
            let is_past = |start| death.seen <= start || lists::contain(path);
            if is_purged || self.window_start.is_some_and(is_past) {
                self.found.dropped_records += 1;
                // Nobody reads the past of the reserved tree by time, and what is purged is no part of history.
                if !is_purged && !path.is_reserved() {
                    let clock = self.judged.shared.host.clock.now();
                    self.found.horizon = self.found.horizon.max(horizon_for(record, death, clock));
                }
                return Ok(false);
            }
            self.found.history_records += 1;
        } else if self.has_own_copy(path, record)? {
            return Ok(false);
        } else {
            self.found.live_records += 1;
        }
        match record.kind.blob(&record.value) {
            Some(blob) if self.has_bytes(writer, &blob) => {
                self.found.content_bytes = self.found.content_bytes.saturating_add(blob.size)
            }
            Some(_) => self.found.without_bytes.push(path.to_path()),
            None => {}
        }
        Ok(true)
    }

    /// Whether a record is neither in the cache, nor replaced or removed by anything there.
    fn would_change_cache(&self, path: PathRef, record: &Cell) -> Result<bool> {
        let view = self.judged.view();
        let (spot, mut node) = view.locate(path)?;
        let outranks =
            node.register(record.kind).as_ref().is_none_or(|held| record.rank_against(held, path).is_gt());
        Ok(outranks && !spot.makes_garbage(record.kind, record.version))
    }

    /// Whether some machine's objects seem to have a blob. Only copying it reads every byte.
    fn has_bytes(&self, writer: MachineId, blob: &BlobRef) -> bool {
        let objects = &self.judged.shared.objects;
        objects.has_text(writer, blob)
            || self.judged.survey.machines.keys().any(|&other| objects.has_arrived(other, blob))
    }

    /// Whether this machine's logs have a live record already, as they may after a take-over that was interrupted.
    fn has_own_copy(&self, path: PathRef, record: &Cell) -> Result<bool> {
        let mut node = self.judged.cached.node(path)?.unwrap_or_default();
        let me = self.judged.shared.folder.me();
        let held = node.register(record.kind).as_ref();
        Ok(held.is_some_and(|held| held.origin.machine == me && held.rank_against(record, path).is_eq()))
    }

    /// Hands the chosen records of `machine` to a carrier, which commits only between two batches of their first writer.
    pub fn copy(
        self,
        machine: MachineId,
        carrier: &mut Carrier,
        commit: impl Fn(&Facts) -> Result<()>,
    ) -> Result<Found> {
        let Some(chosen) = self.chosen else { return Ok(self.found) };
        let mut last_version = Version(0);
        let mut copied = 0;
        for row in chosen.finish()?.distinct() {
            for fact in fact_in(&row?)?.iter() {
                if fact.record.version != last_version {
                    errand::check()?;
                    carrier.commit_if_full(&commit)?;
                    last_version = fact.record.version;
                }
                carrier.add_fact(machine, &fact)?;
                copied += fact.singles() as u64;
                (self.progress)("Copying records", copied)?;
            }
        }
        Ok(self.found)
    }
}

impl Visitor for Chooser<'_> {
    fn branch(&mut self, machine: MachineId, part: &Part) -> Result<Visit> {
        let branch = self.if_readable(self.judged.shared.folder.branch(machine, part));
        Ok(branch.map_or(Visit::Gap, |branch| Visit::Enter(Arc::new(branch))))
    }

    fn day(&mut self, machine: MachineId, part: &Part) -> Result<bool> {
        if Some(part.period.first_day()) <= self.already_copied.sealed {
            return Ok(true);
        }
        self.read_day(machine, part.period.first_day(), part.index)
    }
}

/// A row that sorts by version and then by path. The record and its payload follow, and last comes where the record starts.
fn row_of(fact: &Fact) -> Vec<u8> {
    let key = [&fact.record.version.0.to_be_bytes(), fact.payload.path.bytes()].concat();
    [&key[..], &fact.record.encode(false), fact.raw_payload(), &(key.len() as u32).to_be_bytes()].concat()
}

/// The one fact in a row that [`row_of`] has made.
fn fact_in(row: &[u8]) -> Result<Facts> {
    let read = || {
        let (rest, start) = row.split_last_chunk()?;
        let mut from = Reader(rest.get(u32::from_be_bytes(*start) as usize..)?);
        let (record, _) = Record::decode(from.take(ENCODED_RECORD_BYTES).ok()?).ok()?;
        let mut facts = Facts::default();
        facts.read(record, from.0).ok().map(|()| facts)
    };
    read()
        .ok_or_else(|| Error::new(ErrorKind::Io, "a temporary file in the home has changed; check its disk"))
}

/// How many records in the readable logs of a machine have been replaced or removed.
pub(crate) fn count_garbage(now: &Published, machine: MachineId, known: &Known) -> Result<u64> {
    let mut chooser = Chooser::new(now, Some(Time(u64::MAX)), UNWATCHED)?;
    chooser.read(machine, known)?;
    Ok(chooser.found.dropped_records)
}
