//! The engine's upkeep, as far as the [schedule](super::schedule) says that it is due.

use std::time::Duration;

use leaflog_format::Time;

use super::Engine;
use super::announce::News;
use crate::error::Result;

/// How long before midnight the next day's directory is made.
const MIDNIGHT_NOTICE: Duration = Duration::from_secs(30);
/// How soon to look again when nothing is waiting.
const IDLE: Duration = Duration::from_secs(60);

impl Engine {
    /// Saves, announces and tidies as is due, and says how soon more will be.
    pub fn maintain(&mut self) -> Result<Duration> {
        let now = self.elapsed();
        let mut next = IDLE;
        self.writer.release_values();
        match self.schedule.until_checkpoint(now) {
            Duration::ZERO => self.replica.checkpoint()?,
            wait => next = wait,
        }
        if !self.shared().folder.is_present() {
            return Ok(next);
        }
        self.prepare_for_midnight();
        if self.has(News::WritesOrReceipts) || self.writer.has_undelivered() {
            match self.schedule.until_head(now) {
                Duration::ZERO => self.announce_all()?,
                wait => next = next.min(wait),
            }
        }
        if self.schedule.take_scrub_turn(now) {
            if self.scrub()? {
                self.read_own_tree()?;
            }
            self.writer.answers().forget_expired()?;
        }
        if self.schedule.may_try_removal(now) {
            self.remove_expired_files()?;
        }
        Ok(next)
    }

    /// Writing that goes on just before midnight will go on in the next day.
    fn prepare_for_midnight(&self) {
        let soon = Time(self.now().0.saturating_add(MIDNIGHT_NOTICE.as_micros() as u64)).day();
        if self.schedule.is_writing(self.elapsed())
            && self.writer.open_day_label().is_some_and(|open| open < soon)
        {
            self.writer.prepare_day(soon);
        }
    }

    /// Whether it is time to look for logs to compact.
    pub fn take_compaction_turn(&mut self) -> bool {
        self.has_read_folder() && self.schedule.take_compaction_turn(self.elapsed())
    }
}
