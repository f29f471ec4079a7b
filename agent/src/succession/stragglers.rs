//! *Stragglers* are live records that the cache has from a machine which has been taken over, and that no heir has copied.
//! That machine wrote them after its heir last heard of it, or their log never reached the heir. Its files are not awaited
//! any more, so whoever holds such a record logs it again, and appends again any git pack that no heir has.
//!
//! The cache also goes on naming the first machine from which it took a record. Where the record names bytes, it is pointed
//! to the heir's copy here, so that those bytes are read and checked where they now are.

use std::sync::Arc;

use leaflog_format::{Facts, NodePath};

use super::settled;
use crate::errand;
use crate::error::Result;
use crate::git;
use crate::identity::Carrier;
use crate::objects::is_announcement;
use crate::replica::Known;
use crate::store::{Published, Store};
use crate::tree::{Cell, Origin};
use crate::uncached::Archive;

/// The cache is told of so many copies at once.
const COPIES_IN_A_STEP: usize = 4096;

pub(super) fn save(store: &Store, now: &Arc<Published>) -> Result<()> {
    let me = now.shared.folder.me();
    let machines = settled(now);
    let commit = |facts: &Facts| store.with_engine_then_merge(|engine| engine.carry(me, facts));
    let mut carrier = Carrier::new(&now.shared, now.survey.machines.keys().copied().collect());
    let mut copies = Vec::new();
    let mut archive = None;
    // An heir's copies may be among what has been given up.
    let has_losses = now.survey.machines.values().any(may_have_lost_records);
    let is_at_risk = |known: &Known| has_losses || known.estate.forgotten.is_some();
    for &machine in machines.iter().filter(|machine| is_at_risk(&now.survey.machines[machine])) {
        git::inherit(store, machine, false)?;
    }
    let view = now.view();
    view.each_live(&mut |path, record| {
        let writer = record.origin.machine;
        if !machines.contains(&writer) || is_announcement(record.kind, path) {
            return Ok(());
        }
        let known = &now.survey.machines[&writer];
        let names_bytes = record.kind.blob(&record.value).is_some();
        if !names_bytes && !has_losses && is_all_copied(known, record.origin) {
            return Ok(());
        }
        errand::check()?;
        let archive = match &archive {
            Some(archive) => archive,
            None => archive.insert(Archive::behind_without(now, &machines)?),
        };
        let copy = archive
            .winner(path, record.kind, None)?
            .filter(|found| found.cell.rank_against(record, path).is_ge());
        archive.check_has_present()?;
        match copy {
            Some(copy) if names_bytes => copies.push((copy.path, copy.cell)),
            Some(_) => {}
            // A machine that keeps files on demand leaves those to the others.
            None if names_bytes && now.shared.objects.is_content_on_demand(writer, path) => {}
            // Its pack has just been appended again, with a new bookmark, unless that cannot be read.
            None if git::expects_pack_of(&view, path, record, &machines)? => {}
            None if is_at_risk(known) => carrier.add_cell(path, record)?,
            // The machine's own files have the record, and are awaited as before.
            None => {}
        }
        if copies.len() >= COPIES_IN_A_STEP {
            use_copies(store, &std::mem::take(&mut copies))?;
        }
        carrier.commit_if_full(commit)
    })?;
    // A record whose bytes no machine has stays as it is, and the doctor names its path.
    carrier.finish(commit)?;
    use_copies(store, &copies)
}

/// Whether an heir has gone through all that the cache has read of one log.
fn is_all_copied(known: &Known, Origin { day, log, .. }: Origin) -> bool {
    let copied = &known.estate.copied;
    let is_still_open = known.root.as_ref().is_none_or(|root| Some(day) > root.position.sealed);
    let has_read_no_more = is_still_open && copied.records(day, log) >= known.verified.records(day, log);
    !known.forked && (Some(day) <= copied.sealed || has_read_no_more)
}

/// Whether some of a machine's files have been given up that no heir has copied. One that is shut out may have shown its heir
/// another history than this machine.
pub(super) fn may_have_lost_records(known: &Known) -> bool {
    known.is_shut_out
        || known.retired.as_ref().is_some_and(|retired| retired.accept_loss)
        || known.estate.successions.values().any(|succession| !succession.whole)
}

fn use_copies(store: &Store, copies: &[(NodePath, Cell)]) -> Result<()> {
    if copies.is_empty() {
        return Ok(());
    }
    store.with_engine_then_merge(|engine| {
        engine
            .edit_cache(|edit| copies.iter().try_for_each(|(path, copy)| edit.use_copy(path.as_ref(), copy)))
    })
}
