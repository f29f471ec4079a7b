//! When to build and when to sweep: build, announce the generation, wait for the peers, sweep.
//!
//! Waiting only spares a peer from finding a file gone before its replacement has come. What may be removed
//! is decided by the sweep's proof alone, so everything remembered here may be lost or out of date.

use std::sync::atomic::Ordering;
use std::time::Duration;

use leaflog_format::Time;
use leaflog_format::objects::names;
use serde::{Deserialize, Serialize};

use super::build::{Effort, PackBuild};
use super::examine::{Depth, Examiner};
use super::operation::Operation;
use super::plan::GATHERED_PACKS;
use super::sweep::{Retirement, Scope, Swept};
use super::{Objects, References, UNWATCHED};
use crate::error::{Error, ErrorKind, Result};
use crate::folder::Mark;

/// How often this machine's object files are looked over while nothing is written.
const LOOK_INTERVAL: Duration = Duration::from_secs(60);
/// Unprompted work is followed by a rest of this many times its length.
const REST_FACTOR: u32 = 10;
/// The wait after work that could not be finished. It doubles each time, up to the longest.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);

/// What upkeep needs of the engine.
pub(crate) trait Announcer {
    /// Changes whenever a reference may have been dropped.
    fn revision(&self) -> u64;
    /// Has receipts depend on this generation, and returns what peers must acknowledge.
    fn announce(&self, generation: u64) -> Result<Mark>;
    /// The names of the peers that have yet to acknowledge a mark, or with `None` an announcement made now.
    fn awaited(&self, mark: Option<(&Mark, Time)>) -> Vec<String>;
}

/// The announcement that peers must acknowledge before the files which a build has replaced are swept.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Awaiting {
    generation: u64,
    mark: Mark,
    /// When the wait began. A later build keeps this, so that a peer which is always one build behind cannot hold up
    /// the sweep for ever.
    since: Time,
    /// Whether a sweep has run, and left only what was in use.
    swept: bool,
}

impl Awaiting {
    fn awaited(&self, engine: &dyn Announcer) -> Vec<String> {
        engine.awaited(Some((&self.mark, self.since)))
    }
}

/// What this process has done unprompted, with times as the clock's `elapsed` gives them.
#[derive(Default)]
pub(super) struct UpkeepSchedule {
    last_look: Option<Look>,
    not_before: Duration,
    retry: Duration,
}

/// When this machine's object files were looked over, and what had been written by then.
#[derive(Clone, Copy)]
struct Look {
    at: Duration,
    writers_ended: u64,
    revision: u64,
}

impl Look {
    /// Whether this comes soon after the `last` look, and nothing has been written in between.
    fn repeats(self, last: Look) -> bool {
        self.at < last.at + LOOK_INTERVAL
            && self.writers_ended == last.writers_ended
            && self.revision == last.revision
    }
}

#[derive(Clone, Copy, PartialEq)]
enum NextSweep {
    NotNeeded,
    AwaitsPeers,
    Due,
}

/// How the steps that were due have gone.
enum DueSteps {
    NoneDue,
    Finished,
    Unfinished,
}

impl Objects {
    /// Takes the steps that are due, and says how soon more may be.
    pub fn maintain(&self, references: References, engine: &dyn Announcer) -> Result<Duration> {
        let Some(mut schedule) = self.shared.schedule.try_lock() else { return Ok(FIRST_RETRY) };
        let started = self.host.clock.elapsed();
        if started < schedule.not_before && !self.shared.untidy.load(Ordering::Relaxed) {
            return Ok(schedule.not_before - started);
        }
        if self.is_busy() {
            return Ok(FIRST_RETRY);
        }
        let outcome = self.take_due_steps(&mut schedule, references, engine);
        let now = self.host.clock.elapsed();
        schedule.retry = match outcome {
            Ok(DueSteps::NoneDue) => return Ok(LOOK_INTERVAL),
            Ok(DueSteps::Finished) => Duration::ZERO,
            Ok(DueSteps::Unfinished) | Err(_) => (schedule.retry * 2).clamp(FIRST_RETRY, LONGEST_RETRY),
        };
        if outcome.is_err() {
            schedule.last_look = None;
        }
        let rest = schedule.retry.max((now - started) * REST_FACTOR);
        schedule.not_before = now + rest;
        match outcome {
            // A pending error means that the logs are not all read, and the status says why.
            Err(error) if error.kind() != ErrorKind::Pending => Err(error),
            _ => Ok(if rest.is_zero() { LOOK_INTERVAL } else { rest }),
        }
    }

