//! Git repositories: packs in logs that only grow, and refs and bookmarks in the reserved part of the tree.
//!
//! This half has the store, and never runs git. The [`client`] half runs git, and reaches the store only
//! through a [`Request`], so it works the same in the service's process and outside it.

pub(crate) mod client;
mod epochs;
mod feature;
#[cfg(feature = "internals")]
pub mod internals;
mod listing;
mod packs;
mod received;
mod records;
mod recovery;
mod reframe;
mod refs;
mod report;
mod requests;
mod split_warning;
mod update;
mod upkeep;
mod verified_logs;

pub(crate) use self::epochs::Tidied;
pub(crate) use self::feature::Repositories;
pub(crate) use self::records::{expects_pack_of, latest_epoch, repository_names};
pub(crate) use self::report::{Split, Summary, repositories, splits, verify_all, verify_one};
pub(crate) use self::requests::{Request, serve};
pub(crate) use self::upkeep::{inherit, look_over, repair};
use crate::error::{Error, Result};
use crate::packlog::{PackLogs, pipe_failed};
use crate::store::Store;

const MAX_NAME_BYTES: usize = 100;

/// One repository, under the id that the machine had when the work began.
#[derive(Clone, Copy)]
struct Repository<'a> {
    store: &'a Store,
    pack_logs: &'a PackLogs,
    name: &'a str,
}

impl Repository<'_> {
    /// Does `work` on the repository `name`. If the cache turns out to be damaged, the store rebuilds it and calls
    /// `work` again.
    fn with<T>(store: &Store, name: &str, mut work: impl FnMut(Repository) -> Result<T>) -> Result<T> {
        store.with_published(|now| work(Repository { store, pack_logs: &now.shared.pack_logs, name }))
    }
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.starts_with(['.', '-']) {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "{name:?} cannot name a repository: use up to {MAX_NAME_BYTES} bytes of letters, digits, `.`, `_` \
         and `-`, and do not start with `.` or `-`"
    )))
}
