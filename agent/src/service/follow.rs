//! The two loops of the service: one reads what arrives, the other does the upkeep.
//!
//! They are apart so that a long compaction does not hold back what others write. File events are only
//! hints: a slow poll covers those that are lost, and file systems that have none.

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

pub(super) struct Follower {
    app: App,
    watches: Arc<Mutex<Watches>>,
    event: Arc<Notify>,
    upkeep_due: Arc<Notify>,
}

impl Follower {
    pub fn new(app: App, upkeep_due: Arc<Notify>) -> Self {
        let event = Arc::new(Notify::new());
        let watches = Arc::new(Mutex::new(Watches::new(event.clone())));
        Self { app, watches, event, upkeep_due }
    }

    /// Reads what has arrived, and watches where more is expected.
    pub async fn pass(&mut self) {
        let (store, watches) = (self.app.store.clone(), self.watches.clone());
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
                () = self.event.notified() => {}
                () = sleep(poll_interval) => {}
                () = self.app.stop.wait() => return,
            }
            let started = Instant::now();
            self.pass().await;
            rest(started).await;
        }
    }
}

pub(super) async fn maintain(app: App, due: Arc<Notify>, poll_interval: Duration) {
    loop {
        let (store, started) = (app.store.clone(), Instant::now());
        let next = app.store.note_attempt(MAINTAINING, blocking(move || store.maintain()).await);
        app.pulse.send_replace(());
        // Timers stand still while a laptop sleeps, so a long one cannot be trusted to find midnight.
        let next = sleep(next.map_or(poll_interval, |next| next.min(poll_interval)));
        rest(started).await;
        tokio::select! {
            biased;
            () = app.stop.wait() => return,
            () = due.notified() => {}
            () = next => {}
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
    /// Set when a directory may have been removed or replaced, which silently ends its watch.
    gone: Arc<Mutex<Gone>>,
    event: Arc<Notify>,
}

#[derive(Default)]
struct Gone {
    candidates: BTreeSet<PathBuf>,
    dirs: BTreeSet<PathBuf>,
}

impl Watches {
    fn new(event: Arc<Notify>) -> Self {
        let gone = Arc::<Mutex<Gone>>::default();
        let (wake, noted) = (event.clone(), gone.clone());
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            if let Ok(event) = &event {
                if is_noise(event) {
                    return;
                }
                noted.lock().note(event);
            }
            wake.notify_one();
        });
        let watcher = watcher.map_err(cannot_watch);
        Self { watcher, watched: BTreeSet::new(), gone, event }
    }

    fn set(&mut self, wanted: BTreeSet<PathBuf>) -> Result<()> {
        let watcher = self.watcher.as_mut().map_err(|error| error.clone())?;
        let gone =
            std::mem::replace(&mut *self.gone.lock(), Gone { candidates: wanted.clone(), ..Gone::default() });
        self.watched.retain(|dir| {
            let keep = wanted.contains(dir) && !gone.dirs.iter().any(|gone| dir.starts_with(gone));
            if !keep {
                // It fails if the directory is gone, which has ended the watch too.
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
                    // What came between the reading and the watching raised no event.
                    self.event.notify_one();
                }
                Err(_) if !dir.is_dir() => {}
                Err(error) => outcome = Err(cannot_watch(error)),
            }
        }
        outcome
    }
}

impl Gone {
    fn note(&mut self, event: &Event) {
        if event.need_rescan() {
            self.dirs.clone_from(&self.candidates);
        } else if matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_))) {
            self.dirs.extend(event.paths.iter().filter(|path| self.candidates.contains(*path)).cloned());
        }
    }
}

fn cannot_watch(error: notify::Error) -> Error {
    Error::refused(format_args!("{error}; meanwhile changes are found by polling"))
}

pub(super) fn is_temporary(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "tmp")
}

/// Our own reads raise access events, and a file under a temporary name has not arrived yet.
fn is_noise(event: &Event) -> bool {
    event.kind.is_access() || (!event.paths.is_empty() && event.paths.iter().all(|path| is_temporary(path)))
}
