//! The outside world as parameters: files, time and randomness.
//!
//! The engine touches nothing else, so a test can give it a disk that loses power and a clock that jumps.

mod computer_id;
pub(crate) mod forks;
mod patient;
mod real;
mod refusals;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use leaflog_cache::Mapping;
use leaflog_format::Time;
use serde::{Deserialize, Serialize};

pub use self::computer_id::GIVEN_ID_PREFIX;
pub(crate) use self::computer_id::{COMPUTER_VARIABLE, PLACEHOLDER_IDS, hash_of_id, vague_hosts};
pub(crate) use self::patient::Hurry;
pub use self::patient::{OnWrite, Patient};
pub(crate) use self::refusals::{is_out_of_descriptors, sync_dir};

/// What the names of files that are still being written start with.
pub(crate) const TEMPORARY_PREFIX: &str = "~syncthing~leaflog-";

/// Everything that the engine may touch.
#[derive(Clone)]
pub struct Host {
    /// Files.
    pub fs: Arc<dyn Fs>,
    /// Time.
    pub clock: Arc<dyn Clock>,
    /// Randomness.
    pub random: Arc<dyn Random>,
    /// Tells this computer from others. Two homes on one computer share it. It is the system's machine id, or
    /// [`GIVEN_ID_PREFIX`] and what the user calls the computer, or empty if the computer is unknown.
    pub id: String,
}

/// Calendar time, which may jump, and elapsed time, which may not.
pub trait Clock: Send + Sync {
    /// The wall clock.
    fn now(&self) -> Time;
    /// Time since some fixed moment of this process.
    fn elapsed(&self) -> Duration;
    /// Waits for other programs to get on with their work. A clock that a test drives need not.
    fn pause(&self, _length: Duration) {}
}

/// A source of unpredictable bytes.
pub trait Random: Send + Sync {
    /// Overwrites `bytes`.
    fn fill(&self, bytes: &mut [u8]) -> io::Result<()>;
}

/// What kind of thing a name stands for. Links are not followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    /// A regular file.
    File,
    /// A directory.
    Dir,
    /// A link, pipe or device.
    Other,
}

/// What is known of a file without reading it. While it stays equal, the bytes are taken to be the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    /// File, directory or neither.
    pub kind: FileKind,
    /// Length in bytes.
    pub len: u64,
    /// Bytes of disk that it takes.
    pub allocated: u64,
    /// Modified time, in nanoseconds since 1970.
    pub modified_ns: u64,
    /// Change time, in nanoseconds since 1970; 0 where there is none.
    pub changed_ns: u64,
    /// Inode number; 0 where there is none.
    pub inode: u64,
}

/// A whole file in memory.
pub type Mapped = Box<dyn Mapping>;

/// A held lock. Dropping it lets go.
pub type Lock = Box<dyn Send + Sync>;

