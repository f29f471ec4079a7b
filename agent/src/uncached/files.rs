//! A bounded number of open files and decompressed blocks, however many indexes are in use.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use leaflog_format::bytes::Reader;
use leaflog_format::index::{Bytes, LogEntry};
use leaflog_format::{
    BLOCK_HEAD_BYTES, Kind, LogBytes, LogCursor, LogId, LogPart, Malformed, RECORD_BYTES, Record, Version,
};
use lru::LruCache;
use parking_lot::Mutex;

use crate::folder::{Folder, FolderFile};
use crate::problem::{Problem, Reason};
use crate::shared::ScratchBytes;

const MAX_OPEN_FILES: NonZeroUsize = NonZeroUsize::new(48).unwrap();
const MAX_CACHED_BLOCKS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// How many records of a log are read in one call, when all of them are wanted.
const RECORDS_AT_ONCE: u32 = 4096;
/// An index up to this long is read in one call, and then needs no open file.
const SMALL_INDEX_BYTES: u64 = 32 << 10;
/// No payload is shorter: its fixed fields and a root's path.
const MIN_PAYLOAD_BYTES: usize = 20;

/// Reads logs and indexes, and keeps what it has used most recently. Its clones share what is kept.
#[derive(Clone)]
pub(super) struct ArchiveFiles(Arc<FileCaches>);

type Recent<T> = Mutex<LruCache<(LogId, u32), Arc<T>>>;

struct FileCaches {
    folder: Folder,
    open: Mutex<LruCache<String, Arc<FolderFile>>>,
    /// Logs that are read from memory, because only this machine's journal has all of them.
    journaled: Mutex<HashMap<LogId, LogBytes>>,
    /// Decompressed blocks, by their log and their offset in its data file.
    blocks: Recent<Vec<u8>>,
    /// The records of those blocks, by their log and the number of their first record.
    records: Recent<BlockRecords>,
}

/// The records whose payloads a block holds, each with its payload's offset in the block.
pub(super) type BlockRecords = Vec<(Record, u32)>;

impl ArchiveFiles {
    pub fn new(folder: Folder) -> Self {
        Self(Arc::new(FileCaches {
            folder,
            open: LruCache::new(MAX_OPEN_FILES).into(),
            journaled: Mutex::default(),
            blocks: LruCache::new(MAX_CACHED_BLOCKS).into(),
            records: LruCache::new(MAX_CACHED_BLOCKS).into(),
        }))
    }

    /// Has later reads of `log` use these bytes, whatever the folder holds under its name.
    pub fn use_journaled(&self, log: LogId, bytes: LogBytes) {
        self.0.journaled.lock().insert(log, bytes);
    }

    /// Exactly `len` bytes at `offset` in one of a log's two files.
    fn read(&self, log: &LogId, part: LogPart, offset: u64, len: usize) -> Result<Vec<u8>, Problem> {
        if let Some(bytes) = self.0.journaled.lock().get(log) {
            return Bytes::read(&bytes.part(part), offset, len)
                .map_err(|why| Problem::malformed(log.file(part), why));
        }
        self.file(&log.file(part))?.read(offset, len)
    }

    fn file(&self, name: &str) -> Result<Arc<FolderFile>, Problem> {
        self.0.open.lock().try_get_or_insert_ref(name, || self.0.folder.open(name).map(Arc::new)).cloned()
    }

    pub fn index(&self, name: String) -> Result<IndexBytes, Problem> {
        let file = self.0.folder.open(&name)?;
        let size = file.len();
        if size <= SMALL_INDEX_BYTES {
            return Ok(IndexBytes {
                size,
                storage: IndexStorage::Memory(file.read(0, size as usize)?),
                name,
            });
        }
        self.0.open.lock().put(name.clone(), Arc::new(file));
        Ok(IndexBytes { name, size, storage: IndexStorage::Folder(self.clone()) })
    }

    /// The CRC that record `number` of a log continues, which stands for every record before it.
    pub fn crc_before(&self, log: &LogId, number: u32) -> Result<u32, Problem> {
        if number == 0 {
            return Ok(LogCursor::start(log).crc);
        }
        let bytes = self.read(log, LogPart::Records, u64::from(number) * RECORD_BYTES as u64 - 4, 4)?;
        Reader(&bytes).u32().map_err(|why| Problem::malformed(log.file(LogPart::Records), why))
    }

