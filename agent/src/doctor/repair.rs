//! Publishes again, as this machine's records, every live fact that it can find and the folder lacks.
//!
//! A record keeps its version, so publishing one that was not needed changes no answer.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{Day, Facts, Kind, LogId, LogPart, MachineId, NodePath};

use super::compare::{self, Side};
use super::{Diagnosis, salvage, unless_unreadable};
use crate::errand::report_step;
use crate::error::Result;
use crate::files::{self, Packing};
use crate::folder::{Folder, Litter, Role};
use crate::identity::Carrier;
use crate::problem::Problem;
use crate::store::{Published, Store};
use crate::tree::{Cell, Origin};
use crate::verify::Level;
use crate::writer::Journal;

/// What a repair does about this machine's damaged logs and large values that it cannot bring back.
#[derive(Clone, Copy, PartialEq)]
enum Loss {
    Report,
    Accept,
}

impl Store {
    /// Brings back all that a journal, the cache or a conflict copy here still holds and the folder lacks,
    /// and then reports as [`Store::doctor`] does. It deletes nothing.
    pub fn repair(&self) -> Result<Diagnosis> {
        self.repair_with(Loss::Report)
    }

    /// As [`repair`](Self::repair), and then gives up on the rest of this machine's damaged logs and large values,
    /// so that the store is complete again. Repair the other machines first: an entry or a large value that is given
    /// up can never come back.
    pub fn repair_accepting_loss(&self) -> Result<Diagnosis> {
        self.repair_with(Loss::Accept)
    }

    fn repair_with(&self, loss: Loss) -> Result<Diagnosis> {
        let _no_compaction = self.hold_compaction();
        let folder = &self.shared().folder;
        if folder.has_been_emptied() {
            if folder.is_encrypted() {
                folder.put_marker()?;
            }
            folder.create_own_dir()?;
        }
        if !self.shared().folder.is_present() {
            return self.doctor();
        }
        // Nothing may be published from a cache that is itself wrong. The comparison finds that, and has it rebuilt.
        self.with_published(|now| Ok(now.cached.0.check_again()?))?;
        self.catch_up()?;
        self.with_published(|now| compare::walk(now, &mut |_, _| Ok(())))?;
        let problems = self.verify(Level::Content, true)?.problems;
        let shared = self.shared();
        let mut done = Diagnosis::default();
        report_step("Publishing again what the folder lacks");
        // The objects come first, since records are published only with their content.
        let mended = Packing::new(self).repair();
        self.publish_salvaged(&shared.folder, &problems, &mut done)?;
        let damaged = self.damaged_logs()?;
        let healable = self.healable(&damaged, loss, &mut done)?;
        let orphans = self.publish_lacking(&damaged, &mut done)?;
        self.publish_cached_values(&mut done)?;
        done.renamed = self.rename_orphans(orphans)?;
        done.renamed.extend(self.rename_stranded()?);
        if !healable.is_empty() {
            self.seal()?;
        }
        for (day, logs) in &healable {
            self.replace_logs(*day, logs)?;
        }
        done.recovered += crate::git::repair(self)?;
        self.sync()?;
        // Mending objects needs this machine's logs. They may have just been healed, so a failure is tried again.
        // What is late or damaged is listed below.
        match unless_unreadable(mended.or_else(|_| Packing::new(self).repair())) {
            Ok(mended) => done.recovered += mended,
            Err(error) => done.lost.push(format!("the bytes of stored files were not mended: {error}")),
        }
        if loss == Loss::Accept {
            self.accept_lost_values(&mut done)?;
        }
        self.report_repair(&problems, done)
    }

    /// Adds to what a repair has `done` all that is still wrong. `problems` are those from before the repair.
    fn report_repair(&self, problems: &[Problem], mut done: Diagnosis) -> Result<Diagnosis> {
        let unreadable = self.with_published(|now| files::unreadable(now, problems))?;
        done.lost.extend(unreadable.iter().map(|(path, problem)| format!("{path:?}: {problem}")));
        done.findings = self.doctor()?.findings;
        for problem in self.damaged_files()? {
            done.lost.extend(self.describe_loss(&problem)?);
        }
        done.lost.sort();
        done.lost.dedup();
        Ok(done)
    }

    /// Publishes what is new in the journals, in conflict copies, and in the logs that have `problems`.
    fn publish_salvaged(&self, folder: &Folder, problems: &[Problem], done: &mut Diagnosis) -> Result<()> {
        let litter = Litter::find(folder);
        let suspect = litter.conflict_copies.iter().chain(problems.iter().map(|problem| &problem.file));
        let mut unread = Vec::new();
        let copies = salvage::logs_of(suspect.map(String::as_str)).into_iter().flat_map(|log| {
            salvage::versions_of(folder, &log, &mut unread).into_iter().map(move |facts| Ok((log, facts)))
        });
        // Among the journals may be those of an id whose `state.json` was given up.
        let setup = self.setup();
        let journaled =
            Journal::ids(&setup)?.into_iter().flat_map(|machine| Journal::batches_of(&setup, machine));
        self.publish_news(journaled.chain(copies), done)?;
        done.lost.extend(unread.iter().map(|problem| format!("{problem}, so nothing was taken from it")));
        Ok(())
    }

