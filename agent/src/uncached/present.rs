//! An archive for looking back must see every write that the present has, wherever that write is just now.
//!
//! The folder alone is not enough. This machine's own writes may be queued in its journal, and a sync tool may have
//! taken away a file that the cache has already read. So such an archive also reads the journal and the cache. The
//! cache holds only winners, however. If the folder lacks a log that the cache has read, the overwritten records of
//! that log are out of reach, and [`Archive::check_has_present`] fails.

use std::collections::BTreeSet;
use std::sync::Arc;

use leaflog_format::{EntryName, Kind, LogId, LogPart, MachineId, NodePath, PathRef, Period, Position};

use super::search::ChildVisitor;
use super::{Archive, ArchivedMachine, Found};
use crate::error::{Error, ErrorKind, Result};
use crate::replica::{Known, MachineState};
use crate::store::Published;
use crate::tree::{KeyRange, Source};

impl Archive {
    /// Opens the folder for looking back from the state `now`.
    pub fn behind(now: &Arc<Published>) -> Result<Arc<Archive>> {
        Self::behind_without(now, &BTreeSet::new())
    }

    /// The same, without the files of the machines that are `left_out`.
    pub fn behind_without(now: &Arc<Published>, left_out: &BTreeSet<MachineId>) -> Result<Arc<Archive>> {
        if !now.shared.folder.is_present() {
            let absent = now.shared.folder.absent();
            return Err(Error::new(
                ErrorKind::Pending,
                format_args!("history is in the folder, and {absent}"),
            ));
        }
        let archive = Self::open_with(now, Some(now.clone()), left_out)?;
        for (&id, known) in
            now.survey.machines.iter().filter(|(id, known)| !known.is_given_up() && !left_out.contains(id))
        {
            let in_cache = position_in_cache(now, id);
            let nothing = Position::default();
            let held = archive.machines.get(&id).map_or(&nothing, |machine| &machine.held);
            if !held.covers(&in_cache) {
                doubt_what_has_left(now, id, held, &in_cache);
                return Err(files_have_left(now, id));
            }
            if held.root != known.verified.root {
                archive.check_changed_days(now, id, known)?;
            }
        }
        archive.check_has_present()?;
        Ok(archive)
    }

    /// Notes a gap for each day that the cache has read, and whose newer index cannot be used yet. No lookup would
    /// meet it if a rewrite has moved all that the lookup wants into a later day that has not arrived.
    fn check_changed_days(&self, now: &Published, machine: MachineId, known: &Known) -> Result<()> {
        let read_while_open = known.open.keys().map(|&day| Ok((day, None)));
        let read_as_sealed =
            now.cached.days_of(machine).map(|row| row.map(|(day, taken)| (day, taken.index)));
        for row in read_while_open.chain(read_as_sealed) {
            let (day, index) = row?;
            if let Some(part) = self.part_of(machine, day).filter(|part| Some(part.index) != index)
                && let Some(indexed) = self.day(machine, &part)?
            {
                self.partial_index(&indexed)?;
            }
        }
        Ok(())
    }

    /// Fails if a lookup so far has had to leave out sealed files that are this machine's own, or of which the cache
    /// has read anything.
    pub fn check_has_present(&self) -> Result<()> {
        let Some(now) = &self.present else { return Ok(()) };
        for (machine, period) in self.gaps_that_count() {
            if machine == now.shared.folder.me() || has_read_any(now, machine, period)? {
                return Err(files_have_left(now, machine));
            }
        }
        Ok(())
    }

    /// Whether a head, a root, an open log or one of its large values has not arrived, or a lookup so far has had to
    /// leave out any file.
    pub fn lacks_announced(&self) -> bool {
        let lacks = |(&id, machine): (&MachineId, &ArchivedMachine)| {
            !machine.has_announced && !self.is_given_up_at_present(id)
        };
        self.machines.iter().any(lacks) || self.gaps_that_count().next().is_some()
    }

    fn gaps_that_count(&self) -> impl Iterator<Item = (MachineId, Period)> {
        self.sealed.gaps().into_iter().filter(|&(machine, _)| !self.is_given_up_at_present(machine))
    }

    /// Whether the present has given up on a machine's missing files.
    fn is_given_up_at_present(&self, machine: MachineId) -> bool {
        self.known_at_present(machine).is_some_and(Known::is_given_up)
    }

    /// What the store knows of a machine, if the archive is for looking back.
    pub(super) fn known_at_present(&self, machine: MachineId) -> Option<&Known> {
        self.present.as_ref()?.survey.machines.get(&machine)
    }

