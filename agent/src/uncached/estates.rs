//! What an archive makes of machines that have been taken over. It follows `replica/estates.rs`.
//!
//! A read without the cache may come before any pass, so it finds the successions and the lists in the folder itself.

use std::collections::HashMap;
use std::sync::Arc;

use leaflog_format::{EntryName, MachineId, PathRef, Position};
use parking_lot::Mutex;

use super::Archive;
use crate::error::Result;
use crate::identity::lists::{self, BirthDay, List};
use crate::identity::{Estate, Retirement};
use crate::tree::{Source, View};

/// The lists that have been looked up.
#[derive(Default)]
pub(super) struct KnownLists {
    /// Each machine that has lists, with each machine of whose days they are.
    writers_and_creators: Mutex<Option<Vec<(MachineId, MachineId)>>>,
    /// What all lists of one birth day say together.
    by_day: Mutex<HashMap<BirthDay, Option<Arc<List>>>>,
}

impl Archive {
    /// Whether a machine's missing files no longer count, because they have been given up or an heir has copied them.
    pub(super) fn is_given_up(self: &Arc<Self>, machine: MachineId) -> bool {
        let tree = self.tree(None);
        let view = View::new(&tree, &self.shared.objects);
        let has_accepted_loss = |id: MachineId| matches!(Retirement::of(&view, id), Ok(Some(how)) if how.gives_up(&self.announced(id)));
        if has_accepted_loss(machine) {
            return true;
        }
        // What cannot be read excuses nothing.
        let mut estates = Estate::all(&view).unwrap_or_default();
        // Whether an heir's sealed days are whole is asked of the heir itself.
        let held = |id| self.machines.get(&id).map(|machine| machine.held.clone()).unwrap_or_default();
        Estate::weigh_all(&mut estates, held, |id, estate| {
            has_accepted_loss(id) || estate.is_some_and(|estate| estate.excuses(&self.announced(id)))
        });
        estates.get(&machine).is_some_and(|estate| estate.excuses(&self.announced(machine)))
    }

    fn announced(&self, machine: MachineId) -> Position {
        self.machines.get(&machine).map(|machine| machine.announced.clone()).unwrap_or_default()
    }

    /// Whether some machine has been taken over at present, and no record is merely late.
    pub fn has_heirs_and_whole_tree(&self) -> bool {
        self.present.as_ref().is_some_and(|now| {
            now.survey.has_whole_tree
                && now.survey.machines.values().any(|known| known.estate.is_taken_over())
        })
    }

    /// Whether a list of the entry's birth day omits it.
    pub(super) fn is_unlisted(self: &Arc<Self>, entry: PathRef, name: EntryName) -> Result<bool> {
        if let Some(now) = &self.present {
            let mut creators = now.survey.machines.iter().filter(|(id, _)| id.creator() == name.creator());
            return Ok(
                creators.any(|(_, known)| known.estate.is_taken_over()) && now.cached.is_gone(entry, name)?
            );
        }
        let list = self.list_of(name)?;
        Ok(list.is_some_and(|list| !list.entries.contains(&entry.address().id())))
    }

    fn list_of(self: &Arc<Self>, name: EntryName) -> Result<Option<Arc<List>>> {
        let tree = self.tree(None);
        let view = View::new(&tree, &self.shared.objects);
        let mut pairs = self.lists.writers_and_creators.lock();
        let pairs = match &mut *pairs {
            Some(pairs) => pairs,
            unknown => unknown.insert(writers_and_creators(&view)?),
        };
        let of_creator = || pairs.iter().filter(|(_, creator)| creator.creator() == name.creator());
        let Some(&(_, creator)) = of_creator().next() else { return Ok(None) };
        let day = (creator, name.born());
        if let Some(list) = self.lists.by_day.lock().get(&day) {
            return Ok(list.clone());
        }
        let all = of_creator().filter_map(|&(writer, _)| List::read(&view, writer, day).transpose());
        let all = all.collect::<Result<Vec<_>>>()?;
        let list = all.into_iter().reduce(|list, other| list.narrowed_by(&other)).map(Arc::new);
        self.lists.by_day.lock().insert(day, list.clone());
        Ok(list)
    }
}

fn writers_and_creators(view: &View) -> Result<Vec<(MachineId, MachineId)>> {
    let mut pairs = Vec::new();
    for writer in lists::writers(view)?.into_keys() {
        pairs.extend(lists::creators(view, writer)?.into_iter().map(|creator| (writer, creator)));
    }
    if !pairs.is_empty() {
        let estates = Estate::all(view)?;
        pairs.retain(|(_, creator)| estates.contains_key(creator));
    }
    Ok(pairs)
}