    fn take_due_steps(
        &self,
        schedule: &mut UpkeepSchedule,
        references: References,
        engine: &dyn Announcer,
    ) -> Result<DueSteps> {
        let look = Look {
            at: self.host.clock.elapsed(),
            writers_ended: self.shared.writers_ended.load(Ordering::Relaxed),
            revision: engine.revision(),
        };
        let untidy = self.shared.untidy.swap(false, Ordering::Relaxed);
        let ledger = self.ledger()?;
        let sweep = match &ledger.awaiting {
            None => NextSweep::NotNeeded,
            Some(awaiting) if awaiting.awaited(engine).is_empty() => NextSweep::Due,
            Some(_) => NextSweep::AwaitsPeers,
        };
        let is_repeat = schedule.last_look.is_some_and(|last| look.repeats(last));
        if (is_repeat && !untidy && sweep != NextSweep::Due) || !self.folder.is_present() {
            return Ok(DueSteps::NoneDue);
        }
        if untidy {
            self.operation(references, UNWATCHED)?.remove_strays()?;
        }
        let untidy = untidy || schedule.last_look.is_none();
        schedule.last_look = Some(look);
        let is_damaged = self.look_over()?;
        let has_mended = self.shared.mended.swap(false, Ordering::Relaxed);
        let revised = ledger.surveyed != Some(look.revision);
        // While a peer is awaited, a build that mends nothing would only add to what cannot be removed.
        let must_build = is_damaged
            || has_mended
            || (sweep != NextSweep::AwaitsPeers && self.has_gathered(revised, untidy)?);
        if !must_build && sweep != NextSweep::Due {
            return Ok(DueSteps::NoneDue);
        }
        let operation = self.operation(references, UNWATCHED)?;
        if must_build {
            operation.make_room(Scope::Everything, engine)?;
            operation.build_and_announce(Effort::IfDue, engine)?;
        }
        let swept = operation.sweep_if_acknowledged(Scope::Everything, engine)?;
        let is_finished = swept.is_none_or(|swept| !swept.deferred) && self.findings.of(self.me()).is_empty();
        Ok(if is_finished { DueSteps::Finished } else { DueSteps::Unfinished })
    }

    /// Whether a writer may have been cut off since upkeep last looked.
    pub fn is_untidy(&self) -> bool {
        self.shared.untidy.load(Ordering::Relaxed)
    }

    /// Publishes `CURRENT` again if need be, and says whether another of this machine's files is known or
    /// seen to be wrong. It reads no pack.
    pub fn look_over(&self) -> Result<bool> {
        if !self.folder.is_present() {
            return Ok(false);
        }
        let current = self.update_ledger(|ledger| ledger.current.clone())?;
        let catalog = self.fresh_catalog(self.me());
        let indexed = catalog.indexed().iter();
        let mut seen: Vec<_> = catalog.index_problem.iter().cloned().collect();
        seen.extend(indexed.chain(&current.packs).filter_map(|pack| {
            let name = names::pack(self.me(), pack.hash);
            self.folder.check_len(&name, pack.bytes).map(drop).err()
        }));
        let seen: Vec<_> = seen.into_iter().map(|problem| self.judge(self.me(), problem)).collect();
        self.record_findings(self.me(), &seen, Depth::Presence)?;
        Ok(self.findings.of(self.me()).iter().any(|problem| problem.damaged))
    }

