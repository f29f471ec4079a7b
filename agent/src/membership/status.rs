//! What the status says of an encrypted store. It does not touch the folder.

use std::collections::BTreeSet;

use leaflog_format::MachineId;
use leaflog_format::encryption::{Standing, names};

use crate::folder::Outsiders;
use crate::keyring::Keys;
use crate::replica::Known;
use crate::store::{Encryption, Membership, Published, Status};

pub(super) fn add(now: &Published, status: &mut Status) {
    let folder = &now.shared.folder;
    let Some(keys) = folder.keyring().map(|keyring| keyring.keys()) else { return };
    let outsiders = folder.outsiders();
    let membership = match keys.standing() {
        Standing::Member => Membership::Member,
        Standing::Stranger | Standing::CutOff => Membership::AwaitingApproval,
        Standing::Removed => Membership::Removed,
    };
    let in_use =
        |id| !now.departed().contains(id) || now.survey.machines.get(id).is_some_and(|it| it.is_shut_out);
    let cut_off = keys.machines().iter().filter(|(id, key)| {
        **key != keys.name() && keys.roster().standing(**key) == Standing::CutOff && in_use(id)
    });
    let waiting = outsiders.applicants.keys().chain(cut_off.map(|(id, _)| id));
    status.encryption = Some(Encryption {
        directory: folder.store_dir().display().to_string(),
        membership,
        store_code: keys.is_member().then(|| keys.store_code().to_string()),
        machine_code: (membership == Membership::AwaitingApproval).then(|| keys.machine_code().to_string()),
        awaiting_approval: waiting.map(ToString::to_string).collect(),
        unaware_of_removal: unaware_of_removal(now, &keys),
    });
    if folder.is_guest() {
        return;
    }
    status.warnings.extend(warnings_of_outsiders(&keys, &outsiders));
    if keys.has_too_many_members() {
        status.warnings.push(format!(
            "the store has {} members, which is too many to pass keys to; remove the machine that admitted them",
            keys.roster().members().len()
        ));
    }
    for (&id, known) in now.survey.machines.iter().filter(|(_, known)| known.is_shut_out) {
        if !known.is_given_up() && !known.has_all_records() {
            status.warnings.push(format!(
                "{} is no longer a member, and no copy of its data has arrived; if none will, run `agent machine take-over \
                 {id} --accept-loss`",
                now.name_of(id)
            ));
        }
        if known.estate.successions.get(&now.shared.folder.me()).is_some_and(|own| !own.whole)
            && known.estate.forgotten.is_none()
        {
            status.warnings.push(format!(
                "some files of {} were missing or had changed when it was taken over here, so part of its history or of its \
                 stored files may be lost; `agent doctor` names any file that cannot be read, and `agent machine forget {id}` \
                 ends this warning",
                now.name_of(id)
            ));
        }
    }
}

/// The names of the other members whose key files do not name every removal.
///
/// A thief can retire a machine that is in use. So one that is retired counts too, unless a member has forgotten it, or its keys
/// live on in a machine that is not retired.
pub(super) fn unaware_of_removal(now: &Published, keys: &Keys) -> Vec<String> {
    let departed = now.departed();
    let in_use = now.survey.machines.keys().filter(|id| !departed.contains(id));
    let keys_in_use = BTreeSet::from_iter(in_use.filter_map(|id| keys.machines().get(id)));
    let counts = |id: &MachineId, known: &Known| {
        let has_unused_keys = keys.machines().get(id).is_some_and(|key| !keys_in_use.contains(key));
        let is_forgotten_by_members = known.estate.forgotten.is_some()
            && !known.estate.successions.keys().any(|&heir| keys.is_shut_out(heir));
        !departed.contains(id) || has_unused_keys && !is_forgotten_by_members
    };
    let others =
        now.survey.machines.iter().filter(|(id, known)| **id != now.shared.folder.me() && counts(id, known));
    others
        .filter(|&(&id, _)| !keys.is_shut_out(id) && !keys.has_heard_of_removals(id))
        .map(|(&id, _)| now.name_of(id))
        .collect()
}

fn warnings_of_outsiders(keys: &Keys, outsiders: &Outsiders) -> Vec<String> {
    let mut warnings = Vec::new();
    if !outsiders.unknown.is_empty() {
        let ids: Vec<_> = outsiders.unknown.iter().map(ToString::to_string).collect();
        warnings.push(format!(
            "nothing shows that a member wrote machines/{}, so nothing there is read; its first files may still be on their way",
            ids.join(", machines/")
        ));
    }
    let Some(layout) =
        outsiders.layout.as_ref().filter(|layout| layout.encrypted_stores.contains(&keys.store()))
    else {
        return warnings;
    };
    if layout.has_plain_store {
        warnings.push(format!(
            "the folder also has the directory \"{}\", which is not encrypted and is never read; some computer may be \
             writing plaintext there, so stop it, and see \"Two stores at once\" in the manual",
            names::MARKER
        ));
    } else if !layout.has_marker {
        warnings.push(format!(
            "the folder lacks the file \"{}\", which keeps older programs from writing plaintext there; `agent init` puts it back",
            names::MARKER
        ));
    }
    for &other in layout.encrypted_stores.iter().filter(|&&other| other != keys.store()) {
        warnings.push(format!(
            "the folder also holds another encrypted store, in {}, which is never read; see \"Two stores at once\" in the manual",
            names::store_dir(other)
        ));
    }
    warnings
}
