//! What building, examining and sweeping share: the operation lock, the references, and remembered hashes.

use std::collections::BTreeSet;

use leaflog_format::objects::{PackInfo, names};
use leaflog_format::{BlobRef, MachineId, Sha256};
use parking_lot::MutexGuard;

use super::Objects;
use crate::error::{Error, Result};
use crate::folder::{Check, Folder};
use crate::problem::{Problem, Reason};

/// Visits the blob of every record that still needs its bytes, as of the moment of the call.
pub(crate) type References<'a> = &'a dyn Fn(&mut dyn FnMut(&BlobRef) -> Result<()>) -> Result<()>;

/// Hears what is being counted and how far the count is, and stops the work by failing.
pub(crate) type Progress<'a> = &'a dyn Fn(&str, u64) -> Result<()>;

pub(crate) const UNWATCHED: Progress = &|_, _| Ok(());

/// The right to build and to sweep. Readers and writers go on meanwhile, under their leases.
pub(crate) struct Operation<'a> {
    pub(super) objects: &'a Objects,
    pub(super) references: References<'a>,
    pub(super) progress: Progress<'a>,
    _lock: MutexGuard<'a, ()>,
}

impl Objects {
    /// Waits for the operation lock.
    pub fn operation<'a>(
        &'a self,
        references: References<'a>,
        progress: Progress<'a>,
    ) -> Result<Operation<'a>> {
        let operation =
            Operation { objects: self, references, progress, _lock: self.shared.operation.lock() };
        if self.folder.is_present() { Ok(operation) } else { Err(self.folder.absent()) }
    }

    /// Whether a build or a sweep is under way.
    pub fn is_busy(&self) -> bool {
        self.shared.operation.is_locked()
    }

    /// The error for a problem with one of this machine's own files.
    pub(super) fn own_error(&self, problem: Problem) -> Error {
        self.judge(self.me(), problem).into()
    }

    /// The directories of this machine's loose objects, as their first byte and their path.
    pub(super) fn loose_dirs(&self) -> Result<Vec<(u8, String)>, Problem> {
        let root = names::loose_dir(self.me());
        let dirs = self.folder.list(&root)?.into_iter().filter_map(|name| {
            let first = u8::from_str_radix(&name, 16).ok().filter(|first| format!("{first:02x}") == name)?;
            Some((first, format!("{root}/{name}")))
        });
        Ok(dirs.collect())
    }

    /// The objects in one such directory.
    pub(super) fn loose_in(&self, (first, dir): &(u8, String)) -> Result<Vec<Sha256>, Problem> {
        let digests = self.folder.list(dir)?.into_iter().filter_map(|name| name.parse::<Sha256>().ok());
        Ok(digests.filter(|digest| digest.0[0] == *first).collect())
    }

    pub(super) fn count_loose(&self) -> Result<u64, Problem> {
        self.loose_dirs()?.iter().map(|dir| Ok(self.loose_in(dir)?.len() as u64)).sum()
    }
}

/// Checks packs of one machine against the hashes in their names. Each version of a pack is hashed only once.
pub(super) struct PackHashes<'a> {
    folder: &'a Folder,
    machine: MachineId,
    /// Whether a pack is hashed even if it has passed before this began.
    rehash: bool,
    /// The names of the packs that have passed since this began.
    passed: BTreeSet<String>,
}

impl<'a> PackHashes<'a> {
    pub fn new(objects: &'a Objects, machine: MachineId, rehash: bool) -> Self {
        Self { folder: &objects.folder, machine, rehash, passed: BTreeSet::new() }
    }

    /// Whether every byte of the pack is as it was written.
    pub fn check(&mut self, pack: &PackInfo) -> Result<(), Problem> {
        let name = names::pack(self.machine, pack.hash);
        let file = self.folder.open(&name)?;
        if file.len() != pack.bytes {
            return Err(file.problem(if file.len() < pack.bytes {
                Reason::Short
            } else {
                Reason::Mismatched
            }));
        }
        let verified = self.folder.verified();
        let fingerprint = file.version.fingerprint();
        let may_recall = !self.rehash || self.passed.contains(&name);
        if !(may_recall && verified.has_passed(Check::Pack, &name, fingerprint, pack.hash)) {
            if file.hash(pack.bytes)? != pack.hash {
                verified.forget(Check::Pack, &name);
                return Err(file.problem(Reason::Mismatched));
            }
            verified.remember(Check::Pack, &name, fingerprint, pack.hash);
        }
        self.passed.insert(name);
        Ok(())
    }

    /// Forgets each pack of this machine that has not passed since this began.
    pub fn forget_others(self) -> Result<()> {
        self.folder
            .verified()
            .retain(Check::Pack, &names::packs_dir(self.machine), |name| self.passed.contains(name))
    }
}
