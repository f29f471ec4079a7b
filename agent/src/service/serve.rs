//! The life of a service that has its store open: it starts its loops, says where it listens, and stops them again.

use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use super::syncthing::{self, Rescanner};
use super::{App, Ending, Stop, blocking, follow, http, log, panicked};
use crate::calls::RunningService;
use crate::error::{Error, IoContext, Result};
use crate::home::JoinedStore;
use crate::host::{OnWrite, if_present};
use crate::store::Store;

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(10);
const DEFAULT_CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long requests and upkeep that are under way may take to finish once the service stops.
const STOP_GRACE: Duration = Duration::from_secs(3);

/// What a service runs in: a process of its own, or an app.
pub(super) trait Owner {
    /// Ends once the service is to stop.
    async fn wants_stop(&mut self);
    /// Runs while the service stops. It never ends, though it may end the process.
    async fn while_stopping(&mut self) -> Infallible;
    /// Is told that the store has read the folder, and answers requests.
    fn note_ready(&mut self, _store: &Store) {}
}

/// What has to hear of each file that the store writes, and so must exist before the store is opened.
pub(super) struct Wiring {
    upkeep_due: Arc<Notify>,
    rescanner: Option<Rescanner>,
    rescans: watch::Receiver<Result<()>>,
}

impl Wiring {
    pub fn new(place: &JoinedStore) -> Self {
        let (rescanned, rescans) = watch::channel(Ok(()));
        let rescanner = Rescanner::start(place, move |outcome| drop(rescanned.send_replace(outcome)));
        Self { upkeep_due: Arc::default(), rescanner, rescans }
    }

    pub fn on_write(&self) -> OnWrite {
        let upkeep_due = self.upkeep_due.clone();
        let rescan = Rescanner::listener(self.rescanner.as_ref());
        Arc::new(move |file: &Path| {
            upkeep_due.notify_one();
            rescan(file);
        })
    }
}

/// The file that tells commands where the service listens. Only whoever has the store open may touch it.
struct Announcement(PathBuf);

impl Announcement {
    fn make(running: &RunningService, place: &JoinedStore) -> Result<Self> {
        running.announce(&place.setup.state)?;
        tracing::info!("serving {} from {}", place.alias, place.setup.folder.display());
        tracing::info!("listening on {}", running.socket);
        if let Some(url) = &running.http {
            tracing::info!("listening on {url}; `agent dashboard` opens it in a browser");
        }
        Ok(Self(RunningService::file(&place.setup.state)))
    }

    fn remove(file: &Path) -> Result<()> {
        if_present(fs::remove_file(file)).at("remove", file).map(drop)
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        Self::remove(&self.0).unwrap_or_else(|error| tracing::warn!("{error}"));
    }
}

/// Serves `store` until its `owner` wants no more, or its folder is moved. It fails if the store halts.
pub(super) async fn serve(
    place: &JoinedStore,
    store: Store,
    Wiring { upkeep_due, rescanner, rescans }: Wiring,
    loopback: Option<http::LoopbackListener>,
    owner: &mut impl Owner,
) -> Result<Ending> {
    // A service that was killed has left its announcement behind.
    Announcement::remove(&RunningService::file(&place.setup.state))?;
    let listeners = http::Listeners::bind(&place.setup.state, loopback)?;
    let halted = Arc::new(Notify::new());
    let listener = halted.clone();
    store.on_halt(move || listener.notify_one());
    let app = App {
        running: Arc::new(listeners.describe()),
        origins: listeners.origins(),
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
        () = owner.wants_stop() => return Ok(Ending::Signal),
    }
    app.store.shared().must_be_running()?;
    let announcement = Announcement::make(&app.running, place)?;
    owner.note_ready(&app.store);

    let poll_interval = place.config.poll_interval.unwrap_or(DEFAULT_POLL_INTERVAL);
    let mut tasks = JoinSet::new();
    tasks.spawn(listeners.serve(app.clone()));
    tasks.spawn(follower.run(poll_interval));
    tasks.spawn(follow::maintain(app.clone(), upkeep_due, poll_interval));
    // Without a log, as in an app, nobody would read it.
    if tracing::dispatcher::has_been_set() {
        tasks.spawn(log::narrate(app.clone()));
    }
    if let Some(rescanner) = &rescanner {
        tasks.spawn(syncthing::show_in_status(app.clone(), rescanner.prober(), rescans, poll_interval));
    }
    let watched = app.clone();
    tokio::task::spawn_blocking(move || http::announce_changes(&watched));
    let ending = tokio::select! {
        () = owner.wants_stop() => Ok(Ending::Signal),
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
    drop(announcement);
    tokio::select! {
        () = shut_down(&app, tasks) => tracing::info!("stopped"),
        never = owner.while_stopping() => match never {},
    }
    app.store.shared().must_be_running()?;
    ending
}

/// Lets the tasks end, and then flushes the store.
async fn shut_down(app: &App, tasks: JoinSet<()>) {
    app.stop.set();
    if tokio::time::timeout(STOP_GRACE, tasks.join_all()).await.is_err() {
        tracing::debug!("some work has not ended in time, and is cut off");
    }
    let store = app.store.clone();
    // Every acknowledged write is in the journal, so the next start makes up for a flush that fails.
    blocking(move || store.flush()).await.unwrap_or_else(|error| tracing::warn!("{error}"));
}

/// Ends once the home knows the store in another folder.
async fn moved(place: &JoinedStore, interval: Duration) {
    while !place.has_moved() {
        tokio::time::sleep(interval).await;
    }
}
