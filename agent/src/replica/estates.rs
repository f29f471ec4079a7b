//! Follows the machines that have been taken over: which successions this reader holds, and which entries the lists make gone.

use std::collections::BTreeSet;

use leaflog_format::{MachineId, Position};
use serde::{Deserialize, Serialize};

use super::Replica;
use crate::error::Result;
use crate::identity::lists::{self, BirthDay, List};
use crate::identity::{Estate, OwnIds, Retirement};
use crate::tree::View;

/// All that decides which lists count. They are applied again when any of it changes.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ListsInEffect {
    changes: u64,
    writers: BTreeSet<MachineId>,
    creators: BTreeSet<MachineId>,
}

impl Replica {
    /// Brings each machine's retirement and estate up to date with the cache.
    pub(super) fn sum_up_departures(&mut self) -> Result<()> {
        let view = View::new(&self.cached, &self.shared.objects);
        let machines = &mut self.progress.machines;
        let mut estates = Estate::all(&view)?;
        self.relied_on = if estates.is_empty() { Vec::new() } else { Vec::from_iter(lists::writers(&view)?) };
        for (&machine, estate) in &estates {
            machines.entry(machine).or_default();
            self.relied_on.extend(estate.successions.iter().map(|(&heir, it)| (heir, it.copies.clone())));
        }
        for (&machine, known) in machines.iter_mut() {
            known.is_shut_out = self.shared.folder.is_shut_out(machine);
            known.retired = Retirement::of(&view, machine)?;
            if let Some(estate) = estates.get(&machine) {
                known.retired = Some(Retirement::by_take_over(known.retired.take(), &estate.covered()));
            }
        }
        // A machine that has been taken over itself goes on reading its own files, until it has a new id.
        let own = estates.remove_entry(&self.progress.me);
        Estate::weigh_all(
            &mut estates,
            |id| machines.get(&id).map(|known| known.verified.clone()).unwrap_or_default(),
            |id, estate| {
                machines.get(&id).is_some_and(|known| {
                    known.has_accepted_loss() || estate.is_some_and(|estate| estate.excuses(&known.announced))
                })
            },
        );
        estates.extend(own);
        for (machine, known) in machines {
            known.estate = estates.remove(machine).unwrap_or_default();
            known.verified.include(&known.estate.copied);
        }
        Ok(())
    }

    /// Whether the last pass took account of all that the successions and lists rest on. One that has just arrived may
    /// name a position of its writer that no head has announced yet.
    pub fn has_heeded_successions(&self) -> bool {
        self.relied_on.iter().all(|relied_on| relied_on.0 == self.me() || self.heeded.contains(relied_on))
    }

    /// The writers of lists whose lists count here.
    pub fn believed_list_writers(&self) -> Result<BTreeSet<MachineId>> {
        let is_believed = |(writer, after): &(MachineId, Position)| {
            let known = self.progress.machines.get(writer);
            known.is_some_and(|known| known.verified.covers(after) || known.is_given_up())
        };
        Ok(lists::writers(&self.view())?.into_iter().filter(is_believed).map(|(writer, _)| writer).collect())
    }

    /// Applies the lists, if anything has changed that bears on them.
    pub fn apply_lists(&mut self, ids: OwnIds) -> Result<()> {
        // Until this machine has carried its own entries over, it does not let others' word remove them.
        let is_ready = |id| id != ids.me && ids.former(id).is_none_or(|former| former.is_carried_over());
        let taken_over = self.progress.machines.iter().filter(|(_, known)| known.estate.is_taken_over());
        let creators: BTreeSet<_> = taken_over.map(|(&id, _)| id).filter(|&id| is_ready(id)).collect();
        if creators.is_empty() {
            return Ok(());
        }
        let changes = self.cached.changes_of_lists()?;
        let in_effect = ListsInEffect { changes, writers: self.believed_list_writers()?, creators };
        if in_effect == self.progress.applied_lists {
            return Ok(());
        }
        let cached = self.cached.clone();
        let shared = self.shared.clone();
        let view = View::new(&cached, &shared.objects);
        for &writer in &in_effect.writers {
            for day in
                lists::days(&view, writer)?.into_iter().filter(|(id, _)| in_effect.creators.contains(id))
            {
                if let Some(list) = List::read(&view, writer, day)? {
                    self.apply_list(list, day, ids)?;
                }
            }
        }
        self.progress.applied_lists = in_effect;
        self.has_unsaved_changes = true;
        Ok(())
    }

    fn apply_list(
        &mut self,
        List { about, entries }: List,
        (creator, day): BirthDay,
        ids: OwnIds,
    ) -> Result<()> {
        let before = self.cached.taken_day(creator, day)?;
        let own_history = ids.former(creator).and_then(|former| former.first_hash(day));
        if !about.agrees_with(&before, &self.known(creator).read_while_open(day))
            || own_history.is_some_and(|own| own != about.first_hash)
        {
            return Ok(());
        }
        let so_far = self.cached.survivors(creator, day)?;
        let survivors = so_far.as_ref().map_or_else(|| entries.clone(), |so_far| so_far & &entries);
        let mut taken = before.clone();
        taken.first_hash = about.first_hash;
        taken.survivors_revision = taken.survivors_revision.max(about.revision).max(1);
        if taken.first_ends() != about.first_ends {
            taken.stated_ends = about.first_ends;
        }
        if taken != before {
            self.set_taken_day(creator, day, &taken)?;
        }
        if so_far.as_ref() == Some(&survivors) {
            return Ok(());
        }
        self.edit(|edit| edit.set_survivors(creator, day, survivors.into_iter().map(Ok)))
    }
}
