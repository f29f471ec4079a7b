//! Checking packs against the hashes in their names.

use std::collections::BTreeSet;

use leaflog_format::MachineId;
use leaflog_format::objects::{PackInfo, names};

use super::Objects;
use crate::folder::{Check, Folder};
use crate::problem::{Problem, Reason};

/// When a pack that has passed an earlier check is hashed again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rehash {
    IfChanged,
    Always,
}

/// One round of checks on the packs of one machine. It hashes each version of a pack at most once.
pub(super) struct PackHashes<'a> {
    folder: &'a Folder,
    machine: MachineId,
    rehash: Rehash,
    /// The names of the packs that have passed in this round.
    passed: BTreeSet<String>,
}

impl<'a> PackHashes<'a> {
    pub fn new(objects: &'a Objects, machine: MachineId, rehash: Rehash) -> Self {
        Self { folder: &objects.folder, machine, rehash, passed: BTreeSet::new() }
    }

    /// Whether every byte of the pack is as it was written.
    pub fn check(&mut self, pack: &PackInfo) -> Result<(), Problem> {
        let name = names::pack(self.machine, pack.hash);
        let file = self.folder.open(&name)?;
        if file.len() != pack.bytes {
            let reason = if file.len() < pack.bytes { Reason::Short } else { Reason::Mismatched };
            return Err(file.problem(reason));
        }
        let verified = self.folder.verified();
        let fingerprint = file.version.fingerprint();
        let may_recall = self.rehash == Rehash::IfChanged || self.passed.contains(&name);
        if !(may_recall && verified.has_passed(Check::Pack, &name, fingerprint, pack.hash)) {
            // In an encrypted store, wrong bytes make the read fail.
            let hash = file.hash(pack.bytes).inspect_err(|problem| {
                if problem.reason == Reason::Mismatched {
                    verified.forget(Check::Pack, &name);
                }
            })?;
            if !self.folder.is_pack_as_named(hash, pack.hash) {
                verified.forget(Check::Pack, &name);
                return Err(file.problem(Reason::Mismatched));
            }
            verified.remember(Check::Pack, &name, fingerprint, pack.hash);
        }
        self.passed.insert(name);
        Ok(())
    }

    /// Forgets each of the machine's packs that has not passed in this round.
    pub fn forget_others(self) {
        let dir = names::packs_dir(self.machine);
        // If the cache is damaged here, it only keeps some rows that it no longer needs.
        let _ = self.folder.verified().retain(Check::Pack, &dir, |name| self.passed.contains(name));
    }
}
