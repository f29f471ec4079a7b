//! Carries out what the rules of [`identity`](crate::identity) ask for: taking a new id, carrying the old one's writes
//! over, and answering the notes that twins leave.

use std::collections::BTreeMap;

use leaflog_format::{MachineId, NodePath, Position};

use super::Engine;
use super::announce::News;
use crate::batch::Batch;
use crate::error::{ErrorKind, Result};
use crate::identity::{Carried, Carrier, Disowned, FormerId, Retirement, Sign, SurvivorNote};
use crate::writer::Journal;

const CARRYING_OVER: &str = "carry over the writes of its former id";

impl Engine {
    /// Takes a new id if the writer has met a sign that it must. This is the only place where the id changes, and it is
    /// called only at the start of a step.
    pub(super) fn take_new_id_if_needed(&mut self) -> Result<()> {
        let Some(sign) = self.writer.sign().cloned() else { return Ok(()) };
        let mut days_read = BTreeMap::new();
        for row in self.replica.cached().days_of(self.me()) {
            let (day, taken) = row?;
            days_read.insert(day, taken.first_hash);
        }
        // The old journal is not replayed after this, and reads must not go backwards.
        self.replica.checkpoint()?;
        self.writer.take_new_id(sign, days_read)?;
        self.replica.hand_over(self.shared().clone());
        if let Some(notice) = self.writer.ids().former.last().and_then(|former| former.notice(self.now())) {
            tracing::warn!("{notice}");
        }
        // A folder that is away delays the rest: the status says why writes are queued, and a later pass does it.
        if self.writer.deliver().is_ok() {
            let carried = self.carry_over_next_id();
            self.shared().setbacks.note(CARRYING_OVER, carried);
        }
        self.update_survey()
    }

    /// Does what a pass has found to be needed, and says whether another pass should follow. Entries that need new names
    /// are added to `orphans`.
    pub(super) fn follow_up_on_twins(&mut self, orphans: &mut Vec<NodePath>) -> Result<bool> {
        let own = &self.replica.machines()[&self.me()];
        if own.is_left_by_twins() {
            self.writer.meet_twin(Sign::retired_by_twin());
        } else if let Some(&heir) = own.estate.successions.keys().next() {
            self.writer.meet_twin(Sign::taken_over_by(&self.published().name_of(heir)));
        }
        // Each task must see what those before it have changed. So the first that changes anything is the last, and the
        // next pass follows at once.
        let has_changed = self.has_folder
            && (self.attempt(CARRYING_OVER, Self::carry_over_next_id)?
                || self.attempt("retire its former id again", Self::retire_former_ids_again)?
                || self.attempt("say which entries of a twin are gone", Self::disown_gone_entries)?
                || self.attempt("heed what others say of the entries that it carried over", |engine| {
                    engine.answer_disowned(orphans)
                })?
                || self.attempt("heed which entries a twin has deleted", |engine| {
                    engine.replica.apply_survivor_notes(engine.writer.ids())
                })?);
        Ok(has_changed || self.writer.sign().is_some())
    }

    /// Does a task unless a new id has to come first, and says whether it has changed anything. A failure shows in the
    /// status, and the next pass tries again.
    pub(super) fn attempt(
        &mut self,
        task: &str,
        work: impl FnOnce(&mut Self) -> Result<bool>,
    ) -> Result<bool> {
        if self.writer.sign().is_some() {
            return Ok(false);
        }
        match work(self) {
            Err(error) if error.kind() == ErrorKind::Cache => Err(error),
            outcome => Ok(self.shared().setbacks.note(task, outcome).unwrap_or(false)),
        }
    }

    /// Carries over the writes of the oldest former id for which that is due, and says whether there was one.
    fn carry_over_next_id(&mut self) -> Result<bool> {
        // What the folder lacks of a mere copy is known only once the folder has been read.
        let is_due = |former: &&FormerId| {
            !former.is_carried_over() && (former.sign.is_twin || self.replica.has_read_all_machines())
        };
        let Some(former) = self.writer.ids().former.iter().find(is_due).cloned() else { return Ok(false) };
        let in_folder =
            self.replica.machines().get(&former.id).map(|known| known.verified.clone()).unwrap_or_default();
        self.take_old_journals(&former, &in_folder)?;

        let now = self.published();
        let mut carrier = Carrier::new(&now.shared, self.machine_ids());
        if former.sign.is_twin || !in_folder.covers(&former.last_write) {
            now.view().each_live(&mut |path, record| {
                if former.must_carry(path, record, &in_folder) {
                    carrier.add_cell(path, record)?;
                }
                carrier.commit_if_full(|facts| self.commit_copies(facts))
            })?;
        }
        let (records, lost) = carrier.finish(|facts| self.commit_copies(facts))?;
        if former.sign.is_twin {
            let mut batch = Retirement::of_twins().batch(former.id);
            batch.ops.extend(SurvivorNote::write_all(self.replica.cached(), former.id, self.me())?);
            self.commit_own(batch)?;
        }
        self.writer.note_carried(former.id, Carried { records, left_behind: lost.len() as u64 })?;
        self.publish(News::Writes)?;
        Ok(true)
    }

