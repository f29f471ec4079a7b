//! Asks Syncthing to rescan what was just published, so that it need not wait for its own watcher.
//!
//! This only makes writes travel sooner. So a failure is reported once, and nothing waits for Syncthing for long.

mod api;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use self::api::Api;
use super::App;
use super::watches::is_temporary;
use crate::error::{Error, Result};
use crate::home::JoinedStore;
use crate::host::OnWrite;
use crate::store::Store;

/// The task under which the status shows a failure.
const RESCANNING: &str = "speed up its writes";
/// A command ends this soon, even if Syncthing has not answered.
const PARTING_WAIT: Duration = Duration::from_secs(1);
/// The wait before each request. It gathers the files of one commit, and paces the requests under steady writing.
const PAUSE: Duration = Duration::from_millis(20);

/// Owns the thread that talks to Syncthing. Dropping it sends what is left.
pub(crate) struct Rescanner {
    requests: Arc<Requests>,
}

/// Where published files wait for that thread.
#[derive(Default)]
struct Requests {
    queue: Mutex<RescanQueue>,
    changed: Condvar,
}

#[derive(Default)]
struct RescanQueue {
    files: BTreeSet<PathBuf>,
    /// Whether to find out if rescans would work, even though no file is waiting.
    wants_probe: bool,
    sending: bool,
    closed: bool,
    /// Why the last request failed, if it did.
    failure: Option<Error>,
}

impl RescanQueue {
    fn has_work(&self) -> bool {
        self.wants_probe || !self.files.is_empty()
    }
}

impl Rescanner {
    /// `None` unless the configuration mentions Syncthing. `report` hears of the first failure, of each one that differs
    /// from the last, and of the success that ends them.
    pub fn start(place: &JoinedStore, report: impl Fn(Result<()>) + Send + 'static) -> Option<Self> {
        let api = Api::new(place)?;
        let requests = Arc::<Requests>::default();
        let incoming = requests.clone();
        let builder = thread::Builder::new().name("syncthing".into());
        if let Err(error) = builder.spawn(move || incoming.send_all(api, report)) {
            tracing::warn!("cannot start a thread ({error}); no rescans are asked of Syncthing");
            return None;
        }
        Some(Self { requests })
    }

    /// A function that has the thread find out whether rescans would work.
    pub fn prober(&self) -> impl Fn() + use<> {
        let requests = self.requests.clone();
        move || {
            requests.queue.lock().wants_probe = true;
            requests.changed.notify_all();
        }
    }

    /// Has the status of `store` say why rescans fail, if Syncthing shows that soon.
    pub fn probe_for(&self, store: &Store) {
        self.prober()();
        store.note_attempt(RESCANNING, self.wait_briefly().map_or(Ok(()), Err));
    }

    /// Waits for what has been asked so far, and gives the last request's failure.
    fn wait_briefly(&self) -> Option<Error> {
        let Requests { queue, changed } = &*self.requests;
        let mut queue = queue.lock();
        changed.wait_while_for(&mut queue, |queue| queue.sending || queue.has_work(), PARTING_WAIT);
        queue.failure.clone()
    }

    /// A listener that hands each written file to `rescanner`, or does nothing if there is none.
    pub fn listener(rescanner: Option<&Self>) -> OnWrite {
        let Some(rescanner) = rescanner else { return Arc::new(|_| ()) };
        let requests = rescanner.requests.clone();
        Arc::new(move |file| requests.add(file))
    }
}

impl Drop for Rescanner {
    fn drop(&mut self) {
        self.requests.queue.lock().closed = true;
        self.requests.changed.notify_all();
        self.wait_briefly();
    }
}

impl Requests {
    fn add(&self, file: &Path) {
        if !is_temporary(file) && self.queue.lock().files.insert(file.into()) {
            self.changed.notify_all();
        }
    }

    fn send_all(&self, mut api: Api, report: impl Fn(Result<()>)) {
        let Self { queue, changed } = self;
        loop {
            let mut waiting = queue.lock();
            waiting.sending = false;
            changed.notify_all();
            changed.wait_while(&mut waiting, |queue| !queue.has_work() && !queue.closed);
            changed.wait_while_for(&mut waiting, |queue| !queue.closed, PAUSE);
            if !waiting.has_work() {
                return;
            }
            let files = std::mem::take(&mut waiting.files);
            waiting.wants_probe = false;
            waiting.sending = true;
            drop(waiting);
            let outcome = api.rescan(files);
            let earlier = std::mem::replace(&mut queue.lock().failure, outcome.clone().err());
            if earlier.map(|error| error.to_string()) != outcome.as_ref().err().map(Error::to_string) {
                report(outcome);
            }
        }
    }
}

/// Keeps the status of a service true: it probes at the start, and then at each `interval` for as long as Syncthing fails.
pub(super) async fn show_in_status(
    app: App,
    probe: impl Fn(),
    mut outcomes: watch::Receiver<Result<()>>,
    interval: Duration,
) {
    probe();
    loop {
        let is_failing = app.store.note_attempt(RESCANNING, outcomes.borrow_and_update().clone()).is_none();
        tokio::select! {
            Ok(()) = outcomes.changed() => {}
            () = tokio::time::sleep(interval), if is_failing => probe(),
            () = app.stop.wait() => return,
        }
    }
}
