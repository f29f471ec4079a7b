//! Walks a machine's index tree, and descends only where a hash differs from the one that was verified.
//!
//! Each function that returns a `bool` says whether everything beneath its part of the tree is now verified.

use std::sync::Arc;

use leaflog_format::index::{Branch, DayIndex, FileId, LogEntry, MergedTable, Part, Root};
use leaflog_format::{Day, Facts, LogCursor, LogId, MachineId};

use super::reader::MachineReader;
use super::records::Batches;
use super::{Days, Flaw};
use crate::cached::days::{TakenDay, TakenLog};
use crate::cached::keys::{self, Space};
use crate::error::Result;
use crate::folder::{Check, FolderFile, LOG_PARTS, TopFile, Visit, Visitor, walk};
use crate::identity::forks;
use crate::identity::gone::{self, Verdict};
use crate::problem::{Problem, Reason};

impl Visitor for MachineReader<'_> {
    fn branch(&mut self, machine: MachineId, part: &Part) -> Result<Visit> {
        let hash = part.index.hash;
        if self.replica.cached.get(&keys::branch(machine, part.period))? == Some(&hash.0) {
            let days = &mut self.known().days;
            days.verified = days.verified.saturating_add(part.days);
            return Ok(Visit::Done);
        }
        let name = part.period.index_file(machine);
        let opened =
            self.folder().open_verified(&name, hash, |file| Branch::decode(file, machine, part), |_| Ok(()));
        let branch = self.or_report(opened, || Flaw::Table { name, hash });
        Ok(branch.map_or(Visit::Gap, |branch| Visit::Enter(Arc::new(branch))))
    }

    fn day(&mut self, _: MachineId, part: &Part) -> Result<bool> {
        self.read_day(part)
    }

    /// Checks the period's merged table. If all is whole, the cache notes the period's hash, so later passes skip it.
    fn leave(&mut self, part: &Part, branch: &Branch, mut is_whole: bool) -> Result<bool> {
        if let Some(merged) = &branch.merged {
            let hash = merged.file.hash;
            let name = self.folder().merged_file(part.period, branch.machine, hash);
            let opened = self.folder().open_verified(
                &name,
                hash,
                |file| MergedTable::open(file, merged.file),
                MergedTable::verify,
            );
            is_whole &= self.or_report(opened, || Flaw::Table { name, hash }).is_some();
        }
        if is_whole {
            self.replica.edit(|edit| {
                edit.set(&keys::branch(branch.machine, part.period), &part.index.hash.0);
                Ok(())
            })?;
        }
        Ok(is_whole)
    }
}

