//! Puts a store together: the engine, and the features that are built on it.

use std::path::Path;

use leaflog_format::MachineId;

use crate::compaction::Compactor;
use crate::engine::{self, Engine, Joined};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::folder::Folder;
use crate::git::Repositories;
use crate::history::Orphans;
use crate::reserved::Misfits;
use crate::settings::Setup;
use crate::store::{Feature, Store};
use crate::succession::Heirs;
use crate::verify::BackgroundChecks;

/// The order counts. Compaction makes the garbage that packing collects. And a repository's bookmark may be a large
/// value, whose objects must be checked before git reads it.
const FEATURES: &[&dyn Feature] =
    &[&Orphans, &Heirs, &Compactor, &Files, &Repositories, &Misfits, &BackgroundChecks];

impl Setup {
    /// Makes this machine a member of the store in the folder. `name` defaults to the computer's.
    pub fn init(&self, name: Option<&str>, join_only: bool) -> Result<Joined> {
        engine::join(self, name, join_only)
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
        let folder = |root| Folder::new(self.host.fs.clone(), root, MachineId::default());
        folder(&self.folder).check_copy(&folder(copy)).map_err(|problem| {
            Error::refused(format_args!(
                "{} is not a whole copy of {}: {problem}; stop writing, copy it again, and then repeat this",
                copy.display(),
                self.folder.display()
            ))
        })
    }

    /// A sentence for each kind of change that the folder refuses.
    pub(crate) fn refusals(&self) -> Result<Vec<String>> {
        let folder = |machine| Folder::new(self.host.fs.clone(), &self.folder, machine);
        Ok(self.machine()?.map(|machine| folder(machine).refusals()).unwrap_or_default())
    }

    /// Opens the store with this machine's own writes, but does not catch up.
    /// It fails at once with [`Busy`](crate::error::ErrorKind::Busy) while another process has it open.
    pub fn open(self) -> Result<Store> {
        Ok(Store::new(Engine::open(self)?, FEATURES))
    }
}
