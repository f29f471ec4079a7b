//! The rule for when an old file may be deleted: once no other machine can still need it.
//!
//! A log, a pack or a generation that has been replaced stays until every other machine's receipt covers its
//! replacement, or for 30 days at most. So does a journal or a private copy, from which a file could be published again.
//! [`Survey::kept_for`] decides that for all of them. If a sync tool brings such a file back later, it has had its wait,
//! and the next scrub deletes it at once.
//!
//! A repository's pack logs wait for the same machines, [`Survey::awaitable`]. But another machine's push may build on
//! them, so a receipt is not enough and there is no time limit: `git/epochs.rs` waits for each machine's *floor*.

use std::time::Duration;

use leaflog_format::{MachineId, Position, Time};

use super::{Engine, Survey};
use crate::error::Result;
use crate::replica::Known;
use crate::writer::Freed;

/// Nothing is held back for another machine for longer than this.
const PATIENCE: Duration = Duration::from_secs(30 * 86_400);

impl Survey {
    /// The machines whose acknowledgement counts: all members that are not retired, or have written again since and have not
    /// been forgotten.
    pub fn awaitable(&self) -> impl Iterator<Item = (MachineId, &Known)> {
        let machines = self.machines.iter().map(|(&id, known)| (id, known));
        machines.filter(|(_, known)| !known.is_shut_out).filter(|(_, known)| {
            known.retired.is_none() || known.has_written_since_retiring() && known.estate.forgotten.is_none()
        })
    }

    /// The machines for which an old file of this machine, `me`, has to stay; `None` if it may be deleted. It was replaced
    /// `age` ago, and `has_acknowledged` says whether a machine holds what replaced it.
    pub fn kept_for(
        &self,
        me: MachineId,
        age: Duration,
        has_acknowledged: impl Fn(MachineId, &Known) -> bool,
    ) -> Option<Vec<MachineId>> {
        if age >= PATIENCE {
            return None;
        }
        let behind = self.awaitable().filter(|&(id, known)| id != me && !has_acknowledged(id, known));
        let behind: Vec<_> = behind.map(|(id, _)| id).collect();
        // Before the first pass it is not known who the others are.
        if behind.is_empty() && self.surveyed { None } else { Some(behind) }
    }
}

impl Engine {
    /// Removes the journals, private copies and replaced logs for which no other machine is awaited any more.
    pub fn remove_expired_files(&mut self) -> Result<Freed> {
        // The writer keeps the object store from collecting the last commit's large values until their records are in
        // the folder, which they are by now.
        self.writer.release_values();
        if !self.writer.has_expired_files(self.awaits_root()) || !self.are_own_files_whole() {
            return Ok(Freed::default());
        }
        // What is about to go may be needed to mend a file that has changed since the last look.
        if self.scrub()? || self.writer.has_undelivered() {
            return Ok(Freed::default());
        }
        let removed = self.writer.remove_expired_files(self.awaits_root());
        self.schedule.removal_failed = removed.is_err().then(|| self.elapsed());
        let freed =
            self.shared().setbacks.note_tidying("delete the logs that compaction has replaced", removed)?;
        self.update_survey()?;
        Ok(freed)
    }

    /// Whether any file is still kept that one of this machine's roots, up to this one, has made unnecessary.
    pub fn keeps_files_replaced_by(&self, root: u64) -> bool {
        self.writer.has_expired_files(|replaced_by, _| replaced_by > root)
    }

    pub fn files_spared_by_repairs(&self) -> Vec<String> {
        self.writer.spared_files().to_vec()
    }

    /// A test of whether the files that a root has replaced must stay. It takes that root's sequence number, and the time
    /// at which the root was published.
    fn awaits_root(&self) -> impl Fn(u64, Time) -> bool + use<> {
        let survey = self.survey.clone();
        let me = self.me();
        let now = self.now();
        move |root, published| {
            let position = Position { root, ..Position::default() };
            survey
                .kept_for(me, now.since(published), |_, known| known.acknowledged(me).covers(&position))
                .is_some()
        }
    }

    /// Whether the folder had all of this machine's files, and no twin's, at the last look.
    pub(super) fn are_own_files_whole(&self) -> bool {
        self.survey.has_all_of(self.me())
            && !self.replica.is_reading_back()
            && self.writer.sign().is_none()
            && !self.writer.has_undelivered()
    }
}
