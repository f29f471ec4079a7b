//! Which records an archive leaves out because the text of a large value has not arrived. It follows the rules by
//! which a pass takes records into the cache.

use std::collections::BTreeSet;
use std::sync::Arc;

use leaflog_format::{Kind, MachineId};

use crate::objects::Objects;
use crate::store::Published;
use crate::tree::Cell;

/// What a record costs its batch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lack {
    Nothing,
    /// Its writer has been given up, so the batch shows without it.
    OnlyItself,
    WholeBatch,
}

pub(super) struct LargeValues {
    objects: Objects,
    /// The machines whose missing large values are no longer awaited.
    given_up: BTreeSet<MachineId>,
    present: Option<Arc<Published>>,
}

impl LargeValues {
    /// With `present`, private copies count too, and no batch that the present has waits.
    pub fn new(now: &Published, present: Option<Arc<Published>>) -> Self {
        let given_up = now.survey.machines.iter().filter(|(_, known)| known.passes_over_lost_values());
        Self { objects: now.shared.objects.clone(), given_up: given_up.map(|(&id, _)| id).collect(), present }
    }

    /// `number` is that of the record in its log. It must not be marked as collected.
    pub fn lack_of(&self, record: &Cell, number: u32) -> Lack {
        let writer = record.origin.machine;
        // One that is longer than any value may be is never read, so nothing waits for it.
        let blob =
            record.kind.blob(&record.value).filter(|_| record.kind == Kind::Large && !record.is_oversized());
        let Some(blob) = blob else { return Lack::Nothing };
        let is_given_up = self.given_up.contains(&writer);
        let is_here = match &self.present {
            Some(now) if !is_given_up && is_in_cache(now, record, number) => true,
            Some(_) if is_given_up => self.objects.has_text(writer, &blob),
            _ => self.objects.has_arrived(writer, &blob),
        };
        match (is_here, is_given_up) {
            (true, _) => Lack::Nothing,
            (false, true) => Lack::OnlyItself,
            (false, false) => Lack::WholeBatch,
        }
    }
}

/// Whether the cache is known to have taken in the record with this number in its log.
fn is_in_cache(now: &Published, record: &Cell, number: u32) -> bool {
    let log = record.origin;
    let known = now.survey.machines.get(&log.machine);
    log.machine == now.shared.folder.me()
        || known.is_some_and(|known| known.verified.records(log.day, log.log) > number)
}
