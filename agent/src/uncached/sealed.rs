//! The sealed part of each machine's tree: opening its indexes on demand, and deciding which logs may be used.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use leaflog_format::index::{Branch, DayIndex, LogEntry, MergedTable, Part};
use leaflog_format::{Day, MachineId, Period};
use lru::LruCache;
use parking_lot::Mutex;

use super::Archive;
use super::day::IndexedDay;
use super::files::IndexBytes;
use super::indexer::Indexer;
use crate::error::Result;
use crate::folder::{Visit, Visitor, find_day, walk};
use crate::problem::Problem;

/// About how much memory the opened indexes of days may take together.
const MAX_INDEXES_BYTES: u64 = 48 << 20;
/// Towards that limit, one index counts for at least and at most this much.
const MIN_WEIGHT: u64 = 16 << 10;
const MAX_WEIGHT: u64 = 16 << 20;

/// What has been learnt of sealed periods. Each verdict is made once, so that all answers agree.
#[derive(Default)]
pub(super) struct SealedPeriods(Mutex<Verdicts>);

#[derive(Default)]
struct Verdicts {
    /// The indexes of years and months; `None` for a gap.
    branches: HashMap<(MachineId, Period), Option<Arc<Branch>>>,
    merged: HashMap<(MachineId, Period), Option<Arc<MergedTable<IndexBytes>>>>,
    /// Whether a day's index was there at its first use.
    had_index: HashMap<(MachineId, Day), bool>,
    days: RecentDays,
    /// For a day whose own files are all present, the days that its logs were copied into; `None` for any other day.
    arrived: HashMap<(MachineId, Day), Option<Vec<Day>>>,
    /// The days for which [`Archive::is_in_effect`] holds.
    in_effect: HashSet<(MachineId, Day)>,
    /// For each day that has been read from: nothing if it is whole, or else an index of its usable logs.
    partial_indexes: HashMap<(MachineId, Day), Option<Arc<IndexedDay>>>,
    /// The periods of which a lookup has had to leave out all or part.
    gaps: HashSet<(MachineId, Period)>,
}

/// The indexes of the days that were used most recently.
struct RecentDays {
    indexes: LruCache<(MachineId, Day), Arc<IndexedDay>>,
    bytes: u64,
}

impl Default for RecentDays {
    fn default() -> Self {
        Self { indexes: LruCache::unbounded(), bytes: 0 }
    }
}

impl RecentDays {
    fn put(&mut self, key: (MachineId, Day), day: Arc<IndexedDay>) {
        let weight = |day: &IndexedDay| day.bytes.clamp(MIN_WEIGHT, MAX_WEIGHT);
        self.bytes += weight(&day);
        self.indexes.put(key, day);
        while self.bytes > MAX_INDEXES_BYTES
            && let Some((_, oldest)) = self.indexes.pop_lru()
        {
            self.bytes -= weight(&oldest);
        }
    }
}

impl SealedPeriods {
    pub fn has_gap(&self, machine: MachineId) -> bool {
        self.0.lock().gaps.iter().any(|&(owner, _)| owner == machine)
    }

    pub fn gaps(&self) -> Vec<(MachineId, Period)> {
        self.0.lock().gaps.iter().copied().collect()
    }

    pub fn note_gap(&self, machine: MachineId, period: Period) {
        self.0.lock().gaps.insert((machine, period));
    }

    /// Passes on the `outcome` of a lookup in a period, which is a gap if the lookup has failed.
    pub fn note_gap_if_failed<T, E>(
        &self,
        machine: MachineId,
        period: Period,
        outcome: Result<T, E>,
    ) -> Result<T, E> {
        if outcome.is_err() {
            self.note_gap(machine, period);
        }
        outcome
    }
}

impl Archive {
    /// A year's or month's index; `None` if it is a gap.
    pub(super) fn branch(&self, machine: MachineId, part: &Part) -> Option<Arc<Branch>> {
        let verdicts = &mut *self.sealed.0.lock();
        let open = || Branch::decode(self.files.index(part.period.index_file(machine))?, machine, part);
        let branch =
            verdicts.branches.entry((machine, part.period)).or_insert_with(|| open().ok().map(Arc::new));
        if branch.is_none() {
            verdicts.gaps.insert((machine, part.period));
        }
        branch.clone()
    }

    /// A finished period's merged table, if it is here. It only saves time, so its absence is no gap.
    pub(super) fn merged(&self, branch: &Branch) -> Option<Arc<MergedTable<IndexBytes>>> {
        let file = branch.merged?.file;
        let open = || {
            MergedTable::open(
                self.files.index(self.shared.folder.merged_file(branch.period, branch.machine, file.hash))?,
                file,
            )
        };
        let key = (branch.machine, branch.period);
        self.sealed.0.lock().merged.entry(key).or_insert_with(|| open().ok().map(Arc::new)).clone()
    }

    /// How a day is listed beneath its machine's root; `None` if it is not, or an index above it is a gap.
    pub(super) fn part_of(&self, machine: MachineId, day: Day) -> Option<Part> {
        let years = &self.machines.get(&machine)?.root_to_read()?.years;
        find_day(years, day, |part| self.branch(machine, part).ok_or(())).ok()?
    }

