//! Reads the logs of days that no root names yet, from where they were left.
//!
//! A head says how far a log must go, but a reader takes every whole batch that it finds: under steady
//! writing the logs arrive more often than the head does.

use std::collections::BTreeSet;

use leaflog_format::{Day, LogCursor, LogId, LogPart, MachineId, Malformed, Time};

use super::pass::Budget;
use super::progress::log_bytes;
use super::{Engine, FULL_LOG_BYTES, Known};
use crate::cached::keys::Space;
use crate::error::Result;
use crate::problem::{Problem, Reason};

impl Known {
    /// The days after its root's that it has, or may just have begun.
    pub(super) fn open_days(&self, now: Time) -> BTreeSet<Day> {
        let sealed = self.root.as_ref().and_then(|root| root.position.sealed);
        let named = self.announced.open.keys().chain(self.open.keys()).copied();
        named.chain(sealed.and_then(Day::next)).chain([now.day()]).filter(|&day| Some(day) > sealed).collect()
    }

    fn cursor(&self, log: &LogId) -> LogCursor {
        self.open
            .get(&log.day)
            .and_then(|logs| logs.get(&log.number))
            .copied()
            .unwrap_or_else(|| LogCursor::start(log))
    }
}

impl Engine {
    pub(super) fn read_open_days(&mut self, machine: MachineId, budget: &mut Budget) -> Result<()> {
        let now = self.now();
        for day in self.known(machine).open_days(now) {
            // The listing only finds logs early. Each that is announced is opened by name, and named if that fails.
            let listed = self.shared.folder.first_logs(machine, day).unwrap_or_default();
            let announced = self.known(machine).announced.open.get(&day).cloned().unwrap_or_default();
            for number in announced.keys().copied().chain(listed).collect::<BTreeSet<_>>() {
                self.read_open_log(
                    LogId::first(machine, day, number),
                    announced.get(&number).copied().unwrap_or(0),
                    budget,
                )?;
            }
        }
        Ok(())
    }

    /// This machine's open logs come from its journal. The folder is read only for what a damaged one lacks.
    pub(super) fn read_own_open_log(
        &mut self,
        log: LogId,
        end: LogCursor,
        budget: &mut Budget,
    ) -> Result<()> {
        let unmendable =
            self.state.open.as_ref().is_some_and(|open| open.logs[log.number as usize - 1].print.is_none());
        if self.known(log.machine).cursor(&log).records < end.records {
            self.read_open_log(log, end.records, budget)?;
        } else if unmendable {
            let name = log.file(LogPart::Records);
            let reason =
                self.shared.folder.stat(&name).map_or_else(|problem| problem.reason, |_| Reason::Short);
            self.known(log.machine).problems.push(Problem::new(name, reason));
        }
        let known = self.known(log.machine);
        known.verified.include_log(log.day, log.number, known.cursor(&log).records);
        Ok(())
    }

    /// Takes the new batches of one log, which must have at least `announced` records.
    fn read_open_log(&mut self, log: LogId, announced: u32, budget: &mut Budget) -> Result<()> {
        let (folder, known) = (self.shared.folder.clone(), self.known(log.machine));
        let head = known.head.as_ref().filter(|head| head.day == Some(log.day));
        let (at, stated) = (
            known.cursor(&log),
            head.and_then(|head| head.logs.get((log.number as usize).checked_sub(1)?)).copied(),
        );
        let disagrees = stated.is_some_and(|stated| stated.records == at.records && stated != at);
        let has_grown = || {
            folder.stat(&log.file(LogPart::Records)).is_ok_and(|stat| stat.len > at.offset(LogPart::Records))
        };
        if at.records >= announced && !disagrees && (log_bytes(&at) >= FULL_LOG_BYTES || !has_grown()) {
            return Ok(());
        }
        let read_from = |from: LogCursor| {
            folder.log_tail(&log, from).map(|bytes| (from, { from }.decode_batches(&bytes)))
        };
        let mut found = if budget.is_spent() { Ok(Default::default()) } else { read_from(at) };
        let is_stuck = found.as_ref().is_ok_and(|(_, read)| {
            read.batch_ends.is_empty() && matches!(read.stopped, Some((_, Malformed::Invalid(_))))
        });
        // Valid records that do not continue what was read are another history of this log.
        if (is_stuck || disagrees)
            && at.records > 0
            && let Ok((start, other)) = read_from(LogCursor::start(&log))
            && other.batch_ends.last().is_some_and(|end| end.records >= at.records)
            && !other.batch_ends.contains(&at)
        {
            (known.forked, found) = (true, Ok((start, other)));
            let mut taken = self.cached.taken_day(log.machine, log.day)?;
            if taken.doubted.insert(log.number) {
                self.edit(|edit| {
                    edit.set_json(&Space::Day.of_day(log.machine, log.day), &taken);
                    Ok(())
                })?;
            }
        }
        let (mut reached, blocked) = (at, self.known(log.machine).problems.len());
        if let Ok((start, read)) = found
            .as_ref()
            .map_err(drop)
            .and_then(|found| if found.1.facts.is_empty() { Err(()) } else { Ok(found) })
        {
            reached = Some(self.take(log, read, (*start, Some(*start)), &[], budget)?)
                .filter(|end| end != start)
                .unwrap_or(at);
        }
        let known = self.known(log.machine);
        if reached != at {
            known.open.entry(log.day).or_default().insert(log.number, reached);
            known.verified.include_log(log.day, log.number, reached.records);
        }
        if known.problems.len() > blocked {
            known.pending_days.insert(log.day);
        } else if reached.records < announced {
            known.pending_days.insert(log.day);
            let stopped = |(_, read): (_, leaflog_format::LogRead)| {
                read.stopped.unwrap_or((LogPart::Records, Malformed::Short))
            };
            let problem = found
                .map(stopped)
                .map_or_else(|problem| problem, |(part, why)| Problem::malformed(log.file(part), why));
            if !budget.is_spent() {
                self.or_note::<()>(log.machine, Err(problem));
            }
        }
        Ok(())
    }
}
