//! Bytes outside the logs that other machines' records name: files, generations of packs, and git's pack logs.
//!
//! Such a record shows at once, but this machine's receipt stops before it until its bytes are verified. The store has
//! them checked outside the engine's lock, since that may read gigabytes, and then hands in the result.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{Day, Kind, MachineId, PathRef};

use super::{Known, Replica};
use crate::cached::{AwaitingBytes, Cached};
use crate::error::Result;
use crate::objects::is_announcement;
use crate::packlog::paths::is_bookmark;
use crate::problem::Problem;
use crate::tree::Origin;

/// Whether a record names bytes that must be verified before a receipt covers it. A large value is not among those,
/// since its whole batch waits for it.
pub(super) fn names_bytes(kind: Kind, path: PathRef) -> bool {
    kind.is_file() || is_announcement(kind, path) || is_bookmark(path)
}

/// What keeps the bytes that one machine's records name from being verified.
#[derive(Clone, Default, PartialEq)]
pub(super) struct UnverifiedBytes {
    problems: BTreeSet<Problem>,
    /// The days of those records.
    days: BTreeSet<Day>,
    /// For each of their logs, the lowest number among them.
    first_records: BTreeMap<Origin, u32>,
}

impl UnverifiedBytes {
    pub fn add_to(&self, known: &mut Known) {
        known.problems.extend(self.problems.iter().cloned());
        for &day in &self.days {
            if known.pending_days.insert(day) {
                known.days.verified = known.days.verified.saturating_sub(1);
                known.days.pending = known.days.pending.saturating_add(1);
            }
        }
    }
}

/// The result of one check of all awaited bytes.
#[derive(Default)]
pub(crate) struct CheckedBytes {
    /// The keys of the cache's rows for the bytes that have passed.
    passed: Vec<Vec<u8>>,
    failed: BTreeMap<MachineId, UnverifiedBytes>,
}

impl CheckedBytes {
    pub fn pass(&mut self, key: &[u8]) {
        self.passed.push(key.to_vec());
    }

    /// Notes a problem with the bytes that a record names.
    pub fn fail(&mut self, awaited: &AwaitingBytes, problem: Problem) {
        let origin = awaited.record.origin;
        let unverified = self.failed.entry(origin.machine).or_default();
        let first = unverified.first_records.entry(origin).or_insert(awaited.number);
        *first = awaited.number.min(*first);
        unverified.problems.insert(problem);
        unverified.days.insert(origin.day);
    }
}

impl Replica {
    /// Takes in the result of a check, and says whether any of it is news.
    pub fn note_checked_bytes(&mut self, checked: &CheckedBytes) -> Result<bool> {
        let is_news = !checked.passed.is_empty() || checked.failed != self.unverified_bytes;
        self.delete_rows(&checked.passed)?;
        self.unverified_bytes.clone_from(&checked.failed);
        for (&machine, unverified) in checked.failed.iter().filter(|(id, _)| **id != self.progress.me) {
            let known = self.progress.machines.entry(machine).or_default();
            let has_receipt =
                |(log, &number): (&Origin, &u32)| known.receipt.records(log.day, log.log) > number;
            // The receipt rises again at once, as far as the first record whose bytes are awaited.
            if unverified.first_records.iter().any(has_receipt) {
                known.withdraw_receipt();
                self.has_unsaved_changes = true;
            }
        }
        Ok(is_news)
    }
}

impl Known {
    /// Raises the receipt as far as no bytes are awaited, and no large value has been passed over.
    pub(super) fn raise_receipt(&mut self, machine: MachineId, cached: &Cached) -> Result<()> {
        let mut held = self.verified.clone();
        self.has_bytes = true;
        for awaited in cached.awaiting_bytes(Some(machine)) {
            let awaited = awaited?;
            self.has_bytes = false;
            let origin = awaited.record.origin;
            // A receipt covers all of a root or none of it.
            if Some(origin.day) <= held.sealed {
                return Ok(());
            }
            if let Some(records) = held.open.get_mut(&origin.day).and_then(|logs| logs.get_mut(&origin.log)) {
                *records = awaited.number.min(*records);
            }
        }
        // Nothing waits for a value that was passed over, but its writer must not be told that it is held.
        for record in cached.passed_over(machine) {
            let origin = record?.origin;
            if Some(origin.day) <= held.sealed {
                return Ok(());
            }
            if let Some(logs) = held.open.get_mut(&origin.day) {
                logs.remove(&origin.log);
            }
        }
        held.open.retain(|_, logs| !logs.is_empty());
        self.receipt.include(&held);
        Ok(())
    }
}
