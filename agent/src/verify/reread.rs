//! Reads one file again that has been verified before, and tells the status if it is no longer the same.

use std::collections::BTreeSet;

use leaflog_format::index::identify;
use leaflog_format::{LogId, LogPart, names};

use crate::error::Result;
use crate::folder::{Check, LOG_PARTS, Role};
use crate::git;
use crate::objects::Depth;
use crate::store::{Published, Store};

/// A repository is read as a whole. In a list of files, this and the repository's name stand for it.
const REPOSITORY: &str = "repositories/";

/// All that has been verified and does not change: sealed files, open logs as far as they were read, objects and
/// repositories.
pub(super) fn files_to_reread(now: &Published) -> Result<BTreeSet<String>> {
    let shared = &now.shared;
    let mut files: BTreeSet<_> =
        shared.folder.verified().all(Check::Content, names::MACHINES)?.into_keys().collect();
    for (&machine, known) in &now.survey.machines {
        for (&day, logs) in &known.open {
            files
                .extend(logs.keys().map(|&number| LogId::first(machine, day, number).file(LogPart::Records)));
        }
        if !shared.objects.is_on_demand(machine) {
            files.extend(shared.objects.files_of(machine));
        }
    }
    files.extend(git::repository_names(now)?.iter().map(|name| format!("{REPOSITORY}{name}")));
    Ok(files)
}

/// Reads one of [`files_to_reread`], and returns how many bytes that was. It returns `None` for one that is evicted.
pub(super) fn reread(store: &Store, name: &str) -> Result<Option<u64>> {
    if let Some(repository) = name.strip_prefix(REPOSITORY) {
        return Ok(git::verify_one(store, repository, Depth::Rehash)?.map(|found| found.bytes));
    }
    let now = store.published();
    let folder = &now.shared.folder;
    if folder.is_spared(name) {
        return Ok(None);
    }
    let role = Role::of(name);
    let bytes = folder.stat(name).map_or(0, |file| file.len());
    if role.is_in_object_store() {
        now.shared.objects.reread(name)?;
    } else if let Some((_, hash)) = folder.verified().recall(Check::Content, name) {
        let found = folder.open(name).and_then(|file| match role {
            Role::Log(..) => file.hash(file.len()),
            _ => Ok(identify(file)?.hash),
        });
        if found != Ok(hash) {
            folder.doubts().doubt_file(name);
        }
    } else if let Role::Log(log, _) = role {
        if LOG_PARTS.into_iter().any(|part| folder.is_spared(&log.file(part))) {
            return Ok(None);
        }
        let known = now.survey.machines.get(&log.machine);
        let Some(&end) = known.and_then(|known| known.open.get(&log.day)?.get(&log.number)) else {
            return Ok(Some(0));
        };
        if !folder.log_passes_through(&log, end) {
            folder.doubts().doubt_file(name);
        }
        return Ok(Some(end.bytes()));
    }
    Ok(Some(bytes))
}