    /// Whether a build may find work. If `revised`, a reference may have been dropped since the last build. If `untidy`,
    /// a writer or a build may have been cut off.
    fn has_gathered(&self, revised: bool, untidy: bool) -> Result<bool> {
        let current = self.ledger()?.current;
        let catalog = self.catalog(self.me());
        let listed = self.folder.list(&names::root(self.me()))?;
        let is_leftover = |name: &String| {
            name.ends_with(".tmp")
                || names::parse_generation(name).is_some_and(|found| found != current.generation)
        };
        Ok((revised && !listed.is_empty())
            || (untidy && (listed.iter().any(is_leftover) || !catalog.strays.is_empty()))
            || current.packs.len() >= GATHERED_PACKS
            || self.count_loose()? >= self.loose_limit(&catalog))
    }
}

impl Operation<'_> {
    pub(super) fn build_and_announce(&self, effort: Effort, engine: &dyn Announcer) -> Result<PackBuild> {
        let revision = engine.revision();
        let built = self.build(effort)?;
        if built.leftovers {
            self.announce(built.report.generation, engine)?;
        }
        self.objects.update_ledger(|ledger| {
            ledger.has_postponed = built.report.packs_postponed > 0;
            ledger.surveyed = Some(revision).filter(|_| !ledger.has_postponed);
            if !built.leftovers {
                ledger.awaiting = None;
            }
        })?;
        self.objects.review_findings()?;
        if !self.objects.findings.of(self.objects.me()).is_empty() {
            Examiner::new(self.objects, self.objects.me(), Depth::Content)
                .run(self.references, self.progress)?;
        }
        Ok(built.report)
    }

    fn announce(&self, generation: u64, engine: &dyn Announcer) -> Result<Awaiting> {
        let mark = engine.announce(generation)?;
        let now = self.objects.host.clock.now();
        self.objects.update_ledger(|ledger| {
            let since = ledger.awaiting.take().filter(|old| !old.swept).map_or(now, |old| old.since.min(now));
            ledger.awaiting.insert(Awaiting { generation, mark, since, swept: false }).clone()
        })
    }

    /// The announcement of the last build. If that build was cut off before it made one, it is made now.
    fn awaiting(&self, engine: &dyn Announcer) -> Result<Awaiting> {
        let ledger = self.objects.ledger()?;
        let known = ledger.awaiting.filter(|awaiting| awaiting.generation == ledger.current.generation);
        known.map_or_else(|| self.announce(ledger.current.generation, engine), Ok)
    }

    fn sweep_if_acknowledged(&self, scope: Scope, engine: &dyn Announcer) -> Result<Option<Swept>> {
        if self.objects.ledger()?.awaiting.is_none() || !self.awaiting(engine)?.awaited(engine).is_empty() {
            return Ok(None);
        }
        let swept = self.sweep(scope)?;
        if scope == Scope::Everything {
            self.objects.update_ledger(|ledger| {
                if swept.deferred {
                    ledger.awaiting = ledger.awaiting.take().map(|old| Awaiting { swept: true, ..old });
                    // What was in use may be needed by now, or may still be listed: only a build can tell.
                    ledger.surveyed = None;
                } else {
                    ledger.awaiting = None;
                }
            })?;
        }
        Ok(Some(swept))
    }

    /// Removes the packs of writes that failed. No peer has been told of those, so none is awaited, and nothing has to be
    /// written to the folder first. While a build's old packs wait for a peer, these wait with them.
    pub fn remove_strays(&self) -> Result<()> {
        let objects = self.objects;
        let ledger = objects.ledger()?;
        // The packs of a build that was killed are strays too. The next build goes on with them.
        if ledger.awaiting.is_some()
            || !ledger.built.is_empty()
            || objects.fresh_catalog(objects.me()).strays.is_empty()
        {
            return Ok(());
        }
        match self.sweep(Scope::Replaced) {
            // The store is not sound, or a build was cut off. The strays then stay until the next build.
            Err(error) if error.is_about_a_file() || error.kind() == ErrorKind::Refused => Ok(()),
            swept => swept.map(drop),
        }
    }

    /// If the last build ran out of room, this removes what that has replaced, and returns the bytes freed.
    fn make_room(&self, scope: Scope, engine: &dyn Announcer) -> Result<u64> {
        if self.objects.ledger()?.has_postponed { self.sweep_before_building(scope, engine) } else { Ok(0) }
    }

    /// Removes what the last build has replaced, and only then builds again. A build announces all that this machine has
    /// written so far, so peers would always be one write behind a machine that built before each look at their receipts.
    pub fn finish_collecting(&self, engine: &dyn Announcer) -> Result<()> {
        if self.objects.ledger()?.awaiting.is_some_and(|awaiting| !awaiting.awaited(engine).is_empty()) {
            return Ok(());
        }
        self.sweep_before_building(Scope::Everything, engine)?;
        self.pack(Effort::IfDue, Scope::Everything, engine).map(drop)
    }

    /// Returns the bytes freed.
    fn sweep_before_building(&self, scope: Scope, engine: &dyn Announcer) -> Result<u64> {
        match self.sweep_if_acknowledged(scope, engine) {
            // The store is not sound, or a build was cut off. The build that follows may mend that.
            Err(error) if error.is_about_a_file() || error.kind() == ErrorKind::Refused => Ok(0),
            swept => Ok(swept?.map_or(0, |swept| swept.report.bytes_freed)),
        }
    }

    /// Builds, and removes the files of `scope` unless a peer is awaited. On a disk that is nearly full it does so in
    /// several rounds, each of which makes room for the next.
    pub fn pack(&self, effort: Effort, scope: Scope, engine: &dyn Announcer) -> Result<PackBuild> {
        let mut report = PackBuild { bytes_freed: self.make_room(scope, engine)?, ..PackBuild::default() };
        let ledger = self.objects.ledger()?;
        // Another round would only fill the disk, while the last one waits for a peer.
        let awaited = ledger.awaiting.map(|awaiting| awaiting.awaited(engine)).unwrap_or_default();
        if effort == Effort::IfDue && ledger.has_postponed && !awaited.is_empty() {
            return Ok(PackBuild { generation: ledger.current.generation, awaited, ..report });
        }
        loop {
            let round = self.build_and_announce(effort, engine)?;
            let freed =
                self.sweep_if_acknowledged(scope, engine)?.map_or(0, |swept| swept.report.bytes_freed);
            let is_getting_on = report.packs_postponed == 0 || round.packs_postponed < report.packs_postponed;
            report = PackBuild {
                published: report.published || round.published,
                packs_written: report.packs_written + round.packs_written,
                bytes_written: report.bytes_written + round.bytes_written,
                packs_replaced: report.packs_replaced + round.packs_replaced,
                bytes_freed: report.bytes_freed + freed,
                ..round
            };
            if report.packs_postponed == 0 || freed == 0 || !is_getting_on {
                break;
            }
        }
        let awaited =
            self.objects.ledger()?.awaiting.map(|awaiting| awaiting.awaited(engine)).unwrap_or_default();
        Ok(PackBuild { awaited, ..report })
    }

    /// Removes the loose objects that the generation holds, or without `apply` counts them.
    pub fn retire_loose(&self, apply: bool, workers: usize, engine: &dyn Announcer) -> Result<Retirement> {
        let ledger = self.objects.ledger()?;
        let awaited =
            match ledger.awaiting.filter(|awaiting| awaiting.generation == ledger.current.generation) {
                Some(awaiting) => awaiting.awaited(engine),
                None if ledger.current.generation == 0 || self.objects.count_loose()? == 0 => Vec::new(),
                None if apply => self.awaiting(engine)?.awaited(engine),
                None => engine.awaited(None),
            };
        if apply && !awaited.is_empty() {
            let who = awaited.join(", ");
            let advice = "try again once it has synced, or `agent machine retire` it";
            let message =
                format_args!("nothing was removed: {who} has not acknowledged the packs yet; {advice}");
            return Err(Error::new(ErrorKind::Pending, message));
        }
        Ok(Retirement { awaited, ..self.sweep(Scope::PackedLoose { apply, workers })?.report })
    }
}
