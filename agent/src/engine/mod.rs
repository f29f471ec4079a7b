//! The engine has the [`Writer`] and the [`Replica`], and passes to each what it needs of the other.
//!
//! It is synchronous, keeps no thread of its own, and touches only the [`Host`](crate::host::Host) that it is given.
//! The store calls it in *steps*, one at a time: a group of commits, a pass over the folder, the start or the end of a
//! seal. Only the start of a step may give the machine a new id or seal a day that is over. So the work within a step
//! can count on both staying as they are.

mod announce;
mod commit;
mod credential;
mod doubts;
mod expiry;
mod join;
mod maintain;
mod new_id;
mod pass;
mod published;
mod revise;
mod schedule;
mod scrub;
mod seal;
mod survey;
mod upgrade;

use std::sync::Arc;
use std::time::Duration;

use leaflog_cache::{LongMerge, Merged};
use leaflog_format::{MachineId, Time};

pub use self::credential::Credential;
pub(crate) use self::credential::must_hold_no_store;
pub use self::join::Joined;
pub(crate) use self::join::{
    is_guest, join, joined_as, may_resume, must_lead_to_own_store, own_dir, own_folder,
};
pub(crate) use self::published::Published;
use self::schedule::Schedule;
pub(crate) use self::survey::Survey;
use crate::cached::Edit;
use crate::cached::keys::Space;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{Hurry, Lock};
use crate::replica::Reading;
use crate::replica::Replica;
use crate::settings::Setup;
use crate::shared::Shared;
use crate::writer::{Answer, State, Writer};

pub(crate) struct Engine {
    writer: Writer,
    replica: Replica,
    /// What the last pass found, as readers of the store are told.
    survey: Arc<Survey>,
    /// Whether the folder was there at the last pass.
    has_folder: bool,
    /// Whether the last pass failed, so that the cache may lack what has arrived.
    is_behind: bool,
    schedule: Schedule,
    /// Whether closing saves what is unsaved. After a failed start it must not, as some commits may not be counted.
    saves_at_close: bool,
    _lock: Lock,
}

impl Engine {
    pub fn open(setup: Setup) -> Result<Self> {
        let not_joined = || {
            Error::refused(format_args!(
                "this machine has not joined {}; run `agent init`",
                setup.folder.display()
            ))
        };
        setup.host.fs.stat(&setup.state).map_err(|_| not_joined())?;
        let lock = join::lock(&setup)?;
        let state = State::load(&setup)?.ok_or_else(not_joined)?;
        Self::start(setup, state, lock)
    }

    fn start(setup: Setup, state: State, lock: Lock) -> Result<Self> {
        let writer = Writer::start(setup, state)?;
        let replica = Replica::open(writer.shared().clone(), writer.predecessor())?;
        let mut engine = Self {
            writer,
            replica,
            survey: Arc::default(),
            has_folder: true,
            is_behind: false,
            schedule: Schedule::default(),
            saves_at_close: false,
            _lock: lock,
        };
        match engine.replay_journal() {
            Err(error) if error.kind() == ErrorKind::Cache => engine.empty_cache()?,
            replayed => replayed?,
        }
        if engine.writer.is_of_release_1() {
            engine.migrate()?;
        }
        engine.saves_at_close = true;
        if engine.writer.stop_being_guest()? {
            // If this fails, the status says why, and the upkeep or the close tries again.
            let _ = engine.announce_writes();
        }
        Ok(engine)
    }

    /// Gives the cache those of this machine's commits that it lacks.
    fn replay_journal(&mut self) -> Result<()> {
        let replica = &mut self.replica;
        self.writer.replay(replica.journal_position(), |batch, facts| {
            replica.edit(|edit| edit.take_own(batch.log.into(), facts))?;
            replica.note_own_batch(batch.log, batch.start, batch.end, batch.journal);
            Ok(())
        })?;
        self.update_survey()
    }