/// A file system. Nothing is durable until the file, and for a new name its directory, is synced.
pub trait Fs: Send + Sync {
    /// Opens a regular file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Opens a regular file for reading and writing, creating it if need be. It never follows a link.
    fn open_write(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Describes a name, without following a link.
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    /// The inode and the length of [`stat`](Self::stat). Asking for the times too can slow later writes and syncs.
    fn measure(&self, path: &Path) -> io::Result<(u64, u64)> {
        self.stat(path).map(|found| (found.inode, found.len))
    }
    /// A number that a file keeps for life and that a copy of it does not share; 0 where there is none.
    /// On Windows this opens the file, which is why [`stat`](Self::stat) does not give it.
    fn file_id(&self, path: &Path) -> io::Result<u64> {
        self.stat(path).map(|found| found.inode)
    }
    /// Whether a cloud drive has taken a file's bytes off this disk, and would download them if the file were read.
    fn is_dataless(&self, _path: &Path) -> bool {
        false
    }
    /// How many more bytes the disk of a directory would take, if it says.
    fn free_bytes(&self, _dir: &Path) -> Option<u64> {
        None
    }
    /// The names in a directory, sorted. Those that are not UTF-8 are changed so that they are.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Creates one directory, whose parent must exist. A private one admits only its user.
    fn create_dir(&self, path: &Path, private: bool) -> io::Result<()>;
    /// Moves a file over another, or a directory to a free name. It may wait while another program holds either.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Removes an empty directory.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Makes the names in a directory durable.
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// Maps a finished file of the cache. Never use it on the folder, where others may cut files short.
    fn map(&self, path: &Path) -> io::Result<Mapped>;
    /// Takes an exclusive lock on a file of `state`, creating it if need be; `None` while another holds it.
    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>>;
}

/// An open file.
pub trait File: Send + Sync {
    /// Reads at `offset` and returns how much: less than asked only at the end of the file.
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Reads at `offset` as much as needs no waiting, which may be nothing, and returns how much.
    fn read_ready(&self, _into: &mut [u8], _offset: u64) -> usize {
        0
    }
    /// Writes all of `bytes` at `offset`.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Cuts the file, or extends it with zeros.
    fn set_len(&self, len: u64) -> io::Result<()>;
    /// Sets the modified time, in nanoseconds since 1970.
    fn set_modified(&self, nanos: u64) -> io::Result<()>;
    /// Lets only its user read it, where files have such permissions.
    fn make_private(&self) -> io::Result<()> {
        Ok(())
    }
    /// Has the disk begin on what has been written, so that a later sync waits less. It promises nothing.
    fn begin_sync(&self) {}
    /// Makes the bytes and the length durable.
    fn sync(&self) -> io::Result<()>;
    /// Describes the open file.
    fn stat(&self) -> io::Result<Stat>;
}

impl dyn File {
    /// Up to `len` bytes at `offset`. The caller bounds `len`: it is allocated.
    pub fn read_vec(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let read = self.read_at(&mut bytes, offset)?;
        bytes.truncate(read);
        Ok(bytes)
    }
}

impl dyn Fs {
    /// A whole file, refused if it is longer than `max_bytes`.
    pub fn read(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        let file = self.open(path)?;
        let len = file.stat()?.len;
        if len > max_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.read_vec(0, len as usize)
    }

    /// Creates a private directory and its missing parents, durably.
    pub fn create_private_dirs(&self, path: &Path) -> io::Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        match self.create_dir(path, true) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.create_private_dirs(parent)?;
                return self.create_private_dirs(path);
            }
            other => other?,
        }
        self.sync_dir(parent)
    }

    /// Syncs `dir` and so many of its `parents`, before something in it is relied on. That a directory exists does not
    /// mean that its name is durable: the process that created it may have died before it synced that.
    pub(crate) fn sync_dir_and_parents(&self, dir: &Path, parents: usize) -> io::Result<()> {
        dir.ancestors().take(1 + parents).try_for_each(|dir| self.sync_dir(dir))
    }

    /// Syncs `top` and every directory beneath it, so that no power cut brings back a file that has been removed there.
    pub(crate) fn sync_dirs_beneath(&self, top: &Path) -> io::Result<()> {
        let mut unvisited = vec![top.to_owned()];
        while let Some(path) = unvisited.pop() {
            if if_present(self.stat(&path))?.is_some_and(|found| found.kind == FileKind::Dir) {
                if_present(self.sync_dir(&path))?;
                let names = if_present(self.list(&path))?.unwrap_or_default();
                unvisited.extend(names.iter().map(|name| path.join(name)));
            }
        }
        Ok(())
    }

    /// Gives `path` the bytes that `fill` writes, all at once and durably: temporary name, sync, rename,
    /// sync the directory. Sync tools skip the temporary name.
    pub fn replace_with(
        &self,
        path: &Path,
        fill: impl FnOnce(&dyn File) -> io::Result<()>,
    ) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let temporary = path.with_file_name(format!("{TEMPORARY_PREFIX}{name}.tmp"));
        // What is left under that name may be a link, even a hard one, so it is never written through.
        let written = if_present(self.remove_file(&temporary)).and_then(|_| {
            let file = self.open_write(&temporary)?;
            fill(&*file)?;
            file.sync()?;
            drop(file);
            self.rename(&temporary, path)
        });
        if written.is_err() {
            // A full disk gets its space back; the first error is the one to report.
            let _ = self.remove_file(&temporary);
        }
        written?;
        self.sync_dir(path.parent().unwrap_or(path))
    }

    /// [`replace_with`](Self::replace_with) for bytes in memory.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.replace_with(path, |file| file.write_at(bytes, 0))
    }
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Writes a file from its start, as a stream.
pub(crate) struct Appender {
    pub file: Box<dyn File>,
    offset: u64,
}

impl Appender {
    pub fn new(file: Box<dyn File>) -> Self {
        Self { file, offset: 0 }
    }
}

impl io::Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(bytes, self.offset)?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
