//! Puts a store together: the engine, and the features that are built on it.

use std::path::{Path, PathBuf};

use leaflog_format::MachineId;

use crate::compaction::Compactor;
use crate::engine::{self, Credential, Engine, Joined};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::folder::Folder;
use crate::git::Repositories;
use crate::history::Orphans;
use crate::membership::Members;
use crate::reserved::Misfits;
use crate::settings::Setup;
use crate::store::{Feature, Store};
use crate::succession::Heirs;
use crate::verify::BackgroundChecks;

/// The order counts. Compaction makes the garbage that packing collects. And a repository's bookmark may be a large
/// value, whose objects must be checked before git reads it.
const FEATURES: &[&dyn Feature] = &[
    &Orphans,
    &Members,
    &Heirs,
    &Compactor,
    &Files,
    &Repositories,
    &Misfits,
    &BackgroundChecks,
    #[cfg(feature = "sql")]
    &crate::tables::Tables,
];

impl Setup {
    /// Makes this machine a member of the store in the folder. `name` defaults to the computer's.
    pub fn init(&self, name: Option<&str>, join_only: bool) -> Result<Joined> {
        engine::join(self, name, join_only, None)
    }

    /// The same for an encrypted store.
    pub fn init_encrypted(&self, name: Option<&str>, credential: &Credential) -> Result<Joined> {
        engine::join(self, name, false, Some(credential))
    }

    /// Whether this state can go on in the store that `credential` leads to, or without one in its own store.
    pub(crate) fn may_resume(&self, credential: Option<&Credential>) -> Result<bool> {
        engine::may_resume(self, credential)
    }

    /// Fails if this machine belongs to another store than the one that `credential` leads to.
    pub(crate) fn must_belong_to_store_of(&self, credential: &Credential) -> Result<()> {
        engine::must_lead_to_own_store(self, credential)
    }

    /// Where this machine's directory would be in the folder `root`, if it has an id. It takes no lock.
    pub(crate) fn own_dir_in(&self, root: &Path) -> Result<Option<PathBuf>> {
        engine::own_dir(self, root)
    }

    /// This machine's store as it lies in the folder `root`, if the machine has an id. It takes no lock.
    pub(crate) fn store_in(&self, root: &Path) -> Result<Option<Folder>> {
        engine::own_folder(self, root)
    }

    /// This machine's id, if it has joined. It takes no lock.
    pub fn machine(&self) -> Result<Option<MachineId>> {
        engine::joined_as(self)
    }

    /// Whether this machine only reads, because it could not create its directory. It takes no lock.
    pub(crate) fn is_guest(&self) -> Result<bool> {
        engine::is_guest(self)
    }

    /// Fails unless `copy` holds all that the folder does.
    pub(crate) fn check_copy(&self, copy: &Path) -> Result<()> {
        let (Some(original), Some(copied)) = (self.store_in(&self.folder)?, self.store_in(copy)?) else {
            return Ok(());
        };
        original.check_copy(&copied).map_err(|problem| {
            Error::refused(format_args!(
                "{} is not a whole copy of {}: {problem}; stop writing, copy it again, and then repeat this",
                copy.display(),
                self.folder.display()
            ))
        })
    }

    /// A sentence for each kind of change that the folder refuses.
    pub(crate) fn refusals(&self) -> Result<Vec<String>> {
        Ok(self.store_in(&self.folder)?.map(|folder| folder.refusals()).unwrap_or_default())
    }

    /// Opens the store with this machine's own writes, but does not catch up.
    /// It fails at once with [`Busy`](crate::error::ErrorKind::Busy) while another process has it open.
    pub fn open(self) -> Result<Store> {
        Ok(Store::new(Engine::open(self)?, FEATURES))
    }
}