    /// Takes over the state and the cache that release 1 has left.
    fn migrate(&mut self) -> Result<()> {
        // A damaged cache gives what answers it can, and is rebuilt by whatever reads it next.
        let rows = self.replica.cached().scan(&Space::Answer.key(&[])).map_while(Result::ok);
        self.writer.migrate(rows.filter_map(|(_, row)| Answer::decode(row).ok()).collect())?;
        // Release 1 kept no private copies of large values. Failing to make one leaves its value as safe as it was.
        // A placeholder whose read hangs must not keep the store from opening.
        let _hurry = Hurry::begin();
        for copied in [self.writer.copy_journaled_values(), self.replica.copy_large_values()] {
            if let Err(error) = copied {
                tracing::warn!("some large values have no private copy: {error}");
            }
        }
        Ok(())
    }

    fn empty_cache(&mut self) -> Result<()> {
        self.replica.empty();
        self.replay_journal()
    }

    /// Drops a damaged cache, and reads everything again.
    pub fn rebuild_cache(&mut self) -> Result<()> {
        tracing::warn!("the cache is damaged, and is being rebuilt from the folder");
        self.empty_cache()?;
        self.replica.mark_unsaved();
        while self.pass(Reading::of_up_to(self.setup().settings.records_per_pass))?.is_unfinished {}
        Ok(())
    }

    /// How often this process has begun with an empty cache.
    pub fn rebuilds(&self) -> u64 {
        self.replica.rebuilds()
    }

    /// Changes the notes that a feature keeps in the cache. The tree itself changes only through commits and passes.
    pub fn edit_cache(&mut self, change: impl FnOnce(&mut Edit) -> Result<()>) -> Result<()> {
        self.replica.edit(change)
    }

    /// Makes the cache durable now, and not when that is next due.
    pub fn save_cache(&mut self) -> Result<()> {
        self.replica.checkpoint()
    }

    /// Has the cache write its files anew, without the rows that have been replaced or deleted. That may be left to a long
    /// merge, so it returns a mark with which to [ask](Self::is_cache_rewritten_since) afterwards.
    pub fn begin_rewriting_cache(&mut self) -> Result<u64> {
        self.replica.begin_rewriting_cache()
    }

    pub fn is_cache_rewritten_since(&self, mark: u64) -> bool {
        self.replica.is_rewritten_since(mark)
    }

    /// Runs a step in which the cache puts off any long merge of its files, if commits might have to wait for that.
    pub fn putting_off_merges<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.replica.put_off_long_merges(self.schedule.expects_commits());
        let outcome = step(self);
        self.replica.put_off_long_merges(false);
        outcome
    }

    /// The merge that has been put off. It runs without the engine's lock.
    pub fn begin_long_merge(&mut self) -> Option<LongMerge> {
        self.replica.begin_long_merge()
    }

    pub fn finish_long_merge(&mut self, merged: &mut Merged) -> Result<()> {
        self.replica.finish_long_merge(merged)
    }

    /// Keeps the engine from saving anything when it is dropped.
    pub fn halt(&self) {
        self.shared().halt();
    }

    pub fn setup(&self) -> &Setup {
        self.writer.setup()
    }

    fn shared(&self) -> &Arc<Shared> {
        self.writer.shared()
    }

    fn me(&self) -> MachineId {
        self.writer.me()
    }

    fn now(&self) -> Time {
        self.shared().host.clock.now()
    }

    /// The host's steady time, which no change of the clock moves.
    fn elapsed(&self) -> Duration {
        self.shared().host.clock.elapsed()
    }
}

impl Drop for Engine {
    /// Nothing here is needed for safety: the next start does whatever fails.
    fn drop(&mut self) {
        let shared = self.shared().clone();
        if !self.saves_at_close || std::thread::panicking() || shared.has_halted() {
            return;
        }
        // The next process verifies again what this one's readers have doubted.
        shared.setbacks.note("note what it could not read", self.heed_doubts());
        if self.writer.sign().is_none() && (self.writer.has_news(None) || self.writer.is_seal_cut_off()) {
            shared.setbacks.note("announce its writes", self.announce_writes());
        }
        shared.setbacks.note("save its state", self.writer.save_if_changed());
        let saved = self.replica.checkpoint();
        if saved.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cache) {
            shared.cache_dir().mark_damaged();
        }
        shared.setbacks.note("save its cache", saved);
    }
}