impl MachineReader<'_> {
    /// Takes in all that is new beneath the machine's root.
    pub fn read_sealed_days(&mut self) -> Result<bool> {
        let known = self.known();
        known.pending_days.clear();
        known.days = Days::default();
        let Some(root) = known.root.clone() else { return Ok(true) };
        if known.verified_root == Some(root.file.hash) || known.estate.unread().covers(&root.position) {
            known.days.verified = root.days;
            return Ok(true);
        }
        let is_whole = match self.open_root(root.file) {
            Some(read) => walk(&read.years, self)?,
            None => {
                let problem = Problem::new(TopFile::Root.file(self.machine), Reason::Mismatched);
                self.known().problems.push(problem);
                false
            }
        };
        let known = self.known();
        known.days.pending = root.days.saturating_sub(known.days.verified);
        if is_whole {
            known.verified_root = Some(root.file.hash);
            known.verified.include(&root.position);
            known.open.retain(|&day, _| Some(day) > root.position.sealed);
            self.replica.mark_unsaved();
        }
        Ok(is_whole)
    }

    /// That very version of the root, if it can be read.
    fn open_root(&self, file: FileId) -> Option<Root> {
        if self.is_mine() {
            return self.replica.shared.own_files.root(file).ok();
        }
        let (root, found) = self.folder().root_index(self.machine).ok()?;
        (found == file).then_some(root)
    }

    fn read_day(&mut self, part: &Part) -> Result<bool> {
        let day = part.period.first_day();
        let machine = self.machine;
        let mut taken = self.replica.cached.taken_day(machine, day)?;
        if taken.index != Some(part.index) && !self.reading.is_over_budget() {
            let before = taken.clone();
            taken.index = None;
            if let Some(index) = self.open_day_index(day, part)
                && self.read_indexed_day(&index, &mut taken)?
            {
                taken.index = Some(part.index);
                taken.in_effect = true;
            }
            if taken != before {
                self.replica.set_taken_day(machine, day, &taken)?;
            }
        }
        let is_whole = taken.index == Some(part.index);
        let known = self.known();
        known.forked |= taken.forked;
        if is_whole {
            known.days.verified = known.days.verified.saturating_add(1);
        } else {
            known.pending_days.insert(day);
        }
        Ok(is_whole)
    }

    fn open_day_index(&mut self, day: Day, part: &Part) -> Option<DayIndex<FolderFile>> {
        let machine = self.machine;
        let open = |file| DayIndex::open(file, machine, day, part.index);
        let opened = self.folder().open_verified(
            &part.period.index_file(machine),
            part.index.hash,
            open,
            DayIndex::verify,
        );
        let index = self.or_note(opened);
        if index.is_none() && self.is_mine() {
            self.reading.flaws.push(Flaw::DayIndex(*part));
            // The index can be built again from the day's logs, so any of those that stand in the way are named too.
            let logs = self.replica.shared.own_files.day_meta(part).map(|meta| meta.logs);
            for log in logs.unwrap_or_default() {
                self.or_note(self.folder().check_content(&log));
            }
        }
        index
    }

    fn read_indexed_day(&mut self, index: &DayIndex<FolderFile>, taken: &mut TakenDay) -> Result<bool> {
        let known = self.known();
        known.latest_time = known.latest_time.max(index.meta.sealed_at);
        forks::compare(index, &known.read_while_open(index.meta.day), taken);
        let mut is_whole = true;
        for log in &index.meta.logs {
            is_whole &= !self.reading.is_over_budget() && self.read_sealed_log(log, taken)?;
        }
        let untaken = index.meta.logs.iter().filter(|log| !taken.logs.contains_key(&log.id.number));
        taken.stated_ends = untaken.map(|log| (log.id.number, log.first_end)).collect();
        Ok(self.read_survivors(index, taken)? && is_whole)
    }

    /// Takes from a day's index which of the entries that were born on that day are gone.
    fn read_survivors(&mut self, index: &DayIndex<FolderFile>, taken: &mut TakenDay) -> Result<bool> {
        let machine = self.machine;
        let day = index.meta.day;
        match gone::judge(index, taken, &self.replica.cached, &self.replica.view(), self.ids)? {
            Verdict::NoNews => {}
            Verdict::Survivors(mut survivors) => {
                // An heir's list may omit entries that this index still has.
                if self.known().estate.is_taken_over() {
                    let so_far = self.replica.cached.survivors(machine, day)?;
                    survivors.retain(|id| so_far.as_ref().is_none_or(|so_far| so_far.contains(id)));
                }
                self.note_late_reading();
                self.replica.edit(|edit| edit.set_survivors(machine, day, survivors.into_iter().map(Ok)))?;
                taken.survivors_revision = index.meta.revision;
            }
            Verdict::Disbelieve => {
                self.replica
                    .edit(|edit| edit.delete_all(&Space::Survivors.of_birth(&machine.creator(), day, &[])))?;
                taken.survivors_revision = 0;
            }
            Verdict::Wait { orphans } => {
                self.reading.orphans.extend(orphans);
                return Ok(false);
            }
            Verdict::Unreadable(problem) => {
                self.note(problem);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn read_sealed_log(&mut self, log: &LogEntry, taken: &mut TakenDay) -> Result<bool> {
        if self.or_report(self.folder().check_content(log), || Flaw::Log(log.clone())).is_none() {
            return Ok(false);
        }
        let earlier = taken.logs.get(&log.id.number).copied();
        if earlier == Some(TakenLog::of(log)) {
            return Ok(true);
        }
        // What a rewrite leaves out must be in the cache first, or a live record would read as absent.
        for &copies in &log.copied_into {
            if !self.replica.cached.taken_day(self.machine, copies)?.in_effect && !self.known().is_given_up()
            {
                return Ok(false);
            }
        }
        if !self.take_sealed_log(log, taken)? {
            return Ok(false);
        }
        if let Some(old) = earlier.filter(|old| old.revision != log.id.revision) {
            for part in LOG_PARTS {
                let replaced = LogId { revision: old.revision, ..log.id }.file(part);
                self.folder().verified().forget(Check::Content, &replaced);
            }
        }
        taken.logs.insert(log.id.number, TakenLog::of(log));
        Ok(true)
    }

    /// Takes those records of a sealed log that were not read while its day was open.
    fn take_sealed_log(&mut self, log: &LogEntry, taken: &mut TakenDay) -> Result<bool> {
        let LogId { day, number, revision, .. } = log.id;
        let read_while_open = self.known().place_in(&log.id);
        let is_as_first_written =
            revision == 1 && log.collected.is_empty() && !taken.logs.contains_key(&number);
        if is_as_first_written && read_while_open == Some(log.end) {
            return Ok(true);
        }
        let Some(read) = self.or_note(self.folder().sealed_log(log)) else { return Ok(false) };
        if self.is_mine() && revision > 1 && !self.forget_dropped_garbage(log.id, &read.facts)? {
            return Ok(false);
        }
        let shared_start = read_while_open.filter(|place| read.batch_ends.contains(place));
        if revision == 1 && shared_start != read_while_open {
            taken.forked = true;
        }
        let start = LogCursor::start(&log.id);
        let reached = self.take_records(Batches {
            log: log.id,
            read: &read,
            start,
            cached_up_to: shared_start.filter(|_| is_as_first_written),
            collected: &log.collected,
        })?;
        // Only a log as it was first written can be taken up again in the middle.
        if reached != log.end && reached != start && is_as_first_written {
            self.known().open.entry(day).or_default().insert(number, reached);
        }
        Ok(reached == log.end)
    }

    /// Forgets the garbage that a rewrite of this machine's log has dropped, piece by piece, and says whether it got to the
    /// end. The last piece goes when the new revision, which holds `facts`, is taken in.
    fn forget_dropped_garbage(&mut self, log: LogId, facts: &Facts) -> Result<bool> {
        let piece = self.reading.piece();
        let before = self.replica.cached.clone();
        if !before.has_garbage(log.into(), piece) {
            return Ok(true);
        }
        let mut dropped = before.dropped_garbage(log.into(), facts);
        while !self.reading.is_over_budget() {
            let keys = dropped.by_ref().take(piece).collect::<Result<Vec<_>>>()?;
            if keys.len() < piece {
                return Ok(true);
            }
            self.replica.delete_rows(&keys)?;
            self.reading.spend(piece);
        }
        Ok(false)
    }
}
