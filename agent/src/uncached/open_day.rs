//! The indexes of a day that is not sealed, and so has none in the folder.
//!
//! The day's logs are indexed in groups, and this process keeps each group's index. A log that is not full yet is a group by
//! itself. So while a machine goes on writing, only the logs that it has added to have to be indexed again.

use std::collections::BTreeSet;

use itertools::Itertools;
use leaflog_format::index::LogEntry;
use leaflog_format::{Day, LogCursor, LogId, LogRead, MachineId};

use super::Archive;
use super::day::IndexedDay;
use super::indexer::Indexer;
use crate::error::Result;
use crate::folder::{LOG_PARTS, whole_batches};
use crate::parallel::shared_out;
use crate::shared::BuiltIndex;
use crate::writer::Journal;

/// The full logs among so many that follow each other by number make a group.
const GROUP_LOGS: usize = 8;
/// Each group's index may hold a file open, so a day with more groups than about this has larger ones.
const MAX_GROUPS: usize = 16;

/// The index of one group of logs.
pub(super) struct IndexedGroup {
    pub indexed: IndexedDay,
    /// Whether the logs agree with the ends that their machine's head gives, and no batch waits for a large value.
    pub is_sound: bool,
}

/// A log of the day, and where it should have the end of a batch.
struct OpenLog {
    id: LogId,
    /// The end that the machine's head gives.
    announced: Option<LogCursor>,
    /// For looking back, the end of what this machine has written to it.
    written: Option<LogCursor>,
}

impl OpenLog {
    fn known_end(&self) -> Option<LogCursor> {
        self.written.or(self.announced)
    }
}

impl Archive {
    /// Indexes the whole batches of a day that is not sealed, and gives the newest group last. `announced` is where the
    /// machine's head says that the logs end.
    ///
    /// For looking back, this machine's own logs are completed from its journal.
    pub(super) fn index_open_day(
        &self,
        machine: MachineId,
        day: Day,
        announced: &[LogCursor],
    ) -> Result<Vec<IndexedGroup>> {
        let own = self.present.as_ref().filter(|_| machine == self.shared.folder.me());
        let written = own.map(|now| now.written.ends_of(day)).unwrap_or_default();
        // A directory that cannot be listed gives no logs, and the caller then finds that they are lacking.
        let listed = self.shared.folder.first_logs(machine, day).unwrap_or_default();
        let numbers: BTreeSet<u32> = listed.into_iter().chain(1..=written.len() as u32).collect();
        let log_of = |number: u32| OpenLog {
            id: LogId::first(machine, day, number),
            announced: announced.get(number as usize - 1).copied().filter(|end| end.records > 0),
            written: written.get(number as usize - 1).copied(),
        };
        let logs: Vec<_> = numbers.into_iter().map(log_of).collect();
        let records = logs.iter().filter_map(OpenLog::known_end).map(|end| end.records as usize).sum();
        let groups = groups_of(logs, self.shared.settings.log_bytes);
        self.shared.kept_indexes.drop_if(|first_log| {
            (first_log.machine, first_log.day) == (machine, day)
                && groups.iter().all(|group| group[0].id != *first_log)
        });
        let indexed = shared_out(records, &groups, |group| self.index_group(group));
        let mut indexed = indexed.into_iter().collect::<Result<Vec<_>>>()?;
        indexed.sort_by_key(|group| group.indexed.max_version);
        Ok(indexed)
    }

    fn index_group(&self, group: &[OpenLog]) -> Result<IndexedGroup> {
        let LogId { machine, day, .. } = group[0].id;
        let slot = self.shared.kept_indexes.slot(group[0].id);
        let mut kept = slot.lock();
        if let Some(indexed) = kept.clone().and_then(|built| self.open_if_current(built, group)) {
            return Ok(IndexedGroup { indexed, is_sound: true });
        }
        let mut indexer = Indexer::new(self, machine, day);
        let mut is_sound = true;
        for log in group {
            let (entry, read) = self.read_open_log(log)?;
            is_sound &= log.announced.is_none_or(|end| read.batch_ends.contains(&end));
            is_sound &= indexer.add(entry, &read)?;
        }
        let may_be_kept = indexer.has_every_record();
        let built = indexer.finish()?;
        *kept = may_be_kept.then(|| built.clone());
        Ok(IndexedGroup { indexed: IndexedDay::of_built(machine, built)?, is_sound })
    }

    /// Opens a kept index, if indexing the group again would give the same one and find the group sound.
    fn open_if_current(&self, built: BuiltIndex, group: &[OpenLog]) -> Option<IndexedDay> {
        let indexed = IndexedDay::of_built(group[0].id.machine, built).ok()?;
        let is_unchanged = |(log, entry): (&OpenLog, &LogEntry)| {
            let has_same_bytes = |part| {
                let file = self.shared.folder.open(&log.id.file(part));
                let len = entry.end.offset(part);
                file.is_ok_and(|file| file.len() == len && file.hash(len) == Ok(entry.hash(part)))
            };
            log.id == entry.id
                && log.announced.iter().chain(&log.written).all(|&end| end == entry.end)
                && LOG_PARTS.into_iter().all(has_same_bytes)
        };
        let entries = &indexed.index.meta.logs;
        let is_current = group.len() == entries.len()
            && group.iter().zip(entries).all(is_unchanged)
            && self.has_large_values(&indexed).unwrap_or(false);
        is_current.then_some(indexed)
    }

    /// The whole batches of a log, and the log as an index lists it.
    fn read_open_log(&self, log: &OpenLog) -> Result<(LogEntry, LogRead)> {
        let in_folder = self.shared.folder.log_tail(&log.id, LogCursor::start(&log.id)).unwrap_or_default();
        let (entry, read) = whole_batches(log.id, &in_folder);
        if let Some(end) = log.written.filter(|end| !read.batch_ends.contains(end))
            && let Some(in_journal) = Journal::kept_log(&self.shared, &log.id, end)?
        {
            let whole = whole_batches(log.id, &in_journal);
            self.files.use_journaled(log.id, in_journal);
            return Ok(whole);
        }
        Ok((entry, read))
    }
}

/// Divides a day's logs into groups, none of them empty. A writer adds nothing to a log that has `full_bytes`.
fn groups_of(logs: Vec<OpenLog>, full_bytes: u64) -> Vec<Vec<OpenLog>> {
    let (growing, full): (Vec<_>, Vec<_>) =
        logs.into_iter().partition(|log| log.known_end().is_some_and(|end| end.bytes() < full_bytes));
    // With a power of two, the groups change only when the day has doubled.
    let width = GROUP_LOGS.max((full.len() / MAX_GROUPS).next_power_of_two());
    let full = full.into_iter().chunk_by(|log| log.id.number as usize / width);
    full.into_iter()
        .map(|(_, group)| group.collect())
        .chain(growing.into_iter().map(|log| vec![log]))
        .collect()
}
