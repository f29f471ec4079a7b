//! Forgets that a file was verified, so that the next pass checks it again, and each index above it.

use leaflog_format::{LogId, Period, names};

use super::Replica;
use crate::cached::keys;
use crate::error::Result;
use crate::folder::{Check, Fingerprint, Role, TopFile};

impl Replica {
    /// Distrusts a log or an index by its name in the folder, and returns its id if it is a log.
    pub fn distrust(&mut self, file: &str) -> Result<Option<LogId>> {
        let Some((machine, period, _)) = names::place_of(file) else { return Ok(None) };
        let day = period.first_day();
        let mut taken = self.cached.taken_day(machine, day)?;
        self.edit(|edit| {
            let [_, year, month, _] = Period::down_to(day);
            edit.delete(&keys::branch(machine, year));
            edit.delete(&keys::branch(machine, month));
            if matches!(period, Period::Day(_)) && taken.index.take().is_some() {
                edit.set_taken_day(machine, day, &taken);
            }
            Ok(())
        })?;
        let verified = self.shared.folder.verified();
        verified.forget(Check::Content, file);
        let is_mine = machine == self.me();
        if is_mine {
            for top in TopFile::ALL {
                verified.forget(Check::Published, &top.file(machine));
            }
        }
        if let Some(known) = self.progress.machines.get_mut(&machine) {
            known.verified_root = None;
            known.has_records = false;
            for fingerprint in known.fingerprints.iter_mut().flatten() {
                *fingerprint = Fingerprint::NO_FILES;
            }
        }
        Ok(if let Role::Log(log, _) = Role::of(file) { Some(log) } else { None })
    }

    /// Forgets how far a log was read while its day was open, so that it is read again from its start.
    pub fn read_again(&mut self, log: &LogId) {
        let known = self.progress.machines.get_mut(&log.machine);
        if let Some(logs) = known.and_then(|known| known.open.get_mut(&log.day)) {
            logs.remove(&log.number);
        }
    }
}
