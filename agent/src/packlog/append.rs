//! Writing this machine's pack logs, and putting back what a sync tool took from them.
//!
//! A sync tool may put an older version of a growing log back in its place. So this machine also keeps a *spare* of
//! each such log in its state, under the same name. A large pack has a log to itself, which appears whole and has no spare.

use std::io::{self, Read, Write};

use leaflog_format::names::machine_dir;
use leaflog_format::packlog::{
    Bookmark, HEADER_BYTES, INDEX_HEADER, LOG_HEADER, LogId, PackId, parse_file_name,
};
use leaflog_format::{Hash, MachineId};

use super::logs::{CHUNK_BYTES, LogReader, PackBytes};
use super::{NewPack, PackLogs, pipe_failed};
use crate::error::{Error, IoContext, Result};
use crate::folder::Folder;
use crate::host::{TEMPORARY_PREFIX, if_present};

/// Sync tools send a changed file whole, so a log takes no more packs once it is this long.
const FULL_LOG_BYTES: u64 = 4 << 20;
const PACK_CHANGED: &str = "the pack changed on its way to the store; push again";
const MUST_APPEND: &str = "nothing was stored, and earlier pushes are safe. The folder's file system must be able to \
                           append to a file, for which an `rclone mount` needs `--vfs-cache-mode writes`";

impl PackLogs {
    /// The spare copies of what this machine wrote while it had this id.
    pub(crate) fn spares(&self, id: MachineId) -> Folder {
        self.folder.mirror(&self.state, id)
    }

    /// Adds a pack durably. `last` is this machine's last bookmark in the epoch.
    pub(crate) fn append(
        &self,
        name: &str,
        epoch: u32,
        last: Option<&Bookmark>,
        NewPack { info, bases }: NewPack,
        run: &[u8],
        records: &mut dyn Read,
    ) -> Result<Bookmark> {
        let is_small = info.bytes < FULL_LOG_BYTES;
        let last = last.filter(|last| self.can_append_after(name, last) && is_small);
        let (log, [offset, run_offset]) = match last {
            Some(last) => (last.pack.log, last.ends()),
            None => (self.new_log(name, epoch, is_small)?, [HEADER_BYTES; 2]),
        };
        let pack = PackId::new(log, offset, info.hash);
        let bookmark = Bookmark { pack, run_offset, info, bases, heirs: Vec::new() };

        let written = if is_small {
            self.append_small(name, &bookmark, run, records)
        } else {
            self.write_large(name, &bookmark, run, records)
        };
        if written.is_err() && last.is_none() {
            // The new log goes, so that a full disk gets its space back. The first error is the one to report.
            for folder in [&self.folder, &self.spares(log.machine)] {
                for file in folder.pack_log_files(name, log) {
                    let _ = folder.remove(&file);
                }
            }
        }
        written?;
        Ok(bookmark)
    }

    /// Whether the log of `last` takes another pack. After a crash or a rollback, its files are not as long as `last` says.
    /// Other machines may have seen whatever the files hold now, so this machine never writes over that.
    fn can_append_after(&self, name: &str, last: &Bookmark) -> bool {
        let lengths = self
            .folder
            .pack_log_files(name, last.pack.log)
            .map(|file| self.folder.stat(&file).map(|found| found.len()));
        last.heirs.is_empty() && last.ends()[0] < FULL_LOG_BYTES && lengths == last.ends().map(Ok)
    }

    fn append_small(
        &self,
        name: &str,
        bookmark: &Bookmark,
        run: &[u8],
        records: &mut dyn Read,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        records.take(bookmark.info.bytes).read_to_end(&mut bytes).map_err(pipe_failed)?;
        if Hash::of(&bytes) != bookmark.info.hash {
            return Err(Error::invalid(PACK_CHANGED));
        }
        let pack = PackBytes { records: bytes, run: run.to_vec() };
        let spares = self.spares(self.folder.me());
        let spares_dir = spares.path(&machine_dir(spares.me()));
        self.host.fs.create_private_dirs(&spares_dir).at("create", &spares_dir)?;
        write_in_place(&spares, name, bookmark, &pack)?;
        let written = write_in_place(&self.folder, name, bookmark, &pack);
        let is_first_pack = bookmark.pack.offset == HEADER_BYTES;
        written.map_err(|error| if is_first_pack { error } else { error.and(MUST_APPEND) })
    }

    fn write_large(&self, name: &str, bookmark: &Bookmark, run: &[u8], records: &mut dyn Read) -> Result<()> {
        let [log, index] = self.folder.pack_log_files(name, bookmark.pack.log);
        self.folder.replace_with(&log, |file| {
            write_single_pack(file, &mut records.take(bookmark.info.bytes), bookmark.info.hash)
        })?;
        self.folder.replace_with(&index, |file| {
            file.write_all(&INDEX_HEADER)?;
            file.write_all(run)
        })
    }

