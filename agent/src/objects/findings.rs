//! Which problems with object files are kept among the [findings](crate::folder::Findings), and when each is over.

use leaflog_format::MachineId;
use leaflog_format::objects::names;

use super::Objects;
use super::catalog::read_current;
use super::examine::Depth;
use super::pack_hashes::{PackHashes, Rehash};
use super::resolver::Resolver;
use crate::error::Result;
use crate::folder::{FileVersion, Finding, Role};
use crate::problem::{Problem, Reason};

impl Objects {
    /// Adds what a check of this `depth` has found to the findings about `machine`. A check of the content finds every
    /// problem, so it replaces all earlier findings.
    pub(super) fn record_findings(
        &self,
        machine: MachineId,
        problems: &[Problem],
        depth: Depth,
    ) -> Result<()> {
        // Nothing would say when another machine's loose object has stopped being needed.
        let is_lasting = |problem: &&Problem| {
            machine == self.me()
                || problem.reason == Reason::Mismatched
                || matches!(Role::of(&problem.file), Role::Pack(_))
        };
        let is_all = depth >= Depth::Content;
        let is_outdated = |old: &Problem| is_all || problems.iter().any(|problem| problem.file == old.file);
        self.findings.record(machine, problems.iter().filter(is_lasting).cloned().collect(), is_outdated)
    }

    /// Forgets the findings that no longer hold, and says whether any has changed.
    pub fn review_findings(&self) -> Result<bool> {
        let machines = self.findings.machines();
        if machines.is_empty() || !self.folder.is_present() {
            return Ok(false);
        }
        for machine in machines {
            self.fresh_catalog(machine);
        }
        self.findings.review(|machine, old, now| self.review(machine, old, now))
    }

    /// What is still wrong with the file of an `old` finding, which looks as `now` says.
    fn review(&self, machine: MachineId, old: &Finding, now: Option<FileVersion>) -> Result<(), Problem> {
        let catalog = self.catalog(machine);
        let file = &old.problem.file;
        let has_changed = now != old.version;
        // A file that could not be read may be readable now, though it looks the same.
        let is_as_before = !has_changed && old.problem.reason != Reason::Unreadable;
        let checked = match Role::of(file) {
            Role::Pack(hash) => {
                let mut packs = catalog.indexed().iter().chain(catalog.announced());
                match packs.find(|pack| pack.hash == hash) {
                    None => Ok(()),
                    Some(_) if is_as_before => Err(old.problem.clone()),
                    Some(pack) => self
                        .folder
                        .check_len(file, pack.bytes)
                        .and_then(|_| PackHashes::new(self, machine, Rehash::Always).check(pack)),
                }
            }
            Role::LooseObject(digest) => match Resolver::new(self, machine, catalog).read(&digest) {
                // The machine that wrote the object has collected it.
                Err(_) if machine != self.me() && now.is_none() && has_changed => Ok(()),
                read => read.map(drop).map_err(|problem| Problem { file: file.clone(), ..problem }),
            },
            _ if *file == names::current(machine) => read_current(&self.folder, machine).map(drop),
            _ => catalog.index_problem.clone().filter(|problem| problem.file == *file).map_or(Ok(()), Err),
        };
        checked
            .map_err(|problem| self.judge(machine, if is_as_before { old.problem.clone() } else { problem }))
    }
}
