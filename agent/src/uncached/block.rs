//! One block of a log, from which records are read. Each is checked against its CRC and its payload's hash.

use std::sync::Arc;

use leaflog_format::index::{Bytes, DayIndex, LogEntry, Place};
use leaflog_format::{LogPart, PathRef, Payload, Record};

use super::Found;
use super::files::{ArchiveFiles, BlockRecords};
use crate::folder::Folder;
use crate::problem::{Problem, Reason};
use crate::tree::Cell;

/// The payloads of a block, and their records. A record is named by its number in the log, and must be one that the block [has](Self::has).
pub(super) struct Block<'a> {
    log: &'a LogEntry,
    first_record: u32,
    records: Arc<BlockRecords>,
    payloads: Arc<Vec<u8>>,
}

impl<'a> Block<'a> {
    /// The block that has the record with this `number` in one of the logs of `index`.
    pub fn with<B: Bytes<Error = Problem>>(
        files: &ArchiveFiles,
        index: &DayIndex<B>,
        log: &'a LogEntry,
        number: u32,
    ) -> Result<Self, Problem> {
        let start = index.block(Place { log: log.id.number, record: number })?;
        let payloads = files.block(&log.id, start.offset)?;
        let records = files.records(&log.id, start.first_record, log.end.records, payloads.len())?;
        let block = Self { log, first_record: start.first_record, records, payloads };
        if block.has(number) { Ok(block) } else { Err(mismatched(log, LogPart::Data)) }
    }

    pub fn has(&self, number: u32) -> bool {
        number.checked_sub(self.first_record).is_some_and(|index| (index as usize) < self.records.len())
    }

    /// A record, and the offset of its payload.
    fn listed(&self, number: u32) -> &(Record, u32) {
        &self.records[(number - self.first_record) as usize]
    }

    pub fn record(&self, number: u32) -> &Record {
        &self.listed(number).0
    }

    pub fn read(&self, number: u32) -> Result<Found, Problem> {
        let (record, offset) = self.listed(number);
        with_payload(self.log, record, &self.payloads, *offset)
    }

    /// The path that a record's payload seems to have, without a look at its hash.
    pub fn unchecked_path(&self, number: u32) -> Option<PathRef<'_>> {
        let (record, offset) = self.listed(number);
        Payload::unchecked_path(payload_in(&self.payloads, record, *offset)?)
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
    numbers.iter().map(move |&number| Block::with(&files, index, log, number)?.read(number))
}

fn payload_in<'b>(block: &'b [u8], record: &Record, offset: u32) -> Option<&'b [u8]> {
    block.get(offset as usize..)?.get(..record.payload_bytes as usize)
}

/// Decodes a record's payload, which lies at `offset` in `block`.
pub(super) fn with_payload(
    log: &LogEntry,
    record: &Record,
    block: &[u8],
    offset: u32,
) -> Result<Found, Problem> {
    let payload = payload_in(block, record, offset).and_then(|raw| Payload::decode(record, raw).ok());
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

pub(super) fn mismatched(log: &LogEntry, part: LogPart) -> Problem {
    Problem::new(log.id.file(part), Reason::Mismatched)
}
