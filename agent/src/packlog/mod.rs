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

use self::logs::LogReader;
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

/// The pack logs of all repositories, as this machine reads and writes them.
pub(crate) struct PackLogs {
    pub host: Host,
    pub folder: Folder,
    /// The private directory that holds the spare logs, and the number of the last log.
    state: PathBuf,
    /// Held while deciding what is complete, and while writing, so that a push never builds on an epoch
    /// that this machine is just giving up.
    pub turn: Mutex<()>,
    /// When the repositories were last tidied, by the host's elapsed time.
    pub last_tidied: Mutex<Option<Duration>>,
    /// The packs that hashed wrong. They are not hashed again until their files change.
    mismatched: Mutex<HashMap<PackId, Mismatch>>,
}

struct Mismatch {
    /// The versions of the log and its index file in which the pack hashed wrong.
    versions: [FileVersion; 2],
    problem: Problem,
}

impl PackLogs {
    /// `state` is the store's own directory, which outlasts the machine's id.
    pub fn new(host: Host, folder: Folder, state: &Path) -> Self {
        Self {
            host,
            folder,
            state: state.join("git"),
            turn: Mutex::default(),
            last_tidied: Mutex::default(),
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
    pub fn check(&self, logs: &mut LogReader, bookmark: &Bookmark) -> Result<(), Problem> {
        let versions = logs.steady_versions(bookmark.pack.log);
        let Some(problem) =
            self.known_mismatch(bookmark.pack, versions).or_else(|| logs.check(bookmark).err())
        else {
            return Ok(());
        };
        if problem.reason == Reason::Mismatched
            && let Some(versions) = versions
        {
            self.mismatched.lock().insert(bookmark.pack, Mismatch { versions, problem: problem.clone() });
        }
        Err(self.folder.judge(bookmark.pack.log.machine, problem, self.host.clock.now()))
    }

    fn known_mismatch(&self, pack: PackId, versions: Option<[FileVersion; 2]>) -> Option<Problem> {
        let mismatched = self.mismatched.lock();
        mismatched
            .get(&pack)
            .filter(|known| Some(known.versions) == versions)
            .map(|known| known.problem.clone())
    }
}

pub(crate) fn pipe_failed(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format_args!("cannot exchange data with git: {error}"))
}
