//! Carries out purges on this machine, and says how far all machines have got.
//!
//! A machine takes these steps, and each can be interrupted and repeated:
//!
//! 1. It settles the kept losers of conflicts that a purge covers, which makes garbage of them.
//! 2. It [cleans its cache](cache). It does so again whenever another machine is done, since covered writes of that machine
//!    may have arrived meanwhile.
//! 3. It [drops](logs) what is covered from its logs, and builds packs without the bytes that those records named.
//! 4. It waits until the old logs, journals, private copies and packs have gone by the usual rules.
//! 5. It writes that it is done.

mod cache;
mod logs;

use std::time::Duration;

use leaflog_format::{FIRST_FORMAT, Hash, MachineId, Position};
use serde::{Deserialize, Serialize};

use super::note_unless_pending;
use crate::batch::{Batch, Op, parse_path};
use crate::cached::keys::Space;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::files::Packing;
use crate::json::Doc;
use crate::purges::{PurgeRecord, Purges};
use crate::replica::Known;
use crate::shared::Shared;
use crate::store::{Published, Purge, Store};

/// What [`Store::purge`] did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Purged {
    /// Whether anything was known at the path, now or in history. If not, the path may be misspelt.
    pub found: bool,
    /// Which machines have yet to carry it out. [`Status::purges`](crate::Status::purges) goes on saying so.
    #[serde(flatten)]
    pub progress: Purge,
}

/// How far this machine has got. It is noted in the cache, so a new cache goes through all steps again.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Progress {
    /// For which [`Work::digest`] the log of changes for watchers has been emptied.
    changes_forgotten: Option<Cleaning>,
    /// For which [`Work::digest_with_marks`] the cache's files have been written anew.
    cache_cleaned: Option<Cleaning>,
    /// For which [`Work::digest`] the logs have been searched, and the sequence number of the root after that.
    logs_cleaned: Option<(Cleaning, u64)>,
}

/// What one step was taken for.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cleaning {
    digest: Hash,
    /// While records are missing, some of what is covered may not yet be known to be garbage. So a step that was taken
    /// then is taken once more when the tree is complete.
    had_whole_tree: bool,
}

impl Cleaning {
    /// Whether the `wanted` step would do no more than this one has.
    fn makes_needless(self, wanted: Cleaning) -> bool {
        self.digest == wanted.digest && (self.had_whole_tree || !wanted.had_whole_tree)
    }
}

/// One round of work on the purges that one state of the store has.
struct Work<'a> {
    store: &'a Store,
    now: &'a Published,
    me: MachineId,
    purges: Purges,
    progress: Progress,
}

impl Store {
    /// Removes `path`, and has every machine forget all that was ever written at or beneath it, or in the entries that it
    /// owns. That cannot be undone. The history of other paths stays, and so do later writes to this one.
    ///
    /// From now on, no machine that has heard of the purge shows any of that as history or as a conflict. Each machine drops
    /// it from its files at its next upkeep or [`sync`](Self::sync), and is done once the others have acknowledged that.
    ///
    /// # Errors
    ///
    /// [`Refused`](crate::ErrorKind::Refused) for the root, for a part of an array, for an entry that has not arrived,
    /// and in a store of format 1.
    /// [`Pending`](crate::ErrorKind::Pending) if files that this machine has read are not in the folder just now.
    pub fn purge(&self, path: &str) -> Result<Purged> {
        self.purge_around(path, || ())
    }

    /// The same, and it calls `meanwhile` when the purge is written and nothing has yet been dropped.
    pub(crate) fn purge_around(&self, path: &str, meanwhile: impl FnOnce()) -> Result<Purged> {
        let path = parse_path(path)?;
        if self.format() == FIRST_FORMAT {
            return Err(Error::needs_upgrade("a purge"));
        }
        if path.as_ref().is_root() {
            return Err(Error::refused(
                "the root cannot be purged; purge each key beneath it, or start a new store",
            ));
        }
        let _one_at_a_time = self.hold_compaction();
        self.catch_up()?;
        let written = self.write_purge(&path).map_err(|error| match error.kind() {
            ErrorKind::Pending => error.within("nothing was purged"),
            _ => error,
        })?;
        meanwhile();
        carry_out_or_note(self);
        // The purge is durable, and the status says so if it has to wait for the folder.
        let _ = self.flush();
        self.with_published(|now| {
            let purges = Purges::of(&now.view())?;
            let purge = purges.all.iter().find(|purge| purge.place == written.place);
            let purge = purge.ok_or_else(|| {
                Error::refused("the purge is written, but the cache has lost it; run `agent sync`")
            })?;
            Ok(Purged { found: written.has_found_any, progress: progress_of(now, purge) })
        })
    }
}

