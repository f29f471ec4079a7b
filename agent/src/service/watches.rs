//! The watches on the folder's directories.
//!
//! A watch can end without a word: on Windows after an error or an overflow, and anywhere when a directory above it is
//! replaced or mounted anew. So all are renewed when an event is known to have been missed, and now and then anyway.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::event::ModifyKind;
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::{Error, Result};

/// How long watches are trusted. Events from the others can hide for a long time that one has ended.
const LIFETIME: Duration = Duration::from_secs(300);
/// A log that grows raises the same event for each commit, and waking the watcher's thread slows that commit. Linux merges such
/// events while nobody reads them, so the thread rests after one that repeats.
const REST_AFTER_REPEAT: Duration = Duration::from_millis(2);

/// The directories that are being watched.
pub(super) struct Watches {
    watcher: Result<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    renewed: Instant,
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
    pub fn new(folder_changed: Arc<Notify>) -> Self {
        let removals = Arc::<Mutex<Removals>>::default();
        let wake = folder_changed.clone();
        let shared_removals = removals.clone();
        let mut last_event = None;
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            match &event {
                Ok(event) if is_noise(event) => return,
                Ok(event) => shared_removals.lock().note(event),
                Err(_) => shared_removals.lock().doubt_all(),
            }
            wake.notify_one();
            let event = event.ok();
            if cfg!(target_os = "linux") && event.is_some() && event == last_event {
                std::thread::sleep(REST_AFTER_REPEAT);
            }
            last_event = event;
        });
        let watcher = watcher.map_err(cannot_watch);
        Self { watcher, watched: BTreeSet::new(), renewed: Instant::now(), removals, folder_changed }
    }

    /// Starts again with a new watcher, in case it is the watcher itself that has failed. Then [`set`](Self::set) is due.
    pub fn renew(&mut self) {
        *self = Self::new(self.folder_changed.clone());
    }

    pub fn is_old(&self) -> bool {
        self.renewed.elapsed() >= LIFETIME
    }

    /// Watches exactly the `wanted` directories. One that may have been replaced is watched anew.
    pub fn set(&mut self, wanted: BTreeSet<PathBuf>) -> Result<()> {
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
    fn doubt_all(&mut self) {
        self.removed.clone_from(&self.tracked);
    }

    fn note(&mut self, event: &Event) {
        if event.need_rescan() {
            self.doubt_all();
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
