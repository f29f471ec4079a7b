//! Indexes logs that have no index to use: an open day's, or those of a sealed day that is only partly here.

use std::collections::BTreeSet;

use leaflog_format::index::{DayIndex, DayMeta, DayRows, EDGE_ROW_BYTES, LogEntry, NARROW_ROW_BYTES};
use leaflog_format::{Day, Fact, Hash, LogBytes, LogCursor, LogId, LogRead, MachineId, Period, Time};

use super::Archive;
use super::day::IndexedDay;
use super::files::IndexBytes;
use super::large::LeftOut;
use super::scratch::IndexOutput;
use crate::error::{IoContext, Result};
use crate::sorter::Sorter;
use crate::tree::Cell;
use crate::writer::Journal;

pub(super) struct IndexedOpenDay {
    pub indexed: IndexedDay,
    /// Whether its logs agree with the ends that its head gives, and no batch waits for a large value.
    pub is_sound: bool,
}

/// Indexes the whole batches of a day that is not sealed, unless it has no logs. `ends` are where the machine's head says
/// that the logs end.
///
/// For looking back, this machine's own logs are completed from its journal.
pub(super) fn index_open_day(
    archive: &Archive,
    machine: MachineId,
    day: Day,
    ends: &[LogCursor],
) -> Result<Option<IndexedOpenDay>> {
    let Archive { shared, present, files, .. } = archive;
    let own = present.as_ref().filter(|_| machine == shared.folder.me());
    let own_ends = own.map(|now| now.written.ends_of(day)).unwrap_or_default();
    // A directory that cannot be listed gives no logs, and the caller then finds that they are lacking.
    let listed = shared.folder.first_logs(machine, day).unwrap_or_default();
    let numbers: BTreeSet<u32> = listed.into_iter().chain(1..=own_ends.len() as u32).collect();
    if numbers.is_empty() {
        return Ok(None);
    }
    let mut indexer = Indexer::new(archive, machine, day);
    let mut is_sound = true;
    for number in numbers {
        let id = LogId::first(machine, day, number);
        let start = LogCursor::start(&id);
        let decode = |bytes: &LogBytes| LogCursor::start(&id).decode_batches(bytes);
        let in_folder = shared.folder.log_tail(&id, start).unwrap_or_default();
        let mut read = decode(&in_folder);
        if let Some(&end) = own_ends.get(number as usize - 1)
            && !read.batch_ends.contains(&end)
            && let Some(bytes) = Journal::kept_log(shared, &id, end)?
        {
            read = decode(&bytes);
            files.use_journaled(id, bytes);
        }
        is_sound &=
            ends.get(number as usize - 1).is_none_or(|end| end.records == 0 || read.batch_ends.contains(end));
        let end = read.batch_ends.last().copied().unwrap_or(start);
        let log = LogEntry {
            id,
            end,
            first_end: end,
            records_hash: Hash::default(),
            data_hash: Hash::default(),
            copied_into: Vec::new(),
            collected: Vec::new(),
        };
        is_sound &= indexer.add(log, &read)?;
    }
    Ok(Some(IndexedOpenDay { indexed: indexer.finish()?, is_sound }))
}

/// Builds one day's index. It is given the logs in the order of their numbers.
pub(super) struct Indexer<'a> {
    archive: &'a Archive,
    meta: DayMeta,
    rows: DayRows<NARROW_ROW_BYTES>,
    ids: Sorter<[u8; NARROW_ROW_BYTES]>,
    others: Sorter<[u8; EDGE_ROW_BYTES]>,
}

impl<'a> Indexer<'a> {
    pub fn new(archive: &'a Archive, machine: MachineId, day: Day) -> Self {
        let meta = DayMeta {
            machine,
            day,
            revision: 1,
            first_hash: Hash::default(),
            sealed_at: Time::default(),
            wide: false,
            logs: Vec::new(),
        };
        let fs = &archive.shared.host.fs;
        let scratch = archive.shared.scratch();
        Self {
            archive,
            meta,
            rows: DayRows::default(),
            ids: Sorter::new(fs.clone(), &scratch),
            others: Sorter::new(fs.clone(), &scratch),
        }
    }

    /// Adds a log, but leaves out each batch that waits for a large value. Returns true if no batch does.
    pub fn add(&mut self, log: LogEntry, read: &LogRead) -> Result<bool> {
        // A compacted log is one batch to its readers, so within a batch only the records of that version wait.
        let batch_of = |number: u32, fact: &Fact| {
            (read.batch_ends.partition_point(|end| end.records <= number), fact.record.version)
        };
        let mut waiting = BTreeSet::new();
        let mut left_out = BTreeSet::new();
        let numbered = || (0..).zip(read.facts.iter());
        for (number, fact) in numbered().filter(|(_, fact)| !log.is_collected(fact.record)) {
            match self.archive.left_out_for(&Cell::of(&fact, log.id.into()), number) {
                LeftOut::Nothing => {}
                LeftOut::OnlyTheRecord => {
                    left_out.insert((fact.record.version, fact.record.hash));
                }
                LeftOut::WholeBatch => {
                    waiting.insert(batch_of(number, &fact));
                }
            }
        }
        if !waiting.is_empty() {
            let records = numbered().filter(|(number, fact)| waiting.contains(&batch_of(*number, fact)));
            left_out.extend(records.map(|(_, fact)| (fact.record.version, fact.record.hash)));
        }
        let counts = |fact: &Fact| !left_out.contains(&(fact.record.version, fact.record.hash));
        let (ids, others) = self.rows.add_log(log.id.number, read, &counts);
        ids.into_iter().try_for_each(|row| self.ids.push(row))?;
        others.into_iter().try_for_each(|row| self.others.push(row))?;
        self.meta.logs.push(log);
        Ok(waiting.is_empty())
    }

    pub fn finish(self) -> Result<IndexedDay> {
        let Self { archive, meta, rows, ids, others, .. } = self;
        let mut output = IndexOutput::new(&archive.shared);
        let dir = archive.shared.scratch();
        let mut writer = rows.writer(&mut output);
        ids.finish()?.try_for_each(|row| writer.id_row(&row?).at("write in", &dir))?;
        others.finish()?.try_for_each(|row| writer.other_row(&row?).at("write in", &dir))?;
        let part = writer.finish(&meta).at("write in", &dir)?;
        let storage = output.into_storage();
        let bytes =
            IndexBytes { name: Period::Day(meta.day).dir(meta.machine), size: part.index.bytes, storage };
        let index = DayIndex::open(bytes, meta.machine, meta.day, part.index)?;
        Ok(IndexedDay { index, bytes: part.index.bytes, max_version: part.max_version })
    }
}
