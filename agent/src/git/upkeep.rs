//! What the store calls: the check behind status and receipts, and the work that no command asks for.

use std::cell::RefCell;
use std::time::Duration;

use leaflog_format::{MachineId, PathRef};

use super::packs::Packs;
use super::records::{Records, is_expected, repository_names};
use super::recovery::InheritedPacks;
use super::verified_logs::VerifiedLogs;
use super::{Repository, Tidied, epochs, recovery};
use crate::error::{ErrorKind, Result};
use crate::host::Hurry;
use crate::packlog::logs::LogReader;
use crate::packlog::paths::bookmark_repository;
use crate::problem::Problem;
use crate::store::{Published, Store};

const TIDY_INTERVAL: Duration = Duration::from_secs(5);

/// What is wrong with the pack of the bookmark at `path`, if that pack is still expected.
pub(super) fn check_pack(now: &Published, path: PathRef) -> Result<Option<Problem>> {
    let pack_logs = &now.shared.pack_logs;
    let Some(name) = bookmark_repository(path) else { return Ok(None) };
    let Some(bookmark) = Records::new(now, name).bookmark_at(path)?.filter(is_expected) else {
        return Ok(None);
    };
    let problem = pack_logs.check(&mut LogReader::new(&pack_logs.folder, name), &bookmark).err();
    if problem.is_some() {
        VerifiedLogs::forget_if_wrong(pack_logs, name, bookmark.pack);
    }
    Ok(problem)
}

/// Takes the steps that are due, unless that was done a moment ago, and says how soon to call it again.
pub(super) fn tidy_if_due(store: &Store) -> Result<Duration> {
    let pack_logs = &store.shared().pack_logs;
    if store.with_published(repository_names)?.is_empty() {
        return Ok(Duration::MAX);
    }
    let now = pack_logs.host.clock.elapsed();
    let wait = pack_logs
        .last_tidied
        .lock()
        .map_or(Duration::ZERO, |last| (last + TIDY_INTERVAL).saturating_sub(now));
    if !wait.is_zero() {
        return Ok(wait);
    }
    // A push can take minutes, and the rest of the background work should not wait for it.
    if pack_logs.turn.is_locked() {
        return Ok(TIDY_INTERVAL);
    }
    *pack_logs.last_tidied.lock() = Some(now);
    let _hurry = Hurry::begin();
    tidy_all(store)?;
    Ok(Duration::MAX)
}

/// Takes every step that is due in every repository. It writes nothing unless one is.
pub(super) fn tidy_all(store: &Store) -> Result<()> {
    each_repository(store, |repository| match tidy(repository) {
        // A failure of the disk goes to the caller. One that a repository's own records cause is only a setback, so that it
        // does not fail all other upkeep.
        Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Cache) => Err(error),
        tidied => {
            store.note_attempt(&format!("tidy the repository {}", repository.name.escape_debug()), tidied);
            Ok(())
        }
    })
    .map(drop)
}

/// Notices packs that have gone bad since they were checked. This machine publishes its own again if it can, and the
/// status names the rest.
pub(crate) fn look_over(store: &Store) -> Result<()> {
    each_repository(store, |repository| {
        let mut packs = open_recovered(repository)?;
        packs.list(&packs.records.refs()?, None)
    })
    .map(drop)
}

/// Publishes again the packs that only a conflict copy holds, and counts them. Then it brings back the tips
/// of any twin, since one that has left only conflict copies may never have been noticed.
pub(crate) fn repair(store: &Store) -> Result<u64> {
    let salvaged = each_repository(store, |repository| {
        // What was checked may cover the place of a twin's pack, whose bookmark has only now been found.
        repository.pack_logs.forget_checks(repository.name);
        recovery::salvage(&mut Packs::open(repository)?)
    })?;
    store.catch_up()?;
    each_repository(store, |repository| {
        let packs = Packs::open(repository)?;
        recovery::restore_tips(&packs, &Vec::from_iter(packs.records.survey.machines.keys().copied()))
    })?;
    Ok(salvaged.into_iter().sum())
}

/// Makes this machine the heir of all packs of `machine`, or in a dry run only counts them.
pub(crate) fn inherit(store: &Store, machine: MachineId, dry_run: bool) -> Result<InheritedPacks> {
    let done = RefCell::default();
    each_repository(store, |repository| {
        recovery::inherit(&mut Packs::open(repository)?, machine, dry_run, &mut done.borrow_mut())?;
        if !dry_run {
            recovery::shorten_lines_of_heirs(&mut Packs::open(repository)?, machine)?;
        }
        Ok(())
    })?;
    Ok(done.into_inner())
}

/// Takes `step` in every repository. If it fails in one, the others still have their turn.
fn each_repository<T>(store: &Store, step: impl Fn(Repository) -> Result<T>) -> Result<Vec<T>> {
    let names = store.with_published(repository_names)?;
    if names.is_empty() || !store.shared().folder.is_present() {
        return Ok(Vec::new());
    }
    let outcomes: Vec<_> = names.iter().map(|name| Repository::with(store, name, &step)).collect();
    outcomes.into_iter().collect()
}

/// Takes a step, and opens the repository anew if that wrote anything.
fn take_step<'a>(
    repository: Repository<'a>,
    mut packs: Packs<'a>,
    step: fn(&mut Packs) -> Result<bool>,
) -> Result<Packs<'a>> {
    if !step(&mut packs)? {
        return Ok(packs);
    }
    drop(packs);
    Packs::open(repository)
}

/// Opens a repository once the pushes that this machine made under earlier ids are safe.
pub(super) fn open_recovered(repository: Repository) -> Result<Packs> {
    let packs = take_step(repository, Packs::open(repository)?, recovery::carry_packs_over)?;
    take_step(repository, packs, recovery::restore_tips_of_twins)
}

/// Takes every step that is due in one repository.
pub(super) fn tidy(repository: Repository) -> Result<Tidied> {
    epochs::move_on(&mut take_step(repository, open_recovered(repository)?, recovery::name_heirs)?)
}
