//! From a day's index to its records. Each is checked against its row or its CRC, and its payload's hash.

use std::cmp::Ordering;

use leaflog_format::index::{DayIndex, Hit, LogEntry, Place};
use leaflog_format::{Hash, Kind, LogPart, MachineId, NodePath, PathRef, Period, Version};

use super::Moment;
use super::block::{Block, mismatched, with_payload};
use super::files::{ArchiveFiles, IndexBytes, IndexStorage};
use crate::problem::{Problem, Reason};
use crate::shared::BuiltIndex;
use crate::tree::Cell;

/// Reading one record takes about as long as hashing so many bytes of a file.
const BYTES_HASHED_PER_READ: u64 = 1024;
/// With fewer records of a log than this to go through, each is simply read.
const MIN_RECORDS_TO_PASS_OVER: usize = 64;

/// A day's logs, or some of them, with an index.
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
    pub fn of_built(machine: MachineId, BuiltIndex { bytes, part }: BuiltIndex) -> Result<Self, Problem> {
        let size = part.index.bytes;
        let bytes =
            IndexBytes { name: part.period.dir(machine), size, storage: IndexStorage::Scratch(bytes) };
        let index = DayIndex::open(bytes, machine, part.period.first_day(), part.index)?;
        Ok(Self { index, bytes: size, max_version: part.max_version })
    }

    pub fn log(&self, number: u32) -> Result<&LogEntry, Problem> {
        let meta = &self.index.meta;
        meta.log(number)
            .ok_or_else(|| Problem::new(Period::Day(meta.day).index_file(meta.machine), Reason::Mismatched))
    }

    /// The record in a row of the by-ID table for the register `id`.
    pub fn read_hit(&self, files: &ArchiveFiles, id: Hash, hit: Hit) -> Result<Found, Problem> {
        let log = self.log(hit.log())?;
        let (record, found) = match hit {
            Hit::Narrow(_, place) => {
                let block = Block::with(files, &self.index, log, place.record)?;
                (*block.record(place.record), block.read(place.record)?)
            }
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
        Block::with(files, &self.index, self.log(place.log)?, place.record)?.read(place.record)
    }

    /// Visits the records at `places`, whose neighbours should be next to them, since each block is opened once for a run.
    ///
    /// It may pass over a record for whose path `is_wanted` does not hold. That is many times quicker than reading it.
    pub fn read_each<E: From<Problem>>(
        &self,
        files: &ArchiveFiles,
        places: &[Place],
        is_wanted: impl Fn(PathRef) -> bool,
        mut visit: impl FnMut(Found) -> Result<(), E>,
    ) -> Result<(), E> {
        for mut places in places.chunk_by(|a, b| a.log == b.log) {
            let log = self.log(places[0].log)?;
            // Damage must not make a wanted path look like another. One hash of the file stands for those of all its payloads.
            let may_pass_over = places.len() as u64 * BYTES_HASHED_PER_READ >= log.end.data_bytes.into()
                && places.len() >= MIN_RECORDS_TO_PASS_OVER
                && files.has_right_data(log);
            while let Some(first) = places.first() {
                let block = Block::with(files, &self.index, log, first.record)?;
                while let Some((place, rest)) =
                    places.split_first().filter(|(place, _)| block.has(place.record))
                {
                    if !may_pass_over || block.unchecked_path(place.record).is_none_or(&is_wanted) {
                        visit(block.read(place.record)?)?;
                    }
                    places = rest;
                }
            }
        }
        Ok(())
    }
}
