//! Indexes logs that have no index to use: an open day's, or those of a sealed day that is only partly here.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use leaflog_format::index::{DayIndex, DayMeta, DayRows, EDGE_ROW_BYTES, LogEntry, NARROW_ROW_BYTES};
use leaflog_format::{Day, Fact, LogCursor, LogId, LogRead, MachineId, Period};

use super::Archive;
use super::day::Indexed;
use super::files::{Held, IndexBytes};
use super::large::{Lack, LargeValues};
use crate::error::{IoContext, Result};
use crate::host::{File, Fs};
use crate::shared::Shared;
use crate::sorter::Sorter;
use crate::tree::Cell;
use crate::writer::Journal;

/// A longer index goes to a scratch file.
const INDEX_BYTES_IN_MEMORY: usize = 4 << 20;

/// Indexes the whole batches of a day that is not sealed, unless it has no logs. Also says whether its logs
/// agree with the `ends` that its head gives, and no batch waits for a large value.
///
/// For looking back, this machine's own logs are completed from its journal.
pub(super) fn open_day(
    archive: &Archive,
    machine: MachineId,
    day: Day,
    ends: &[LogCursor],
) -> Result<Option<(Indexed, bool)>> {
    let Archive { shared, present, files, large, .. } = archive;
    let own = present.as_ref().filter(|_| machine == shared.folder.me());
    let own_ends = own.map(|now| now.written.ends_of(day)).unwrap_or_default();
    // A directory that cannot be listed gives no logs, and the caller then finds that they are lacking.
    let listed = shared.folder.first_logs(machine, day).unwrap_or_default();
    let numbers: BTreeSet<u32> = listed.into_iter().chain(1..=own_ends.len() as u32).collect();
    if numbers.is_empty() {
        return Ok(None);
    }
    let mut indexer = Indexer::new(shared, large, machine, day);
    let mut sound = true;
    for number in numbers {
        let id = LogId::first(machine, day, number);
        let start = LogCursor::start(&id);
        let in_folder = shared.folder.log_tail(&id, start).unwrap_or_default();
        let mut read = { start }.decode_batches(&in_folder);
        if let Some(&end) = own_ends.get(number as usize - 1)
            && !read.batch_ends.contains(&end)
            && let Some(bytes) = Journal::kept_log(shared, &id, end)?
        {
            read = { start }.decode_batches(&bytes);
            files.use_journaled(id, bytes);
        }
        sound &=
            ends.get(number as usize - 1).is_none_or(|end| end.records == 0 || read.batch_ends.contains(end));
        let end = read.batch_ends.last().copied().unwrap_or(start);
        let (records_hash, data_hash, copied_into, collected) = Default::default();
        sound &= indexer.add(
            LogEntry { id, end, first_end: end, records_hash, data_hash, copied_into, collected },
            &read,
        )?;
    }
    Ok(Some((indexer.finish()?, sound)))
}

/// Takes logs of one day, in the order of their numbers.
pub(super) struct Indexer<'a> {
    shared: &'a Shared,
    large: &'a LargeValues,
    meta: DayMeta,
    rows: DayRows<NARROW_ROW_BYTES>,
    ids: Sorter<NARROW_ROW_BYTES>,
    others: Sorter<EDGE_ROW_BYTES>,
}

impl<'a> Indexer<'a> {
    pub fn new(shared: &'a Shared, large: &'a LargeValues, machine: MachineId, day: Day) -> Self {
        let (first_hash, sealed_at, logs, rows) = Default::default();
        let meta = DayMeta { machine, day, revision: 1, first_hash, sealed_at, wide: false, logs };
        let (fs, scratch) = (&shared.host.fs, shared.scratch());
        Self {
            shared,
            large,
            meta,
            rows,
            ids: Sorter::new(fs.clone(), &scratch),
            others: Sorter::new(fs.clone(), &scratch),
        }
    }

    /// Leaves out each batch that waits for a large value, and says whether there was none.
    pub fn add(&mut self, log: LogEntry, read: &LogRead) -> Result<bool> {
        // A compacted log is one batch to its readers, so within a batch only the records of that version wait.
        let batch_of = |number: u32, fact: &Fact| {
            (read.batch_ends.partition_point(|end| end.records <= number), fact.record.version)
        };
        let mut waiting = BTreeSet::new();
        let mut left_out = BTreeSet::new();
        for (number, fact) in (0..).zip(read.facts.iter()).filter(|(_, fact)| !log.is_collected(fact.record))
        {
            match self.large.lack_of(&Cell::of(&fact, log.id.into()), number) {
                Lack::Nothing => {}
                Lack::OnlyItself => _ = left_out.insert((fact.record.version, fact.record.hash)),
                Lack::WholeBatch => _ = waiting.insert(batch_of(number, &fact)),
            }
        }
        if !waiting.is_empty() {
            let records = (0..)
                .zip(read.facts.iter())
                .filter(|(number, fact)| waiting.contains(&batch_of(*number, fact)));
            left_out.extend(records.map(|(_, fact)| (fact.record.version, fact.record.hash)));
        }
        let counts = |fact: &Fact| !left_out.contains(&(fact.record.version, fact.record.hash));
        let (ids, others) = self.rows.add_log(log.id.number, read, &counts);
        ids.into_iter().try_for_each(|row| self.ids.push(row))?;
        others.into_iter().try_for_each(|row| self.others.push(row))?;
        self.meta.logs.push(log);
        Ok(waiting.is_empty())
    }

    pub fn finish(self) -> Result<Indexed> {
        let Self { shared, meta, rows, ids, others, .. } = self;
        let (mut output, dir) = (Output { shared, buffer: Vec::new(), spilled: None }, shared.scratch());
        let mut writer = rows.writer(&mut output);
        ids.finish()?.try_for_each(|row| writer.id_row(&row?).at("write in", &dir))?;
        others.finish()?.try_for_each(|row| writer.other_row(&row?).at("write in", &dir))?;
        let part = writer.finish(&meta).at("write in", &dir)?;
        let held = output.spilled.map_or(Held::Memory(output.buffer), Held::Scratch);
        let bytes =
            IndexBytes { name: Period::Day(meta.day).dir(meta.machine), size: part.index.bytes, held };
        let index = DayIndex::open(bytes, meta.machine, meta.day, part.index)?;
        Ok(Indexed { index, bytes: part.index.bytes, max_version: part.max_version })
    }
}

/// Memory at first, and a file once that is full.
struct Output<'a> {
    shared: &'a Shared,
    buffer: Vec<u8>,
    spilled: Option<Scratch>,
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if self.spilled.is_none() && self.buffer.len() > INDEX_BYTES_IN_MEMORY {
            self.spilled = Some(Scratch::create(self.shared)?);
        }
        if let Some(scratch) = &mut self.spilled {
            scratch.file().write_at(&self.buffer, scratch.len)?;
            scratch.len += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A private file that goes when this does.
pub(super) struct Scratch {
    fs: Arc<dyn Fs>,
    path: PathBuf,
    file: Box<dyn File>,
    len: u64,
}

impl Scratch {
    fn create(shared: &Shared) -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (fs, dir) = (shared.host.fs.clone(), shared.scratch());
        let path = dir.join(format!("index-{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        fs.create_private_dirs(&dir)?;
        Ok(Self { file: fs.open_write(&path)?, fs, path, len: 0 })
    }

    pub fn file(&self) -> &(dyn File + 'static) {
        &*self.file
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What is left behind goes when the scratch directory is next cleared.
        let _ = self.fs.remove_file(&self.path);
    }
}
