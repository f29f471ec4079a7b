//! Chooses the logs that are worth compacting, by the cache's sums of their garbage.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leaflog_format::{Day, Time};

use super::Effort;
use crate::error::Result;
use crate::store::Published;

/// A log is worth compacting once this much of it is garbage that has outlived the history window.
const WORTHWHILE_SHARE: f64 = 1.0 / 3.0;
/// It is also worth it once any of its garbage has outlived the window by this long.
const LONGEST_STAY: Duration = Duration::from_secs(90 * 86_400);

/// The numbers of the logs of one sealed day that need work.
#[derive(Default)]
pub(super) struct Chosen {
    /// Those whose live records may not all have been copied.
    pub to_copy: BTreeSet<u32>,
    /// Those that wait for no seal.
    pub to_rewrite: BTreeSet<u32>,
    /// Those whose garbage names content that can leave the object store.
    pub to_mark: BTreeSet<u32>,
}

pub(super) fn choose(now: &Published, window_start: Time, effort: Effort) -> Result<BTreeMap<Day, Chosen>> {
    let me = now.shared.folder.me();
    let mut days = BTreeMap::<Day, Chosen>::new();
    for same_day in now.cached.tallies(me)?.chunk_by(|a, b| a.0.day == b.0.day) {
        let taken = now.cached.taken_day(me, same_day[0].0.day)?;
        for (origin, tally) in same_day {
            let Some(log) = taken.logs.get(&origin.log) else { continue };
            let is_overdue = tally.seen.is_some_and(|(first, _)| window_start.since(first) >= LONGEST_STAY);
            let share_by = |time| now.cached.share_of_garbage(*origin, tally, &log.end, time);
            let is_worthwhile =
                effort == Effort::All || is_overdue || share_by(window_start)? >= WORTHWHILE_SHARE;
            if is_worthwhile && tally.copied_into <= now.written.sealed.sealed {
                let chosen = days.entry(origin.day).or_default();
                chosen.to_rewrite.insert(origin.log);
                if tally.copied_into.is_none() && share_by(Time(u64::MAX))? < 1.0 {
                    chosen.to_copy.insert(origin.log);
                }
            } else if tally.blob_seen.is_some_and(|seen| seen <= window_start) {
                days.entry(origin.day).or_default().to_mark.insert(origin.log);
            }
        }
    }
    Ok(days)
}

/// Whether a log with garbage is still open, or the copies of its live records are.
pub(super) fn has_garbage_that_waits_for_a_seal(now: &Published) -> Result<bool> {
    let tallies = now.cached.tallies(now.shared.folder.me())?;
    Ok(tallies
        .iter()
        .any(|(origin, tally)| Some(origin.day).max(tally.copied_into) > now.written.sealed.sealed))
}
