//! Compaction: choose logs by their garbage, copy what is live, and once the copies are sealed, rewrite them.
//!
//! Reading and indexing run outside the engine's lock, on a state that may be a moment old. That is safe
//! because garbage stays garbage, and copying a record that has just died only wastes a little space.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leaflog_format::index::{DayMeta, LogEntry, Part};
use leaflog_format::{Day, Facts, LogRead, MachineId, NodePath, Time};
use serde::{Deserialize, Serialize};

use super::rewrite::{Judge, Verdict, rewrite_day};
use super::space;
use crate::cached::suspects::Suspect;
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Published, Space, Store};

/// A log is worth compacting once one record in so many is garbage that has outlived the history window,
const WORTHWHILE_SHARE: u32 = 3;
/// or once any of its garbage has outlived the window by this long.
const LONGEST_STAY: Duration = Duration::from_secs(90 * 86_400);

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
pub(crate) enum Effort {
    /// What is due, if nothing stands in the way.
    Due,
    /// What is due, or an error that says why not.
    Asked,
    /// All garbage, however young or little, sealing as needed.
    All,
}

/// The logs of one sealed day that need work.
#[derive(Default)]
pub(super) struct Chosen {
    /// Those whose live records may not all have been copied.
    to_copy: BTreeSet<u32>,
    /// Those that wait for no seal.
    pub to_rewrite: BTreeSet<u32>,
    /// Those whose garbage names content that can leave the object store.
    pub to_mark: BTreeSet<u32>,
}

fn choose(now: &Published, ripe: Time, effort: Effort) -> Result<BTreeMap<Day, Chosen>> {
    let (me, sealed) = (now.shared.folder.me(), now.written.sealed.sealed);
    let mut days = BTreeMap::<Day, Chosen>::new();
    for same_day in now.cached.tallies(me)?.chunk_by(|a, b| a.0.day == b.0.day) {
        let taken = now.cached.taken_day(me, same_day[0].0.day)?;
        for (origin, tally) in same_day {
            let Some(log) = taken.logs.get(&origin.log) else { continue };
            let is_overdue = tally.seen.is_some_and(|(first, _)| ripe.since(first) >= LONGEST_STAY);
            let is_worthwhile = effort == Effort::All
                || is_overdue
                || now.cached.garbage_by(*origin, tally, ripe)?.saturating_mul(WORTHWHILE_SHARE)
                    >= log.end.records;
            if is_worthwhile && tally.copied_into <= sealed {
                let chosen = days.entry(origin.day).or_default();
                chosen.to_rewrite.insert(origin.log);
                chosen.to_copy.extend(
                    (tally.copied_into.is_none() && tally.records < log.end.records).then_some(origin.log),
                );
            } else if tally.blob_seen.is_some_and(|seen| seen <= ripe) {
                days.entry(origin.day).or_default().to_mark.insert(origin.log);
            }
        }
    }
    Ok(days)
}

pub(crate) fn compact(store: &Store, effort: Effort) -> Result<Compaction> {
    let mut done = Compaction::default();
    // A rewrite makes entries gone, and so makes garbage of their tombstones.
    while round(store, effort, &mut done)? {}
    (done.files_deleted, done.bytes_freed) = store.with_engine(|engine| engine.let_go())?;
    store.note_attempt("look for conflicts", store.dismiss_suspects());
    if effort != Effort::Due {
        done.conflicts_kept = store.count_conflicts()?;
        done.space = store.with_published(space)?;
    }
    Ok(done)
}

