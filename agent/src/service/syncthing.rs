//! Asks Syncthing to rescan what was just published, so that it need not wait for its own watcher.
//!
//! This only makes writes travel sooner. So a failure is reported once, and nothing waits for Syncthing for long.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::Deserialize;

use super::follow::is_temporary;
use crate::home::JoinedStore;
use crate::host::OnWrite;

/// More files than this are rescanned as their machine's directory, to keep the request short.
const MAX_FILES: usize = 32;
/// A command ends this soon, even if Syncthing has not answered.
const PARTING_WAIT: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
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
    sending: bool,
    closed: bool,
}

impl Rescanner {
    /// `None` unless the configuration says how to reach Syncthing.
    pub fn start(place: &JoinedStore, warn: fn(&str)) -> Option<Self> {
        let config = &place.config.syncthing;
        let (address, api_key) = match (&config.address, &config.api_key) {
            (Some(address), Some(api_key)) => (address, api_key.clone()),
            (None, None) => return None,
            _ => {
                warn(
                    "[syncthing] in config.toml needs both `address` and `api_key`; no rescans are asked for",
                );
                return None;
            }
        };
        let scheme = if address.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{}", address.trim_end_matches('/'));
        // The key must go to that address and no other.
        let agent =
            ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(REQUEST_TIMEOUT));
        let folder = place.setup.folder.clone();
        let folder_id = config.folder_id.clone();
        let api = Api { agent: agent.build().into(), url, api_key, folder, folder_id };
        let requests = Arc::<Requests>::default();
        let incoming = requests.clone();
        let builder = thread::Builder::new().name("syncthing".into());
        if let Err(error) = builder.spawn(move || incoming.send_all(api, warn)) {
            warn(&format!("cannot start a thread ({error}); no rescans are asked of Syncthing"));
            return None;
        }
        Some(Self { requests })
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
        let Requests { queue, changed } = &*self.requests;
        let mut queue = queue.lock();
        queue.closed = true;
        changed.notify_all();
        changed.wait_while_for(&mut queue, |queue| queue.sending || !queue.files.is_empty(), PARTING_WAIT);
    }
}

impl Requests {
    fn add(&self, file: &Path) {
        if !is_temporary(file) && self.queue.lock().files.insert(file.into()) {
            self.changed.notify_all();
        }
    }

    fn send_all(&self, mut api: Api, warn: fn(&str)) {
        let Self { queue, changed } = self;
        let mut was_failing = false;
        loop {
            let mut waiting = queue.lock();
            waiting.sending = false;
            changed.notify_all();
            changed.wait_while(&mut waiting, |queue| queue.files.is_empty() && !queue.closed);
            changed.wait_while_for(&mut waiting, |queue| !queue.closed, PAUSE);
            let files = std::mem::take(&mut waiting.files);
            if files.is_empty() {
                return;
            }
            waiting.sending = true;
            drop(waiting);
            let outcome = api.rescan(files);
            if !was_failing && let Err(cause) = &outcome {
                let url = &api.url;
                warn(&format!(
                    "Syncthing at {url} did not rescan ({cause}), so writes travel at its usual pace; \
                     check [syncthing] in config.toml"
                ));
            }
            was_failing = outcome.is_err();
        }
    }
}

struct Api {
    agent: ureq::Agent,
    url: String,
    api_key: String,
    folder: PathBuf,
    folder_id: Option<String>,
}

type ApiResult<T> = Result<T, Box<dyn std::error::Error>>;

impl Api {
    fn rescan(&mut self, mut files: BTreeSet<PathBuf>) -> ApiResult<()> {
        if files.len() > MAX_FILES {
            files = files.iter().map(|file| file.iter().take(2).collect()).collect();
        }
        // The store may lie anywhere inside Syncthing's folder, whose top has this marker.
        let top = self.folder.ancestors().find(|dir| dir.join(".stfolder").exists()).unwrap_or(&self.folder);
        let inside = self.folder.strip_prefix(top)?;
        let id = match self.folder_id.take() {
            Some(id) => id,
            None => self.id_of(top)?,
        };
        let request =
            self.agent.post(format!("{}/rest/db/scan", self.url)).query("folder", self.folder_id.insert(id));
        let subs = files.iter().map(|file| ("sub", inside.join(file).to_string_lossy().into_owned()));
        let answer = request.query_pairs(subs).header("X-API-Key", &self.api_key).send_empty()?;
        if answer.status().is_success() { Ok(()) } else { Err(format!("status {}", answer.status()).into()) }
    }

    /// Asks Syncthing for the id of the folder that it shares at `top`.
    fn id_of(&self, top: &Path) -> ApiResult<String> {
        #[derive(Deserialize)]
        struct Shared {
            id: String,
            path: PathBuf,
        }
        let request = self.agent.get(format!("{}/rest/config/folders", self.url));
        let answer = request.header("X-API-Key", &self.api_key).call()?.body_mut().read_to_vec()?;
        let is_top = |path: &Path| {
            let in_home = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
            dunce::canonicalize(in_home.as_deref().unwrap_or(path)).is_ok_and(|path| path == top)
        };
        let folders: Vec<Shared> = serde_json::from_slice(&answer)?;
        let found = folders.into_iter().find(|folder| is_top(&folder.path));
        Ok(found.ok_or_else(|| format!("it shares no folder {}; set `folder_id`", top.display()))?.id)
    }
}
