//! Finishing the life of a machine: taking it over, forgetting its files, and the duties that follow for every machine.
//!
//! The records, and what readers conclude from them, are in `identity/estate.rs` and `identity/lists.rs`.

mod copies;
mod forget;
mod lists;
mod stragglers;
mod take_over;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use leaflog_format::{Hash, MachineId};
use serde::{Deserialize, Serialize};

pub(crate) use self::copies::count_garbage;
pub use self::forget::Forgotten;
pub(crate) use self::take_over::must_be_able_to_inherit;
pub use self::take_over::{TakeOverOptions, TakenOver};
use crate::cached::keys::Space;
use crate::error::{ErrorKind, Result};
use crate::replica::Known;
use crate::store::{Feature, Published, Status, Store};

/// Does a machine's duties to those that have been taken over, as part of the store's upkeep.
pub(crate) struct Heirs;

impl Feature for Heirs {
    fn before_announcing(&self, store: &Store) -> Result<()> {
        do_duties_or_note(store);
        Ok(())
    }

    fn maintain(&self, store: &Store) -> Result<Duration> {
        if settled(&store.published()).is_empty()
            || !store.with_engine(|engine| Ok(engine.take_duty_turn()))?
        {
            return Ok(Duration::MAX);
        }
        do_duties_or_note(store);
        // What it has written has to be announced.
        store.with_engine_then_merge(|engine| engine.maintain())
    }

    fn add_to_status(&self, now: &Published, status: &mut Status) -> Result<()> {
        for (id, _) in now.cached.leftovers()?.into_iter().filter(|(_, has_any)| *has_any) {
            // Later writes have a warning of their own.
            if now.survey.machines.get(&id).is_some_and(Known::is_wholly_forgotten) {
                status.warnings.push(format!(
                    "files of {} have arrived since it was forgotten; to delete them, run `agent machine take-over {id} \
                     --accept-loss` and then `agent machine forget {id}`",
                    now.name_of(id)
                ));
            }
        }
        Ok(())
    }
}

/// For which state of things each duty was last done. It is noted in the cache, so a new cache does them all again.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Done {
    stragglers: Hash,
    lists: Hash,
}

impl Done {
    /// What there is to do in this state.
    fn wanted(now: &Published) -> Result<Self> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&now.shared.folder.me().0);
        for machine in settled(now) {
            let known = &now.survey.machines[&machine];
            // A file that could not be copied for want of its bytes is tried again when they have come.
            let late_bytes = now.cached.awaiting_bytes(Some(machine)).count();
            let state = (
                machine,
                known.late_readings,
                late_bytes,
                &known.estate.successions,
                &known.estate.forgotten,
            );
            hasher.update(&serde_json::to_vec(&state).expect("plain data is always JSON"));
        }
        for (machine, _) in
            now.survey.machines.iter().filter(|(_, known)| stragglers::may_have_lost_records(known))
        {
            hasher.update(&machine.0);
        }
        let stragglers = hasher.finalize().into();
        // A new root of this machine may have dropped containers.
        hasher
            .update(&now.written.sealed.root.to_be_bytes())
            .update(&now.cached.changes_of_lists()?.to_be_bytes());
        Ok(Self { stragglers, lists: hasher.finalize().into() })
    }
}

/// The machines of whose data this one has all that it will get from an heir.
fn settled(now: &Published) -> BTreeSet<MachineId> {
    now.survey.machines.iter().filter(|(_, known)| known.estate.is_settled()).map(|(&id, _)| id).collect()
}

/// The machines whose heir this one is, directly or not, and under any of its ids.
fn inherited_here(now: &Published) -> BTreeSet<MachineId> {
    now.survey.inherited_by(now.survey.former_ids.iter().copied().chain([now.shared.folder.me()]))
}

/// A failure is only a setback, and files that are on their way are not even that.
fn do_duties_or_note(store: &Store) {
    let now = store.published();
    if settled(&now).is_empty() || !now.survey.surveyed || now.shared.folder.is_guest() {
        return;
    }
    let outcome = match do_duties(store, &now) {
        Err(error) if error.kind() == ErrorKind::Cache => store.rebuilt(&now).map(drop),
        Err(error) if error.kind() == ErrorKind::Pending => return,
        outcome => outcome,
    };
    store.note_attempt("look after the machines that have been taken over", outcome);
}

/// What only this machine still has of the others is saved before any of their files is deleted.
fn do_duties(store: &Store, now: &Arc<Published>) -> Result<()> {
    let key = Space::Duties.key(&[]);
    let done: Done = now.cached.json(&key)?.unwrap_or_default();
    let mut wanted = Done::wanted(now)?;
    // This does not wait for other machines' records. The receipt that lets the heir forget does not either.
    if done.stragglers != wanted.stragglers {
        stragglers::save(store, now)?;
    }
    if !now.survey.has_whole_tree {
        wanted.lists = done.lists;
    } else if done.lists != wanted.lists {
        lists::bring_up_to_date(store, now)?;
    }
    if done != wanted {
        note_in_cache(store, now, &key, &wanted)?;
    }
    if !now.is_complete() {
        return Ok(());
    }
    let deleted = forget::delete_what_has_come_back(now).and_then(|leftovers| {
        remove_own_journals(store, now)?;
        if leftovers == now.cached.leftovers()? {
            Ok(())
        } else {
            note_in_cache(store, now, &Space::Leftovers.key(&[]), &leftovers)
        }
    });
    now.shared.setbacks.note_tidying("delete the files of a machine that has been forgotten", deleted)
}

/// The state has the journals of this machine's former ids. Once such an id has been forgotten, they go too.
fn remove_own_journals(store: &Store, now: &Published) -> Result<()> {
    let is_forgotten = |id: &&MachineId| now.survey.machines.get(id).is_some_and(Known::is_wholly_forgotten);
    let mut forgotten = now.survey.former_ids.iter().filter(is_forgotten);
    forgotten.try_for_each(|&id| store.with_engine(|engine| engine.remove_private_files_of(id)))
}

/// Writes a row of the cache, unless that has been rebuilt since `now`.
fn note_in_cache(store: &Store, now: &Published, key: &[u8], value: &impl Serialize) -> Result<()> {
    store.with_engine(|engine| {
        if engine.rebuilds() != now.survey.rebuilds {
            return Ok(());
        }
        engine.edit_cache(|edit| {
            edit.set_json(key, value);
            Ok(())
        })
    })
}
