//! Git repositories: packs in logs that only grow, and refs and bookmarks in the reserved part of the tree.
//!
//! This half has the store, and never runs git. The [`client`] half runs git, and reaches the store only
//! through a [`Request`], so it works the same in the service's process and outside it.

mod append;
mod checked;
pub(crate) mod client;
mod epochs;
mod heal;
#[cfg(feature = "internals")]
pub mod internals;
mod listing;
mod logs;
mod packs;
mod records;
mod reframe;
mod refs;
mod report;
mod requests;
mod split_warning;
mod update;
mod upkeep;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leaflog_format::packlog::{PackId, repository_id};
use parking_lot::Mutex;

pub(crate) use self::epochs::Tidied;
pub(crate) use self::records::bookmark_path;
pub(crate) use self::report::{Split, Summary, repositories, splits, verify_all};
pub(crate) use self::requests::{Request, serve};
pub(crate) use self::upkeep::{check_pack, is_bookmark, look_over, repair, tidy_all, tidy_if_due};
use crate::Store;
use crate::error::{Error, ErrorKind, Result};
use crate::folder::Folder;
use crate::host::{Host, Stat};
use crate::problem::Problem;

const MAX_NAME_BYTES: usize = 100;

/// This machine's side of all repositories.
pub(crate) struct PackLogs {
    host: Host,
    folder: Folder,
    state: PathBuf,
    cache: PathBuf,
    /// Held while deciding what is complete, and while writing, so that a push never builds on an epoch
    /// that this machine is just giving up.
    turn: Mutex<()>,
    /// When [`tidy_if_due`] last did its work, by the host's elapsed time.
    tidied: Mutex<Option<Duration>>,
    /// Packs that hashed wrong, and what their files looked like. They are not hashed again until that changes.
    mismatched: Mutex<HashMap<PackId, ([Stat; 2], Problem)>>,
}

impl PackLogs {
    /// `state` and `cache` are the store's own directories, which outlast the machine's id.
    pub fn new(host: Host, folder: Folder, state: &Path, cache: &Path) -> Self {
        let (turn, tidied, mismatched) = Default::default();
        Self { host, folder, state: state.join("git"), cache: cache.join("git"), turn, tidied, mismatched }
    }

    fn checks_file(&self, name: &str) -> PathBuf {
        self.cache.join(format!("{}.json", repository_id(name, 0)))
    }

    /// For bytes that went bad without any sign on their file.
    fn forget_checks(&self, name: &str) {
        // If this fails, the next fetch meets the same bytes, refuses them too, and tries again.
        let _ = self.host.fs.remove_file(&self.checks_file(name));
    }
}

/// One repository, under the id that the machine had when the work began.
#[derive(Clone, Copy)]
struct Repository<'a> {
    store: &'a Store,
    local: &'a PackLogs,
    name: &'a str,
}

impl Repository<'_> {
    /// If the cache turns out to be damaged it is rebuilt, and `work` is called again.
    fn with<T>(store: &Store, name: &str, mut work: impl FnMut(Repository) -> Result<T>) -> Result<T> {
        store.with_published(|now| work(Repository { store, local: &now.shared.pack_logs, name }))
    }
}

fn check_name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    if plain && (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.starts_with(['.', '-']) {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "{name:?} cannot name a repository: use up to {MAX_NAME_BYTES} bytes of letters, digits, `.`, `_` \
         and `-`, and do not start with `.` or `-`"
    )))
}

fn pipe_failed(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format_args!("cannot exchange data with git: {error}"))
}
