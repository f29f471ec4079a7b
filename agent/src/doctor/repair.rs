//! Publishes again, as this machine's records, every live fact that it can find and the folder lacks.
//!
//! A record keeps its version, so publishing one that was not needed changes no answer.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{Day, Facts, Kind, LogId, LogPart, MachineId, NodePath};

use super::compare::{self, Held};
use super::{Diagnosis, salvage};
use crate::error::{ErrorKind, Result};
use crate::files::{self, Packing};
use crate::folder::{Litter, Role};
use crate::identity::Carrier;
use crate::problem::Problem;
use crate::store::{Published, Store};
use crate::tree::{Cell, Origin};
use crate::verify::Level;
use crate::writer::Journal;

impl Store {
    /// Brings back all that a journal, the cache or a conflict copy here still holds and the folder lacks,
    /// and then reports as [`Store::doctor`] does. It deletes nothing.
    pub fn repair(&self) -> Result<Diagnosis> {
        self.repair_with(false)
    }

    /// As [`repair`](Self::repair), and then gives up on the rest of this machine's damaged logs and large values,
    /// so that the store is complete again. Repair the other machines first: an entry or a large value that is given
    /// up can never come back.
    pub fn repair_accepting_loss(&self) -> Result<Diagnosis> {
        self.repair_with(true)
    }