    /// Takes the next number, durably, so that no name is ever used for other bytes.
    fn new_log(&self, name: &str, epoch: u32, has_spare: bool) -> Result<LogId> {
        let fs = &self.host.fs;
        let machine = self.folder.me();
        let counter = self.state.join("last-log");
        let remembered = if_present(fs.read(&counter, 8)).at("read", &counter)?;
        let mut number = remembered.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes);
        let dir = self.folder.repository_dir(machine, name, epoch);
        for file in self.folder.list(&dir)? {
            // No machine counts that high, and a stray file must not use up the numbers.
            number = number.max(parse_file_name(&file).filter(|&found| found < u64::MAX / 2).unwrap_or(0));
            if file.starts_with(TEMPORARY_PREFIX) {
                self.folder.remove(&format!("{dir}/{file}"))?;
            }
        }
        // A log without a spare must not get the name of a twin's, so it skips some numbers, at random.
        let mut skip = [0; 2];
        if !has_spare {
            self.host.random.fill(&mut skip).at("choose a number for", &counter)?;
        }
        number = number.saturating_add(1 + u64::from(u16::from_be_bytes(skip)));
        fs.create_private_dirs(&self.state).at("create", &self.state)?;
        fs.replace(&counter, &number.to_be_bytes()).at("write", &counter)?;
        Ok(LogId { epoch, machine, number })
    }

    /// Writes again those of this machine's packs that the folder has lost and `state` still has.
    pub(crate) fn publish_again(&self, name: &str, bookmarks: &[Bookmark]) -> Result<()> {
        let spares = self.spares(self.folder.me());
        let mut in_folder = LogReader::new(&self.folder, name);
        let mut spare = LogReader::new(&spares, name);
        for bookmark in bookmarks {
            // An unreadable file may be a sync tool's placeholder, which has lost nothing: its bytes are only elsewhere.
            if let Ok(pack) = spare.read(bookmark)
                && in_folder.check(bookmark).is_err_and(|problem| !problem.reason.may_be_whole())
            {
                write_in_place(&self.folder, name, bookmark, &pack)?;
            }
        }
        Ok(())
    }

    /// Removes this machine's logs of an epoch, and returns their length in the folder.
    pub(crate) fn remove_epoch(&self, name: &str, epoch: u32) -> Result<u64> {
        remove_logs(&self.spares(self.folder.me()), name, epoch)?;
        remove_logs(&self.folder, name, epoch)
    }
}

/// Removes the logs that the writer of `folder` has of an epoch, and returns their length. Litter stays.
pub(crate) fn remove_logs(folder: &Folder, name: &str, epoch: u32) -> Result<u64> {
    let dir = folder.repository_dir(folder.me(), name, epoch);
    let mut bytes = 0;
    for file in folder.list(&dir)? {
        if parse_file_name(&file).is_some() || file.starts_with(TEMPORARY_PREFIX) {
            let file = format!("{dir}/{file}");
            bytes += folder.stat(&file).map_or(0, |found| found.len());
            folder.remove(&file)?;
        }
    }
    // An empty directory that stays costs nothing.
    if folder.stat(&dir).is_ok() {
        folder.remove_dir(&dir)?;
    }
    Ok(bytes)
}

/// Durably puts a pack's records and its run where `bookmark` says that they are.
fn write_in_place(folder: &Folder, name: &str, bookmark: &Bookmark, pack: &PackBytes) -> Result<()> {
    let [log, index] = folder.pack_log_files(name, bookmark.pack.log);
    let is_log_new = folder.write_in_place(&log, &LOG_HEADER, bookmark.pack.offset, &pack.records)?;
    let is_index_new = folder.write_in_place(&index, &INDEX_HEADER, bookmark.run_offset, &pack.run)?;
    if is_log_new || is_index_new { folder.sync_name(&log) } else { Ok(()) }
}

/// Writes a log of one pack.
fn write_single_pack(log: &mut dyn Write, records: &mut dyn Read, expected: Hash) -> io::Result<()> {
    let mut hasher = blake3::Hasher::new();
    let mut chunk = Vec::new();
    log.write_all(&LOG_HEADER)?;
    while records.take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? > 0 {
        log.write_all(&chunk)?;
        hasher.update(&chunk);
        chunk.clear();
    }
    if Hash::from(hasher.finalize()) == expected { Ok(()) } else { Err(io::Error::other(PACK_CHANGED)) }
}
