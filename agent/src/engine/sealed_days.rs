//! Walks a machine's index tree, descending only where a hash differs from the one that was verified.

use leaflog_format::index::{Branch, DayIndex, LogEntry, Part};
use leaflog_format::{Day, Hash, LogCursor, LogId, MachineId, Period};

use super::Engine;
use super::mend::Top;
use super::pass::Budget;
use super::progress::{TakenDay, TakenLog};
use crate::cached::keys::{self, Space};
use crate::error::Result;
use crate::folder::{Folder, FolderFile};
use crate::problem::{Problem, Reason};
use crate::reading::LOG_PARTS;
use crate::store::Days;

impl Engine {
    /// Takes in all that is new beneath a machine's root, and says whether all of it is verified.
    pub(super) fn read_sealed_days(&mut self, machine: MachineId, budget: &mut Budget) -> Result<bool> {
        let known = self.known(machine);
        (known.pending_days, known.days) = (Default::default(), Days::default());
        let Some(root) = known.root.clone() else { return Ok(true) };
        if known.walked == Some(root.file.hash) {
            known.days.verified = root.days;
            return Ok(true);
        }
        // Whatever keeps the root from being read is noted below, as its problem.
        let read = match machine == self.me() {
            true => self.shared.own_root(root.file).ok(),
            false => self
                .shared
                .folder
                .root_index(machine)
                .ok()
                .filter(|(_, file)| *file == root.file)
                .map(|(root, _)| root),
        };
        let whole = match read {
            Some(read) => self.read_parts(&read.years, budget)?,
            None => {
                self.known(machine).problems.push(Problem::new(Top::Root.file(machine), Reason::Mismatched));
                false
            }
        };
        let known = self.known(machine);
        known.days.pending = root.days.saturating_sub(known.days.verified);
        if whole {
            known.walked = Some(root.file.hash);
            known.verified.include(&root.position);
            known.open.retain(|&day, _| Some(day) > root.position.sealed);
            self.cache_is_behind = true;
        }
        Ok(whole)
    }

    /// Newest first, so that copies are in before the rewrites that wait for them.
    fn read_parts(&mut self, branch: &Branch, budget: &mut Budget) -> Result<bool> {
        branch.parts.iter().rev().try_fold(true, |whole, part| {
            Ok(whole
                & match part.period {
                    Period::Day(day) => self.read_day(branch.machine, day, part, budget)?,
                    _ => self.read_branch(branch.machine, part, budget)?,
                })
        })
    }

    fn read_branch(&mut self, machine: MachineId, part: &Part, budget: &mut Budget) -> Result<bool> {
        let key = keys::branch(machine, part.period);
        if self.cached.get(&key)? == Some(&part.index.hash.0) {
            let verified = &mut self.known(machine).days.verified;
            *verified = verified.saturating_add(part.days);
            return Ok(true);
        }
        let name = part.period.index_file(machine);
        let Some(branch) =
            self.fetch(machine, &name, part.index.hash, |file, _| Branch::decode(file, machine, part))?
        else {
            return Ok(false);
        };
        let mut whole = self.read_parts(&branch, budget)?;
        if let Some(merged) = &branch.merged {
            let open = |file, checked: bool| {
                leaflog_format::index::MergedTable::open(file, merged.file)
                    .and_then(|table| if checked { Ok(()) } else { table.verify() })
            };
            whole &= self
                .fetch(machine, &part.period.merged_file(machine, merged.file.hash), merged.file.hash, open)?
                .is_some();
        }
        if whole {
            self.edit(|edit| {
                edit.set(&key, &part.index.hash.0);
                Ok(())
            })?;
        }
        Ok(whole)
    }

    /// Opens an index with `open`, which is told whether this version of the file has been checked before.
    /// One of this machine's own is published again if need be. A problem is noted, and gives `None`.
    fn fetch<T>(
        &mut self,
        machine: MachineId,
        name: &str,
        hash: Hash,
        open: impl Fn(FolderFile, bool) -> Result<T, Problem>,
    ) -> Result<Option<T>> {
        let hashed = self.cached.hashed(name)?;
        let attempt = |folder: &Folder| {
            let file = folder.open(name)?;
            let print = file.stat.print();
            open(file, hashed == Some((print, hash))).map(|opened| (opened, print))
        };
        let opened = match attempt(&self.shared.folder) {
            Err(problem) if self.is_mine_to_mend(machine, &problem) && self.restore_file(name, hash) => {
                attempt(&self.shared.folder)
            }
            opened => opened,
        };
        let Some((opened, print)) = self.or_note(machine, opened) else { return Ok(None) };
        self.remember_hash(name, print, hash).map(|()| Some(opened))
    }

    fn is_mine_to_mend(&self, machine: MachineId, problem: &Problem) -> bool {
        machine == self.me() && problem.reason != Reason::Unreadable
    }

