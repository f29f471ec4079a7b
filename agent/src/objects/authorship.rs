//! Which of the files in this machine's object store it has written itself. A sync tool may put others there.
//!
//! - A twin's files can arrive before anything tells of the twin, and may be its only copy. So a sweep removes
//!   only what is in the list of all that this machine has ever written.
//! - A removed file can come back, and go again. So a writer relies on a loose object only while the state has
//!   a *note* of it, as it relies on a pack only while the ledger vouches for it.

use std::path::PathBuf;

use leaflog_format::Sha256;

use super::Objects;
use crate::error::{IoContext, Result};
use crate::host::if_present;

/// The first bytes of a pack's hash or of a loose object's digest.
type Key = [u8; 8];

fn key(name: &[u8]) -> Key {
    std::array::from_fn(|at| name[at])
}

/// The packs and loose objects that this machine has ever written, sorted.
pub(super) struct Authored(Vec<Key>);

impl Authored {
    pub fn has(&self, name: &[u8]) -> bool {
        self.0.binary_search(&key(name)).is_ok()
    }
}

impl Objects {
    fn authored_list(&self) -> PathBuf {
        self.shared.state.join("written")
    }

    /// Durably lists files as written by this machine. The caller does so before the files get their names.
    pub(super) fn claim<'a>(&self, names: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
        let fs = &self.host.fs;
        let path = self.authored_list();
        let keys: Vec<Key> = names.into_iter().map(key).collect();
        let append = || {
            let _one_at_a_time = self.shared.claiming.lock();
            fs.create_private_dirs(&self.shared.state)?;
            let file = fs.open_write(&path)?;
            let len = file.stat()?.len;
            if len == 0 {
                fs.sync_dir_and_parents(&self.shared.state, 1)?;
            }
            // A power cut may have torn the last key.
            file.write_at(keys.as_flattened(), len.next_multiple_of(size_of::<Key>() as u64))?;
            file.sync()
        };
        if keys.is_empty() { Ok(()) } else { append().at("write", &path) }
    }

    pub(super) fn authored(&self) -> Result<Authored> {
        let path = self.authored_list();
        let bytes = if_present(self.host.fs.read(&path, u64::MAX)).at("read", &path)?.unwrap_or_default();
        let mut keys = bytes.as_chunks().0.to_vec();
        keys.sort_unstable();
        Ok(Authored(keys))
    }

    /// A note is an empty file that is named after its object. If one is lost, the object is only written again.
    fn notes_dir(&self) -> PathBuf {
        self.shared.state.join("loose")
    }

    pub(super) fn is_noted(&self, digest: &Sha256) -> bool {
        // A note that cannot be looked at counts as none, so the writer stores the object again.
        self.host.fs.stat(&self.notes_dir().join(digest.to_string())).is_ok()
    }

    pub(super) fn note_loose(&self, digest: &Sha256) -> Result<()> {
        let fs = &self.host.fs;
        let path = self.notes_dir().join(digest.to_string());
        fs.create_private_dirs(&self.notes_dir()).at("write", &path)?;
        fs.open_write(&path).map(drop).at("write", &path)
    }

    /// Removes the notes of loose objects. It does so durably, since a sweep is about to remove the objects.
    pub(super) fn forget_loose(&self, digests: impl Iterator<Item = Sha256>) -> Result<()> {
        let fs = &self.host.fs;
        let dir = self.notes_dir();
        for digest in digests {
            if_present(fs.remove_file(&dir.join(digest.to_string()))).at("clear", &dir)?;
        }
        if_present(fs.sync_dir(&dir)).map(drop).at("clear", &dir)
    }
}
