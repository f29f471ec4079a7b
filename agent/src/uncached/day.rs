//! From a day's index to its records. Each is checked against its row or its CRC, and its payload's hash.

use std::cmp::Ordering;

use leaflog_format::index::{Bytes, DayIndex, Hit, LogEntry, Place};
use leaflog_format::{Hash, Kind, LogPart, NodePath, PathRef, Payload, Period, Record, Version};

use super::Moment;
use super::files::{ArchiveFiles, IndexBytes};
use crate::folder::Folder;
use crate::problem::{Problem, Reason};
use crate::tree::Cell;

/// A day's logs, or those of them that can be used, with an index.
pub(super) struct IndexedDay {
    pub index: DayIndex<IndexBytes>,
    /// The index's length.
    pub bytes: u64,
    /// The highest version in the index.
    pub max_version: Version,
}

/// A record that was read from the folder.
#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub path: NodePath,
    pub cell: Cell<'static>,
    /// Whether it is garbage whose content has left the object store.
    pub collected: bool,
}

impl Found {
    /// A record that comes from the cache.
    pub fn cached(path: PathRef, cell: &Cell) -> Self {
        Self { path: path.to_path(), cell: cell.to_owned(), collected: false }
    }

    /// Whether it is a clear or a tombstone.
    pub fn is_removal(&self) -> bool {
        matches!(self.cell.kind, Kind::Clear | Kind::Tombstone)
    }

    /// Whether it takes part in the merge at that moment.
    pub fn counts_at(&self, at: Option<Moment>) -> bool {
        !self.collected && at.is_none_or(|at| at.includes(self))
    }

    /// Compares it with another record as the merge would. Those of one version and kind at two paths go by their paths.
    pub fn rank_against(&self, other: &Found) -> Ordering {
        (self.cell.version, self.cell.kind, &self.path)
            .cmp(&(other.cell.version, other.cell.kind, &other.path))
            .then_with(|| self.cell.rank_against(&other.cell, self.path.as_ref()))
    }

    /// Puts records in the order of their rank, and keeps one of each that compaction has copied.
    pub fn sort_distinct(records: &mut Vec<Found>) {
        let preference = |found: &Found| (found.collected, found.cell.origin);
        records.sort_by(|a, b| a.rank_against(b).then_with(|| preference(a).cmp(&preference(b))));
        records.dedup_by(|later, earlier| later.rank_against(earlier).is_eq());
    }
}

impl IndexedDay {
    pub fn log(&self, number: u32) -> Result<&LogEntry, Problem> {
        let meta = &self.index.meta;
        meta.log(number)
            .ok_or_else(|| Problem::new(Period::Day(meta.day).index_file(meta.machine), Reason::Mismatched))
    }

    /// The record in a row of the by-ID table for the register `id`.
    pub fn read_hit(&self, files: &ArchiveFiles, id: Hash, hit: Hit) -> Result<Found, Problem> {
        let log = self.log(hit.log())?;
        let (record, found) = match hit {
            Hit::Narrow(_, place) => self.read_record(files, place)?,
            Hit::Wide { record, block, offset, .. } => {
                (record, with_payload(log, &record, &files.block(&log.id, block)?, offset)?)
            }
        };
        if record.id() == id && record.version == hit.version() {
            Ok(found)
        } else {
            Err(mismatched(log, LogPart::Records))
        }
    }

    pub fn read(&self, files: &ArchiveFiles, place: Place) -> Result<Found, Problem> {
        self.read_record(files, place).map(|(_, found)| found)
    }

    fn read_record(&self, files: &ArchiveFiles, place: Place) -> Result<(Record, Found), Problem> {
        read_numbered(files, &self.index, self.log(place.log)?, place.record)
    }
}

/// The records with these numbers in one of the logs of `index`. Only their blocks are read.
pub(crate) fn records_of<B: Bytes<Error = Problem>>(
    folder: &Folder,
    index: &DayIndex<B>,
    log: &LogEntry,
    numbers: &[u32],
) -> impl Iterator<Item = Result<Found, Problem>> {
    let files = ArchiveFiles::new(folder.clone());
    numbers.iter().map(move |&number| read_numbered(&files, index, log, number).map(|(_, found)| found))
}

fn read_numbered<B: Bytes<Error = Problem>>(
    files: &ArchiveFiles,
    index: &DayIndex<B>,
    log: &LogEntry,
    number: u32,
) -> Result<(Record, Found), Problem> {
    let block_start = index.block(Place { log: log.id.number, record: number })?;
    let block = files.block(&log.id, block_start.offset)?;
    let records = files.records(&log.id, block_start.first_record, log.end.records, block.len())?;
    let listed = records.get((number - block_start.first_record) as usize);
    let &(record, offset) = listed.ok_or_else(|| mismatched(log, LogPart::Data))?;
    Ok((record, with_payload(log, &record, &block, offset)?))
}

/// Decodes a record's payload, which lies at `offset` in `block`.
fn with_payload(log: &LogEntry, record: &Record, block: &[u8], offset: u32) -> Result<Found, Problem> {
    let raw = block.get(offset as usize..).and_then(|rest| rest.get(..record.payload_bytes as usize));
    let payload = raw.and_then(|raw| Payload::decode(record, raw).ok());
    let Payload { kind, wall, replaced, path, value } =
        payload.ok_or_else(|| mismatched(log, LogPart::Data))?;
    let Record { version, hash, .. } = *record;
    let cell = Cell {
        kind,
        version,
        stored_hash: Some(hash),
        wall,
        replaced,
        origin: log.id.into(),
        value: value.to_vec().into(),
    };
    Ok(Found { path: path.to_path(), cell, collected: log.is_collected(record) })
}

fn mismatched(log: &LogEntry, part: LogPart) -> Problem {
    Problem::new(log.id.file(part), Reason::Mismatched)
}
