//! Which problems with object files are kept among the [findings](crate::folder::Findings), and when each is over.

use leaflog_format::objects::names;
use leaflog_format::{MachineId, NodePath};

use super::Objects;
use super::examine::Depth;
use super::pack_hashes::{PackHashes, Rehash};
use super::resolver::{CopyPlace, Resolver};
use crate::error::Result;
use crate::folder::{Check, FileVersion, Finding, Role};
use crate::problem::{Problem, Reason};

impl Objects {
    /// Adds what a check of this `depth` has found to the findings about `machine`. A check of the content finds every
    /// problem, so it replaces all earlier findings.
    pub fn record_findings(&self, machine: MachineId, problems: &[Problem], depth: Depth) -> Result<()> {
        // Nothing would say when another machine's loose object has stopped being needed. If one is missing, the record
        // that needs it is awaited again instead.
        let is_lasting = |problem: &&Problem| {
            let has_an_end = machine == self.me()
                || problem.reason == Reason::Mismatched
                || !matches!(Role::of(&problem.file), Role::LooseObject(_));
            has_an_end && !self.folder.is_spared(&problem.file)
        };
        let is_all = depth >= Depth::Content;
        let is_outdated = |old: &Problem| is_all || problems.iter().any(|problem| problem.file == old.file);
        self.findings.record(machine, problems.iter().filter(is_lasting).cloned().collect(), is_outdated)
    }

    /// Adds a problem that a reader has met to the findings, if it is wrong bytes. Those are never merely out of date.
    pub(super) fn note_damage(&self, machine: MachineId, problem: &Problem) {
        if problem.damaged && problem.reason == Reason::Mismatched {
            self.folder.verified().forget(Check::Pack, &problem.file);
            // The reader has an error of its own to report. If this one is not saved, it lasts as long as the process.
            let _ = self.record_findings(machine, std::slice::from_ref(problem), Depth::Presence);
        }
    }

    /// Has the next pass check the bytes of the record at `path` again.
    pub fn doubt_record(&self, path: &NodePath) {
        self.folder.doubts().doubt_record(path);
    }

    /// The packs that `machine` has in use, the files of its generation, and its loose objects.
    pub fn files_of(&self, machine: MachineId) -> Vec<String> {
        let catalog = self.fresh_catalog(machine);
        let packs = catalog.indexed().iter().chain(catalog.announced());
        let mut files: Vec<_> = packs.map(|pack| names::pack(machine, pack.hash)).collect();
        files.extend(catalog.generation.iter().map(|(number, _)| names::generation(machine, *number)));
        // What cannot be listed is named by the check that every file is present.
        let paths_in = |dir: String| {
            self.folder.list(&dir).unwrap_or_default().into_iter().map(move |name| format!("{dir}/{name}"))
        };
        files.extend(paths_in(names::loose_dir(machine)).flat_map(paths_in));
        files
    }

    /// Reads all of one of [`files_of`](Self::files_of) again. If its bytes are wrong, that becomes a finding.
    pub fn reread(&self, file: &str) -> Result<()> {
        let Some(machine) = file.split('/').nth(1).and_then(|id| id.parse().ok()) else { return Ok(()) };
        let problem = match Role::of(file) {
            Role::Pack(hash) => {
                let catalog = self.catalog(machine);
                let pack = catalog.indexed().iter().chain(catalog.announced()).find(|pack| pack.hash == hash);
                pack.and_then(|pack| PackHashes::new(self, machine, Rehash::Always).check(pack).err())
            }
            Role::LooseObject(digest) => Resolver::new(self, machine, self.catalog(machine))
                .read_copy(&digest, &CopyPlace::Loose)
                .err(),
            Role::Generation => self.rechecked_catalog(machine).index_problem.clone(),
            _ => None,
        };
        // A file that has gone since it was listed has most likely been collected.
        match problem.filter(|problem| problem.reason != Reason::Missing) {
            Some(problem) => self.record_findings(machine, &[self.judge(machine, problem)], Depth::Presence),
            None => Ok(()),
        }
    }

    /// Forgets the findings that no longer hold, and says whether any has changed.
    pub fn review_findings(&self) -> Result<bool> {
        let machines = self.findings.machines();
        if machines.is_empty() || !self.folder.is_present() {
            return Ok(false);
        }
        for machine in machines.into_iter().filter(|&machine| !self.is_on_demand(machine)) {
            self.fresh_catalog(machine);
        }
        self.findings.review(|machine, old, now| self.review(machine, old, now))
    }

    /// What is still wrong with the file of an `old` finding, which looks as `now` says.
    fn review(&self, machine: MachineId, old: &Finding, now: Option<FileVersion>) -> Result<(), Problem> {
        let file = &old.problem.file;
        // Only wrong bytes cost much to find again. And a file that could not be read may be readable now.
        let is_as_before = now.is_some() && now == old.version && old.problem.reason == Reason::Mismatched;
        // A file that is kept on demand may come and go. Only the next reader of it can tell more.
        if self.is_on_demand(machine) {
            return if is_as_before { Err(old.problem.clone()) } else { Ok(()) };
        }
        let catalog = self.catalog(machine);
        // Until `CURRENT` has followed a new generation, it is not known which packs are in use.
        let is_in_between =
            catalog.generation.as_ref().is_some_and(|(number, _)| *number > catalog.current.generation);
        let checked = match Role::of(file) {
            Role::Pack(hash) => {
                let mut packs = catalog.indexed().iter().chain(catalog.announced());
                match packs.find(|pack| pack.hash == hash) {
                    None if is_in_between && is_as_before => Err(old.problem.clone()),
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
                Err(_) if machine != self.me() && now.is_none() => Ok(()),
                read => read.map(drop).map_err(|problem| Problem { file: file.clone(), ..problem }),
            },
            _ if *file == names::current(machine) => self.check_current(machine, &catalog),
            _ => catalog.index_problem.clone().filter(|problem| problem.file == *file).map_or(Ok(()), Err),
        };
        checked
            .map_err(|problem| self.judge(machine, if is_as_before { old.problem.clone() } else { problem }))
    }
}
