//! Storing a file's bytes, before any record names them.

use std::io::{self, Read, Write};

use leaflog_format::FileRef;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::FileInfo;
use crate::error::{Error, Result};
use crate::objects::{BlobWriter, Staged};
use crate::store::Store;

/// A file that is being stored, from [`Store::create_file`]. Dropping it unfinished stores nothing.
pub struct FileWriter {
    /// The writer, or its first error. It cannot go on after one, since what it had taken may be lost.
    writer: Result<BlobWriter>,
    executable: bool,
    private: bool,
    store: Store,
}

/// A file whose bytes are durable, and which shows nowhere yet.
///
/// It serialises as `{"$file": …}`, so it can be put by itself or as a field of an object, though not
/// inside an array. Keep it until that write is committed: afterwards, bytes that no record names are collected.
pub struct StagedFile {
    pub(crate) file: FileRef,
    _staged: Staged,
    _store: Store,
}

impl FileWriter {
    pub(super) fn new(store: &Store) -> Result<Self> {
        let writer = BlobWriter::new(&store.shared().objects)?;
        Ok(Self { writer: Ok(writer), executable: false, private: false, store: store.clone() })
    }

    /// Says whether the file is a program. It is not, unless this says so.
    pub fn set_executable(&mut self, executable: bool) {
        self.executable = executable;
    }

    /// Says whether only its owner is to read the file once it is restored. That is not so, unless this says so.
    /// A store of format 1 refuses the write of such a file.
    pub fn set_private(&mut self, private: bool) {
        self.private = private;
    }

    pub(crate) fn read_from(&mut self, from: &mut dyn Read) -> Result<()> {
        let read = self.writer.as_mut().map_err(|error| Error::clone(error))?.read_from(from);
        if let Err(error) = &read {
            self.writer = Err(error.clone());
        }
        read
    }

    /// Makes the bytes durable.
    ///
    /// # Errors
    ///
    /// If this or any earlier write to the folder failed.
    pub fn finish(self) -> Result<StagedFile> {
        let mut writer = self.writer?;
        let file = FileRef { blob: writer.end_blob()?, executable: self.executable, private: self.private };
        Ok(StagedFile { file, _staged: writer.finish()?, _store: self.store })
    }
}

impl Write for FileWriter {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        let len = bytes.len();
        self.read_from(&mut bytes).map_err(io::Error::other)?;
        Ok(len)
    }

    /// Does nothing: only [`finish`](Self::finish) makes anything durable.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl StagedFile {
    /// Its size and digest, and whether it is a program or private.
    pub fn info(&self) -> FileInfo {
        self.file.into()
    }
}

impl Serialize for StagedFile {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(Some(1))?;
        map.serialize_entry("$file", &self.file)?;
        map.end()
    }
}
