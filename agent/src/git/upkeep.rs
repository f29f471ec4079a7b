//! What the engine calls: the check behind status and receipts, and the work that no command asks for.

use std::time::Duration;

use leaflog_format::PathRef;
use leaflog_format::packlog::Bookmark;

use super::checked::Checked;
use super::logs::Logs;
use super::packs::Packs;
use super::records::{Records, bookmark_repository, repository_names};
use super::{PackLogs, Repository, Tidied, epochs, heal};
use crate::Store;
use crate::error::{ErrorKind, Result};
use crate::host::Hurry;
use crate::problem::{Problem, Reason};
use crate::store::Published;

const TIDY_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) fn is_bookmark(path: PathRef) -> bool {
    bookmark_repository(path).is_some()
}

/// What is wrong with the pack of the bookmark at `path`, if that pack is still expected.
pub(crate) fn check_pack(now: &Published, path: PathRef) -> Result<Option<Problem>> {
    let (local, Some(name)) = (&now.shared.pack_logs, bookmark_repository(path)) else { return Ok(None) };
    let expected = Records::new(now, name).bookmark_at(path)?.filter(|bookmark| bookmark.heirs.is_empty());
    let Some(bookmark) = expected else { return Ok(None) };
    let problem = local.check(&mut Logs::new(&local.folder, name), &bookmark).err();
    Ok(problem.inspect(|_| Checked::contradict(local, name, bookmark.pack)))
}

impl PackLogs {
    /// Whether the bytes that a bookmark describes are here and right.
    pub(super) fn check(&self, logs: &mut Logs, bookmark: &Bookmark) -> Result<(), Problem> {
        let stats = logs.steady(bookmark.pack.log);
        let known =
            self.mismatched.lock().get(&bookmark.pack).filter(|(seen, _)| Some(*seen) == stats).cloned();
        let Some(problem) = known.map(|(_, problem)| problem).or_else(|| logs.check(bookmark).err()) else {
            return Ok(());
        };
        if let (Reason::Mismatched, Some(stats)) = (problem.reason, stats) {
            self.mismatched.lock().insert(bookmark.pack, (stats, problem.clone()));
        }
        Err(self.folder.judge(bookmark.pack.log.machine, problem, self.host.clock.now()))
    }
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
