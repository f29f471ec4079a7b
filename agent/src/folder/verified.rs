//! The one memory of what has been verified, so that no version of a file is checked twice.
//!
//! A file's version is told by its [`Fingerprint`]. What is remembered of a file holds only while it has the same one.
//! The memory is part of the cache, and is saved at each of the cache's checkpoints. To lose it costs only time.

use std::collections::BTreeMap;

use leaflog_cache::Snapshot;
use leaflog_format::Hash;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Fingerprint;
use crate::error::Result;

/// What a file has been checked for. Each kind is remembered apart from the others.
#[derive(Clone, Copy)]
pub(crate) enum Check {
    /// A sealed log, an index or a merged table was hashed. The hash is the one that came out.
    Content,
    /// This machine's `machine.json`, head or root was the one that it had published. The hash stands for that one.
    Published,
    /// The objects of one of this machine's large values were whole. The name is that of the value's manifest.
    LargeValue,
    /// A pack of an object store matched the hash in its name.
    Pack,
    /// A repository's pack logs were right up to some place. The name is that of the repository, and it has a
    /// [note](Verified::note) in place of a fingerprint and a hash.
    PackLogs,
    /// `verify` has passed a file. It does not take the word of a pass, so it has a memory of its own.
    Verify,
}

impl Check {
    fn key(self, name: &str) -> String {
        let prefix = match self {
            Check::Content => "",
            Check::Published => "published/",
            Check::LargeValue => "values/",
            Check::Pack => "packs/",
            Check::PackLogs => "pack-logs/",
            Check::Verify => "verify/",
        };
        format!("{prefix}{name}")
    }
}

/// Rows by their keys. `None` stands for one that has been forgotten.
pub(crate) type Changes = BTreeMap<String, Option<Vec<u8>>>;

#[derive(Default)]
pub(crate) struct Verified(Mutex<Rows>);

#[derive(Default)]
struct Rows {
    /// The cache as it was last saved, and the byte with which these rows' keys start in it.
    saved: Option<(Snapshot, u8)>,
    unsaved: Changes,
}

fn encode(fingerprint: Fingerprint, hash: Hash) -> Vec<u8> {
    [&fingerprint.0.to_be_bytes()[..], &hash.0].concat()
}

fn decode(row: &[u8]) -> Option<(Fingerprint, Hash)> {
    let (fingerprint, hash) = row.split_first_chunk()?;
    Some((Fingerprint(u64::from_be_bytes(*fingerprint)), Hash(hash.try_into().ok()?)))
}

impl Rows {
    fn try_get(&self, key: &str) -> Result<Option<&[u8]>> {
        if let Some(row) = self.unsaved.get(key) {
            return Ok(row.as_deref());
        }
        let Some((snapshot, space)) = &self.saved else { return Ok(None) };
        Ok(snapshot.get(&[&[*space], key.as_bytes()].concat())?)
    }

    /// If the cache is damaged at this row, its file is only checked again.
    fn get(&self, key: &str) -> Option<&[u8]> {
        self.try_get(key).ok()?
    }
}

impl Verified {
    /// The version of a file that was last checked, and the hash that goes with it.
    pub fn recall(&self, check: Check, name: &str) -> Option<(Fingerprint, Hash)> {
        self.0.lock().get(&check.key(name)).and_then(decode)
    }

    /// Whether this very version of a file has been checked, with this hash.
    pub fn has_passed(&self, check: Check, name: &str, fingerprint: Fingerprint, hash: Hash) -> bool {
        self.recall(check, name) == Some((fingerprint, hash))
    }

    pub fn remember(&self, check: Check, name: &str, fingerprint: Fingerprint, hash: Hash) {
        self.change(check.key(name), Some(encode(fingerprint, hash)));
    }

    /// What was [noted](Self::set_note) of a check whose result is more than a hash.
    pub fn note<T: DeserializeOwned>(&self, check: Check, name: &str) -> Option<T> {
        serde_json::from_slice(self.0.lock().get(&check.key(name))?).ok()
    }

    pub fn set_note(&self, check: Check, name: &str, note: &impl Serialize) {
        self.change(check.key(name), Some(serde_json::to_vec(note).expect("plain data is always JSON")));
    }

    /// Forgets each file whose name starts with `prefix`, unless it `stays`.
    pub fn retain(&self, check: Check, prefix: &str, stays: impl Fn(&str) -> bool) -> Result<()> {
        for name in self.all(check, prefix)?.into_keys().filter(|name| !stays(name)) {
            self.forget(check, &name);
        }
        Ok(())
    }

    pub fn forget(&self, check: Check, name: &str) {
        self.change(check.key(name), None);
    }

    fn change(&self, key: String, row: Option<Vec<u8>>) {
        let mut rows = self.0.lock();
        // A row that cannot be read may hold anything, so it is written in any case.
        if rows.try_get(&key).ok() != Some(row.as_deref()) {
            rows.unsaved.insert(key, row);
        }
    }

    /// Each file whose name starts with `prefix`, with the version of it that was last checked.
    pub fn all(&self, check: Check, prefix: &str) -> Result<BTreeMap<String, Fingerprint>> {
        let rows = self.0.lock();
        let first = check.key(prefix);
        let mut found = Changes::new();
        if let Some((snapshot, space)) = &rows.saved {
            let from = [&[*space], first.as_bytes()].concat();
            // No text contains this byte.
            let until = [&from[..], &[0xFF]].concat();
            for row in snapshot.range(&from, &until, false) {
                let (key, row) = row?;
                found.insert(String::from_utf8_lossy(&key[1..]).into_owned(), Some(row.to_vec()));
            }
        }
        let unsaved = rows.unsaved.range(first.clone()..).take_while(|(key, _)| key.starts_with(&first));
        found.extend(unsaved.map(|(key, row)| (key.clone(), row.clone())));
        let name_start = check.key("").len();
        let version =
            |(key, row): (String, Option<Vec<u8>>)| Some((key[name_start..].to_owned(), decode(&row?)?.0));
        Ok(found.into_iter().filter_map(version).collect())
    }

    /// Starts again from the rows that `cache` has under keys which begin with the byte `space`.
    pub fn load(&self, cache: Snapshot, space: u8) {
        *self.0.lock() = Rows { saved: Some((cache, space)), unsaved: Changes::new() };
    }

    /// What the cache lacks.
    pub fn unsaved(&self) -> Changes {
        self.0.lock().unsaved.clone()
    }

    /// Notes that `cache` now holds `changes`, which [`Verified::unsaved`] gave.
    pub fn saved_in(&self, cache: Snapshot, space: u8, changes: &Changes) {
        let mut rows = self.0.lock();
        rows.unsaved.retain(|key, row| changes.get(key) != Some(row));
        rows.saved = Some((cache, space));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgetting_a_file_that_is_not_remembered_leaves_nothing_to_save() {
        let verified = Verified::default();
        verified.forget(Check::Pack, "unknown");
        assert!(verified.unsaved().is_empty());

        verified.remember(Check::Pack, "known", Fingerprint(1), Hash::default());
        verified.forget(Check::Pack, "known");
        assert_eq!(verified.recall(Check::Pack, "known"), None);
    }
}
