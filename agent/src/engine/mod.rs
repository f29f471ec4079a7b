//! The engine: everything that changes this machine's files or its cache. It is synchronous, keeps no thread
//! of its own, and touches only the [`Host`](crate::host::Host) that it is given.
//!
//! Bytes move one way: journal or kept file, then the state, then the folder. So whatever the folder shows
//! of this machine can be published again, and whatever else it shows under this id is a twin's.

mod ancestor;
mod announce;
mod answers;
mod births;
mod carry;
mod commit;
mod compact;
mod digest;
mod disowned;
mod frame;
mod heal;
mod index;
mod join;
mod journal;
mod kept;
mod lost_values;
mod maintain;
mod mend;
mod open_days;
mod own_logs;
mod parting;
mod pass;
mod progress;
mod publish;
mod recovery;
mod rewrite;
mod seal;
mod sealed_days;
mod space;
mod state;
mod take;
mod twin;
mod values;
mod wants;
mod whereabouts;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use leaflog_cache::{Cache, Merging};
use leaflog_format::{Day, MachineId, NodePath, Time};

pub(crate) use self::births::BirthNote;
pub(crate) use self::carry::Carrier;
pub use self::compact::Compaction;
pub(crate) use self::compact::{Effort, compact};
pub(crate) use self::disowned::Disowned;
pub(crate) use self::join::{join, joined_as};
use self::journal::Journal;
pub(crate) use self::own_logs::FULL_LOG_BYTES;
pub(crate) use self::pass::Pass;
use self::progress::Progress;
pub(crate) use self::progress::{Known, Retirement, Survey};
pub(crate) use self::space::space;
pub(crate) use self::state::Written;
use self::state::{Durability, State};
pub(crate) use self::wants::check_wants;
use crate::cached::keys::Space;
use crate::cached::{Cached, Edit};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Lock;
use crate::store::{Published, Setup, Shared};

pub(crate) struct Engine {
    setup: Setup,
    shared: Arc<Shared>,

    state: State,
    durability: Durability,
    /// Whether the journal has frames that the saved state does not count.
    state_is_behind: bool,
    /// The one that this process has last needed.
    journal: Option<(Day, Journal)>,
    answers: answers::Answers,
    /// Is held by the seal that is under way.
    sealing: Weak<()>,
    logs: own_logs::Appending,
    /// Why the folder lacks something that this machine has written.
    queued: Option<String>,
    twin: Option<ancestor::Sign>,
    /// Entries that need new names before a twin's index can be believed.
    orphans: Vec<NodePath>,

    cache: Cache,
    cached: Cached,
    /// Goes with `cached`, and is saved in it at each checkpoint.
    progress: Progress,
    /// Whether either has changed since the last checkpoint.
    cache_is_behind: bool,
    rebuilds: u64,

