//! What is due when. Timers here only spread work out: none of them decides whether data is safe to drop.

use std::time::Duration;

use leaflog_format::Time;

use super::Engine;
use super::mend::Top;
use super::own_logs::REST;
use crate::error::{ErrorKind, Result};

/// Under steady writing the head is replaced for this long and then rests, so that sync tools pick it up.
const HEAD_TURN: Duration = Duration::from_secs(15);
const HEAD_GAP: Duration = Duration::from_millis(500);
/// The cache is saved once writing has paused for this long, and under steady writing at the longer interval.
const CHECKPOINT_PAUSE: Duration = Duration::from_secs(1);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);
const SCRUB_INTERVAL: Duration = Duration::from_secs(600);
const COMPACTION_INTERVAL: Duration = Duration::from_secs(60);
/// After a failed seal, commits go on into the open day for this long before one tries again.
const SEAL_RETRY: Duration = Duration::from_secs(60);
const MIDNIGHT_NOTICE: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(60);

/// When each thing was last done, by the host's elapsed time.
#[derive(Default)]
pub(super) struct Schedule {
    /// The start of the head's turn, and its last replacement.
    head: Option<(Duration, Duration)>,
    pub last_commit: Option<Duration>,
    checkpointed: Option<Duration>,
    scrubbed: Option<Duration>,
    pub compacted: Option<Duration>,
    seal_failed: Option<Duration>,
    /// How often a pass has changed the cache.
    pub edits: u64,
}

impl Schedule {
    pub fn head_published(&mut self, now: Duration) {
        let turn = self.head.filter(|&(_, last)| now < last + REST).map_or(now, |(turn, _)| turn);
        self.head = Some((turn, now));
    }

    fn head_due(&self) -> Duration {
        self.head.map_or(Duration::ZERO, |(turn, last)| {
            last + if last < turn + HEAD_TURN { HEAD_GAP } else { REST }
        })
    }
}

/// Whether `interval` has passed since `last`, which then becomes now.
fn take_turn(last: &mut Option<Duration>, interval: Duration, now: Duration) -> bool {
    let is_due = last.is_none_or(|last| now >= last + interval);
    *last = if is_due { Some(now) } else { *last };
    is_due
}

impl Engine {
    /// Comes before each commit. A folder that is away or full never stops one.
    pub(super) fn prepare_to_write(&mut self) -> Result<()> {
        // A twin is best noticed before its history and this one's part.
        // The sign stays in `self.twin`. Any other error is met again by the next pass.
        let _ = self.is_stale(Top::Head);
        self.leave_if_twin()?;
        let now = self.setup.host.clock.elapsed();
        if self.is_seal_due() && self.schedule.seal_failed.is_none_or(|failed| now >= failed + SEAL_RETRY) {
            match self.seal() {
                Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
                Err(error) => {
                    tracing::warn!("the day could not be sealed, so writes go on into it: {error}");
                    self.schedule.seal_failed = Some(now);
                }
                Ok(_) => self.schedule.seal_failed = None,
            }
            self.leave_if_twin()?;
        }
        Ok(())
    }

    /// Announces and tidies as is due, and says how soon more will be.
    pub fn maintain(&mut self) -> Result<Duration> {
        let (now, mut next) = (self.setup.host.clock.elapsed(), IDLE);
        self.logs.hold(Vec::new());
        let quiet = self.schedule.last_commit.map_or(Duration::ZERO, |last| last + CHECKPOINT_PAUSE);
        if take_turn(&mut self.schedule.checkpointed, CHECKPOINT_INTERVAL, now) || now >= quiet {
            self.checkpoint()?;
        } else {
            next = quiet - now;
        }
        if !self.shared.folder.is_present() {
            return Ok(next);
        }
        self.prepare_for_midnight();
        if self.has_news(true) || self.queued.is_some() {
            match self.schedule.head_due().checked_sub(now).filter(|wait| !wait.is_zero()) {
                Some(wait) => next = next.min(wait),
                None => self.announce(true)?,
            }
        }
        if take_turn(&mut self.schedule.scrubbed, SCRUB_INTERVAL, now) {
            if self.scrub()? {
                self.read_own_tree()?;
            }
            self.forget_expired_answers()?;
        }
        self.let_go().map(|_| next)
    }

    /// Writing that goes on just before midnight will go on in the next day.
    fn prepare_for_midnight(&self) {
        let soon = Time(self.now().0.saturating_add(MIDNIGHT_NOTICE.as_micros() as u64)).day();
        let is_writing =
            self.schedule.last_commit.is_some_and(|last| self.setup.host.clock.elapsed() < last + REST);
        if is_writing && self.state.open.as_ref().is_some_and(|open| open.day < soon) {
            self.prepare_day(soon);
        }
    }

    /// Whether it is time to look for logs to compact.
    pub fn take_compaction_turn(&mut self) -> bool {
        let now = self.setup.host.clock.elapsed();
        self.surveyed && self.present && take_turn(&mut self.schedule.compacted, COMPACTION_INTERVAL, now)
    }
}
