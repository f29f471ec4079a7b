//! Tells whether a reader has met two histories of one day. Only twins, who write under one id, can cause that.
//!
//! Say that a reader has taken 10 records of a day's log while the day was open. If the day's index then says that the
//! log ended after 8, or after 10 with another CRC, the index is the other twin's. The day has *forked*.

use std::collections::BTreeMap;

use leaflog_format::index::DayIndex;
use leaflog_format::{Hash, LogCursor};

use crate::cached::days::TakenDay;
use crate::folder::FolderFile;

/// Where each log of a day ends, by its number.
pub(crate) type LogEnds = BTreeMap<u32, LogCursor>;

/// Whether what was read of a day while it was open can be the start of logs that were sealed at `sealed_at`.
pub(crate) fn can_lead_to(read_while_open: &LogEnds, sealed_at: &LogEnds) -> bool {
    read_while_open.iter().all(|(number, read)| {
        sealed_at.get(number).is_some_and(|end| read.records < end.records || read == end)
    })
}

/// Each place up to which a log of the day has been read, whether it was open or as it was first sealed.
pub(crate) fn ends_read(read_while_open: &LogEnds, taken: &TakenDay) -> Vec<(u32, LogCursor)> {
    let open = read_while_open.iter().map(|(&number, &end)| (number, end));
    open.chain(taken.logs.iter().map(|(&number, log)| (number, log.first_end))).collect()
}

/// Notes in `taken` which history of its day an index tells, and whether that is another than the one read so far.
pub(crate) fn compare(index: &DayIndex<FolderFile>, read_while_open: &LogEnds, taken: &mut TakenDay) {
    let sealed_at: LogEnds = index.meta.logs.iter().map(|log| (log.id.number, log.first_end)).collect();
    let has_read_another_index =
        taken.first_hash != Hash::default() && taken.first_hash != index.first_hash();
    if has_read_another_index || !can_lead_to(read_while_open, &sealed_at) {
        taken.forked = true;
    }
    taken.first_hash = index.first_hash();
    for (number, end) in ends_read(read_while_open, taken) {
        if sealed_at.get(&number) != Some(&end) {
            taken.doubted.insert(number);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(logs: &[(u32, u32, u32)]) -> LogEnds {
        logs.iter()
            .map(|&(number, records, crc)| (number, LogCursor { records, data_bytes: 0, crc }))
            .collect()
    }

    #[test]
    fn only_a_longer_log_or_the_very_same_end_continues_what_was_read() {
        let read = ends(&[(1, 10, 77)]);
        assert!(can_lead_to(&read, &ends(&[(1, 10, 77), (2, 3, 5)])));
        assert!(can_lead_to(&read, &ends(&[(1, 11, 5)])));
        assert!(!can_lead_to(&read, &ends(&[(1, 10, 5)])));
        assert!(!can_lead_to(&read, &ends(&[(1, 8, 77)])));
        assert!(!can_lead_to(&read, &ends(&[(2, 10, 77)])));
    }
}
