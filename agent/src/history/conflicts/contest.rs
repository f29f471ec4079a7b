//! The rules that tell a write that lost from one that was overwritten, and an open conflict from a settled one.
//!
//! A write that does not show is *contested* if whoever first beat it had not read it. The contest is *settled* once
//! a machine that had read it removes it, replaces it directly, writes one of the two values again, or writes
//! anything from another machine than the winner's. A new value from the winner's machine settles nothing: it usually
//! comes from an app that has never looked at the loser.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{Kind, MachineId, NodePath, PathRef};

use super::knowledge::{Doubt, Knowledge};
use super::losers::{self, Kept, Rival};
use crate::error::Result;
use crate::history::removals;
use crate::store::Published;
use crate::tree::{Cell, Fate, Spot, View};
use crate::uncached::{Archive, Found};

/// How many of a machine's latest writes to one path are looked at. Each of its writes settles those before it, so
/// only the last can be an open conflict, except among twins. The others may still need a mark.
const RECENT_WRITES: usize = 16;

/// A machine's latest contested write at one path.
pub(super) struct Contest {
    pub loser: Found,
    pub writer: MachineId,
    pub rival: Option<Rival>,
    /// What stands in its place, unless compaction has left no record of that.
    pub winner: Option<Found>,
    /// The latest write that both sides knew.
    pub base: Option<Found>,
    pub is_settled: bool,
}

/// Looks at paths in one state of the store.
pub(super) struct Referee<'a> {
    archive: &'a Archive,
    /// The tree that the archive gives, and the one that the cache does.
    folder: View<'a>,
    cache: View<'a>,
    knowledge: Knowledge<'a>,
}

/// All the kept records that bear on one path.
struct Evidence {
    spot: Spot,
    /// Its content register, oldest first, with the losers that have been kept.
    writes: Vec<Found>,
    /// The clears and tombstones at and above it.
    removals: Vec<Found>,
    /// The removals that have killed an entry at or above it, or an owner of one.
    entry_killers: Vec<Found>,
    /// The unbroken run of leaves at the ancestor that hides it, oldest first.
    hiders: Vec<Found>,
}

/// The records that have put one write out of sight.
struct Opposition<'e> {
    /// The later writes at its path or, if there are none, the leaves that hide it.
    writes: &'e [Found],
    removals: Vec<&'e Found>,
}

impl Opposition<'_> {
    fn first(&self) -> Option<&Found> {
        self.writes.first().into_iter().chain(self.removals.iter().copied()).min_by_key(|it| it.cell.version)
    }

    /// Whether `write` had been cleared by the time of `later`, which then names nothing as replaced.
    fn is_cleared_before(&self, later: &Cell) -> bool {
        self.removals.iter().any(|it| it.cell.kind == Kind::Clear && it.cell.version <= later.version)
    }
}

/// How a write came to be out of sight.
#[derive(Clone, Copy, PartialEq)]
enum Defeat {
    /// All who replaced or removed it had read it.
    Ordinary,
    /// The first of them had, but another had not. Once the first one's record is dropped it would look unseen.
    SeenFirst,
    Unseen,
}

fn is_same_value(a: &Found, b: &Found) -> bool {
    a.path == b.path && a.cell.kind == b.cell.kind && a.cell.value == b.cell.value
}

impl<'a> Referee<'a> {
    /// `folder` is the present tree of `archive`.
    pub fn new(now: &'a Published, archive: &'a Archive, folder: View<'a>) -> Self {
        Self { archive, folder, cache: now.view(), knowledge: Knowledge::new(now, archive) }
    }

    /// For each machine, its latest contested write at `path`, unless a mark has settled that.
    pub fn contests(&self, path: PathRef, kept: &[Kept]) -> Result<Vec<Contest>> {
        let evidence = self.gather(path, kept)?;
        let mut contests = Vec::new();
        let mut looks_left = BTreeMap::<MachineId, usize>::new();
        for (at, write) in evidence.writes.iter().enumerate().rev() {
            let kept = kept.iter().find(|kept| kept.write.cell.version == write.cell.version);
            let writer = kept.map_or_else(|| self.knowledge.writer(&write.cell), |kept| kept.writer);
            let looks = looks_left.entry(writer).or_insert(RECENT_WRITES);
            if kept.is_none() && *looks == 0 || losers::is_settled(&self.cache, write, writer)? {
                continue;
            }
            *looks = looks.saturating_sub(1);
            if let Some(mut contest) = self.contest(&evidence, at, writer, kept)? {
                *looks = 0;
                // The one place for this path and machine goes to its latest loser.
                contest.is_settled |= contests.iter().any(|later: &Contest| later.writer == writer);
                contests.push(contest);
            }
        }
        contests.reverse();
        Ok(contests)
    }

