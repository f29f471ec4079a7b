//! Building a generation. It only adds files, so an interrupted build harms nothing, and the next goes on from there.

use std::collections::BTreeSet;

use leaflog_format::objects::{PackInfo, names};
use serde::{Deserialize, Serialize};

use super::leases::LeaseWatch;
use super::operation::Operation;
use super::pack_hashes::{PackHashes, Rehash};
use super::plan::{BuildPlan, GATHERED_PACKS, SourcePack};
use crate::error::{Error, Result};
use crate::problem::{Problem, Reason};

/// How much a build does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Nothing, unless there is garbage or enough has gathered to be worth a new index. Packs that were
    /// verified and look the same are not read again.
    IfDue,
    /// Indexes everything, keeps the packs that can stay, and reads all of them.
    Incremental,
    /// Writes every pack anew.
    Rewrite,
}

/// What a build of the object store did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PackBuild {
    /// The live generation; 0 if nothing has ever been packed.
    pub generation: u64,
    /// Whether this build made it.
    pub published: bool,
    /// The objects in it.
    pub objects: u64,
    /// Packs that were left as they were.
    pub packs_kept: u64,
    /// Packs that were written.
    pub packs_written: u64,
    /// Their length together.
    pub bytes_written: u64,
    /// Packs that are no longer needed.
    pub packs_replaced: u64,
    /// Packs with garbage that are left for a later build, because the disk has no room for all the copies at once.
    #[serde(default)]
    pub packs_postponed: u64,
    /// Bytes of disk that were freed by removing such packs, and earlier generations.
    pub bytes_freed: u64,
    /// The machines that must acknowledge this generation before anything that it replaces is removed.
    pub awaited: Vec<String>,
}

pub(super) struct Built {
    pub report: PackBuild,
    /// Whether a sweep would find anything to remove.
    pub leftovers: bool,
}

impl BuildPlan {
    /// What a build reports if it publishes nothing.
    fn report(&self) -> PackBuild {
        let packs_kept = self.sources.iter().filter(|source| source.kept.is_some()).count() as u64;
        let packs_postponed = self.postponed().count() as u64;
        let to_index = self.sources.iter().filter(|source| !source.is_postponed);
        PackBuild {
            generation: self.catalog.generation.as_ref().map_or(0, |(number, _)| *number),
            objects: self.loose + to_index.map(|source| source.live).sum::<u64>(),
            packs_kept,
            packs_postponed,
            packs_replaced: self.sources.len() as u64 - packs_kept - packs_postponed,
            ..PackBuild::default()
        }
    }
}

