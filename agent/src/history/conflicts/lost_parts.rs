//! The conflicts of texts and counters.
//!
//! Edits and increments merge, so they never lose to each other. They lose when their text or counter is removed or replaced by a
//! machine that had not read them. And of two settings of a counter that were made apart, one loses. Such a conflict is settled
//! only on request, since an app that goes on typing or counting has not looked at what was lost.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::parts::{Role, Setting};
use leaflog_format::{Kind, MachineId, PathRef};

use super::contest::{Contest, Examiner, names, names_nothing};
use super::evidence::Evidence;
use super::knowledge::Doubt;
use super::losers::{self, KeptLoser};
use crate::error::Result;
use crate::history::parts::{Lifetime, as_put, lifetimes};
use crate::tree::parts::updates;
use crate::tree::{Cell, Origin};
use crate::uncached::Found;

impl Examiner<'_> {
    /// The contests of the texts and counters that have been at `path`. `kept` has the losers among them that have been kept.
    pub fn contests_of_parts(
        &self,
        path: PathRef,
        evidence: &Evidence,
        kept: &[&KeptLoser],
    ) -> Result<Vec<Contest>> {
        let mut contests = Vec::new();
        for KeptLoser { write, writer, rival, .. } in kept {
            let mut contest = self.contest_of_part(evidence, write.clone(), *writer, None)?;
            let write = written_by(write, *writer);
            for removal in evidence.all_removals() {
                contest.is_settled |= self.had_read(removal, &write, Doubt::SurelyHad)?;
            }
            contests.push(Contest { rival: rival.clone(), ..contest });
        }
        let (spot, node) = self.folder.locate(path)?;
        for lifetime in lifetimes(self.archive, path)? {
            let has_ended = evidence.is_dead() || lifetime.parts[0].orphaned_by(&spot, &node).is_some();
            let found = if has_ended {
                self.lost_edits(path, evidence, &lifetime)?
            } else {
                self.lost_settings(path, evidence, &lifetime)?
            };
            for contest in found {
                let is_it = |other: &&mut Contest| other.loser.cell.version == contest.loser.cell.version;
                if let Some(kept) = contests.iter_mut().find(is_it) {
                    kept.aliases.extend(Some(contest.writer).filter(|&writer| writer != kept.writer));
                } else if !losers::is_settled(&self.cache, &contest.loser, contest.writer)? {
                    contests.push(contest);
                }
            }
        }
        Ok(contests)
    }

    /// Each machine's latest write to a text or counter that has ended, unless all who ended it had read that.
    fn lost_edits(&self, path: PathRef, evidence: &Evidence, lifetime: &Lifetime) -> Result<Vec<Contest>> {
        let enders = evidence.against_head(lifetime.head);
        let is_whole = enders.first().is_some_and(|first| self.archive.horizon() < first.cell.version.time());
        let mut value = None;
        let mut contests = Vec::new();
        for (writer, edit) in self.latest_writes(lifetime) {
            let write = written_by(&as_put(path, &edit, None), writer);
            let (mut removals, mut knowing) = (0, 0);
            for removal in enders.iter().filter(|ender| ender.is_removal()) {
                removals += 1;
                knowing += usize::from(self.had_read(removal, &write, Doubt::MayHave)?);
            }
            // If its entry is gone, so is the tombstone. Any machine may have written that.
            let is_ordinary = if enders.is_empty() {
                self.knowledge.may_have_dropped_an_answer(|_| true, &write.cell)?
            } else {
                removals > 0 && knowing == removals
            };
            if !is_ordinary {
                let json = value.get_or_insert_with(|| lifetime.last_value(is_whole)).clone();
                let loser = as_put(path, &Cell { replaced: lifetime.oldest_version(path), ..edit }, json);
                let contest = self.contest_of_part(evidence, loser, writer, enders.first().copied())?;
                // The mark is needed once the record of the remover that knew has been dropped.
                contests.push(Contest { is_settled: knowing > 0, ..contest });
            }
        }
        Ok(contests)
    }

    /// The settings of a live counter that another has replaced unread.
    fn lost_settings(&self, path: PathRef, evidence: &Evidence, lifetime: &Lifetime) -> Result<Vec<Contest>> {
        let settings = lifetime.parts.iter().filter(|part| part.key.role == Role::Setting);
        let settings: Vec<_> = settings.filter_map(|part| setting_as_put(path, &part.cell)).collect();
        let mut contests = Vec::new();
        for (at, write) in settings.iter().enumerate() {
            let later = &settings[at + 1..];
            let unread = later.iter().find(|next| next.cell.replaced < write.cell.version);
            if let Some(rival) = unread.filter(|rival| rival.cell.value != write.cell.value) {
                let writer = self.knowledge.writer(&write.cell);
                let loser = Found {
                    cell: Cell { replaced: write.cell.version, ..write.cell.clone() },
                    ..write.clone()
                };
                let contest = self.contest_of_part(evidence, loser, writer, Some(rival))?;
                let is_settled = later.iter().any(|next| names(next, write));
                contests.push(Contest { is_settled, ..contest });
            }
        }
        Ok(contests)
    }

    /// Each machine's latest edit, increment or setting. A squash stands in for the edits that it holds.
    fn latest_writes(&self, lifetime: &Lifetime) -> BTreeMap<MachineId, Cell<'static>> {
        let mut writes = Vec::new();
        for batch in lifetime.parts.chunk_by(|a, b| a.cell.version == b.cell.version) {
            let bare = |cell: &Cell| Cell { value: Vec::new().into(), ..*cell };
            writes.extend(
                batch.iter().filter(|part| part.key.role != Role::Squash).map(|part| bare(&part.cell)),
            );
            for squash in updates(batch).into_iter().flatten().filter(|update| update.is_squash()) {
                writes.extend(squash.edits.iter().map(|edit| {
                    let origin = Origin { machine: edit.machine, ..squash.record.origin };
                    Cell { version: edit.version, wall: edit.wall, origin, ..bare(squash.record) }
                }));
            }
        }
        writes.sort_by_key(|write| write.version);
        writes.into_iter().map(|write| (self.knowledge.writer(&write), write)).collect()
    }

    /// Whether the writer of a removal had read a part that went with it.
    fn had_read(&self, removal: &Found, write: &Found, doubt: Doubt) -> Result<bool> {
        // The removal of an owner names no version inside what it owns.
        if !removal.path.as_ref().contains(write.path.as_ref()) {
            return Ok(!names_nothing(removal) && self.knowledge.knew(&removal.cell, &write.cell, doubt)?);
        }
        let replaced = removal.cell.replaced;
        if replaced < write.cell.version {
            return Ok(false);
        }
        Ok(names(removal, write) || self.knowledge.knew(&removal.cell, &write.cell, doubt)?)
    }

    /// The record to show to users. For a counter that has been set, it is the setting.
    fn as_last_set(&self, winner: &Found) -> Result<Found> {
        let path = winner.path.as_ref();
        let parts = if winner.cell.kind == Kind::Counter {
            self.folder.parts_of(path, &winner.cell)?
        } else {
            Vec::new()
        };
        let setting = parts.iter().find(|part| part.key.role == Role::Setting);
        setting
            .and_then(|setting| setting_as_put(path, &setting.cell))
            .map_or_else(|| self.as_its_writer_meant(winner), Ok)
    }

    fn contest_of_part(
        &self,
        evidence: &Evidence,
        loser: Found,
        writer: MachineId,
        rival: Option<&Found>,
    ) -> Result<Contest> {
        Ok(Contest {
            loser,
            writer,
            aliases: BTreeSet::new(),
            rival: rival.map(|rival| self.rival(rival)),
            winner: evidence.standing_record().map(|winner| self.as_last_set(winner)).transpose()?,
            base: None,
            is_hidden: false,
            is_settled: false,
            is_of_part: true,
        })
    }
}

/// The write as the rules have to see it. Its record may lie in the log of a machine that has only kept or squashed it.
fn written_by(write: &Found, writer: MachineId) -> Found {
    let mut write = write.clone();
    write.cell.origin.machine = writer;
    write
}

fn setting_as_put(path: PathRef, setting: &Cell) -> Option<Found> {
    Some(as_put(path, setting, Some(Setting::decode(&setting.value).ok()?.value.to_string())))
}
