//! The index tree: a root, years, months and days, and the merged tables of finished months and years.

mod bloom;
mod branch;
mod day;
mod day_writer;
mod merged;
mod paged;

pub use bloom::Filter;
pub use branch::{Branch, FileId, MergedRef, Part, Root};
pub use day::{DayIndex, DayMeta, Hit, LogEntry, Place};
pub use day_writer::{DayRows, DayWriter, EDGE_ROW_BYTES, NARROW_ROW_BYTES, WIDE_ROW_BYTES};
pub use merged::{MERGED_ROW_BYTES, MergedTable, MergedWriter};
pub use paged::{Bytes, identify};
