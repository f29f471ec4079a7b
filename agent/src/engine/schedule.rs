//! What upkeep is due when. These timers only spread work out: none of them decides whether data is safe to drop.
//!
//! Every time here is the host's steady time, which no change of the clock moves.

use std::time::Duration;

use leaflog_format::Day;

use crate::settings::FILE_REST;

/// Under steady writing the head is replaced for this long and then rests, so that sync tools pick it up.
const HEAD_TURN: Duration = Duration::from_secs(15);
/// The least time between two heads within such a turn.
const HEAD_GAP: Duration = Duration::from_millis(500);
/// The cache is saved once writing has paused for this long.
const CHECKPOINT_PAUSE: Duration = Duration::from_secs(1);
/// Under steady writing, the cache is saved this often.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);
const SCRUB_INTERVAL: Duration = Duration::from_secs(600);
const COMPACTION_INTERVAL: Duration = Duration::from_secs(60);
/// A purge takes several exchanges with the other machines, so its steps do not wait for a turn of compaction.
const PURGE_INTERVAL: Duration = Duration::from_secs(2);
const DUTY_INTERVAL: Duration = Duration::from_secs(30);
/// The least time between two attempts to build the merged tables that have been put off. A failed one has wasted much work.
const TABLE_INTERVAL: Duration = Duration::from_secs(600);
const SHORT_RUN: Duration = Duration::from_secs(30);
/// A thread that looks after the store comes by at least once a minute.
const LONGEST_UPKEEP_GAP: Duration = Duration::from_secs(120);
/// After a failed seal, commits go on into the open day for this long before one tries again.
const SEAL_RETRY: Duration = Duration::from_secs(60);
/// After a failure to delete old files, upkeep waits this long before it tries again.
const REMOVAL_RETRY: Duration = Duration::from_secs(60);

/// When each thing was last done.
#[derive(Default)]
pub(super) struct Schedule {
    head: Option<HeadTurn>,
    commit: Option<Duration>,
    checkpoint: Option<Duration>,
    scrub: Option<Duration>,
    compaction: Option<Duration>,
    purge: Option<Duration>,
    duties: Option<Duration>,
    tables: Option<Duration>,
    first_upkeep: Option<Duration>,
    upkeep: Option<Duration>,
    /// The days whose directories were last made ahead.
    pub prepared_days: Vec<Day>,
    /// Whether this process has sealed a day.
    pub has_sealed: bool,
    pub seal_failed: Option<Duration>,
    pub removal_failed: Option<Duration>,
}

#[derive(Clone, Copy)]
struct HeadTurn {
    began: Duration,
    last_replaced: Duration,
}

/// Whether `interval` has passed since `last`, which then becomes `now`.
fn take_turn(last: &mut Option<Duration>, interval: Duration, now: Duration) -> bool {
    let is_due = last.is_none_or(|last| now >= last + interval);
    if is_due {
        *last = Some(now);
    }
    is_due
}

impl Schedule {
    pub fn note_commit(&mut self, now: Duration) {
        self.commit = Some(now);
    }

    pub fn note_head(&mut self, now: Duration) {
        let running = self.head.filter(|turn| now < turn.last_replaced + FILE_REST);
        self.head = Some(HeadTurn { began: running.map_or(now, |turn| turn.began), last_replaced: now });
    }

    /// A seal may make compaction possible, so that is due at once.
    pub fn note_seal(&mut self) {
        self.compaction = None;
        self.has_sealed = true;
    }

    pub fn note_upkeep(&mut self, now: Duration) {
        self.first_upkeep.get_or_insert(now);
        self.upkeep = Some(now);
    }

    /// Whether upkeep has gone on for long enough that this is no short run.
    pub fn is_long_running(&self, now: Duration) -> bool {
        self.first_upkeep.is_some_and(|first| now >= first + SHORT_RUN)
    }

    /// Whether some thread looks after the store, as the service does.
    pub fn has_regular_upkeep(&self, now: Duration) -> bool {
        self.upkeep.is_some_and(|last| now < last + LONGEST_UPKEEP_GAP)
    }

    /// Whether a commit may come during a long step. A command that only catches up or compacts has none to fear.
    pub fn expects_commits(&self) -> bool {
        self.commit.is_some() || self.upkeep.is_some()
    }

    pub fn take_table_turn(&mut self, now: Duration) -> bool {
        take_turn(&mut self.tables, TABLE_INTERVAL, now)
    }

    pub fn may_try_seal(&self, now: Duration) -> bool {
        self.seal_failed.is_none_or(|failed| now >= failed + SEAL_RETRY)
    }

    pub fn may_try_removal(&self, now: Duration) -> bool {
        self.removal_failed.is_none_or(|failed| now >= failed + REMOVAL_RETRY)
    }

    /// How long it is until the head may be replaced. Zero means now.
    pub fn until_head(&self, now: Duration) -> Duration {
        let Some(HeadTurn { began, last_replaced }) = self.head else { return Duration::ZERO };
        let gap = if last_replaced < began + HEAD_TURN { HEAD_GAP } else { FILE_REST };
        (last_replaced + gap).saturating_sub(now)
    }

    /// How long it is until the cache should be saved. Zero means now, and counts as done.
    pub fn until_checkpoint(&mut self, now: Duration) -> Duration {
        if take_turn(&mut self.checkpoint, CHECKPOINT_INTERVAL, now) {
            return Duration::ZERO;
        }
        self.commit.map_or(Duration::ZERO, |last| (last + CHECKPOINT_PAUSE).saturating_sub(now))
    }

    pub fn take_scrub_turn(&mut self, now: Duration) -> bool {
        take_turn(&mut self.scrub, SCRUB_INTERVAL, now)
    }

    pub fn take_compaction_turn(&mut self, now: Duration) -> bool {
        take_turn(&mut self.compaction, COMPACTION_INTERVAL, now)
    }

    pub fn take_duty_turn(&mut self, now: Duration) -> bool {
        take_turn(&mut self.duties, DUTY_INTERVAL, now)
    }

    /// How soon to ask again whether purges have their turn. Zero means that they have it now.
    pub fn until_purge_turn(&mut self, now: Duration) -> Duration {
        if take_turn(&mut self.purge, PURGE_INTERVAL, now) { Duration::ZERO } else { PURGE_INTERVAL }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_head_rests_after_a_turn_of_steady_writing() {
        let mut schedule = Schedule::default();
        let mut now = Duration::ZERO;
        while now < HEAD_TURN {
            schedule.note_head(now);
            assert_eq!(schedule.until_head(now), HEAD_GAP);
            now += HEAD_GAP;
        }
        schedule.note_head(now);
        assert_eq!(schedule.until_head(now), FILE_REST);
        schedule.note_head(now + FILE_REST);
        assert_eq!(schedule.until_head(now + FILE_REST), HEAD_GAP, "a new turn has begun");
    }

    #[test]
    fn steady_writing_does_not_put_off_a_checkpoint_for_ever() {
        let mut schedule = Schedule::default();
        let mut is_due_at = |now| {
            schedule.note_commit(now);
            schedule.until_checkpoint(now).is_zero()
        };
        assert!(is_due_at(Duration::ZERO));
        assert!(!is_due_at(CHECKPOINT_INTERVAL / 2));
        assert!(is_due_at(CHECKPOINT_INTERVAL));
    }
}
