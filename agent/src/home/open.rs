//! How an app opens a store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use leaflog_format::encryption::Code;

use super::stores::JoinedStore;
use super::{Home, Joining, background};
use crate::engine::Credential;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::membership::RecoveryKey;
use crate::store::Store;

/// Choices for opening a store, from [`Store::options`].
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let folder = dir.path().join("synced");
/// # let home = dir.path().join("private");
/// let store = leaflog::Store::options().name("laptop").background(true).open(folder, home)?;
/// assert_eq!(store.status()?.machine.name, "laptop");
/// # Ok::<(), leaflog::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OpenOptions {
    name: Option<String>,
    join_only: bool,
    background: bool,
    skip_catch_up: bool,
    history_window: Option<Duration>,
    wide_index: Option<bool>,
    files_on_demand: Option<bool>,
    way_in: Option<WayIn>,
}

/// How an app gets into an encrypted store.
#[derive(Clone, Debug)]
enum WayIn {
    Create(RecoveryKey),
    Join(RecoveryKey),
    Ask(String),
}

impl Store {
    /// Opens the store in `folder`, creating or joining it if need be, and reads what has arrived.
    ///
    /// `home` is a directory outside the folder that belongs to this app alone: it makes the app a machine.
    /// A store whose folder cannot be written is opened for reading only.
    /// Nothing runs in the background unless [`OpenOptions::background`] asks for it.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::error::ErrorKind::Busy) while another handle or process has the same store of `home` open;
    /// [`Refused`](crate::error::ErrorKind::Refused) if `home` is inside `folder`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let folder = dir.path().join("synced");
    /// # let home = dir.path().join("private");
    /// let store = leaflog::Store::open(folder, home)?;
    /// store.put("/settings/theme", &"dark")?;
    /// assert_eq!(store.get::<String>("/settings/theme")?.as_deref(), Some("dark"));
    /// # Ok::<(), leaflog::Error>(())
    /// ```
    pub fn open(folder: impl AsRef<Path>, home: impl AsRef<Path>) -> Result<Store> {
        Self::options().open(folder, home)
    }

    /// Starts to open a store with other than the usual choices.
    pub fn options() -> OpenOptions {
        OpenOptions::default()
    }
}

impl OpenOptions {
    /// What other machines call this one, if it joins now. The default is the computer's name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Whether to refuse a folder that holds no store yet, rather than create one.
    pub fn join_only(mut self, join_only: bool) -> Self {
        self.join_only = join_only;
        self
    }

    /// Whether a thread calls [`Store::catch_up`] and [`Store::maintain`], twice a second, until the last
    /// clone of the store is dropped. It reports failures in the status's warnings and through the `tracing` crate,
    /// and tries again.
    pub fn background(mut self, background: bool) -> Self {
        self.background = background;
        self
    }

    /// Whether opening reads what has arrived, as it does by default. On a new machine that builds the cache;
    /// without it, [`Store::snapshot_uncached`] answers at once.
    pub fn catch_up(mut self, catch_up: bool) -> Self {
        self.skip_catch_up = !catch_up;
        self
    }

    /// How long replaced and deleted values are kept. The default is the home's `config.toml`, or 30 days.
    pub fn history_window(mut self, window: Duration) -> Self {
        self.history_window = Some(window);
        self
    }

    /// Whether day indexes hold whole records: larger, and quicker for readers that have no cache.
    pub fn wide_index(mut self, wide: bool) -> Self {
        self.wide_index = Some(wide);
        self
    }

    /// Whether other machines' stored files and large values are read only when they are asked for, so that a small disk
    /// need not hold them. Such a machine does not count as a copy of them.
    pub fn files_on_demand(mut self, on_demand: bool) -> Self {
        self.files_on_demand = Some(on_demand);
        self
    }

    /// Creates an encrypted store that has this recovery key, and refuses a folder that holds any other store.
    ///
    /// The home keeps keys of its own, so later starts need none of the three ways into an encrypted store.
    pub fn encrypt(mut self, key: &RecoveryKey) -> Self {
        self.way_in = Some(WayIn::Create(key.clone()));
        self
    }

    /// Joins the encrypted store that has this recovery key, and refuses any other. On a machine that has joined, it takes any
    /// keys that no member has passed on.
    pub fn recovery_key(mut self, key: &RecoveryKey) -> Self {
        self.way_in = Some(WayIn::Join(key.clone()));
        self
    }

    /// Asks to join the encrypted store that has this [store code](crate::Encryption::store_code), and refuses any other.
    /// Opening fails as [`Pending`](crate::ErrorKind::Pending) until that store's files have arrived.
    ///
    /// The status then has the machine code that a member has to [approve](Store::approve). Until it has, reads are pending
    /// and writes are refused.
    pub fn store_code(mut self, code: impl Into<String>) -> Self {
        self.way_in = Some(WayIn::Ask(code.into()));
        self
    }

    fn credential(&self) -> Result<Option<Credential>> {
        Ok(match &self.way_in {
            None => None,
            Some(WayIn::Create(key)) if !self.join_only => Some(Credential::Create(key.0.clone())),
            Some(WayIn::Create(key) | WayIn::Join(key)) => Some(Credential::RecoveryKey(key.0.clone())),
            Some(WayIn::Ask(code)) => {
                Some(Credential::StoreCode(Code::of_store(code).map_err(Error::invalid)?))
            }
        })
    }

    /// The store in `folder`, which `home` creates or joins if need be.
    pub(crate) fn place_in(&self, home: &Home, folder: &Path) -> Result<JoinedStore> {
        let credential = self.credential()?;
        let joining = Joining {
            name: self.name.as_deref(),
            join_only: self.join_only,
            credential: credential.as_ref(),
            ..Joining::default()
        };
        home.place_for(folder, joining)
    }

    /// Opens the store, as [`Store::open`] describes.
    pub fn open(&self, folder: impl AsRef<Path>, home: impl AsRef<Path>) -> Result<Store> {
        let mut place = self.place_in(&Home::at(Host::real(), home.as_ref())?, folder.as_ref())?;
        let settings = &mut place.setup.settings;
        settings.history_window = self.history_window.unwrap_or(settings.history_window);
        settings.wide_index = self.wide_index.unwrap_or(settings.wide_index);
        settings.files_on_demand = self.files_on_demand.unwrap_or(settings.files_on_demand);
        let store = place.open(Arc::new(|_| {}))?;
        if let Some(WayIn::Join(key)) = &self.way_in {
            store.recover_keys(key)?;
        }
        if !self.skip_catch_up {
            store.catch_up_if_there_is_room()?;
        }
        if self.background { background::attach(store) } else { Ok(store) }
    }
}
