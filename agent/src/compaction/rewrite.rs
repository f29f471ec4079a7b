//! The last step of compaction: new revisions of a day's logs, and a new index that names them.

use std::collections::BTreeSet;
use std::time::Duration;

use leaflog_format::index::{DayMeta, LogEntry};
use leaflog_format::{Day, Facts, Hash, Kind, LogRead, MachineId, PathRef, Time};

use super::choose::Chosen;
use super::judge::{Judge, Verdict};
use super::{Compaction, read_own_log};
use crate::cached::garbage::Death;
use crate::error::Result;
use crate::folder::{LOG_PARTS, NewFile};
use crate::purges::Purges;
use crate::store::{Published, Store};
use crate::tree::{Cell, Origin, is_of_kept_loser};
use crate::writer::{NewDay, Spare, build_day, next_meta, next_revision};

/// No time zone explains a clock that is ahead by more than this.
const WRONG_CLOCK: Duration = Duration::from_secs(2 * 86_400);

pub(super) struct Rewriter<'a> {
    pub store: &'a Store,
    /// The state by which records are judged.
    pub judged: &'a Published,
    pub me: MachineId,
    pub due: Due<'a>,
}

/// Which garbage may go.
#[derive(Clone, Copy)]
pub(crate) enum Due<'a> {
    /// That which was first seen by this time. The losers of the conflicts in the judged state must have been kept.
    SeenBy(Time),
    /// That which these purges cover. It is no part of history, so the horizon stays where it is.
    Purged(&'a Purges),
}

impl Due<'_> {
    pub fn includes(self, path: PathRef, record: &Cell, death: Death) -> bool {
        match self {
            Due::SeenBy(time) => death.seen <= time,
            // A kept loser's place has only the hash of its path. So each settled one goes that is old enough to be covered.
            Due::Purged(purges) if is_of_kept_loser(path) => {
                record.kind != Kind::Clear && purges.has_any_after(record.oldest_version(path))
            }
            Due::Purged(purges) => purges.cover(path, record.oldest_version(path)),
        }
    }
}

/// What is to become of a log's garbage.
#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    /// It is left out of a new revision of the log.
    Drop,
    /// It stays. If it names content in the object store, the index marks it as collected, so that the content can go.
    Mark,
}

/// What a day's new revision changes.
#[derive(Default)]
struct Revision {
    files: Vec<NewFile>,
    spares: Vec<Spare>,
    /// The logs that hold copies of records that it leaves out.
    copies: BTreeSet<Origin>,
    horizon: Time,
    logs_rewritten: u64,
    records_dropped: u64,
    has_new_marks: bool,
}

/// One log, sorted out.
#[derive(Default)]
struct Sifted {
    kept: Facts,
    marks: BTreeSet<Hash>,
    copies: BTreeSet<Origin>,
    dropped: u64,
    horizon: Time,
}

/// From when history is whole without a dropped record.
///
/// If it was replaced under a clock that was years ahead, that is years away, and such a horizon would hide the real
/// one. Readers check the paths of such writes by themselves. This machine's own clock is believed over that one
/// unless it is behind the record, which the same clock once dated.
pub(crate) fn horizon_for(dropped: &Cell, death: Death, clock: Time) -> Time {
    let is_misdated = death.needed_until.since(clock) > WRONG_CLOCK && dropped.wall <= clock;
    if is_misdated { death.seen.min(clock).max(dropped.wall) } else { death.needed_until }
}