/// Takes each step once, and says whether any log was rewritten.
fn round(store: &Store, effort: Effort, done: &mut Compaction) -> Result<bool> {
    let ripe = if effort == Effort::All { Time(u64::MAX) } else { store.published().ripe() };
    let chosen = || {
        let waits_for_seal = |now: &Published| {
            let tallies = now.cached.tallies(now.shared.folder.me())?;
            Ok(tallies
                .iter()
                .any(|(origin, tally)| Some(origin.day).max(tally.copied_into) > now.written.sealed.sealed))
        };
        if effort == Effort::All && store.with_published(waits_for_seal)? {
            store.seal()?;
        }
        store.with_published(|now| Ok((now.shared.folder.me(), choose(now, ripe, effort)?)))
    };
    let (me, days) = chosen()?;
    if days.is_empty() && effort == Effort::Due {
        return Ok(false);
    }
    match store.with_engine(|engine| engine.check_undamaged()) {
        Err(_) if effort == Effort::Due => return Ok(false),
        checked => checked?,
    }
    for (day, chosen) in days.iter().filter(|(_, chosen)| !chosen.to_copy.is_empty()) {
        let (_, meta) = own_meta(store, me, *day)?;
        for log in meta.logs.iter().filter(|log| chosen.to_copy.contains(&log.id.number)) {
            done.records_copied += copy_live(store, log)?;
        }
    }
    let (rewritten, (me, days)) = (done.logs_rewritten, chosen()?);
    if days.is_empty() {
        return Ok(false);
    }
    let judged = match store.keep_conflicts() {
        kept if effort == Effort::Due => {
            match store.note_attempt("keep the losers of conflicts, and so to compact", kept) {
                Some(judged) => judged,
                None => return Ok(false),
            }
        }
        kept => kept.map_err(|error| error.within("nothing is dropped until the conflicts are known"))?,
    };
    for (day, chosen) in days {
        match rewrite_day(store, &judged, (me, day), &chosen, ripe, done) {
            Err(error) if error.kind() == ErrorKind::Cache => return store.rebuilt(&judged).map(|_| true),
            rewritten => rewritten?,
        }
    }
    Ok(done.logs_rewritten > rewritten)
}

/// Copies a log's live records, other than containers, into the open day.
fn copy_live(store: &Store, log: &LogEntry) -> Result<u64> {
    let read = own_log(store, log)?;
    let live = store.with_published(|now| {
        let (mut judge, mut live) = (Judge::new(now, log), Facts::default());
        for fact in read.facts.iter() {
            if judge.verdict(&fact)? == Verdict::Live {
                live.copy(&fact);
            }
        }
        Ok(live)
    })?;
    store.with_engine(|engine| engine.carry(log.id.machine, &live)).map(|()| live.len() as u64)
}

pub(super) fn own_meta(store: &Store, me: MachineId, day: Day) -> Result<(Part, DayMeta)> {
    store.with_engine(|engine| engine.must_be(me).and_then(|()| engine.own_meta(day)))
}

/// One of this machine's sealed logs. If it is wrong, the status says so from now on.
pub(super) fn own_log(store: &Store, log: &LogEntry) -> Result<LogRead> {
    store.published().cached.0.release();
    let shared = store.shared();
    shared.folder.sealed_log(log).or_else(|problem| {
        store.distrust(&[problem])?;
        shared.folder.sealed_log(log).map_err(|problem| shared.own_error(problem))
    })
}

impl super::Engine {
    /// Fails unless every one of this machine's own files is as it was verified.
    pub(super) fn check_undamaged(&mut self) -> Result<()> {
        self.leave_if_twin()?;
        self.deliver()?;
        self.scrub()?;
        self.read_own_tree()?;
        let me = self.me();
        let own = self.known(me);
        match own.problems.first() {
            Some(problem) => Err(Error::from(problem.clone()).within("nothing is compacted")),
            None if own.has_records => Ok(()),
            None => Err(Error::new(
                ErrorKind::Pending,
                "nothing is compacted until all of this machine's own logs are read",
            )),
        }
    }

    /// Notes that suspects of conflicts have been looked at, and forgets each one unless it `stays`.
    pub fn review_suspects(&mut self, suspects: &[Suspect], stays: impl Fn(&NodePath) -> bool) -> Result<()> {
        self.edit(|edit| {
            suspects.iter().try_for_each(|suspect| edit.review_suspect(suspect, stays(&suspect.path)))
        })
    }

    /// The engine, unless it has taken a new id since the work on the files of `machine` began.
    pub(super) fn while_still(&mut self, machine: MachineId) -> Result<&mut Self> {
        self.prepare_to_write()?;
        self.must_be(machine).map(|()| self)
    }
}