/// Takes the steps that are due. A failure is only a setback. The caller keeps compaction from running.
pub(super) fn carry_out_or_note(store: &Store) {
    note_unless_pending(store, "carry out a purge", store.with_published(|now| carry_out(store, now)));
}

/// The same, as a part of the upkeep. It says how soon to call it again.
pub(super) fn carry_out_between_compactions(store: &Store) -> Result<Duration> {
    if !store.read(Purges::exist)? {
        return Ok(Duration::MAX);
    }
    let wait = store.with_engine(|engine| Ok(engine.until_purge_turn()))?;
    if !wait.is_zero() {
        return Ok(wait);
    }
    if let Some(_one_at_a_time) = store.try_to_hold_compaction() {
        carry_out_or_note(store);
    }
    // What it has written has to be announced.
    store.with_engine_then_merge(|engine| engine.maintain())
}

fn carry_out(store: &Store, now: &Published) -> Result<()> {
    let purges = Purges::of(&now.view())?;
    if purges.all.is_empty() || !now.survey.surveyed {
        return Ok(());
    }
    let progress = now.cached.json(&Space::Purging.key(&[]))?.unwrap_or_default();
    let mut work = Work { store, now, me: now.shared.folder.me(), purges, progress };
    if now.shared.folder.is_guest() {
        return work.clean_cache().map(drop);
    }
    if store.settle_purged_losers(&work.purges)? {
        work.note(|progress| *progress = Progress::default())?;
    }
    // A cache that cannot be cleaned just now must not keep the logs from it.
    let is_cache_clean = work.clean_cache();
    let (logs, root) = work.clean_logs()?;
    if is_cache_clean? && now.survey.has_whole_tree && logs.had_whole_tree {
        work.finish(root)
    } else {
        Ok(())
    }
}

impl Work<'_> {
    /// Stands for the purges. It changes with this machine's id too.
    fn digest(&self) -> Hash {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.me.0);
        for purge in &self.purges.all {
            hasher.update(purge.place.as_ref().bytes());
        }
        hasher.finalize().into()
    }

    /// The same, and it changes when another machine is done with a purge.
    fn digest_with_marks(&self) -> Hash {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.digest().0);
        for purge in &self.purges.all {
            for &machine in purge.done.keys().filter(|&&id| id != self.me && is_done(self.now, purge, id)) {
                hasher
                    .update(purge.mark_of(machine).as_ref().bytes())
                    .update(&purge.done[&machine].to_be_bytes());
            }
        }
        // A forgotten machine writes no mark.
        for (machine, known) in
            self.now.survey.machines.iter().filter(|(_, known)| known.is_wholly_forgotten())
        {
            hasher.update(&machine.0).update(&known.late_readings.to_be_bytes());
        }
        hasher.finalize().into()
    }

    fn cleaning(&self, digest: Hash) -> Cleaning {
        Cleaning { digest, had_whole_tree: self.now.survey.has_whole_tree }
    }

    /// Notes progress, unless the cache has been rebuilt since this work began.
    fn note(&mut self, change: impl FnOnce(&mut Progress)) -> Result<()> {
        change(&mut self.progress);
        self.store.with_engine(|engine| {
            if engine.rebuilds() != self.now.survey.rebuilds {
                return Ok(());
            }
            engine.edit_cache(|edit| {
                edit.set_json(&Space::Purging.key(&[]), &self.progress);
                Ok(())
            })
        })
    }

    /// Writes that this machine is done, if nothing is left of the files that it had before the root with this number.
    fn finish(&self, root: u64) -> Result<()> {
        let purges = self.store.read(Purges::of)?;
        let is_open = |purge: &&PurgeRecord| {
            !purge.done.contains_key(&self.me)
                && self.purges.all.iter().any(|cleaned| cleaned.place == purge.place)
        };
        let mark =
            |purge: &PurgeRecord| Op::Put(purge.mark_of(self.me).into(), Doc::Value(root.to_string().into()));
        let ops: Vec<_> = purges.all.iter().filter(is_open).map(mark).collect();
        if ops.is_empty() {
            return Ok(());
        }
        let keeps_old_files = self.store.with_engine(|engine| {
            engine.remove_expired_files()?;
            Ok(engine.keeps_files_replaced_by(root))
        })?;
        if keeps_old_files {
            return Ok(());
        }
        self.must_have_no_spared_log()?;
        Packing::new(self.store).finish_collecting()?;
        let Shared { host, folder, objects, state, .. } = &*self.now.shared;
        if objects.has_leftovers()? {
            return Ok(());
        }
        // Elsewhere it does no harm if a power cut undoes a removal. Here the mark would then be untrue.
        folder.sync_all_removals()?;
        host.fs.sync_dirs_beneath(state).at("sync", state)?;
        self.store.commit(Batch { ops, ..Batch::new() }).map(drop)
    }

    /// A repair never deletes a damaged log, and what cannot be read cannot be searched. So the user has to decide.
    fn must_have_no_spared_log(&self) -> Result<()> {
        let mut spared = self.store.with_engine(|engine| Ok(engine.files_spared_by_repairs()))?;
        spared.retain(|name| self.now.shared.folder.stat(name).is_ok());
        if spared.is_empty() {
            return Ok(());
        }
        Err(Error::refused(format_args!(
            "what is purged may still be in damaged files that a repair has replaced; delete {} from the folder",
            spared.join(" and ")
        )))
    }
}