    /// A user may have retired an id that this machine has left as a twin, on a machine that did not know that yet. That record
    /// replaces this machine's, and would have everyone wait for files that nobody publishes any more.
    fn retire_former_ids_again(&mut self) -> Result<bool> {
        let mut batch = Batch::new();
        for former in
            self.writer.ids().former.iter().filter(|former| former.sign.is_twin && former.is_carried_over())
        {
            if Retirement::of(&self.replica.view(), former.id)?
                .is_some_and(|retirement| !retirement.accept_loss)
            {
                batch.ops.extend(Retirement::of_twins().batch(former.id).ops);
            }
        }
        self.commit_if_any(batch)
    }

    /// Removes the journals and private copies of a former id, if all that it wrote has been carried over.
    pub fn remove_private_files_of(&mut self, id: MachineId) -> Result<()> {
        let carried = self.writer.ids().former(id).and_then(|former| former.carried);
        if carried.is_some_and(|carried| carried.left_behind == 0) {
            self.writer.remove_private_files_of(id)
        } else {
            Ok(())
        }
    }

    fn machine_ids(&self) -> Vec<MachineId> {
        self.replica.machines().keys().copied().collect()
    }

    /// Takes a former id's journals into the cache, which may have been lost since they were written.
    fn take_old_journals(&mut self, former: &FormerId, in_folder: &Position) -> Result<()> {
        for batch in Journal::batches_of(self.writer.setup(), former.id) {
            let (log, facts) = batch?;
            if former.must_carry_log(log.into(), in_folder) {
                self.replica.edit(|edit| edit.merge(log.into(), facts.iter()))?;
            }
        }
        Ok(())
    }

    /// Carries over the records that had to be left behind for want of their content, as far as that has come since.
    pub(super) fn carry_over_late_records(&mut self) -> Result<()> {
        if self.writer.sign().is_some() {
            return Ok(());
        }
        for former in self.writer.ids().former.to_vec() {
            let Some(before) = former.carried.filter(|carried| carried.left_behind > 0) else { continue };
            let more = self.carry_over_what_has_come(former.id)?;
            let after = Carried { records: before.records + more.records, ..more };
            if after != before {
                self.writer.note_carried(former.id, after)?;
                self.update_survey()?;
            }
        }
        Ok(())
    }

    fn carry_over_what_has_come(&mut self, former: MachineId) -> Result<Carried> {
        let me = self.me();
        let now = self.published();
        let objects = &now.shared.objects;
        let machines = self.machine_ids();
        let mut carrier = Carrier::new(&now.shared, machines.clone());
        let mut still_missing = 0;
        now.view().each_live(&mut |path, record| {
            let Some(blob) = record.kind.blob(&record.value) else { return Ok(()) };
            if record.origin.machine != former || objects.has_arrived(me, &blob) {
                return Ok(());
            }
            if machines.iter().any(|&holder| objects.has_arrived(holder, &blob)) {
                return carrier.add_cell(path, record);
            }
            still_missing += 1;
            Ok(())
        })?;
        let (records, lost) = carrier.finish(|facts| self.commit_copies(facts))?;
        Ok(Carried { records, left_behind: still_missing + lost.len() as u64 })
    }

    /// Writes a note for each entry of a twin that has been carried over but is gone here, and says whether there was one.
    fn disown_gone_entries(&mut self) -> Result<bool> {
        let owed = Disowned::owed(&self.replica.twins(), self.replica.cached(), &self.replica.view())?;
        let has_written = self.commit_if_any(Batch { ops: owed.ops, ..Batch::new() })?;
        self.replica.delete_rows(&owed.reminders)?;
        Ok(has_written)
    }

    /// Answers such notes, and says whether that took a write.
    fn answer_disowned(&mut self, orphans: &mut Vec<NodePath>) -> Result<bool> {
        let ids = self.writer.ids();
        if ids.former.is_empty() && self.replica.twins().is_empty() {
            return Ok(false);
        }
        let answer = Disowned::answer_all(self.replica.cached(), &self.replica.view(), ids)?;
        orphans.extend(answer.orphans);
        self.commit_if_any(Batch { ops: answer.ops, ..Batch::verbatim() })
    }

    fn commit_if_any(&mut self, batch: Batch) -> Result<bool> {
        if batch.ops.is_empty() {
            return Ok(false);
        }
        self.commit_own(batch)?;
        Ok(true)
    }
}
