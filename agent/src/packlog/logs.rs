//! Reading pack logs and their index files. Every byte that is used is checked against a bookmark.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::io::{self, Read};
use std::rc::Rc;

use leaflog_format::Hash;
use leaflog_format::bytes::Reader;
use leaflog_format::packlog::{
    Bookmark, Entry, HEADER_BYTES, INDEX_HEADER, LOG_HEADER, LogId, ObjectId, Run,
};

use crate::folder::{FileVersion, Folder, FolderFile};
use crate::problem::{Problem, Reason};

pub(crate) const CHUNK_BYTES: usize = 256 << 10;
/// Each takes two descriptors, of which macOS gives a process 256.
pub(crate) const MAX_OPEN_LOGS: usize = 64;

/// A log and its index file, open for reading.
pub(crate) struct LogFiles {
    pub log: FolderFile,
    pub index: FolderFile,
}

/// A pack that is small enough to hold in memory.
pub(super) struct PackBytes {
    pub records: Vec<u8>,
    pub run: Vec<u8>,
}

/// The logs of one repository, each opened once.
pub(crate) struct LogReader<'a> {
    folder: &'a Folder,
    repository: &'a str,
    open: HashMap<LogId, Rc<LogFiles>>,
    first_seen: HashMap<LogId, [FileVersion; 2]>,
}

impl<'a> LogReader<'a> {
    pub fn new(folder: &'a Folder, repository: &'a str) -> Self {
        Self { folder, repository, open: HashMap::new(), first_seen: HashMap::new() }
    }

    pub fn open(&mut self, log: LogId) -> Result<Rc<LogFiles>, Problem> {
        if let Some(open) = self.open.get(&log) {
            return Ok(open.clone());
        }
        let [records, runs] = self.folder.pack_log_files(self.repository, log);
        let files = Rc::new(LogFiles { log: self.folder.open(&records)?, index: self.folder.open(&runs)? });
        self.first_seen.entry(log).or_insert([files.log.version, files.index.version]);
        for (file, header) in [(&files.log, LOG_HEADER), (&files.index, INDEX_HEADER)] {
            if file.read(0, header.len())? != header {
                return Err(file.problem(Reason::Mismatched));
            }
        }
        if self.open.len() == MAX_OPEN_LOGS {
            self.open.clear();
        }
        self.open.insert(log, files.clone());
        Ok(files)
    }

    /// Makes the next read open the log anew, after this machine has written to it.
    pub fn close(&mut self, log: LogId) {
        self.open.remove(&log);
    }

    /// The versions of a log and its index file, unless they have changed since this first looked at them.
    pub fn steady_versions(&mut self, log: LogId) -> Option<[FileVersion; 2]> {
        let [records, runs] = self.folder.pack_log_files(self.repository, log);
        // Files that cannot be looked at are not steady, so their packs are checked, which says why.
        let now = [self.folder.stat(&records).ok()?, self.folder.stat(&runs).ok()?];
        let first_seen = *self.first_seen.entry(log).or_insert(now);
        (first_seen == now).then_some(now)
    }

    /// Whether the pack and its run are here and right.
    pub fn check(&mut self, bookmark: &Bookmark) -> Result<(), Problem> {
        let files = self.open(bookmark.pack.log)?;
        Extent::records(&files.log, bookmark).check(bookmark.info.hash)?;
        Extent::run(&files.index, bookmark).check(bookmark.info.run_hash)
    }

    /// Checks a small pack, and reads it whole.
    pub(super) fn read(&mut self, bookmark: &Bookmark) -> Result<PackBytes, Problem> {
        self.check(bookmark)?;
        let files = self.open(bookmark.pack.log)?;
        Ok(PackBytes {
            records: files.log.read(bookmark.pack.offset, bookmark.info.bytes as usize)?,
            run: files.index.read(bookmark.run_offset, bookmark.info.run_bytes as usize)?,
        })
    }

    /// The hashes of the log and its index file, from their headers up to `ends`.
    pub fn hashes(&mut self, log: LogId, ends: [u64; 2]) -> Result<[Hash; 2], Problem> {
        let files = self.open(log)?;
        let hash = |file, end| Extent::new(file, HEADER_BYTES, end).hash();
        Ok([hash(&files.log, ends[0])?, hash(&files.index, ends[1])?])
    }

    pub fn run(&mut self, bookmark: &Bookmark) -> Result<Run, Problem> {
        let file = &self.open(bookmark.pack.log)?.index;
        let bytes = file.read(bookmark.run_offset, bookmark.info.run_bytes as usize)?;
        if Hash::of(&bytes) != bookmark.info.run_hash {
            return Err(file.problem(Reason::Mismatched));
        }
        Run::decode(&bytes, &bookmark.info).map_err(|_| file.problem(Reason::Mismatched))
    }