    fn gather(&self, path: PathRef, kept: &[Kept]) -> Result<Evidence> {
        let mut writes = self.archive.register(path, Kind::Value)?;
        for Kept { write, .. } in kept {
            match writes.iter_mut().find(|it| it.cell.version == write.cell.version) {
                Some(original) if original.collected => *original = write.clone(),
                Some(_) => {}
                None => writes.push(write.clone()),
            }
        }
        writes.sort_by_key(|write| write.cell.rank());
        let spot = self.folder.locate(path)?.0;
        let entry_killers = if spot.fate == Fate::Dead { self.entry_killers(path)? } else { Vec::new() };
        let hiders = if spot.is_hidden() { self.hiders(path)? } else { Vec::new() };
        Ok(Evidence { spot, writes, removals: removals(self.archive, path)?, entry_killers, hiders })
    }

    fn entry_killers(&self, path: PathRef) -> Result<Vec<Found>> {
        let mut killers = Vec::new();
        let mut met = BTreeSet::<NodePath>::new();
        let mut waiting = vec![path.to_path()];
        while let Some(inside) = waiting.pop() {
            for entry in inside.as_ref().descent() {
                let Some(name) = entry.entry_name() else { continue };
                if !met.insert(entry.to_path()) {
                    continue;
                }
                let records = self.archive.register(entry, Kind::Entry)?;
                let container = records.iter().map(|it| &it.cell).find(|cell| cell.kind == Kind::Entry);
                waiting.extend(container.and_then(Cell::target).map(PathRef::to_path));
                // Once the container has been dropped, the entry's name still tells when it was made.
                let is_younger = |it: &Found| match container {
                    Some(container) => it.cell.version > container.version,
                    None => it.cell.version.time() >= name.stamp(),
                };
                let kills = |it: &Found| it.cell.kind == Kind::Tombstone || is_younger(it);
                killers.extend(removals(self.archive, entry)?.into_iter().filter(kills));
            }
        }
        Found::sort_distinct(&mut killers);
        Ok(killers)
    }

    fn hiders(&self, path: PathRef) -> Result<Vec<Found>> {
        for above in path.parent().into_iter().flat_map(PathRef::descent) {
            let spot = self.folder.locate(above)?.0;
            if spot.hides_children() {
                let mut leaves = self.archive.register(above, Kind::Value)?;
                let is_in_run = |it: &Found| it.cell.kind.is_leaf() && it.cell.version >= spot.cleared;
                let run = leaves.iter().rposition(|it| !is_in_run(it)).map_or(0, |last| last + 1);
                return Ok(leaves.split_off(run));
            }
        }
        Ok(Vec::new())
    }

