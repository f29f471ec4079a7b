//! Accounts for each file in one machine's directory.
//!
//! It starts from a list of all those files. Whatever the index tree, the open days or a repository names is *claimed* from
//! that list. What is left of Leaflog's files at the end has been replaced, and waits to be deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use leaflog_format::encryption::names::{keys_dir, member_file};
use leaflog_format::index::{LogEntry, Part};
use leaflog_format::objects::names as object_names;
use leaflog_format::{BlobRef, LogId, LogRead, MachineId, NodePath, names};

use super::tally::{Class, Owner, Tally};
use crate::cached::garbage::weight;
use crate::compaction::{Judge, Verdict};
use crate::errand;
use crate::error::Result;
use crate::folder::{LOG_PARTS, Role, TopFile, Visit, Visitor, walk};
use crate::git;
use crate::objects::Measurer;
use crate::problem::Problem;
use crate::store::Published;

/// A record may give an epoch any number. The logs of epochs before so many count as waiting, under no repository.
const RECENT_EPOCHS: usize = 1000;

/// A record that names content in the object store.
struct Reference {
    path: NodePath,
    is_file: bool,
    blob: BlobRef,
    class: Class,
}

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
        for log in logs.iter().filter(|log| log.end.records > 0) {
            let of_index = take_part(&mut index_bytes, &mut records, log.end.records.into());
            self.log(log.id, of_index, folder.sealed_log(log).map(|read| (log.clone(), read)))?;
        }
        self.tally.add_without_path(machine, Class::Live, index_bytes);
        Ok(true)
    }
}

/// Takes from `bytes` the part that falls to `weight`, out of all `weights` that are left. The parts add up exactly.
fn take_part(bytes: &mut u64, weights: &mut u64, weight: u64) -> u64 {
    let part = (u128::from(*bytes) * u128::from(weight) / u128::from(*weights).max(1)) as u64;
    *bytes -= part;
    *weights -= weight;
    part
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
        let mut open: Vec<_> = self.unclaimed.keys().filter_map(open_log).collect();
        open.dedup();
        open.into_iter().try_for_each(|log| self.log(log, 0, folder.open_log_so_far(log)))
    }

    /// Shares out among its records the bytes of a log's files, and those that it takes of its day's index.
    fn log(&mut self, id: LogId, of_index: u64, read: Result<(LogEntry, LogRead), Problem>) -> Result<()> {
        errand::check()?;
        let mut bytes = of_index + LOG_PARTS.into_iter().map(|part| self.claim(&id.file(part))).sum::<u64>();
        let runs = match self.if_readable(read) {
            Some((log, read)) => self.weigh(&log, &read)?,
            None => Vec::new(),
        };
        let mut weights = runs.iter().map(|(.., weight)| weight).sum();
        for (owner, class, weight) in runs {
            let part = take_part(&mut bytes, &mut weights, weight);
            if let Some(owner) = owner {
                self.tally.add(self.machine, owner, class, part);
            }
        }
        self.tally.add_without_path(self.machine, Class::Live, bytes);
        Ok(())
    }

    /// The weight of each run of records that have one owner and one class. It notes the content that they name.
    fn weigh(&mut self, log: &LogEntry, read: &LogRead) -> Result<Vec<(Option<Owner>, Class, u64)>> {
        let mut runs: Vec<(Option<Owner>, Class, u64)> = Vec::new();
        Judge::new(self.now, log).sift(read, |path, record, verdict| {
            let class = match verdict {
                Verdict::Live | Verdict::Stays if self.is_inherited => Class::Waiting,
                Verdict::Live | Verdict::Stays => Class::Live,
                Verdict::Garbage(_) => Class::History,
                Verdict::Copied(_) => Class::Waiting,
            };
            let owner = self.tally.owner_of(path);
            let is_collected =
                record.stored_hash.is_some_and(|hash| log.collected.binary_search(&hash).is_ok());
            if let Some(blob) = record.kind.blob(&record.value).filter(|_| owner.is_some() && !is_collected) {
                let is_file = record.kind.is_file() && !path.is_reserved();
                self.references.push(Reference { path: path.to_path(), is_file, blob, class });
            }
            match runs.last_mut() {
                Some(run) if run.0 == owner && run.1 == class => run.2 += weight(path, record),
                _ => runs.push((owner, class, weight(path, record))),
            }
            false
        })?;
        self.now.cached.0.release();
        Ok(runs)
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
                    self.tally.add(machine, owner, class, bytes);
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