    /// The payloads of the block at `offset`.
    pub fn block(&self, log: &LogId, offset: u32) -> Result<Arc<Vec<u8>>, Problem> {
        let read = || {
            let mismatched = |_| Problem::new(log.file(LogPart::Data), Reason::Mismatched);
            let head = self.read(log, LogPart::Data, offset.into(), BLOCK_HEAD_BYTES)?;
            let len = leaflog_format::block_len(&head).map_err(mismatched)?;
            let stored = self.read(log, LogPart::Data, offset.into(), len)?;
            let mut raw = Vec::new();
            leaflog_format::decode_block(&mut Reader(&stored), &mut raw).map_err(mismatched)?;
            Ok(Arc::new(raw))
        };
        self.0.blocks.lock().try_get_or_insert((*log, offset), read).cloned()
    }

    /// Whether a log's data file hashes as its index says, so that each of its payloads is as it was written.
    pub fn has_right_data(&self, log: &LogEntry) -> bool {
        let hash = || self.file(&log.id.file(LogPart::Data))?.hash(log.end.offset(LogPart::Data));
        !self.0.journaled.lock().contains_key(&log.id) && hash() == Ok(log.data_hash)
    }

    /// The numbers and versions of those of a log's first `end` records that are clears or tombstones. No payload is read.
    pub fn removals(&self, log: &LogId, end: u32) -> Result<Vec<(u32, Version)>, Problem> {
        let mismatched = |_| Problem::new(log.file(LogPart::Records), Reason::Mismatched);
        let mut cursor = LogCursor::start(log);
        let mut removals = Vec::new();
        for first in (0..end).step_by(RECORDS_AT_ONCE as usize) {
            let numbers = first..end.min(first.saturating_add(RECORDS_AT_ONCE));
            let offset = u64::from(first) * RECORD_BYTES as u64;
            let bytes = self.read(log, LogPart::Records, offset, numbers.len() * RECORD_BYTES)?;
            let mut from = Reader(&bytes);
            for number in numbers {
                let (record, _) = cursor.decode_record(&mut from).map_err(mismatched)?;
                if matches!(record.kind, Kind::Clear | Kind::Tombstone) {
                    removals.push((number, record.version));
                }
            }
        }
        Ok(removals)
    }

    /// The records, each checked against its CRC, of the block of `block_bytes` that starts with record `first`.
    pub fn records(
        &self,
        log: &LogId,
        first: u32,
        end: u32,
        block_bytes: usize,
    ) -> Result<Arc<BlockRecords>, Problem> {
        let read = || {
            let mut cursor = LogCursor { records: first, data_bytes: 0, crc: self.crc_before(log, first)? };
            let mismatched = |_| Problem::new(log.file(LogPart::Records), Reason::Mismatched);
            let count = (end.saturating_sub(first) as usize).min(block_bytes / MIN_PAYLOAD_BYTES);
            let bytes =
                self.read(log, LogPart::Records, cursor.offset(LogPart::Records), count * RECORD_BYTES)?;
            let mut from = Reader(&bytes);
            let mut records = Vec::new();
            let mut offset = 0;
            while (offset as usize) < block_bytes {
                let (record, _) = cursor.decode_record(&mut from).map_err(mismatched)?;
                records.push((record, offset));
                offset += record.payload_bytes;
            }
            Ok(Arc::new(records))
        };
        self.0.records.lock().try_get_or_insert((*log, first), read).cloned()
    }
}

/// An index file, or an index that was built for logs that have none.
pub(super) struct IndexBytes {
    pub name: String,
    pub size: u64,
    pub storage: IndexStorage,
}

pub(super) enum IndexStorage {
    Memory(Vec<u8>),
    Folder(ArchiveFiles),
    Scratch(Arc<ScratchBytes>),
}

impl Bytes for IndexBytes {
    type Error = Problem;

    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>, Problem> {
        match &self.storage {
            IndexStorage::Memory(bytes) => {
                Bytes::read(&&bytes[..], offset, len).map_err(|why| self.blame(why))
            }
            IndexStorage::Folder(files) => files.file(&self.name)?.read(offset, len),
            IndexStorage::Scratch(scratch) => {
                scratch.read(offset, len).ok_or_else(|| Problem::new(&self.name, Reason::Unreadable))
            }
        }
    }

    fn blame(&self, why: Malformed) -> Problem {
        Problem::malformed(&self.name, why)
    }
}
