//! The handle that programs hold.
//!
//! The engine, behind one lock, does all writing and publishes each new state as an immutable value. Reads
//! and the status use only that value, so they take no lock and never wait for a sync or a compaction.

mod awaited_bytes;
mod commit;
mod copies;
mod feature;
#[cfg(feature = "service")]
mod glance;
mod halt;
mod machines;
mod output;
mod planned;
mod snapshot;
mod space;
mod status;
mod steady;
mod upgrade;
mod upkeep;
mod warnings;

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::de::DeserializeOwned;

pub use self::copies::Location;
pub(crate) use self::feature::Feature;
pub(crate) use self::halt::catching_panics;
pub use self::machines::Holder;
pub(crate) use self::output::write_buffered;
pub use self::snapshot::Snapshot;
pub(crate) use self::snapshot::{Detached, absent};
pub use self::space::Space;
pub(crate) use self::status::Arrived;
pub use self::status::{Checks, Encryption, Machine, MachineStatus, Membership, Purge, Status};
pub(crate) use self::steady::Roots;
pub use self::upgrade::Upgraded;
pub(crate) use self::upkeep::{CATCHING_UP, MAINTAINING};
use crate::engine::Engine;
pub(crate) use crate::engine::Published;
use crate::error::{ErrorKind, Result};
use crate::settings::Setup;
use crate::shared::Shared;
use crate::tree::View;

/// One machine's handle on a store. It is cheap to clone, and may be shared between threads.
///
/// A write is durable when its call returns. What other machines wrote shows after [`Store::catch_up`].
/// Dropping the last clone publishes what is left to publish, and lets another process open the store.
///
/// If Leaflog itself panics while it changes the store, every later call fails with [`ErrorKind::Io`]. No
/// acknowledged write is lost: drop every clone, and open the store again.
#[derive(Clone)]
pub struct Store {
    /// The background thread, if there is one. The field comes first, so that the thread ends before the engine closes.
    background: Option<Arc<dyn Send + Sync>>,
    inner: Arc<Inner>,
}

