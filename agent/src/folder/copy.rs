//! Compares the folder with a copy of it, before a machine moves there.

use leaflog_format::names;

use super::Folder;
use crate::host::TEMPORARY_PREFIX;
use crate::problem::Problem;

impl Folder {
    /// Fails unless `copy` has every file of every machine, and none of them is shorter there.
    pub fn check_copy(&self, copy: &Folder) -> Result<(), Problem> {
        let mut unvisited: Vec<_> = self.machine_dirs()?.into_iter().map(names::machine_dir).collect();
        while let Some(dir) = unvisited.pop() {
            // Sync tools and file managers leave hidden files, which a copy may well lack.
            let is_data = |name: &&String| !name.starts_with(TEMPORARY_PREFIX) && !name.starts_with('.');
            for name in self.list(&dir)?.iter().filter(is_data) {
                let path = format!("{dir}/{name}");
                match self.stat(&path)? {
                    found if found.is_dir() => unvisited.push(path),
                    // These are replaced whole, by versions of any length.
                    _ if name == "head.json" || name == "CURRENT" => copy.check_min_len(&path, 1)?,
                    found => copy.check_min_len(&path, found.len())?,
                }
            }
        }
        Ok(())
    }
}
