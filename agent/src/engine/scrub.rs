//! Looks over all of this machine's own files in the folder, for any that a sync tool or a user has changed.

use leaflog_format::{LogId, Period};

use super::Engine;
use crate::cached::keys::Space;
use crate::error::{Error, ErrorKind, Result};
use crate::folder::Role;
use crate::writer::NewDay;

impl Engine {
    /// Publishes again what has changed of the open day, and distrusts each sealed file that has changed. It says whether
    /// a pass should follow, to mend those or to leave a twin.
    pub fn scrub(&mut self) -> Result<bool> {
        if !self.shared().folder.is_present() {
            return Ok(false);
        }
        self.shared().folder.look_over_key_files()?;
        self.look_over_recent_writes()?;
        self.replica.tidy_large_values()?;
        self.carry_over_late_records()?;
        let changed = self.shared().folder.changed_own_files()?;
        if changed.is_empty() && !self.rebuild_merged_tables()? {
            self.shared()
                .setbacks
                .note_tidying("delete old logs that have come back", self.remove_returned_logs())?;
        }
        self.distrust(changed.iter().map(String::as_str))?;
        Ok(!changed.is_empty() || self.writer.sign().is_some())
    }

    /// Fails unless every one of this machine's own files is as it was verified. Compaction starts with this.
    pub fn must_be_undamaged(&mut self) -> Result<()> {
        self.take_new_id_if_needed()?;
        self.writer.deliver()?;
        self.scrub()?;
        self.read_own_tree()?;
        let own = &self.replica.machines()[&self.me()];
        match own.problems.first() {
            Some(problem) => Err(Error::from(problem.clone()).within("nothing is compacted")),
            None if own.has_all_records() => Ok(()),
            None => Err(Error::new(
                ErrorKind::Pending,
                "nothing is compacted until all of this machine's own logs are read",
            )),
        }
    }

    /// Looks at the open logs, and at the large values of each day whose journal is kept.
    fn look_over_recent_writes(&mut self) -> Result<()> {
        let mut large_values = Vec::new();
        for day in self.writer.journaled_days() {
            for value in self.replica.cached().own_large(&Space::Blob.of_day(self.me(), day)) {
                large_values.push(value?.blob);
            }
        }
        self.writer.look_over(&large_values);
        self.shared().objects.forget_published_except(&large_values)
    }

    /// Replaces each merged table that the last pass found to be wrong, and says whether there was one.
    fn rebuild_merged_tables(&mut self) -> Result<bool> {
        let me = self.me();
        let Some(own) = self.replica.machines().get(&me) else { return Ok(false) };
        let mut broken = Vec::new();
        for problem in &own.problems {
            match Role::of(&problem.file) {
                Role::MergedTable(period) if problem.damaged => broken.push(period),
                // A table is built from the days' indexes, so it waits until nothing else is wrong.
                _ => return Ok(false),
            }
        }
        for &period in &broken {
            let days = self.replica.cached().days_of(me).collect::<Result<Vec<_>>>()?;
            let Some((day, _)) = days.into_iter().find(|(day, _)| period.contains(*day)) else { continue };
            let unchanged = NewDay::of(self.writer.sealed_part(day)?, Vec::new());
            self.add_day(NewDay { broken_merged: Some(period), ..unchanged })?;
            self.publish_root()?;
        }
        Ok(!broken.is_empty())
    }

    /// Deletes old revisions of logs that a sync tool has brought back, with the deleted values in them.
    fn remove_returned_logs(&self) -> Result<()> {
        if !self.are_own_files_whole() {
            return Ok(());
        }
        let me = self.me();
        let folder = &self.shared().folder;
        for row in self.replica.cached().days_of(me) {
            let (day, taken) = row?;
            let is_rewritten = !taken.forked && taken.logs.values().any(|log| log.revision > 1);
            if !is_rewritten {
                continue;
            }
            // What cannot be listed costs only space, until the next look.
            let names = folder.list(&Period::Day(day).dir(me)).unwrap_or_default();
            for (log, part) in names.iter().filter_map(|name| LogId::parse(me, day, name)) {
                let is_replaced =
                    taken.logs.get(&log.number).is_some_and(|latest| latest.revision > log.revision);
                if is_replaced && !self.writer.keeps_replaced_file(&log.file(part)) {
                    folder.remove(&log.file(part))?;
                }
            }
        }
        Ok(())
    }
}
