//! The rules that tell a write that lost from one that was overwritten, and an open conflict from a settled one.
//!
//! A write that does not show is *contested* if whoever first beat it had not read it. The contest is *settled* once
//! a machine that had read it removes it, replaces it directly, writes one of the two values again, or writes
//! anything from another machine than the winner's. A new value from the winner's machine settles nothing: it usually
//! comes from an app that has never looked at the loser.
//!
//! For example, A puts 1 and B puts 2 at one path while they are apart, and 2 wins. A's write is contested. After they
//! have synced, a 3 from A settles the contest, and a 3 from B does not.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{Kind, MachineId, PathRef, Version};

use super::evidence::{Evidence, Opposition, Standing};
use super::knowledge::{Doubt, Knowledge};
use super::losers::{self, KeptLoser, Rival};
use crate::cached::Cached;
use crate::error::Result;
use crate::store::Published;
use crate::tree::View;
use crate::uncached::{Archive, Found};

/// How many of a machine's latest writes to one path are looked at. Each of its writes settles those before it, so
/// only the last can be an open conflict, except among twins. The others may still need a mark.
const RECENT_WRITES: usize = 16;

/// A machine's latest contested write at one path.
pub(super) struct Contest {
    pub loser: Found,
    pub writer: MachineId,
    /// Other ids that the loser is, or could be, kept under. A twin's copy passes for a write of its new id.
    pub aliases: BTreeSet<MachineId>,
    pub rival: Option<Rival>,
    /// What stands in its place, unless compaction has left no record of that.
    pub winner: Option<Found>,
    /// The latest write that both sides knew.
    pub base: Option<Found>,
    /// Whether the loser is still live, and only hidden by the winner, which is a value above it.
    pub is_hidden: bool,
    pub is_settled: bool,
    /// Whether the loser stands for a write to a text or a counter. Its value then holds earlier writes too, and in the place of
    /// what it replaced it has the version of the oldest.
    pub is_of_part: bool,
}

/// Finds the contests of paths, in one state of the store.
pub(super) struct Examiner<'a> {
    cached: &'a Cached,
    pub archive: &'a Archive,
    /// The tree that the archive gives, and the one that the cache does.
    pub folder: View<'a>,
    pub cache: View<'a>,
    pub knowledge: Knowledge<'a>,
}

/// How a write came to be out of sight.
#[derive(Clone, Copy, PartialEq)]
enum Defeat {
    /// All who replaced or removed it had read it.
    Ordinary,
    /// The first of them had read it, but another had not. It needs a mark that settles it, or it would look unseen
    /// once the first one's record is dropped.
    SeenFirst,
    /// It lost to a machine that had not read it.
    Unseen,
}

fn is_same_value(a: &Found, b: &Found) -> bool {
    a.path == b.path && a.cell.kind == b.cell.kind && a.cell.value == b.cell.value
}

/// Whether `opponent` names that very write as replaced, which proves that its writer had read it.
///
/// A removal names only a version, and not where in its subtree that was. A machine with a slow clock that edits two
/// fields of one object gives both edits the same [raised](crate::tree::Cell::has_raised_version) version, so such a
/// version proves nothing.
pub(super) fn names(opponent: &Found, write: &Found) -> bool {
    opponent.cell.replaced == write.cell.version
        && !(opponent.is_removal() && write.cell.has_raised_version())
}

/// Whether a removal's writer had read nothing of what it removed, as when it cleared a path that was empty for it.
pub(super) fn names_nothing(removal: &Found) -> bool {
    removal.cell.kind == Kind::Clear && removal.cell.replaced == Version(0)
}

impl<'a> Examiner<'a> {
    /// `folder` is the present tree of `archive`.
    pub fn new(now: &'a Published, archive: &'a Archive, folder: View<'a>) -> Self {
        Self {
            cached: &now.cached,
            archive,
            folder,
            cache: now.view(),
            knowledge: Knowledge::new(now, archive),
        }
    }

    /// For each machine, its latest contested write at `path`, unless a mark has settled that.
    pub fn contests(&self, path: PathRef, kept: &[KeptLoser]) -> Result<Vec<Contest>> {
        let evidence = Evidence::gather(self.archive, &self.folder, path, kept)?;
        let (of_parts, of_writes): (Vec<_>, Vec<_>) = kept.iter().partition(|kept| kept.is_of_part);
        let mut contests = self.contests_of_writes(&evidence, &of_writes)?;
        if !of_parts.is_empty() || self.cached.may_have_parts(path)? {
            contests.extend(self.contests_of_parts(path, &evidence, &of_parts)?);
            contests.sort_by_key(|contest| contest.loser.cell.version);
        }
        // Only one loser is kept for each path and machine, and that is the latest.
        let mut writers = BTreeSet::new();
        for contest in contests.iter_mut().rev() {
            contest.is_settled |= !writers.insert(contest.writer);
        }
        Ok(contests)
    }

