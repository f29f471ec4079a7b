//! Builds a day's index and a period's merged table, in bounded memory.

use std::io::BufWriter;

use leaflog_format::bytes::Reader;
use leaflog_format::index::{
    DayIndex, DayMeta, DayRows, EDGE_ROW_BYTES, LogEntry, MERGED_ROW_BYTES, MergedRef, MergedWriter,
    NARROW_ROW_BYTES, Part, WIDE_ROW_BYTES,
};
use leaflog_format::{Hash, LogRead, Period};

use super::kept::Draft;
use crate::error::{IoContext, Result};
use crate::folder::FolderFile;
use crate::sorter::Sorter;
use crate::store::Shared;

const WRITE_BYTES: usize = 256 << 10;

/// A day's logs, in order.
type Logs<'a> = &'a mut dyn Iterator<Item = Result<(LogEntry, LogRead)>>;

/// What is added to an index's name for the private copy of its file table, from which it can be built again.
pub(super) const META: &str = " meta";

/// The index of `logs`, which become the file table of `meta`: that table alone, then the index itself.
pub(super) fn build_day(shared: &Shared, meta: DayMeta, logs: Logs) -> Result<(Vec<Draft>, Part)> {
    if meta.wide {
        build::<WIDE_ROW_BYTES>(shared, meta, logs)
    } else {
        build::<NARROW_ROW_BYTES>(shared, meta, logs)
    }
}

fn build<const N: usize>(shared: &Shared, mut meta: DayMeta, logs: Logs) -> Result<(Vec<Draft>, Part)> {
    let (fs, scratch) = (&shared.host.fs, shared.scratch());
    let (mut ids, mut others) =
        (Sorter::<N>::new(fs.clone(), &scratch), Sorter::<EDGE_ROW_BYTES>::new(fs.clone(), &scratch));
    let mut rows = DayRows::<N>::default();
    meta.logs.clear();
    for log in logs {
        let (entry, read) = log?;
        let (id_rows, other_rows) = rows.add_log(entry.id.number, &read, &|_| true);
        id_rows.into_iter().try_for_each(|row| ids.push(row))?;
        other_rows.into_iter().try_for_each(|row| others.push(row))?;
        meta.logs.push(entry);
    }
    let (index, part) = Draft::write(shared, |to, path| {
        let mut writer = rows.writer(BufWriter::with_capacity(WRITE_BYTES, to));
        ids.finish()?.try_for_each(|row| writer.id_row(&row?).at("write", path))?;
        others.finish()?.try_for_each(|row| writer.other_row(&row?).at("write", path))?;
        let part = writer.finish(&meta).at("write", path)?;
        Ok((part.period.index_file(meta.machine), part.index.hash, part))
    })?;
    let table = meta.encode();
    let table = Draft::of(
        shared,
        index.name.clone() + META,
        index.hash,
        &[&Hash::of(&table).0[..], &table].concat(),
    )?;
    Ok((vec![table, index], part))
}

impl Shared {
    /// The file table of one of this machine's days, which is kept for good.
    pub(super) fn own_meta(&self, part: &Part) -> Result<DayMeta> {
        let (me, name) = (self.folder.me(), part.period.index_file(self.folder.me()) + META);
        let decode = |bytes: Vec<u8>| {
            let table = bytes.split_first_chunk().filter(|(hash, table)| **hash == Hash::of(table).0)?.1;
            DayMeta::read(&mut Reader(table), me, part.period.first_day()).ok()
        };
        let kept = self.read_own(&name, part.index.hash, |file| file.read(0, file.stat.len as usize));
        // The kept table only spares reading the index, whose error is the one that counts.
        kept.ok().and_then(decode).map_or_else(|| Ok(self.own_day(part)?.meta), Ok)
    }
    pub(super) fn own_day(&self, part: &Part) -> Result<DayIndex<FolderFile>> {
        let me = self.folder.me();
        let open = |file| DayIndex::open(file, me, part.period.first_day(), part.index);
        self.read_own(&part.period.index_file(me), part.index.hash, open)
    }
}

/// The merged table of a period that has these days.
pub(super) fn build_merged(shared: &Shared, period: Period, days: &[Part]) -> Result<(Draft, MergedRef)> {
    let (mut sorter, mut count) =
        (Sorter::<MERGED_ROW_BYTES>::new(shared.host.fs.clone(), &shared.scratch()), 0);
    for day in days.iter().filter(|day| day.records > 0) {
        for row in shared.own_day(day)?.merged_rows() {
            sorter.push(row.map_err(|problem| shared.own_error(problem))?)?;
            count += 1;
        }
    }
    Draft::write(shared, |to, path| {
        let mut writer = MergedWriter::new(BufWriter::with_capacity(WRITE_BYTES, to), count);
        sorter.finish()?.try_for_each(|row| writer.row(&row?).at("write", path))?;
        let file = writer.finish().at("write", path)?;
        let records = days.iter().map(|day| day.records).fold(0, u64::saturating_add);
        Ok((period.merged_file(shared.folder.me(), file.hash), file.hash, MergedRef { file, records }))
    })
}
