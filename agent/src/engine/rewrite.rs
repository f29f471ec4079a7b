//! The last step of compaction: new revisions of a day's logs, and a new index that names them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leaflog_format::index::{DayMeta, LogEntry, Part};
use leaflog_format::{Day, Fact, Facts, Hash, Kind, LogCursor, LogRead, MachineId, NodePath, Position, Time};

use super::compact::{Chosen, Compaction, own_log, own_meta};
use super::index::build_day;
use super::kept::Draft;
use super::publish::NewDay;
use super::state::Spare;
use crate::cached::garbage::Death;
use crate::error::Result;
use crate::reading::LOG_PARTS;
use crate::store::{Published, Shared, Store};
use crate::tree::{Cell, Origin, Source, Spot, View};

/// No time zone explains a clock that is ahead by more than this.
const WRONG_CLOCK: Duration = Duration::from_secs(2 * 86_400);

/// What a record of this machine's is worth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// It is live, and may be copied.
    Live,
    /// It stays in its log: a container, a record of which the cache proves nothing, or a possible loser.
    Stays,
    /// It is live, and this later log has a copy.
    Copied(Origin),
    /// It can never matter again.
    Garbage(Death),
}

/// Judges the records of one log by the merge itself. The counts that chose the log prove nothing.
pub(super) struct Judge<'a> {
    now: &'a Published,
    view: View<'a>,
    log: &'a LogEntry,
    parent: Option<(NodePath, Spot)>,
}

impl<'a> Judge<'a> {
    pub fn new(now: &'a Published, log: &'a LogEntry) -> Self {
        Self { now, view: now.view(), log, parent: None }
    }

    pub fn verdict(&mut self, fact: &Fact) -> Result<Verdict> {
        let (path, cell) = (fact.payload.path, Cell::of(fact, self.log.id.into()));
        let above = match (path.parent(), &self.parent) {
            (None, _) => Spot::default(),
            (Some(parent), Some((last, spot))) if last.as_ref() == parent => *spot,
            (Some(parent), _) => self.parent.insert((parent.to_path(), self.view.locate(parent)?.0)).1,
        };
        let mut node = self.now.cached.node(path)?.unwrap_or_default();
        let spot = self.view.step(&above, path, &node)?;
        let winner = node.register(cell.kind).take();
        let is_beaten = winner.as_ref().is_some_and(|winner| winner.rank() > cell.rank());
        if is_beaten || spot.makes_garbage(cell.kind, cell.version) || self.log.is_collected(fact.record) {
            // Whether it has lost a conflict may depend on records that are still on their way.
            if !self.now.survey.complete && cell.kind.is_leaf() && self.now.cached.is_suspect(path)? {
                return Ok(Verdict::Stays);
            }
            let clock = self.now.shared.host.clock.now();
            let unnoted = Death { seen: clock, needed_until: clock.max(cell.version.time()) };
            return Ok(Verdict::Garbage(self.now.cached.death_of(&cell)?.unwrap_or(unnoted)));
        }
        Ok(
            match winner
                .filter(|winner| winner.rank() == cell.rank() && cell.kind != Kind::Entry)
                .map(|winner| winner.origin)
            {
                Some(copy) if copy.machine == cell.origin.machine && copy.day > cell.origin.day => {
                    Verdict::Copied(copy)
                }
                Some(_) => Verdict::Live,
                None => Verdict::Stays,
            },
        )
    }
}

/// What a day's new revision changes.
#[derive(Default)]
struct Revision {
    files: Vec<Draft>,
    spares: Vec<Spare>,
    /// The logs that hold copies of records that it leaves out.
    copies: BTreeSet<Origin>,
    horizon: Time,
    logs_rewritten: u64,
    records_dropped: u64,
    new_marks: bool,
    evidence: BTreeMap<MachineId, Position>,
}

/// One log, sorted out.
#[derive(Default)]
struct Sifted {
    kept: Facts,
    marks: Vec<Hash>,
    copies: BTreeSet<Origin>,
    dropped: u64,
    horizon: Time,
}

/// From when history is whole without a dropped record.
///
/// If it was replaced under a clock that was years ahead, that is years away, and such a horizon would hide the real
/// one. Readers check the paths of such writes by themselves. This machine's own clock is believed over that one
/// unless it is behind the record, which the same clock once dated.
fn horizon_for(dropped: &Fact, death: Death, clock: Time) -> Time {
    let is_misdated = death.needed_until.since(clock) > WRONG_CLOCK && dropped.payload.wall <= clock;
    if is_misdated { death.seen.min(clock).max(dropped.payload.wall) } else { death.needed_until }
}

fn sift(now: &Published, log: &LogEntry, read: &LogRead, rewrite: bool, ripe: Time) -> Result<Sifted> {
    let (mut judge, mut sifted) = (Judge::new(now, log), Sifted::default());
    for fact in read.facts.iter() {
        match judge.verdict(&fact)? {
            Verdict::Copied(copy) if rewrite && Some(copy.day) <= now.written.sealed.sealed => {
                sifted.copies.insert(copy);
            }
            Verdict::Garbage(death)
                if death.seen <= ripe && (rewrite || fact.record.kind.blob(fact.payload.value).is_some()) =>
            {
                // Nobody reads the past of the reserved tree by time.
                if !fact.payload.path.is_reserved() {
                    sifted.horizon =
                        sifted.horizon.max(horizon_for(&fact, death, now.shared.host.clock.now()));
                }
                if rewrite {
                    sifted.dropped += 1;
                } else {
                    sifted.marks.push(fact.record.hash);
                    sifted.kept.copy(&fact);
                }
            }
            _ => {
                sifted.marks.extend(log.is_collected(fact.record).then_some(fact.record.hash));
                sifted.kept.copy(&fact);
            }
        }
    }
    sifted.marks.sort();
    sifted.marks.dedup();
    Ok(sifted)
}

