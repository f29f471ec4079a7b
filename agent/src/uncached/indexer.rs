//! Indexes logs that have no index to use: an open day's, or those of a sealed day that is only partly here.

use std::collections::BTreeSet;
use std::sync::Arc;

use leaflog_format::index::{DayMeta, DayRows, EDGE_ROW_BYTES, LogEntry, NARROW_ROW_BYTES};
use leaflog_format::{Day, Fact, Hash, LogRead, MachineId, Time};

use super::Archive;
use super::large::LeftOut;
use crate::error::{IoContext, Result};
use crate::shared::{BuiltIndex, ScratchBytes};
use crate::sorter::Sorter;
use crate::tree::Cell;

/// Builds one day's index. It is given the logs in the order of their numbers.
pub(super) struct Indexer<'a> {
    archive: &'a Archive,
    meta: DayMeta,
    rows: DayRows<NARROW_ROW_BYTES>,
    ids: Sorter<[u8; NARROW_ROW_BYTES]>,
    others: Sorter<[u8; EDGE_ROW_BYTES]>,
    has_every_record: bool,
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
            has_every_record: true,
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
        self.has_every_record &= left_out.is_empty();
        let counts = |fact: &Fact| !left_out.contains(&(fact.record.version, fact.record.hash));
        let (ids, others) = self.rows.add_log(log.id.number, read, &counts);
        ids.into_iter().try_for_each(|row| self.ids.push(row))?;
        others.into_iter().try_for_each(|row| self.others.push(row))?;
        self.meta.logs.push(log);
        Ok(waiting.is_empty())
    }

    /// Whether every record of the logs so far is in the index.
    pub fn has_every_record(&self) -> bool {
        self.has_every_record
    }

    pub fn finish(self) -> Result<BuiltIndex> {
        let Self { archive, meta, rows, ids, others, .. } = self;
        let mut bytes = ScratchBytes::new(&archive.shared);
        let dir = archive.shared.scratch();
        let mut writer = rows.writer(&mut bytes);
        ids.finish()?.try_for_each(|row| writer.id_row(&row?).at("write in", &dir))?;
        others.finish()?.try_for_each(|row| writer.other_row(&row?).at("write in", &dir))?;
        let part = writer.finish(&meta).at("write in", &dir)?;
        Ok(BuiltIndex { bytes: Arc::new(bytes), part })
    }
}
