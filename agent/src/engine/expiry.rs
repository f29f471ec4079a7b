//! The rule for when an old file may be deleted: once no other machine can still need it.
//!
//! A log, a pack or a generation that has been replaced stays until every other machine's receipt covers its
//! replacement, or for 30 days at most. So does a journal or a private copy, from which a file could be published again.
//! [`Survey::is_awaited`] decides that for all of them.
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
    /// The machines whose acknowledgement counts: all that are not retired, or have written again since.
    pub fn awaitable(&self) -> impl Iterator<Item = (MachineId, &Known)> {
        let machines = self.machines.iter().map(|(&id, known)| (id, known));
        machines.filter(|(_, known)| known.retired.is_none() || known.has_written_since_retiring())
    }

    /// Whether another machine has yet to acknowledge the `position` that `writer` published `age` ago.
    pub fn is_awaited(&self, writer: MachineId, position: &Position, age: Duration) -> bool {
        let lacks_it =
            |(id, known): (MachineId, &Known)| id != writer && !known.receipt_for(writer).covers(position);
        // Before the first pass it is not known who the others are.
        age < PATIENCE && (!self.surveyed || self.awaitable().any(lacks_it))
    }
}

impl Engine {
    /// Removes the journals, private copies and replaced logs for which no other machine is awaited any more.
    pub fn remove_expired_files(&mut self) -> Result<Freed> {
        // The last commit is published by now, so its large values need not be held for it.
        self.writer.release_values();
        if !self.writer.has_expired_files(self.awaits_root()) || !self.are_own_files_whole() {
            return Ok(Freed::default());
        }
        // What is about to go may be needed to mend a file that has changed since the last look.
        if self.scrub()? || self.writer.has_undelivered() {
            return Ok(Freed::default());
        }
        let freed = self.writer.remove_expired_files(self.awaits_root())?;
        self.update_survey()?;
        Ok(freed)
    }

    /// Says whether a machine has yet to acknowledge the root with a sequence number, which was published at a time.
    fn awaits_root(&self) -> impl Fn(u64, Time) -> bool + use<> {
        let survey = self.survey.clone();
        let me = self.me();
        let now = self.now();
        move |root, published| {
            survey.is_awaited(me, &Position { root, ..Position::default() }, now.since(published))
        }
    }

    /// Whether the folder had all of this machine's files, and no twin's, at the last look.
    pub(super) fn are_own_files_whole(&self) -> bool {
        self.survey.has_all_of(self.me()) && self.writer.sign().is_none() && !self.writer.has_undelivered()
    }
}