    pub(super) fn or_note<T>(&mut self, machine: MachineId, outcome: Result<T, Problem>) -> Option<T> {
        let problem = |problem| self.shared.folder.judge(machine, problem, self.now());
        outcome.map_err(problem).map_err(|problem| self.known(machine).problems.push(problem)).ok()
    }

    fn remember_hash(&mut self, name: &str, print: u64, hash: Hash) -> Result<()> {
        if self.cached.hashed(name)? == Some((print, hash)) {
            return Ok(());
        }
        self.edit(|edit| {
            edit.set_hashed(name, print, hash);
            Ok(())
        })
    }

    fn read_day(&mut self, machine: MachineId, day: Day, part: &Part, budget: &mut Budget) -> Result<bool> {
        let mut taken = self.cached.taken_day(machine, day)?;
        if taken.index != Some(part.index) && !budget.is_spent() {
            let open = |file, checked: bool| {
                DayIndex::open(file, machine, day, part.index)
                    .and_then(|index| if checked { Ok(index) } else { index.verify().map(|()| index) })
            };
            let before = taken.clone();
            taken.index = None;
            let (name, noted) = (part.period.index_file(machine), self.known(machine).problems.len());
            let mut index = self.fetch(machine, &name, part.index.hash, open)?;
            // If it cannot be built again, its problem stays noted, and the logs that are to blame are named below.
            if index.is_none() && machine == self.me() && self.rebuild_index(part).is_ok() {
                self.known(machine).problems.truncate(noted);
                index = self.fetch(machine, &name, part.index.hash, open)?;
            }
            let index_is_lost = index.is_none() && machine == self.me();
            if let Some(index) = index {
                self.look_for_fork(&index, &mut taken);
                let mut whole = true;
                for log in &index.meta.logs {
                    whole &= !budget.is_spent() && self.read_sealed_log(log, &mut taken, budget)?;
                }
                whole &= self.read_births(&index, &mut taken)?;
                (taken.index, taken.in_effect) = (whole.then_some(part.index), taken.in_effect || whole);
            }
            if index_is_lost {
                self.check_own_logs(part)?;
            }
            if taken != before {
                self.edit(|edit| {
                    edit.set_json(&Space::Day.of_day(machine, day), &taken);
                    Ok(())
                })?;
            }
        }
        let (known, whole) = (self.known(machine), taken.index == Some(part.index));
        known.forked |= taken.forked;
        if whole {
            known.days.verified = known.days.verified.saturating_add(1);
        } else {
            known.pending_days.insert(day);
        }
        Ok(whole)
    }

    /// Names the logs that keep one of this machine's indexes from being built again.
    fn check_own_logs(&mut self, part: &Part) -> Result<()> {
        // Without a list of the logs, only the index is named.
        for log in self.shared.own_meta(part).map(|meta| meta.logs).unwrap_or_default() {
            let checked = self.check_content(&log)?;
            self.or_note(log.id.machine, checked);
        }
        Ok(())
    }

    /// Notes whether an index tells another history of its day than the one that has been read.
    fn look_for_fork(&mut self, index: &DayIndex<FolderFile>, taken: &mut TakenDay) {
        let meta = &index.meta;
        let earlier = std::mem::replace(&mut taken.first_hash, index.first_hash());
        taken.forked |= earlier != Hash::default() && earlier != taken.first_hash;
        let latest = &mut self.known(meta.machine).latest_time;
        *latest = meta.sealed_at.max(*latest);
        let first_end = |number| meta.log(number).map(|log| log.first_end);
        taken.forked |= !self.known(meta.machine).has_read_a_start_of(meta.day, first_end);
        let read = self.known(meta.machine).ends_read(meta.day, taken).into_iter();
        taken.doubted.extend(read.filter(|&(number, end)| first_end(number) != Some(end)).map(|read| read.0));
    }

    /// Takes from a rewritten index which entries are gone, unless the day has had two histories.
    fn read_births(&mut self, index: &DayIndex<FolderFile>, taken: &mut TakenDay) -> Result<bool> {
        let meta = &index.meta;
        if meta.revision > 1 && !self.has_no_orphans(index)? {
            return Ok(false);
        }
        if taken.forked && taken.births > 0 {
            self.edit(|edit| {
                edit.delete_all(&Space::Births.of_birth(&meta.machine.creator(), meta.day, &[]))
            })?;
            taken.births = 0;
        }
        if meta.revision > taken.births.max(1) && !taken.forked {
            let Some(listed) = self.or_note(meta.machine, index.containers().collect::<Result<Vec<_>, _>>())
            else {
                return Ok(false);
            };
            let listed = listed.into_iter().chain(self.deleted_on_parting(index)?);
            self.edit(|edit| edit.set_births(meta.machine, meta.day, listed.map(Ok)))?;
            taken.births = meta.revision;
        }
        Ok(true)
    }

