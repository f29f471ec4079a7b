//! Takes verified batches of a log into the cache.

use std::collections::BTreeSet;

use leaflog_format::{Fact, Hash, Kind, LogCursor, LogId, LogRead};

use super::Engine;
use super::pass::Budget;
use crate::cached::keys::Space;
use crate::error::Result;
use crate::store::hooks;
use crate::tree::{Cell, Origin};

impl Engine {
    /// Takes the batches of `read`, which follow the place `start`, and returns the place after the last one taken.
    /// Those before `from` are in the cache already; without it, the log replaces any earlier revision.
    /// A batch waits, and those after it too, while one of its large values cannot be read. If its writer has
    /// been given up, only that record is left out.
    pub(super) fn take(
        &mut self,
        log: LogId,
        read: &LogRead,
        (start, from): (LogCursor, Option<LogCursor>),
        collected: &[Hash],
        budget: &mut Budget,
    ) -> Result<LogCursor> {
        let (origin, is_mine, first) = (Origin::from(log), log.machine == self.me(), from.unwrap_or(start));
        let is_collected = |fact: &Fact| collected.binary_search(&fact.record.hash).is_ok();
        let facts =
            || (start.records..).zip(read.facts.iter()).skip((first.records - start.records) as usize);

        let large =
            facts().filter(|(_, fact)| fact.record.kind == Kind::Large && !is_mine && !is_collected(fact));
        // One that is longer than any value may be is never read, so nothing waits for it.
        let large = large.filter(|(_, fact)| !Cell::of(fact, origin).is_oversized());
        let passes_over = !is_mine && self.passes_over_values_of(log.machine);
        let mut lacking = large.filter_map(|(number, fact)| {
            let blob = Kind::Large.blob(fact.payload.value)?;
            Some((number, self.shared.objects.check(log.machine, &blob).err()?))
        });
        let blocked = if passes_over { None } else { lacking.next() };
        let passed_over: BTreeSet<u32> =
            if passes_over { lacking.map(|(number, _)| number).collect() } else { BTreeSet::new() };
        let is_clear = |end: &&LogCursor| blocked.as_ref().is_none_or(|(number, _)| end.records <= *number);
        let reached = read.batch_ends.iter().rfind(is_clear).copied().unwrap_or(start);
        if let Some((_, problem)) = blocked {
            self.or_note::<()>(log.machine, Err(problem));
            let waiting = facts().filter(|(number, _)| *number >= reached.records);
            self.known(log.machine).waiting.extend(waiting.map(|(_, fact)| fact.record.version));
            if reached.records <= first.records {
                return Ok(first);
            }
        }

        let mut latest = self.known(log.machine).latest_time;
        self.edit(|edit| {
            if from.is_none() {
                edit.delete_all(&Space::PassedOver.of_log(origin, &[]))?;
                edit.forget_log(origin)?;
            }
            let mut merged = Vec::with_capacity(read.facts.len());
            for (number, fact) in facts().take_while(|(number, _)| *number < reached.records) {
                if is_collected(&fact) {
                    edit.skip_collected(origin, &fact)?;
                    continue;
                }
                if passed_over.contains(&number) {
                    edit.pass_over(origin, &fact);
                    continue;
                }
                if is_mine {
                    edit.note_blob(origin, &fact);
                } else if hooks::names_bytes(fact.record.kind, fact.payload.path) {
                    edit.want(origin, number, &fact);
                }
                latest = latest.max(fact.payload.wall);
                merged.push(fact);
            }
            edit.merge(origin, &merged)?;
            edit.keep_large_values(origin, &merged)
        })?;
        self.known(log.machine).latest_time = latest;
        // These may be a twin's records, under its old id or its new one.
        self.progress.machines.values_mut().for_each(|known| known.heeded_notes = 0);
        budget.spend(read.facts.len());
        Ok(reached)
    }
}
