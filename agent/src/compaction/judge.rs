//! Judges each record of a log by the merge itself. The counts by which the log was chosen prove nothing.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use leaflog_format::index::LogEntry;
use leaflog_format::parts::PartKey;
use leaflog_format::{Facts, Kind, LogRead, NodePath, PathRef, Time, Version};

use crate::cached::Descent;
use crate::cached::garbage::Death;
use crate::error::Result;
use crate::store::Published;
use crate::tree::parts::{Doom, Part};
use crate::tree::{Cell, Origin};

/// What a record is worth to the machine whose log holds it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// It is live, and may be copied.
    Live,
    /// It stays in its log: a container, a record of which the cache proves nothing, or a possible loser.
    Stays,
    /// It is live, and this later log has a copy.
    Copied(Origin),
    /// It can never matter again.
    Garbage(Garbage),
}

/// Why a record can never matter again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Garbage {
    /// The version of what stands in the record's place now, or zero if that has been compacted away.
    beaten_by: Version,
}

impl Garbage {
    /// Since when `record`, which has this verdict in the state `now`, has been garbage.
    pub fn death(self, now: &Published, path: PathRef, record: &Cell) -> Result<Death> {
        let clock = now.shared.host.clock.now();
        if record.origin.machine != now.shared.folder.me() {
            // Nothing is noted of another machine's garbage. It has been garbage at least since that version was written.
            let needed_until = self.beaten_by.max(record.version).max(record.replaced).time();
            let seen = if self.beaten_by == Version(0) { Time(0) } else { needed_until.min(clock) };
            return Ok(Death { seen, needed_until });
        }
        let unnoted = Death { seen: clock, needed_until: clock.max(record.version.time()) };
        Ok(now.cached.death_of(path, record)?.unwrap_or(unnoted))
    }
}

pub(crate) struct Judge<'a> {
    now: &'a Published,
    descent: Descent<'a>,
    log: &'a LogEntry,
    /// For each text and counter of the log, the parts that its head or a squash has made garbage.
    doomed: BTreeMap<NodePath, BTreeMap<PartKey, Doom>>,
}

impl<'a> Judge<'a> {
    pub fn new(now: &'a Published, log: &'a LogEntry) -> Self {
        Self { now, descent: Descent::new(&now.cached, now.view()), log, doomed: BTreeMap::new() }
    }

    /// Judges each single record and each member of a bundle in the log, and returns those that `keeps` accepts.
    ///
    /// What is kept of a bundle is a bundle at the same path, even if it is one member. Merged tables rely on that.
    pub fn sift(
        &mut self,
        log: &LogRead,
        mut keeps: impl FnMut(PathRef, &Cell, Verdict) -> Result<bool>,
    ) -> Result<Facts> {
        self.judge_parts(log)?;
        let mut kept = Facts::default();
        let mut path = Vec::new();
        for fact in log.facts.iter() {
            let record = Cell::of(&fact, self.log.id.into());
            let Some(members) = fact.members() else {
                let is_collected = self.log.is_collected(fact.record);
                if keeps(fact.payload.path, &record, self.verdict(fact.payload.path, &record, is_collected)?)?
                {
                    kept.copy(&fact);
                }
                continue;
            };
            let mut kept_members = Vec::new();
            for member in members {
                let path = member.payload(&fact.payload, &mut path).path;
                let record = record.member(&member);
                if keeps(path, &record, self.verdict(path, &record, false)?)? {
                    kept_members.push(member);
                }
            }
            if kept_members.len() == fact.singles() {
                kept.copy(&fact);
            } else {
                kept.copy_members(&fact, kept_members);
            }
        }
        Ok(kept)
    }

    /// The pieces of one update can only be judged together, and the cache may have swept them out.
    fn judge_parts(&mut self, log: &LogRead) -> Result<()> {
        let mut by_head = BTreeMap::<_, Vec<_>>::new();
        for fact in log.facts.iter().filter(|fact| fact.record.kind == Kind::Part) {
            let (path, record) = (fact.payload.path, Cell::of(&fact, self.log.id.into()));
            by_head.entry(record.subject(path)).or_default().extend(Part::of(path.key(), record));
        }
        for (head, parts) in by_head {
            self.doomed.insert(head.to_path(), self.now.view().doomed_parts(head, &parts)?);
        }
        Ok(())
    }

    fn doom_of(&self, path: PathRef, record: &Cell) -> Option<Doom> {
        let key = (record.kind == Kind::Part).then(|| PartKey::parse(path.key()))??;
        self.doomed.get(&record.subject(path).to_path())?.get(&key).copied()
    }

    fn verdict(&mut self, path: PathRef, record: &Cell, is_collected: bool) -> Result<Verdict> {
        let (spot, mut node) = self.descent.locate(path)?;
        let winner = node.register(record.kind).take();
        let rank = winner.as_ref().map(|winner| record.rank_against(winner, path));
        if rank == Some(Ordering::Less) || spot.makes_garbage(record.kind, record.version) || is_collected {
            let replaced_by =
                winner.filter(|_| rank == Some(Ordering::Less)).map(|winner| winner.batch_version());
            return self.verdict_on_dead(
                path,
                record,
                replaced_by.unwrap_or(spot.removed_by(record.version)),
            );
        }
        if let Some(doom) = self.doom_of(path, record) {
            return self.verdict_on_dead(path, record, doom.version());
        }
        let Some(winner) = winner.filter(|_| rank == Some(Ordering::Equal) && record.kind != Kind::Entry)
        else {
            return Ok(Verdict::Stays);
        };
        let is_later_copy =
            winner.origin.machine == record.origin.machine && winner.origin.day > record.origin.day;
        Ok(if is_later_copy { Verdict::Copied(winner.origin) } else { Verdict::Live })
    }

    fn verdict_on_dead(&self, path: PathRef, record: &Cell, beaten_by: Version) -> Result<Verdict> {
        // Whether it has lost a conflict may depend on records that are still on their way.
        let may_lose = record.kind.is_leaf() || record.kind == Kind::Part;
        if !self.now.survey.has_whole_tree && may_lose && self.now.cached.is_suspect(record.subject(path))? {
            return Ok(Verdict::Stays);
        }
        Ok(Verdict::Garbage(Garbage { beaten_by }))
    }
}
