//! Accounts for each file in one machine's directory.
//!
//! It starts from a list of all those files. Whatever the index tree, the open days or a repository names is *claimed* from
//! that list. What is left of Leaflog's files at the end has been replaced, and waits to be deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use leaflog_format::encryption::names::{keys_dir, member_file};
use leaflog_format::index::{LogEntry, Part};
use leaflog_format::objects::names as object_names;
use leaflog_format::{LogId, LogPart, LogRead, MachineId, RECORD_BYTES, names};

use super::scale::{Reference, Scale, Weighed, take_part};
use super::tally::{Class, Tally};
use crate::errand;
use crate::error::Result;
use crate::folder::{LOG_PARTS, Role, TopFile, Visit, Visitor, walk};
use crate::git;
use crate::objects::Measurer;
use crate::parallel::shared_out;
use crate::problem::Problem;
use crate::store::Published;

/// A record may give an epoch any number. The logs of epochs before so many count as waiting, under no repository.
const RECENT_EPOCHS: usize = 1000;
/// So many logs are weighed side by side.
const LOGS_AT_ONCE: usize = 8;

struct Accounting<'a, 't> {
    now: &'a Published,
    machine: MachineId,
    tally: &'a mut Tally<'t>,
    /// The length of each file that has not been claimed.
    unclaimed: BTreeMap<String, u64>,
    references: Vec<Reference>,
    /// Whether an heir has copied its live records, so that its own wait only to be forgotten.
    is_inherited: bool,
}

pub(super) fn measure(now: &Published, machine: MachineId, tally: &mut Tally) -> Result<()> {
    let unclaimed = now.shared.folder.sizes(&names::machine_dir(machine))?;
    let is_inherited =
        now.survey.machines.get(&machine).is_some_and(|known| known.estate.excuses(&known.announced));
    let mut accounting = Accounting { now, machine, tally, unclaimed, references: Vec::new(), is_inherited };
    accounting.logs_and_indexes()?;
    accounting.objects()?;
    if accounting.tally.is_of_root() {
        accounting.repositories()?;
        accounting.rest();
    }
    Ok(())
}

impl Visitor for Accounting<'_, '_> {
    fn branch(&mut self, machine: MachineId, part: &Part) -> Result<Visit> {
        self.claim_as_live(&part.period.index_file(machine));
        let Some(branch) = self.if_readable(self.now.shared.folder.branch(machine, part)) else {
            return Ok(Visit::Gap);
        };
        if let Some(merged) = &branch.merged {
            self.claim_as_live(&self.now.shared.folder.merged_file(part.period, machine, merged.file.hash));
        }
        Ok(Visit::Enter(Arc::new(branch)))
    }

    fn day(&mut self, machine: MachineId, part: &Part) -> Result<bool> {
        let folder = &self.now.shared.folder;
        let mut index_bytes = self.claim(&part.period.index_file(machine));
        let index = self.if_readable(folder.day_index(machine, part));
        let logs = index.map(|index| index.meta.logs).unwrap_or_default();
        let mut records: u64 = logs.iter().map(|log| u64::from(log.end.records)).sum();
        let logs: BTreeMap<_, _> =
            logs.into_iter().filter(|log| log.end.records > 0).map(|log| (log.id, log)).collect();
        let of_index =
            |log: &LogEntry| (log.id, take_part(&mut index_bytes, &mut records, log.end.records.into()));
        let shares: Vec<_> = logs.values().map(of_index).collect();
        self.logs(&shares, |id| folder.sealed_log(&logs[&id]).map(|read| (logs[&id].clone(), read)))?;
        self.tally.add_without_path(machine, Class::Live, index_bytes);
        Ok(true)
    }
}

impl Accounting<'_, '_> {
    fn claim(&mut self, name: &str) -> u64 {
        self.unclaimed.remove(name).unwrap_or(0)
    }

    fn claim_as_live(&mut self, name: &str) {
        let bytes = self.claim(name);
        self.tally.add_without_path(self.machine, Class::Live, bytes);
    }

    /// Claims each file beneath `dir` for which `is_meant` holds, and returns the sum of their lengths.
    fn claim_beneath(&mut self, dir: &str, is_meant: impl Fn(&str) -> bool) -> u64 {
        // The byte after `/` is `0`.
        let beneath = format!("{dir}/")..format!("{dir}0");
        let names: Vec<_> = self
            .unclaimed
            .range(beneath)
            .map(|(name, _)| name)
            .filter(|name| is_meant(name))
            .cloned()
            .collect();
        names.iter().map(|name| self.claim(name)).sum()
    }

    fn if_readable<T>(&mut self, read: Result<T, Problem>) -> Option<T> {
        self.tally.is_complete &= read.is_ok() || self.is_inherited;
        read.ok()
    }

