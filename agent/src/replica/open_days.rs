//! Reads the logs of days that no root names yet, from where they were left.
//!
//! A head says how far a log must go, but a reader takes every whole batch that it finds: under steady writing the logs
//! arrive more often than the head does.

use std::collections::BTreeSet;

use leaflog_format::{LogCursor, LogId, LogPart, LogRead, Malformed};

use super::reader::MachineReader;
use super::records::Batches;
use crate::error::Result;
use crate::folder::Folder;
use crate::problem::{Problem, Reason};
use crate::settings::FULL_LOG_BYTES;

/// The whole batches of an open log that follow the place `start`.
#[derive(Default)]
struct Tail {
    start: LogCursor,
    read: LogRead,
}

impl Tail {
    fn read(folder: &Folder, log: &LogId, start: LogCursor) -> Result<Self, Problem> {
        let bytes = folder.log_tail(log, start)?;
        let mut cursor = start;
        Ok(Self { start, read: cursor.decode_batches(&bytes) })
    }

    /// Whether the very first record does not follow from `start`.
    fn is_stuck(&self) -> bool {
        self.read.batch_ends.is_empty() && matches!(self.read.stopped, Some((_, Malformed::Invalid(_))))
    }

    /// Why it does not go further.
    fn problem(self, log: &LogId) -> Problem {
        let (part, why) = self.read.stopped.unwrap_or((LogPart::Records, Malformed::Short));
        Problem::malformed(log.file(part), why)
    }
}

impl MachineReader<'_> {
    pub fn read_open_days(&mut self) -> Result<()> {
        let now = self.replica.shared.host.clock.now();
        for day in self.known().open_days(now) {
            // The listing only finds logs early. Each that is announced is opened by name, and named if that fails.
            let listed = self.folder().first_logs(self.machine, day).unwrap_or_default();
            let announced = self.known().announced.open.get(&day).cloned().unwrap_or_default();
            for number in announced.keys().copied().chain(listed).collect::<BTreeSet<_>>() {
                let log = LogId::first(self.machine, day, number);
                let records = announced.get(&number).copied().unwrap_or(0);
                if !self.is_all_inherited(&log, records) {
                    self.read_open_log(log, records)?;
                }
            }
        }
        Ok(())
    }

    /// Whether a succession covers all that is `announced` of a log, and all that its file holds.
    fn is_all_inherited(&mut self, log: &LogId, announced: u32) -> bool {
        let records = self.known().estate.unread().records(log.day, log.number);
        records > 0
            && records >= announced
            && !self.has_grown(log, LogCursor { records, ..LogCursor::default() })
    }

    /// This machine's open logs come from its journal. The folder is read only for what a damaged journal lacks.
    pub fn read_own_open_log(&mut self, log: LogId, records: u32, is_in_doubt: bool) -> Result<()> {
        if self.place_in(&log).records < records {
            self.read_open_log(log, records)?;
        } else if is_in_doubt {
            let name = log.file(LogPart::Records);
            let reason = self.folder().stat(&name).map_or_else(|problem| problem.reason, |_| Reason::Short);
            self.known().problems.push(Problem::new(name, reason));
        }
        let reached = self.place_in(&log);
        self.known().verified.include_log(log.day, log.number, reached.records);
        Ok(())
    }

    fn place_in(&mut self, log: &LogId) -> LogCursor {
        self.known().place_in(log).unwrap_or_else(|| LogCursor::start(log))
    }

    /// Takes the new batches of one log, which must have at least `announced` records.
    fn read_open_log(&mut self, log: LogId, announced: u32) -> Result<()> {
        let at = self.place_in(&log);
        let head_disagrees = self.end_in_head(&log).is_some_and(|end| end.records == at.records && end != at);
        if at.records >= announced && !head_disagrees && !self.has_grown(&log, at) {
            return Ok(());
        }
        let mut tail = if self.reading.is_over_budget() {
            Ok(Tail::default())
        } else {
            Tail::read(self.folder(), &log, at)
        };
        if (head_disagrees || tail.as_ref().is_ok_and(Tail::is_stuck))
            && let Some(other) = self.other_history(&log, at)?
        {
            tail = Ok(other);
        }

        let problems_before = self.known().problems.len();
        let mut reached = at;
        if let Ok(Tail { start, read }) = &tail
            && !read.facts.is_empty()
        {
            let end = self.take_records(Batches {
                log,
                read,
                start: *start,
                cached_up_to: Some(*start),
                collected: &[],
            })?;
            if end != *start {
                reached = end;
            }
        }
        let known = self.known();
        if reached != at {
            known.open.entry(log.day).or_default().insert(log.number, reached);
            known.verified.include_log(log.day, log.number, reached.records);
        }
        let waits_for_large_value = known.problems.len() > problems_before;
        if waits_for_large_value || reached.records < announced {
            known.pending_days.insert(log.day);
            if !waits_for_large_value && !self.reading.is_over_budget() {
                self.note(tail.map_or_else(|problem| problem, |tail| tail.problem(&log)));
            }
        }
        Ok(())
    }

    /// Where the machine's head says that a log ends.
    fn end_in_head(&mut self, log: &LogId) -> Option<LogCursor> {
        let head = self.known().head.as_ref().filter(|head| head.day == Some(log.day))?;
        head.logs.get((log.number as usize).checked_sub(1)?).copied()
    }

    /// Whether a log goes beyond `at`. A full one takes no more batches, so it is not even looked at.
    fn has_grown(&self, log: &LogId, at: LogCursor) -> bool {
        at.bytes() < FULL_LOG_BYTES
            && self
                .folder()
                .stat(&log.file(LogPart::Records))
                .is_ok_and(|stat| stat.len() > at.offset(LogPart::Records))
    }

    /// The whole log, if it is valid and at least as long as what has been read, but does not pass through `at`. It is
    /// then a twin's, and the fork is noted.
    fn other_history(&mut self, log: &LogId, at: LogCursor) -> Result<Option<Tail>> {
        if at.records == 0 {
            return Ok(None);
        }
        let Ok(whole) = Tail::read(self.folder(), log, LogCursor::start(log)) else { return Ok(None) };
        let ends = &whole.read.batch_ends;
        if ends.last().is_none_or(|end| end.records < at.records) || ends.contains(&at) {
            return Ok(None);
        }
        self.known().forked = true;
        let mut taken = self.replica.cached.taken_day(log.machine, log.day)?;
        if taken.doubted.insert(log.number) {
            self.replica.set_taken_day(log.machine, log.day, &taken)?;
        }
        Ok(Some(whole))
    }
}
