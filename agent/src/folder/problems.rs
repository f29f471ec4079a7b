//! Decides whether a file that is wrong is merely late or is *damaged*, and keeps the problems that a pass cannot see.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use leaflog_format::index::identify;
use leaflog_format::{MachineId, Time};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::{FileVersion, Folder, Role};
use crate::error::{IoContext, Result};
use crate::problem::{Problem, Reason};

/// A file that has been left alone for this long has stopped changing.
const SETTLED: Duration = Duration::from_secs(10);
const MAX_FINDINGS_BYTES: u64 = 64 << 20;

impl Folder {
    /// The one rule for whether a problem with a file of `machine` is damage, which waiting will not mend. The status calls
    /// a machine damaged if any of its problems is.
    ///
    /// Nobody else writes this machine's own files, so any that is wrong is damaged. Another machine's file is damaged only
    /// if it has the wrong bytes and has stopped changing. A file that a cloud drive has evicted is never damaged.
    pub fn judge(&self, machine: MachineId, problem: Problem, now: Time) -> Problem {
        let is_evicted = match problem.reason {
            Reason::Missing => self.has_stub(&problem.file),
            Reason::Unreadable => self.is_dataless(&problem.file),
            _ => false,
        };
        if is_evicted {
            return Problem::new(problem.file, Reason::Evicted);
        }
        let damaged = match problem.reason {
            reason if reason.may_be_whole() => false,
            _ if machine == self.me() => self.is_present(),
            // A file that cannot be opened just now stays a problem, and the next look decides whether it is damage.
            Reason::Mismatched => self.open(&problem.file).is_ok_and(|file| {
                let has_settled = now.since(file.version.changed()) >= SETTLED;
                // An index that is whole in itself is another version, and the right one may yet come.
                let is_other_version =
                    || matches!(Role::of(&problem.file), Role::Index(_)) && identify(file).is_ok();
                has_settled && !is_other_version()
            }),
            _ => false,
        };
        Problem { damaged, ..problem }
    }
}

/// A problem that a closer look has found.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub problem: Problem,
    /// How the file looked when it was last reviewed, if it could be looked at.
    #[serde(rename = "stat")]
    pub version: Option<FileVersion>,
}

type ByMachine = BTreeMap<MachineId, Vec<Finding>>;

/// The problems that a closer look has found with files that no pass reads again. They are kept in the state, so that the
/// status shows them until the files are right again or are no longer needed.
pub(crate) struct Findings {
    folder: Folder,
    path: PathBuf,
    /// They are read when they are first needed.
    loaded: Mutex<Option<ByMachine>>,
    changes: AtomicU64,
}

impl Findings {
    pub fn new(folder: Folder, path: PathBuf) -> Self {
        Self { folder, path, loaded: Mutex::new(None), changes: AtomicU64::new(0) }
    }

    /// How often this process has changed them.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed)
    }

    fn lock(&self) -> MappedMutexGuard<'_, ByMachine> {
        // Without a readable file there are no findings yet. The next `verify` or read meets the damage again.
        let load = || {
            let bytes = self.folder.fs.read(&self.path, MAX_FINDINGS_BYTES).unwrap_or_default();
            serde_json::from_slice(&bytes).unwrap_or_default()
        };
        MutexGuard::map(self.loaded.lock(), |loaded| loaded.get_or_insert_with(load))
    }

    /// What has been found wrong with the files of `machine`. It does not touch the folder.
    pub fn of(&self, machine: MachineId) -> Vec<Problem> {
        self.lock().get(&machine).into_iter().flatten().map(|finding| finding.problem.clone()).collect()
    }

    /// Forgets the findings on `machine` that are `outdated`, and adds these `problems`.
    pub fn record(
        &self,
        machine: MachineId,
        problems: Vec<Problem>,
        outdated: impl Fn(&Problem) -> bool,
    ) -> Result<()> {
        // The file may have been mended since it was checked. So a new finding has no version, and the next review looks.
        let earlier = self.lock().get(&machine).cloned().unwrap_or_default();
        let finding = |problem: Problem| {
            let version = earlier.iter().find(|old| old.problem == problem).and_then(|old| old.version);
            Finding { problem, version }
        };
        self.replace(machine, problems.into_iter().map(finding).collect(), outdated)
    }

    /// Has `check` look at each finding again, given how its file looks now, and keeps only what that still finds.
    /// It says whether anything has changed.
    pub fn review(
        &self,
        check: impl Fn(MachineId, &Finding, Option<FileVersion>) -> Result<(), Problem>,
    ) -> Result<bool> {
        let mut has_changed = false;
        let all = self.lock().clone();
        for (machine, findings) in all {
            for old in findings {
                let version = self.folder.stat(&old.problem.file).ok();
                let new = check(machine, &old, version).err().map(|problem| Finding { problem, version });
                if new.as_ref() != Some(&old) {
                    has_changed = true;
                    let new = new.filter(|new| new.problem.file == old.problem.file);
                    self.replace(machine, Vec::from_iter(new), |problem| problem.file == old.problem.file)?;
                }
            }
        }
        Ok(has_changed)
    }

    /// The machines that have any finding.
    pub fn machines(&self) -> Vec<MachineId> {
        self.lock().iter().filter(|(_, findings)| !findings.is_empty()).map(|(&machine, _)| machine).collect()
    }

    fn replace(
        &self,
        machine: MachineId,
        new: Vec<Finding>,
        outdated: impl Fn(&Problem) -> bool,
    ) -> Result<()> {
        let mut all = self.lock();
        let findings = all.entry(machine).or_default();
        let before = findings.clone();
        findings.retain(|old| !outdated(&old.problem));
        findings.extend(new);
        findings.sort_by(|a, b| a.problem.cmp(&b.problem));
        if *findings == before {
            return Ok(());
        }
        self.changes.fetch_add(1, Ordering::Relaxed);
        let bytes = serde_json::to_vec(&*all).expect("plain data is always JSON");
        let fs = &self.folder.fs;
        fs.create_private_dirs(self.path.parent().unwrap_or(&self.path)).at("write", &self.path)?;
        fs.replace(&self.path, &bytes).at("write", &self.path)
    }
}