impl Revision {
    /// A log as the new index lists it.
    fn log(
        &mut self,
        store: &Store,
        judged: &Published,
        log: &LogEntry,
        chosen: &Chosen,
        ripe: Time,
    ) -> Result<(LogEntry, LogRead)> {
        let (read, rewrite) = (own_log(store, log)?, chosen.to_rewrite.contains(&log.id.number));
        if !rewrite && !chosen.to_mark.contains(&log.id.number) {
            return Ok((log.clone(), read));
        }
        let sifted = sift(judged, log, &read, rewrite, ripe)?;
        judged.cached.0.release();
        let evidence = judged.survey.evidence(log.id.machine);
        evidence.iter().for_each(|(machine, seen)| self.evidence.entry(*machine).or_default().include(seen));
        self.horizon = self.horizon.max(sifted.horizon);
        self.new_marks |= sifted.marks != log.collected;
        let new = LogEntry { collected: sifted.marks, ..log.clone() };
        if sifted.kept.len() == read.facts.len() {
            return Ok((new, read));
        }

        self.spares.extend(LOG_PARTS.map(|part| Spare::Replaced(log.id.file(part), log.end.offset(part))));
        self.copies.extend(&sifted.copies);
        self.logs_rewritten += 1;
        self.records_dropped += sifted.dropped;
        let copies = sifted.copies.iter().map(|copy| copy.day);
        next_revision(&store.shared(), new, &sifted.kept, copies, &mut self.files)
    }
}

/// Describes the revision after a day's index, which `part` names.
pub(super) fn next_meta(old: &DayMeta, part: &Part) -> DayMeta {
    DayMeta { revision: old.revision.wrapping_add(1), first_hash: old.first_hash(part.index), ..old.clone() }
}

/// The revision after `log`, which holds `kept` and waits for the days with `copies`. Its files join `files`.
pub(super) fn next_revision(
    shared: &Shared,
    mut log: LogEntry,
    kept: &Facts,
    copies: impl IntoIterator<Item = Day>,
    files: &mut Vec<Draft>,
) -> Result<(LogEntry, LogRead)> {
    log.id.revision = log.id.revision.wrapping_add(1);
    log.end = LogCursor::start(&log.id);
    let bytes = log.end.encode_batch(kept);
    (log.records_hash, log.data_hash) = (Hash::of(&bytes.records), Hash::of(&bytes.data));
    // Earlier days stay listed: a reader that has seen no revision needs every copy.
    log.copied_into.extend(copies);
    log.copied_into.sort();
    log.copied_into.dedup();
    for part in LOG_PARTS.into_iter().filter(|_| !kept.is_empty()) {
        files.push(Draft::of(shared, log.id.file(part), log.hash(part), bytes.part(part))?);
    }
    let read = LogCursor::start(&log.id).decode_batches(&bytes);
    Ok((log, read))
}

/// Drops from a day's chosen logs what is garbage in the state `judged`, whose conflicts have been kept.
pub(super) fn rewrite_day(
    store: &Store,
    judged: &Published,
    (me, day): (MachineId, Day),
    chosen: &Chosen,
    ripe: Time,
    done: &mut Compaction,
) -> Result<()> {
    let (shared, (was, old), mut revision) = (store.shared(), own_meta(store, me, day)?, Revision::default());
    let meta = DayMeta { wide: shared.settings.wide_index, ..next_meta(&old, &was) };
    let (index, part) = build_day(
        &shared,
        meta,
        &mut old.logs.iter().map(|log| revision.log(store, judged, log, chosen, ripe)),
    )?;
    let Revision { mut files, spares, copies, horizon, logs_rewritten, records_dropped, new_marks, evidence } =
        revision;
    if logs_rewritten == 0 && !new_marks {
        return Ok(());
    }
    // The copies are about to be the only ones, so their bytes are read once more.
    for same_day in Vec::from_iter(copies).chunk_by(|a, b| a.day == b.day) {
        let (_, meta) = own_meta(store, me, same_day[0].day)?;
        same_day
            .iter()
            .filter_map(|copy| meta.log(copy.log))
            .try_for_each(|log| own_log(store, log).map(drop))?;
    }
    files.extend(index);
    let mut new = Some(NewDay { spares, horizon, evidence, ..NewDay::of(part, files) });
    store.with_engine(|engine| {
        if new.is_some() {
            engine.while_still(me)?.deliver()?;
        }
        new.take().map(|new| engine.publish_day(new, |_| ())).transpose()?;
        engine.finish_publishing()
    })?;
    done.logs_rewritten += logs_rewritten;
    done.records_dropped += records_dropped;
    Ok(())
}
