//! A service on a thread of an app that has the store open, so that commands and other apps can use the same home meanwhile.
//!
//! It listens only on the private socket. It ends when `agent run` wants the store, and the app then becomes a client of that.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use crossbeam_channel::{RecvTimeoutError, Sender};

use super::serve::{Owner, Wiring, serve};
use super::{Claim, Stop, THREAD_GRACE, runtime, system_failed};
use crate::error::{Error, ErrorKind, Result};
use crate::home::JoinedStore;
use crate::store::Store;

/// How often it looks whether `agent run` wants the store, and whether the app still waits for it to start.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// How many run in this process.
static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Whether this process has a store open, or had when it was forked.
pub(crate) fn any_runs() -> bool {
    RUNNING.load(Ordering::SeqCst) > 0
}

/// Counts in [`RUNNING`] while it lives.
struct Counted;

impl Counted {
    fn new() -> Self {
        RUNNING.fetch_add(1, Ordering::SeqCst);
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Where the app finds the store, for as long as its service runs.
#[derive(Default)]
pub(crate) struct Loan {
    pub store: ArcSwapOption<Store>,
    /// Each transfer of a file holds this for reading. Its app may leave it open for ever, and it keeps the store open too. So if the
    /// service ended meanwhile, nobody could reach the store.
    pub transfers: RwLock<()>,
}

impl Loan {
    /// Takes the store back, unless a transfer has it.
    fn try_to_end(&self) -> bool {
        self.transfers.try_write().map(|_no_transfers| self.store.store(None)).is_ok()
    }
}

/// Dropping it stops the service, and waits for that.
pub(crate) struct Embedded {
    stop: Stop,
    thread: Option<JoinHandle<()>>,
}

struct AppAsOwner {
    place: JoinedStore,
    stop: Stop,
    loan: Arc<Loan>,
    started: Sender<Result<()>>,
}

impl Owner for AppAsOwner {
    async fn wants_stop(&mut self) {
        while !(Claim::is_taken(&self.place) && self.loan.try_to_end())
            && tokio::time::timeout(LOOK_INTERVAL, self.stop.wait()).await.is_err()
        {}
    }

    async fn while_stopping(&mut self) -> Infallible {
        self.loan.store.store(None);
        std::future::pending().await
    }

    fn note_ready(&mut self, store: &Store) {
        self.loan.store.store(Some(Arc::new(store.clone())));
        // Nobody listens if the app has given up waiting.
        let _ = self.started.send(Ok(()));
    }
}

impl Embedded {
    /// Opens the store, reads what has arrived, and puts the store in `loan`. It waits for as long as `check` allows.
    ///
    /// It fails as [busy](ErrorKind::Busy) if another process has the store, or `agent run` wants it.
    pub fn start(place: &JoinedStore, loan: &Arc<Loan>, check: &dyn Fn() -> Result<()>) -> Result<Self> {
        let wanted =
            || Error::new(ErrorKind::Busy, "the service of this home is starting, or does not answer");
        if Claim::is_taken(place) {
            return Err(wanted());
        }
        let counted = Counted::new();
        let wiring = Wiring::new(place);
        let store = place.open(wiring.on_write())?;
        let runtime = runtime()?;
        let (started, outcome) = crossbeam_channel::unbounded();
        let stop = Stop::default();
        let mut owner = AppAsOwner { place: place.clone(), stop: stop.clone(), loan: loan.clone(), started };
        let work = move || {
            let _counted = counted;
            let ending = runtime.block_on(serve(&owner.place.clone(), store, wiring, None, &mut owner));
            owner.loan.store.store(None);
            runtime.shutdown_timeout(THREAD_GRACE);
            // Once the service has started, nobody listens. The app's next call then opens the store again.
            let _ = owner.started.send(Err(ending.err().unwrap_or_else(wanted)));
        };
        let thread = thread::Builder::new().name("leaflog".into()).spawn(work);
        let embedded = Self { stop, thread: Some(thread.map_err(system_failed("start a thread"))?) };
        loop {
            match outcome.recv_timeout(LOOK_INTERVAL) {
                Ok(outcome) => return outcome.map(|()| embedded),
                Err(RecvTimeoutError::Timeout) => check()?,
                Err(RecvTimeoutError::Disconnected) => return Err(Error::halted()),
            }
        }
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.stop.set();
        if let Some(thread) = self.thread.take() {
            // A panic has been printed, and has left the disk as a crash would.
            let _ = thread.join();
        }
    }
}
