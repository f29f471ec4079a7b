//! The steps of a seal. Between the first and the last, the day's index is built without the engine's lock.

use leaflog_format::{Day, LogId};

use super::Engine;
use crate::error::{ErrorKind, Result};
use crate::writer::Sealing;

/// A day whose logs are no longer than this is sealed in a few hundredths of a second.
const QUICKLY_SEALED_BYTES: u64 = 1 << 20;

impl Engine {
    /// Whether the date is no longer that of the open day's first write, or a seal has to be taken up again.
    pub fn is_seal_due(&self) -> bool {
        self.writer.is_seal_due()
    }

    /// Starts to seal the day that has the last commit, if it is open. No other seal may be under way.
    pub fn begin_seal(&mut self) -> Result<Option<Sealing>> {
        if self.writer.open_day_label().is_some() {
            self.take_new_id_if_needed()?;
        }
        if self.writer.is_seal_cut_off() {
            self.seal_at_once()?;
        }
        self.writer.begin_seal()
    }

    /// Publishes a log of the day that is being sealed again, from the journal.
    pub fn republish_for_seal(&mut self, log: LogId) -> Result<()> {
        self.writer.must_be(log.machine)?;
        self.writer.republish_open_log(log.number)
    }

    /// Publishes the index that has been built. After an error of the cache, it can be called again.
    pub fn finish_seal(&mut self, sealing: &mut Sealing) -> Result<Day> {
        self.writer.must_be(sealing.machine())?;
        if sealing.has_unpublished_index() {
            self.writer.secure_sealed_logs(sealing)?;
            // The journal of a sealed day is not replayed, and reads must not go backwards after a crash.
            self.replica.checkpoint()?;
            self.writer.end_seal(sealing, self.survey.evidence(self.me()), self.large_tables())?;
            self.schedule.note_seal();
        }
        self.publish_root()?;
        Ok(sealing.day())
    }

    /// Seals the open day without letting go of the engine's lock.
    pub(super) fn seal_at_once(&mut self) -> Result<()> {
        let Some(mut sealing) = self.writer.begin_seal()? else { return Ok(()) };
        sealing.build(|log| self.republish_for_seal(log))?;
        self.finish_seal(&mut sealing).map(drop)
    }

    /// Seals a day that is over, so that the next commit begins a new one. If that fails, commits go on into the old day.
    pub(super) fn seal_if_due(&mut self) -> Result<()> {
        let now = self.elapsed();
        if !self.writer.is_seal_due() || !self.schedule.may_try_seal(now) {
            return Ok(());
        }
        // The upkeep seals without making commits wait. Until it comes by, they go on into the old day.
        if self.writer.open_bytes() > QUICKLY_SEALED_BYTES
            && self.schedule.has_regular_upkeep(now)
            && !self.writer.is_seal_cut_off()
        {
            return Ok(());
        }
        match self.seal_at_once() {
            Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
            Err(error) => {
                tracing::warn!("the day could not be sealed, so writes go on into it: {error}");
                self.schedule.seal_failed = Some(now);
            }
            Ok(()) => self.schedule.seal_failed = None,
        }
        Ok(())
    }
}
