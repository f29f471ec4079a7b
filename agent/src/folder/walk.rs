//! The one walk of a machine's index tree, from the root through the years and months down to the days.

use std::sync::Arc;

use leaflog_format::index::{Branch, Part};
use leaflog_format::{Day, MachineId, Period};

use crate::error::Result;

/// What a visitor does with a year or a month.
pub(crate) enum Visit {
    /// It goes down into this index.
    Enter(Arc<Branch>),
    /// It needs nothing more from that period.
    Done,
    /// The period's index cannot be read.
    Gap,
}

/// Each method that returns a `bool` says whether its part of the tree is whole.
pub(crate) trait Visitor {
    fn branch(&mut self, machine: MachineId, part: &Part) -> Result<Visit>;

    fn day(&mut self, machine: MachineId, part: &Part) -> Result<bool>;

    /// Comes after all that lies beneath a year or a month that was entered.
    fn leave(&mut self, _part: &Part, _branch: &Branch, is_whole: bool) -> Result<bool> {
        Ok(is_whole)
    }
}

/// Visits all that lies beneath `branch`, and says whether it was whole. A gap does not end the walk.
///
/// The newest period comes first. Compaction copies records only into later days, so a visitor meets the copies before the
/// rewritten logs that wait for them.
pub(crate) fn walk(branch: &Branch, visitor: &mut impl Visitor) -> Result<bool> {
    let mut is_whole = true;
    for part in branch.parts.iter().rev() {
        if let Period::Day(_) = part.period {
            is_whole &= visitor.day(branch.machine, part)?;
            continue;
        }
        is_whole &= match visitor.branch(branch.machine, part)? {
            Visit::Enter(below) => {
                let is_whole_beneath = walk(&below, visitor)?;
                visitor.leave(part, &below, is_whole_beneath)?
            }
            Visit::Done => true,
            Visit::Gap => false,
        };
    }
    Ok(is_whole)
}

/// How one day is listed beneath the root's `years`, if it is. `open` reads the index of its year, and then of its month.
pub(crate) fn find_day<E>(
    years: &Branch,
    day: Day,
    open: impl Fn(&Part) -> Result<Arc<Branch>, E>,
) -> Result<Option<Part>, E> {
    let [_, year, month, day] = Period::down_to(day);
    let Some(year) = years.part(year) else { return Ok(None) };
    let months = open(year)?;
    let Some(month) = months.part(month) else { return Ok(None) };
    Ok(open(month)?.part(day).copied())
}