    fn contests_of_writes(&self, evidence: &Evidence, kept: &[&KeptLoser]) -> Result<Vec<Contest>> {
        let mut contests = Vec::new();
        let mut looks_left = BTreeMap::<MachineId, usize>::new();
        for (at, write) in
            evidence.writes.iter().enumerate().rev().filter(|(_, write)| !write.cell.kind.is_head())
        {
            let mut kept_copies =
                kept.iter().copied().filter(|kept| kept.write.cell.version == write.cell.version);
            let kept = kept_copies.next();
            let writer = kept.map_or_else(|| self.knowledge.writer(&write.cell), |kept| kept.writer);
            let looks = looks_left.entry(writer).or_insert(RECENT_WRITES);
            if kept.is_none() && *looks == 0 || losers::is_settled(&self.cache, write, writer)? {
                continue;
            }
            *looks = looks.saturating_sub(1);
            if let Some(mut contest) = self.contest(evidence, at, writer, kept)? {
                *looks = 0;
                contest.aliases.extend(kept_copies.map(|kept| kept.writer));
                contest.aliases.insert(self.knowledge.writer(&write.cell));
                contest.aliases.remove(&writer);
                contests.push(contest);
            }
        }
        contests.reverse();
        Ok(contests)
    }

    /// Whether a verdict since the last call rests on a guess at what a machine had read.
    pub fn take_guess(&self) -> bool {
        self.knowledge.take_guess()
    }

    /// The contest of `evidence.writes[at]`, if it has one.
    fn contest(
        &self,
        evidence: &Evidence,
        at: usize,
        writer: MachineId,
        kept: Option<&KeptLoser>,
    ) -> Result<Option<Contest>> {
        let loser = &evidence.writes[at];
        // A kept loser lies in the log of whoever kept it, but the rules have to know who wrote it.
        let mut write = loser.clone();
        write.cell.origin.machine = writer;
        let write = &write;
        let opposition = evidence.against(at);
        // An object holds nothing itself. It is listed only to explain a value that stands in its place.
        let is_object_under_value = write.cell.kind == Kind::Object
            && opposition.standing == Standing::Replaced
            && opposition.removals.is_empty()
            && opposition.writes.last().is_some_and(|last| last.cell.kind.is_leaf());
        let is_worth_listing = write.cell.kind.is_leaf() || is_object_under_value;
        if opposition.standing == Standing::Shows || kept.is_none() && (write.collected || !is_worth_listing)
        {
            return Ok(None);
        }
        let is_hidden = opposition.standing == Standing::Hidden;
        let is_known_loser = kept.is_some() || is_hidden;
        let defeat = if is_known_loser { Defeat::Unseen } else { self.defeat(write, &opposition)? };
        if defeat == Defeat::Ordinary {
            return Ok(None);
        }

        let first = opposition.first().map(|first| self.rival(first));
        let rival = kept.and_then(|kept| kept.rival.clone()).or(first);
        // A machine marks what its writes have settled before it drops a statement. So a loser that is still kept was
        // not settled by anything that only a dropped statement could prove.
        let doubt = if kept.is_some() { Doubt::SurelyHad } else { Doubt::MayHave };
        let is_settled = !is_worth_listing
            || defeat == Defeat::SeenFirst
            || self.is_removed_knowingly(write, &opposition, doubt)?
            || self.is_answered(write, &opposition, rival.as_ref(), doubt)?;
        let winner = opposition.winner();
        let base = self.base(evidence, write, opposition.first().into_iter().chain(winner), doubt)?;
        let winner = winner.map(|winner| self.as_its_writer_meant(winner)).transpose()?;
        Ok(Some(Contest {
            loser: loser.clone(),
            writer,
            aliases: BTreeSet::new(),
            rival,
            winner,
            base,
            is_hidden,
            is_settled,
            is_of_part: false,
        }))
    }

    pub fn rival(&self, first: &Found) -> Rival {
        Rival {
            path: first.path.clone(),
            removal: first.is_removal(),
            machine: self.knowledge.writer(&first.cell),
            time: first.cell.wall,
            version: first.cell.batch_version(),
        }
    }

