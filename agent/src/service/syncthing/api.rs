//! The requests to Syncthing's REST API, and what their failures mean.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use ureq::Body;
use ureq::http::{Response, StatusCode};

use crate::error::{Error, Result};
use crate::home::JoinedStore;
use crate::home::config::Syncthing;

/// More files than this are rescanned as their machine's directory, to keep the request short.
const MAX_FILES: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// What marks the top of a Syncthing folder, unless its `markerName` says otherwise.
const DEFAULT_MARKER: &str = ".stfolder";
const HTTPS_CURE: &str = "Leaflog speaks only plain HTTP to it; switch off \"Use HTTPS for GUI\" in its settings, \
                          and give `address` without https://";

/// Why a request failed, and what to do about it.
type Cause = String;

pub(super) struct Api {
    agent: ureq::Agent,
    config: Syncthing,
    store: PathBuf,
    /// Where the store is for Syncthing. It is looked up again after any failure.
    location: Option<Location>,
    /// The files of the last rescan, if it failed.
    unscanned: BTreeSet<PathBuf>,
    has_mentioned_delay: bool,
}

struct Location {
    folder_id: String,
    /// The store's path within that folder.
    inside: PathBuf,
}

/// A folder, as Syncthing's configuration has it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SharedFolder {
    id: String,
    path: PathBuf,
    marker_name: Option<String>,
    #[serde(default)]
    paused: bool,
    /// Version 2 waits for this many seconds before it fetches what another device has announced.
    #[serde(default)]
    puller_delay_s: f64,
}

impl Api {
    /// `None` unless the configuration has an address or a key.
    pub fn new(place: &JoinedStore) -> Option<Self> {
        let config = place.config.syncthing.clone();
        config.address.as_ref().or(config.api_key.as_ref())?;
        // The key must go to that address and no other.
        let agent = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = agent.timeout_global(Some(REQUEST_TIMEOUT)).build().into();
        Some(Self {
            agent,
            config,
            store: place.setup.folder.clone(),
            location: None,
            unscanned: BTreeSet::new(),
            has_mentioned_delay: false,
        })
    }

    /// Has Syncthing rescan these files of the store. With none, it repeats a rescan that has failed, since only that
    /// shows whether the cause is mended. If none has, it only checks that Syncthing shares the store.
    pub fn rescan(&mut self, files: BTreeSet<PathBuf>) -> Result<()> {
        let (Some(address), Some(key)) = (self.config.address.clone(), self.config.api_key.clone()) else {
            return Err(Error::refused(
                "[syncthing] in config.toml needs both `address` and `api_key`; no rescans are asked for",
            ));
        };
        let scheme = if address.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{}", address.trim_end_matches('/'));
        let unscanned = std::mem::take(&mut self.unscanned);
        let files = if files.is_empty() { unscanned } else { files };
        self.rescan_at(&url, &key, files.clone()).map_err(|cause| {
            self.unscanned = files;
            Error::refused(format_args!(
                "Syncthing at {url} did not rescan, so writes travel at its usual pace: {cause}"
            ))
        })
    }

    fn rescan_at(&mut self, url: &str, key: &str, mut files: BTreeSet<PathBuf>) -> Result<(), Cause> {
        if url.to_ascii_lowercase().starts_with("https:") {
            return Err(format!("the address is for HTTPS, and {HTTPS_CURE}"));
        }
        let is_probe = files.is_empty();
        let location = match self.location.take().filter(|_| !is_probe) {
            Some(known) => known,
            None => match self.shared_folders(url, key) {
                Ok(folders) => self.locate(&folders)?,
                Err(cause) if is_probe => return Err(cause),
                // A proxy in front of Syncthing may let only rescans through.
                Err(cause) => self.guess().ok_or(cause)?,
            },
        };
        if files.len() > MAX_FILES {
            files = files.iter().map(|file| file.iter().take(2).collect()).collect();
        }
        if !is_probe {
            let request = self.agent.post(format!("{url}/rest/db/scan")).query("folder", &location.folder_id);
            let subs =
                files.iter().map(|file| ("sub", location.inside.join(file).to_string_lossy().into_owned()));
            body_of(request.query_pairs(subs).header("X-API-Key", key).send_empty())?;
        }
        self.location = Some(location);
        Ok(())
    }

