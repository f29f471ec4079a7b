//! Bytes that are written once and then read at any place: in memory while they are few, and otherwise in a private file.

use std::io::{self, Write};

use leaflog_format::index::Bytes;

use super::Shared;
use crate::sorter::Spill;

/// More bytes than this go to a file.
const BYTES_IN_MEMORY: usize = 1 << 20;

/// The bytes must be flushed before they are read. Their file is removed when this is dropped.
pub(crate) struct ScratchBytes {
    spill: Spill,
    /// The bytes that are not in the file.
    buffer: Vec<u8>,
}

impl ScratchBytes {
    pub fn new(shared: &Shared) -> Self {
        Self { spill: Spill::new(shared.host.fs.clone(), &shared.scratch()), buffer: Vec::new() }
    }

    fn is_in_memory(&self) -> bool {
        self.spill.parts.is_empty()
    }

    /// Exactly `len` bytes at `offset`, if they can be read.
    pub fn read(&self, offset: u64, len: usize) -> Option<Vec<u8>> {
        if self.is_in_memory() {
            return Bytes::read(&&self.buffer[..], offset, len).ok();
        }
        let mut bytes = vec![0; len];
        self.spill.read_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    fn move_buffer_to_file(&mut self) -> io::Result<()> {
        self.spill.write_part(&self.buffer)?;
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
        if !self.is_in_memory() {
            self.move_buffer_to_file()?;
        }
        self.buffer.shrink_to_fit();
        Ok(())
    }
}