    /// The record to show to users. For a clear that only makes way for a value, it is that value.
    pub fn as_its_writer_meant(&self, record: &Found) -> Result<Found> {
        if record.cell.kind != Kind::Clear {
            return Ok(record.clone());
        }
        let writes = self.archive.register(record.path.as_ref(), Kind::Value)?;
        let of_same_batch =
            writes.into_iter().find(|write| write.cell.batch_version() == record.cell.version);
        Ok(of_same_batch.unwrap_or_else(|| record.clone()))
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
        if opposition.writes.iter().any(by_write)
            || opposition.removals.iter().any(by_removal)
            || !self.may_have_been_seen_by(first, write)?
        {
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
        let replaced = opponent.cell.replaced;
        if names_nothing(opponent) {
            return Ok(self.is_own_and_later(opponent, write));
        }
        if names(opponent, write) || self.knowledge.knew(&opponent.cell, &write.cell, Doubt::MayHave)? {
            return Ok(true);
        }
        // Say that B overwrites A's write, and C overwrites B's without having heard from A. Then B compacts.
        // Only a record with a higher version than the write's can have been such an answer.
        let wrote_what_it_replaced = |machine: MachineId| machine.last_byte() == replaced.writer();
        Ok(!opponent.is_removal()
            && replaced > write.cell.version
            && self.knowledge.may_have_dropped_an_answer(wrote_what_it_replaced, &write.cell)?)
    }

    /// Whether the writer of `write` wrote `other` too, and later by its own clock.
    fn is_own_and_later(&self, other: &Found, write: &Found) -> bool {
        // A write's version is raised above the clears over it. So such a clear may have come first, whatever the clock said.
        let is_earlier_clear = other.cell.kind == Kind::Clear
            && other.path.as_ref().contains(write.path.as_ref())
            && other.cell.version < write.cell.version;
        self.knowledge.writer(&other.cell) == self.knowledge.writer(&write.cell)
            && other.cell.wall > write.cell.wall
            && !is_earlier_clear
    }

    fn is_removed_knowingly(&self, write: &Found, opposition: &Opposition, doubt: Doubt) -> Result<bool> {
        for removal in &opposition.removals {
            let is_above = removal.path.as_ref().contains(write.path.as_ref());
            // The removal of an owner names no version inside what it owns.
            let may_name_it =
                if is_above { removal.cell.replaced >= write.cell.version } else { !names_nothing(removal) };
            if self.is_own_and_later(removal, write)
                || is_above && names(removal, write)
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
            let replaced =
                opposition.writes[..at].iter().rfind(|earlier| earlier.cell.version == next.cell.replaced);
            let is_from_winners_machine = match replaced {
                Some(replaced) => self.knowledge.writer(&replaced.cell) == machine,
                None if next.cell.replaced > write.cell.version => {
                    next.cell.replaced.writer() == machine.last_byte()
                }
                None => rival.is_none_or(|rival| rival.machine == machine),
            };
            let is_deliberate =
                !is_from_winners_machine || replaced.is_some_and(|replaced| is_same_value(next, replaced));
            if self.may_answer(write, opposition, at)?
                && is_deliberate
                && self.knowledge.knew(&next.cell, &write.cell, doubt)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether `opposition.writes[at]` comes after the contest of `write`, and so is not merely a part of it.
    fn may_answer(&self, write: &Found, opposition: &Opposition, at: usize) -> Result<bool> {
        let next = &opposition.writes[at];
        if next.path != write.path {
            // Of the values that hide the write, only one that replaces another can be an answer.
            let replaces_a_hider = at > 0 && next.cell.replaced >= opposition.writes[0].cell.version;
            let is_own = self.knowledge.writer(&next.cell) == self.knowledge.writer(&write.cell);
            Ok(replaces_a_hider && (!is_own || self.is_own_and_later(next, write)))
        } else if opposition.is_cleared_before(&next.cell) {
            // `next` names nothing as replaced, so only its writer's statement can show that it knew of the write.
            Ok(self.is_own_and_later(next, write) || self.knowledge.has_statement_for(&next.cell)?)
        } else {
            Ok(next.cell.replaced > write.cell.version)
        }
    }

    /// The latest write that led to `write`, and that one of its `opponents` knew too.
    fn base<'f>(
        &self,
        evidence: &'f Evidence,
        write: &'f Found,
        opponents: impl Iterator<Item = &'f Found>,
        doubt: Doubt,
    ) -> Result<Option<Found>> {
        let predecessor = |later: &Found| {
            let at = evidence
                .writes
                .binary_search_by_key(&later.cell.replaced, |record| record.cell.version)
                .ok()?;
            Some(&evidence.writes[at]).filter(|earlier| earlier.cell.version < later.cell.version)
        };
        let predecessors =
            |of: &'f Found| std::iter::successors(predecessor(of), |record| predecessor(record));
        let (removals, writes): (Vec<_>, Vec<_>) = opponents.partition(|record| record.is_removal());
        let theirs: BTreeSet<_> =
            writes.into_iter().flat_map(predecessors).map(|record| record.cell.version).collect();
        for earlier in predecessors(write) {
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
