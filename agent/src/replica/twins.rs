//! Applies the [notes](SurvivorNote) that twins leave on the days of the id that they shared.

use leaflog_format::MachineId;

use super::Replica;
use crate::error::Result;
use crate::identity::{OwnIds, SurvivorNote};
use crate::tree::View;

impl Replica {
    /// The ids that twins have left.
    pub fn twins(&self) -> Vec<MachineId> {
        self.progress
            .machines
            .iter()
            .filter(|(_, known)| known.is_left_by_twins())
            .map(|(&id, _)| id)
            .collect()
    }

    /// Applies a twin's notes if there are new ones, or the cache has taken records since they were last applied.
    /// It says whether any entry has gone.
    pub fn apply_survivor_notes(&mut self, ids: OwnIds) -> Result<bool> {
        let cached = self.cached.clone();
        let shared = self.shared.clone();
        let view = View::new(&cached, &shared.objects);
        let mut has_any_gone = false;
        for twin in self.twins() {
            // Until this machine has carried its own entries over, the other twin's notes would call them gone.
            if ids.former(twin).is_some_and(|former| !former.is_carried_over()) {
                continue;
            }
            let records = SurvivorNote::records(&view, twin)?;
            if self.known(twin).applied_notes == records.len() {
                continue;
            }
            for record in &records {
                if let Some([note]) = view.parse::<[SurvivorNote; 1]>(record)? {
                    has_any_gone |= self.apply_survivor_note(&note, twin, record.origin.machine, ids)?;
                }
            }
            self.known(twin).applied_notes = records.len();
            self.has_unsaved_changes = true;
        }
        Ok(has_any_gone)
    }

    fn apply_survivor_note(
        &mut self,
        note: &SurvivorNote,
        twin: MachineId,
        writer: MachineId,
        ids: OwnIds,
    ) -> Result<bool> {
        let read_while_open = self.known(twin).read_while_open(note.day);
        let Some(new) = note.apply(twin, writer, &read_while_open, &self.cached, &self.view(), ids)? else {
            return Ok(false);
        };
        self.edit(|edit| {
            edit.set_taken_day(twin, note.day, &new.taken);
            edit.set_survivors(twin, note.day, new.survivors.iter().copied().map(Ok))
        })?;
        self.checkpoint()?;
        Ok(true)
    }
}
