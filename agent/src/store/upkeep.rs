//! The steps that keep a store current. The service, or an app's background thread, calls them in a loop.

use std::sync::Arc;
use std::time::Duration;

use leaflog_format::MachineId;

use super::Store;
use crate::error::Result;
use crate::host::Hurry;
use crate::replica::{FetchedValues, Reading};
use crate::writer::NewDay;

/// The task of a loop that calls [`Store::catch_up`].
pub(crate) const CATCHING_UP: &str = "read what has arrived";
/// The task of a loop that calls [`Store::maintain`].
pub(crate) const MAINTAINING: &str = "do its upkeep";

impl Store {
    /// Reads and verifies what has arrived, and says whether anything had.
    ///
    /// It may write too: it publishes queued writes, and any of this machine's own files that has been removed or
    /// changed. If it finds a twin, it takes a new id and carries this machine's writes over.
    pub fn catch_up(&self) -> Result<bool> {
        // A placeholder whose read hangs is unreadable for now, and is tried again at the next pass.
        let _hurry = Hurry::begin();
        let mut has_news = false;
        let mut fetched = Arc::<FetchedValues>::default();
        loop {
            // A long catch-up goes in steps, between which commits have their turn.
            let pass = self.with_engine_then_merge(|engine| engine.pass(self.brief_reading(&fetched)))?;
            for &wanted in &pass.to_fetch {
                if !Arc::make_mut(&mut fetched).fetch(&self.shared().objects, wanted) {
                    break;
                }
            }
            has_news |= pass.has_news;
            let needs_another = pass.is_unfinished
                || self.features().any(|feature| feature.after_passes(self, &pass.orphans));
            if !needs_another {
                break;
            }
        }
        has_news |= self.check_awaited_bytes()?;
        for feature in self.features() {
            has_news |= feature.after_catch_up(self)?;
        }
        self.heed_findings()?;
        Ok(has_news)
    }

    /// Publishes a revision of a sealed day that only leaves records out, if the machine still has the id `me`. The cache
    /// then takes it in, in steps between which commits have their turn.
    pub(crate) fn publish_compacted_day(&self, me: MachineId, new: NewDay) -> Result<()> {
        let nothing_fetched = Arc::default();
        let reading = || self.brief_reading(&nothing_fetched);
        let mut new = Some(new);
        let mut is_unfinished =
            self.with_engine_then_merge(|engine| engine.compact_day(me, &mut new, reading()))?;
        while is_unfinished {
            is_unfinished = self.with_engine_then_merge(|engine| engine.read_back(reading()))?;
        }
        Ok(())
    }

    /// A reading that ends early if a commit is waiting.
    fn brief_reading(&self, fetched: &Arc<FetchedValues>) -> Reading {
        Reading::of_up_to(self.shared().settings.records_per_pass)
            .beside_commits(self.inner.queue.is_waiting.clone(), fetched.clone())
    }

    /// Catches up before other work. If the home has no room for what has arrived, that is only a setback, since the
    /// cache can still answer. The store is then not complete, and this returns the warning.
    pub(crate) fn catch_up_if_there_is_room(&self) -> Result<Option<String>> {
        match self.catch_up() {
            Err(error) if error.is_out_of_space() => {
                let warning = format!("this machine could not {CATCHING_UP}: {error}");
                self.note_attempt::<()>(CATCHING_UP, Err(error));
                Ok(Some(warning))
            }
            outcome => outcome.map(|_| self.note_attempt(CATCHING_UP, Ok(None)).flatten()),
        }
    }

    /// Verifies again whatever a reader has failed to read, so that the status knows of it.
    pub(crate) fn settle_doubts(&self) -> Result<()> {
        if !self.shared().folder.doubts().is_empty() {
            self.catch_up()?;
            self.remember_damage();
        }
        self.heed_findings()
    }