    fn shared_folders(&self, url: &str, key: &str) -> Result<Vec<SharedFolder>, Cause> {
        let answer =
            body_of(self.agent.get(format!("{url}/rest/config/folders")).header("X-API-Key", key).call())?;
        serde_json::from_slice(&answer)
            .map_err(|_| "what answers there is not Syncthing's API; check `address` in config.toml".into())
    }

    /// Finds the folder that holds the store, which may lie anywhere inside it.
    fn locate(&mut self, folders: &[SharedFolder]) -> Result<Location, Cause> {
        let (folder, inside) = match &self.config.folder_id {
            Some(id) => {
                let folder = folders.iter().find(|folder| folder.id == *id);
                let folder = folder
                    .ok_or_else(|| format!("it has no folder {id:?}; correct `folder_id` in config.toml"))?;
                let marker =
                    folder.marker_name.as_deref().filter(|name| !name.is_empty()).unwrap_or(DEFAULT_MARKER);
                // In a container Syncthing sees the folder under another path, and then only the marker shows its top.
                let inside = self.beneath_path(&folder.path).or_else(|| self.beneath_marker(marker));
                let store = self.store.display();
                let inside = inside.ok_or_else(|| {
                    format!("its folder {id:?} has the marker {marker:?}, which is not in or above {store}; check `folder_id`")
                })?;
                (folder, inside)
            }
            None => {
                let holders =
                    folders.iter().filter_map(|folder| Some((folder, self.beneath_path(&folder.path)?)));
                let nearest = holders.min_by_key(|(folder, inside)| (folder.paused, inside.iter().count()));
                nearest.ok_or_else(|| {
                    format!(
                        "it shares no folder that holds {}; set `folder_id` in config.toml",
                        self.store.display()
                    )
                })?
            }
        };
        if folder.paused {
            return Err(format!(
                "its folder {:?} is paused, and nothing travels until it is resumed",
                folder.id
            ));
        }
        if folder.puller_delay_s > 0.0 && !std::mem::replace(&mut self.has_mentioned_delay, true) {
            tracing::info!(
                "Syncthing waits {} s before it fetches other machines' writes; \
                 to have them sooner, set `pullerDelayS` of its folder {:?} to 0",
                folder.puller_delay_s,
                folder.id
            );
        }
        Ok(Location { folder_id: folder.id.clone(), inside })
    }

    /// Where the store is, going only by `folder_id` and the usual marker.
    fn guess(&self) -> Option<Location> {
        Some(Location {
            folder_id: self.config.folder_id.clone()?,
            inside: self.beneath_marker(DEFAULT_MARKER)?,
        })
    }

    /// The store's path within `top`, which may start with `~`.
    fn beneath_path(&self, top: &Path) -> Option<PathBuf> {
        let in_home = top.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        let top = dunce::canonicalize(in_home.as_deref().unwrap_or(top)).ok()?;
        self.store.strip_prefix(top).ok().map(Path::to_owned)
    }

    /// The store's path within the nearest directory that has `marker`.
    fn beneath_marker(&self, marker: &str) -> Option<PathBuf> {
        let top = self.store.ancestors().find(|dir| dir.join(marker).exists())?;
        self.store.strip_prefix(top).ok().map(Path::to_owned)
    }
}

/// The body of a successful answer.
fn body_of(answer: Result<Response<Body>, ureq::Error>) -> Result<Vec<u8>, Cause> {
    let unanswered =
        |error| format!("it does not answer ({error}); start it, or check `address` in config.toml");
    let mut answer = answer.map_err(unanswered)?;
    let status = answer.status();
    if answer.headers().get("location").is_some_and(|to| to.as_bytes().starts_with(b"https:")) {
        return Err(format!("it insists on HTTPS, and {HTTPS_CURE}"));
    }
    if status == StatusCode::UNAUTHORIZED || status == StatusCode::FORBIDDEN {
        return Err(format!("it refuses the key ({status}); check `api_key` in config.toml"));
    }
    let body = answer.body_mut().read_to_vec().map_err(unanswered)?;
    if status.is_success() {
        return Ok(body);
    }
    let start: String = String::from_utf8_lossy(&body).trim().chars().take(200).collect();
    Err(format!("it answers {status}, with {start:?}"))
}
