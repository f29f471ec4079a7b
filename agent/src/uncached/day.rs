//! From a day's index to its records. Each is checked against its row or its CRC, and its payload's hash.

use leaflog_format::index::{Bytes, DayIndex, Hit, LogEntry, Place};
use leaflog_format::{Hash, LogPart, NodePath, Payload, Period, Record, Version};

use super::files::{Files, IndexBytes};
use crate::folder::Folder;
use crate::problem::{Problem, Reason};
use crate::tree::Cell;

/// A day's logs, or those of them that can be used, with an index.
pub(super) struct Indexed {
    pub index: DayIndex<IndexBytes>,
    /// The index's length, and the highest version in it.
    pub bytes: u64,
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

impl Indexed {
    fn log(&self, number: u32) -> Result<&LogEntry, Problem> {
        let meta = &self.index.meta;
        meta.log(number)
            .ok_or_else(|| Problem::new(Period::Day(meta.day).index_file(meta.machine), Reason::Mismatched))
    }

    /// The record in a row of the by-ID table for the register `id`.
    pub fn read_hit(&self, files: &Files, id: Hash, hit: Hit) -> Result<Found, Problem> {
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

    pub fn read(&self, files: &Files, place: Place) -> Result<Found, Problem> {
        self.read_record(files, place).map(|(_, found)| found)
    }

    fn read_record(&self, files: &Files, place: Place) -> Result<(Record, Found), Problem> {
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
    let files = Files::new(folder.clone());
    numbers.iter().map(move |&number| read_numbered(&files, index, log, number).map(|(_, found)| found))
}

fn read_numbered<B: Bytes<Error = Problem>>(
    files: &Files,
    index: &DayIndex<B>,
    log: &LogEntry,
    number: u32,
) -> Result<(Record, Found), Problem> {
    let at = index.block(Place { log: log.id.number, record: number })?;
    let block = files.block(&log.id, at.offset)?;
    let records = files.records(&log.id, at.first_record, log.end.records, block.len())?;
    let listed = records.get((number - at.first_record) as usize);
    let &(record, offset) = listed.ok_or_else(|| mismatched(log, LogPart::Data))?;
    Ok((record, with_payload(log, &record, &block, offset)?))
}

fn with_payload(log: &LogEntry, record: &Record, block: &[u8], offset: u32) -> Result<Found, Problem> {
    let raw = block.get(offset as usize..).and_then(|rest| rest.get(..record.payload_bytes as usize));
    let payload = raw.and_then(|raw| Payload::decode(record, raw).ok());
    let Payload { kind, wall, replaced, path, value } =
        payload.ok_or_else(|| mismatched(log, LogPart::Data))?;
    let (version, hash, origin) = (record.version, record.hash, log.id.into());
    let cell = Cell { kind, version, hash, wall, replaced, origin, value: value.to_vec().into() };
    Ok(Found { path: path.to_path(), cell, collected: log.is_collected(record) })
}

fn mismatched(log: &LogEntry, part: LogPart) -> Problem {
    Problem::new(log.id.file(part), Reason::Mismatched)
}
