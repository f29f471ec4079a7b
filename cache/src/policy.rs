//! When the tail becomes a run, and which runs merge with it.
//!
//! Only the newest runs are ever merged, so age alone orders them.

use std::ops::{AddAssign, SubAssign};

use crate::Change;

/// A run merges once the newer ones together are this many times its size.
const LAZY_RATIO: u64 = 12;
/// With more runs than this, merging stops being lazy.
const MAX_LAZY_RUNS: usize = 40;
/// Everything merges once one row in this many is a deletion. A scan has to step over each of those.
const ROWS_PER_DELETION: u64 = 32;
/// The same between checkpoints.
const LAZY_ROWS_PER_DELETION: u64 = 4;
/// A merge looks each deletion up in the older runs, which takes about as long as copying so many bytes.
const DELETION_COST_BYTES: u64 = 512;
/// About what a row takes in a run beside its key and value.
const ROW_OVERHEAD_BYTES: u64 = 12;

/// How readily runs merge.
#[derive(Clone, Copy, PartialEq)]
pub enum Merging {
    /// Rows are rewritten seldom, which suits a bulk load. So it is between checkpoints.
    Lazy,
    /// Each run ends up larger than all newer ones together, which suits readers.
    Eager,
    /// All runs become one, so that no file has a row that has been replaced or deleted.
    Full,
}

/// Sizes that trade memory for speed. They never change an answer.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The tail becomes a run at this size.
    pub(crate) tail_bytes: u64,
    /// A smaller run counts as this large, so that crumbs merge at once.
    pub(crate) min_run_bytes: u64,
    /// A merge that takes longer than copying so much of existing runs is *long*, and can be put off.
    pub(crate) short_merge_bytes: u64,
    pub(crate) part_rows: usize,
    /// A merge releases its inputs' pages after reading this much of them,
    pub(crate) release_bytes: usize,
    /// and a writer releases those that it has looked at after writing so many rows.
    pub(crate) release_rows: usize,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            tail_bytes: 512 << 10,
            min_run_bytes: 64 << 10,
            short_merge_bytes: 4 << 20,
            part_rows: 1 << 17,
            release_bytes: 16 << 20,
            release_rows: 1 << 16,
        }
    }
}

impl Tuning {
    /// Sizes at which a few dozen rows make runs, parts and merges. For tests.
    pub fn tiny() -> Tuning {
        Tuning {
            tail_bytes: 2048,
            min_run_bytes: 0,
            short_merge_bytes: 4096,
            part_rows: 16,
            release_bytes: 4096,
            release_rows: 64,
        }
    }

    /// How many of the oldest `runs` stay as they are when `new` is written.
    pub(crate) fn runs_to_keep(&self, runs: &[Size], new: Size, merging: Merging) -> usize {
        let mut all = new;
        runs.iter().for_each(|&run| all += run);
        let rows_per_deletion =
            if merging == Merging::Eager { ROWS_PER_DELETION } else { LAZY_ROWS_PER_DELETION };
        let merges_all = merging == Merging::Full || all.deletions * rows_per_deletion > all.rows;
        if merges_all { 0 } else { self.large_runs(runs, new, merging) }
    }

    /// How many of the oldest `runs` are so much larger than all that follows them that they need no merge.
    pub(crate) fn large_runs(&self, runs: &[Size], new: Size, merging: Merging) -> usize {
        let ratio = if merging == Merging::Eager || runs.len() >= MAX_LAZY_RUNS { 1 } else { LAZY_RATIO };
        let counted_bytes = |size: Size| if size.rows == 0 { 0 } else { size.bytes.max(self.min_run_bytes) };
        let mut keep = runs.len();
        let mut newer_bytes = counted_bytes(new);
        for (index, &run) in runs.iter().enumerate().rev() {
            if newer_bytes >= ratio * counted_bytes(run) {
                keep = index;
            }
            newer_bytes += counted_bytes(run);
        }
        keep
    }

    /// How many of the oldest `runs` a merge must leave alone in order to be short.
    pub(crate) fn runs_beyond_a_short_merge(&self, runs: &[Size]) -> usize {
        let mut bytes = 0;
        let last_too_many = runs.iter().rposition(|run| {
            bytes += run.bytes + run.deletions * DELETION_COST_BYTES;
            bytes > self.short_merge_bytes
        });
        last_too_many.map_or(0, |index| index + 1)
    }
}

/// How much a run holds, or would.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub bytes: u64,
    /// With the deletions.
    pub rows: u64,
    pub deletions: u64,
}

impl Size {
    pub fn of((key, value): Change) -> Size {
        let bytes = (key.len() + value.map_or(0, <[u8]>::len)) as u64 + ROW_OVERHEAD_BYTES;
        Size { bytes, rows: 1, deletions: value.is_none().into() }
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Size) {
        self.bytes += other.bytes;
        self.rows += other.rows;
        self.deletions += other.deletions;
    }
}

impl SubAssign for Size {
    fn sub_assign(&mut self, other: Size) {
        self.bytes -= other.bytes;
        self.rows -= other.rows;
        self.deletions -= other.deletions;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_of_many_deletions_is_long_although_its_runs_are_small() {
        let values = Size { bytes: 400_000, rows: 8000, deletions: 0 };
        let deletions = Size { deletions: 8000, ..values };
        assert_eq!(Tuning::default().runs_beyond_a_short_merge(&[values; 8]), 0);
        assert_eq!(Tuning::default().runs_beyond_a_short_merge(&[deletions; 8]), 8);
    }
}
