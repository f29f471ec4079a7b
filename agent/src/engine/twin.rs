//! A machine that finds it may not be the only writer of its id takes a new one, and its writes go with it.
//!
//! A *copied* state is noticed before it writes, so the old id's files stay good, and only what the folder
//! lacks of them is carried over. A true *twin* is noticed from the folder, where either's files may have
//! replaced the other's. Then each takes a new id and carries over all that it wrote, and the old id is
//! retired: what verifies of its files is still read, and the rest is no longer awaited.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leaflog_format::index::DayIndex;
use leaflog_format::{Day, Hash, Kind, LogId, LogPart, MachineId, NodePath, PathRef, Position, Time};
use serde::{Deserialize, Serialize};

use super::carry::Carrier;
use super::join::{new_state, whereabouts};
use super::journal::Journal;
use super::state::{Durability, Spare};
use super::{Engine, Retirement};
use crate::cached::bad_row;
use crate::cached::keys::Space;
use crate::error::{Error, ErrorKind, Result};
use crate::folder::FolderFile;
use crate::store::Shared;
use crate::tree::{Origin, Shown, Source, View};

/// For how long the status tells of a new id.
const NOTICE: Duration = Duration::from_secs(30 * 86_400);
/// How much of its old name a machine's new name keeps.
const NAME_LETTERS: usize = 22;

/// Why this machine may not write under its id any more.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sign {
    why: String,
    /// Whether two histories exist already.
    twin: bool,
}

impl Sign {
    fn twin(why: String) -> Self {
        Self { why, twin: true }
    }

    pub fn file(name: &str) -> Self {
        Self::twin(format!("{name} is not one that it wrote"))
    }

    pub fn records_in(log: &LogId) -> Self {
        Self::twin(format!("{} has records that it did not write", log.file(LogPart::Records)))
    }

    pub fn receipt(from: &str) -> Self {
        Self::twin(format!("{from} has seen writes of it that it did not make"))
    }

    pub fn retired() -> Self {
        Self::twin("its twin has said so".into())
    }

    pub fn error(&self) -> Error {
        let why = &self.why;
        Error::refused(format_args!(
            "this machine has been cloned or restored ({why}) and takes a new id; try again"
        ))
    }
}

/// An id that this machine had.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ancestor {
    id: MachineId,
    name: String,
    sign: Sign,
    left: Time,
    /// How far it had written, and what another machine needs in order to hold all of that.
    written: Position,
    last_write: Position,
    /// Its first day that some machine may not have.
    unacknowledged: Option<Day>,
    /// For a twin, the hash of the first index of each of its days; zero for the open one.
    days: BTreeMap<Day, Hash>,
    /// How many records were carried over, and how many could not be; `None` until that is done.
    carried: Option<(u64, u64)>,
}

impl Ancestor {
    pub fn id(&self) -> MachineId {
        self.id
    }

    pub fn is_carried_over(&self) -> bool {
        self.carried.is_some()
    }

    /// The hash of the first index that it gave a day, if it was a twin.
    pub fn first_hash(&self, day: Day) -> Option<Hash> {
        self.days.get(&day).copied()
    }

    /// What others must hold of this id in order to hold its writes. Those that were carried over need no more.
    pub fn to_hold(&self) -> Option<(MachineId, Position)> {
        match self.carried {
            None => Some((self.id, Position { root: u64::MAX, ..Position::default() })),
            Some((0, _)) if !self.sign.twin => Some((self.id, self.last_write.clone())),
            Some(_) => None,
        }
    }

