//! The bytes of git repositories: packs in logs that only grow. It knows nothing of refs, and never runs git.

pub(crate) mod append;
pub(crate) mod logs;
pub(crate) mod paths;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leaflog_format::packlog::{Bookmark, PackId, PackInfo, Place};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::logs::Logs;
use crate::error::{Error, ErrorKind};
use crate::folder::{Check, FileVersion, Folder};
use crate::host::Host;
use crate::problem::{Problem, Reason};

/// A pack that is about to be appended, with the packs that it builds on.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NewPack {
    pub info: PackInfo,
    pub bases: Vec<Place>,
}

/// This machine's side of all repositories.
pub(crate) struct PackLogs {
    pub host: Host,
    pub folder: Folder,
    state: PathBuf,
    /// Held while deciding what is complete, and while writing, so that a push never builds on an epoch
    /// that this machine is just giving up.
    pub turn: Mutex<()>,
    /// When the repositories were last tidied, by the host's elapsed time.
    pub tidied: Mutex<Option<Duration>>,
    /// Packs that hashed wrong, and what their files looked like. They are not hashed again until that changes.
    mismatched: Mutex<HashMap<PackId, ([FileVersion; 2], Problem)>>,
}

impl PackLogs {
    /// `state` is the store's own directory, which outlasts the machine's id.
    pub fn new(host: Host, folder: Folder, state: &Path) -> Self {
        Self {
            host,
            folder,
            state: state.join("git"),
            turn: Mutex::default(),
            tidied: Mutex::default(),
            mismatched: Mutex::default(),
        }
    }

    /// Has a repository's packs hashed again. This is for bytes that went bad without any sign on their file.
    pub fn forget_checks(&self, name: &str) {
        self.folder.verified().forget(Check::PackLogs, name);
    }

    pub fn forget_mismatches(&self) {
        self.mismatched.lock().clear();
    }

    /// Whether the bytes that a bookmark describes are here and right.
    pub fn check(&self, logs: &mut Logs, bookmark: &Bookmark) -> Result<(), Problem> {
        let stats = logs.steady(bookmark.pack.log);
        let known =
            self.mismatched.lock().get(&bookmark.pack).filter(|(seen, _)| Some(*seen) == stats).cloned();
        let Some(problem) = known.map(|(_, problem)| problem).or_else(|| logs.check(bookmark).err()) else {
            return Ok(());
        };
        if let (Reason::Mismatched, Some(stats)) = (problem.reason, stats) {
            self.mismatched.lock().insert(bookmark.pack, (stats, problem.clone()));
        }
        Err(self.folder.judge(bookmark.pack.log.machine, problem, self.host.clock.now()))
    }
}

pub(crate) fn pipe_failed(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format_args!("cannot exchange data with git: {error}"))
}
