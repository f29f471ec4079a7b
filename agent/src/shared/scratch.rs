//! Bytes that are written once and then read at any place: in memory while they are few, and otherwise in a private file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Shared;
use crate::host::{File, Fs};

/// More bytes than this go to a file.
const BYTES_IN_MEMORY: usize = 1 << 20;

/// The bytes must be flushed before they are read. Their file is removed when this is dropped.
pub(crate) struct ScratchBytes {
    fs: Arc<dyn Fs>,
    path: PathBuf,
    /// The bytes that are not in the file.
    buffer: Vec<u8>,
    file: Option<Box<dyn File>>,
    bytes_in_file: u64,
}

impl ScratchBytes {
    pub fn new(shared: &Shared) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let path = shared.scratch().join(format!("index-{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        Self { fs: shared.host.fs.clone(), path, buffer: Vec::new(), file: None, bytes_in_file: 0 }
    }

    /// Exactly `len` bytes at `offset`, if they can be read.
    pub fn read(&self, offset: u64, len: usize) -> Option<Vec<u8>> {
        match &self.file {
            Some(file) => file.read_vec(offset, len).ok().filter(|bytes| bytes.len() == len),
            None => self.buffer.get(usize::try_from(offset).ok()?..)?.get(..len).map(<[u8]>::to_vec),
        }
    }

    fn move_buffer_to_file(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                self.fs.create_private_dirs(self.path.parent().unwrap_or(Path::new("")))?;
                self.file.insert(self.fs.open_write(&self.path)?)
            }
        };
        file.write_at(&self.buffer, self.bytes_in_file)?;
        self.bytes_in_file += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}

impl Write for ScratchBytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() > BYTES_IN_MEMORY {
            self.move_buffer_to_file()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.file.is_some() {
            self.move_buffer_to_file()?;
        }
        self.buffer.shrink_to_fit();
        Ok(())
    }
}

impl Drop for ScratchBytes {
    fn drop(&mut self) {
        if self.file.take().is_some() {
            // What is left behind goes when the scratch directory is next cleared.
            let _ = self.fs.remove_file(&self.path);
        }
    }
}
