//! What machines say of each other. Each head and root names a position of every other machine.
//!
//! With 90 machines that makes 16,000 positions, which each start would have to load. Nearly all of them tell nothing new:
//! the machine that is named has announced as much itself, and it has been verified here. Those are forgotten.

use std::collections::BTreeMap;

use leaflog_format::{MachineId, Position};

use super::{Known, Replica};
use crate::identity::OwnIds;

impl Replica {
    /// Each position that any head, root, succession or list names.
    pub(super) fn mentions(&self) -> impl Iterator<Item = (MachineId, &Position)> {
        let relied_on = self.relied_on.iter().map(|(machine, position)| (*machine, position));
        self.progress.machines.values().flat_map(Known::mentions).chain(relied_on)
    }

    /// For each machine that is named, a position that covers all that is said of it.
    pub(super) fn hearsay(&self) -> BTreeMap<MachineId, Position> {
        let mut hearsay = BTreeMap::<MachineId, Position>::new();
        for (named, seen) in self.mentions() {
            hearsay.entry(named).or_default().include(seen);
        }
        hearsay
    }

    /// Forgets the positions that tell nothing new. Receipts for this machine's own ids say who holds its writes, and
    /// those for an id that has followed another say who has heard of that change. So these are always kept.
    pub(super) fn forget_redundant_mentions(&mut self, ids: OwnIds) {
        let is_own = |id: MachineId| id == ids.me || ids.former.iter().any(|former| former.id == id);
        let machines = &mut self.progress.machines;
        let mut settled = BTreeMap::new();
        for (&id, known) in
            machines.iter().filter(|(id, known)| !is_own(**id) && known.predecessor().is_none())
        {
            let Some(head) = known.head.as_ref().filter(|_| !known.forked) else { continue };
            let mut claimed = known.root.as_ref().map(|root| root.position.clone()).unwrap_or_default();
            claimed.include(&head.position());
            settled.insert(id, [claimed, known.verified.clone()]);
        }
        let is_news = |named: MachineId, seen: &Position| {
            settled
                .get(&named)
                .is_none_or(|positions| !positions.iter().all(|position| position.covers(seen)))
        };
        for (_, known) in machines.iter_mut().filter(|(id, _)| **id != ids.me) {
            known.retain_mentions(is_news);
        }
    }
}
