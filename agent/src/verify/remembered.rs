//! Which versions of which files have passed a check. It is a list of hashes in the cache's directory, so
//! damage to it can only make a file be hashed again.

use std::collections::BTreeSet;

use leaflog_format::Hash;

use crate::host::Stat;
use crate::store::Shared;

const FILE: &str = "verified";
const MAX_BYTES: u64 = 64 << 20;

pub(super) struct Remembered {
    earlier: BTreeSet<Hash>,
    trusted: bool,
    /// Those that this check has met.
    kept: BTreeSet<Hash>,
}

impl Remembered {
    pub fn load(shared: &Shared, rehash: bool) -> Self {
        let bytes = shared.host.fs.read(&shared.cache.join(FILE), MAX_BYTES).unwrap_or_default();
        let earlier = bytes.as_chunks().0.iter().copied().map(Hash).collect();
        Self { earlier, trusted: !rehash, kept: BTreeSet::new() }
    }

    /// Stands for "this version of this file has that hash".
    pub fn token(name: &str, stat: &Stat, hash: Hash) -> Hash {
        Hash::of(&[&stat.print().to_be_bytes()[..], &hash.0, name.as_bytes()].concat())
    }

    pub fn has(&self, token: Hash) -> bool {
        self.trusted && self.earlier.contains(&token)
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
