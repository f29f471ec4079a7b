//! The merged tables of finished months and years.
//!
//! A table is usually built as part of the root that finishes its period. Building a large one takes seconds, and commits
//! would have to wait. So where some thread looks after the store, the root goes out without it, and the state notes that it
//! is *due*. That thread, or a later `sync`, builds it without the engine's lock, and publishes another root. Readers do
//! without it meanwhile.

use std::sync::Arc;

use leaflog_format::index::{Branch, MergedRef, Part};
use leaflog_format::{Day, MachineId, Period};

use super::Writer;
use super::build::build_merged;
use crate::error::Result;
use crate::folder::NewFile;
use crate::shared::Shared;

/// The table of a period with no more records than this is built in a few hundredths of a second.
pub(super) const QUICKLY_MERGED_RECORDS: u64 = 1 << 14;

/// When to build a table that would take long.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LargeTables {
    AtOnce,
    Later,
}

/// A table that is to be built.
pub(crate) struct DueTable {
    shared: Arc<Shared>,
    /// The day under which the state has noted it.
    pub day: Day,
    period: Period,
    days: Vec<Part>,
}

/// A table that has been built ahead. It is used only if its period still has these very `days`.
pub(crate) struct BuiltTable {
    pub(super) days: Vec<Part>,
    pub(super) period: Period,
    pub(super) file: NewFile,
    pub(super) merged: MergedRef,
}

impl DueTable {
    pub fn machine(&self) -> MachineId {
        self.shared.folder.me()
    }

    /// `None` if an index that it needs is damaged. Readers can do without the table.
    pub fn build(&self) -> Result<Option<BuiltTable>> {
        match build_merged(&self.shared, self.period, &self.days) {
            Ok((file, merged)) => {
                Ok(Some(BuiltTable { days: self.days.clone(), period: self.period, file, merged }))
            }
            Err(error) if error.is_about_a_file() => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// How many records the days of a period have.
pub(super) fn records_in(branch: &Branch) -> u64 {
    branch.parts.iter().map(|part| part.records).fold(0, u64::saturating_add)
}

/// Whether a period is finished, and has no table or one of which most is dead.
pub(super) fn needs_table(branch: &Branch, last_sealed_day: Day) -> bool {
    let is_good = |merged: MergedRef| records_in(branch) >= merged.records.div_ceil(2);
    !branch.period.contains(last_sealed_day) && !branch.merged.is_some_and(is_good)
}

impl Writer {
    pub fn has_due_tables(&self) -> bool {
        !self.state.tables_due.is_empty()
    }

    /// The next table that has been put off, and is still needed.
    pub fn due_table(&mut self) -> Result<Option<DueTable>> {
        while let Some(&day) = self.state.tables_due.first() {
            if let Some(table) = self.table_due_above(day)? {
                return Ok(Some(table));
            }
            self.give_up_tables_above(day);
        }
        Ok(None)
    }

    /// The table of the day's month if that needs one, and otherwise that of its year.
    fn table_due_above(&self, day: Day) -> Result<Option<DueTable>> {
        let own = &self.shared.own_files;
        let Some(file) = self.state.root else { return Ok(None) };
        let root = own.root(file)?;
        let mut branch = root.years;
        let mut due = None;
        for &period in &Period::down_to(day)[1..=2] {
            let Some(part) = branch.part(period) else { break };
            branch = own.branch(part)?;
            if needs_table(&branch, root.sealed) {
                due = Some(DueTable { shared: self.shared.clone(), day, period, days: own.days(&branch)? });
            }
        }
        Ok(due)
    }

    /// Forgets that the tables of the day's month and year have been put off.
    pub fn give_up_tables_above(&mut self, day: Day) {
        self.state.tables_due.remove(&day);
        self.has_unsaved_changes = true;
    }
}
