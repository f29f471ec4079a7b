//! Compaction: choose logs by their garbage, copy what is live, and once the copies are sealed, rewrite them.
//!
//! Reading and indexing run outside the engine's lock, on a state that may be a moment old. That is safe because garbage
//! stays garbage, and copying a record that has just died only wastes a little space.

mod choose;
mod judge;
mod purge;
mod rewrite;
mod squash;

use std::collections::BTreeMap;
use std::time::Duration;

use leaflog_format::index::LogEntry;
use leaflog_format::{Day, Fact, Facts, LogRead, MachineId, Time};
use serde::{Deserialize, Serialize};

use self::choose::{Chosen, choose, has_garbage_that_waits_for_a_seal};
pub(crate) use self::judge::{Judge, Verdict};
pub use self::purge::Purged;
use self::rewrite::Rewriter;
pub(crate) use self::rewrite::{Due, horizon_for};
use self::squash::{Occasion, squash_texts};
use crate::errand;
use crate::error::{ErrorKind, Result};
use crate::files::Packing;
use crate::store::{Feature, Published, Space, Status, Store};

/// Dropping an entry makes garbage of its tombstone, and of the entries that it owned. So it takes a few rounds to clear all
/// the garbage that there is. What is left after this many waits for the next compaction.
const MAX_ROUNDS: usize = 32;
/// Writers make new garbage for each round to find, and a round may seal two days. So beside them, a compaction takes only
/// the rounds that drop what was garbage at its start and then the tombstones of that.
const ROUNDS_BESIDE_WRITERS: usize = 2;

/// Commits wait while live records are copied, so that is done in pieces of about this size.
const RECORDS_COPIED_AT_ONCE: usize = 1 << 13;

const KEEPING_LOSERS: &str = "keep the losers of conflicts, and so to compact";

/// What a compaction did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Compaction {
    /// Live records that were copied into the open day.
    pub records_copied: u64,
    /// Records of garbage that were left out of new revisions.
    pub records_dropped: u64,
    /// Logs that have a new revision.
    pub logs_rewritten: u64,
    /// Replaced files that were deleted from the folder.
    pub files_deleted: u64,
    /// Their length.
    pub bytes_freed: u64,
    /// Conflicts that are still open. Their losers are kept until they are settled.
    #[serde(default)]
    pub conflicts_kept: u64,
    /// What is left, and what holds it.
    pub space: Space,
}

#[derive(Clone, Copy, PartialEq)]
enum Effort {
    /// What is due, if nothing stands in the way.
    Due,
    /// What is due, or an error that says why not.
    Asked,
    /// All garbage, however young or little, sealing as needed.
    All,
}

/// Compacts, and carries out purges, as part of the store's upkeep.
pub(crate) struct Compactor;

impl Feature for Compactor {
    fn maintain(&self, store: &Store) -> Result<Duration> {
        if !store.with_engine(|engine| Ok(engine.take_compaction_turn()))? {
            if let Some(_one_at_a_time) = store.try_to_hold_compaction() {
                squash_or_note(store, Occasion::Editing);
            }
            return purge::carry_out_between_compactions(store);
        }
        let _one_at_a_time = store.hold_compaction();
        purge::carry_out_or_note(store);
        compact(store, Effort::Due)?;
        // The copies that it has written have to be announced.
        store.with_engine_then_merge(|engine| engine.maintain())
    }

    fn before_announcing(&self, store: &Store) -> Result<()> {
        if let Some(_one_at_a_time) = store.try_to_hold_compaction() {
            purge::carry_out_or_note(store);
            squash_or_note(store, Occasion::Editing);
        }
        Ok(())
    }

    fn add_to_status(&self, now: &Published, status: &mut Status) -> Result<()> {
        status.purges = purge::unfinished(now)?;
        Ok(())
    }
}

impl Store {
    /// Takes every step of compaction that is due. With `discard_history` it ignores the history window and
    /// the size thresholds, and seals as needed. It never skips a safety rule.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::error::ErrorKind::Damaged) if one of this machine's own files is: nothing is compacted over damage.
    pub fn compact(&self, discard_history: bool) -> Result<Compaction> {
        let _one_at_a_time = self.hold_compaction();
        self.sync()?;
        purge::carry_out_or_note(self);
        let mut done = compact(self, if discard_history { Effort::All } else { Effort::Asked })?;
        let collected = Packing::watched(self, &|_, _| errand::check()).collect();
        done.bytes_freed += self.shared().setbacks.note_tidying("delete old packs", collected)?.bytes_freed;
        done.space = self.with_published(Space::of)?;
        Ok(done)
    }
}

