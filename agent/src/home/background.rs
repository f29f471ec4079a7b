//! The thread that keeps an embedded store current.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
use crate::store::{CATCHING_UP, MAINTAINING, Store, catching_panics};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Stops the thread when it is dropped. The app's handles on the store share it, and the thread's handle does not.
struct BackgroundThread {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

/// Starts the thread. It ends when the last clone of the returned handle is dropped, or the store halts.
pub(crate) fn attach(store: Store) -> Result<Store> {
    let (stop, stopped) = mpsc::channel();
    let handle = store.clone();
    let work = move || {
        while !handle.shared().has_halted() {
            handle.note_attempt(CATCHING_UP, catching_panics(|| handle.catch_up()));
            let next_due = handle.note_attempt(MAINTAINING, catching_panics(|| handle.maintain()));
            let pause = next_due.map_or(POLL_INTERVAL, |due| POLL_INTERVAL.min(due));
            if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    };
    let thread = thread::Builder::new().name("leaflog".into()).spawn(work);
    let thread = thread.map_err(|error| Error::new(ErrorKind::Io, error).within("cannot start a thread"))?;
    Ok(store.keeping(Arc::new(BackgroundThread { stop, thread: Some(thread) })))
}

impl Drop for BackgroundThread {
    /// Waits for the thread, so that the home can be opened again as soon as the store is dropped.
    fn drop(&mut self) {
        // Sending fails only if the thread has ended already, and the thread catches its own panics.
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
