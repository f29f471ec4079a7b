//! What the engine calls: the check behind status and receipts, and the work that no command asks for.

use std::time::Duration;

use leaflog_format::PathRef;

use super::checked::Checked;
use super::packs::Packs;
use super::records::{Records, repository_names};
use super::{Repository, Tidied, epochs, heal};
use crate::error::{ErrorKind, Result};
use crate::host::Hurry;
use crate::packlog::logs::Logs;
use crate::packlog::paths::bookmark_repository;
use crate::problem::Problem;
use crate::store::Published;
use crate::store::Store;

const TIDY_INTERVAL: Duration = Duration::from_secs(5);

/// What is wrong with the pack of the bookmark at `path`, if that pack is still expected.
pub(crate) fn check_pack(now: &Published, path: PathRef) -> Result<Option<Problem>> {
    let (local, Some(name)) = (&now.shared.pack_logs, bookmark_repository(path)) else { return Ok(None) };
    let expected = Records::new(now, name).bookmark_at(path)?.filter(|bookmark| bookmark.heirs.is_empty());
    let Some(bookmark) = expected else { return Ok(None) };
    let problem = local.check(&mut Logs::new(&local.folder, name), &bookmark).err();
    Ok(problem.inspect(|_| Checked::contradict(local, name, bookmark.pack)))
}

/// Takes the steps that are due, unless that was done a moment ago, and says how soon to call it again.
pub(crate) fn tidy_if_due(store: &Store) -> Result<Duration> {
    let local = &store.shared().pack_logs;
    if store.with_published(repository_names)?.is_empty() {
        return Ok(Duration::MAX);
    }
    let now = local.host.clock.elapsed();
    let rest = local.tidied.lock().map_or(Duration::ZERO, |last| (last + TIDY_INTERVAL).saturating_sub(now));
    // A push can take minutes, and the rest of the background work should not wait for it.
    if !rest.is_zero() || local.turn.is_locked() {
        return Ok(if rest.is_zero() { TIDY_INTERVAL } else { rest });
    }
    *local.tidied.lock() = Some(now);
    let _hurry = Hurry::begin();
    tidy_all(store).map(|()| Duration::MAX)
}

/// Takes every step that is due in every repository. It writes nothing unless one is.
pub(crate) fn tidy_all(store: &Store) -> Result<()> {
    each_repository(store, |repository| match tidy(repository) {
        // The disk's trouble is the caller's. What a repository's own records cause must not fail all other upkeep.
        Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Cache) => Err(error),
        tidied => {
            store.note_attempt(&format!("tidy the repository {}", repository.name.escape_debug()), tidied);
            Ok(())
        }
    })
    .map(drop)
}

/// Notices packs that have gone bad since they were checked: this machine's are mended, or the status names them.
pub(crate) fn look_over(store: &Store) -> Result<()> {
    each_repository(store, |repository| {
        let mut packs = open_healed(repository)?;
        packs.list(&packs.records.refs()?, None)
    })
    .map(drop)
}

/// Publishes again the packs that only a conflict copy holds, and counts them. Then it brings back the tips
/// of any twin, since one that has left only conflict copies may never have been noticed.
pub(crate) fn repair(store: &Store) -> Result<u64> {
    let salvaged = each_repository(store, |repository| {
        // What was checked may cover the place of a twin's pack, whose bookmark has only now been found.
        repository.local.forget_checks(repository.name);
        heal::salvage(&mut Packs::open(repository)?)
    })?;
    store.catch_up()?;
    each_repository(store, |repository| {
        let packs = Packs::open(repository)?;
        heal::restore_tips(&packs, &Vec::from_iter(packs.records.survey.machines.keys().copied()))
    })?;
    Ok(salvaged.into_iter().sum())
}

/// One that fails does not hold up the others.
fn each_repository<T>(store: &Store, step: impl Fn(Repository) -> Result<T>) -> Result<Vec<T>> {
    let names = store.with_published(repository_names)?;
    if names.is_empty() || !store.shared().folder.is_present() {
        return Ok(Vec::new());
    }
    let outcomes: Vec<_> = names.iter().map(|name| Repository::with(store, name, &step)).collect();
    outcomes.into_iter().collect()
}

/// Takes a step, and opens the repository anew if that wrote anything.
fn after<'a>(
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
pub(super) fn open_healed(repository: Repository) -> Result<Packs> {
    let packs = after(repository, Packs::open(repository)?, heal::carry_packs_over)?;
    after(repository, packs, heal::bring_tips_back)
}

pub(super) fn tidy(repository: Repository) -> Result<Tidied> {
    epochs::retire(&mut after(repository, open_healed(repository)?, heal::name_heirs)?)
}
