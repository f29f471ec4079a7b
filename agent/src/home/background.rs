//! The thread that keeps an embedded store current.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
use crate::store::Store;
use crate::store::catching_panics;
use crate::store::{CATCHING_UP, MAINTAINING};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Held by the app's handles, but not by the thread's own.
struct Keeper {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

/// Starts the thread. It ends when the last clone of the returned handle is dropped, or the store halts.
pub(crate) fn attach(store: Store) -> Result<Store> {
    let (stop, stopped) = mpsc::channel();
    let own = store.clone();
    let work = move || {
        while !own.shared().has_halted() {
            own.note_attempt(CATCHING_UP, catching_panics(|| own.catch_up()));
            let next = own.note_attempt(MAINTAINING, catching_panics(|| own.maintain()));
            let pause = next.map_or(POLL_INTERVAL, |next| POLL_INTERVAL.min(next));
            if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    };
    let thread = thread::Builder::new().name("leaflog".into()).spawn(work);
    let thread = thread.map_err(|error| Error::new(ErrorKind::Io, error).within("cannot start a thread"))?;
    Ok(store.keeping(Arc::new(Keeper { stop, thread: Some(thread) })))
}

impl Drop for Keeper {
    /// Waits for the thread, so that the home can be opened again as soon as the store is dropped.
    fn drop(&mut self) {
        // Sending fails only if the thread has ended already, and the thread catches its own panics.
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
