//! The thread that keeps an embedded store current.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::Store;
use crate::error::{Error, ErrorKind, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Held by the app's handles, but not by the thread's own.
struct Keeper {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

/// Starts the thread. It ends when the last clone of the returned handle is dropped.
pub(super) fn attach(store: Store) -> Result<Store> {
    let (stop, stopped) = mpsc::channel();
    let own = store.clone();
    let work = move || {
        let mut complaint = Complaint::default();
        loop {
            let caught_up = own.catch_up();
            let next = own.maintain();
            let pause = next.as_ref().map_or(POLL_INTERVAL, |next| POLL_INTERVAL.min(*next));
            complaint.note(caught_up.and(next));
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
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Logs the failures of a step that is repeated, each only once in a row.
#[derive(Default)]
pub(crate) struct Complaint(Option<String>);

impl Complaint {
    pub fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        let failure = outcome.as_ref().err().map(Error::to_string);
        if let Some(message) = failure.as_ref().filter(|_| failure != self.0) {
            tracing::warn!("{message}");
        }
        self.0 = failure;
        outcome.ok()
    }
}
