//! Asks Syncthing to rescan what was just published, so that it need not wait for its own watcher.
//!
//! It is only speed: a failure is reported once, and nothing waits for Syncthing for long.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::Deserialize;

use super::follow::is_temporary;
use crate::home::Place;
use crate::host::OnWrite;

/// More files than this are rescanned as their machine's directory, to keep the request short.
const MAX_FILES: usize = 32;
/// A command ends this soon, even if Syncthing has not answered.
const PARTING_WAIT: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Gathers the files of one commit, and paces steady writing.
const PAUSE: Duration = Duration::from_millis(20);

/// Owns the thread that talks to Syncthing. Dropping it sends what is left.
pub(crate) struct Rescanner(Requests);

/// Where published files are handed in.
#[derive(Clone)]
struct Requests(Arc<(Mutex<Queue>, Condvar)>);

#[derive(Default)]
struct Queue {
    files: BTreeSet<PathBuf>,
    sending: bool,
    closed: bool,
}

impl Rescanner {
    /// `None` unless the configuration says how to reach Syncthing.
    pub fn start(place: &Place, warn: fn(&str)) -> Option<Self> {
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
        let (folder, folder_id) = (place.setup.folder.clone(), config.folder_id.clone());
        let api = Api { agent: agent.build().into(), url, api_key, folder, folder_id };
        let requests = Requests(Arc::default());
        let own = requests.clone();
        if let Err(error) =
            thread::Builder::new().name("syncthing".into()).spawn(move || own.send_all(api, warn))
        {
            warn(&format!("cannot start a thread ({error}); no rescans are asked of Syncthing"));
            return None;
        }
        Some(Self(requests))
    }

    /// What hands the written files to `rescanner`, if there is one.
    pub fn listener(rescanner: Option<&Self>) -> OnWrite {
        let requests = rescanner.map(|rescanner| rescanner.0.clone());
        Arc::new(move |file| requests.iter().for_each(|requests| requests.add(file)))
    }
}

impl Drop for Rescanner {
    fn drop(&mut self) {
        let (queue, changed) = &*self.0.0;
        let mut queue = queue.lock();
        queue.closed = true;
        changed.notify_all();
        changed.wait_while_for(&mut queue, |queue| queue.sending || !queue.files.is_empty(), PARTING_WAIT);
    }
}

impl Requests {
    fn add(&self, file: &Path) {
        let (queue, changed) = &*self.0;
        if !is_temporary(file) && queue.lock().files.insert(file.into()) {
            changed.notify_all();
        }
    }

    fn send_all(&self, mut api: Api, warn: fn(&str)) {
        let (queue, changed) = &*self.0;
        let mut failing = false;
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
            if let (Err(cause), false) = (&outcome, failing) {
                let url = &api.url;
                warn(&format!(
                    "Syncthing at {url} did not rescan ({cause}), so writes travel at its usual pace; \
                     check [syncthing] in config.toml"
                ));
            }
            failing = outcome.is_err();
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

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

impl Api {
    fn rescan(&mut self, mut files: BTreeSet<PathBuf>) -> Outcome<()> {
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

    fn id_of(&self, top: &Path) -> Outcome<String> {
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
        let found =
            serde_json::from_slice::<Vec<Shared>>(&answer)?.into_iter().find(|shared| is_top(&shared.path));
        Ok(found.ok_or_else(|| format!("it shares no folder {}; set `folder_id`", top.display()))?.id)
    }
}
