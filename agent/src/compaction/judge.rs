//! Judges each record of a log by the merge itself. The counts by which the log was chosen prove nothing.

use leaflog_format::index::LogEntry;
use leaflog_format::{Fact, Kind, NodePath, PathRef};

use crate::cached::garbage::Death;
use crate::error::Result;
use crate::store::Published;
use crate::tree::{Cell, Origin, Source, Spot, View};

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

pub(super) struct Judge<'a> {
    now: &'a Published,
    view: View<'a>,
    log: &'a LogEntry,
    /// The parent of the last record, which the next one is likely to share.
    parent: Option<(NodePath, Spot)>,
}

impl<'a> Judge<'a> {
    pub fn new(now: &'a Published, log: &'a LogEntry) -> Self {
        Self { now, view: now.view(), log, parent: None }
    }

    pub fn verdict(&mut self, fact: &Fact) -> Result<Verdict> {
        let path = fact.payload.path;
        let record = Cell::of(fact, self.log.id.into());
        let above = self.spot_above(path)?;
        let mut node = self.now.cached.node(path)?.unwrap_or_default();
        let spot = self.view.step(&above, path, &node)?;
        let winner = node.register(record.kind).take();
        let is_beaten = winner.as_ref().is_some_and(|winner| winner.rank() > record.rank());
        if is_beaten || spot.makes_garbage(record.kind, record.version) || self.log.is_collected(fact.record)
        {
            return self.verdict_on_dead(path, &record);
        }
        let Some(winner) =
            winner.filter(|winner| winner.rank() == record.rank() && record.kind != Kind::Entry)
        else {
            return Ok(Verdict::Stays);
        };
        let is_later_copy =
            winner.origin.machine == record.origin.machine && winner.origin.day > record.origin.day;
        Ok(if is_later_copy { Verdict::Copied(winner.origin) } else { Verdict::Live })
    }

    fn verdict_on_dead(&self, path: PathRef, record: &Cell) -> Result<Verdict> {
        // Whether it has lost a conflict may depend on records that are still on their way.
        if !self.now.survey.complete && record.kind.is_leaf() && self.now.cached.is_suspect(path)? {
            return Ok(Verdict::Stays);
        }
        let clock = self.now.shared.host.clock.now();
        let unnoted = Death { seen: clock, needed_until: clock.max(record.version.time()) };
        Ok(Verdict::Garbage(self.now.cached.death_of(record)?.unwrap_or(unnoted)))
    }

    fn spot_above(&mut self, path: PathRef) -> Result<Spot> {
        let Some(parent) = path.parent() else { return Ok(Spot::default()) };
        if let Some((last, spot)) = &self.parent
            && last.as_ref() == parent
        {
            return Ok(*spot);
        }
        let (spot, _) = self.view.locate(parent)?;
        self.parent = Some((parent.to_path(), spot));
        Ok(spot)
    }
}