fn compact(store: &Store, effort: Effort) -> Result<Compaction> {
    let mut done = Compaction::default();
    squash_or_note(
        store,
        if effort == Effort::All { Occasion::DiscardingHistory } else { Occasion::Compaction },
    );
    let commits_before = store.commits();
    for rounds in 1..=MAX_ROUNDS {
        let may_get_further = round(store, effort, &mut done)?;
        if !may_get_further || rounds >= ROUNDS_BESIDE_WRITERS && store.commits() != commits_before {
            break;
        }
    }
    let freed = store.with_engine(|engine| engine.remove_expired_files())?;
    done.files_deleted = freed.files;
    done.bytes_freed = freed.bytes;
    note_unless_pending(store, "look for conflicts", store.dismiss_suspects());
    if effort != Effort::Due {
        done.conflicts_kept = store.count_conflicts()?;
    }
    Ok(done)
}

fn squash_or_note(store: &Store, occasion: Occasion) {
    store.note_attempt("squash the edits of a text", squash_texts(store, occasion));
}

/// Like [`Store::note_attempt`], but files that are on their way are no setback. The status names them already, and a
/// later compaction does the task.
fn note_unless_pending<T>(store: &Store, task: &str, outcome: Result<T>) -> Option<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Pending => None,
        outcome => store.note_attempt(task, outcome),
    }
}

/// Takes each step once, and says whether another round may get further.
fn round(store: &Store, effort: Effort, done: &mut Compaction) -> Result<bool> {
    let window_start = if effort == Effort::All { Time(u64::MAX) } else { store.published().window_start() };
    let (me, days) = seal_and_choose(store, effort, window_start)?;
    if days.is_empty() {
        // Whatever an earlier attempt was kept from doing, nothing is left of it.
        store.note_attempt(KEEPING_LOSERS, Ok(()));
        if effort == Effort::Due {
            return Ok(false);
        }
    }
    match store.with_engine(|engine| engine.must_be_undamaged()) {
        Err(_) if effort == Effort::Due => return Ok(false),
        checked => checked?,
    }
    for (&day, chosen) in days.iter().filter(|(_, chosen)| !chosen.to_copy.is_empty()) {
        let (_, meta) = store.with_engine(|engine| engine.sealed_day(me, day))?;
        for log in meta.logs.iter().filter(|log| chosen.to_copy.contains(&log.id.number)) {
            errand::check()?;
            done.records_copied += copy_live(store, log)?;
        }
    }

    // The logs that have just been copied drop out of the choice until their copies are sealed.
    let (me, days) = seal_and_choose(store, effort, window_start)?;
    if days.is_empty() {
        return Ok(false);
    }
    let kept = store.keep_conflicts();
    let judged = if effort == Effort::Due {
        let Some(judged) = note_unless_pending(store, KEEPING_LOSERS, kept) else {
            return Ok(false);
        };
        judged
    } else {
        kept.map_err(|error| error.within("nothing is dropped until the conflicts are known"))?
    };
    let rewriter = Rewriter { store, judged: &judged, me, due: Due::SeenBy(window_start) };
    let rewritten_before = done.logs_rewritten;
    for (day, chosen) in days {
        errand::check()?;
        match rewriter.rewrite_day(day, &chosen, done) {
            Err(error) if error.kind() == ErrorKind::Cache => return store.rebuilt(&judged).map(|_| true),
            rewritten => rewritten?,
        }
    }
    Ok(done.logs_rewritten > rewritten_before)
}

/// This machine's id, and the logs of it that need work.
fn seal_and_choose(
    store: &Store,
    effort: Effort,
    window_start: Time,
) -> Result<(MachineId, BTreeMap<Day, Chosen>)> {
    if effort == Effort::All && store.with_published(has_garbage_that_waits_for_a_seal)? {
        store.seal()?;
    }
    store.with_published(|now| Ok((now.shared.folder.me(), choose(now, window_start, effort)?)))
}

/// Copies a log's live records, other than containers, into the open day.
fn copy_live(store: &Store, log: &LogEntry) -> Result<u64> {
    let read = read_own_log(store, log)?;
    let live = store.with_published(|now| {
        Judge::new(now, log).sift(&read, |_, _, verdict| Ok(verdict == Verdict::Live))
    })?;
    let mut piece = Facts::default();
    let mut records = 0;
    let mut facts = live.iter().peekable();
    while let Some(fact) = facts.next() {
        piece.copy(&fact);
        records += fact.singles();
        // The records of one batch share a version. They stay together, so that no reader gets only some of them.
        let may_end_before =
            |next: &Fact| records >= RECORDS_COPIED_AT_ONCE && next.record.version != fact.record.version;
        if facts.peek().is_none_or(may_end_before) {
            store.with_engine_then_merge(|engine| engine.carry(log.id.machine, &piece))?;
            piece = Facts::default();
            records = 0;
        }
    }
    Ok(live.singles() as u64)
}

/// One of this machine's sealed logs. If it is wrong, the status says so from now on.
fn read_own_log(store: &Store, log: &LogEntry) -> Result<LogRead> {
    store.published().cached.0.release();
    let shared = store.shared();
    shared.folder.sealed_log(log).or_else(|problem| {
        // This also publishes the log again, if there is a private copy of it.
        shared.folder.doubts().doubt_file(&problem.file);
        store.settle_doubts()?;
        shared.folder.sealed_log(log).map_err(|problem| shared.own_files.error(problem))
    })
}
