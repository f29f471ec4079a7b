//! Writing the two files of one of this machine's open logs.

use std::path::PathBuf;
use std::time::Duration;

use leaflog_format::{LogBytes, LogCursor, LogId, LogPart};

use super::output::{Ending, Output};
use super::{Fingerprint, Folder, LOG_PARTS};
use crate::error::{IoContext, Result};
use crate::host::File;

/// Appends that follow each other this closely are a *burst*. Within one, only the inodes and lengths of the log's
/// files are checked. The log then has no fingerprint, so the next look at this machine's files reads all of it.
const BURST: Duration = Duration::from_millis(2);

/// A log whose files are held open, for the next append.
pub(crate) struct AppendedLog {
    pub id: LogId,
    /// In the order of [`LOG_PARTS`].
    parts: Vec<OpenPart>,
    /// Until when, by the host's elapsed time, a further append is part of a burst.
    burst_until: Duration,
}

struct OpenPart {
    part: LogPart,
    file: Box<dyn File>,
    output: Output,
    path: PathBuf,
    inode: u64,
}

impl AppendedLog {
    pub fn is_in_burst(&self, now: Duration) -> bool {
        now < self.burst_until
    }

    /// Whether the log's names still lead to the files that are held open, and those end at `end`.
    pub fn ends_at(&self, folder: &Folder, end: LogCursor) -> bool {
        self.parts.iter().all(|open| {
            folder.fs.measure(&open.path).ok()
                == Some((open.inode, open.output.stored_len(end.offset(open.part))))
        })
    }

    /// Writes `bytes` at the log's end, without a sync. Outside a burst, it returns the log's new fingerprint.
    pub fn append(
        &mut self,
        folder: &Folder,
        bytes: &LogBytes,
        is_full: bool,
        now: Duration,
    ) -> Result<Option<Fingerprint>> {
        let is_in_burst = self.is_in_burst(now);
        let mut fingerprint = Fingerprint::NO_FILES;
        for open in &mut self.parts {
            let appending = folder.is_encrypted().then(|| folder.memory.appending.write());
            open.output.write(&*open.file, bytes.part(open.part), Ending::Now).at("write", &open.path)?;
            drop(appending);
            if is_full {
                open.file.begin_sync();
            }
            if !is_in_burst {
                let stat = open.file.stat().at("write", &open.path)?;
                open.inode = stat.inode;
                fingerprint =
                    fingerprint.and_log_part(folder.version_of(&self.id.file(open.part), stat).fingerprint());
            }
        }
        if is_in_burst {
            // Without a fingerprint there is nothing to compare, so all later appends through these files count as a burst.
            self.burst_until = Duration::MAX;
            return Ok(None);
        }
        self.burst_until = now + BURST;
        Ok(Some(fingerprint))
    }
}

impl Folder {
    /// Opens one of this machine's logs for appending at its `end`, and creates it if need be.
    pub fn append_to_log(&self, id: LogId, end: LogCursor) -> Result<AppendedLog> {
        let mut parts = Vec::new();
        for part in LOG_PARTS {
            let name = id.file(part);
            let output = self.output_after(&name, end.offset(part))?;
            parts.push(OpenPart {
                part,
                file: self.open_write(&name)?,
                output,
                path: self.path(&name),
                inode: 0,
            });
        }
        Ok(AppendedLog { id, parts, burst_until: Duration::ZERO })
    }

    /// How a log's files look now, by their names and not through an old descriptor.
    pub fn log_fingerprint(&self, log: &LogId) -> Fingerprint {
        // A file that cannot be looked at gives another fingerprint, so the log is examined before it is built on.
        let of_part =
            |part| self.stat(&log.file(part)).map_or(Fingerprint::NO_FILES, |stat| stat.fingerprint());
        LOG_PARTS.into_iter().map(of_part).fold(Fingerprint::NO_FILES, Fingerprint::and_log_part)
    }

    /// Makes what has been appended to one of this machine's logs durable.
    pub fn sync_log(&self, log: &LogId) -> Result<()> {
        for name in LOG_PARTS.map(|part| log.file(part)) {
            self.open_write(&name)?.sync().at("sync", &self.path(&name))?;
        }
        Ok(())
    }

    /// Publishes one of this machine's logs whole and durably.
    pub fn replace_log(&self, log: &LogId, bytes: &LogBytes) -> Result<()> {
        LOG_PARTS.into_iter().try_for_each(|part| self.replace(&log.file(part), bytes.part(part)))
    }
}
