//! Notes on where the parts of texts and counters are. Sweeping, squashing and the search for conflicts look only there.

use leaflog_format::bytes::Reader;
use leaflog_format::{NodePath, PathRef};

use super::keys::Space;
use super::{Cached, Edit, bad_row};
use crate::error::Result;
use crate::tree::View;

fn key(path: PathRef) -> Vec<u8> {
    Space::Parts.key(&[path.bytes()])
}

impl Cached {
    /// Whether parts have been merged beneath `path`. They may have been swept out since.
    #[inline]
    pub fn may_have_parts(&self, path: PathRef) -> Result<bool> {
        Ok(self.0.may_have_keys_that_start_with(Space::Parts as u8) && self.get(&key(path))?.is_some())
    }

    /// Each such path, with how many parts have come since [`Edit::note_look_at_parts`].
    pub fn paths_with_parts(&self) -> impl Iterator<Item = Result<(NodePath, u64)>> {
        self.scan(&Space::Parts.key(&[])).map(|row| {
            let (key, count) = row?;
            Ok((PathRef::trusted(&key[1..]).to_path(), Reader(count).u64().map_err(bad_row)?))
        })
    }
}

impl Edit<'_> {
    /// Counts new parts beneath `path`. It may be called once for a path between two flushes.
    pub(super) fn note_parts(&mut self, path: PathRef, more: u64) -> Result<()> {
        let count = self.cached.get(&key(path))?.map(|row| Reader(row).u64()).transpose().map_err(bad_row)?;
        self.set(&key(path), &count.unwrap_or(0).saturating_add(more).to_be_bytes());
        Ok(())
    }

    /// Starts the count anew. It forgets a path that has no parts left, unless those may have lost a conflict.
    pub fn note_look_at_parts(&mut self, path: PathRef) -> Result<()> {
        let has_parts = !View::new(&self.cached, self.objects).parts(path)?.is_empty();
        if has_parts || self.cached.is_suspect(path)? {
            self.set(&key(path), &0_u64.to_be_bytes());
        } else {
            self.delete(&key(path));
        }
        self.flush_if_full()
    }
}
