//! Forgets that a file was verified, so that the next pass checks it again, and each index above it.
//!
//! If that check fails, this machine has *lost* something that it may have given a receipt for. It then withdraws its
//! receipt for that machine, until all of the machine's files are verified again.

use leaflog_format::{LogId, MachineId, Period, Position, names};

use super::{Known, Replica};
use crate::cached::keys;
use crate::error::Result;
use crate::folder::{Check, Fingerprint, LOG_PARTS, Role, TopFile};
use crate::problem::{Problem, Reason};

impl Replica {
    /// Distrusts a log or an index by its name in the folder, and returns its id if it is a log.
    pub fn distrust(&mut self, file: &str) -> Result<Option<LogId>> {
        let Some((machine, period, _)) = names::place_of(file) else { return Ok(None) };
        // No pass would verify it again, and an heir needs to know what had been.
        if self.shared.folder.is_shut_out(machine) {
            return Ok(None);
        }
        let log = if let Role::Log(log, _) = Role::of(file) { Some(log) } else { None };
        let is_mine = machine == self.me();
        if !is_mine && log.is_some_and(|log| self.is_as_read_while_open(&log)) {
            // What it lacks has never been here, and the passes wait for that.
            return Ok(None);
        }
        let was_verified = self.was_verified(file, machine, log);
        let is_rolled_back = !is_mine && file == TopFile::Root.file(machine) && self.has_older_root(machine);
        // A missing index has often gone with its whole directory, and a check of the tree sees nothing beneath it.
        let has_taken_more = was_verified && log.is_none() && self.shared.folder.stat(file).is_err();
        self.forget_period(machine, period, has_taken_more || is_rolled_back)?;
        let verified = self.shared.folder.verified();
        verified.forget(Check::Content, file);
        if is_mine {
            self.is_reading_back = false;
            for top in TopFile::ALL {
                verified.forget(Check::Published, &top.file(machine));
            }
        }
        if let Some(known) = self.progress.machines.get_mut(&machine) {
            known.verified_root = None;
            known.has_records = false;
            known.has_lost_files |= is_rolled_back;
            for fingerprint in known.fingerprints.iter_mut().flatten() {
                *fingerprint = Fingerprint::NO_FILES;
            }
            if was_verified && !is_mine {
                known.doubted.insert(file.into());
                // A pass may blame either of a log's two files.
                known.doubted.extend(log.iter().flat_map(|log| LOG_PARTS.map(|part| log.file(part))));
            }
        }
        Ok(log)
    }

    /// Whether a log is of an open day, and the folder still holds all that has been read of it.
    fn is_as_read_while_open(&self, log: &LogId) -> bool {
        let known =
            self.progress.machines.get(&log.machine).filter(|known| Some(log.day) > known.last_sealed_day());
        known
            .and_then(|known| known.place_in(log))
            .is_some_and(|end| self.shared.folder.log_passes_through(log, end))
    }

    /// Whether the folder has an earlier root of `machine` than the one that has been verified.
    fn has_older_root(&self, machine: MachineId) -> bool {
        let verified = self.progress.machines.get(&machine).map_or(0, |known| known.verified.root);
        self.shared.folder.root_index(machine).is_ok_and(|(root, _)| root.sequence() < verified)
    }

    /// Whether a pass has taken anything from this file of `machine`.
    fn was_verified(&self, file: &str, machine: MachineId, log: Option<LogId>) -> bool {
        let Some(known) = self.progress.machines.get(&machine) else { return false };
        self.shared.folder.verified().recall(Check::Content, file).is_some()
            || log.is_some_and(|log| known.place_in(&log).is_some())
            || file == TopFile::Root.file(machine) && known.verified.root > 0
            || file == TopFile::Machine.file(machine) && known.verified != Position::default()
    }

    /// Has the next pass go down to `period`, and with `all_beneath` to each of its days.
    fn forget_period(&mut self, machine: MachineId, period: Period, all_beneath: bool) -> Result<()> {
        let mut days = Vec::new();
        if all_beneath {
            days = self.cached.days_of(machine).collect::<Result<_>>()?;
            days.retain(|(day, _)| period.contains(*day));
        } else if let Period::Day(day) = period {
            days.push((day, self.cached.taken_day(machine, day)?));
        }
        self.edit(|edit| {
            for day in days.iter().map(|(day, _)| *day).chain([period.first_day()]) {
                let [_, year, month, _] = Period::down_to(day);
                edit.delete(&keys::branch(machine, year));
                edit.delete(&keys::branch(machine, month));
            }
            for (day, taken) in &mut days {
                if taken.index.take().is_some() {
                    edit.set_taken_day(machine, *day, taken);
                }
            }
            Ok(())
        })
    }

    /// Forgets how far a log was read while its day was open, so that it is read again from its start.
    pub fn read_again(&mut self, log: &LogId) {
        let known = self.progress.machines.get_mut(&log.machine);
        if let Some(logs) = known.and_then(|known| known.open.get_mut(&log.day)) {
            logs.remove(&log.number);
        }
    }

    /// Distrusts all of a machine whose whole directory has left the folder, as selective sync does it.
    pub(super) fn distrust_if_gone(&mut self, machine: MachineId) -> Result<()> {
        let name = TopFile::Machine.file(machine);
        let known = self.known(machine);
        let is_missing =
            known.problems.iter().any(|problem| problem.file == name && problem.reason == Reason::Missing);
        if is_missing && !known.has_lost_files && known.verified != Position::default() {
            self.distrust(&name)?;
        }
        Ok(())
    }
}

impl Known {
    /// Decides, once a pass has read this machine, whether files that had been verified are lost, or are back.
    pub(super) fn weigh_doubts(&mut self) {
        // An index that is whole in itself is only another version, whose root is on its way.
        let is_loss = |problem: &Problem| {
            problem.damaged
                || problem.reason != Reason::Mismatched
                || matches!(Role::of(&problem.file), Role::Log(..))
        };
        let is_doubted = |problem: &&Problem| self.doubted.contains(&problem.file);
        self.has_lost_files |= self.problems.iter().filter(is_doubted).any(is_loss);
        if self.has_records && self.problems.is_empty() {
            self.doubted.clear();
            self.has_lost_files = false;
        }
    }
}
