//! Reading a stored file.

use std::fmt;
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use leaflog_format::{FileRef, MachineId, NodePath};

use super::FileInfo;
use crate::error::{Error, ErrorKind, Result};
use crate::objects::{BlobReader, Objects};
use crate::problem::Problem;

/// A stored file, open for reading, as it was when it was opened.
///
/// Every byte is checked before it is given out. A read fails if the bytes have not arrived or are damaged,
/// and can be tried again; the [`io::Error`] then wraps an [`Error`] whose kind says which.
pub struct FileReader {
    path: NodePath,
    file: FileRef,
    /// Whose object store has the bytes.
    machine: MachineId,
    blob: BlobReader,
    objects: Objects,
    /// The chunk that is being given out, and how much of it has been.
    chunk: Arc<Vec<u8>>,
    used: usize,
    position: u64,
}

impl FileReader {
    pub(crate) fn new(objects: &Objects, path: NodePath, machine: MachineId, file: FileRef) -> Self {
        let blob = BlobReader::new(objects, machine, &file.blob);
        Self {
            path,
            file,
            machine,
            blob,
            objects: objects.clone(),
            chunk: Arc::default(),
            used: 0,
            position: 0,
        }
    }

    /// As [`BlobReader::after`].
    #[cfg(feature = "service")]
    pub(crate) fn after(self, earlier: Option<Self>) -> Self {
        Self { blob: self.blob.after(earlier.map(|earlier| earlier.blob)), ..self }
    }

    /// What the tree says of it, which is known even if its bytes have not arrived.
    pub fn info(&self) -> FileInfo {
        self.file.into()
    }

    /// Writes the whole file to `to`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Pending`] if some of its files are still on their way, and [`ErrorKind::Damaged`] if one
    /// is wrong. What has been written by then is a correct beginning of the file.
    pub fn copy_to(&mut self, to: &mut dyn Write) -> Result<()> {
        self.copy_range(0..self.file.blob.size, to)
    }

    /// Fails, without reading much, if a file that `range` needs is missing or short.
    pub(crate) fn check_presence(&mut self, range: Range<u64>) -> Result<()> {
        self.blob.check_presence(range).map_err(|problem| {
            self.objects.doubt_record(&self.path);
            self.objects.error_of_read(self.machine, problem).within(&self.path)
        })
    }

    pub(crate) fn copy_range(&mut self, range: Range<u64>, to: &mut dyn Write) -> Result<()> {
        self.move_to(range.start);
        while self.position < range.end {
            let wanted = usize::try_from(range.end - self.position).unwrap_or(usize::MAX);
            let bytes = self.fill()?;
            let len = bytes.len().min(wanted);
            if len == 0 {
                break;
            }
            let written = to.write_all(&bytes[..len]);
            written.map_err(|error| {
                Error::new(ErrorKind::Io, format_args!("cannot write out {}: {error}", self.path))
            })?;
            self.consume(len);
        }
        Ok(())
    }

    fn fill(&mut self) -> Result<&[u8]> {
        if self.used == self.chunk.len() {
            let next = self.blob.next_chunk().map_err(|problem| self.failure(problem))?;
            self.chunk = next.unwrap_or_default();
            self.used = 0;
        }
        Ok(&self.chunk[self.used..])
    }

    fn failure(&self, problem: Problem) -> Error {
        self.objects.doubt_record(&self.path);
        self.objects
            .error_of_read(self.machine, problem)
            .within(format_args!("cannot read {} from byte {}", self.path, self.position))
    }

    fn move_to(&mut self, offset: u64) {
        let start = self.position - self.used as u64;
        match offset.checked_sub(start).filter(|within| *within <= self.chunk.len() as u64) {
            Some(within) => self.used = within as usize,
            None => {
                self.blob.seek(offset);
                self.chunk = Arc::default();
                self.used = 0;
            }
        }
        self.position = offset;
    }
}

impl fmt::Debug for FileReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileReader").field("path", &self.path).field("position", &self.position).finish()
    }
}

impl BufRead for FileReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.fill().map_err(io::Error::other)
    }

    fn consume(&mut self, amount: usize) {
        let amount = amount.min(self.chunk.len() - self.used);
        self.used += amount;
        self.position += amount as u64;
    }
}

impl Read for FileReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(into)?;
        self.consume(len);
        Ok(len)
    }
}

impl Seek for FileReader {
    fn seek(&mut self, from: SeekFrom) -> io::Result<u64> {
        let offset = match from {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(delta) => self.file.blob.size.checked_add_signed(delta),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
        };
        self.move_to(offset.ok_or(io::ErrorKind::InvalidInput)?);
        Ok(self.position)
    }
}
