//! Which versions of which files have passed a check. It is a list of hashes in the cache's directory, so
//! damage to it can only make a file be hashed again.

use std::collections::BTreeSet;

use leaflog_format::Hash;

use crate::folder::Folder;
use crate::problem::Problem;
use crate::shared::Shared;

const FILE: &str = "verified";
const MAX_BYTES: u64 = 64 << 20;

/// A file that has passed.
pub(super) struct Passed {
    /// Stands for "this version of this file has that hash", if that may be remembered.
    pub token: Option<Hash>,
    pub bytes: u64,
    pub hashed: bool,
}

pub(super) struct Remembered {
    earlier: BTreeSet<Hash>,
    trusted: bool,
    /// Those that this check has met.
    kept: BTreeSet<Hash>,
}

impl Remembered {
    pub fn load(shared: &Shared, rehash: bool) -> Self {
        // If this cannot be read, the files are only hashed once more.
        let bytes = shared.host.fs.read(&shared.cache.join(FILE), MAX_BYTES).unwrap_or_default();
        let earlier = bytes.as_chunks().0.iter().copied().map(Hash).collect();
        Self { earlier, trusted: !rehash, kept: BTreeSet::new() }
    }

    /// Runs `check` on a file that should have this hash and length, unless this version of it has passed before.
    /// `check` says whether passing may be remembered.
    pub fn once(
        &self,
        folder: &Folder,
        name: &str,
        (hash, bytes): (Hash, u64),
        check: impl FnOnce() -> Result<bool, Problem>,
    ) -> Result<Passed, Problem> {
        let fingerprint =
            serde_json::to_vec(&folder.stat(name)?.fingerprint()).expect("a number is always JSON");
        let token = Hash::of(&[&fingerprint[..], &hash.0, name.as_bytes()].concat());
        let known = self.trusted && self.earlier.contains(&token);
        Ok(Passed { token: (known || check()?).then_some(token), bytes, hashed: !known })
    }

    pub fn keep(&mut self, token: Hash) {
        self.kept.insert(token);
    }

    /// If the check has met every file, or has trusted nothing, what it has not met is forgotten.
    pub fn save(mut self, shared: &Shared, met_all: bool) {
        if self.trusted && !met_all {
            self.kept.extend(&self.earlier);
        }
        if self.kept != self.earlier {
            let (fs, bytes) =
                (&shared.host.fs, self.kept.iter().flat_map(|token| token.0).collect::<Vec<_>>());
            // Failing to remember costs only time.
            let _ = fs
                .create_private_dirs(&shared.cache)
                .and_then(|()| fs.replace(&shared.cache.join(FILE), &bytes));
        }
    }
}
