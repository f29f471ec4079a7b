//! Checks the folder's files against what names them, from each machine's head and root down.

mod background;
mod reread;
mod tree;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub(crate) use self::background::BackgroundChecks;
use self::tree::{Checked, TreeCheck};
use crate::error::Result;
use crate::folder::{Check, Role};
use crate::git;
use crate::objects::Depth;
use crate::problem::Problem;
use crate::store::{Published, Roots, Store};

/// How often a check is repeated while it finds other problems each time, because files are being replaced.
const ATTEMPTS: usize = 24;

/// How much [`Store::verify`] checks. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// Every head, index page and merged table matches its checksum, and the hash that its parent gives.
    Integrity,
    /// Every log that they name is there and long enough, and so are the bytes of live large values and files.
    Presence,
    /// Every log has the right bytes, and so have the large values and files that records name.
    Content,
}

impl Level {
    fn depth(self, rehash: bool) -> Depth {
        match self {
            Level::Integrity => Depth::Indexes,
            Level::Presence => Depth::Presence,
            Level::Content if rehash => Depth::Rehash,
            Level::Content => Depth::Content,
        }
    }
}

/// What [`Store::verify`] found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verification {
    /// How many files were checked.
    pub files: u64,
    /// Their length.
    pub bytes: u64,
    /// How many bytes of logs and indexes were read and hashed, and not taken on the word of an earlier check.
    pub hashed_bytes: u64,
    /// Each file that did not pass. What lies beneath an index that did not pass is not checked.
    pub problems: Vec<Problem>,
}

impl Store {
    /// Checks the folder, and has [`Store::status`] show what it finds. A file that has not changed since it
    /// last passed is not hashed again, unless `rehash`. Damage is in the report, and is not an error.
    pub fn verify(&self, level: Level, rehash: bool) -> Result<Verification> {
        let checked = self.check_folder(level, rehash)?;
        self.act_on(&checked)?;
        Ok(checked.report)
    }

    fn check_folder(&self, level: Level, rehash: bool) -> Result<Checked> {
        let folder = &self.shared().folder;
        let shortages = folder.shortages();
        let mut checked = self.check_until_steady(level, rehash)?;
        let report = &mut checked.report;
        if level >= Level::Presence {
            for repository in git::verify_all(self, level.depth(rehash))? {
                report.files += 2 * repository.logs;
                report.bytes = report.bytes.saturating_add(repository.bytes);
                report.problems.extend(repository.problems);
            }
        }
        if !report.problems.is_empty() {
            folder.must_have_had_descriptors(shortages)?;
        }
        Ok(checked)
    }

    /// Checks the tree and the objects. A seal or a compaction beneath a check makes healthy files look wrong, but never
    /// the same versions of the same files twice. So it checks until it finds nothing, or only what it found last time.
    fn check_until_steady(&self, level: Level, rehash: bool) -> Result<Checked> {
        if rehash {
            self.with_published(|now| now.shared.folder.verified().retain(Check::Verify, "", |_| false))?;
        }
        let mut last_time = BTreeSet::new();
        let mut hashed_bytes = 0;
        let mut attempt = 1;
        loop {
            let folder = &self.shared().folder;
            if !folder.is_present() {
                return Err(folder.absent());
            }
            let roots = Roots::of(&self.published());
            // What has passed is remembered, so a later attempt reads little more than what has failed.
            let depth = level.depth(rehash && attempt == 1);
            let mut checked = self.with_published(|now| TreeCheck::run(now, level, depth, attempt > 1))?;
            hashed_bytes += checked.report.hashed_bytes;
            checked.report.hashed_bytes = hashed_bytes;
            let problems = &mut checked.report.problems;
            let identity = |problem: &Problem| {
                (problem.file.clone(), folder.stat(&problem.file).ok().map(|file| file.fingerprint()))
            };
            let this_time: BTreeSet<_> = problems.iter().map(identity).collect();
            if this_time.is_subset(&last_time) && (problems.is_empty() || !self.have_roots_changed(&roots)?) {
                return Ok(checked);
            }
            if attempt == ATTEMPTS {
                // Whatever is new at the last attempt is more likely on its way than damaged.
                problems
                    .iter_mut()
                    .for_each(|problem| problem.damaged &= last_time.contains(&identity(problem)));
                return Ok(checked);
            }
            // A root that this machine is publishing is whole once the engine is free.
            self.with_engine(|_| Ok(()))?;
            last_time = this_time;
            attempt += 1;
        }
    }

    /// Has the status show what a check has found, until it is mended. The repositories have seen to that themselves.
    fn act_on(&self, checked: &Checked) -> Result<()> {
        let shared = self.shared();
        let problems = &checked.report.problems;
        for &machine in checked.roots.keys() {
            let dir = leaflog_format::objects::names::root(machine);
            let of_objects = problems.iter().filter(|problem| problem.file.starts_with(&dir));
            shared.objects.record_findings(machine, &Vec::from_iter(of_objects.cloned()), checked.depth)?;
        }
        for problem in problems {
            let role = Role::of(&problem.file);
            if !role.is_in_object_store() && role != Role::Repository {
                shared.folder.doubts().doubt_file(&problem.file);
            }
        }
        if !checked.without_bytes.is_empty() {
            // Under another root, the cache's logs may not hold these records. What it has at their paths stands in.
            let is_as_checked = |now: &Published, machine| {
                now.survey.machines.get(&machine).map(|known| &known.verified.root)
                    == checked.roots.get(&machine)
            };
            self.await_records_again(|now| {
                let (same, moved): (Vec<_>, Vec<_>) = checked
                    .without_bytes
                    .iter()
                    .cloned()
                    .partition(|(_, cell)| is_as_checked(now, cell.origin.machine));
                Ok([same, now.cached.records_at(moved.iter().map(|(path, _)| path))?].concat())
            })?;
        }
        self.settle_doubts()?;
        if !problems.is_empty() {
            self.remember_damage();
        }
        Ok(())
    }
}
