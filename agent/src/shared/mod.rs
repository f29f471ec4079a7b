//! What all threads of a store share, apart from its tree.

mod journal_cursor;
mod kept_indexes;
mod receipts;
mod scratch;
mod setbacks;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leaflog_format::MachineId;
use parking_lot::Mutex;

pub(crate) use self::journal_cursor::JournalCursor;
pub(crate) use self::kept_indexes::BuiltIndex;
use self::kept_indexes::KeptIndexes;
pub(crate) use self::receipts::Receipts;
pub(crate) use self::scratch::ScratchBytes;
use self::setbacks::Setbacks;
use crate::cached::CacheDir;
use crate::error::{Error, ErrorKind, Result};
use crate::folder::{Findings, Folder, OwnFiles};
use crate::host::Host;
use crate::objects::Objects;
use crate::packlog::PackLogs;
use crate::settings::{Settings, Setup};

const SCRATCH: &str = "scratch";

/// What stays the same for as long as the machine keeps its id.
pub(crate) struct Shared {
    pub host: Host,
    pub folder: Folder,
    pub own_files: OwnFiles,
    pub findings: Arc<Findings>,
    pub objects: Objects,
    pub pack_logs: PackLogs,
    /// The private directory of this id, within the store's `state`.
    pub state: PathBuf,
    /// The store's disposable directory.
    pub cache: PathBuf,
    pub settings: Settings,
    pub setbacks: Setbacks,
    pub check_pace: Mutex<CheckPace>,
    pub kept_indexes: KeptIndexes,
    /// Whether the engine has panicked.
    halted: AtomicBool,
}

/// What this process remembers between the steps of the checks that it makes in the background.
#[derive(Default)]
pub(crate) struct CheckPace {
    /// When the next step may be taken, by the host's steady time.
    pub not_before: Option<Duration>,
    /// The files that have yet to be read again.
    pub unread: BTreeSet<String>,
}

impl Shared {
    /// Only for finding the private files of an id in the state. It has no keys, so it must not be used on the folder.
    pub fn of_private_files(setup: &Setup, machine: MachineId) -> Self {
        Self::new(setup, Folder::new(setup.host.fs.clone(), &setup.folder, machine))
    }

    /// The same store under another id. What has been verified in the folder stays known.
    pub fn under_id(&self, setup: &Setup, me: MachineId) -> Self {
        Self::new(setup, self.folder.written_by(me))
    }

    pub fn new(setup: &Setup, folder: Folder) -> Self {
        let state = setup.state.join(folder.me().to_string());
        let findings = Arc::new(Findings::new(folder.clone(), state.join("objects").join("findings.json")));
        Self {
            host: setup.host.clone(),
            own_files: OwnFiles::new(setup.host.clone(), folder.clone(), &state, state.join(SCRATCH)),
            objects: Objects::new(
                setup,
                folder.clone(),
                findings.clone(),
                state.join("objects"),
                state.join(SCRATCH),
            ),
            pack_logs: PackLogs::new(setup.host.clone(), folder.clone(), &setup.state),
            folder,
            findings,
            state,
            cache: setup.cache.clone(),
            settings: setup.settings.clone(),
            setbacks: Setbacks::default(),
            check_pace: Mutex::default(),
            kept_indexes: KeptIndexes::default(),
            halted: AtomicBool::new(false),
        }
    }

    pub fn cache_dir(&self) -> CacheDir {
        CacheDir::new(self.host.fs.clone(), &self.cache)
    }

    /// A private directory for temporary files. It may not exist yet, and is emptied at each start.
    pub fn scratch(&self) -> PathBuf {
        self.state.join(SCRATCH)
    }

    pub fn halt(&self) {
        self.halted.store(true, Ordering::SeqCst);
    }

    #[inline]
    pub fn has_halted(&self) -> bool {
        self.halted.load(Ordering::SeqCst)
    }

    #[inline]
    pub fn must_be_running(&self) -> Result<()> {
        if self.has_halted() { Err(Error::halted()) } else { Ok(()) }
    }
}

impl Error {
    /// What a store answers once it has halted.
    pub(crate) fn halted() -> Self {
        Self::new(
            ErrorKind::Io,
            "the store has stopped after an error in Leaflog itself; every acknowledged write is safe, and one that \
             was under way may have been made; close the store and open it again, and please report this",
        )
    }
}
