//! Reads the other machines' `machine.json`, head and root, and so finds out which machines there are.

use std::collections::BTreeSet;

use leaflog_format::{MachineId, Position};

use super::known::KnownRoot;
use super::{Known, Replica};
use crate::folder::{Folder, TopFile};
use crate::problem::{Problem, Reason};

impl Replica {
    /// Reads the top files of each other machine that is `listed` in the folder, was known before, or is named by
    /// another. It returns those machines.
    pub fn read_top_files(&mut self, listed: &[MachineId]) -> BTreeSet<MachineId> {
        self.forget_hearsay();
        let mut unread: BTreeSet<MachineId> = self.progress.machines.keys().chain(listed).copied().collect();
        unread.extend(self.mentions().map(|(machine, _)| machine));
        let mut others = BTreeSet::new();
        while let Some(machine) = unread.pop_first() {
            if machine != self.me() && others.insert(machine) {
                self.read_top_files_of(machine);
                // A head may name a machine whose directory has not come.
                unread.extend(self.known(machine).mentions().map(|(named, _)| named));
            }
        }
        others
    }

    /// The name of a machine that has seen writes under this machine's id which are not among those `written` here.
    /// Only a twin can have made them.
    pub fn witness_of_twin(&self, written: &Position) -> Option<String> {
        let me = self.me();
        let is_foreign = |seen: &Position| {
            let is_another_root = seen.root == written.root && seen.root_hash != written.root_hash;
            is_another_root || !written.covers(seen)
        };
        let has_seen_twin =
            |known: &Known| known.mentions().any(|(named, seen)| named == me && is_foreign(seen));
        let (_, witness) =
            self.progress.machines.iter().find(|(id, known)| **id != me && has_seen_twin(known))?;
        Some(witness.name(me))
    }

    /// Forgets the machines of which nothing has come, if one that is no longer believed has named them.
    /// The pass finds again those that have a directory, or that another machine names.
    fn forget_hearsay(&mut self) {
        let disbelieved = self.progress.machines.values().filter(|known| known.is_disbelieved());
        let named: BTreeSet<MachineId> =
            disbelieved.flat_map(Known::all_mentions).map(|(id, _)| id).collect();
        let me = self.me();
        self.progress.machines.retain(|id, known| {
            *id == me || !named.contains(id) || known.fingerprints != [None; 3] || known.retired.is_some()
        });
    }

    fn read_top_files_of(&mut self, machine: MachineId) {
        let folder = &self.shared.folder;
        let known = self.progress.machines.entry(machine).or_default();
        known.problems.clear();
        known.waiting.clear();
        known.is_shut_out = folder.is_shut_out(machine);
        if known.is_shut_out {
            return;
        }
        for top in TopFile::ALL {
            match read_if_changed(folder, machine, top, known) {
                Ok(()) => {}
                // A machine has no root until it seals its first day.
                Err(problem)
                    if top == TopFile::Root && known.root.is_none() && problem.reason == Reason::Missing => {}
                Err(problem) => {
                    known.problems.push(folder.judge(machine, problem, self.shared.host.clock.now()))
                }
            }
            if !known.is_readable() {
                break;
            }
        }
    }
}

/// An older version of a head or a root than one that was read before is ignored.
fn read_if_changed(
    folder: &Folder,
    machine: MachineId,
    top: TopFile,
    known: &mut Known,
) -> Result<(), Problem> {
    let fingerprint = Some(folder.stat(&top.file(machine))?.fingerprint());
    // A cache that release 1 made has the fingerprint of `machine.json`, but not its content.
    let lacks_content = top == TopFile::Machine && known.machine_file.is_none();
    if known.fingerprints[top as usize] == fingerprint && !lacks_content {
        return Ok(());
    }
    match top {
        TopFile::Machine => {
            known.machine_file = folder.machine_file(machine)?;
            known.unsupported = known.machine_file.is_none();
        }
        TopFile::Head => known.offer_head(folder.head(machine)?),
        TopFile::Root => {
            let (root, file) = folder.root_index(machine)?;
            known.offer_root(KnownRoot::of(&root, file));
        }
    }
    known.fingerprints[top as usize] = fingerprint;
    Ok(())
}
