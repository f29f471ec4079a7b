//! The two loops of the service: one reads what arrives, the other does the upkeep.
//!
//! They are apart so that a long compaction does not hold back what other machines write. File events are only hints.
//! A slow poll makes up for events that are lost, and for file systems that raise none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::watches::Watches;
use super::{App, blocking};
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

    /// Reads what has arrived, and watches where more is expected. `is_poll` says that no event has called for it.
    pub async fn pass(&mut self, is_poll: bool) {
        let store = self.app.store.clone();
        let watches = self.watches.clone();
        let changed = blocking(move || {
            let changed = store.catch_up();
            let mut watches = watches.lock();
            let has_missed_events = is_poll && matches!(changed, Ok(true));
            if has_missed_events || watches.is_old() {
                watches.renew();
            }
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
            let is_poll = tokio::select! {
                () = self.folder_changed.notified() => false,
                () = sleep(poll_interval) => true,
                () = self.app.stop.wait() => return,
            };
            let started = Instant::now();
            self.pass(is_poll).await;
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