    /// The contest of the write at this place in the register, if it has one.
    fn contest(
        &self,
        evidence: &Evidence,
        at: usize,
        writer: MachineId,
        kept: Option<&Kept>,
    ) -> Result<Option<Contest>> {
        let (write, later) = (&evidence.writes[at], &evidence.writes[at + 1..]);
        let last = later.last().unwrap_or(write);
        let is_removed = evidence.spot.makes_garbage(last.cell.kind, last.cell.version);
        let is_hidden = later.is_empty() && !is_removed && !evidence.hiders.is_empty();
        let clears = evidence.removals.iter().filter(|removal| removal.cell.version > write.cell.version);
        // Objects that two machines have made at one path are one object.
        let merged =
            later.iter().take_while(|it| [it.cell.kind, write.cell.kind] == [Kind::Object; 2]).count();
        let opposition = Opposition {
            writes: if is_hidden { &evidence.hiders } else { &later[merged..] },
            removals: clears.chain(&evidence.entry_killers).collect(),
        };
        // An object holds nothing itself. It is listed only to explain a value that stands in its place.
        let is_object_under_value = write.cell.kind == Kind::Object
            && last.cell.kind.is_leaf()
            && opposition.removals.is_empty()
            && !is_removed;
        let is_worth_listing = write.cell.kind.is_leaf() || is_object_under_value;
        let shows = later.is_empty() && !is_removed && !is_hidden;
        if shows || kept.is_none() && (write.collected || !is_worth_listing) {
            return Ok(None);
        }
        let defeat =
            if kept.is_some() || is_hidden { Defeat::Unseen } else { self.defeat(write, &opposition)? };
        if defeat == Defeat::Ordinary {
            return Ok(None);
        }

        let first = opposition.first().map(|first| Rival {
            path: first.path.clone(),
            removal: first.is_removal(),
            machine: self.knowledge.writer(&first.cell),
            time: first.cell.wall,
            version: first.cell.version,
        });
        let rival = kept.and_then(|kept| kept.rival.clone()).or(first);
        // Whoever dropped a statement had first marked what its writes had settled.
        let doubt = if kept.is_some() { Doubt::SurelyHad } else { Doubt::MayHave };
        let is_settled = !is_worth_listing
            || defeat == Defeat::SeenFirst
            || self.is_removed_knowingly(write, &opposition, doubt)?
            || self.is_answered(write, &opposition, rival.as_ref(), doubt)?;
        let removal =
            opposition.removals.iter().max_by_key(|it| (it.cell.kind == Kind::Tombstone, it.cell.version));
        let winner = if is_removed { removal.copied() } else { opposition.writes.last() };
        let base = self.base(evidence, write, opposition.first().into_iter().chain(winner), doubt)?;
        let winner = winner.map(|winner| self.as_its_writer_meant(winner)).transpose()?;
        Ok(Some(Contest { loser: write.clone(), writer, rival, winner, base, is_settled }))
    }

    /// A clear that only makes way for a value is told as that value.
    fn as_its_writer_meant(&self, record: &Found) -> Result<Found> {
        let is_clear = record.cell.kind == Kind::Clear;
        let at_its_path =
            if is_clear { self.archive.register(record.path.as_ref(), Kind::Value)? } else { Vec::new() };
        Ok(at_its_path
            .into_iter()
            .find(|it| it.cell.version == record.cell.version)
            .unwrap_or_else(|| record.clone()))
    }

    fn defeat(&self, write: &Found, opposition: &Opposition) -> Result<Defeat> {
        // Two machines that write one value apart have nothing to decide.
        if opposition.writes.first().is_some_and(|next| is_same_value(next, write)) {
            return Ok(Defeat::Ordinary);
        }
        let Some(first) = opposition.first() else {
            // Its entry is gone, and the tombstone with it. Any machine may have written that.
            let may_have_been_seen = self.knowledge.may_have_dropped_an_answer(|_| true, &write.cell)?;
            return Ok(if may_have_been_seen { Defeat::Ordinary } else { Defeat::Unseen });
        };
        // A record that names a lower version as replaced proves that its writer had not read this one.
        let names_less = |other: &Found| other.cell.replaced < write.cell.version;
        let by_write = |later: &Found| names_less(later) && !opposition.is_cleared_before(&later.cell);
        let by_removal = |removal: &&Found| {
            let is_above = removal.path.as_ref().contains(write.path.as_ref());
            is_above && names_less(removal) && !self.is_own_and_later(removal, write)
        };
        if opposition.writes.iter().any(by_write) || opposition.removals.iter().any(by_removal) {
            return Ok(Defeat::Unseen);
        }
        if !self.may_have_been_seen_by(first, write)? {
            return Ok(Defeat::Unseen);
        }
        for removal in &opposition.removals {
            if !self.may_have_been_seen_by(removal, write)? {
                return Ok(Defeat::SeenFirst);
            }
        }
        Ok(Defeat::Ordinary)
    }

