//! Which machines are on other computers. Everything that counts copies takes its answer from here.
//!
//! A person may delete an original on the strength of that answer, so a machine that is in doubt is no copy.

use std::collections::BTreeSet;

use leaflog_format::{Hash, MachineId};
use serde::{Deserialize, Serialize};

use crate::engine::Survey;
use crate::host::vague_hosts;

/// Where a machine is, as seen from this one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Location {
    /// On a computer that has this one's id.
    ThisComputer,
    /// On a computer that has another id. Only such a machine can be a copy.
    OtherComputer,
    /// Its computer cannot be told from this one.
    #[default]
    Unknown,
    /// Nowhere, as far as is known: its home has taken a new id, and nothing has gone on under this one.
    FormerId,
}

/// A home that had the id `old` and took the id `new`.
struct IdChange {
    old: MachineId,
    new: MachineId,
}

/// Finds the [`Location`] of each machine of a survey.
pub(super) struct Locator<'a> {
    survey: &'a Survey,
    me: MachineId,
    id_changes: Vec<IdChange>,
    /// The hashes that do not tell one computer from another.
    vague_hosts: Vec<Hash>,
}

impl<'a> Locator<'a> {
    pub fn new(survey: &'a Survey, me: MachineId) -> Self {
        let mut id_changes = Vec::new();
        for (&new, known) in &survey.machines {
            if let Some(old) = known.predecessor() {
                id_changes.push(IdChange { old, new });
            }
        }
        // This machine knows its own earlier ids, even those that never reached the folder.
        for &old in &survey.former_ids {
            id_changes.push(IdChange { old, new: me });
        }
        Self { survey, me, id_changes, vague_hosts: vague_hosts() }
    }

    pub fn locate(&self, machine: MachineId) -> Location {
        if machine == self.me {
            return Location::ThisComputer;
        }
        // When a home is copied, the original may go on under the old id. It shows that by naming the new one in
        // its receipts. Until then the two ids may be one home.
        let mut unheard_of = self.id_changes.iter().filter(|change| !self.has_heard_of(machine, change.new));
        if unheard_of.clone().any(|change| change.old == machine) {
            return Location::FormerId;
        }
        let Some(ours) = self.host(self.me) else { return Location::Unknown };
        let Some(theirs) = self.host(machine) else { return Location::Unknown };
        if theirs == ours {
            return Location::ThisComputer;
        }
        // A home that seems to have moved may have stayed on a computer that got a new id. The other homes there
        // go on giving the old one until they next run.
        let may_be_outdated = unheard_of
            .any(|change| self.host(change.old) == Some(theirs) && self.host(change.new) != Some(theirs));
        if may_be_outdated || self.vague_hosts.contains(&theirs) {
            return Location::Unknown;
        }
        Location::OtherComputer
    }

    /// Of machines that hold the writes, those that count as a copy: one on each other computer.
    pub fn copies(&self, holders: impl Iterator<Item = MachineId>) -> BTreeSet<MachineId> {
        let mut computers = BTreeSet::new();
        let mut copies = BTreeSet::new();
        for machine in holders {
            let is_active = self.survey.machines.get(&machine).is_some_and(|known| known.retired.is_none());
            let is_elsewhere = self.locate(machine) == Location::OtherComputer;
            if is_active && is_elsewhere && computers.insert(self.host(machine)) {
                copies.insert(machine);
            }
        }
        copies
    }

    /// What a machine says that its computer is.
    fn host(&self, machine: MachineId) -> Option<Hash> {
        if machine == self.me {
            return self.survey.host;
        }
        Some(self.survey.machines.get(&machine)?.head.as_ref()?.host)
    }

    fn has_heard_of(&self, machine: MachineId, other: MachineId) -> bool {
        let head = self.survey.machines.get(&machine).and_then(|known| known.head.as_ref());
        machine == other || head.is_some_and(|head| head.verified.contains_key(&other))
    }
}
