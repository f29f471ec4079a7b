//! Which records an archive leaves out because the text of a large value has not arrived. It follows the rules by
//! which a pass takes records into the cache.

use leaflog_format::Kind;

use super::Archive;
use super::day::IndexedDay;
use crate::problem::Problem;
use crate::store::Published;
use crate::tree::Cell;

/// What an archive leaves out on account of one record.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LeftOut {
    /// The record is no large value, or its text is here.
    Nothing,
    /// The text is missing, but its writer has been given up, so the batch shows without the record.
    OnlyTheRecord,
    /// The text may still come, and the batch waits for it.
    WholeBatch,
}

impl Archive {
    /// Whether no record that an index lists has to be left out.
    pub(super) fn has_large_values(&self, day: &IndexedDay) -> Result<bool, Problem> {
        for place in day.index.large_values()? {
            let large = day.read(&self.files, place)?;
            if !large.collected && self.left_out_for(&large.cell, place.record) != LeftOut::Nothing {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What to leave out for `record`, which has this `number` in its log and must not be marked as collected.
    ///
    /// For looking back, a batch that the cache has taken in never waits, and a private copy of a given-up text counts.
    pub(super) fn left_out_for(&self, record: &Cell, number: u32) -> LeftOut {
        let writer = record.origin.machine;
        // A large value that is longer than any value may be is never read, so nothing waits for it.
        let blob =
            record.kind.blob(&record.value).filter(|_| record.kind == Kind::Large && !record.is_oversized());
        let Some(blob) = blob.filter(|_| !self.shared.objects.is_on_demand(writer)) else {
            return LeftOut::Nothing;
        };
        let is_given_up = self.lost_values_given_up.contains(&writer);
        let is_here = match &self.present {
            Some(now) if !is_given_up && is_in_cache(now, record, number) => true,
            Some(_) if is_given_up => self.shared.objects.has_text(writer, &blob),
            _ => self.shared.objects.has_arrived(writer, &blob),
        };
        if is_here {
            LeftOut::Nothing
        } else if is_given_up {
            LeftOut::OnlyTheRecord
        } else {
            LeftOut::WholeBatch
        }
    }
}

/// Whether the cache is known to have taken in the record with this number in its log.
fn is_in_cache(now: &Published, record: &Cell, number: u32) -> bool {
    let log = record.origin;
    let known = now.survey.machines.get(&log.machine);
    log.machine == now.shared.folder.me()
        || known.is_some_and(|known| known.verified.records(log.day, log.log) > number)
}
