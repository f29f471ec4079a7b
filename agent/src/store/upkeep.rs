//! The steps that keep a store current. The service, or an app's background thread, calls them in a loop.

use std::time::Duration;

use super::{Store, hooks};
use crate::engine::{Compaction, Effort, Pass, check_wants, compact};
use crate::error::Result;
use crate::host::Hurry;
use crate::problem::Problem;

impl Store {
    /// Reads and verifies what has arrived, and says whether anything had. It writes to the folder only to
    /// publish again one of this machine's own files that has been removed or changed.
    pub fn catch_up(&self) -> Result<bool> {
        // A placeholder whose read hangs is unreadable for now, and is tried again at the next pass.
        let _hurry = Hurry::begin();
        let mut changed = false;
        loop {
            // A long catch-up goes in steps, between which commits have their turn.
            let Pass { news, unfinished } = self.with_engine(|engine| engine.pass())?;
            changed |= news;
            let orphans = self.inner.engine.lock().take_orphans();
            if unfinished {
                continue;
            }
            // The next pass finds again those that keep their names now.
            let renamed = self
                .note_attempt("give new names to entries that its twin lacks", self.rename_orphans(orphans));
            if renamed.is_none_or(|renamed| renamed.is_empty()) {
                break;
            }
        }
        if let Some(checked) = self.with_published(check_wants)? {
            changed |= self.with_engine(|engine| engine.settle_wants(&checked))?;
        }
        Ok(hooks::review(self)? || changed)
    }

    /// Catches up, looks over all of this machine's own files, and tells the others what it now holds.
    pub fn sync(&self) -> Result<()> {
        let rebuilds = self.published().survey.rebuilds;
        self.sync_once()?;
        // A cache that was rebuilt on the way has yet to verify the bytes that its records name.
        if self.published().survey.rebuilds == rebuilds { Ok(()) } else { self.sync_once() }
    }

    fn sync_once(&self) -> Result<()> {
        self.catch_up()?;
        // A merged table is built again only at the second look, once a pass has found it to be wrong.
        for _ in 0..2 {
            if !self.with_engine(|engine| engine.scrub())? {
                break;
            }
            self.catch_up()?;
        }
        let upkeep = hooks::before_announcing(self);
        self.with_engine(|engine| engine.announce(true).and_then(|()| engine.let_go())).map(drop).and(upkeep)
    }

    /// Announces this machine's writes now, and not at the next [`Store::maintain`] or when the store closes.
    ///
    /// # Errors
    ///
    /// If the folder is missing or cannot be written. The writes are still safe here.
    pub fn flush(&self) -> Result<()> {
        let _writes_reach_the_folder = self.hold_seal();
        self.with_engine(|engine| engine.announce(false))
    }

    /// Takes the steps that are due (announcing, sealing, compacting, packing), and says how soon to call it
    /// again. Call it also after a write, and after a catch-up that found something.
    pub fn maintain(&self) -> Result<Duration> {
        let is_seal_due = self.inner.engine.lock().is_seal_due();
        let sealed = (is_seal_due && self.shared().folder.is_present()).then(|| self.seal()).transpose();
        let mut next = sealed.and(self.with_engine(|engine| engine.maintain()))?;
        if self.with_engine(|engine| Ok(engine.take_compaction_turn()))? {
            let _one_at_a_time = self.hold_compaction();
            compact(self, Effort::Due)?;
            next = self.with_engine(|engine| engine.maintain())?;
        }
        Ok(next.min(hooks::maintain(self)?))
    }

    /// Seals the open day, and returns its date; `None` if no day is open. Other threads can write meanwhile.
    pub fn seal(&self) -> Result<Option<String>> {
        self.seal_around(|| ())
    }

    /// Seals, and calls `meanwhile` where other threads have their turn.
    pub(crate) fn seal_around(&self, meanwhile: impl FnOnce()) -> Result<Option<String>> {
        let _one_at_a_time = self.hold_seal();
        let Some(mut sealing) = self.with_engine(|engine| engine.begin_seal())? else { return Ok(None) };
        meanwhile();
        sealing.build(|log| self.with_engine(|engine| engine.mend_for_seal(log)))?;
        Ok(Some(self.with_engine(|engine| engine.finish_seal(&mut sealing))?.to_string()))
    }

    /// Waits for a seal that is under way, and keeps another from starting for as long as the guard lives.
    pub(crate) fn hold_seal(&self) -> impl Drop {
        self.inner.sealing.lock()
    }

    /// Takes every step of compaction that is due. With `discard_history` it ignores the history window and
    /// the size thresholds, and seals as needed. It never skips a safety rule.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::ErrorKind::Damaged) if one of this machine's own files is: nothing is compacted over damage.
    pub fn compact(&self, discard_history: bool) -> Result<Compaction> {
        let _one_at_a_time = self.hold_compaction();
        self.sync()?;
        let done = compact(self, if discard_history { Effort::All } else { Effort::Asked })?;
        let bytes_freed = done.bytes_freed + hooks::after_compaction(self)?;
        Ok(Compaction { bytes_freed, ..done })
    }

    /// Keeps compactions from running for as long as the guard lives.
    pub(crate) fn hold_compaction(&self) -> impl Drop {
        self.inner.compacting.lock()
    }

    /// Has the status show what a closer look has found, until those files are verified again.
    pub(crate) fn distrust(&self, problems: &[Problem]) -> Result<()> {
        self.with_engine(|engine| engine.distrust(problems))?;
        self.catch_up().map(drop)
    }
}
