//! Notices machines that turn up with a history of their own, as they do when the folders of two stores are merged.
//!
//! The folder has no mark of which store it is. But a machine that joins a store names the others in its receipts as soon
//! as it has read any of their writes. So two groups that have both written, and of which neither names the other, were
//! begun apart. A machine that was already here before anything had been written is no stranger, however late its head comes.

use std::collections::BTreeSet;

use leaflog_format::{Head, MachineId, Position};

use super::{Known, Replica};

impl Replica {
    /// The other machines whose heads have been read, or that were known before anything had been written.
    pub fn acquaintances(&self) -> BTreeSet<MachineId> {
        let others = self.progress.machines.iter().filter(|(id, _)| **id != self.me());
        others
            .filter(|(_, known)| known.head.is_some() || known.was_here_from_the_start)
            .map(|(&id, _)| id)
            .collect()
    }

    /// Marks the machines that are not among the `earlier` [acquaintances](Self::acquaintances), if they are strangers
    /// to those and to this machine. `own_head` is the last that this machine has published.
    pub fn note_strangers(&mut self, earlier: &BTreeSet<MachineId>, own_head: &Head, own_ids: &[MachineId]) {
        let new = &self.acquaintances() - earlier;
        let machines = &self.progress.machines;
        let has_written = |id| machines.get(id).is_some_and(|known| known.own_claim() != Position::default());
        if own_head.position() == Position::default() && !earlier.iter().any(has_written) {
            self.progress.machines.values_mut().for_each(|known| known.was_here_from_the_start = true);
            return;
        }
        if new.is_empty() {
            return;
        }
        let is_old = |id| earlier.contains(&id) || own_ids.contains(&id);
        let old_names_new = own_head.verified.keys().chain(own_ids).any(|id| new.contains(id))
            || earlier
                .iter()
                .filter_map(|id| machines.get(id))
                .flat_map(named_by)
                .any(|named| new.contains(&named));
        let new_names_old = new.iter().any(|id| named_by(&machines[id]).any(is_old));
        if new.iter().any(has_written) && !old_names_new && !new_names_old {
            let now = self.shared.host.clock.now();
            for id in new {
                self.known(id).stranger_since = Some(now);
            }
        }
    }
}

fn named_by(known: &Known) -> impl Iterator<Item = MachineId> {
    known.all_mentions().map(|(id, _)| id).chain(known.predecessor())
}
