//! Writes this machine's [lists](crate::identity::lists).
//!
//! An heir keeps a list of each birth day of the machines that it has inherited, and drops an entry from it once compaction
//! has dropped the entry's container. Any other machine writes a list only if it knows of a gone entry that no list omits, as
//! when it alone has read a later index.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leaflog_format::{Day, Kind, MachineId, PathRef, Position};

use super::{inherited_here, settled};
use crate::batch::Batch;
use crate::cached::bad_row;
use crate::cached::keys::Space;
use crate::error::Result;
use crate::identity::lists::{self, BirthDay, List};
use crate::store::{Published, Store};
use crate::tree::Fate;
use crate::uncached::Archive;

/// A batch of lists is committed once it has so many parts.
const PARTS_IN_A_BATCH: usize = 256;

/// Writes the lists that are due.
pub(super) fn bring_up_to_date(store: &Store, now: &Arc<Published>) -> Result<()> {
    let creators = settled(now);
    let last_day =
        |id: MachineId| (id, now.survey.machines[&id].estate.held.as_ref().and_then(|held| held.sealed));
    let inherited = creators.intersection(&inherited_here(now)).copied().map(last_day).collect();
    Lister::new(now, inherited, creators).write_all(store)
}

/// Writes the lists that this machine needs as the heir of `machine`: of that one's days that are sealed `at`
/// the position taken over, and all that it had written itself.
pub(super) fn write_as_heir(
    store: &Store,
    now: &Arc<Published>,
    machine: MachineId,
    at: &Position,
) -> Result<()> {
    let mut creators = BTreeSet::from_iter(lists::creators(&now.view(), machine)?);
    creators.insert(machine);
    creators.remove(&now.shared.folder.me());
    let mut lister = Lister::new(now, BTreeMap::from([(machine, at.sealed)]), creators);
    lister.left_out.insert(machine);
    lister.predecessor = Some(machine);
    lister.write_all(store)
}

struct Lister<'a> {
    now: &'a Arc<Published>,
    /// The machines whose days are looked at.
    creators: BTreeSet<MachineId>,
    /// Those of them whose heir this machine is, each with the last sealed day that has been taken over. It keeps lists up to
    /// that day, even if others do too. The containers of later days have not all been copied.
    inherited: BTreeMap<MachineId, Option<Day>>,
    /// The machines in whose logs a container does not count, since nobody will read or compact those.
    left_out: BTreeSet<MachineId>,
    /// The machine that is being taken over. Its lists are repeated, even those that the cache has not applied.
    predecessor: Option<MachineId>,
    archive: Option<Arc<Archive>>,
}

impl<'a> Lister<'a> {
    fn new(
        now: &'a Arc<Published>,
        inherited: BTreeMap<MachineId, Option<Day>>,
        creators: BTreeSet<MachineId>,
    ) -> Self {
        Self { now, creators, inherited, left_out: settled(now), predecessor: None, archive: None }
    }

    fn write_all(&mut self, store: &Store) -> Result<()> {
        let now = self.now;
        let me = now.shared.folder.me();
        let commit = |mut batch: Batch| {
            if batch.ops.is_empty() {
                return Ok(());
            }
            batch.push(lists::rest_on(me, &now.written.sealed));
            store.commit(batch).map(drop)
        };
        let mut batch = Batch::verbatim();
        for (day, writers) in self.days()? {
            if let Some(list) = self.due_list(day, &writers)? {
                batch.ops.extend(list.writes(me, day));
            }
            if batch.ops.len() >= PARTS_IN_A_BATCH {
                commit(std::mem::replace(&mut batch, Batch::verbatim()))?;
            }
        }
        commit(batch)
    }

    /// Each day that has been read or listed, with the machines that have listed it.
    fn days(&self) -> Result<BTreeMap<BirthDay, Vec<MachineId>>> {
        let view = self.now.view();
        let mut days = BTreeMap::<_, Vec<_>>::new();
        for &creator in &self.creators {
            for row in self.now.cached.days_of(creator) {
                days.entry((creator, row?.0)).or_default();
            }
        }
        for writer in lists::writers(&view)?.into_keys() {
            for day in lists::days(&view, writer)?.into_iter().filter(|(id, _)| self.creators.contains(id)) {
                days.entry(day).or_default().push(writer);
            }
        }
        Ok(days)
    }

