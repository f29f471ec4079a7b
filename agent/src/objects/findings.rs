//! The bad files that a closer look has found, kept in `state` so that the status shows them until they
//! are right again or no longer needed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use leaflog_format::objects::{Meta, names};
use leaflog_format::{MachineId, Sha256};
use serde::{Deserialize, Serialize};

use super::Objects;
use super::catalog::read_current;
use super::operation::Hashed;
use super::resolver::Resolver;
use super::table::check_len;
use crate::error::Result;
use crate::host::Stat;
use crate::problem::{Problem, Reason};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Finding {
    problem: Problem,
    /// How the file looked then.
    stat: Option<Stat>,
}

pub(super) type Findings = BTreeMap<MachineId, Vec<Finding>>;

impl Objects {
    fn findings_path(&self) -> PathBuf {
        self.shared.state.join("findings.json")
    }

    fn with_findings<T>(&self, work: impl FnOnce(&mut Findings) -> T) -> T {
        work(self.shared.findings.lock().get_or_insert_with(|| {
            // Without a readable file there are no findings yet. The next `verify` or read meets the damage again.
            let bytes = self.host.fs.read(&self.findings_path(), Meta::MAX_BYTES);
            serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default()
        }))
    }

    /// What is known to be wrong with the files of `machine`. It does not touch the folder.
    pub fn findings(&self, machine: MachineId) -> Vec<Problem> {
        self.with_findings(|all| {
            all.get(&machine).into_iter().flatten().map(|it| it.problem.clone()).collect()
        })
    }

    /// Adds to the findings about `machine`, or with `all` replaces them.
    pub(super) fn record(&self, machine: MachineId, problems: &[Problem], all: bool) -> Result<()> {
        let finding = |problem: &Problem| Finding {
            problem: problem.clone(),
            // The problem says why, if the file cannot be looked at.
            stat: self.folder.stat(&problem.file).ok(),
        };
        // Nothing would say when another machine's loose object has stopped being needed.
        let is_lasting = |problem: &&Problem| {
            machine == self.me() || problem.reason == Reason::Mismatched || problem.file.ends_with(".pack")
        };
        let new: Vec<_> = problems.iter().filter(is_lasting).map(finding).collect();
        self.change_findings(machine, |known| {
            known.retain(|old| !all && problems.iter().all(|problem| problem.file != old.problem.file));
            known.extend(new);
            known.sort_by(|a, b| a.problem.cmp(&b.problem));
        })
    }

    fn change_findings(&self, machine: MachineId, change: impl FnOnce(&mut Vec<Finding>)) -> Result<()> {
        self.with_findings(|all| {
            let known = all.entry(machine).or_default();
            let before = known.clone();
            change(known);
            if *known == before { Ok(()) } else { self.save_state(&self.findings_path(), all) }
        })
    }

    /// Forgets the findings that no longer hold, and says whether there were any.
    pub fn review_findings(&self) -> Result<bool> {
        let mut changed = false;
        for (machine, findings) in self.with_findings(|all| all.clone()) {
            if findings.is_empty() || !self.folder.is_present() {
                continue;
            }
            self.fresh_catalog(machine);
            for old in findings {
                // The review says why, if the file cannot be looked at.
                let stat = self.folder.stat(&old.problem.file).ok();
                let new = self.review(machine, &old, stat).err().map(|problem| Finding { problem, stat });
                if new.as_ref() != Some(&old) {
                    changed = true;
                    self.change_findings(machine, |known| {
                        known.retain(|other| other.problem.file != old.problem.file);
                        known.extend(new.filter(|new| new.problem.file == old.problem.file));
                    })?;
                }
            }
        }
        Ok(changed)
    }

    fn review(&self, machine: MachineId, old: &Finding, stat: Option<Stat>) -> Result<(), Problem> {
        let (catalog, file) = (self.catalog(machine), &old.problem.file);
        let (name, same) = (file.rsplit('/').next().unwrap_or_default(), stat == old.stat);
        let still = |problem: Problem| {
            self.judge(
                machine,
                if same && old.problem.reason != Reason::Unreadable { old.problem.clone() } else { problem },
            )
        };
        if let Some(hash) = names::parse_pack(name) {
            let indexed = catalog.indexed().iter();
            let Some(pack) = indexed.chain(catalog.announced()).find(|pack| pack.hash == hash) else {
                return Ok(());
            };
            if same && old.problem.reason != Reason::Unreadable {
                return Err(still(old.problem.clone()));
            }
            let found = self.folder.stat(file).and_then(|found| check_len(file, found.len, pack.bytes));
            found.and_then(|()| Hashed::load(self, machine, true).check(pack)).map_err(still)
        } else if let Ok(digest) = name.parse::<Sha256>() {
            match Resolver::new(self, machine, catalog).read(&digest) {
                // Its writer has collected it.
                Err(_) if machine != self.me() && stat.is_none() && !same => Ok(()),
                read => read.map(drop).map_err(|problem| still(Problem { file: file.clone(), ..problem })),
            }
        } else if *file == names::current(machine) {
            read_current(&self.folder, machine).map(drop).map_err(still)
        } else {
            catalog
                .index_problem
                .clone()
                .filter(|problem| problem.file == *file)
                .map_or(Ok(()), |it| Err(still(it)))
        }
    }
}
