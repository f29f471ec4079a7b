//! Where an index that the archive builds is held: in memory while it is short, and otherwise in a private file.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::files::IndexStorage;
use crate::host::{File, Fs};
use crate::shared::Shared;

/// A longer index goes to a scratch file.
const INDEX_BYTES_IN_MEMORY: usize = 4 << 20;

/// An index that is being written.
pub(super) struct IndexOutput<'a> {
    shared: &'a Shared,
    buffer: Vec<u8>,
    spilled: Option<ScratchFile>,
}

impl<'a> IndexOutput<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, buffer: Vec::new(), spilled: None }
    }

    pub fn into_storage(self) -> IndexStorage {
        self.spilled.map_or(IndexStorage::Memory(self.buffer), IndexStorage::Scratch)
    }
}

impl Write for IndexOutput<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if self.spilled.is_none() && self.buffer.len() > INDEX_BYTES_IN_MEMORY {
            self.spilled = Some(ScratchFile::create(self.shared)?);
        }
        if let Some(scratch) = &mut self.spilled {
            scratch.file().write_at(&self.buffer, scratch.len)?;
            scratch.len += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A private file that is removed when this is dropped.
pub(super) struct ScratchFile {
    fs: Arc<dyn Fs>,
    path: PathBuf,
    file: Box<dyn File>,
    len: u64,
}

impl ScratchFile {
    fn create(shared: &Shared) -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let fs = shared.host.fs.clone();
        let dir = shared.scratch();
        let path = dir.join(format!("index-{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        fs.create_private_dirs(&dir)?;
        Ok(Self { file: fs.open_write(&path)?, fs, path, len: 0 })
    }

    pub fn file(&self) -> &(dyn File + 'static) {
        &*self.file
    }
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        // What is left behind goes when the scratch directory is next cleared.
        let _ = self.fs.remove_file(&self.path);
    }
}
