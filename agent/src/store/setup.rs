//! Where a store's files are, and how it is created and opened.

use std::path::PathBuf;
use std::time::Duration;

use leaflog_cache::Tuning;
use leaflog_format::MachineId;

use super::Store;
use crate::engine::{self, Engine};
use crate::error::Result;
use crate::host::Host;
use crate::objects::ObjectSizes;

/// The choices of one machine. No other machine depends on them.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How long garbage stays, for `history` and `restore`.
    pub history_window: Duration,
    /// Whether day indexes hold whole records.
    pub wide_index: bool,
    /// A log is full once its two files have this many bytes.
    pub log_bytes: u64,
    /// The sizes of the cache's files.
    pub cache: Tuning,
    /// The sizes of the object store's files.
    pub objects: ObjectSizes,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            history_window: Duration::from_secs(30 * 86_400),
            wide_index: false,
            log_bytes: engine::FULL_LOG_BYTES,
            cache: Tuning::default(),
            objects: ObjectSizes::default(),
        }
    }
}

/// Everything that the engine is given.
#[derive(Clone)]
pub struct Setup {
    /// Files, time and randomness.
    pub host: Host,
    /// The synced folder.
    pub folder: PathBuf,
    /// This machine's private directory for this store.
    pub state: PathBuf,
    /// Its disposable one.
    pub cache: PathBuf,
    /// Its choices.
    pub settings: Settings,
}

/// What [`Setup::init`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joined {
    /// The folder held no store.
    Created,
    /// It held other machines.
    Others,
    /// This machine was one of them.
    Already,
}

impl Setup {
    /// Makes this machine a member of the store in the folder. `name` defaults to the computer's.
    pub fn init(&self, name: Option<&str>, join_only: bool) -> Result<Joined> {
        engine::join(self, name, join_only)
    }

    /// This machine's id, if it has joined. It takes no lock.
    pub fn machine(&self) -> Result<Option<MachineId>> {
        engine::joined_as(self)
    }

    /// Opens the store with this machine's own writes, but does not catch up.
    /// It fails at once with [`Busy`](crate::ErrorKind::Busy) while another process has it open.
    pub fn open(self) -> Result<Store> {
        Engine::open(self).map(Store::new)
    }
}
