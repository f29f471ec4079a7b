//! The engine's upkeep, as far as the [schedule](super::schedule) says that it is due.

use std::time::Duration;

use super::Engine;
use super::announce::News;
use crate::error::Result;

/// How soon to look again when nothing is waiting.
const IDLE: Duration = Duration::from_secs(60);

impl Engine {
    /// Saves, announces and tidies as is due, and says how soon more will be.
    pub fn maintain(&mut self) -> Result<Duration> {
        let now = self.elapsed();
        let mut next = IDLE;
        self.schedule.note_upkeep(now);
        self.writer.release_values();
        match self.schedule.until_checkpoint(now) {
            Duration::ZERO => self.replica.checkpoint()?,
            wait => next = wait,
        }
        if !self.shared().folder.is_present() {
            return Ok(next);
        }
        self.prepare_coming_days();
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

    fn prepare_coming_days(&mut self) {
        // A program that merely starts and stops again leaves the folder as it is.
        if !self.schedule.has_sealed && !self.schedule.is_long_running(self.elapsed()) {
            return;
        }
        let coming = self.writer.coming_days();
        if self.schedule.prepared_days != coming
            && self.has_read_folder()
            && self.writer.may_publish().is_ok()
        {
            coming.iter().for_each(|&day| self.writer.prepare_day(day));
            self.writer.remove_unused_days();
            self.schedule.prepared_days = coming;
        }
    }

    /// Whether it is time to look for logs to compact.
    pub fn take_compaction_turn(&mut self) -> bool {
        self.has_read_folder() && self.schedule.take_compaction_turn(self.elapsed())
    }

    /// Whether it is time to look after the machines that have been taken over.
    pub fn take_duty_turn(&mut self) -> bool {
        self.has_read_folder() && self.schedule.take_duty_turn(self.elapsed())
    }

    /// Zero if purges may be carried out now, which uses up their turn.
    pub fn until_purge_turn(&mut self) -> Duration {
        if self.has_read_folder() { self.schedule.until_purge_turn(self.elapsed()) } else { Duration::MAX }
    }
}
