//! The sealed part of each machine's tree: opening its indexes on demand, and deciding which logs may be used.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use leaflog_format::index::{Branch, DayIndex, LogEntry, MergedTable, Part};
use leaflog_format::{Day, MachineId, Period};
use lru::LruCache;
use parking_lot::Mutex;

use super::Archive;
use super::day::Indexed;
use super::files::IndexBytes;
use super::large::Lack;
use super::open::Indexer;
use crate::error::Result;
use crate::folder::{Visit, Visitor, find_day, walk};
use crate::problem::Problem;

/// About how much memory the open day indexes may take together, and one of them at least and at most.
const DAYS_BYTES: u64 = 48 << 20;
const DAY_BYTES: std::ops::RangeInclusive<u64> = 16 << 10..=16 << 20;

/// What has been learnt of sealed periods. Each verdict is made once, so that all answers agree.
pub(super) struct Sealed(Mutex<Learnt>);

struct Learnt {
    branches: HashMap<(MachineId, Period), Option<Arc<Branch>>>,
    merged: HashMap<(MachineId, Period), Option<Arc<MergedTable<IndexBytes>>>>,
    /// Whether a day's index was there at its first use.
    had_index: HashMap<(MachineId, Day), bool>,
    days: LruCache<(MachineId, Day), Arc<Indexed>>,
    days_bytes: u64,
    /// The days whose own files are all present, with the days that their logs were copied into.
    arrived: HashMap<(MachineId, Day), Option<Vec<Day>>>,
    in_effect: HashSet<(MachineId, Day)>,
    /// For each day that has been read from: nothing if it is whole, or else an index of its usable logs.
    vetted: HashMap<(MachineId, Day), Option<Arc<Indexed>>>,
    /// The periods of which a lookup has had to leave out all or part.
    gaps: HashSet<(MachineId, Period)>,
}

impl Default for Sealed {
    fn default() -> Self {
        let (branches, merged, had_index, days_bytes, arrived, in_effect, vetted, gaps) = Default::default();
        let days = LruCache::unbounded();
        Self(Mutex::new(Learnt {
            branches,
            merged,
            had_index,
            days,
            days_bytes,
            arrived,
            in_effect,
            vetted,
            gaps,
        }))
    }
}

impl Sealed {
    pub fn has_gap(&self, machine: MachineId) -> bool {
        self.0.lock().gaps.iter().any(|gap| gap.0 == machine)
    }

    pub fn gaps(&self) -> Vec<(MachineId, Period)> {
        self.0.lock().gaps.iter().copied().collect()
    }

    pub fn note_gap(&self, machine: MachineId, period: Period) {
        self.0.lock().gaps.insert((machine, period));
    }
}

fn weight(day: &Indexed) -> u64 {
    day.bytes.clamp(*DAY_BYTES.start(), *DAY_BYTES.end())
}

impl Archive {
    /// A year's or month's index; `None` if it is a gap.
    pub(super) fn branch(&self, machine: MachineId, part: &Part) -> Option<Arc<Branch>> {
        let learnt = &mut *self.sealed.0.lock();
        let open = || Branch::decode(self.files.index(part.period.index_file(machine))?, machine, part);
        let branch =
            learnt.branches.entry((machine, part.period)).or_insert_with(|| open().ok().map(Arc::new));
        learnt.gaps.extend(branch.is_none().then_some((machine, part.period)));
        branch.clone()
    }

    /// A finished period's merged table, if it is here. It only saves time, so its absence is no gap.
    pub(super) fn merged(&self, branch: &Branch) -> Option<Arc<MergedTable<IndexBytes>>> {
        let file = branch.merged?.file;
        let open = || {
            MergedTable::open(self.files.index(branch.period.merged_file(branch.machine, file.hash))?, file)
        };
        let key = (branch.machine, branch.period);
        self.sealed.0.lock().merged.entry(key).or_insert_with(|| open().ok().map(Arc::new)).clone()
    }

