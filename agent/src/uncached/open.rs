//! Indexes logs that have no index to use: an open day's, or those of a sealed day that is only partly here.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use leaflog_format::index::{DayIndex, DayMeta, DayRows, EDGE_ROW_BYTES, LogEntry, NARROW_ROW_BYTES};
use leaflog_format::{BlobRef, Day, Kind, LogCursor, LogId, LogRead, MachineId, Period};

use super::day::Indexed;
use super::files::{Held, IndexBytes};
use crate::error::{IoContext, Result};
use crate::host::{File, Fs};
use crate::sorter::Sorter;
use crate::store::Shared;

/// A longer index goes to a scratch file.
const INDEX_BYTES_IN_MEMORY: usize = 4 << 20;

/// Indexes the whole batches of a day that is not sealed, unless it has no logs. Also says whether its logs
/// agree with the `ends` that its head gives, and no batch waits for a large value.
pub(super) fn open_day(
    shared: &Shared,
    machine: MachineId,
    day: Day,
    ends: &[LogCursor],
) -> Result<Option<(Indexed, bool)>> {
    let numbers = shared.folder.first_logs(machine, day).unwrap_or_default();
    if numbers.is_empty() {
        return Ok(None);
    }
    let (mut indexer, mut sound) = (Indexer::new(shared, machine, day), true);
    for number in numbers {
        let id = LogId::first(machine, day, number);
        let mut end = LogCursor::start(&id);
        let Ok(bytes) = shared.folder.log_tail(&id, end) else { continue };
        let read = end.decode_batches(&bytes);
        sound &=
            ends.get(number as usize - 1).is_none_or(|end| end.records == 0 || read.batch_ends.contains(end));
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
    meta: DayMeta,
    rows: DayRows<NARROW_ROW_BYTES>,
    ids: Sorter<NARROW_ROW_BYTES>,
    others: Sorter<EDGE_ROW_BYTES>,
}

impl<'a> Indexer<'a> {
    pub fn new(shared: &'a Shared, machine: MachineId, day: Day) -> Self {
        let (first_hash, sealed_at, logs, rows) = Default::default();
        let meta = DayMeta { machine, day, revision: 1, first_hash, sealed_at, wide: false, logs };
        let (fs, scratch) = (&shared.host.fs, shared.scratch());
        Self {
            shared,
            meta,
            rows,
            ids: Sorter::new(fs.clone(), &scratch),
            others: Sorter::new(fs.clone(), &scratch),
        }
    }

    /// Leaves out each batch that waits for a large value, and says whether there was none.
    pub fn add(&mut self, log: LogEntry, read: &LogRead) -> Result<bool> {
        let large = read
            .facts
            .iter()
            .filter(|fact| fact.record.kind == Kind::Large && !log.is_collected(fact.record));
        let is_late = |blob: BlobRef| !self.shared.objects.has_arrived(self.meta.machine, &blob);
        let late = large.filter(|fact| Kind::Large.blob(fact.payload.value).is_some_and(is_late));
        let waiting: BTreeSet<_> = late.map(|fact| fact.record.version).collect();
        let (ids, others) =
            self.rows.add_log(log.id.number, read, &|fact| !waiting.contains(&fact.record.version));
        ids.into_iter().try_for_each(|row| self.ids.push(row))?;
        others.into_iter().try_for_each(|row| self.others.push(row))?;
        self.meta.logs.push(log);
        Ok(waiting.is_empty())
    }

    pub fn finish(self) -> Result<Indexed> {
        let Self { shared, meta, rows, ids, others } = self;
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