    fn read_sealed_log(&mut self, log: &LogEntry, taken: &mut TakenDay, budget: &mut Budget) -> Result<bool> {
        let LogId { machine, day, number, revision } = log.id;
        let earlier = taken.logs.get(&number).copied();
        let read_while_open = self.known(machine).open.get(&day).and_then(|logs| logs.get(&number)).copied();
        let checked = match self.check_content(log)? {
            Err(problem) if self.is_mine_to_mend(machine, &problem) && self.restore_log(log) => {
                self.check_content(log)?
            }
            checked => checked,
        };
        if self.or_note(machine, checked).is_none() {
            return Ok(false);
        }
        if earlier == Some(TakenLog::of(log)) {
            return Ok(true);
        }
        // What a rewrite leaves out must be in the cache first, or a live record would read as absent.
        for &copies in &log.copied_into {
            if !self.cached.taken_day(machine, copies)?.in_effect && !self.known(machine).is_given_up() {
                return Ok(false);
            }
        }
        let is_as_written = revision == 1 && log.collected.is_empty() && earlier.is_none();
        if !(is_as_written && read_while_open == Some(log.end)) {
            let Some(read) = self.or_note(machine, self.shared.folder.sealed_log(log)) else {
                return Ok(false);
            };
            let from = read_while_open.filter(|place| read.batch_ends.contains(place));
            taken.forked |= revision == 1 && from != read_while_open;
            let (start, from) = (LogCursor::start(&log.id), from.filter(|_| is_as_written));
            let reached = self.take(log.id, &read, (start, from), &log.collected, budget)?;
            if reached != log.end {
                // Only a log as it was first written can be taken up again in the middle.
                if is_as_written && reached != start {
                    self.known(machine).open.entry(day).or_default().insert(number, reached);
                }
                return Ok(false);
            }
        }
        if let Some(old) = earlier.filter(|old| old.revision != revision) {
            let names = LOG_PARTS.map(|part| LogId { revision: old.revision, ..log.id }.file(part));
            self.edit(|edit| {
                names.iter().for_each(|name| edit.forget_hashed(name));
                Ok(())
            })?;
        }
        taken.logs.insert(number, TakenLog::of(log));
        Ok(true)
    }

    /// Whether both files of a log hash as the index says. Each version of a file is hashed once.
    fn check_content(&mut self, log: &LogEntry) -> Result<Result<(), Problem>> {
        if let Err(problem) = self.shared.folder.check_presence(log) {
            return Ok(Err(problem));
        }
        for part in LOG_PARTS.into_iter().filter(|_| log.end.records > 0) {
            let (name, folder) = (log.id.file(part), &self.shared.folder);
            let hashed = self.cached.hashed(&name)?;
            let found = folder.open(&name).and_then(|file| match hashed {
                Some(known) if known.0 == file.stat.print() => Ok(known),
                _ => Ok((file.stat.print(), file.hash(log.end.offset(part))?)),
            });
            let Ok((print, hash)) = found else { return Ok(found.map(drop)) };
            self.remember_hash(&name, print, hash)?;
            if hash != log.hash(part) {
                return Ok(Err(Problem::new(name, Reason::Mismatched)));
            }
        }
        Ok(Ok(()))
    }

    /// Forgets that these files were verified, so that the next pass checks them and all above them again.
    pub fn distrust(&mut self, problems: &[Problem]) -> Result<()> {
        for Problem { file, .. } in problems {
            let Some((machine, period, name)) = leaflog_format::names::place_of(file) else { continue };
            let day = period.first_day();
            let mut taken = self.cached.taken_day(machine, day)?;
            let was_whole = matches!(period, Period::Day(_)) && taken.index.take().is_some();
            self.edit(|edit| {
                edit.forget_hashed(file);
                Period::down_to(day)[1..3]
                    .iter()
                    .for_each(|&above| edit.delete(&keys::branch(machine, above)));
                was_whole.then(|| edit.set_json(&Space::Day.of_day(machine, day), &taken));
                Ok(())
            })?;
            let log = LogId::parse(machine, day, name).map(|(log, _)| log.number);
            let Some(known) = self.progress.machines.get_mut(&machine) else { continue };
            (known.walked, known.has_records) = (None, false);
            known.prints.iter_mut().flatten().for_each(|print| *print = 0);
            match self.state.open.as_mut().filter(|open| machine == self.state.machine.id && open.day == day)
            {
                Some(open) => (1..)
                    .zip(&mut open.logs)
                    .filter(|(number, _)| Some(*number) == log)
                    .for_each(|(_, log)| log.print = None),
                None => known
                    .open
                    .get_mut(&day)
                    .into_iter()
                    .for_each(|logs| logs.retain(|&number, _| Some(number) != log)),
            }
        }
        Ok(())
    }
}