impl Rewriter<'_> {
    /// Drops the garbage from a day's chosen logs, and publishes the result.
    pub fn rewrite_day(&self, day: Day, chosen: &Chosen, done: &mut Compaction) -> Result<()> {
        let shared = self.store.shared();
        let (old_part, old) = self.store.with_engine(|engine| engine.sealed_day(self.me, day))?;
        let meta = DayMeta { wide: shared.settings.wide_index, ..next_meta(&old, &old_part) };
        let mut revision = Revision::default();
        let mut logs = old.logs.iter().map(|log| self.revise_log(log, chosen, &mut revision));
        let (index, part) = build_day(&shared, meta, &mut logs)?;
        if revision.logs_rewritten == 0 && !revision.has_new_marks {
            return Ok(());
        }
        self.read_copies_again(&revision.copies)?;
        revision.files.extend(index);
        let new = NewDay {
            spares: revision.spares,
            horizon: revision.horizon,
            evidence: self.judged.survey.evidence(self.me),
            ..NewDay::of(part, revision.files)
        };
        self.store.publish_compacted_day(self.me, new)?;
        done.logs_rewritten += revision.logs_rewritten;
        done.records_dropped += revision.records_dropped;
        Ok(())
    }

    /// The copies in these logs are about to be the only ones, so their bytes are checked once more.
    fn read_copies_again(&self, logs: &BTreeSet<Origin>) -> Result<()> {
        for same_day in Vec::from_iter(logs).chunk_by(|a, b| a.day == b.day) {
            let (_, meta) = self.store.with_engine(|engine| engine.sealed_day(self.me, same_day[0].day))?;
            for log in same_day.iter().filter_map(|copy| meta.log(copy.log)) {
                read_own_log(self.store, log)?;
            }
        }
        Ok(())
    }

    /// A log as the new index lists it.
    fn revise_log(
        &self,
        log: &LogEntry,
        chosen: &Chosen,
        revision: &mut Revision,
    ) -> Result<(LogEntry, LogRead)> {
        let read = read_own_log(self.store, log)?;
        let treatment = if chosen.to_rewrite.contains(&log.id.number) {
            Treatment::Drop
        } else if chosen.to_mark.contains(&log.id.number) {
            Treatment::Mark
        } else {
            return Ok((log.clone(), read));
        };
        let sifted = self.sift(log, &read, treatment)?;
        self.judged.cached.0.release();
        let marked = LogEntry { collected: sifted.marks.into_iter().collect(), ..log.clone() };
        revision.horizon = revision.horizon.max(sifted.horizon);
        revision.has_new_marks |= marked.collected != log.collected;
        if sifted.kept.singles() == read.facts.singles() {
            return Ok((marked, read));
        }

        revision
            .spares
            .extend(LOG_PARTS.map(|part| Spare::Replaced(log.id.file(part), log.end.offset(part))));
        revision.copies.extend(&sifted.copies);
        revision.logs_rewritten += 1;
        revision.records_dropped += sifted.dropped;
        let copied_into = sifted.copies.iter().map(|copy| copy.day);
        next_revision(&self.store.shared(), marked, &sifted.kept, copied_into, &mut revision.files)
    }

    fn sift(&self, log: &LogEntry, read: &LogRead, treatment: Treatment) -> Result<Sifted> {
        let drops = treatment == Treatment::Drop;
        let mut sifted = Sifted::default();
        sifted.kept = Judge::new(self.judged, log).sift(read, |path, record, verdict| {
            let names_content = || record.kind.blob(&record.value).is_some();
            let death = match verdict {
                Verdict::Copied(copy) if drops && Some(copy.day) <= self.judged.written.sealed.sealed => {
                    sifted.copies.insert(copy);
                    return Ok(false);
                }
                Verdict::Garbage(garbage) if drops || names_content() => {
                    Some(garbage.death(self.judged, path, record)?)
                }
                _ => None,
            };
            let Some(death) = death.filter(|&death| self.due.includes(path, record, death)) else {
                sifted
                    .marks
                    .extend(record.stored_hash.filter(|hash| log.collected.binary_search(hash).is_ok()));
                return Ok(true);
            };
            // Nobody reads the past of the reserved tree by time.
            if !path.is_reserved() && matches!(self.due, Due::SeenBy(_)) {
                let clock = self.judged.shared.host.clock.now();
                sifted.horizon = sifted.horizon.max(horizon_for(record, death, clock));
            }
            if drops {
                sifted.dropped += 1;
            } else {
                sifted.marks.insert(record.hash(path));
            }
            Ok(!drops)
        })?;
        Ok(sifted)
    }
}
