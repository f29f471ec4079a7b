//! Sealing: the open day gets its index, and is never written again.
//!
//! Building the index of a large day takes long, so it needs no lock. Commits meanwhile go to the journal of the
//! *next* day, and reach the folder when that has become the open one.

use std::sync::{Arc, Weak};

use leaflog_format::index::{DayMeta, LogEntry};
use leaflog_format::{Day, Hash, LogCursor, LogId, LogPart, LogRead, MachineId, Period, continue_crc};

use super::Writer;
use super::build::build_day;
use super::journal::Journal;
use super::publish::{Evidence, NewDay};
use super::state::{OpenLog, Spare};
use super::tables::LargeTables;
use crate::error::{Error, ErrorKind, Result};
use crate::problem::{Problem, Reason};
use crate::shared::Shared;

/// A seal that is under way. The day takes no commits for as long as this lives.
pub(crate) struct Sealing {
    shared: Arc<Shared>,
    meta: DayMeta,
    logs: Vec<OpenLog>,
    /// The index, from when it is built until it is published.
    built: Option<NewDay>,
    _token: Arc<()>,
}

impl Sealing {
    pub fn machine(&self) -> MachineId {
        self.meta.machine
    }

    pub fn day(&self) -> Day {
        self.meta.day
    }

    /// Builds the index. A log that is not as it was written is passed to `republish`, and then read again.
    pub fn build(&mut self, mut republish: impl FnMut(LogId) -> Result<()>) -> Result<()> {
        let mut logs = (1..).zip(&self.logs).map(|(number, written)| {
            let id = LogId::first(self.meta.machine, self.meta.day, number);
            final_log(&self.shared, id, written).or_else(|_| {
                republish(id)?;
                final_log(&self.shared, id, written).map_err(|problem| self.shared.own_files.error(problem))
            })
        });
        let (files, part) = build_day(&self.shared, self.meta.clone(), &mut logs)?;
        self.built = Some(NewDay { spares: vec![Spare::Journal(self.meta.day)], ..NewDay::of(part, files) });
        Ok(())
    }

    /// Whether its index has been built, and is not yet part of the state.
    pub fn has_unpublished_index(&self) -> bool {
        self.built.is_some()
    }
}

/// A log as the folder has it, if that is exactly what has been `written`.
fn final_log(shared: &Shared, id: LogId, written: &OpenLog) -> Result<(LogEntry, LogRead), Problem> {
    let mut reached = LogCursor::start(&id);
    let bytes = shared.folder.log_tail(&id, reached)?;
    let is_data_as_written = written.data_crc == Some(continue_crc(0, &bytes.data));
    let read =
        if is_data_as_written { reached.decode_own_batches(&bytes) } else { reached.decode_batches(&bytes) };
    let end = written.end;
    if reached != end || read.stopped.is_some() {
        return Err(Problem::new(id.file(LogPart::Records), Reason::Mismatched));
    }
    let entry = LogEntry {
        id,
        end,
        first_end: end,
        records_hash: Hash::of(&bytes.records),
        data_hash: Hash::of(&bytes.data),
        copied_into: Vec::new(),
        collected: Vec::new(),
    };
    Ok((entry, read))
}

impl Writer {
    pub(super) fn is_sealing(&self) -> bool {
        self.sealing.strong_count() > 0
    }

    /// Whether a seal has ended before its work, and left commits that wait for it.
    pub fn is_seal_cut_off(&self) -> bool {
        self.state.next.is_some() && !self.is_sealing()
    }

    /// Whether the date is no longer that of the open day's first write, or a seal has to be taken up again.
    pub fn is_seal_due(&self) -> bool {
        let is_over = self.state.open.as_ref().is_some_and(|open| open.begun != self.now().day());
        is_over && !self.is_sealing() || self.is_seal_cut_off()
    }

    /// The label of the open day, if there is one.
    pub fn open_day_label(&self) -> Option<Day> {
        self.state.open.as_ref().map(|open| open.day)
    }

    /// The length of the open day's logs together.
    pub fn open_bytes(&self) -> u64 {
        self.state.open.iter().flat_map(|open| &open.logs).map(|log| log.end.bytes()).sum()
    }

    /// Closes the open day to commits, once the folder has all its logs. No other seal may be under way.
    pub fn begin_seal(&mut self) -> Result<Option<Sealing>> {
        let Some(open) = &self.state.open else { return Ok(None) };
        self.must_keep_its_id()?;
        let day = open.day;
        let logs = open.logs.clone();
        if logs.is_empty() {
            // Its first write failed. A day without writes has no files.
            self.save_state(|state| state.open = None)?;
            self.journal = None;
            Journal::remove(&self.shared, day)?;
            self.remove_values_without_journal()?;
            return Ok(None);
        }
        self.deliver()?;
        self.check_logs(true)?;
        let meta = DayMeta {
            machine: self.me(),
            day,
            revision: 1,
            first_hash: Hash::default(),
            sealed_at: self.now(),
            wide: self.setup.settings.wide_index,
            logs: Vec::new(),
        };
        let token = Arc::new(());
        self.sealing = Arc::downgrade(&token);
        Ok(Some(Sealing { shared: self.shared.clone(), meta, logs, built: None, _token: token }))
    }

    /// Makes the logs of the day that is being sealed durable. Once the journal has gone, only the folder has them.
    pub fn secure_sealed_logs(&mut self, sealing: &Sealing) -> Result<()> {
        self.sync_logs();
        // Some mounts date a file anew when it is closed. Such a log is in doubt now, and reading it settles that.
        if !self.logs_in_doubt().is_empty() {
            self.check_logs(true)?;
            self.sync_logs();
        }
        if !self.logs_in_doubt().is_empty() {
            return Err(Error::new(
                ErrorKind::Io,
                "the open day's logs cannot be made durable in the folder; check its disk",
            ));
        }
        self.shared.folder.sync_name(&Period::Day(sealing.day()).index_file(self.me()))
    }

    /// Makes the index that has been built part of this machine's tree, and opens the next day if it has commits.
    pub fn end_seal(
        &mut self,
        sealing: &mut Sealing,
        evidence: Evidence,
        large_tables: LargeTables,
    ) -> Result<()> {
        let Some(new) = sealing.built.take() else { return Ok(()) };
        let last_write = self.written().last_write();
        self.add_day_and(new, evidence, large_tables, |state| {
            state.open = state.next.take();
            let has_writes = state.open.as_ref().is_some_and(|open| !open.logs.is_empty());
            state.last_write = if has_writes { state.sealed.clone() } else { last_write };
        })?;
        self.journal = None;
        self.sealing = Weak::new();
        Ok(())
    }
}
