//! Sealing: the open day gets its index, and is never written again.

use leaflog_format::index::{DayMeta, LogEntry};
use leaflog_format::{Day, Hash, LogCursor, LogId, LogPart, LogRead};

use super::Engine;
use super::index::build_day;
use super::publish::NewDay;
use super::state::{OpenDay, Spare};
use crate::error::{Error, ErrorKind, Result};
use crate::problem::{Problem, Reason};

impl Engine {
    /// Whether the date is no longer that of the open day's first write.
    pub(super) fn is_seal_due(&self) -> bool {
        self.state.open.as_ref().is_some_and(|open| open.begun != self.now().day())
    }

    /// Seals the open day, if there is one.
    pub fn seal(&mut self) -> Result<Option<Day>> {
        if self.state.open.is_some() {
            self.leave_if_twin()?;
        }
        let Some(open) = self.state.open.clone() else { return Ok(None) };
        if open.logs.is_empty() {
            // Its first write failed. A day without writes has no files.
            self.save_state(|state| state.open = None)?;
            self.journal = None;
            return Ok(None);
        }
        self.deliver()?;
        self.check_logs(true)?;
        let (meta, shared) = (self.first_meta(open.day), self.shared.clone());
        let (files, part) = build_day(
            &shared,
            meta,
            &mut (1..=open.logs.len() as u32).map(|number| self.final_log(&open, number)),
        )?;

        // Once the journal has gone, only the folder has these logs.
        self.sync_logs();
        if self.state.open.iter().flat_map(|open| &open.logs).any(|log| log.print.is_none()) {
            return Err(Error::new(
                ErrorKind::Io,
                "the open day's logs cannot be made durable in the folder; check its disk",
            ));
        }
        shared.folder.sync_name(&part.period.index_file(self.me()))?;
        // The journal of a sealed day is not replayed, and reads must not go backwards after a crash.
        self.checkpoint()?;

        let last_write = self.written().last_write();
        let new = NewDay { spares: vec![Spare::Journal(open.day)], ..NewDay::of(part, files) };
        self.publish_day(new, |state| (state.open, state.last_write) = (None, last_write))?;
        (self.journal, self.schedule.compacted) = (None, None);
        self.finish_publishing().map(|()| Some(open.day))
    }

    /// Copies a new root and all beneath it into the folder, and reads it back.
    pub(super) fn finish_publishing(&mut self) -> Result<()> {
        let announced = self.announce(false);
        self.read_own_tree().and(announced)
    }

    fn first_meta(&self, day: Day) -> DayMeta {
        let (machine, sealed_at, wide) = (self.me(), self.now(), self.setup.settings.wide_index);
        DayMeta { machine, day, revision: 1, first_hash: Hash::default(), sealed_at, wide, logs: Vec::new() }
    }

    /// A log of the open day as the folder has it, once that is what was written.
    fn final_log(&mut self, open: &OpenDay, number: u32) -> Result<(LogEntry, LogRead)> {
        let (id, end) = (LogId::first(self.me(), open.day, number), open.logs[number as usize - 1].end);
        let folder = self.shared.folder.clone();
        let read = || {
            let mut reached = LogCursor::start(&id);
            let bytes = folder.log_tail(&id, reached)?;
            let read = reached.decode_batches(&bytes);
            let (records_hash, data_hash) = (Hash::of(&bytes.records), Hash::of(&bytes.data));
            let entry = LogEntry {
                id,
                end,
                first_end: end,
                records_hash,
                data_hash,
                copied_into: Vec::new(),
                collected: Vec::new(),
            };
            let is_whole = reached == end && read.stopped.is_none();
            if is_whole {
                Ok((entry, read))
            } else {
                Err(Problem::new(id.file(LogPart::Records), Reason::Mismatched))
            }
        };
        read().or_else(|_| {
            self.mend_log(number).and_then(|()| read().map_err(|problem| self.shared.own_error(problem)))
        })
    }
}
