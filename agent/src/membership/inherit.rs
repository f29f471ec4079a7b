//! Once a machine is shut out, nothing more is read of it. So what a member had verified lasts only if somebody copies it, and
//! this decides when a member has to do that itself.

use std::time::Duration;

use leaflog_format::{MachineId, Position};

use crate::error::Result;
use crate::objects::{OnProgress, UNWATCHED};
use crate::store::{Published, Store};
use crate::succession::{TakeOverOptions, TakenOver, must_be_able_to_inherit};

/// A member waits so long for the copies of the machine that made the removal, if that had verified all that it has.
const PATIENCE: Duration = Duration::from_secs(86_400);

/// Whether a machine is shut out, and has no heir that has copied all that this one has verified of it.
pub(super) fn lacks_heir(now: &Published, machine: MachineId) -> bool {
    let Some(known) = now.survey.machines.get(&machine).filter(|known| known.is_shut_out) else {
        return false;
    };
    let estate = &known.estate;
    let is_own = |heir: &MachineId| *heir == now.shared.folder.me() || now.survey.former_ids.contains(heir);
    // Files that have been deleted or that twins have mixed can give a further heir nothing.
    let has_no_more_to_give = estate.forgotten.is_some() || known.is_left_by_twins();
    let is_copied = estate.copied.covers(&known.seen()) || has_no_more_to_give && estate.holds(&known.seen());
    // A machine that was taken over earlier may have written on since.
    let is_copied_here = estate.successions.iter().any(|(heir, succession)| {
        is_own(heir) && (has_no_more_to_give || succession.at.covers(&known.seen()))
    });
    !(estate.is_settled() && is_copied || is_copied_here)
}

/// The machines that this one has to take over now.
pub(super) fn due(now: &Published) -> Vec<MachineId> {
    let is_due = |&machine: &MachineId| lacks_heir(now, machine) && must_act(now, machine);
    let machines: Vec<_> = now.survey.machines.keys().copied().filter(is_due).collect();
    if machines.is_empty() || !now.survey.surveyed || must_be_able_to_inherit(now).is_err() {
        Vec::new()
    } else {
        machines
    }
}

/// Whether this machine has verified something that no other, on which the removal was made, is about to copy.
fn must_act(now: &Published, machine: MachineId) -> bool {
    let folder = &now.shared.folder;
    let Some(keys) = folder.keyring().map(|keyring| keyring.keys()) else { return false };
    let Some(&key) = keys.machines().get(&machine) else { return false };
    let known = &now.survey.machines[&machine];
    let seen = known.seen();
    let removers: Vec<_> = keys.roster().heirs_of(key).collect();
    let is_about_to_copy = |remover: &MachineId| {
        let is_recent =
            keys.removed_since(key).is_some_and(|at| now.shared.host.clock.now().since(at) < PATIENCE);
        let has_finished = known.estate.is_settled() && known.estate.successions.contains_key(remover);
        let has_all = || {
            folder
                .head(*remover)
                .is_ok_and(|head| head.verified.get(&machine).is_some_and(|it| it.covers(&seen)))
        };
        is_recent && !has_finished && !known.forked && has_all()
    };
    let is_own = |remover: &MachineId| *remover == folder.me() || now.survey.former_ids.contains(remover);
    seen != Position::default() && (removers.iter().any(is_own) || !removers.iter().any(is_about_to_copy))
}

pub(super) fn take_over(store: &Store, machine: MachineId, progress: OnProgress) -> Result<TakenOver> {
    let options = TakeOverOptions { accept_loss: true, ..TakeOverOptions::default() };
    store.take_over_watched(&machine.to_string(), &options, progress)
}

/// A failure is only a setback, and the next upkeep tries again.
pub(super) fn take_over_what_is_due(store: &Store) {
    let machines = due(&store.published());
    // A take-over needs both locks, and this thread may be the one that holds them.
    if machines.is_empty() || store.is_sealing() || store.try_to_hold_compaction().is_none() {
        return;
    }
    for machine in machines {
        let done = store
            .note_attempt("take over a machine that has been removed", take_over(store, machine, UNWATCHED));
        for lost in done.iter().flat_map(|done| &done.lost) {
            tracing::warn!("of the removed machine {machine}, this could not be copied: {lost}");
        }
    }
}
