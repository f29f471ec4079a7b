//! Building a generation. It only adds files, so an interrupted build harms nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use leaflog_format::bytes::Reader;
use leaflog_format::objects::{BlockRecord, Encoded, Meta, PackInfo, names};
use leaflog_format::{Hash, Sha256};
use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::jobs::{DEPTH, Jobs};
use super::leases::{Lease, LeaseWatch};
use super::operation::Operation;
use super::pack::{PackWriter, write_rows};
use super::pack_hashes::{PackHashes, Rehash};
use super::plan::{BuildPlan, GATHERED_PACKS, SourcePack};
use super::resolver::Resolver;
use super::table::Table;
use crate::error::{Error, Result};
use crate::folder::StreamedFile;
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
        PackBuild {
            generation: self.catalog.generation.as_ref().map_or(0, |(number, _)| *number),
            objects: self.loose + self.sources.iter().map(|source| source.live).sum::<u64>(),
            packs_kept,
            packs_replaced: self.sources.len() as u64 - packs_kept,
            ..PackBuild::default()
        }
    }
}

impl Operation<'_> {
    pub(super) fn build(&self, effort: Effort) -> Result<Built> {
        let objects = self.objects;
        let me = objects.me();
        let watch = objects.shared.leases.watch();
        self.clear_temporaries(&watch)?;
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
        if effort != Effort::Rewrite {
            plan.keep_sound_packs(self, &mut hashed, may_wait)?;
        }
        let mut report = plan.report();
        let new_packs = plan.sources.iter().filter(|source| source.is_new()).count();
        let is_stale =
            report.generation < announced.generation || plan.sources.iter().any(SourcePack::must_be_replaced);
        let has_enough_news = match effort {
            Effort::IfDue => new_packs >= GATHERED_PACKS || plan.loose >= objects.loose_limit(&catalog),
            Effort::Incremental | Effort::Rewrite => new_packs > 0 || plan.loose > 0,
        };
        report.published = is_stale || has_enough_news;

        let mut unindexed = BTreeSet::new();
        if report.published {
            report.generation = self.next_generation(announced.generation)?;
            self.publish(&mut plan, effort, &mut hashed, &mut report)?;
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

    /// Writes the packs and the index, and gives the index its name once it has been verified.
    fn publish(
        &self,
        plan: &mut BuildPlan,
        effort: Effort,
        hashed: &mut PackHashes,
        report: &mut PackBuild,
    ) -> Result<()> {
        let objects = self.objects;
        let me = objects.me();
        let mut lease = objects.shared.leases.lease(None);
        let written = self.write_packs(plan, &mut lease)?;
        report.packs_written = written.len() as u64;
        report.bytes_written = written.iter().map(|pack| pack.bytes).sum();
        let mut tables: Vec<Table> = Vec::new();
        let mut trusted = BTreeSet::new();
        for source in &mut plan.sources {
            if let Some(table) = source.kept.take() {
                if source.indexed && effort == Effort::IfDue {
                    trusted.insert(source.pack.hash);
                }
                tables.push(table);
            }
        }
        for pack in &written {
            let table = hashed.check(pack).and_then(|()| Table::of_pack(&objects.folder, me, pack.hash));
            tables.push(table.map_err(|problem| objects.own_error(problem))?);
        }
        let packs: Vec<String> = tables.iter().map(|table| names::pack(me, table.own_pack().hash)).collect();
        objects.sync_names(packs.iter().map(String::as_str))?;

        let candidate = names::candidate(me);
        self.write_index(&candidate, report.generation, tables)?;
        self.verify_candidate(&candidate, report, &trusted)?;
        objects.folder.rename(&candidate, &names::generation(me, report.generation))
    }

    /// Copies the objects that need a new pack into as many as they fill. Each is checked on its way.
    fn write_packs(&self, plan: &mut BuildPlan, lease: &mut Lease) -> Result<Vec<PackInfo>> {
        let objects = self.objects;
        let mut resolver = Resolver::new(objects, objects.me(), plan.catalog.clone());
        let block_bytes = objects.sizes.block_bytes;
        let mut checking = Jobs::new();
        let mut written = Vec::new();
        let mut pack = None;
        let mut done = 0;
        loop {
            let next = plan.next_to_copy()?;
            if let Some(digest) = next {
                let stored = resolver.fetch_any(&digest)?;
                checking.push(stored.raw_len(), move || {
                    (digest, stored.decode().and_then(|_| stored.with_block_bytes(block_bytes)))
                });
            }
            while let Some((digest, checked)) = checking.pop_beyond(if next.is_some() { DEPTH } else { 0 }) {
                let object = match checked {
                    Ok(object) => object,
                    // This copy is bad. Reading tries the others, and fails if none is good.
                    Err(_) => Encoded::new(&resolver.read(&digest)?, digest, block_bytes),
                };
                let mut open = pack.take().map_or_else(|| PackWriter::create(objects, lease), Ok)?;
                open.add(&object)?;
                if open.is_full() {
                    written.push(open.finish(lease)?)
                } else {
                    pack = Some(open)
                }
                done += 1;
                (self.progress)("objects packed", done)?;
            }
            if next.is_none() {
                if let Some(open) = pack {
                    written.push(open.finish(lease)?);
                }
                return Ok(written);
            }
        }
    }

    /// Merges the packs' own tables, which have no object in common, into a generation in `dir`.
    fn write_index(&self, dir: &str, generation: u64, tables: Vec<Table>) -> Result<()> {
        let folder = &self.objects.folder;
        // An object lies in one pack with its blocks in order, so these rows sort as the table must.
        let mut rows = self.objects.sorter::<{ 32 + BlockRecord::BYTES }>();
        let mut packs = Vec::new();
        for (table, pack) in tables.into_iter().zip(0..) {
            table.scan::<Error>(folder, |digest, packed| {
                packed.blocks.iter().try_for_each(|block| {
                    let mut row = digest.0.to_vec();
                    BlockRecord { pack, ..*block }.write(&mut row);
                    rows.push(row.try_into().expect("the fields fill a row"))
                })
            })?;
            packs.push(table.own_pack());
        }
        let create = |name| StreamedFile::create(folder, format!("{dir}/{name}"));
        let mut objects = create(names::OBJECTS)?;
        let mut blocks = create(names::BLOCKS)?;
        let mut object_count = 0;
        let mut block_count = 0;
        let mut records = Vec::new();
        let mut rows = rows.finish()?.peekable();
        while let Some(row) = rows.next().transpose()? {
            let (digest, record) = row.split_first_chunk().expect("a row starts with a digest");
            records.push(BlockRecord::read(&mut Reader(record)).expect("it was written above"));
            if !matches!(rows.peek(), Some(Ok(next)) if next.starts_with(digest)) {
                write_rows(
                    &Sha256(*digest),
                    &records,
                    &mut block_count,
                    &mut objects.buffer,
                    &mut blocks.buffer,
                );
                records.clear();
                object_count += 1;
                objects.spill()?;
                blocks.spill()?;
            }
        }
        let meta = Meta {
            generation,
            block_size: self.objects.sizes.block_bytes,
            objects: object_count,
            blocks: block_count,
            packs,
            objects_hash: objects.finish()?,
            blocks_hash: blocks.finish()?,
        };
        let mut file = create(names::META)?;
        file.buffer = meta.encode();
        file.finish()?;
        folder.sync_name(&format!("{dir}/{}", names::META))
    }

    /// Opens the candidate as any reader would, and reads every object that is not in a `trusted` pack.
    fn verify_candidate(&self, dir: &str, report: &PackBuild, trusted: &BTreeSet<Hash>) -> Result<()> {
        let objects = self.objects;
        let table = Table::of_generation(&objects.folder, dir, report.generation);
        let table = Arc::new(table.map_err(|problem| objects.own_error(problem))?);
        if table.rules.objects != report.objects {
            return Err(Error::refused("a pack changed while it was being indexed; build again"));
        }
        let mut resolver =
            Resolver::confined(objects, objects.me(), Catalog::only(report.generation, table.clone()));
        let mut checking = Jobs::new();
        let mut done = 0;
        let fail_on_damage = |checking: &mut Jobs<Option<Hash>>, keep| {
            let damaged = std::iter::from_fn(|| checking.pop_beyond(keep)).flatten().next();
            damaged.map_or(Ok(()), |pack| {
                Err(objects.own_error(Problem::new(names::pack(objects.me(), pack), Reason::Mismatched)))
            })
        };
        table.scan(&objects.folder, |digest, packed| {
            if !trusted.contains(&packed.pack.hash) {
                let stored = resolver.fetch_any(digest)?;
                checking.push(stored.raw_len(), move || stored.decode().is_err().then_some(packed.pack.hash));
            }
            done += 1;
            (self.progress)("objects verified", done)?;
            fail_on_damage(&mut checking, DEPTH)
        })?;
        fail_on_damage(&mut checking, 0)
    }
}