    survey: Arc<Survey>,
    /// Whether this process has looked at every machine, and whether the folder was there at the last look.
    surveyed: bool,
    present: bool,
    /// What was wrong at the last check of the bytes that records name.
    want_problems: BTreeMap<MachineId, wants::Problems>,
    schedule: maintain::Schedule,
    /// Whether the start has ended well. One that failed may not count every commit, and must save nothing.
    has_started: bool,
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
        let state = State::load(&*setup.host.fs, &setup.state)?.ok_or_else(not_joined)?;
        Self::start(setup, state, lock)
    }

    fn start(setup: Setup, state: State, lock: Lock) -> Result<Self> {
        let shared = Arc::new(Shared::new(&setup, state.machine.id));
        let (cache, cached) = shared.cache_dir().open(setup.settings.cache)?;
        let mut engine = Self {
            progress: Progress::new(state.machine.id),
            answers: answers::Answers::new(&setup),
            setup,
            shared,
            state,
            durability: Durability::Read,
            state_is_behind: false,
            journal: None,
            sealing: Weak::new(),
            logs: Default::default(),
            queued: None,
            twin: None,
            orphans: Vec::new(),
            cache,
            cached,
            cache_is_behind: false,
            rebuilds: 0,
            survey: Arc::default(),
            surveyed: false,
            present: true,
            want_problems: BTreeMap::new(),
            schedule: Default::default(),
            has_started: false,
            _lock: lock,
        };
        engine.clear_scratch();
        engine.recover_journal()?;
        engine.check_whereabouts()?;
        match engine.load_cache() {
            Err(error) if error.kind() == ErrorKind::Cache => engine.empty_cache()?,
            loaded => loaded?,
        }
        engine.migrate_state()?;
        engine.has_started = true;
        Ok(engine)
    }

    fn load_cache(&mut self) -> Result<()> {
        match self.cached.json::<Progress>(&Space::Progress.key(&[]))? {
            Some(progress) if progress.me == self.me() => self.progress = progress,
            // It may hold writes of a former id that nothing else does.
            Some(progress)
                if Some(progress.me) == self.state.machine.predecessor
                    || self.shared.folder.machine_file(progress.me).is_ok() =>
            {
                self.progress = progress.for_successor(self.me())
            }
            _ => return self.empty_cache(),
        }
        self.replay_journal()?;
        self.make_survey()
    }

    fn empty_cache(&mut self) -> Result<()> {
        (self.cached, self.progress) = (Cached(self.cache.empty()), Progress::new(self.me()));
        (self.surveyed, self.rebuilds) = (false, self.rebuilds + 1);
        self.want_problems.clear();
        self.replay_journal()?;
        self.make_survey()
    }

    /// Drops a damaged cache, and reads everything again.
    pub fn rebuild_cache(&mut self) -> Result<()> {
        tracing::warn!("the cache is damaged, and is being rebuilt from the folder");
        self.empty_cache()?;
        self.cache_is_behind = true;
        while self.pass()?.unfinished {}
        Ok(())
    }

    /// Keeps it from saving anything when it is dropped.
    pub fn halt(&self) {
        self.shared.halt();
    }

    pub fn rebuilds(&self) -> u64 {
        self.rebuilds
    }

    fn me(&self) -> MachineId {
        self.state.machine.id
    }

    fn now(&self) -> Time {
        self.setup.host.clock.now()
    }

    fn known(&mut self, machine: MachineId) -> &mut Known {
        self.progress.machines.entry(machine).or_default()
    }

    fn written(&self) -> Written {
        self.state.written(&self.queued)
    }

    pub fn published(&self) -> Published {
        Published {
            shared: self.shared.clone(),
            cached: self.cached.clone(),
            survey: self.survey.clone(),
            written: self.written(),
        }
    }

    /// The cache as `change` leaves `base`.
    fn edited(&mut self, base: &Cached, change: impl FnOnce(&mut Edit) -> Result<()>) -> Result<Cached> {
        let (me, now) = (self.me(), self.now());
        let mut edit = Edit::new(&mut self.cache, base, &self.shared.objects, me, now);
        change(&mut edit)?;
        edit.finish()
    }

    /// Changes the cache, or after an error leaves it as it was.
    fn edit(&mut self, change: impl FnOnce(&mut Edit) -> Result<()>) -> Result<()> {
        self.cached = self.edited(&self.cached.clone(), change)?;
        (self.cache_is_behind, self.schedule.edits) = (true, self.schedule.edits + 1);
        Ok(())
    }

    /// Makes the cache durable, with the progress that it stands for.
    fn checkpoint(&mut self) -> Result<()> {
        self.checkpoint_merging(Merging::Eager)
    }

    fn checkpoint_merging(&mut self, merging: Merging) -> Result<()> {
        if self.cache_is_behind {
            let (mut cached, progress) =
                (self.cached.clone(), serde_json::to_vec(&self.progress).expect("plain data is always JSON"));
            cached.0.apply(&[(&Space::Progress.key(&[]), Some(&progress))]);
            self.cache.checkpoint(&mut cached.0, merging)?;
            (self.cached, self.cache_is_behind) = (cached, false);
        }
        Ok(())
    }
}

impl Drop for Engine {
    /// Nothing here is needed for safety: the next start does whatever fails.
    fn drop(&mut self) {
        if !self.has_started || std::thread::panicking() || self.shared.has_halted() {
            return;
        }
        if self.twin.is_none() && (self.has_news(false) || self.is_seal_cut_off()) {
            let announced = self.announce(false);
            self.shared.setbacks.note("announce its writes", announced);
        }
        if self.state_is_behind || self.durability == Durability::InDoubt {
            let saved = self.save_state(|_| ());
            self.shared.setbacks.note("save its state", saved);
        }
        let saved = self.checkpoint();
        if saved.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cache) {
            self.shared.cache_dir().mark_damaged();
        }
        self.shared.setbacks.note("save its cache", saved);
    }
}