    pub fn notice(&self, now: Time) -> Option<String> {
        let Self { id, name, sign: Sign { why, twin }, .. } = self;
        let outcome = match self.carried {
            None => "its earlier writes are safe here, and are published again once the folder allows".into(),
            Some((_, 0)) if now.since(self.left) > NOTICE => return None,
            Some((_, 0)) if *twin => {
                "all its writes are kept; run `agent doctor` to see whether its twin's are".into()
            }
            Some((_, 0)) => format!("if {name} is gone for good, run `agent machine retire {id}`"),
            Some((_, lost)) => format!(
                "the content of {lost} of its files was not in the folder; run `agent doctor --repair`"
            ),
        };
        let what = if *twin { "a twin, which is a clone or a restored backup" } else { "a copy" };
        Some(format!("this machine was {what} of {name} ({why}), so it has taken a new id; {outcome}"))
    }
}

impl Engine {
    pub(super) fn meet_twin(&mut self, sign: Sign) -> Error {
        self.twin.get_or_insert(sign).error()
    }

    /// Notices a state that has been copied to another computer or directory.
    pub(super) fn check_whereabouts(&mut self) -> Result<()> {
        let (host, inode) = whereabouts(&self.setup)?;
        let why = match () {
            () if self.state.head.counter == 0
                && self.state.open.is_none()
                && self.state.ancestors.is_empty() =>
            {
                return Ok(());
            }
            () if host != self.state.head.host => "its state comes from another computer",
            () if inode != self.state.anchor => "its state has been copied or restored",
            () => return Ok(()),
        };
        self.twin = Some(Sign { why: why.into(), twin: false });
        Ok(())
    }

    /// Takes a new id if there is any sign that it must.
    pub(super) fn leave_if_twin(&mut self) -> Result<()> {
        let Some(sign) = self.twin.clone() else { return Ok(()) };
        let ancestor = self.as_ancestor(sign)?;
        // The old journal is not replayed after this, and reads must not go backwards.
        self.checkpoint()?;
        let mut state = new_state(&self.setup, String::new(), Some(ancestor.id))?;
        let stem: String = ancestor.name.chars().take(NAME_LETTERS).collect();
        state.name = format!("{stem}-{:.4}", state.machine.id);
        state.ancestors = [&self.state.ancestors[..], &[ancestor]].concat();
        state.stamp = self.state.stamp;
        self.logs = Default::default();
        self.save_state(|old| *old = state)?;

        let me = self.me();
        self.shared = Arc::new(Shared::new(&self.setup, me));
        self.progress = self.progress.clone().for_successor(me);
        (self.twin, self.journal, self.queued, self.durability) = (None, None, None, Durability::Saved);
        (self.cache_is_behind, self.surveyed) = (true, false);
        tracing::warn!(
            "{}",
            self.state
                .ancestors
                .iter()
                .filter_map(|ancestor| ancestor.notice(self.now()))
                .next_back()
                .unwrap_or_default()
        );
        // A folder that is away delays the rest, and a later pass does it.
        let _ = self.deliver().and_then(|()| self.inherit());
        self.make_survey()
    }

    fn as_ancestor(&self, sign: Sign) -> Result<Ancestor> {
        let (id, written) = (self.me(), self.written());
        let journals = self
            .state
            .expiring
            .iter()
            .filter_map(|spare| if let Spare::Journal(day) = spare.file { Some(day) } else { None });
        let mut days = BTreeMap::new();
        if sign.twin {
            let root = self.state.root.map(|file| self.shared.own_root(file)).transpose().unwrap_or_default();
            for part in root.and_then(|root| self.shared.own_days(&root.years).ok()).unwrap_or_default() {
                let first_hash = self.shared.own_meta(&part).map(|meta| meta.first_hash(part.index));
                days.insert(part.period.first_day(), first_hash.unwrap_or_default());
            }
            days.extend(written.day.map(|day| (day, Hash::default())));
        }
        Ok(Ancestor {
            id,
            name: self.state.name.clone(),
            sign,
            left: self.now(),
            written: written.position(),
            last_write: written.last_write(),
            unacknowledged: journals.chain(written.day).min(),
            days,
            carried: None,
        })
    }