    fn logs_and_indexes(&mut self) -> Result<()> {
        let Self { now, machine, .. } = *self;
        let folder = &now.shared.folder;
        let has_root = self.unclaimed.contains_key(&TopFile::Root.file(machine));
        TopFile::ALL.into_iter().for_each(|top| self.claim_as_live(&top.file(machine)));
        if folder.is_encrypted() {
            self.claim_as_live(&member_file(machine));
            let of_keys = self.claim_beneath(&keys_dir(machine), |_| true);
            self.tally.add_without_path(machine, Class::Live, of_keys);
        }
        let root = has_root.then(|| self.if_readable(folder.root_index(machine))).flatten();
        if let Some((root, _)) = &root {
            walk(&root.years, self)?;
        }
        let sealed = root.map(|(root, _)| root.sealed);
        let open_log = |name: &String| match Role::of(name) {
            Role::Log(log, _) if Some(log.day) > sealed && log.revision == 1 => Some(log),
            _ => None,
        };
        let mut open: Vec<_> = self.unclaimed.keys().filter_map(open_log).map(|log| (log, 0)).collect();
        open.dedup();
        self.logs(&open, |log| folder.open_log_so_far(log))
    }

    /// Shares out among their records the bytes of these logs' files, and those that each takes of its day's index.
    fn logs(
        &mut self,
        logs: &[(LogId, u64)],
        read: impl Fn(LogId) -> Result<(LogEntry, LogRead), Problem> + Sync,
    ) -> Result<()> {
        for logs in logs.chunks(LOGS_AT_ONCE) {
            errand::check()?;
            let lengths = logs.iter().filter_map(|(id, _)| self.unclaimed.get(&id.file(LogPart::Records)));
            let records = lengths.sum::<u64>() as usize / RECORD_BYTES;
            let mut claim =
                |id: LogId| LOG_PARTS.into_iter().map(|part| self.claim(&id.file(part))).sum::<u64>();
            let logs: Vec<_> = logs.iter().map(|&(id, of_index)| (id, of_index + claim(id))).collect();
            let scale = Scale { now: self.now, tally: self.tally, is_inherited: self.is_inherited };
            let weighed = shared_out(records, &logs, |&(id, bytes)| {
                read(id).map(|(log, read)| scale.weigh(&log, &read, bytes))
            });
            for ((_, bytes), weighed) in logs.into_iter().zip(weighed) {
                match self.if_readable(weighed).transpose()? {
                    Some(Weighed { tally, references }) => {
                        self.tally.add_log(tally);
                        self.references.extend(references);
                    }
                    None => self.tally.add_without_path(self.machine, Class::Live, bytes),
                }
            }
        }
        Ok(())
    }

    fn objects(&mut self) -> Result<()> {
        let Self { now, machine, .. } = *self;
        let dir = object_names::root(machine);
        let is_content = |name: &str| matches!(Role::of(name), Role::Pack(_) | Role::LooseObject(_));
        let mut unreferenced = self.claim_beneath(&dir, is_content);
        if now.shared.objects.is_on_demand(machine) {
            // Measuring would read them. Whatever is on this disk counts as live, under no key.
            self.tally.add_without_path(machine, Class::Live, std::mem::take(&mut unreferenced));
        } else if !self.references.is_empty() {
            let of_encryption = now.shared.objects.bytes_for_encryption(machine).min(unreferenced);
            unreferenced -= of_encryption;
            let class = if self.is_inherited { Class::Waiting } else { Class::Live };
            self.tally.add_without_path(machine, class, of_encryption);
            let mut measurer = Measurer::new(&now.shared.objects, machine);
            // A chunk is live if any live record needs it, so those come first.
            self.references.sort_by_key(|reference| reference.class != Class::Live);
            for Reference { path, is_file, blob, class } in std::mem::take(&mut self.references) {
                errand::check()?;
                let bytes = measurer.measure(&blob).min(unreferenced);
                unreferenced -= bytes;
                if let Some(owner) = self.tally.owner_of(path.as_ref()) {
                    self.tally.add(machine, owner.into_owned(), class, bytes);
                }
                if is_file {
                    self.tally.files.entry(path).or_default().add(class, bytes);
                }
            }
        }
        self.tally.add_without_path(machine, Class::Waiting, unreferenced);
        self.claim_as_live(&object_names::current(machine));
        let of_generations = self.claim_beneath(&dir, |name| Role::of(name) == Role::Generation);
        self.tally.add_without_path(machine, Class::Live, of_generations);
        Ok(())
    }

    /// The logs of a repository's latest epoch are live. Those of earlier epochs wait for the other machines to move on.
    fn repositories(&mut self) -> Result<()> {
        for name in git::repository_names(self.now)? {
            let latest = git::latest_epoch(self.now, &name)?;
            for epoch in (0..=latest).rev().take(RECENT_EPOCHS) {
                let class = if epoch == latest && !self.is_inherited { Class::Live } else { Class::Waiting };
                let bytes = self.claim_beneath(
                    &self.now.shared.folder.repository_dir(self.machine, &name, epoch),
                    |_| true,
                );
                if bytes > 0 {
                    self.tally.add_without_path(self.machine, class, bytes);
                    self.tally.repositories.entry(name.clone()).or_default().add(class, bytes);
                }
            }
        }
        Ok(())
    }

    fn rest(&mut self) {
        for (name, bytes) in std::mem::take(&mut self.unclaimed) {
            match Role::of(&name) {
                Role::Other | Role::ObjectStore => self.tally.add_other(&name, bytes),
                _ => self.tally.add_without_path(self.machine, Class::Waiting, bytes),
            }
        }
    }
}