impl Operation<'_> {
    pub(super) fn build(&self, effort: Effort) -> Result<Built> {
        // Half of the free space is left to the sync tool and to other programs.
        let room = self.objects.folder.free_bytes().map_or(u64::MAX, |free| free / 2);
        match self.build_within(effort, room) {
            // A quota, or a share that does not know its size, shows only now.
            Err(error) if error.is_out_of_space() && effort != Effort::Rewrite => {
                self.objects.update_ledger(|ledger| ledger.built.clear())?;
                self.remove_strays()?;
                self.build_within(effort, 0)
            }
            built => built,
        }
    }

    /// Builds, and copies only as many packs as fit in `room` bytes, but enough to get some space back.
    fn build_within(&self, effort: Effort, room: u64) -> Result<Built> {
        let objects = self.objects;
        let me = objects.me();
        let watch = objects.shared.leases.watch();
        match self.clear_temporaries(&watch) {
            // What stays costs only space, and the sweep names whatever cannot be deleted.
            Err(error) if error.is_of_tidying() => {}
            cleared => cleared?,
        }
        let announced = objects.ledger()?.current;
        if effort != Effort::IfDue {
            objects.rechecked_catalog(me);
        }
        let mut plan = self.plan()?;
        let catalog = plan.catalog.clone();
        // A file that the sync tool has not downloaded is not damaged. To replace it unasked could mean sending every
        // pack again.
        let may_wait = |problem: &Problem| effort == Effort::IfDue && problem.reason == Reason::Unreadable;
        if let Some(problem) = catalog.problems.iter().find(|problem| may_wait(problem)) {
            return Err(problem.clone().into());
        }
        let rehash = if effort == Effort::IfDue { Rehash::IfChanged } else { Rehash::Always };
        let mut hashed = PackHashes::new(objects, me, rehash);
        plan.keep_sound_packs(self, effort, &mut hashed, room, may_wait)?;
        if effort != Effort::Rewrite {
            plan.postpone_beyond(room);
        }
        let mut report = plan.report();
        let new_packs = plan.sources.iter().filter(|source| source.is_new()).count();
        let is_resumed = plan.sources.iter().any(|source| source.is_from_killed_build && source.live > 0);
        let is_stale = is_resumed
            || report.generation < announced.generation
            || plan.sources.iter().any(SourcePack::must_be_replaced);
        let has_enough_news = match effort {
            Effort::IfDue => new_packs >= GATHERED_PACKS || plan.loose >= objects.loose_limit(&catalog),
            Effort::Incremental | Effort::Rewrite => new_packs > 0 || plan.loose > 0,
        };
        report.published = is_stale || has_enough_news;

        let mut unindexed = BTreeSet::new();
        if report.published {
            report.generation = self.next_generation(announced.generation)?;
            self.publish(&mut plan, effort, &mut hashed, &mut report)?;
            // `CURRENT` names them, as it does the packs that are written after a generation.
            unindexed.extend(plan.postponed());
        } else {
            unindexed.extend(plan.sources.iter().filter(|source| source.is_new()).map(|source| source.pack));
        }
        self.make_current(report.generation, unindexed, &watch)?;
        hashed.forget_others();
        objects.fresh_catalog(me);
        let needed_loose = if report.published { 0 } else { plan.loose };
        let leftovers = report.packs_replaced > 0
            || self.generations()?.iter().any(|number| *number < report.generation)
            || objects.count_loose()? > needed_loose
            || !catalog.problems.is_empty();
        Ok(Built { report, leftovers })
    }

    /// A number above that of every generation which is in the folder or has been `announced`.
    fn next_generation(&self, announced: u64) -> Result<u64> {
        let last = self.generations()?.into_iter().fold(announced, u64::max);
        last.checked_add(1).ok_or_else(|| {
            let dir = names::generation(self.objects.me(), last);
            Error::refused(format_args!("no generation can follow {dir}"))
        })
    }

    /// Has the ledger and `CURRENT` name this generation, and the `unindexed` packs besides.
    fn make_current(
        &self,
        generation: u64,
        mut unindexed: BTreeSet<PackInfo>,
        watch: &LeaseWatch,
    ) -> Result<()> {
        let objects = self.objects;
        let me = objects.me();
        if generation > 0 {
            objects.sync_names([names::generation(me, generation).as_str()])?;
        }
        let indexed_bytes =
            objects.fresh_catalog(me).indexed().iter().map(|pack| pack.bytes).fold(0, u64::saturating_add);
        objects.update_ledger(|ledger| {
            ledger.current.generation = generation;
            ledger.indexed_bytes = indexed_bytes;
            ledger.built.clear();
            // A pack that a writer has held meanwhile may be needed by a record that the plan did not see.
            let later = ledger.current.packs.iter().filter(|pack| watch.is_held(&names::pack(me, pack.hash)));
            unindexed.extend(later);
            ledger.current.packs = unindexed.into_iter().collect();
        })
    }

    /// The numbers of this machine's generations, whole or not.
    pub(super) fn generations(&self) -> Result<Vec<u64>> {
        let listed = self.objects.folder.list(&names::root(self.objects.me()))?;
        Ok(listed.iter().filter_map(|name| names::parse_generation(name)).collect())
    }
}
