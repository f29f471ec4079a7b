//! The service: it holds one store open, follows the folder, does the upkeep, and answers over HTTP.
//!
//! One thread runs tokio, and only moves bytes. The engine blocks, so it is always called on other threads.

mod claim;
pub(crate) mod descriptors;
pub(crate) mod embedded;
mod follow;
mod http;
pub(crate) mod install;
mod log;
mod loopback;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod memory;
mod serve;
mod signals;
pub(crate) mod syncthing;
pub(crate) mod ticket;
pub(crate) mod token;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinError;

pub(crate) use self::claim::Claim;
pub(crate) use self::log::{leave_console, start_log};
pub(crate) use self::loopback::{Loopback, LoopbackOptions};
use self::serve::{Wiring, serve};
use self::signals::Signals;
use crate::calls::RunningService;
use crate::errand::Errand;
use crate::error::{Error, ErrorKind, Result};
use crate::home::JoinedStore;
use crate::home::origin::Origin;
use crate::host::OnWrite;
use crate::store::Store;

/// How long a service that has stopped waits for its threads. One that reads a cloud placeholder may hang for ever.
const THREAD_GRACE: Duration = Duration::from_secs(1);

/// Why the service ended.
#[derive(PartialEq, Eq)]
pub(crate) enum Ending {
    /// It was asked to.
    Signal,
    /// The home now knows the store in another folder.
    Moved,
}

/// What the parts of the service share.
#[derive(Clone)]
struct App {
    store: Store,
    running: Arc<RunningService>,
    /// The pages, other than the dashboard, that may use the API.
    origins: Arc<[Origin]>,
    stop: Stop,
    /// Changes whenever data or status may have.
    pulse: watch::Sender<()>,
    /// Changes whenever the tree has.
    changes: watch::Sender<()>,
    metrics: Arc<http::Metrics>,
    client_timeout: Duration,
    http_turns: Arc<http::Turns>,
    /// Commands have turns of their own, so that they never queue behind HTTP.
    command_turns: Arc<http::Turns>,
    spool_space: Arc<http::SpoolSpace>,
}

/// Tells every part that the service is stopping.
#[derive(Clone, Default)]
struct Stop(watch::Sender<bool>);

impl Stop {
    fn set(&self) {
        self.0.send_replace(true);
    }

    fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    async fn wait(&self) {
        // It fails only without a sender, and `self` is one.
        let _ = self.0.subscribe().wait_for(|stopping| *stopping).await;
    }
}

/// Runs `work` on a thread where it may block.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|panic| Err(panicked(panic)))
}

/// As [`blocking`], but as an errand, which is abandoned once this future is dropped. A request's future is dropped when its
/// client hangs up.
async fn blocking_errand<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (asker, _waiting) = oneshot::channel::<()>();
    let done = blocking(move || {
        let _errand = Errand::begin(move || asker.is_closed());
        work()
    });
    done.await
}

fn panicked(panic: JoinError) -> Error {
    Error::new(ErrorKind::Io, format_args!("an error in Leaflog itself ({panic}); please report it"))
}

fn system_failed(action: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::new(ErrorKind::Io, format_args!("cannot {action}: {error}"))
}

fn runtime() -> Result<Runtime> {
    // Each connection may occupy a thread, and upkeep must still find one.
    let threads = 2 * http::MAX_SEATS + 64;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(threads).build();
    runtime.map_err(system_failed("start the service"))
}

/// Serves `place` until a signal comes or its folder is moved. It fails if the store halts.
pub(crate) fn run(place: &JoinedStore, http: Option<&Loopback>) -> Result<Ending> {
    let _claim = Claim::take(place)?;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    memory::limit_arenas();
    let runtime = runtime()?;
    let ending = runtime.block_on(async {
        let mut signals = Signals::listen().map_err(system_failed("listen for signals"))?;
        let loopback = http.map(|http| http::LoopbackListener::bind(&place.setup.state, http)).transpose()?;
        let wiring = Wiring::new(place);
        let store = tokio::select! {
            store = open(place, wiring.on_write()) => store?,
            () = signals.next() => return Ok(Ending::Signal),
        };
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        tokio::spawn(memory::release());
        serve(place, store, wiring, loopback, &mut signals).await
    });
    runtime.shutdown_timeout(THREAD_GRACE);
    ending
}

/// Opens the store as soon as no command has it.
async fn open(place: &JoinedStore, on_write: OnWrite) -> Result<Store> {
    let mut tries = 0;
    loop {
        let place = place.clone();
        let on_write = on_write.clone();
        match blocking(move || place.open(on_write)).await {
            Err(error) if error.kind() == ErrorKind::Busy => tries += 1,
            opened => return opened,
        }
        if tries == 200 {
            tracing::info!("waiting for a command or an app that has the store open");
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
