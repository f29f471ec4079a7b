//! Bytes outside the logs that other machines' records name: files, generations of packs, and git's pack logs.
//!
//! Such a record shows at once, but this machine's receipt stops before it until its bytes are verified. The store has
//! them checked outside the engine's lock, since that may read gigabytes, and then hands in the result.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{Day, Kind, MachineId, PathRef, Position};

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
    /// Notices that this machine has begun to keep files on demand, or has stopped.
    pub fn follow_files_setting(&mut self) -> Result<()> {
        let on_demand = self.shared.settings.files_on_demand;
        if self.progress.files_on_demand == on_demand {
            return Ok(());
        }
        self.edit(|edit| edit.follow_files_setting(on_demand))?;
        self.progress.files_on_demand = on_demand;
        for (&machine, known) in &mut self.progress.machines {
            if self.cached.on_demand(Some(machine)).next().is_some() {
                known.withdraw_receipt();
            }
        }
        Ok(())
    }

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
    /// Raises the receipts as far as no bytes are awaited, and no large value has been passed over.
    pub(super) fn raise_receipts(&mut self, machine: MachineId, cached: &Cached) -> Result<()> {
        self.has_bytes = cached.awaiting_bytes(Some(machine)).next().transpose()?.is_none();
        // What is verified of such a machine includes files that were never read, and whose bytes only its heir has.
        if self.estate.is_settled() {
            return Ok(());
        }
        let place = |row: Result<AwaitingBytes>| row.map(|row| (row.record.origin, row.number));
        // Nothing waits for a value that was passed over, but its writer must not be told that it is held.
        let passed_over = cached.passed_over(machine).map(|record| record.map(|record| (record.origin, 0)));
        let awaited = cached.awaiting_bytes(Some(machine)).map(place).chain(passed_over);
        let Some(held) = cut_before(self.verified.clone(), awaited)? else { return Ok(()) };
        self.receipt_on_demand.include(&held);
        if let Some(held) = cut_before(held, cached.on_demand(Some(machine)).map(place))? {
            self.receipt.include(&held);
        }
        Ok(())
    }
}

/// The part of a position that comes before each of these `records`, which are given by their log and their number in it.
/// It is `None` if one of them is in a sealed day, since a receipt covers all of a root or none of it.
fn cut_before(
    mut position: Position,
    records: impl Iterator<Item = Result<(Origin, u32)>>,
) -> Result<Option<Position>> {
    for record in records {
        let (origin, number) = record?;
        if Some(origin.day) <= position.sealed {
            return Ok(None);
        }
        if let Some(held) = position.open.get_mut(&origin.day).and_then(|logs| logs.get_mut(&origin.log)) {
            *held = number.min(*held);
        }
    }
    Ok(Some(position))
}