    fn carrier<'a>(&self, now: &'a Published) -> Carrier<'a> {
        Carrier::new(&now.shared, now.survey.machines.keys().copied().collect())
    }

    fn finish_carrying(&self, carrier: Carrier, me: MachineId, done: &mut Diagnosis) -> Result<()> {
        let (carried, lost) = carrier.finish(|facts| self.with_engine(|engine| engine.carry(me, facts)))?;
        done.recovered += carried;
        done.lost.extend(lost.iter().map(|(path, why)| format!("{path:?}: {why}")));
        Ok(())
    }

    /// Publishes those of the records that beat what the cache has.
    fn publish_news(
        &self,
        batches: impl Iterator<Item = Result<(LogId, Facts)>>,
        done: &mut Diagnosis,
    ) -> Result<()> {
        for found in batches {
            let (log, facts) = found?;
            let now = self.published();
            let view = now.view();
            let mut carrier = self.carrier(&now);
            for fact in facts.unbundled().iter() {
                let cell = Cell::of(&fact, log.into());
                let (spot, mut node) = view.locate(fact.payload.path)?;
                let is_beaten = node.register(cell.kind).as_ref().is_some_and(|winner| {
                    winner.rank_against(&cell, fact.payload.path).is_ge()
                        || (winner.version, &winner.value) == (cell.version, &cell.value)
                });
                if !is_beaten && !spot.makes_garbage(cell.kind, cell.version) {
                    carrier.add_fact(log.machine, &fact)?;
                }
            }
            self.finish_carrying(carrier, now.shared.folder.me(), done)?;
        }
        Ok(())
    }

    fn damaged_files(&self) -> Result<Vec<Problem>> {
        let problems = self.status()?.machines.into_iter().flat_map(|machine| machine.problems);
        Ok(problems.filter(|problem| problem.damaged).collect())
    }

    /// The logs that have a damaged file.
    fn damaged_logs(&self) -> Result<BTreeSet<LogId>> {
        self.catch_up()?;
        Ok(self.damaged_files()?.iter().filter_map(log_of).collect())
    }

    /// This machine's days whose damaged logs can all be replaced, with the numbers of those logs.
    fn healable(
        &self,
        damaged: &BTreeSet<LogId>,
        loss: Loss,
        done: &mut Diagnosis,
    ) -> Result<BTreeMap<Day, BTreeSet<u32>>> {
        let own: Vec<_> = damaged.iter().filter(|log| log.machine == self.shared().folder.me()).collect();
        let mut days = BTreeMap::new();
        for logs in own.chunk_by(|a, b| a.day == b.day) {
            let mut unread = Vec::new();
            for log in logs {
                if !self.with_published(|now| now.cached.has_taken(log))? {
                    unread.push(log);
                }
            }
            if unread.is_empty() || loss == Loss::Accept {
                for log in unread {
                    let file = log.file(LogPart::Records);
                    done.lost.push(format!("{file}: what no machine has repaired of it is given up"));
                }
                days.insert(logs[0].day, logs.iter().map(|log| log.number).collect());
            }
        }
        Ok(days)
    }

    /// Publishes the live records that only the cache or only the folder has, and returns the orphans.
    fn publish_lacking(&self, damaged: &BTreeSet<LogId>, done: &mut Diagnosis) -> Result<Vec<NodePath>> {
        let now = self.published();
        let damaged: BTreeSet<Origin> = damaged.iter().map(|&log| log.into()).collect();
        let is_given_up =
            |machine| now.survey.machines.get(&machine).is_some_and(|known| known.is_given_up());
        let me = now.shared.folder.me();
        let mut carrier = self.carrier(&now);
        let mut orphans = Vec::new();
        compare::walk(&now, &mut |path, side| {
            match side {
                Side::Orphan => orphans.push(path.to_path()),
                Side::Both(cell) if !damaged.contains(&cell.origin) => {}
                // An entry that this machine has created stays in its birth day, in the next revision of the damaged log.
                Side::Both(cell) | Side::OnlyCache(cell)
                    if cell.kind == Kind::Entry
                        && path.entry_name().is_some_and(|name| name.creator() == me.creator())
                        && cell.origin.machine == me
                        && damaged.contains(&cell.origin) => {}
                // The next pass reads the record, unless its machine has been given up.
                Side::OnlyFolder(cell) if !is_given_up(cell.origin.machine) => {}
                Side::Both(cell) | Side::OnlyCache(cell) | Side::OnlyFolder(cell) => {
                    carrier.add_cell(path, cell)?
                }
            }
            carrier.commit_if_full(|facts| self.with_engine(|engine| engine.carry(me, facts)))
        })?;
        self.finish_carrying(carrier, me, done)?;
        Ok(orphans)
    }

    /// Logs again each live large value of another machine whose text only this machine's cache has.
    fn publish_cached_values(&self, done: &mut Diagnosis) -> Result<()> {
        let now = self.published();
        let me = now.shared.folder.me();
        let objects = &now.shared.objects;
        let mut carrier = self.carrier(&now);
        for path in now.cached.large_paths() {
            let path = path?;
            let Some((cell, blob)) = now.cached.large_at(path)? else { continue };
            let writer = cell.origin.machine;
            if writer != me
                && !objects.is_on_demand(writer)
                && objects.private_text(&blob).is_some()
                && objects.read(writer, &blob).is_err()
            {
                carrier.add_cell(path, &cell)?;
                carrier.commit_if_full(|facts| self.with_engine(|engine| engine.carry(me, facts)))?;
            }
        }
        self.finish_carrying(carrier, me, done)
    }

    /// What is lost with a file that is still damaged, unless all that it held is in the cache.
    fn describe_loss(&self, problem: &Problem) -> Result<Option<String>> {
        let is_lost = match Role::of(&problem.file) {
            Role::Log(log, _) => !self.with_published(|now| now.cached.has_taken(&log))?,
            role => role.is_in_object_store() || role == Role::Repository,
        };
        let loss = format!(
            "{}: it is {}, and this machine has no other copy of what it held",
            problem.file, problem.reason
        );
        Ok(is_lost.then_some(loss))
    }
}

fn log_of(problem: &Problem) -> Option<LogId> {
    match Role::of(&problem.file) {
        Role::Log(log, _) => Some(log),
        _ => None,
    }
}