    /// Whether `opponent` may have been written with knowledge of `write`, or replaces a dropped record that was.
    fn may_have_been_seen_by(&self, opponent: &Found, write: &Found) -> Result<bool> {
        let Cell { replaced, .. } = opponent.cell;
        if replaced == write.cell.version
            || self.knowledge.knew(&opponent.cell, &write.cell, Doubt::MayHave)?
        {
            return Ok(true);
        }
        // Say that B overwrites A's write, and C overwrites B's without having heard from A. Then B compacts.
        let wrote_what_it_replaced = |machine: MachineId| machine.last_byte() == replaced.writer();
        Ok(!opponent.is_removal()
            && self.knowledge.may_have_dropped_an_answer(wrote_what_it_replaced, &write.cell)?)
    }

    fn is_own_and_later(&self, other: &Found, write: &Found) -> bool {
        self.knowledge.writer(&other.cell) == self.knowledge.writer(&write.cell)
            && other.cell.wall > write.cell.wall
    }

    fn is_removed_knowingly(&self, write: &Found, opposition: &Opposition, doubt: Doubt) -> Result<bool> {
        for removal in &opposition.removals {
            // The removal of an owner names no version inside what it owns.
            let may_name_it = removal.cell.replaced >= write.cell.version
                || !removal.path.as_ref().contains(write.path.as_ref());
            if self.is_own_and_later(removal, write)
                || may_name_it && self.knowledge.knew(&removal.cell, &write.cell, doubt)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a later write has settled the contest.
    fn is_answered(
        &self,
        write: &Found,
        opposition: &Opposition,
        rival: Option<&Rival>,
        doubt: Doubt,
    ) -> Result<bool> {
        for (at, next) in opposition.writes.iter().enumerate() {
            if next.path == write.path && next.cell.replaced == write.cell.version
                || is_same_value(next, write)
            {
                return Ok(true);
            }
            let machine = self.knowledge.writer(&next.cell);
            let before = opposition.writes[..at].iter().rfind(|it| it.cell.version == next.cell.replaced);
            let is_from_winners_machine = match before {
                Some(before) => self.knowledge.writer(&before.cell) == machine,
                None if next.cell.replaced > write.cell.version => {
                    next.cell.replaced.writer() == machine.last_byte()
                }
                None => rival.is_none_or(|rival| rival.machine == machine),
            };
            let is_deliberate =
                !is_from_winners_machine || before.is_some_and(|before| is_same_value(next, before));
            let follows_it = if next.path != write.path {
                // Of the values that hide it, only one that replaces another can be an answer.
                let replaces_a_hider = at > 0 && next.cell.replaced >= opposition.writes[0].cell.version;
                let is_own = machine == self.knowledge.writer(&write.cell);
                replaces_a_hider && (!is_own || self.is_own_and_later(next, write))
            } else if opposition.is_cleared_before(&next.cell) {
                // It names nothing as replaced, so only its writer's own word can show that it knew.
                self.is_own_and_later(next, write) || self.knowledge.has_statement_for(&next.cell)?
            } else {
                next.cell.replaced > write.cell.version
            };
            if is_deliberate && follows_it && self.knowledge.knew(&next.cell, &write.cell, doubt)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The latest write that led to `write`, and that one of its `opponents` knew too.
    fn base<'f>(
        &self,
        evidence: &'f Evidence,
        write: &'f Found,
        opponents: impl Iterator<Item = &'f Found>,
        doubt: Doubt,
    ) -> Result<Option<Found>> {
        let replaced_by = |later: &Found| {
            let at = evidence.writes.binary_search_by_key(&later.cell.replaced, |it| it.cell.version).ok()?;
            Some(&evidence.writes[at]).filter(|earlier| earlier.cell.version < later.cell.version)
        };
        let forerunners = |of: &'f Found| std::iter::successors(replaced_by(of), |it| replaced_by(it));
        let (removals, writes): (Vec<_>, Vec<_>) = opponents.partition(|it| it.is_removal());
        let theirs: BTreeSet<_> =
            writes.into_iter().flat_map(forerunners).map(|it| it.cell.version).collect();
        for earlier in forerunners(write) {
            let mut is_shared = theirs.contains(&earlier.cell.version);
            for removal in removals.iter().filter(|removal| removal.cell.replaced >= earlier.cell.version) {
                is_shared |= self.knowledge.knew(&removal.cell, &earlier.cell, doubt)?;
            }
            if is_shared {
                return Ok(Some(earlier.clone()));
            }
        }
        Ok(None)
    }
}
