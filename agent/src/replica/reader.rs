//! What one reading of the folder carries along, from machine to machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use leaflog_format::index::{LogEntry, Part};
use leaflog_format::{Hash, MachineId, NodePath};

use super::{FetchedValues, Known, Replica, WantedValue};
use crate::folder::Folder;
use crate::identity::OwnIds;
use crate::problem::{Problem, Reason};

/// If a commit is waiting, a pass stops once it has taken so many records.
const RECORDS_BEFORE_A_COMMIT: usize = 1 << 13;

/// One of this machine's own sealed files that is missing or wrong in the folder.
#[derive(Clone, PartialEq)]
pub(crate) enum Flaw {
    /// A year's or a month's index, or a merged table.
    Table {
        name: String,
        hash: Hash,
    },
    DayIndex(Part),
    Log(LogEntry),
}

/// One reading of the folder: how much more it may take, and what it has found for the engine to act on.
pub(crate) struct Reading {
    records_taken: usize,
    /// It stops once it has taken so many.
    budget: usize,
    /// Is set while a commit waits for the engine.
    has_waiting_commit: Option<Arc<AtomicBool>>,
    /// If the caller can read large values without the engine's lock, those that it has read so far.
    pub(super) fetched: Option<Arc<FetchedValues>>,
    /// The large values that it should read before the next pass.
    pub to_fetch: Vec<WantedValue>,
    pub flaws: Vec<Flaw>,
    /// This machine's entries that need new names before a twin's index can be believed.
    pub orphans: Vec<NodePath>,
}

impl Reading {
    /// A reading that stops after about so many records, and leaves the rest to the next.
    pub fn of_up_to(records: usize) -> Self {
        Self {
            records_taken: 0,
            budget: records.max(1),
            has_waiting_commit: None,
            fetched: None,
            to_fetch: Vec::new(),
            flaws: Vec::new(),
            orphans: Vec::new(),
        }
    }

    /// Has it hold the engine's lock only briefly, because other threads may want to commit.
    pub fn beside_commits(self, has_waiting_commit: Arc<AtomicBool>, fetched: Arc<FetchedValues>) -> Self {
        Self { has_waiting_commit: Some(has_waiting_commit), fetched: Some(fetched), ..self }
    }

    pub fn unlimited() -> Self {
        Self::of_up_to(usize::MAX)
    }

    pub(super) fn spend(&mut self, records: usize) {
        self.records_taken = self.records_taken.saturating_add(records);
        let is_commit_waiting =
            self.has_waiting_commit.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed));
        if is_commit_waiting && self.records_taken >= RECORDS_BEFORE_A_COMMIT {
            self.stop();
        }
    }

    /// How many records to handle before asking whether to stop.
    pub(super) fn piece(&self) -> usize {
        self.budget.clamp(1, RECORDS_BEFORE_A_COMMIT)
    }

    /// Leaves all further logs to the next pass.
    pub(super) fn stop(&mut self) {
        self.budget = 0;
    }

    pub fn is_over_budget(&self) -> bool {
        self.records_taken >= self.budget
    }
}

/// Reads one machine's files into the replica.
pub(super) struct MachineReader<'a> {
    pub replica: &'a mut Replica,
    pub machine: MachineId,
    pub ids: OwnIds<'a>,
    pub reading: &'a mut Reading,
}

impl MachineReader<'_> {
    pub fn folder(&self) -> &Folder {
        &self.replica.shared.folder
    }

    pub fn known(&mut self) -> &mut Known {
        self.replica.known(self.machine)
    }

    pub fn is_mine(&self) -> bool {
        self.machine == self.ids.me
    }

    /// Notes that the cache has taken something from this machine's files which its heir, if it has one, may lack.
    pub fn note_late_reading(&mut self) {
        let known = self.known();
        known.late_readings += u64::from(known.estate.is_taken_over());
    }

    /// Adds a problem to those that the status shows for this machine.
    pub fn note(&mut self, problem: Problem) {
        let judged = self.folder().judge(self.machine, problem, self.replica.shared.host.clock.now());
        self.known().problems.push(judged);
    }

    /// The result, if there is one. A problem is noted.
    pub fn or_note<T>(&mut self, outcome: Result<T, Problem>) -> Option<T> {
        outcome.map_err(|problem| self.note(problem)).ok()
    }

    /// Like [`or_note`](Self::or_note), and reports `flaw` if the file is this machine's. A file that merely cannot be
    /// read may be whole, so it is not published again.
    pub fn or_report<T>(&mut self, outcome: Result<T, Problem>, flaw: impl FnOnce() -> Flaw) -> Option<T> {
        if self.is_mine() && outcome.as_ref().is_err_and(|problem| problem.reason != Reason::Unreadable) {
            self.reading.flaws.push(flaw());
        }
        self.or_note(outcome)
    }
}