    /// The list that this machine has to write of one day, if any.
    fn due_list(&mut self, day: BirthDay, writers: &[MachineId]) -> Result<Option<List>> {
        let view = self.now.view();
        let me = self.now.shared.folder.me();
        let mut published = BTreeMap::new();
        for &writer in writers {
            published.extend(List::read(&view, writer, day)?.map(|list| (writer, list)));
        }
        let is_inherited = self.inherited.get(&day.0).is_some_and(|&last| Some(day.1) <= last);
        let own = published.get(&me);
        let in_cache = self.list_by_cache(day, is_inherited)?;
        // A list that exists keeps its number of parts.
        let own_history =
            own.filter(|own| in_cache.as_ref().is_none_or(|it| it.about.first_hash == own.about.first_hash));
        let of_predecessor = self.predecessor.and_then(|writer| published.get(&writer));
        let Some(first) = own_history.or(in_cache.as_ref()).or(of_predecessor) else { return Ok(None) };
        let mut list = in_cache.iter().chain(published.values()).fold(first.clone(), List::narrowed_by);
        if is_inherited {
            self.drop_entries_without_container(&mut list, day)?;
        }
        if is_inherited || of_predecessor.is_some() {
            return Ok(Some(list).filter(|list| Some(list) != own));
        }
        let same_history = published.values().filter(|other| other.about.first_hash == list.about.first_hash);
        let said = same_history.cloned().reduce(|said, other| said.narrowed_by(&other));
        let is_news =
            said.is_none_or(|said| said.entries != list.entries || said.about.revision < list.about.revision);
        Ok(is_news.then_some(list))
    }

    /// What the cache can say of a day. Only an heir lists a day whose index has never been rewritten.
    fn list_by_cache(&self, (creator, day): BirthDay, is_inherited: bool) -> Result<Option<List>> {
        let cached = &self.now.cached;
        let taken = cached.taken_day(creator, day)?;
        if taken.forked {
            return Ok(None);
        }
        // The cache knows each entry of a day that it has read whole. An index also names those that others had made.
        let born = taken.index.map(|_| cached.ids_born(Space::Entry, creator, day)).transpose()?;
        let survivors = cached.survivors(creator, day)?.filter(|_| taken.survivors_revision > 0);
        let has_one_history = self
            .now
            .survey
            .machines
            .get(&creator)
            .is_some_and(|known| !known.forked && !known.is_left_by_twins());
        let entries = match (survivors, born) {
            (Some(survivors), Some(born)) if is_inherited => &survivors & &born,
            (Some(survivors), _) => survivors,
            (None, Some(born)) if is_inherited && has_one_history && !born.is_empty() => born,
            (None, _) => return Ok(None),
        };
        Ok(Some(List::new(&taken, entries)))
    }

    /// Drops the dead entries whose containers no log holds any more. The others are still part of history.
    fn drop_entries_without_container(&mut self, list: &mut List, (creator, day): BirthDay) -> Result<()> {
        let now = self.now;
        let view = now.view();
        for id in list.entries.clone() {
            let Some(path) = now.cached.get(&Space::Entry.of_birth(&creator.creator(), day, &id.0))? else {
                continue;
            };
            let entry = PathRef::decode(path).map_err(bad_row)?;
            if view.locate(entry)?.0.fate == Fate::Dead && !self.may_have_container(entry)? {
                list.entries.remove(&id);
            }
        }
        Ok(())
    }

    fn may_have_container(&mut self, entry: PathRef) -> Result<bool> {
        // While records are missing, so may a container be.
        if !self.now.survey.has_whole_tree {
            return Ok(true);
        }
        let archive = match &self.archive {
            Some(archive) => archive,
            None => self.archive.insert(Archive::behind_without(self.now, &self.left_out)?),
        };
        let records = archive.logged(entry, Kind::Entry)?;
        archive.check_has_present()?;
        Ok(records.iter().any(|record| record.cell.kind == Kind::Entry))
    }
}
