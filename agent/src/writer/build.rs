//! Builds this machine's sealed files in bounded memory: a day's index, a log's next revision and a merged table.

use std::io::BufWriter;

use leaflog_format::index::{
    DayMeta, DayRows, EDGE_ROW_BYTES, LogEntry, MERGED_ROW_BYTES, MergedRef, MergedWriter, NARROW_ROW_BYTES,
    Part, WIDE_ROW_BYTES,
};
use leaflog_format::{Day, Facts, Hash, LogCursor, LogRead, Period};

use crate::error::{IoContext, Result};
use crate::folder::{LOG_PARTS, NewFile};
use crate::shared::Shared;
use crate::sorter::Sorter;

const WRITE_BYTES: usize = 256 << 10;

/// A day's logs, in order.
type Logs<'a> = &'a mut dyn Iterator<Item = Result<(LogEntry, LogRead)>>;

/// Builds the index of `logs`, which replace those that `meta` lists. The files are the private list of those logs, and
/// then the index itself.
pub(crate) fn build_day(shared: &Shared, meta: DayMeta, logs: Logs) -> Result<(Vec<NewFile>, Part)> {
    if meta.wide {
        build::<WIDE_ROW_BYTES>(shared, meta, logs)
    } else {
        build::<NARROW_ROW_BYTES>(shared, meta, logs)
    }
}

fn build<const N: usize>(shared: &Shared, mut meta: DayMeta, logs: Logs) -> Result<(Vec<NewFile>, Part)> {
    let mut ids = Sorter::<[u8; N]>::new(shared.host.fs.clone(), &shared.scratch());
    let mut others = Sorter::<[u8; EDGE_ROW_BYTES]>::new(shared.host.fs.clone(), &shared.scratch());
    let mut rows = DayRows::<N>::default();
    meta.logs.clear();
    for log in logs {
        let (entry, read) = log?;
        let (id_rows, other_rows) = rows.add_log(entry.id.number, &read, &|_| true);
        id_rows.into_iter().try_for_each(|row| ids.push(row))?;
        other_rows.into_iter().try_for_each(|row| others.push(row))?;
        meta.logs.push(entry);
    }
    let (index, part) = shared.own_files.write(|to, path| {
        let mut writer = rows.writer(BufWriter::with_capacity(WRITE_BYTES, to));
        ids.finish()?.try_for_each(|row| writer.id_row(&row?).at("write", path))?;
        others.finish()?.try_for_each(|row| writer.other_row(&row?).at("write", path))?;
        let part = writer.finish(&meta).at("write", path)?;
        Ok((part.period.index_file(meta.machine), part.index.hash, part))
    })?;
    Ok((vec![shared.own_files.write_log_list(&index, &meta)?, index], part))
}

/// The merged table of a period that has these days.
pub(super) fn build_merged(shared: &Shared, period: Period, days: &[Part]) -> Result<(NewFile, MergedRef)> {
    let mut sorter = Sorter::<[u8; MERGED_ROW_BYTES]>::new(shared.host.fs.clone(), &shared.scratch());
    let mut count = 0;
    for day in days.iter().filter(|day| day.records > 0) {
        for row in shared.own_files.day_index(day)?.merged_rows() {
            sorter.push(row.map_err(|problem| shared.own_files.error(problem))?)?;
            count += 1;
        }
    }
    shared.own_files.write(|to, path| {
        let mut writer = MergedWriter::new(BufWriter::with_capacity(WRITE_BYTES, to), count);
        sorter.finish()?.try_for_each(|row| writer.row(&row?).at("write", path))?;
        let file = writer.finish().at("write", path)?;
        let records = days.iter().map(|day| day.records).fold(0, u64::saturating_add);
        Ok((
            shared.folder.merged_file(period, shared.folder.me(), file.hash),
            file.hash,
            MergedRef { file, records },
        ))
    })
}

/// Describes the revision after a day's index, which `part` names.
pub(crate) fn next_meta(old: &DayMeta, part: &Part) -> DayMeta {
    DayMeta { revision: old.revision.wrapping_add(1), first_hash: old.first_hash(part.index), ..old.clone() }
}

/// The revision after `log`, which holds `kept` and waits for the days with `copies`. Its files join `files`.
pub(crate) fn next_revision(
    shared: &Shared,
    mut log: LogEntry,
    kept: &Facts,
    copies: impl IntoIterator<Item = Day>,
    files: &mut Vec<NewFile>,
) -> Result<(LogEntry, LogRead)> {
    log.id.revision = log.id.revision.wrapping_add(1);
    log.end = LogCursor::start(&log.id);
    let bytes = log.end.encode_batch(kept);
    log.records_hash = Hash::of(&bytes.records);
    log.data_hash = Hash::of(&bytes.data);
    // Earlier days stay listed: a reader that has seen no revision needs every copy.
    log.copied_into.extend(copies);
    log.copied_into.sort();
    log.copied_into.dedup();
    for part in LOG_PARTS.into_iter().filter(|_| !kept.is_empty()) {
        files.push(shared.own_files.write_bytes(log.id.file(part), log.hash(part), bytes.part(part))?);
    }
    let read = LogCursor::start(&log.id).decode_batches(&bytes);
    Ok((log, read))
}
