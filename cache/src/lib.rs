//! Leaflog's disposable local cache: an ordered map of bytes, in which the last write wins.
//!
//! A [`Snapshot`] is a small in-memory tail over a few immutable, memory-mapped, sorted *runs*. A [`Cache`]
//! writes and merges the runs, and names the durable ones in a manifest. What stays true:
//!
//! - A snapshot never changes under its holder, and reading one takes no lock.
//! - After a crash, the cache opens as it was at a checkpoint, or empty.
//! - Each page is checked when it is first read. Damage is [`Error::Damaged`], never a wrong answer.

#![forbid(unsafe_code)]

mod cache;
mod fields;
mod initials;
mod manifest;
mod merge;
mod policy;
mod rewrite;
mod run;
mod snapshot;

use std::io;

pub use cache::Cache;
pub use policy::{Merging, Tuning};
pub use rewrite::{LongMerge, Merged};
pub use snapshot::Snapshot;

/// A key with its new value, or with `None` to delete it.
pub type Change<'a> = (&'a [u8], Option<&'a [u8]>);

/// One flat directory, which only one [`Cache`] writes at a time.
pub trait Storage: Send + Sync {
    /// The names of all files.
    fn list(&self) -> io::Result<Vec<String>>;
    /// A whole small file.
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;
    /// Gives a file new bytes, atomically and durably, and makes every name in the directory durable.
    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()>;
    /// Starts a new file. Writes come in large pieces, so they need no buffer.
    fn create(&self, name: &str) -> io::Result<Box<dyn io::Write>>;
    /// Makes the bytes of a finished file durable.
    fn sync(&self, name: &str) -> io::Result<()>;
    /// Maps a finished file. The bytes must stay readable after the file is removed.
    fn map(&self, name: &str) -> io::Result<Box<dyn Mapping>>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
}

/// A whole file in memory.
pub trait Mapping: AsRef<[u8]> + Send + Sync {
    /// Lets the pages read so far leave this process's resident memory. The bytes stay readable.
    fn release(&self) {}
}

impl Mapping for Vec<u8> {}

/// Why the cache could not answer or be written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file is not what was written, or has vanished. Start again from [`Cache::empty`].
    #[error("the cache is damaged: {0}")]
    Damaged(String),
    /// The disk refused. Nothing has changed, and the call can be repeated.
    #[error("the cache cannot be used: {0}")]
    Io(#[from] io::Error),
}

impl Error {
    #[cold]
    fn damaged(file: &str, what: &str) -> Error {
        Error::Damaged(format!("{file} {what}"))
    }

    /// The failure of a call that needs `file`, or its directory, to exist.
    fn on(file: &str, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::NotFound => Error::damaged(file, "has vanished"),
            _ => Error::Io(error),
        }
    }
}
