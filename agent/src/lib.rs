#![doc = include_str!("lib.md")]
// Some of the engine serves only the programs. The default build still finds what nothing uses.
#![cfg_attr(not(feature = "service"), allow(dead_code, unused_imports))]

mod batch;
#[cfg(feature = "service")]
#[doc(hidden)]
pub mod bindings;
mod cached;
#[cfg(feature = "service")]
mod calls;
#[cfg(feature = "service")]
mod cli;
mod compaction;
mod doctor;
mod engine;
mod errand;
mod error;
mod files;
mod folder;
mod git;
mod history;
mod home;
mod host;
mod identity;
mod json;
mod keyring;
mod limits;
mod membership;
mod objects;
mod open;
mod order;
mod packlog;
mod parallel;
mod problem;
mod purges;
mod replica;
mod reserved;
#[cfg(feature = "service")]
mod service;
mod settings;
mod shared;
mod sorter;
mod store;
mod succession;
#[cfg(feature = "sql")]
mod tables;
mod texts;
#[cfg(feature = "service")]
mod tokens;
mod transfer;
mod tree;
mod uncached;
mod usage;
mod verify;
mod watch;
mod writer;
mod yjs;

pub use batch::{Batch, Committed};
pub use compaction::{Compaction, Purged};
pub use doctor::{Diagnosis, Finding, Severity};
pub use error::{Error, ErrorKind, Result};
pub use files::{FileInfo, FileReader, FileWriter, StagedFile};
pub use folder::Mark;
pub use history::{
    Conflict, Deleted, DeletedOptions, HistoryOptions, Renamed, Resolved, RestoreOptions, Restored, Revision,
};
pub use home::OpenOptions;
pub use json::markers::Literal;
pub use membership::{RecoveryKey, RemoveOptions, Removed};
pub use order::sort_key;
pub use problem::{Problem, Reason};
pub use replica::{Days, MachineState};
pub use store::{
    Checks, Encryption, Holder, Location, Machine, MachineStatus, Membership, Purge, Snapshot, Space, Status,
    Store, Upgraded,
};
pub use succession::{Forgotten, TakeOverOptions, TakenOver};
#[cfg(feature = "sql")]
pub use tables::{Queried, Query, Table};
pub use texts::{TextSubscription, TextUpdate};
pub use transfer::{ExportOptions, Exported, ImportFormat, ImportOptions, Imported, LoadOptions, Loaded};
pub use tree::{Child, Comparison, Filter, ListOptions, Order};
pub use usage::{Remedy, Usage, UsagePart};
pub use verify::{Level, Verification};
pub use watch::{Change, Event, Subscription};

/// The entry points of the programs. Nothing here is stable.
#[cfg(feature = "service")]
#[doc(hidden)]
pub mod programs {
    pub use crate::cli::{git_remote, main as agent, main_of_script as script};
}

/// The engine's parameters, for Leaflog's own tests. Nothing here is stable.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    use std::collections::{BTreeMap, BTreeSet};

    pub use leaflog_cache::Tuning;
    use leaflog_format::{MachineId, Position};

    #[cfg(feature = "service")]
    pub use crate::cli::main_on as agent_on;
    pub use crate::engine::{Credential, Joined};
    pub use crate::files::range::ByteRange;
    pub use crate::git::internals as git;
    pub use crate::host::*;
    #[cfg(all(feature = "service", target_os = "linux"))]
    pub use crate::service::ticket::is_connection_of;
    pub use crate::settings::{CheckIntervals, ObjectSizes, Settings, Setup};
    pub use crate::yjs::internals as yjs;

    /// Seals, and calls `meanwhile` at the point where other threads would have their turn.
    pub fn seal_around(store: &crate::Store, meanwhile: impl FnOnce()) -> crate::Result<Option<String>> {
        store.seal_around(meanwhile)
    }

    /// Purges, and calls `meanwhile` before the log that holds the purge can have been rewritten.
    pub fn purge_around(
        store: &crate::Store,
        path: &str,
        meanwhile: impl FnOnce(),
    ) -> crate::Result<crate::Purged> {
        store.purge_around(path, meanwhile)
    }

    /// Gives an entry a new name, as is done when a twin's index lacks it.
    pub fn rename_entry(store: &crate::Store, entry: &str) -> crate::Result<Vec<crate::Renamed>> {
        store.rename_orphans(vec![crate::batch::parse_path(entry)?])
    }

    /// Starts the thread that [`OpenOptions::background`](crate::OpenOptions::background) asks for.
    pub fn in_background(store: crate::Store) -> crate::Result<crate::Store> {
        crate::home::background::attach(store)
    }

    /// Logs records as they are, as a faulty program might.
    pub fn plant(store: &crate::Store, facts: &leaflog_format::Facts) -> crate::Result<()> {
        let me = store.shared().folder.me();
        store.with_engine(|engine| engine.carry(me, facts))
    }

    /// The private keys of a machine of an encrypted store, as a thief would have them.
    pub fn identity_of(store: &crate::Store) -> leaflog_format::encryption::Identity {
        store.shared().folder.keyring().expect("the store is encrypted").keys().identity().clone()
    }

    /// The id of the text or counter that shows at `path`.
    pub fn id_at(store: &crate::Store, path: &str) -> crate::Result<Option<u64>> {
        let path = crate::batch::parse_path(path)?;
        store.read(|view| match view.read(path.as_ref())?.1 {
            crate::tree::Shown::Leaf(head) if head.kind.is_head() => Ok(Some(head.version.0)),
            _ => Ok(None),
        })
    }

    /// Makes a token that reads a part of the tree, and returns its secret.
    #[cfg(feature = "service")]
    pub fn add_token(store: &crate::Store, name: &str, path: &str) -> crate::Result<String> {
        store.add_token(name, path, true)
    }

    /// The part of the tree that the token with this secret reaches.
    #[cfg(feature = "service")]
    pub fn part_of_token(store: &crate::Store, secret: &str) -> crate::Result<Option<String>> {
        Ok(store.find_token(secret)?.map(|token| token.part().to_string()))
    }

    /// How many keys a machine knows to be removed.
    pub fn removed_keys(store: &crate::Store) -> usize {
        store.shared().folder.keyring().map_or(0, |keyring| keyring.keys().roster().removed().len())
    }

    /// The machines that have yet to give new names to entries that their twins call gone.
    pub fn awaited_carriers(store: &crate::Store) -> crate::Result<BTreeSet<MachineId>> {
        Ok(crate::history::stranded(&store.published())?.into_values().collect())
    }

    /// What [`Status::tree_complete`](crate::Status::tree_complete) says, without the work of a status.
    pub fn has_whole_tree(store: &crate::Store) -> bool {
        store.published().survey.has_whole_tree
    }

    /// How much of each machine's logs, its own included, is in a store's cache.
    pub fn verified_positions(store: &crate::Store) -> BTreeMap<MachineId, Position> {
        let now = store.published();
        let mut positions: BTreeMap<_, _> =
            now.survey.machines.iter().map(|(&id, known)| (id, known.verified.clone())).collect();
        let me = now.shared.folder.me();
        let written = now.written.position();
        // A new cache has this machine's open logs from the journal, but its sealed days only after a pass.
        let own = if now.survey.has_all_of(me) {
            written
        } else {
            Position { open: written.open, ..Position::default() }
        };
        positions.entry(me).or_default().include(&own);
        positions
    }
}
