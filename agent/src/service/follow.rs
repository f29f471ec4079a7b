//! The two loops of the service: one reads what arrives, the other does the upkeep.
//!
//! They are apart so that a long compaction does not hold back what other machines write. File events are only hints.
//! A slow poll makes up for events that are lost, and for file systems that raise none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::event::ModifyKind;
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::{App, blocking};
use crate::error::{Error, Result};
use crate::store::{CATCHING_UP, MAINTAINING};

/// The least pause between two steps, in which a burst of events becomes one.
const MIN_REST: Duration = Duration::from_millis(5);
const MAX_REST: Duration = Duration::from_millis(250);

/// The loop that makes a pass whenever the folder may have changed.
pub(super) struct Follower {
    app: App,
    watches: Arc<Mutex<Watches>>,
    folder_changed: Arc<Notify>,
    upkeep_due: Arc<Notify>,
}

impl Follower {
    pub fn new(app: App, upkeep_due: Arc<Notify>) -> Self {
        let folder_changed = Arc::new(Notify::new());
        let watches = Arc::new(Mutex::new(Watches::new(folder_changed.clone())));
        Self { app, watches, folder_changed, upkeep_due }
    }

    /// Reads what has arrived, and watches where more is expected.
    pub async fn pass(&mut self) {
        let store = self.app.store.clone();
        let watches = self.watches.clone();
        let changed = blocking(move || {
            let changed = store.catch_up();
            let mut watches = watches.lock();
            // A folder that comes back may be other directories under the same names.
            let dirs = if store.shared().folder.is_present() { store.watch_dirs() } else { Vec::new() };
            store.note_attempt("watch the folder", watches.set(dirs.into_iter().collect()));
            changed
        });
        let changed = changed.await;
        self.app.metrics.count_pass(changed.is_ok());
        if self.app.store.note_attempt(CATCHING_UP, changed) == Some(true) {
            self.upkeep_due.notify_one();
        }
        self.app.pulse.send_replace(());
    }

    pub async fn run(mut self, poll_interval: Duration) {
        loop {
            tokio::select! {
                () = self.folder_changed.notified() => {}
                () = sleep(poll_interval) => {}
                () = self.app.stop.wait() => return,
            }
            let started = Instant::now();
            self.pass().await;
            rest(started).await;
        }
    }
}

/// The loop that does the upkeep. It runs when the store has asked it to, and whenever `due` is notified.
pub(super) async fn maintain(app: App, due: Arc<Notify>, poll_interval: Duration) {
    loop {
        let store = app.store.clone();
        let started = Instant::now();
        let due_in = app.store.note_attempt(MAINTAINING, blocking(move || store.maintain()).await);
        app.pulse.send_replace(());
        // Timers stand still while a laptop sleeps, so a long one cannot be trusted to find midnight.
        let timer = sleep(due_in.map_or(poll_interval, |due_in| due_in.min(poll_interval)));
        rest(started).await;
        tokio::select! {
            biased;
            () = app.stop.wait() => return,
            () = due.notified() => {}
            () = timer => {}
        }
    }
}

/// Pauses for about as long as the step took, so that a stream of events cannot occupy a whole core.
async fn rest(step_started: Instant) {
    sleep(step_started.elapsed().clamp(MIN_REST, MAX_REST)).await;
}

/// Hands freed memory back to the system now and then. glibc would keep the peak of an import for ever.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(super) async fn release_memory() {
    loop {
        sleep(Duration::from_secs(10)).await;
        // Its result says only whether there was anything to release.
        // SAFETY: it takes no pointer, and locks each arena while it releases that arena's free pages.
        let _ = tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) }).await;
    }
}

/// The directories that are being watched.
struct Watches {
    watcher: Result<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    removals: Arc<Mutex<Removals>>,
    folder_changed: Arc<Notify>,
}

/// Tracks which directories may have been removed or replaced, since that silently ends their watches.
#[derive(Default)]
struct Removals {
    /// The directories that were last asked for. Events about other paths are not tracked.
    tracked: BTreeSet<PathBuf>,
    removed: BTreeSet<PathBuf>,
}

impl Watches {
    fn new(folder_changed: Arc<Notify>) -> Self {
        let removals = Arc::<Mutex<Removals>>::default();
        let wake = folder_changed.clone();
        let shared_removals = removals.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            if let Ok(event) = &event {
                if is_noise(event) {
                    return;
                }
                shared_removals.lock().note(event);
            }
            wake.notify_one();
        });
        let watcher = watcher.map_err(cannot_watch);
        Self { watcher, watched: BTreeSet::new(), removals, folder_changed }
    }

    /// Watches exactly the `wanted` directories. One that may have been replaced is watched anew.
    fn set(&mut self, wanted: BTreeSet<PathBuf>) -> Result<()> {
        let watcher = self.watcher.as_mut().map_err(|error| error.clone())?;
        let fresh = Removals { tracked: wanted.clone(), removed: BTreeSet::new() };
        let removed = std::mem::replace(&mut *self.removals.lock(), fresh).removed;
        self.watched.retain(|dir| {
            let keep = wanted.contains(dir) && !removed.iter().any(|removed| dir.starts_with(removed));
            if !keep {
                // This fails if the directory has been removed, which has ended the watch too.
                let _ = watcher.unwatch(dir);
            }
            keep
        });
        let mut outcome = Ok(());
        for dir in wanted {
            if self.watched.contains(&dir) {
                continue;
            }
            match watcher.watch(&dir, RecursiveMode::NonRecursive) {
                Ok(()) => {
                    self.watched.insert(dir);
                    // A file that arrived after the pass but before this watch raised no event, so look again.
                    self.folder_changed.notify_one();
                }
                Err(_) if !dir.is_dir() => {}
                Err(error) => outcome = Err(cannot_watch(error)),
            }
        }
        outcome
    }
}

impl Removals {
    fn note(&mut self, event: &Event) {
        if event.need_rescan() {
            self.removed.clone_from(&self.tracked);
        } else if matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_))) {
            self.removed.extend(event.paths.iter().filter(|path| self.tracked.contains(*path)).cloned());
        }
    }
}

fn cannot_watch(error: notify::Error) -> Error {
    Error::refused(format_args!("{error}; meanwhile changes are found by polling"))
}

pub(super) fn is_temporary(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "tmp")
}

/// The service's own reads raise access events, and a file under a temporary name has not arrived yet.
fn is_noise(event: &Event) -> bool {
    event.kind.is_access() || (!event.paths.is_empty() && event.paths.iter().all(|path| is_temporary(path)))
}
