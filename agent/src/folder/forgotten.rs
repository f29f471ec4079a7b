//! The one exception to "one writer": deleting the files of a machine that has been forgotten. Nothing here creates or
//! changes a file.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{MachineId, names};

use super::{Folder, Litter};
use crate::error::Result;
use crate::host::TEMPORARY_PREFIX;
use crate::problem::Problem;

impl Folder {
    /// The length of the plaintext of each file that Leaflog has named in a machine's directory. Litter is left out.
    pub fn files_of(&self, machine: MachineId) -> Result<BTreeMap<String, u64>, Problem> {
        let mut files = self.sizes(&names::machine_dir(machine))?;
        let litter = Litter::of_machine(self, machine);
        let litter: BTreeSet<_> =
            litter.conflict_copies.iter().chain(&litter.other).map(String::as_str).collect();
        files.retain(|name, _| {
            let last = name.rsplit('/').next().unwrap_or_default();
            // Those are a sync tool's files on their way, and its stand-ins for evicted ones.
            let is_of_sync_tool = last.starts_with('.') || last.starts_with(TEMPORARY_PREFIX);
            !is_of_sync_tool && !with_directories_above(name).any(|above| litter.contains(above))
        });
        files.iter_mut().for_each(|(name, len)| *len = self.plain_len(name, *len));
        Ok(files)
    }

    /// Durably deletes files of `machine`, and the directories that this leaves empty. A file that no longer has the length
    /// that is given for it stays.
    pub fn delete_forgotten(&self, machine: MachineId, files: &BTreeMap<String, u64>) -> Result<()> {
        let directory = self.written_by(machine);
        if files.is_empty() {
            return Ok(());
        }
        for (name, &len) in files {
            directory.remove_if(name, |found| found.len() == len)?;
        }
        let top = names::machine_dir(machine);
        let above = files.keys().flat_map(|name| with_directories_above(name).skip(1));
        for dir in BTreeSet::from_iter(above.filter(|dir| dir.len() > top.len())).into_iter().rev() {
            directory.remove_dir(dir)?;
        }
        directory.sync_all_removals()
    }
}

/// A name, and then each directory above it.
fn with_directories_above(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| name.rsplit_once('/').map(|(dir, _)| dir))
}
