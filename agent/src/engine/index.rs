//! Builds a day's index and a period's merged table, in bounded memory.

use std::io::BufWriter;

use leaflog_format::index::{
    DayIndex, DayMeta, DayRows, EDGE_ROW_BYTES, LogEntry, MERGED_ROW_BYTES, MergedRef, MergedWriter,
    NARROW_ROW_BYTES, Part, WIDE_ROW_BYTES,
};
use leaflog_format::{LogRead, Period};

use super::kept::Draft;
use crate::error::{IoContext, Result};
use crate::folder::FolderFile;
use crate::sorter::Sorter;
use crate::store::Shared;

const WRITE_BYTES: usize = 256 << 10;

/// A day's logs, in order.
type Logs<'a> = &'a mut dyn Iterator<Item = Result<(LogEntry, LogRead)>>;

/// The index of `logs`, which become the file table of `meta`.
pub(super) fn build_day(shared: &Shared, meta: DayMeta, logs: Logs) -> Result<(Draft, Part)> {
    if meta.wide {
        build::<WIDE_ROW_BYTES>(shared, meta, logs)
    } else {
        build::<NARROW_ROW_BYTES>(shared, meta, logs)
    }
}

fn build<const N: usize>(shared: &Shared, mut meta: DayMeta, logs: Logs) -> Result<(Draft, Part)> {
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
    Draft::write(shared, |to, path| {
        let mut writer = rows.writer(BufWriter::with_capacity(WRITE_BYTES, to));
        ids.finish()?.try_for_each(|row| writer.id_row(&row?).at("write", path))?;
        others.finish()?.try_for_each(|row| writer.other_row(&row?).at("write", path))?;
        let part = writer.finish(&meta).at("write", path)?;
        Ok((part.period.index_file(meta.machine), part.index.hash, part))
    })
}

impl Shared {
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
        let (file, records) = (writer.finish().at("write", path)?, days.iter().map(|day| day.records).sum());
        Ok((period.merged_file(shared.folder.me(), file.hash), file.hash, MergedRef { file, records }))
    })
}