    /// How a day is listed beneath its machine's root; `None` if it is not, or an index above it is a gap.
    pub(super) fn part_of(&self, machine: MachineId, day: Day) -> Option<Part> {
        let years = &self.machines.get(&machine)?.root.as_ref()?.years;
        find_day(years, day, |part| self.branch(machine, part).ok_or(())).ok()?
    }

    /// A day's index; `None` if it is a gap.
    pub(super) fn day(&self, machine: MachineId, part: &Part) -> Result<Option<Arc<Indexed>>, Problem> {
        let (learnt, key) = (&mut *self.sealed.0.lock(), (machine, part.period.first_day()));
        if let Some(day) = learnt.days.get(&key) {
            return Ok(Some(day.clone()));
        }
        if learnt.had_index.get(&key) == Some(&false) {
            return Ok(None);
        }
        let opened = self.files.index(part.period.index_file(machine));
        let opened = opened.and_then(|bytes| DayIndex::open(bytes, machine, key.1, part.index));
        learnt.gaps.extend(opened.is_err().then_some((machine, part.period)));
        if !*learnt.had_index.entry(key).or_insert(opened.is_ok()) {
            return Ok(None);
        }
        let day =
            Arc::new(Indexed { index: opened?, bytes: part.index.bytes, max_version: part.max_version });
        learnt.days_bytes += weight(&day);
        learnt.days.put(key, day.clone());
        while learnt.days_bytes > DAYS_BYTES
            && let Some((_, oldest)) = learnt.days.pop_lru()
        {
            learnt.days_bytes -= weight(&oldest);
        }
        Ok(Some(day))
    }

    /// `None` if all of a sealed day's logs may be used; otherwise an index of those that may.
    pub(super) fn vet(&self, day: &Indexed) -> Result<Option<Arc<Indexed>>> {
        let meta = &day.index.meta;
        let (machine, key) = (meta.machine, (meta.machine, meta.day));
        if let Some(verdict) = self.sealed.0.lock().vetted.get(&key) {
            return Ok(verdict.clone());
        }
        let logs = || meta.logs.iter().filter(|log| log.end.records > 0);
        let takes_effect =
            |log: &&LogEntry| log.copied_into.iter().all(|&later| self.is_in_effect(machine, later));
        let mut verdict = None;
        // A log that was rewritten to nothing waits for its copies too.
        if self.arrived(machine, meta.day).is_none() || !meta.logs.iter().all(|log| takes_effect(&log)) {
            self.sealed.note_gap(machine, Period::Day(meta.day));
            let mut indexer = Indexer::new(&self.shared, &self.large, machine, meta.day);
            for log in logs().filter(takes_effect) {
                self.shared
                    .folder
                    .sealed_log(log)
                    .ok()
                    .map(|read| indexer.add(log.clone(), &read))
                    .transpose()?;
            }
            verdict = Some(Arc::new(indexer.finish()?));
        }
        Ok(self.sealed.0.lock().vetted.entry(key).or_insert(verdict).clone())
    }

    /// Whether a day has arrived, and so has each day that it was copied into, all along the chain.
    fn is_in_effect(&self, machine: MachineId, day: Day) -> bool {
        let (mut waiting, mut reached) = (vec![day], HashSet::new());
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

    fn has_files(&self, day: &Indexed) -> Result<bool, Problem> {
        for log in day.index.meta.logs.iter().filter(|log| log.end.records > 0) {
            self.shared.folder.check_presence(log)?;
            // This tells the log from one that is still zero-filled, and from a twin's of the same name.
            if self.files.crc_before(&log.id, log.end.records)? != log.end.crc {
                return Ok(false);
            }
            // Its data file may still be the twin's.
            if self.former_ids.contains(&log.id.machine) {
                self.shared.folder.sealed_log(log)?;
            }
        }
        for place in day.index.large_values()? {
            let large = day.read(&self.files, place)?;
            if !large.collected && self.large.lack_of(&large.cell, place.record) != Lack::Nothing {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether every day beneath a machine's root has arrived.
    pub(super) fn has_every_day(&self, machine: MachineId) -> bool {
        let root = self.machines.get(&machine).and_then(|known| known.root.as_ref());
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
        Ok(self.0.arrived(machine, part.period.first_day()).is_some())
    }
}