    /// Carries over the writes of each former id for which that is not done, and says whether there was any.
    pub(super) fn inherit(&mut self) -> Result<bool> {
        // What the folder lacks of a mere copy is known only once the folder has been read.
        let is_due =
            |ancestor: &Ancestor| ancestor.carried.is_none() && (ancestor.sign.twin || self.surveyed);
        let Some(at) = self.state.ancestors.iter().position(is_due) else { return Ok(false) };
        let (ancestor, me) = (self.state.ancestors[at].clone(), self.me());
        let in_folder = self.known(ancestor.id).verified.clone();
        let lacks = |origin: Origin| {
            let (day, log) = (origin.day, origin.log);
            let is_recent = ancestor.unacknowledged.is_some_and(|first| day >= first);
            ancestor.sign.twin
                || is_recent && in_folder.records(day, log) < ancestor.written.records(day, log)
        };
        self.take_old_journals(ancestor.id, &lacks)?;
        let (cached, shared) = (self.cached.clone(), self.shared.clone());
        let mut carrier = Carrier::new(&shared, self.progress.machines.keys().copied().collect());
        let is_any_lacking = ancestor.sign.twin || !in_folder.covers(&ancestor.last_write);
        if is_any_lacking {
            View::new(&cached, &shared.objects).each_live(&mut |path, cell| {
                if cell.origin.machine == ancestor.id && lacks(cell.origin) {
                    carrier.add_cell(path, cell)?;
                }
                carrier.commit_if_full(|facts| self.while_still(me)?.commit_copies(facts))
            })?;
        }
        let (carried, lost) = carrier.finish(|facts| self.while_still(me)?.commit_copies(facts))?;
        if ancestor.sign.twin {
            let retirement = Retirement { at: Position::default(), accept_loss: true, twin: true };
            self.while_still(me)?.commit(retirement.batch(ancestor.id))?;
        }
        self.save_state(|state| state.ancestors[at].carried = Some((carried, lost.len() as u64)))?;
        self.announce(false).map(|()| true)
    }

    /// Carries over the records that had to be left for want of their content, as far as that has come since.
    pub(super) fn inherit_late(&mut self) -> Result<()> {
        for at in 0..self.state.ancestors.len() {
            let Ancestor { id, carried: Some((carried, missing @ 1..)), .. } = self.state.ancestors[at]
            else {
                continue;
            };
            let (me, cached, shared) = (self.me(), self.cached.clone(), self.shared.clone());
            let machines: Vec<_> = self.progress.machines.keys().copied().collect();
            let (mut carrier, mut late) = (Carrier::new(&shared, machines.clone()), 0);
            View::new(&cached, &shared.objects).each_live(&mut |path, cell| {
                let is_left = |blob: &_| cell.origin.machine == id && !shared.objects.has_arrived(me, blob);
                match cell.kind.blob(&cell.value).filter(is_left) {
                    Some(blob)
                        if machines.iter().any(|&holder| shared.objects.has_arrived(holder, &blob)) =>
                    {
                        carrier.add_cell(path, cell)?
                    }
                    left => late += u64::from(left.is_some()),
                }
                Ok(())
            })?;
            let (more, lost) = carrier.finish(|facts| self.while_still(me)?.commit_copies(facts))?;
            let now = (carried + more, late + lost.len() as u64);
            if now != (carried, missing) {
                self.save_state(|state| state.ancestors[at].carried = Some(now))?;
                self.make_survey()?;
            }
        }
        Ok(())
    }

    /// Takes a former id's journals into the cache, which may have been lost since they were written.
    fn take_old_journals(&mut self, machine: MachineId, wanted: &dyn Fn(Origin) -> bool) -> Result<()> {
        for found in Journal::batches_of(&self.setup.clone(), machine) {
            let (log, facts) = found?;
            if wanted(log.into()) {
                self.edit(|edit| edit.merge(log.into(), &facts.iter().collect::<Vec<_>>()))?;
            }
        }
        Ok(())
    }

