//! Writing a file out with holes where it has only zeros, so that a disk image takes no more room than it did.

use std::fs;
use std::io::{self, Write};

use crate::host::File;

/// The usual block of a disk. Less than this cannot be a hole.
const BLOCK_BYTES: usize = 4096;
static ZEROS: [u8; 16 * BLOCK_BYTES] = [0; 16 * BLOCK_BYTES];

/// Fills a new, empty file from its start. The file has its whole length only after [`finish`](Self::finish).
pub(crate) struct SparseWriter {
    file: fs::File,
    /// How many bytes it has been given.
    given: u64,
    /// How long the file is. All that was given beyond this is zeros.
    len: u64,
}

impl SparseWriter {
    pub fn new(file: fs::File) -> Self {
        Self { file, given: 0, len: 0 }
    }

    /// Adds the zeros at the end, and gives the file back.
    pub fn finish(mut self) -> io::Result<fs::File> {
        self.add_zeros()?;
        Ok(self.file)
    }

    /// Extends the file to all that was given. Some mounts can only append, so there the zeros are written.
    fn add_zeros(&mut self) -> io::Result<()> {
        let wanted = self.given;
        if self.len < wanted && self.file.set_len(wanted).is_ok() && self.file.stat()?.len == wanted {
            self.len = wanted;
        }
        while self.len < wanted {
            self.append(&ZEROS[..(wanted - self.len).min(ZEROS.len() as u64) as usize])?;
        }
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_at(bytes, self.len)?;
        self.len += bytes.len() as u64;
        Ok(())
    }
}

impl Write for SparseWriter {
    /// Takes the blocks at the start of `bytes` that all have only zeros, or that all have something else.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_zeros = |block: &[u8]| *block == ZEROS[..block.len()];
        let left_of_block = BLOCK_BYTES - (self.given % BLOCK_BYTES as u64) as usize;
        let (first, rest) = bytes.split_at(left_of_block.min(bytes.len()));
        let is_hole = is_zeros(first);
        let alike = rest.chunks(BLOCK_BYTES).take_while(|block| is_zeros(block) == is_hole);
        let taken = first.len() + alike.map(<[u8]>::len).sum::<usize>();
        if !is_hole {
            self.add_zeros()?;
            self.append(&bytes[..taken])?;
        }
        self.given += taken as u64;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
