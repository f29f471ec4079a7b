//! Removes a machine's keys from an encrypted store. Each step can be interrupted:
//!
//! 1. The recovery key signs the removal, and admits again those whom the owner has confirmed. Saving that changes this
//!    machine's data key, and ends its reading of the removed machines.
//! 2. A key file tells the others.
//! 3. This machine takes over what it had verified. If that is interrupted, its upkeep does it.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::MachineId;
use leaflog_format::encryption::KeyName;
use serde::{Deserialize, Serialize};

use super::{RecoveryKey, inherit, keyring_of_member};
use crate::error::{Error, ErrorKind, Result};
use crate::json::quote;
use crate::keyring::{Keyring, Keys};
use crate::objects::{OnProgress, UNWATCHED};
use crate::replica::MachineState;
use crate::store::{Machine, Published, Store};
use crate::succession::{TakenOver, must_be_able_to_inherit};

const NOT_ENCRYPTED: &str = "nobody can be removed; `agent machine retire` stops waiting for a machine";

/// How [`Store::remove_machine`] works.
///
/// A thief can admit further machines. So each machine that is a member only through the removed one must be named in `keep` or
/// in `also`, by its name or id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RemoveOptions {
    /// The machines that are the owner's own, and stay.
    pub keep: Vec<String>,
    /// Further machines to remove.
    pub also: Vec<String>,
    /// Goes ahead although some files of those machines have not been verified here, and gives those up.
    pub accept_loss: bool,
}

/// What [`Store::remove_machine`] did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Removed {
    /// The machines that it has shut out. Clones and former ids of a machine share its keys, and go with it.
    pub machines: Vec<Machine>,
    /// What has been copied of each, unless an heir had all of it before.
    pub taken_over: Vec<TakenOver>,
    /// Their files that were announced, and had not been verified here.
    pub given_up: Vec<String>,
    /// The names of the members that have yet to hear of it. Until they have, the removed machines can read what they write.
    pub unaware: Vec<String>,
}

/// Which keys a removal takes out of the store, and which it admits again.
struct Plan {
    removed: BTreeSet<KeyName>,
    kept: BTreeSet<KeyName>,
    /// The machines that would be cut off, and on which the owner has not decided.
    undecided: Vec<Machine>,
}

impl Plan {
    fn of(now: &Published, keys: &Keys, machine: &str, options: &RemoveOptions) -> Result<Self> {
        let key_of = |name: &str| {
            let (id, _) = now.other_machine(name)?;
            let unknown =
                || Error::new(ErrorKind::Pending, format_args!("the keys of {id} have not arrived here"));
            keys.machines().get(&id).copied().ok_or_else(unknown)
        };
        let named = std::iter::once(machine).chain(options.also.iter().map(String::as_str));
        let mut removed = named.map(key_of).collect::<Result<BTreeSet<_>>>()?;
        // This machine is kept in any case, whether or not it is named.
        let me = now.machine(now.shared.folder.me());
        if options.keep.contains(&me.name) && key_of(&me.name).is_ok_and(|key| key != keys.name()) {
            return Err(Error::refused(format_args!(
                "nothing is removed yet, because another machine has this one's name, {}; give --keep an id",
                quote(&me.name)
            )));
        }
        let kept = options.keep.iter().filter(|name| **name != me.id && **name != me.name);
        let mut kept = kept.map(|name| key_of(name)).collect::<Result<BTreeSet<_>>>()?;
        if removed.contains(&keys.name()) {
            return Err(Error::refused(
                "that machine has the same keys as this one, since one home is a copy of the other; join with a new home, and \
                 remove it there",
            ));
        }
        let roster = keys.roster();
        let all_removed = &removed | &roster.removed();
        if !kept.is_disjoint(&all_removed) {
            return Err(Error::refused(
                "a machine cannot be kept if it has the same keys as one that is removed",
            ));
        }
        if !roster.members_if(&all_removed, &kept).contains(&keys.name()) {
            kept.insert(keys.name());
        }
        let cut_off = &(roster.members() - &roster.members_if(&all_removed, &kept)) - &removed;
        // A thief can retire or forget any machine, so that is no reason not to ask. One machine stands for each key, if possible one in use.
        let mut undecided = BTreeMap::new();
        for (&id, key) in keys.machines().iter().filter(|(_, key)| cut_off.contains(key)) {
            if now.survey.machines.contains_key(&id)
                && !(undecided.contains_key(key) && now.departed().contains(&id))
            {
                undecided.insert(*key, now.machine(id));
            }
        }
        let undecided = undecided.into_values().collect();
        // A key of which no machine has been seen is only cut off. If it is the owner's, a new approval brings it back.
        let seen = keys.machines().iter().filter(|(id, _)| now.survey.machines.contains_key(id));
        removed.extend(seen.map(|(_, &key)| key).filter(|key| cut_off.contains(key)));
        Ok(Self { removed, kept, undecided })
    }

    /// The machines that have any of the removed keys, and have ever written.
    fn machines(&self, now: &Published, keys: &Keys) -> Vec<MachineId> {
        let machines = keys.machines().iter().filter(|(_, key)| self.removed.contains(key));
        machines.map(|(&id, _)| id).filter(|id| now.survey.machines.contains_key(id)).collect()
    }

