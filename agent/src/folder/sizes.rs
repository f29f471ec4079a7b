//! The length of every file in the folder, as it is stored. In an encrypted store, that is more than its plaintext.

use std::collections::BTreeMap;

use super::Folder;
use crate::problem::{Problem, Reason};

impl Folder {
    /// Calls `visit` with the name and the length of each file at or beneath `top`. No link is followed.
    pub fn each_size(&self, top: &str, mut visit: impl FnMut(String, u64)) -> Result<(), Problem> {
        let mut unvisited = vec![top.to_owned()];
        while let Some(name) = unvisited.pop() {
            match self.as_stored().stat(&name) {
                Ok(found) if found.is_dir() => {
                    unvisited.extend(self.list(&name)?.iter().map(|child| format!("{name}/{child}")));
                }
                Ok(found) => visit(name, found.len()),
                // It has gone since it was listed.
                Err(problem) if problem.reason == Reason::Missing => {}
                Err(problem) => return Err(problem),
            }
        }
        Ok(())
    }

    /// The length of each file at or beneath `top`, by name.
    pub fn sizes(&self, top: &str) -> Result<BTreeMap<String, u64>, Problem> {
        let mut sizes = BTreeMap::new();
        self.each_size(top, |name, len| _ = sizes.insert(name, len)).map(|()| sizes)
    }
}