/// Whether a machine says that it is done, and this machine has the root that shows it.
fn is_done(now: &Published, purge: &PurgeRecord, machine: MachineId) -> bool {
    let verified_root = now.survey.machines.get(&machine).map_or(0, |known| known.verified.root);
    let has_said_so = purge
        .done
        .get(&machine)
        .is_some_and(|&root| machine == now.shared.folder.me() || root <= verified_root);
    has_said_so || has_nothing_left(now, machine)
}

/// Whether a machine has been forgotten, and none of its logs and objects is in the folder.
fn has_nothing_left(now: &Published, machine: MachineId) -> bool {
    now.survey.machines.get(&machine).is_some_and(Known::is_wholly_forgotten)
        && now.cached.leftovers().is_ok_and(|leftovers| leftovers.get(&machine) == Some(&false))
}

fn progress_of(now: &Published, purge: &PurgeRecord) -> Purge {
    let departed = now.departed();
    let mut progress = Purge {
        path: purge.path.to_string(),
        time: purge.wall.to_string(),
        waiting_for: Vec::new(),
        out_of_reach: Vec::new(),
        delayed_by: Vec::new(),
    };
    let is_guest = |id| id == now.shared.folder.me() && now.shared.folder.is_guest();
    for (&id, known) in
        now.survey.machines.iter().filter(|(id, _)| !is_done(now, purge, **id) && !is_guest(**id))
    {
        if !departed.contains(&id) {
            progress.waiting_for.push(now.name_of(id));
        } else if known.announced != Position::default() || !now.is_former_id(id) {
            // A former id that wrote nothing has left nothing, since its home goes on under the new id.
            progress.out_of_reach.push(now.name_of(id));
        }
    }
    if !progress.waiting_for.is_empty() {
        let former_ids = now.survey.awaitable().map(|(id, _)| id).filter(|id| departed.contains(id));
        progress.delayed_by = former_ids.map(|id| id.to_string()).collect();
    }
    progress.waiting_for.sort();
    progress.out_of_reach.sort();
    progress
}

/// The purges that some machine has yet to carry out, oldest first.
pub(super) fn unfinished(now: &Published) -> Result<Vec<Purge>> {
    let purges = Purges::of(&now.view())?;
    let progress = purges.all.iter().map(|purge| progress_of(now, purge));
    Ok(progress.filter(|purge| !purge.waiting_for.is_empty() || !purge.out_of_reach.is_empty()).collect())
}
