//! Reading a file that another program may be writing, so that what is read is one version of it or an error.
//!
//! A write shows in the file's length or times, which are compared after every read. It may not show if the times were
//! set only just before: they are coarse on some disks, and a long write or a mapping sets them at its start. So a
//! file that was changed lately is read twice.

use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Session;
use crate::error::{IoContext, Result};
use crate::host::{File, Fs, Stat};

/// How long to wait before each attempt.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(50), Duration::from_millis(500)];
/// A file whose times are this close to now is read twice. FAT's times have steps of two seconds.
const LATELY: Duration = Duration::from_secs(5);
const BUFFER_BYTES: u64 = 256 << 10;

/// A regular file, whose reads fail once it has changed.
pub(super) struct SteadyFile {
    file: Box<dyn File>,
    /// What its name stood for when it was opened. Stdin has no name.
    pub metadata: Option<Metadata>,
    opened: Stat,
    start: u64,
    offset: u64,
    /// The checksum of what has been read, if the file is to be read twice.
    checksum: Option<crc32fast::Hasher>,
    has_ended: bool,
    has_changed: bool,
}

impl SteadyFile {
    /// Opens the file of which `metadata` has just been read.
    pub fn open(fs: &dyn Fs, path: &Path, metadata: Metadata) -> io::Result<Self> {
        if !metadata.is_file() {
            return Err(io::Error::other("it is no longer a file"));
        }
        Self::new(fs.open(path)?, Some(metadata), 0)
    }

    fn new(file: Box<dyn File>, metadata: Option<Metadata>, start: u64) -> io::Result<Self> {
        let opened = file.stat()?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let is_recent = |nanos| now.abs_diff(Duration::from_nanos(nanos)) < LATELY;
        let checksum = (is_recent(opened.modified_ns) || is_recent(opened.changed_ns)).then(Default::default);
        Ok(Self {
            file,
            metadata,
            opened,
            start,
            offset: start,
            checksum,
            has_ended: false,
            has_changed: false,
        })
    }

    /// How many bytes it should give.
    pub fn size(&self) -> u64 {
        self.opened.len.saturating_sub(self.start)
    }

    /// The size of a buffer that takes a small file, and finds its end, in one read.
    pub fn buffer_bytes(&self) -> usize {
        self.size().saturating_add(1).clamp(4 << 10, BUFFER_BYTES) as usize
    }

    fn looks_the_same(&self) -> io::Result<bool> {
        let marks = |stat: Stat| (stat.len, stat.modified_ns, stat.changed_ns);
        Ok(marks(self.file.stat()?) == marks(self.opened))
    }

    fn reads_the_same(&mut self) -> io::Result<bool> {
        // A file that does not have the length which it claims is made up for each reader, as in /proc.
        let Some(first) = self.checksum.take().filter(|_| self.offset == self.opened.len) else {
            return Ok(true);
        };
        let mut second = crc32fast::Hasher::new();
        let mut buffer = vec![0; self.buffer_bytes()];
        for offset in (self.start..self.offset).step_by(buffer.len()) {
            let len = self.file.read_at(&mut buffer, offset)?;
            second.update(&buffer[..len]);
        }
        Ok(first.finalize() == second.finalize())
    }
}

impl Read for SteadyFile {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut len = 0;
        if !self.has_ended && !self.has_changed {
            len = self.file.read_at(into, self.offset)?;
            self.offset += len as u64;
            if let Some(checksum) = &mut self.checksum {
                checksum.update(&into[..len]);
            }
            self.has_ended = len < into.len();
            self.has_changed = !self.looks_the_same()? || (self.has_ended && !self.reads_the_same()?);
        }
        if self.has_changed { Err(io::Error::other("it changed while it was read")) } else { Ok(len) }
    }
}

/// Lets `take` read the file that `open` gives, and starts again if the file changes meanwhile. So `take` must have
/// no effect if its input fails.
pub(super) fn read_steadily<T>(
    open: impl Fn() -> io::Result<SteadyFile>,
    mut take: impl FnMut(&mut SteadyFile) -> T,
) -> io::Result<T> {
    for pause in PAUSES {
        std::thread::sleep(pause);
        let mut file = open()?;
        let outcome = take(&mut file);
        if !file.has_changed {
            return Ok(outcome);
        }
    }
    Err(io::Error::other("it changed each time that it was read; try again once nothing writes to it"))
}

/// [`read_steadily`] for the input of a command, which is stdin if `path` is `-`. If that is no regular file, it
/// reads nothing and returns `None`.
pub(super) fn read_regular_input<T>(
    session: &Session,
    path: &Path,
    take: impl FnMut(&mut SteadyFile) -> Result<T>,
) -> Result<Option<T>> {
    let outcome = if path == Path::new("-") {
        let Some((stdin, start)) = stdin_as_file() else { return Ok(None) };
        let open = || SteadyFile::new(Box::new(stdin.try_clone()?), None, start);
        read_steadily(open, take).at("read", Path::new("stdin"))?
    } else if fs::metadata(path).at("read", path)?.is_file() {
        let disk = &*session.place()?.setup.host.fs;
        read_steadily(|| SteadyFile::open(disk, path, fs::metadata(path)?), take).at("read", path)?
    } else {
        return Ok(None);
    };
    outcome.map(Some)
}

/// The regular file that stdin comes from, if it does, and how much of it others have read.
#[cfg(unix)]
fn stdin_as_file() -> Option<(fs::File, u64)> {
    use std::io::Seek;
    use std::os::fd::AsFd;
    // Stdin that cannot be examined is read as a stream, which reports any error.
    let mut file = fs::File::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    let start = file.stream_position().ok()?;
    file.metadata().ok()?.is_file().then_some((file, start))
}

/// On Windows a pipe can pass for a regular file, so stdin is always read as a stream.
#[cfg(windows)]
fn stdin_as_file() -> Option<(fs::File, u64)> {
    None
}
