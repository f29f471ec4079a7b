//! One pass over the folder. The replica reads, and the engine acts on what it has found.

use leaflog_format::{MachineId, NodePath, Position};

use super::{Engine, Survey};
use crate::error::Result;
use crate::identity::Sign;
use crate::replica::{CheckedBytes, Flaw, OwnFilesExpected, Reading, WantedValue};

/// What a pass has found.
pub(crate) struct Pass {
    /// Whether anything has changed.
    pub has_news: bool,
    /// Whether another pass would get further.
    pub is_unfinished: bool,
    /// Entries that need new names before a twin's word on which entries are gone can be believed.
    pub orphans: Vec<NodePath>,
    /// Large values that the next pass needs, in order.
    pub to_fetch: Vec<WantedValue>,
}

impl Engine {
    pub fn pass(&mut self, mut reading: Reading) -> Result<Pass> {
        let before = self.survey.clone();
        let edits_before = self.replica.edits();
        self.take_new_id_if_needed()?;
        let has_new_keys = self.shared().folder.learn_keys()?;
        // Either way of failing shows in the status as a folder that is absent.
        self.has_folder = self.shared().folder.is_present() || self.writer.may_publish().is_ok();
        if self.has_folder {
            self.heed_doubts()?;
            let outcome = self.read_durably(&mut reading, Self::read_all_machines);
            self.is_behind = outcome.is_err();
            if let Err(error) = outcome {
                return self.update_survey().and(Err(error));
            }
        } else {
            self.writer.note_missing_folder();
        }
        let given_up = self.machines_given_up();
        self.update_survey()?;
        if let Err(error) =
            self.read_durably(&mut reading, |engine, _| engine.replica.apply_lists(engine.writer.ids()))
        {
            self.is_behind = true;
            return self.update_survey().and(Err(error));
        }
        // This comes before the twins' tasks, which may have to copy records of the newer format.
        let has_moved = self.attempt("move to the store's new format", Self::follow_upgrade)?;
        let is_unfinished = reading.is_over_budget()
            || self.follow_up_on_twins(&mut reading.orphans)?
            // What has been passed over depends on who is given up, which only the records just read have told.
            || given_up != self.machines_given_up()
            || self.has_folder && !self.replica.has_heeded_successions();

        let machines_differ = before.machines != self.survey.machines;
        if machines_differ && saves_differently(&before, &self.survey) {
            self.replica.mark_unsaved();
        }
        let has_news = machines_differ
            || has_moved
            || has_new_keys
            || (before.complete, before.has_whole_tree) != (self.survey.complete, self.survey.has_whole_tree)
            || edits_before != self.replica.edits();
        Ok(Pass { has_news, is_unfinished, orphans: reading.orphans, to_fetch: reading.to_fetch })
    }

    /// For each machine, whether it is given up and how much of its files is not read.
    fn machines_given_up(&self) -> Vec<(MachineId, bool, Position)> {
        let departed =
            self.replica.machines().iter().filter(|(_, it)| it.is_given_up() || it.estate.is_settled());
        departed.map(|(&id, known)| (id, known.is_given_up(), known.estate.unread())).collect()
    }

    /// Reads this machine's own files, and nobody else's.
    pub(super) fn read_own_tree(&mut self) -> Result<()> {
        self.read_own_tree_within(&mut Reading::unlimited())
    }

    pub(super) fn read_own_tree_within(&mut self, reading: &mut Reading) -> Result<()> {
        self.read_durably(reading, Self::read_own_files)?;
        self.update_survey()
    }

    /// What `read` takes into the cache is made durable there, or else undone.
    fn read_durably(
        &mut self,
        reading: &mut Reading,
        read: fn(&mut Self, &mut Reading) -> Result<()>,
    ) -> Result<()> {
        let before = self.replica.savepoint();
        let outcome = read(self, reading);
        self.replica.keep_or_undo(before, reading, outcome)
    }

    fn read_all_machines(&mut self, reading: &mut Reading) -> Result<()> {
        self.replica.follow_files_setting()?;
        let listed = self.shared().folder.machines();
        let acquaintances = self.replica.acquaintances();
        let others = self.replica.read_top_files(listed.as_deref().unwrap_or_default());
        let former_ids = self.writer.ids().former.iter().map(|former| former.id);
        let own_ids: Vec<_> = former_ids.chain([self.me()]).collect();
        // An encrypted store has an id, so it cannot be merged with another.
        if !self.shared().folder.is_encrypted() {
            self.replica.note_strangers(&acquaintances, self.writer.head(), &own_ids);
        }
        self.writer.set_neighbours(others.iter().copied());
        if let Some(witness) = self.replica.witness_of_twin(&self.writer.written().position()) {
            self.writer.meet_twin(Sign::foreign_receipt(&witness));
        }
        // The status says why writes are queued if this fails, and the other machines must still be read.
        let _ = self.writer.deliver();
        if self.writer.sign().is_some() {
            return Ok(());
        }
        self.read_own_files(reading)?;
        self.replica.read_others(others, listed.err(), self.writer.ids(), reading)
    }

    /// Reads this machine's own files, and has the writer publish again those that are missing or wrong. An index that
    /// is back may lead to more flaws beneath it, so this goes on until nothing more can be mended.
    fn read_own_files(&mut self, reading: &mut Reading) -> Result<()> {
        let mut tried = Vec::new();
        loop {
            let expected = OwnFilesExpected {
                head: self.writer.head().clone(),
                root: self.writer.root(),
                position: self.writer.written().announced(),
                logs_in_doubt: self.writer.logs_in_doubt(),
            };
            self.replica.read_own(expected, self.writer.ids(), reading)?;
            let mut has_mended_any = false;
            for flaw in std::mem::take(&mut reading.flaws) {
                if !tried.contains(&flaw) {
                    // If this fails, the status goes on naming the file.
                    has_mended_any |= self.mend(&flaw).is_ok();
                    tried.push(flaw);
                }
            }
            if !has_mended_any {
                return Ok(());
            }
        }
    }

    fn mend(&mut self, flaw: &Flaw) -> Result<()> {
        match flaw {
            Flaw::Table { name, hash } => self.writer.republish_file(name, *hash),
            Flaw::DayIndex(part) => {
                let name = part.period.index_file(self.me());
                self.writer
                    .republish_file(&name, part.index.hash)
                    .or_else(|_| self.writer.rebuild_index(part))
            }
            Flaw::Log(log) => self.writer.republish_sealed_log(log),
        }
    }

    /// Takes in the result of a check of the bytes that records name, and says whether any of it is news.
    pub fn note_checked_bytes(&mut self, checked: &CheckedBytes) -> Result<bool> {
        let is_news = self.replica.note_checked_bytes(checked)?;
        self.update_survey()?;
        Ok(is_news)
    }
}

/// Whether two surveys differ in anything that a checkpoint of the cache saves.
fn saves_differently(before: &Survey, after: &Survey) -> bool {
    !before.machines.keys().eq(after.machines.keys())
        || before.machines.values().zip(after.machines.values()).any(|(old, new)| old.saves_differently(new))
}
