//! How much of this machine's logs and indexes is garbage, and what holds it.

use std::collections::BTreeMap;

use leaflog_format::{Day, LogCursor, Time};
use serde::{Deserialize, Serialize};

use super::Published;
use crate::error::Result;

/// The bytes of this machine's files. Within a log they are shared out by the records' sizes before compression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Space {
    /// Those that are needed.
    pub live_bytes: u64,
    /// Those that are garbage: the sum of the four below.
    pub reclaimable_bytes: u64,
    /// Garbage that the history window still holds.
    pub history_bytes: u64,
    /// Garbage that waits for the open day to be sealed.
    pub awaiting_seal_bytes: u64,
    /// Replaced files that wait for another machine to acknowledge their successors.
    pub awaiting_peers_bytes: u64,
    /// Garbage that nothing holds. It goes once its log has enough of it.
    pub due_bytes: u64,
    /// Besides all those, the packs of its stored files and large values, with their history.
    pub pack_bytes: u64,
}

/// The sizes of one of this machine's days.
struct DaySize {
    /// The length of its index; 0 while it is open.
    index_bytes: u64,
    /// The end of each log, by its number.
    logs: BTreeMap<u32, LogCursor>,
}

impl DaySize {
    fn bytes(&self) -> u64 {
        self.logs.values().map(LogCursor::bytes).fold(self.index_bytes, u64::saturating_add)
    }

    /// The bytes of the log that has this `end`, with its part of the index.
    fn bytes_of(&self, end: &LogCursor) -> u64 {
        let all_records: u64 = self.logs.values().map(|end| u64::from(end.records)).sum();
        end.bytes() + self.index_bytes.saturating_mul(end.records.into()) / all_records
    }
}

fn own_days(now: &Published) -> Result<BTreeMap<Day, DaySize>> {
    let mut days = BTreeMap::new();
    for row in now.cached.days_of(now.shared.folder.me()) {
        let (day, taken) = row?;
        let logs = taken.logs.iter().map(|(&number, log)| (number, log.end)).collect();
        days.insert(day, DaySize { index_bytes: taken.index.map_or(0, |file| file.bytes), logs });
    }
    if let Some(day) = now.written.day {
        let logs = (1..).zip(now.written.logs.iter().copied()).collect();
        days.insert(day, DaySize { index_bytes: 0, logs });
    }
    Ok(days)
}

impl Space {
    pub(crate) fn of(now: &Published) -> Result<Self> {
        let days = own_days(now)?;
        let mut space = Self {
            live_bytes: days.values().map(DaySize::bytes).fold(0, u64::saturating_add),
            awaiting_peers_bytes: now.survey.obsolete_bytes,
            pack_bytes: now.shared.objects.pack_bytes()?,
            ..Self::default()
        };
        for (origin, tally) in now.cached.tallies(now.shared.folder.me())? {
            let Some(day) = days.get(&origin.day) else { continue };
            let Some(end) = day.logs.get(&origin.log).filter(|end| end.records > 0) else { continue };
            let garbage_by = |time| -> Result<u64> {
                Ok((day.bytes_of(end) as f64 * now.cached.share_of_garbage(origin, &tally, end, time)?)
                    as u64)
            };
            let garbage = garbage_by(Time(u64::MAX))?;
            let beyond_window = garbage_by(now.window_start())?;
            let is_sealed = Some(origin.day).max(tally.copied_into) <= now.written.sealed.sealed;
            if is_sealed {
                space.due_bytes += beyond_window;
            } else {
                space.awaiting_seal_bytes += beyond_window;
            }
            space.history_bytes += garbage.saturating_sub(beyond_window);
            space.live_bytes = space.live_bytes.saturating_sub(garbage);
        }
        space.reclaimable_bytes =
            space.history_bytes + space.awaiting_seal_bytes + space.awaiting_peers_bytes + space.due_bytes;
        Ok(space)
    }
}