    /// Has the receipts, and the head that carries them, agree with what has been found to be lost.
    pub(crate) fn heed_findings(&self) -> Result<()> {
        let now = self.published();
        if now.survey.has_unannounced_loss || now.survey.changes_of_findings != now.shared.findings.changes()
        {
            self.with_engine(|engine| engine.heed_findings())?;
        }
        Ok(())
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
        self.build_due_tables();
        // One feature's failure keeps neither the others from their turn, nor the writes from being announced.
        let upkeep: Vec<_> = self.features().map(|feature| feature.before_announcing(self)).collect();
        self.heed_findings()?;
        self.with_engine(|engine| {
            engine.announce_all()?;
            engine.remove_expired_files()
        })?;
        self.shared()
            .setbacks
            .note_tidying("delete files that are no longer needed", upkeep.into_iter().collect())
    }

    /// Announces this machine's writes now, and not at the next [`Store::maintain`] or when the store closes.
    ///
    /// # Errors
    ///
    /// If the folder is missing or cannot be written. The writes are still safe here.
    pub fn flush(&self) -> Result<()> {
        let _writes_reach_the_folder = self.hold_seal();
        self.with_engine(|engine| engine.announce_writes())
    }

    /// Takes the steps that are due (announcing, sealing, compacting, packing), and says how soon to call it
    /// again. Call it also after a write, and after a catch-up that found something.
    pub fn maintain(&self) -> Result<Duration> {
        let is_seal_due = self.inner.engine.lock().is_seal_due();
        // Writes are announced even if the seal fails, and each feature has its turn even if another fails.
        let sealed = if is_seal_due && self.shared().folder.is_present() { self.seal() } else { Ok(None) };
        let maintained = self.with_engine_then_merge(|engine| engine.maintain());
        sealed?;
        let mut shortest_wait = maintained?;
        self.build_due_tables();
        let waits: Vec<_> = self.features().map(|feature| feature.maintain(self)).collect();
        for wait in waits {
            shortest_wait = shortest_wait.min(wait?);
        }
        Ok(shortest_wait)
    }

    /// Builds and publishes the merged tables that have been put off. A failure is only a setback.
    fn build_due_tables(&self) {
        // A compaction would replace the indexes that a table is built from.
        let Some(_no_compaction) = self.try_to_hold_compaction() else { return };
        if !self.inner.engine.lock().take_table_turn() {
            return;
        }
        let build_all = || {
            while let Some(due) = self.with_engine(|engine| engine.due_table())? {
                let mut built = due.build()?;
                self.with_engine_then_merge(|engine| engine.publish_table(&due, &mut built))?;
            }
            Ok(())
        };
        self.note_attempt("build the merged table of a finished month or year", build_all());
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
        sealing.build(|log| self.with_engine(|engine| engine.republish_for_seal(log)))?;
        Ok(Some(self.with_engine_then_merge(|engine| engine.finish_seal(&mut sealing))?.to_string()))
    }

    /// Waits for a seal that is under way, and keeps another from starting for as long as the guard lives.
    pub(crate) fn hold_seal(&self) -> impl Drop {
        self.inner.sealing.lock()
    }

    /// Whether [`hold_seal`](Self::hold_seal) would have to wait just now.
    pub(crate) fn is_sealing(&self) -> bool {
        self.inner.sealing.is_locked()
    }

    /// Keeps compactions from running for as long as the guard lives.
    pub(crate) fn hold_compaction(&self) -> impl Drop {
        self.inner.compacting.lock()
    }

    /// The same, unless a compaction or a repair is running, perhaps on this very thread.
    pub(crate) fn try_to_hold_compaction(&self) -> Option<impl Drop> {
        self.inner.compacting.try_lock()
    }

    /// Saves what is known to be verified, right after a file has been found to be wrong. Otherwise a crash would bring
    /// back the earlier word that the file is right.
    pub(crate) fn remember_damage(&self) {
        self.note_attempt("save its cache", self.with_engine(|engine| engine.save_cache()));
    }

    /// Notes how a piece of upkeep ended, for the status, and returns its result if it has one.
    pub(crate) fn note_attempt<T>(&self, task: &str, outcome: Result<T>) -> Option<T> {
        self.shared().setbacks.note(task, outcome)
    }
}