    fn repair_with(&self, accept_loss: bool) -> Result<Diagnosis> {
        let _no_compaction = self.hold_compaction();
        let folder = &self.shared().folder;
        if folder.has_been_emptied() {
            folder.create_own_dir()?;
        }
        if !self.shared().folder.is_present() {
            return self.doctor();
        }
        self.catch_up()?;
        let problems = self.verify(Level::Content, true)?.problems;
        let (shared, mut done) = (self.shared(), Diagnosis::default());
        // Objects first, since records are published only with their content.
        let objects = Packing::new(self).repair();

        let litter = Litter::find(&shared.folder);
        let suspect = litter.conflict_copies.iter().chain(problems.iter().map(|problem| &problem.file));
        let mut unread = Vec::new();
        let copies = salvage::logs_of(suspect.map(String::as_str)).into_iter().flat_map(|log| {
            salvage::versions_of(&shared.folder, &log, &mut unread)
                .into_iter()
                .map(move |facts| Ok((log, facts)))
        });
        // Among the journals may be those of an id whose `state.json` was given up.
        let setup = self.setup();
        let journaled =
            Journal::ids(&setup)?.into_iter().flat_map(|machine| Journal::batches_of(&setup, machine));
        self.publish_news(journaled.chain(copies), &mut done)?;
        done.lost.extend(unread.iter().map(|problem| format!("{problem}, so nothing was taken from it")));

        let damaged = self.damaged_logs()?;
        let healable = self.healable(&damaged, accept_loss, &mut done)?;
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
        // It needs this machine's logs, which may have just been healed. What it cannot mend is listed below.
        match objects.or_else(|_| Packing::new(self).repair()) {
            Ok(mended) => done.recovered += mended,
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Pending) => {}
            Err(error) => done.lost.push(format!("the bytes of stored files were not mended: {error}")),
        }
        if accept_loss {
            self.accept_lost_values(&mut done)?;
        }
        let unreadable = self.with_published(|now| files::unreadable(now, &problems))?;
        done.lost.extend(unreadable.iter().map(|(path, problem)| format!("{path:?}: {problem}")));
        let findings = self.doctor()?.findings;
        let left = self.status()?.machines.into_iter().flat_map(|machine| machine.problems);
        done.lost.extend(
            left.filter(|problem| problem.damaged)
                .map(|problem| self.describe_loss(&problem))
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .flatten(),
        );
        done.lost.sort();
        done.lost.dedup();
        Ok(Diagnosis { findings, ..done })
    }

    pub(super) fn carrier<'a>(&self, now: &'a Published) -> Carrier<'a> {
        Carrier::new(&now.shared, now.survey.machines.keys().copied().collect())
    }

    pub(super) fn finish_carrying(
        &self,
        carrier: Carrier,
        me: MachineId,
        done: &mut Diagnosis,
    ) -> Result<()> {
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
            let ((log, facts), now) = (found?, self.published());
            let (view, mut carrier) = (now.view(), self.carrier(&now));
            for fact in facts.iter() {
                let (cell, (spot, mut node)) = (Cell::of(&fact, log.into()), view.locate(fact.payload.path)?);
                let is_beaten = node.register(cell.kind).as_ref().is_some_and(|winner| {
                    winner.rank() >= cell.rank()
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

    /// The logs that have a damaged file.
    fn damaged_logs(&self) -> Result<BTreeSet<LogId>> {
        self.catch_up()?;
        let problems = self.status()?.machines.into_iter().flat_map(|machine| machine.problems);
        Ok(problems.filter(|problem| problem.damaged).filter_map(|problem| log_of(&problem)).collect())
    }

    /// This machine's days whose damaged logs can all be replaced, with the numbers of those logs.
    fn healable(
        &self,
        damaged: &BTreeSet<LogId>,
        accept_loss: bool,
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
            if unread.is_empty() || accept_loss {
                let given_up = |log: &&&LogId| {
                    format!("{}: what no machine has repaired of it is given up", log.file(LogPart::Records))
                };
                done.lost.extend(unread.iter().map(given_up));
                days.insert(logs[0].day, logs.iter().map(|log| log.number).collect());
            }
        }
        Ok(days)
    }

    /// Publishes the live records that only the cache or only the folder has, and returns the orphans.
    fn publish_lacking(&self, damaged: &BTreeSet<LogId>, done: &mut Diagnosis) -> Result<Vec<NodePath>> {
        let (now, damaged): (_, BTreeSet<Origin>) =
            (self.published(), damaged.iter().map(|&log| log.into()).collect());
        let (me, mut carrier, mut orphans) = (now.shared.folder.me(), self.carrier(&now), Vec::new());
        compare::walk(&now, &mut |path, held| {
            match held {
                Held::Orphan => orphans.push(path.to_path()),
                Held::Both(cell) if !damaged.contains(&cell.origin) => {}
                // It stays in its birth day, in the log's next revision.
                Held::Both(cell) | Held::OnlyCache(cell)
                    if cell.kind == Kind::Entry
                        && cell.origin.machine == me
                        && damaged.contains(&cell.origin) => {}
                // The next pass reads it, unless that machine is no longer read to its end.
                Held::OnlyFolder(cell)
                    if !now
                        .survey
                        .machines
                        .get(&cell.origin.machine)
                        .is_some_and(|known| known.is_given_up()) => {}
                Held::Both(cell) | Held::OnlyCache(cell) | Held::OnlyFolder(cell) => {
                    carrier.add_cell(path, cell)?
                }
            }
            carrier.commit_if_full(|facts| self.with_engine(|engine| engine.carry(me, facts)))
        })?;
        self.finish_carrying(carrier, me, done).map(|()| orphans)
    }

    /// What is lost with a file that is still damaged, unless all that it held is in the cache.
    fn describe_loss(&self, problem: &Problem) -> Result<Option<String>> {
        let is_safe =
            log_of(problem).map(|log| self.with_published(|now| now.cached.has_taken(&log))).transpose()?;
        let role = Role::of(&problem.file);
        let holds_data = is_safe.is_some() || role.is_in_object_store() || role == Role::Repository;
        let loss = format!(
            "{}: it is {}, and this machine has no other copy of what it held",
            problem.file, problem.reason
        );
        Ok((holds_data && is_safe != Some(true)).then_some(loss))
    }
}

fn log_of(problem: &Problem) -> Option<LogId> {
    match Role::of(&problem.file) {
        Role::Log(log, _) => Some(log),
        _ => None,
    }
}
