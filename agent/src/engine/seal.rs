//! Sealing: the open day gets its index, and is never written again.
//!
//! Building the index of a large day takes long, so it needs no lock. Commits meanwhile go to the journal of the
//! *next* day, and reach the folder when that has become the open one.

use std::sync::Arc;

use leaflog_format::index::{DayMeta, LogEntry};
use leaflog_format::{Day, Hash, LogCursor, LogId, LogPart, LogRead};

use super::Engine;
use super::index::build_day;
use super::journal::Journal;
use super::publish::NewDay;
use super::state::Spare;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::host::if_present;
use crate::problem::{Problem, Reason};
use crate::store::Shared;

/// A seal that is under way. The day takes no commits for as long as this lives.
pub(crate) struct Sealing {
    shared: Arc<Shared>,
    meta: DayMeta,
    /// The end of each log.
    ends: Vec<LogCursor>,
    /// The index, from when it is built until it is published.
    built: Option<NewDay>,
    _token: Arc<()>,
}

impl Sealing {
    /// Builds the index. `mend` is to pass each log that is not as it was written to [`Engine::mend_for_seal`].
    pub fn build(&mut self, mut mend: impl FnMut(LogId) -> Result<()>) -> Result<()> {
        let mut logs = (1..).zip(&self.ends).map(|(number, &end)| {
            let id = LogId::first(self.meta.machine, self.meta.day, number);
            let read = || final_log(&self.shared, id, end);
            read()
                .or_else(|_| mend(id).and_then(|()| read().map_err(|problem| self.shared.own_error(problem))))
        });
        let (files, part) = build_day(&self.shared, self.meta.clone(), &mut logs)?;
        self.built = Some(NewDay { spares: vec![Spare::Journal(self.meta.day)], ..NewDay::of(part, files) });
        Ok(())
    }
}

/// A log as the folder has it, if that goes exactly to `end`.
fn final_log(shared: &Shared, id: LogId, end: LogCursor) -> Result<(LogEntry, LogRead), Problem> {
    let mut reached = LogCursor::start(&id);
    let bytes = shared.folder.log_tail(&id, reached)?;
    let read = reached.decode_batches(&bytes);
    if reached != end || read.stopped.is_some() {
        return Err(Problem::new(id.file(LogPart::Records), Reason::Mismatched));
    }
    let (records_hash, data_hash) = (Hash::of(&bytes.records), Hash::of(&bytes.data));
    let (copied_into, collected) = Default::default();
    Ok((LogEntry { id, end, first_end: end, records_hash, data_hash, copied_into, collected }, read))
}

impl Engine {
    pub(super) fn is_sealing(&self) -> bool {
        self.sealing.strong_count() > 0
    }

    /// Whether a seal has ended before its work, and left commits that wait for it.
    pub(super) fn is_seal_cut_off(&self) -> bool {
        self.state.next.is_some() && !self.is_sealing()
    }

    /// Whether the date is no longer that of the open day's first write, or a seal has to be taken up again.
    pub fn is_seal_due(&self) -> bool {
        let is_over = self.state.open.as_ref().is_some_and(|open| open.begun != self.now().day());
        is_over && !self.is_sealing() || self.is_seal_cut_off()
    }

    /// Seals the open day in one step. No other seal may be under way.
    pub(super) fn seal(&mut self) -> Result<()> {
        let Some(mut sealing) = self.close_day()? else { return Ok(()) };
        sealing.build(|log| self.mend_for_seal(log))?;
        self.finish_seal(&mut sealing).map(drop)
    }

    /// Starts to seal the day that has the last commit, if it is open. No other seal may be under way.
    pub fn begin_seal(&mut self) -> Result<Option<Sealing>> {
        if self.is_seal_cut_off() {
            self.seal()?;
        }
        self.close_day()
    }

    fn close_day(&mut self) -> Result<Option<Sealing>> {
        if self.state.open.is_some() {
            self.leave_if_twin()?;
        }
        let Some(open) = &self.state.open else { return Ok(None) };
        let (day, ends) = (open.day, open.ends());
        if ends.is_empty() {
            // Its first write failed. A day without writes has no files.
            self.save_state(|state| state.open = None)?;
            self.journal = None;
            let journal = Journal::path(&self.shared, day);
            if_present(self.setup.host.fs.remove_file(&journal)).at("remove", &journal)?;
            self.tidy_journal_values()?;
            return Ok(None);
        }
        self.deliver()?;
        self.check_logs(true)?;
        let (machine, sealed_at, wide) = (self.me(), self.now(), self.setup.settings.wide_index);
        let (first_hash, logs, token) = Default::default();
        let meta = DayMeta { machine, day, revision: 1, first_hash, sealed_at, wide, logs };
        self.sealing = Arc::downgrade(&token);
        Ok(Some(Sealing { shared: self.shared.clone(), meta, ends, built: None, _token: token }))
    }

    /// Publishes a log of the day that is being sealed again.
    pub fn mend_for_seal(&mut self, log: LogId) -> Result<()> {
        self.must_be(log.machine)?;
        self.mend_log(log.number)
    }

    /// Publishes the index that has been built. After an error of the cache, it can be called again.
    pub fn finish_seal(&mut self, sealing: &mut Sealing) -> Result<Day> {
        self.must_be(sealing.meta.machine)?;
        if let Some(new) = &sealing.built {
            // Once the journal has gone, only the folder has these logs.
            self.sync_logs();
            if self.state.open.iter().flat_map(|open| &open.logs).any(|log| log.print.is_none()) {
                return Err(Error::new(
                    ErrorKind::Io,
                    "the open day's logs cannot be made durable in the folder; check its disk",
                ));
            }
            self.shared.folder.sync_name(&new.part.period.index_file(self.me()))?;
            // The journal of a sealed day is not replayed, and reads must not go backwards after a crash.
            self.checkpoint()?;
        }
        if let Some(new) = sealing.built.take() {
            let last_write = self.written().last_write();
            self.publish_day(new, |state| {
                state.open = state.next.take();
                let has_writes = state.open.as_ref().is_some_and(|open| !open.logs.is_empty());
                state.last_write = if has_writes { state.sealed.clone() } else { last_write };
            })?;
            (self.journal, self.schedule.compacted, self.sealing) = Default::default();
        }
        self.finish_publishing().map(|()| sealing.meta.day)
    }

    /// Copies a new root and all beneath it into the folder, and reads it back.
    pub(super) fn finish_publishing(&mut self) -> Result<()> {
        let announced = self.announce(false);
        self.read_own_tree().and(announced)
    }
}
