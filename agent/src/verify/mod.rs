//! Checks the folder's files against what names them, from each machine's head and root down.

mod tree;

use serde::{Deserialize, Serialize};

use self::tree::TreeCheck;
use crate::error::Result;
use crate::folder::Role;
use crate::git;
use crate::objects::Depth;
use crate::problem::Problem;
use crate::store::Store;

/// How often a check starts again because a root was replaced under it.
const ATTEMPTS: usize = 3;

/// How much [`Store::verify`] checks. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// Every head, index page and merged table matches its checksum, and the hash that its parent gives.
    Integrity,
    /// Every log that they name is there, and long enough.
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
        let mut found = self.verify_tree_and_objects(level, rehash)?;
        if level >= Level::Presence {
            for repository in git::verify_all(self, level.depth(rehash))? {
                found.files += 2 * repository.logs;
                found.bytes = found.bytes.saturating_add(repository.bytes);
                found.problems.extend(repository.problems);
            }
        }
        if !found.problems.is_empty() {
            self.remember_damage();
        }
        Ok(found)
    }

    fn verify_tree_and_objects(&self, level: Level, rehash: bool) -> Result<Verification> {
        let mut found = Verification::default();
        for _ in 0..ATTEMPTS {
            let now = self.published();
            let folder = &now.shared.folder;
            if !folder.is_present() {
                return Err(folder.absent());
            }
            // This only tells whether a root has changed meanwhile. The check itself names what cannot be read.
            let roots = || {
                let machines = folder.machines().unwrap_or_default().into_iter();
                machines.map(|id| folder.root_index(id).ok().map(|(_, file)| file)).collect::<Vec<_>>()
            };
            let before = roots();
            found = self.with_published(|now| TreeCheck::run(now, level, rehash))?;
            if found.problems.is_empty() {
                return Ok(found);
            }
            // A root that this machine is publishing is whole once the engine is free.
            self.with_engine(|_| Ok(()))?;
            if roots() == before {
                break;
            }
        }
        // The object store tells the status itself.
        let of_tree = found.problems.iter().filter(|problem| !Role::of(&problem.file).is_in_object_store());
        self.distrust(&of_tree.cloned().collect::<Vec<_>>())?;
        Ok(found)
    }
}