    /// Those of `ids` that a pack holds. The pack has passed [`check`](Self::check).
    pub fn held(&mut self, bookmark: &Bookmark, ids: &[ObjectId]) -> Result<Vec<Entry>, Problem> {
        /// A binary search costs about as much as reading this many rows at once.
        const ROWS_PER_SEARCH: u64 = 256;
        let format = bookmark.info.format;
        let row_bytes = Entry::bytes(format);
        let rows = bookmark.info.run_bytes / row_bytes as u64;
        let whole_run =
            if rows <= ids.len() as u64 * ROWS_PER_SEARCH { Some(self.run(bookmark)?) } else { None };
        let file = &self.open(bookmark.pack.log)?.index;
        let row = |index: u64| match &whole_run {
            Some(run) => Ok(run.entries()[index as usize]),
            None => {
                let bytes =
                    file.read(bookmark.run_offset.saturating_add(index * row_bytes as u64), row_bytes)?;
                Entry::read(&mut Reader(&bytes), format)
                    .map_err(|broken| Problem::malformed(&file.name, broken))
            }
        };
        let mut held = Vec::new();
        for id in ids {
            // A row without an offset stands for a base outside the pack.
            held.extend(find_row(id, rows, row)?.filter(|entry| entry.offset.is_some()));
        }
        Ok(held)
    }
}

/// Searches a run of so many `rows`, which are sorted by id and of which `row` reads one.
fn find_row(
    id: &ObjectId,
    rows: u64,
    row: impl Fn(u64) -> Result<Entry, Problem>,
) -> Result<Option<Entry>, Problem> {
    let mut range = 0..rows;
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        let entry = row(middle)?;
        match entry.id.cmp(id) {
            Ordering::Less => range.start = middle + 1,
            Ordering::Equal => return Ok(Some(entry)),
            Ordering::Greater => range.end = middle,
        }
    }
    Ok(None)
}

/// Files that hold a pack's records and its run where the bookmark says, under their own names or under those
/// that a sync tool gives to conflict copies.
pub(crate) fn find_copy(folders: &[&Folder], name: &str, bookmark: &Bookmark) -> Option<LogFiles> {
    let find = |file: &str, is_right: &dyn Fn(&FolderFile) -> bool| {
        folders.iter().find_map(|folder| {
            // What cannot be read is no good copy, and the pack stays named as lost.
            folder.versions_of(file).ok()?.iter().flat_map(|copy| folder.open(copy)).find(is_right)
        })
    };
    let [log, index] = folders.first()?.pack_log_files(name, bookmark.pack.log);
    Some(LogFiles {
        log: find(&log, &|file| Extent::records(file, bookmark).check(bookmark.info.hash).is_ok())?,
        index: find(&index, &|file| Extent::run(file, bookmark).check(bookmark.info.run_hash).is_ok())?,
    })
}

/// A stretch of a file, read from start to end in bounded pieces and hashed on the way.
pub(crate) struct Extent<'a> {
    pub file: &'a FolderFile,
    /// Where the next chunk starts in the file.
    next: u64,
    end: u64,
    chunk: Vec<u8>,
    /// How many bytes of `chunk` have been handed out.
    used: usize,
    hasher: blake3::Hasher,
}

impl<'a> Extent<'a> {
    fn new(file: &'a FolderFile, start: u64, end: u64) -> Self {
        Self { file, next: start, end, chunk: Vec::new(), used: 0, hasher: blake3::Hasher::new() }
    }

    pub fn records(log: &'a FolderFile, bookmark: &Bookmark) -> Self {
        Self::new(log, bookmark.pack.offset, bookmark.ends()[0])
    }

    pub fn run(index: &'a FolderFile, bookmark: &Bookmark) -> Self {
        Self::new(index, bookmark.run_offset, bookmark.ends()[1])
    }

    /// The next bytes, at most `max_bytes` of them; none at the end.
    fn next_bytes(&mut self, max_bytes: u64) -> Result<&[u8], Problem> {
        if self.end > self.file.len() {
            return Err(self.file.problem(Reason::Short));
        }
        if self.used == self.chunk.len() && self.next < self.end {
            self.chunk =
                self.file.read(self.next, (self.end - self.next).min(CHUNK_BYTES as u64) as usize)?;
            self.hasher.update(&self.chunk);
            self.next += self.chunk.len() as u64;
            self.used = 0;
        }
        let start = self.used;
        self.used += max_bytes.min((self.chunk.len() - start) as u64) as usize;
        Ok(&self.chunk[start..self.used])
    }

    /// Passes the next `len` bytes to `to`.
    pub fn copy<E: From<Problem>>(
        &mut self,
        mut len: u64,
        mut to: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let file = self.file;
        while len > 0 {
            let bytes = self.next_bytes(len)?;
            if bytes.is_empty() {
                return Err(file.problem(Reason::Mismatched).into());
            }
            len -= bytes.len() as u64;
            to(bytes)?;
        }
        Ok(())
    }

    fn hash(mut self) -> Result<Hash, Problem> {
        while !self.next_bytes(u64::MAX)?.is_empty() {}
        Ok(self.hasher.finalize().into())
    }

    /// Reads what is left, and compares the hash of the whole.
    pub fn check(self, expected: Hash) -> Result<(), Problem> {
        let file = self.file;
        if self.hash()? == expected { Ok(()) } else { Err(file.problem(Reason::Mismatched)) }
    }
}

impl Read for Extent<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let bytes =
            self.next_bytes(to.len() as u64).map_err(|problem| io::Error::other(problem.to_string()))?;
        to[..bytes.len()].copy_from_slice(bytes);
        Ok(bytes.len())
    }
}