    /// Whether it is safe to take from a rewritten index which entries are gone. It is not while the index
    /// is a twin's, and lacks entries that this machine made that day: those first get new names.
    pub(super) fn has_no_orphans(&mut self, index: &DayIndex<FolderFile>) -> Result<bool> {
        let (machine, day) = (index.meta.machine, index.meta.day);
        let Some(ancestor) = self.parted_on(index) else { return Ok(true) };
        if ancestor.carried.is_none() {
            return Ok(false);
        }
        let (view, mut orphans) = (View::new(&self.cached, &self.shared.objects), Vec::new());
        let is_carried = |origin: Origin| origin.machine != machine && self.has_been(origin.machine);
        for row in self.cached.scan(&Space::Entry.of_birth(&machine.creator(), day, &[])) {
            let path = PathRef::decode(row?.1).map_err(bad_row)?;
            let (spot, node) = view.locate(path)?;
            let is_mine = node.content.as_ref().is_some_and(|container| is_carried(container.origin));
            if is_mine && view.shown(path, &spot, node)? == Shown::Object {
                match index.proves_gone(path.address().id()) {
                    Ok(gone) => orphans.extend(gone.then(|| path.to_path())),
                    Err(_) => return Ok(false),
                }
            }
        }
        let none = orphans.is_empty();
        self.orphans.extend(orphans);
        Ok(none)
    }

    /// The entries of a twin's rewritten day that this machine has deleted. They must not count as gone here,
    /// or their tombstones would go: a machine that has read both histories of the day trusts neither's index.
    pub(super) fn deleted_on_parting(&self, index: &DayIndex<FolderFile>) -> Result<Vec<Hash>> {
        let Some(ancestor) = self.parted_on(index) else { return Ok(Vec::new()) };
        let mut deleted = Vec::new();
        for row in self.cached.scan(&Space::Entry.of_birth(&ancestor.id.creator(), index.meta.day, &[])) {
            let path = PathRef::decode(row?.1).map_err(bad_row)?;
            let content = self.cached.node(path)?.and_then(|node| node.content);
            let is_mine = content
                .is_some_and(|cell| cell.kind == Kind::Tombstone && self.has_been(cell.origin.machine));
            deleted.extend(is_mine.then(|| path.address().id()));
        }
        Ok(deleted)
    }

    /// The former id whose index this is, if the index tells another history of its day than this machine wrote.
    fn parted_on(&self, index: &DayIndex<FolderFile>) -> Option<&Ancestor> {
        let ancestor = self.state.ancestors.iter().find(|ancestor| ancestor.id == index.meta.machine)?;
        (ancestor.first_hash(index.meta.day)? != index.first_hash()).then_some(ancestor)
    }

    /// Whether this is the machine's id, or one that it had.
    pub(super) fn has_been(&self, machine: MachineId) -> bool {
        machine == self.me() || self.state.ancestors.iter().any(|ancestor| ancestor.id == machine)
    }

    /// The entries that the last pass found to need new names.
    pub fn take_orphans(&mut self) -> Vec<NodePath> {
        std::mem::take(&mut self.orphans)
    }

    /// Does what a pass has found to be needed, and says whether another pass should follow.
    pub(super) fn settle_identity(&mut self) -> Result<bool> {
        let me = self.me();
        if self.known(me).retired.as_ref().is_some_and(|retired| retired.twin) {
            self.meet_twin(Sign::retired());
        }
        if self.twin.is_some() {
            return self.leave_if_twin().map(|()| true);
        }
        match self.present.then(|| Ok(self.inherit()? || self.disown()? || self.heed_disowned()?)) {
            Some(Err::<_, Error>(error)) if error.kind() == ErrorKind::Cache => Err(error),
            inherited => Ok(matches!(inherited, Some(Ok(true)))),
        }
    }
}
