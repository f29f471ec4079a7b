//! The service: it holds one store open, follows the folder, does the upkeep, and answers over HTTP.
//!
//! One thread runs tokio, and only moves bytes. The engine blocks, so it is always called on other threads.

pub(crate) mod descriptors;
mod follow;
mod http;
pub(crate) mod install;
mod log;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod memory;
mod signals;
pub(crate) mod syncthing;
pub(crate) mod ticket;
pub(crate) mod token;
mod watches;

use std::fs::{self, File, TryLockError};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, oneshot, watch};
use tokio::task::{JoinError, JoinSet};

pub(crate) use self::log::{leave_console, start_log};
use self::signals::Signals;
use self::syncthing::Rescanner;
use crate::calls::RunningService;
use crate::errand::Errand;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::home::JoinedStore;
use crate::host::{OnWrite, if_present};
use crate::store::Store;

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(10);
const DEFAULT_CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long requests and upkeep that are under way may take to finish once the service stops.
const STOP_GRACE: Duration = Duration::from_secs(3);

/// Why the service ended.
#[derive(PartialEq, Eq)]
pub(crate) enum Ending {
    Signal,
    /// The home now knows the store in another folder.
    Moved,
}

/// What the parts of the service share.
#[derive(Clone)]
struct App {
    store: Store,
    running: Arc<RunningService>,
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

/// The right to be the one service of a store. Taking it removes the announcement that an earlier service has left.
pub(crate) struct Claim {
    announcement: PathBuf,
    _lock: File,
}

impl Claim {
    pub fn take(place: &JoinedStore) -> Result<Self> {
        let path = place.setup.state.join("service.lock");
        let announcement = RunningService::file(&place.setup.state);
        let lock = File::create(&path).at("create", &path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(error).at("lock", &path),
            Err(TryLockError::WouldBlock) => {
                let other = RunningService::announced(&place.setup.state);
                let process = other.map(|other| format!(" (process {})", other.pid)).unwrap_or_default();
                return Err(Error::refused(format_args!(
                    "a service is already running for the store {} in this home{process}; stop it first",
                    place.alias
                )));
            }
        }
        if_present(fs::remove_file(&announcement)).at("remove", &announcement)?;
        Ok(Self { announcement, _lock: lock })
    }