    /// The records that the cache has at `path`.
    pub fn cached_winners(&self, path: PathRef) -> Result<Vec<Found>> {
        let Some(now) = &self.present else { return Ok(Vec::new()) };
        let node = now.cached.node(path)?.unwrap_or_default();
        Ok(node.cells().map(|cell| Found::cached(path, cell)).collect())
    }

    /// The record that the cache has in the register for which records of `kind` compete.
    pub(super) fn cached_winner(&self, path: PathRef, kind: Kind) -> Result<Option<Found>> {
        let is_in_register = |found: &Found| (found.cell.kind == Kind::Clear) == (kind == Kind::Clear);
        Ok(self.cached_winners(path)?.into_iter().find(is_in_register).filter(|found| !self.is_purged(found)))
    }

    /// Visits what the cache has beneath `parent`, as [`Archive::beneath`] does for the folder.
    pub(super) fn cached_children(
        &self,
        parent: PathRef,
        range: &KeyRange,
        visit: &mut ChildVisitor,
    ) -> Result<()> {
        let Some(now) = &self.present else { return Ok(()) };
        // What is dead now may have shown then.
        for child in now.cached.children(parent, &KeyRange { may_skip_dead: false, ..range.clone() })? {
            let (key, node) = child?;
            let child = parent.child(&key);
            for cell in node.cells() {
                visit(child.as_ref(), Found::cached(child.as_ref(), cell))?;
            }
            if node.cells().next().is_none()
                && let Some(found) = first_beneath(now, child.as_ref())?
            {
                visit(child.as_ref(), found)?;
            }
        }
        Ok(())
    }

    /// Whether the cache holds the entry, and does not take it as gone. Among twins, the folder may say otherwise.
    pub(super) fn is_cached_entry(&self, entry: PathRef, name: EntryName) -> Result<bool> {
        let Some(now) = &self.present else { return Ok(false) };
        let has_container =
            self.cached_winner(entry, Kind::Entry)?.is_some_and(|found| found.cell.kind == Kind::Entry);
        Ok(has_container && !now.cached.is_gone(entry, name)?)
    }

    pub(super) fn cached_referrers(&self, entry: PathRef) -> Result<Vec<NodePath>> {
        self.present.as_ref().map_or(Ok(Vec::new()), |now| now.cached.referrers(entry))
    }
}

/// How far the cache has read the logs of a machine.
pub(super) fn position_in_cache(now: &Published, machine: MachineId) -> Position {
    let Some(known) = now.survey.machines.get(&machine) else { return Position::default() };
    let mut position = if machine == now.shared.folder.me() { now.written.position() } else { known.seen() };
    for (&day, logs) in &known.open {
        for (&number, end) in logs {
            position.include_log(day, number, end.records);
        }
    }
    position
}

/// Any one record that the cache has beneath `parent`.
fn first_beneath(now: &Published, parent: PathRef) -> Result<Option<Found>> {
    for child in now.cached.children(parent, KeyRange::ALL)? {
        let (key, node) = child?;
        let child = parent.child(&key);
        let found = match node.cells().next() {
            Some(cell) => Some(Found::cached(child.as_ref(), cell)),
            None => first_beneath(now, child.as_ref())?,
        };
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// Whether the cache has taken in any log that `machine` wrote in `period`.
fn has_read_any(now: &Published, machine: MachineId, period: Period) -> Result<bool> {
    let known = now.survey.machines.get(&machine);
    if known.is_some_and(|known| known.open.keys().any(|&day| period.contains(day))) {
        return Ok(true);
    }
    for row in now.cached.days_of(machine) {
        let (day, taken) = row?;
        if period.contains(day) && !taken.logs.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Doubts the root or the open logs of `machine`, of which the folder has `held` less than is `in_cache`.
fn doubt_what_has_left(now: &Published, machine: MachineId, held: &Position, in_cache: &Position) {
    let doubts = now.shared.folder.doubts();
    if held.root < in_cache.root {
        return doubts.doubt_file(&Period::All.index_file(machine));
    }
    for (day, number, _) in
        in_cache.logs().filter(|&(day, number, records)| held.records(day, number) < records)
    {
        doubts.doubt_file(&LogId::first(machine, day, number).file(LogPart::Records));
    }
}

fn files_have_left(now: &Published, machine: MachineId) -> Error {
    let name = now.name_of(machine);
    let findings = now.shared.findings.of(machine);
    let state = now.survey.machines.get(&machine).map(|known| known.state_with(&findings));
    let trouble = if state == Some(MachineState::Damaged) {
        "are damaged or missing; `agent doctor` names them, and says what can be done"
    } else {
        "are not in the folder just now; `agent verify` names them, and the sync tool should bring them back"
    };
    Error::new(ErrorKind::Pending, format_args!("files of {name} that hold part of this history {trouble}"))
}