    fn must_be_decided(&self) -> Result<()> {
        if self.undecided.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = self.undecided.iter().map(|it| format!("{} ({})", it.name, it.id)).collect();
        Err(Error::refused(format_args!(
            "nothing is removed yet, because that machine admitted {}; name each with --keep if it is yours, or else with --also",
            names.join(", ")
        )))
    }
}

/// The files of `machines` that are not verified. They would never be read after the removal, so it fails unless that loss is
/// accepted.
fn unverified_files(now: &Published, machines: &[MachineId], accept_loss: bool) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for &id in machines {
        let known = &now.survey.machines[&id];
        let findings = now.shared.findings.of(id);
        if known.is_shut_out || known.state_with(&findings) == MachineState::Complete {
            continue;
        }
        if !accept_loss {
            return Err(Error::new(
                ErrorKind::Pending,
                format_args!(
                    "nothing is removed yet, because not all files of {} are here, and `agent status` says which; if they will \
                     not come at once, repeat this with --accept-loss",
                    now.name_of(id)
                ),
            ));
        }
        files.extend(known.problems_with(findings).iter().map(ToString::to_string));
    }
    Ok(files)
}

/// The keyring, if this machine may remove another. One that is crowded out may, since only a removal makes room for it.
fn keyring_of_remover(now: &Published) -> Result<&Keyring> {
    let folder = &now.shared.folder;
    let can_inherit_afterwards = folder.is_present() && !now.shared.settings.files_on_demand;
    if let Some(keyring) =
        folder.keyring().filter(|keyring| can_inherit_afterwards && keyring.keys().is_crowded_out())
    {
        return Ok(keyring);
    }
    let keyring = keyring_of_member(now, NOT_ENCRYPTED)?;
    must_be_able_to_inherit(now).map(|()| keyring)
}

impl Store {
    /// Shuts a machine out of an encrypted store for good, changes keys, and [takes over](Self::take_over) all that has been
    /// verified of it here. The machine is given by its name or id. It is safe to repeat.
    ///
    /// The machine can still read what was written before, and what each member writes until that has heard of the removal.
    ///
    /// # Errors
    ///
    /// [`Refused`](ErrorKind::Refused) for another store's key, and if the `options` do not decide on each machine that it has
    /// admitted. [`Pending`](ErrorKind::Pending) if some of its files are not here, unless that loss is accepted.
    pub fn remove_machine(
        &self,
        machine: &str,
        key: &RecoveryKey,
        options: &RemoveOptions,
    ) -> Result<Removed> {
        self.remove_machine_watched(machine, key, options, UNWATCHED)
    }

    /// The machines on which `options` would have to decide. It fails wherever the removal would, except for its key.
    pub(crate) fn undecided_by(&self, machine: &str, options: &RemoveOptions) -> Result<Vec<Machine>> {
        self.catch_up()?;
        let now = self.published();
        let keys = keyring_of_remover(&now)?.keys();
        let plan = Plan::of(&now, &keys, machine, options)?;
        unverified_files(&now, &plan.machines(&now, &keys), options.accept_loss)?;
        Ok(plan.undecided)
    }

    pub(crate) fn remove_machine_watched(
        &self,
        machine: &str,
        key: &RecoveryKey,
        options: &RemoveOptions,
        progress: OnProgress,
    ) -> Result<Removed> {
        self.catch_up()?;
        let now = self.published();
        let keyring = keyring_of_remover(&now)?;
        key.must_belong_to(self)?;
        let keys = keyring.keys();
        let plan = Plan::of(&now, &keys, machine, options)?;
        plan.must_be_decided()?;
        let machines = plan.machines(&now, &keys);
        let given_up = unverified_files(&now, &machines, options.accept_loss)?;

        // The receipts in this head tell the others that they need not copy what this machine is about to.
        if !keys.is_crowded_out() {
            self.with_engine(|engine| engine.announce_all())?;
        }
        let me = self.shared().folder.me();
        keyring.change(|keys| {
            let newly_removed = &plan.removed - &keys.roster().removed();
            keys.remove(&key.0, &newly_removed, &plan.kept, me);
            if keys.has_too_many_members() {
                return Err(Error::refused(
                    "nothing is removed, because too many members would be left to be told; also remove the machine that \
                     admitted them",
                ));
            }
            Ok(())
        })?;
        let unfinished =
            |error: Error| error.within("the machine is removed, but `agent sync` has yet to finish that");
        self.catch_up().and_then(|_| self.flush()).map_err(unfinished)?;
        let mut taken_over = Vec::new();
        for &id in &machines {
            // A machine that was known only from another's word drops out once that other has been taken over.
            self.catch_up().map_err(unfinished)?;
            if inherit::lacks_heir(&self.published(), id) {
                taken_over.push(inherit::take_over(self, id, progress).map_err(unfinished)?);
            }
        }
        let now = self.published();
        Ok(Removed {
            machines: machines.into_iter().map(|id| now.machine(id)).collect(),
            taken_over,
            given_up,
            unaware: super::status::unaware_of_removal(&now, &keyring.keys()),
        })
    }
}