    /// Stops telling commands of this service.
    fn withdraw(&self) {
        let removed = if_present(fs::remove_file(&self.announcement)).at("remove", &self.announcement);
        if let Err(error) = removed {
            tracing::warn!("{error}");
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// Refuses an address that other computers could reach.
pub(crate) fn check_loopback(address: SocketAddr) -> Result<()> {
    if address.ip().is_loopback() {
        return Ok(());
    }
    Err(Error::refused(format_args!(
        "{address} is not a loopback address, and the API is not encrypted; use 127.0.0.1:{}",
        address.port()
    )))
}

/// Serves `place` until a signal comes or its folder is moved. It fails if the store halts.
pub(crate) fn run(place: &JoinedStore, http: Option<SocketAddr>) -> Result<Ending> {
    let claim = Claim::take(place)?;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    memory::limit_arenas();
    // Each connection may occupy a thread, and upkeep must still find one.
    let threads = 2 * http::MAX_SEATS + 64;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(threads).build();
    let runtime = runtime.map_err(system_failed("start the service"))?;
    let ending = runtime.block_on(serve(place, http, &claim));
    // The wait is bounded, because a thread that reads a cloud placeholder may hang for ever.
    runtime.shutdown_timeout(Duration::from_secs(1));
    ending
}

async fn serve(place: &JoinedStore, http: Option<SocketAddr>, claim: &Claim) -> Result<Ending> {
    let mut signals = Signals::listen().map_err(system_failed("listen for signals"))?;
    let listeners = http::Listeners::bind(&place.setup.state, http).await?;
    let upkeep_due = Arc::new(Notify::new());
    let (rescanned, rescans) = watch::channel(Ok(()));
    let rescanner = Rescanner::start(place, move |outcome| drop(rescanned.send_replace(outcome)));
    let due = upkeep_due.clone();
    let rescan = Rescanner::listener(rescanner.as_ref());
    let on_write = Arc::new(move |file: &Path| {
        due.notify_one();
        rescan(file);
    });
    let store = tokio::select! {
        store = open(place, on_write) => store?,
        () = signals.next() => return Ok(Ending::Signal),
    };
    let halted = Arc::new(Notify::new());
    let listener = halted.clone();
    store.on_halt(move || listener.notify_one());
    let app = App {
        running: Arc::new(listeners.describe()),
        stop: Stop::default(),
        pulse: watch::Sender::new(()),
        changes: watch::Sender::new(()),
        metrics: Arc::default(),
        client_timeout: place.config.client_timeout.unwrap_or(DEFAULT_CLIENT_TIMEOUT),
        http_turns: Arc::new(http::Turns::new(&store)),
        command_turns: Arc::new(http::Turns::new(&store)),
        spool_space: Arc::new(http::SpoolSpace::new(&place.setup.state)),
        store,
    };

    // One pass comes before the first request, so that nothing which has arrived is reported as absent.
    let mut follower = follow::Follower::new(app.clone(), upkeep_due.clone());
    tokio::select! {
        () = follower.pass(false) => {}
        () = signals.next() => return Ok(Ending::Signal),
    }
    app.store.shared().must_be_running()?;
    announce(&app.running, place)?;

    let poll_interval = place.config.poll_interval.unwrap_or(DEFAULT_POLL_INTERVAL);
    let mut tasks = JoinSet::new();
    tasks.spawn(listeners.serve(app.clone()));
    tasks.spawn(follower.run(poll_interval));
    tasks.spawn(follow::maintain(app.clone(), upkeep_due, poll_interval));
    tasks.spawn(log::narrate(app.clone()));
    if let Some(rescanner) = &rescanner {
        tasks.spawn(syncthing::show_in_status(app.clone(), rescanner.prober(), rescans, poll_interval));
    }
    let watched = app.clone();
    tokio::task::spawn_blocking(move || http::announce_changes(&watched));
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    tokio::spawn(memory::release());
    let ending = tokio::select! {
        () = signals.next() => Ok(Ending::Signal),
        () = moved(place, poll_interval) => Ok(Ending::Moved),
        () = halted.notified() => Err(Error::halted()),
        // The service must not seem to run while one of its loops is dead.
        Some(Err(panic)) = tasks.join_next() => Err(panicked(panic)),
    };

    if matches!(ending, Ok(Ending::Moved)) {
        tracing::info!("the folder has moved; restarting");
    } else {
        tracing::info!("stopping");
    }
    claim.withdraw();
    shut_down(&app, tasks, &mut signals).await;
    app.store.shared().must_be_running()?;
    ending
}

/// Tells commands, and the log, where the service listens.
fn announce(running: &RunningService, place: &JoinedStore) -> Result<()> {
    running.announce(&place.setup.state)?;
    tracing::info!("serving {} from {}", place.alias, place.setup.folder.display());
    tracing::info!("listening on {}", running.socket);
    if let Some(url) = &running.http {
        tracing::info!("listening on {url}; `agent dashboard` opens it in a browser");
    }
    Ok(())
}

/// Lets the tasks end, and then flushes the store. A signal meanwhile ends the process at once.
async fn shut_down(app: &App, tasks: JoinSet<()>, signals: &mut Signals) {
    app.stop.set();
    let finish = async {
        if tokio::time::timeout(STOP_GRACE, tasks.join_all()).await.is_err() {
            tracing::debug!("some work has not ended in time, and is cut off");
        }
        let store = app.store.clone();
        blocking(move || store.flush()).await
    };
    tokio::select! {
        // Every acknowledged write is in the journal, so the next start makes up for a flush that fails.
        flushed = finish => flushed.unwrap_or_else(|error| tracing::warn!("{error}")),
        () = signals.next() => std::process::exit(1),
    }
    tracing::info!("stopped");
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

/// Ends once the home knows the store in another folder.
async fn moved(place: &JoinedStore, interval: Duration) {
    while !place.has_moved() {
        tokio::time::sleep(interval).await;
    }
}