struct Inner {
    /// The field comes first, so that the features close their files before another process can open the store.
    feature_states: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    engine: Mutex<Engine>,
    published: ArcSwap<Published>,
    features: &'static [&'static dyn Feature],
    queue: commit::CommitQueue,
    /// Held through a compaction, whose long steps run outside the engine's lock.
    compacting: Mutex<()>,
    /// Held through a seal, which builds its index outside the engine's lock.
    sealing: Mutex<()>,
    /// Held by a waiter from when it looks at the state until it sleeps on `changed`.
    waiting: Mutex<()>,
    /// Signalled for each new state.
    changed: Condvar,
    on_halt: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Store {
    pub(crate) fn new(engine: Engine, features: &'static [&'static dyn Feature]) -> Self {
        let inner = Inner {
            published: ArcSwap::from_pointee(engine.published()),
            engine: Mutex::new(engine),
            features,
            feature_states: Mutex::default(),
            queue: commit::CommitQueue::default(),
            compacting: Mutex::new(()),
            sealing: Mutex::new(()),
            waiting: Mutex::new(()),
            changed: Condvar::new(),
            on_halt: OnceLock::new(),
        };
        Self { background: None, inner: Arc::new(inner) }
    }

    /// This handle and its clones hold `background`, and drop it before the store closes.
    pub(crate) fn keeping(mut self, background: Arc<dyn Send + Sync>) -> Self {
        self.background = Some(background);
        self
    }

    /// What the engine shares with readers. It is replaced when a twin makes this machine take a new id, so do not keep
    /// it for long.
    pub(crate) fn shared(&self) -> Arc<Shared> {
        self.inner.published.load().shared.clone()
    }

    pub(crate) fn published(&self) -> Arc<Published> {
        self.inner.published.load_full()
    }

    /// Returns once the state is no longer `seen`, or the store has halted, or after `timeout`.
    pub(crate) fn wait_for_change(&self, seen: &Arc<Published>, timeout: Duration) {
        self.inner.changed.wait_while_for(
            &mut self.inner.waiting.lock(),
            |()| Arc::ptr_eq(&self.inner.published.load(), seen) && !seen.shared.has_halted(),
            timeout,
        );
    }

    fn publish(&self, engine: &Engine) {
        self.inner.published.store(Arc::new(engine.published()));
        self.wake_waiters();
    }

    fn wake_waiters(&self) {
        let _no_waiter_is_between_looking_and_sleeping = self.inner.waiting.lock();
        self.inner.changed.notify_all();
    }

    /// Runs one step of the engine, and publishes its state. A damaged cache is rebuilt, and the step repeated.
    pub(crate) fn with_engine<T>(&self, step: impl FnMut(&mut Engine) -> Result<T>) -> Result<T> {
        self.run_step(self.inner.engine.lock(), step)
    }

    fn run_step<T>(
        &self,
        mut engine: MutexGuard<Engine>,
        mut step: impl FnMut(&mut Engine) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.halting_on_panic(&mut engine, |engine| {
            let outcome = match step(engine) {
                Err(error) if error.kind() == ErrorKind::Cache => {
                    engine.rebuild_cache().and_then(|()| step(engine))
                }
                outcome => outcome,
            };
            self.publish(engine);
            outcome
        });
        MutexGuard::unlock_fair(engine);
        outcome
    }

    /// Like [`with_engine`](Self::with_engine), for a step that may write much to the cache. If that calls for a long
    /// merge of the cache's files, this thread does it afterwards, while commits have the engine. A merge that fails is
    /// only a setback, and the next change to the cache calls for it again.
    pub(crate) fn with_engine_then_merge<T>(
        &self,
        mut step: impl FnMut(&mut Engine) -> Result<T>,
    ) -> Result<T> {
        let mut engine = self.inner.engine.lock();
        // A commit that has waited for one long step already does not wait for this one too.
        if self.inner.queue.is_waiting.load(Ordering::Relaxed) {
            MutexGuard::bump(&mut engine);
        }
        let (done, merge) = self.run_step(engine, |engine| {
            let done = engine.putting_off_merges(&mut step)?;
            Ok((done, engine.begin_long_merge()))
        })?;
        if let Some(merge) = merge {
            let mut merged = merge.run();
            let finish = |engine: &mut Engine| {
                engine.putting_off_merges(|engine| engine.finish_long_merge(&mut merged))
            };
            self.note_attempt("merge the files of its cache", self.with_engine(finish));
        }
        Ok(done)
    }

    /// Reads the present state. A damaged cache is rebuilt, and `read` is called again.
    #[inline]
    pub(crate) fn with_published<T>(&self, mut read: impl FnMut(&Published) -> Result<T>) -> Result<T> {
        let published = self.inner.published.load();
        published.shared.must_be_running()?;
        match read(&published) {
            Err(error) if error.kind() == ErrorKind::Cache => read(&*self.rebuilt(&published)?),
            outcome => outcome,
        }
    }

    /// Rebuilds the cache in which a reader of `damaged` has met damage, unless another thread has already done so.
    /// Returns the state after that.
    pub(crate) fn rebuilt(&self, damaged: &Published) -> Result<Arc<Published>> {
        let rebuilds = damaged.survey.rebuilds;
        self.with_engine(
            |engine| if engine.rebuilds() == rebuilds { engine.rebuild_cache() } else { Ok(()) },
        )?;
        self.catch_up()?;
        Ok(self.published())
    }

    /// Reads the tree as it is now, the reserved part too.
    pub(crate) fn read<T>(&self, mut read: impl FnMut(&View) -> Result<T>) -> Result<T> {
        self.with_published(|published| read(&published.view()))
    }

    /// Where this store's files are, and how it runs.
    pub(crate) fn setup(&self) -> Setup {
        self.inner.engine.lock().setup().clone()
    }

    /// Whether everything that any machine has announced is verified here, as of the last [`Store::catch_up`], and
    /// nothing has been found to be lost or damaged since.
    pub fn is_complete(&self) -> bool {
        self.inner.published.load().is_complete()
    }

    pub(crate) fn arrived(&self) -> Arrived {
        self.inner.published.load().arrived()
    }

    /// The value at `path`, as [`Snapshot::get`] gives it.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.with_published(|published| {
            snapshot::get(&published.view(), path, || published.survey.has_whole_tree)
        })
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let folder = &self.shared().folder;
        f.debug_struct("Store").field("folder", &folder.root()).field("machine", &folder.me()).finish()
    }
}
