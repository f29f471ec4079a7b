//! Reading pack logs and their index files. Every byte that is used is checked against a bookmark.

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

/// A log and its index file, in that order.
pub(crate) type OpenLog = Rc<[FolderFile; 2]>;

/// The logs of one repository, each opened once.
pub(crate) struct Logs<'a> {
    folder: &'a Folder,
    repository: &'a str,
    open: HashMap<LogId, OpenLog>,
    first_seen: HashMap<LogId, [FileVersion; 2]>,
}

impl<'a> Logs<'a> {
    pub fn new(folder: &'a Folder, repository: &'a str) -> Self {
        Self { folder, repository, open: HashMap::new(), first_seen: HashMap::new() }
    }

    pub fn open(&mut self, log: LogId) -> Result<OpenLog, Problem> {
        if let Some(open) = self.open.get(&log) {
            return Ok(open.clone());
        }
        let [records, runs] = log.files(self.repository);
        let files = Rc::new([self.folder.open(&records)?, self.folder.open(&runs)?]);
        self.first_seen.entry(log).or_insert([files[0].version, files[1].version]);
        for (file, header) in files.iter().zip([LOG_HEADER, INDEX_HEADER]) {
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

    /// What the log's files look like, if that has not changed since they were first looked at.
    pub fn steady(&mut self, log: LogId) -> Option<[FileVersion; 2]> {
        let [records, runs] = log.files(self.repository);
        // Files that cannot be looked at are not steady, so their packs are checked, which says why.
        let now = [self.folder.stat(&records).ok()?, self.folder.stat(&runs).ok()?];
        (*self.first_seen.entry(log).or_insert(now) == now).then_some(now)
    }

    /// Whether the pack and its run are here and right.
    pub fn check(&mut self, bookmark: &Bookmark) -> Result<(), Problem> {
        let files = self.open(bookmark.pack.log)?;
        Extent::records(&files[0], bookmark).check(bookmark.info.hash)?;
        Extent::run(&files[1], bookmark).check(bookmark.info.run_hash)
    }

    /// The records and the run of a pack that is small enough to hold in memory.
    pub fn read(&mut self, bookmark: &Bookmark) -> Result<[Vec<u8>; 2], Problem> {
        self.check(bookmark)?;
        let (files, info) = (self.open(bookmark.pack.log)?, bookmark.info);
        Ok([
            files[0].read(bookmark.pack.offset, info.bytes as usize)?,
            files[1].read(bookmark.run_offset, info.run_bytes as usize)?,
        ])
    }

    /// The hashes of the log and its index file, from their headers up to `ends`.
    pub fn hashes(&mut self, log: LogId, ends: [u64; 2]) -> Result<[Hash; 2], Problem> {
        let files = self.open(log)?;
        let hash = |which: usize| Extent::new(&files[which], HEADER_BYTES, ends[which]).hash();
        Ok([hash(0)?, hash(1)?])
    }

    pub fn run(&mut self, bookmark: &Bookmark) -> Result<Run, Problem> {
        let file = &self.open(bookmark.pack.log)?[1];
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
        let whole = (rows <= ids.len() as u64 * ROWS_PER_SEARCH).then(|| self.run(bookmark)).transpose()?;
        let file = &self.open(bookmark.pack.log)?[1];
        let row = |index: u64| match &whole {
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
            let (mut low, mut high) = (0, rows);
            while low < high {
                let middle = low.midpoint(high);
                let entry = row(middle)?;
                if entry.id == *id {
                    held.extend(entry.offset.map(|_| entry));
                    break;
                }
                (low, high) = if entry.id < *id { (middle + 1, high) } else { (low, middle) };
            }
        }
        Ok(held)
    }
}

/// Files that hold a pack's records and its run where the bookmark says, under their own names or under those
/// that a sync tool gives to conflict copies.
pub(crate) fn find_copy(folders: &[&Folder], name: &str, bookmark: &Bookmark) -> Option<[FolderFile; 2]> {
    let find = |file: &str, is_right: &dyn Fn(&FolderFile) -> bool| {
        folders.iter().find_map(|folder| {
            // What cannot be read is no good copy, and the pack stays named as lost.
            folder.versions_of(file).ok()?.iter().flat_map(|copy| folder.open(copy)).find(is_right)
        })
    };
    let ([log, index], info) = (bookmark.pack.log.files(name), bookmark.info);
    Some([
        find(&log, &|file| Extent::records(file, bookmark).check(info.hash).is_ok())?,
        find(&index, &|file| Extent::run(file, bookmark).check(info.run_hash).is_ok())?,
    ])
}

/// A stretch of a file, read from start to end in bounded pieces and hashed on the way.
pub(crate) struct Extent<'a> {
    pub file: &'a FolderFile,
    next: u64,
    end: u64,
    chunk: Vec<u8>,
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