    /// A day's index; `None` if it is a gap.
    pub(super) fn day(&self, machine: MachineId, part: &Part) -> Result<Option<Arc<IndexedDay>>, Problem> {
        let verdicts = &mut *self.sealed.0.lock();
        let date = part.period.first_day();
        let key = (machine, date);
        if let Some(day) = verdicts.days.indexes.get(&key) {
            return Ok(Some(day.clone()));
        }
        if verdicts.had_index.get(&key) == Some(&false) {
            return Ok(None);
        }
        let opened = self.files.index(part.period.index_file(machine));
        let opened = opened.and_then(|bytes| DayIndex::open(bytes, machine, date, part.index));
        if opened.is_err() {
            verdicts.gaps.insert((machine, part.period));
        }
        // An index that fails at its first use is a gap. One that fails after it has been used is an error.
        let had_index = *verdicts.had_index.entry(key).or_insert(opened.is_ok());
        if !had_index {
            return Ok(None);
        }
        let day =
            Arc::new(IndexedDay { index: opened?, bytes: part.index.bytes, max_version: part.max_version });
        verdicts.days.put(key, day.clone());
        Ok(Some(day))
    }

    /// `None` if all of a sealed day's logs may be used; otherwise an index of those that may.
    pub(super) fn partial_index(&self, day: &IndexedDay) -> Result<Option<Arc<IndexedDay>>> {
        let meta = &day.index.meta;
        let machine = meta.machine;
        let key = (machine, meta.day);
        if let Some(verdict) = self.sealed.0.lock().partial_indexes.get(&key) {
            return Ok(verdict.clone());
        }
        let takes_effect =
            |log: &LogEntry| log.copied_into.iter().all(|&later| self.is_in_effect(machine, later));
        let mut verdict = None;
        // A log that was rewritten to nothing waits for its copies too.
        if self.arrived(machine, meta.day).is_none() || !meta.logs.iter().all(takes_effect) {
            self.sealed.note_gap(machine, Period::Day(meta.day));
            let mut indexer = Indexer::new(self, machine, meta.day);
            for log in meta.logs.iter().filter(|log| log.end.records > 0 && takes_effect(log)) {
                match self.shared.folder.sealed_log(log) {
                    Ok(read) => _ = indexer.add(log.clone(), &read)?,
                    Err(problem) => self.shared.folder.doubts().doubt_file(&problem.file),
                }
            }
            verdict = Some(Arc::new(IndexedDay::of_built(machine, indexer.finish()?)?));
        }
        Ok(self.sealed.0.lock().partial_indexes.entry(key).or_insert(verdict).clone())
    }

    /// Whether a day has arrived, and so has each day that it was copied into, all along the chain.
    fn is_in_effect(&self, machine: MachineId, day: Day) -> bool {
        let mut waiting = vec![day];
        let mut reached = HashSet::new();
        while let Some(day) = waiting.pop() {
            if !self.sealed.0.lock().in_effect.contains(&(machine, day)) && reached.insert((machine, day)) {
                let Some(copied_into) = self.arrived(machine, day) else { return false };
                waiting.extend(copied_into);
            }
        }
        self.sealed.0.lock().in_effect.extend(reached);
        true
    }

    /// If a day's index, logs and large values are all present, the days that its logs were copied into.
    fn arrived(&self, machine: MachineId, day: Day) -> Option<Vec<Day>> {
        if let Some(verdict) = self.sealed.0.lock().arrived.get(&(machine, day)) {
            return verdict.clone();
        }
        let indexed = self.part_of(machine, day).and_then(|part| self.day(machine, &part).ok()?);
        let whole = indexed.filter(|indexed| self.has_files(indexed).unwrap_or(false));
        let verdict =
            whole.map(|day| day.index.meta.logs.iter().flat_map(|log| &log.copied_into).copied().collect());
        self.sealed.0.lock().arrived.entry((machine, day)).or_insert(verdict).clone()
    }

    /// Whether a day's logs and the texts of its large values are all present.
    fn has_files(&self, day: &IndexedDay) -> Result<bool, Problem> {
        for log in day.index.meta.logs.iter().filter(|log| log.end.records > 0) {
            self.shared.folder.check_presence(log)?;
            // A wide index has the records themselves, so a lookup in the present does not depend on the log's bytes.
            let needs_log =
                !day.index.meta.wide || self.present.is_some() || self.former_ids.contains(&log.id.machine);
            if needs_log && !self.has_right_end(log)? {
                return Ok(false);
            }
            // Under a former id, the data file may still be the twin's, which only its hash can tell.
            if self.former_ids.contains(&log.id.machine) {
                self.shared.folder.sealed_log(log)?;
            }
        }
        self.has_large_values(day)
    }

    /// Tells a log from one that is still zero-filled, and from a twin's of the same name.
    fn has_right_end(&self, log: &LogEntry) -> Result<bool, Problem> {
        Ok(self.files.crc_before(&log.id, log.end.records)? == log.end.crc)
    }

    /// Whether every day beneath a machine's root has arrived.
    pub(super) fn has_every_day(&self, machine: MachineId) -> bool {
        let root = self.machines.get(&machine).and_then(|known| known.root_to_read());
        root.is_none_or(|root| walk(&root.years, &mut Arrivals(self)).unwrap_or(false))
    }
}

/// Asks of each day whether it has arrived.
struct Arrivals<'a>(&'a Archive);

impl Visitor for Arrivals<'_> {
    fn branch(&mut self, machine: MachineId, part: &Part) -> Result<Visit> {
        Ok(self.0.branch(machine, part).map_or(Visit::Gap, Visit::Enter))
    }

    fn day(&mut self, machine: MachineId, part: &Part) -> Result<bool> {
        if self.0.arrived(machine, part.period.first_day()).is_none() {
            return Ok(false);
        }
        let Some(wide) = self.0.day(machine, part)?.filter(|day| day.index.meta.wide) else {
            return Ok(true);
        };
        Ok(wide.index.meta.logs.iter().all(|log| self.0.has_right_end(log).unwrap_or(false)))
    }
}
