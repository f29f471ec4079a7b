//! What can be told of a file of the folder without reading it.

use leaflog_format::{Hash, Time};
use serde::{Deserialize, Serialize};

use crate::host::{FileKind, Stat};

/// One version of a file. While it stays equal, the file's bytes are taken to be the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct FileVersion(pub(super) Stat);

impl FileVersion {
    /// How many bytes can be read from it.
    pub fn len(&self) -> u64 {
        self.0.len
    }

    /// How much of the disk its removal would free.
    pub fn disk_bytes(&self) -> u64 {
        self.0.allocated
    }

    /// Whether it is a regular file, and not a link to one.
    pub fn is_file(&self) -> bool {
        self.0.kind == FileKind::File
    }

    pub fn is_dir(&self) -> bool {
        self.0.kind == FileKind::Dir
    }

    /// When it last changed on this disk. Sync tools set the modified time to the one that the file had on its
    /// writer's disk, so that is used only on a system that has no change time.
    pub(super) fn changed(&self) -> Time {
        let nanoseconds = if self.0.changed_ns > 0 { self.0.changed_ns } else { self.0.modified_ns };
        Time(nanoseconds / 1000)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let numbers = [self.0.len, self.0.modified_ns, self.0.changed_ns, self.0.inode];
        Fingerprint(Hash::of(numbers.map(u64::to_be_bytes).as_flattened()).prefix())
    }
}

/// A short stand-in for one version of a file, or of several files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Fingerprint(pub(super) u64);

impl Fingerprint {
    /// That of files which are all missing.
    pub const NO_FILES: Self = Self(0);

    /// The fingerprint of a log's files so far and its next one. The state stores these, so the formula must stay.
    pub(super) fn and_log_part(self, next: Self) -> Self {
        Self(self.0.rotate_left(1) ^ next.0)
    }

    /// The fingerprint of these files and one more, which may be one of them again.
    pub fn and(self, next: Self) -> Self {
        Self(self.0.rotate_left(1).wrapping_add(next.0))
    }
}
