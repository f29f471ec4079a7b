//! One file of the folder, open for reading. In an encrypted store, its lengths, offsets and bytes are those of the plaintext.

use std::io;
use std::path::Path;

use leaflog_format::Hash;

use super::FileVersion;
use super::page_reader::PageReader;
use crate::host::{File, Fs};
use crate::problem::{Problem, Reason};

/// A large file is read in pieces of this length. One stays in the processor's cache between reading and hashing.
const PIECE_BYTES: u64 = 256 << 10;

pub(crate) struct FolderFile {
    pub name: String,
    pub version: FileVersion,
    pub(super) file: Box<dyn File>,
    pub(super) pages: Option<Box<PageReader>>,
}

impl FolderFile {
    /// Opens the file at `path`, which is a private copy of the folder's file `name`.
    pub(super) fn open_copy(fs: &dyn Fs, path: &Path, name: &str) -> Result<Self, Problem> {
        Self::of(fs.open(path), name)
    }

    /// The file as it is stored.
    pub(super) fn of(opened: io::Result<Box<dyn File>>, name: &str) -> Result<Self, Problem> {
        let failed = |error| Problem::io(name, &error);
        let file = opened.map_err(failed)?;
        let version = FileVersion(file.stat().map_err(failed)?);
        if !version.is_file() {
            return Err(Problem::new(name, Reason::Unreadable));
        }
        Ok(Self { name: name.into(), version, file, pages: None })
    }

    pub fn len(&self) -> u64 {
        self.version.len()
    }

    /// Exactly `len` bytes at `offset`. Nothing is allocated for bytes that the file does not have.
    pub fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>, Problem> {
        if offset.checked_add(len as u64).is_none_or(|end| end > self.len()) {
            return Err(self.problem(Reason::Short));
        }
        let mut bytes = vec![0; len];
        self.read_into(offset, &mut bytes).map(|()| bytes)
    }

    /// Fills `bytes` from `offset`. A read up to the end of an encrypted file fails unless its writer ended it there.
    pub fn read_into(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Problem> {
        let Some(pages) = &self.pages else {
            let read = self.file.read_at(bytes, offset).map_err(|error| Problem::io(&self.name, &error))?;
            return if read == bytes.len() { Ok(()) } else { Err(self.problem(Reason::Short)) };
        };
        pages.read(&*self.file, &self.name, offset, bytes).map_err(|(_, problem)| problem)?;
        if offset + bytes.len() as u64 == self.len() {
            pages.page_at(&*self.file, &self.name, self.len())?;
        }
        Ok(())
    }

    /// As [`read`](Self::read), for a log, whose records have checks of their own. In an encrypted file, it returns what comes
    /// before the first page that is cut or wrong.
    pub fn read_sound_part(&self, offset: u64, len: usize) -> Result<Vec<u8>, Problem> {
        let Some(pages) = self.pages.as_ref().filter(|_| offset <= self.len()) else {
            return self.read(offset, len);
        };
        let mut bytes = vec![0; len.min((self.len() - offset) as usize)];
        match pages.read(&*self.file, &self.name, offset, &mut bytes) {
            Ok(()) => {}
            Err((_, problem)) if problem.reason.may_be_whole() => return Err(problem),
            Err((sound, _)) => bytes.truncate(sound),
        }
        Ok(bytes)
    }

    /// Shows `visit` the first `len` bytes, in pieces that cut no record of a log.
    pub fn read_pieces<E: From<Problem>>(
        &self,
        len: u64,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut buffer = vec![0; PIECE_BYTES.min(len) as usize];
        for offset in (0..len).step_by(PIECE_BYTES as usize) {
            let piece = &mut buffer[..PIECE_BYTES.min(len - offset) as usize];
            self.read_into(offset, piece)?;
            visit(piece)?;
        }
        Ok(())
    }

    /// The hash of its first `len` bytes.
    pub fn hash(&self, len: u64) -> Result<Hash, Problem> {
        self.hash_while(len, |_| ())
    }

    /// As [`hash`](Self::hash), and shows `inspect` each piece on the way.
    pub fn hash_while(&self, len: u64, mut inspect: impl FnMut(&[u8])) -> Result<Hash, Problem> {
        let mut hasher = blake3::Hasher::new();
        self.read_pieces(len, |piece| {
            hasher.update(piece);
            inspect(piece);
            Ok::<_, Problem>(())
        })?;
        Ok(hasher.finalize().into())
    }

    pub fn problem(&self, reason: Reason) -> Problem {
        Problem::new(&self.name, reason)
    }
}
