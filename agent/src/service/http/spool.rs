//! Temporary files in the state, which hold the bytes of slow clients so that memory does not have to.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The most that all of them hold together.
const MAX_BYTES: u64 = 2 << 30;

/// Where the files go, and how much they hold.
pub(in crate::service) struct SpoolSpace {
    dir: PathBuf,
    used_bytes: AtomicU64,
}

impl SpoolSpace {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), used_bytes: AtomicU64::new(0) }
    }
}

/// A file without a name, which is written and then read once. The system removes it, even after a crash.
pub(super) struct Spool {
    file: File,
    len: u64,
    position: u64,
    space: Arc<SpoolSpace>,
}

impl Spool {
    pub fn create(space: &Arc<SpoolSpace>) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(&space.dir)?, len: 0, position: 0, space: space.clone() })
    }

    /// After a failure nothing more may be appended, but what was appended before can still be read.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let len = bytes.len() as u64;
        if self.space.used_bytes.load(Ordering::Relaxed) + len > MAX_BYTES {
            return Err(io::Error::other("slow clients have used up the room for temporary files"));
        }
        self.file.write_all(bytes)?;
        self.space.used_bytes.fetch_add(len, Ordering::Relaxed);
        self.len += len;
        Ok(())
    }

    /// The next bytes, at most `limit` of them. It gives none at the end.
    pub fn read(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        if self.position == 0 {
            self.file.rewind()?;
        }
        let mut bytes = vec![0; (self.len - self.position).min(limit as u64) as usize];
        self.file.read_exact(&mut bytes)?;
        self.position += bytes.len() as u64;
        Ok(bytes)
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.space.used_bytes.fetch_sub(self.len, Ordering::Relaxed);
    }
}
