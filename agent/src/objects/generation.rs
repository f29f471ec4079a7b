//! The second half of a build: writes the new packs and the generation's index, verifies them, and gives the index its name.
//!
//! Until then the index has temporary names, which sync tools skip. If anything fails before that, all that has been
//! written is removed again.

use std::collections::BTreeSet;
use std::sync::Arc;

use leaflog_format::bytes::Reader;
use leaflog_format::objects::{BlockRecord, Encoded, Meta, PackInfo, names};
use leaflog_format::{Hash, Sha256};

use super::build::{Effort, PackBuild};
use super::catalog::Catalog;
use super::jobs::{DEPTH, Jobs};
use super::leases::Lease;
use super::operation::Operation;
use super::pack::{PackWriter, write_rows};
use super::pack_hashes::PackHashes;
use super::plan::BuildPlan;
use super::resolver::Resolver;
use super::table::{GenerationFiles, Table};
use crate::error::{Error, Result};
use crate::folder::StreamedFile;
use crate::problem::{Problem, Reason};

/// The files of a generation that has no name yet.
struct Candidate {
    lease: Lease,
    index: GenerationFiles,
    /// The packs that have been written for it.
    packs: Vec<PackInfo>,
}

impl Operation<'_> {
    pub(super) fn publish(
        &self,
        plan: &mut BuildPlan,
        effort: Effort,
        hashed: &mut PackHashes,
        report: &mut PackBuild,
    ) -> Result<()> {
        let objects = self.objects;
        let mut lease = objects.shared.leases.lease(None);
        let mut temporary = || objects.temporary(&mut lease);
        let index = GenerationFiles { objects: temporary(), blocks: temporary(), meta: temporary() };
        let mut candidate = Candidate { lease, index, packs: Vec::new() };
        let named = GenerationFiles::within(&names::generation(objects.me(), report.generation));
        let written = self.write_candidate(&mut candidate, plan, effort, hashed, report).and_then(|()| {
            objects.folder.rename(&candidate.index.objects, &named.objects)?;
            objects.folder.rename(&candidate.index.blocks, &named.blocks)
        });
        if let Err(error) = written {
            // The first error is the one to report. What stays is removed by a later sweep.
            let _ = self.remove_candidate(&candidate, plan);
            return Err(error);
        }
        // With its description the generation can be read. So from here on its packs stay, even after an error.
        objects.folder.rename(&candidate.index.meta, &named.meta)?;
        objects.sync_names(named.all())
    }

    fn remove_candidate(&self, candidate: &Candidate, plan: &BuildPlan) -> Result<()> {
        let objects = self.objects;
        candidate.index.all().into_iter().try_for_each(|name| objects.folder.remove(name))?;
        let is_new = |pack: &&PackInfo| plan.sources.iter().all(|source| source.pack != **pack);
        // On a full disk this may fail, and the packs have to go all the same. A build ignores those that it does not find.
        let _ = objects.update_ledger(|ledger| ledger.built.retain(|pack| !candidate.packs.contains(pack)));
        // A pack's name is its hash, so the same one may have been there before, or a writer may just have made it too.
        for pack in candidate.packs.iter().filter(is_new) {
            let name = names::pack(objects.me(), pack.hash);
            candidate.lease.unless_shared(&name, || {
                if objects.ledger()?.current.packs.contains(pack) {
                    Ok(())
                } else {
                    objects.folder.remove(&name)
                }
            })?;
        }
        objects.fresh_catalog(objects.me());
        Ok(())
    }

    fn write_candidate(
        &self,
        candidate: &mut Candidate,
        plan: &mut BuildPlan,
        effort: Effort,
        hashed: &mut PackHashes,
        report: &mut PackBuild,
    ) -> Result<()> {
        let objects = self.objects;
        let me = objects.me();
        self.write_packs(plan, candidate)?;
        let written = &candidate.packs;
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
        for pack in written {
            let table = hashed.check(pack).and_then(|()| Table::of_pack(&objects.folder, me, pack.hash));
            tables.push(table.map_err(|problem| objects.own_error(problem))?);
        }
        let packs: Vec<String> = tables.iter().map(|table| names::pack(me, table.own_pack().hash)).collect();
        objects.sync_names(packs.iter().map(String::as_str))?;

        self.write_index(&candidate.index, report.generation, tables)?;
        self.verify_candidate(&candidate.index, report, &trusted)
    }

    /// Copies the objects that need a new pack into as many as they fill. Each is checked on its way.
    fn write_packs(&self, plan: &mut BuildPlan, candidate: &mut Candidate) -> Result<()> {
        let Candidate { lease, packs: written, .. } = candidate;
        let objects = self.objects;
        let mut resolver = Resolver::new(objects, objects.me(), plan.catalog.clone());
        let block_bytes = objects.sizes.block_bytes;
        let mut checking = Jobs::new();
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
                    let full = open.finish(lease)?;
                    written.push(full);
                    objects.update_ledger(|ledger| ledger.built.push(full))?;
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
                return Ok(());
            }
        }
    }

    /// Merges the packs' own tables, which have no object in common, into the `files` of a generation.
    fn write_index(&self, files: &GenerationFiles, generation: u64, tables: Vec<Table>) -> Result<()> {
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
        let named = GenerationFiles::within(&names::generation(folder.me(), generation));
        let create = |name: &str, destination: &str| {
            let mut file = StreamedFile::create(folder, name.into())?;
            file.set_destination(destination);
            Ok::<_, Error>(file)
        };
        let mut objects = create(&files.objects, &named.objects)?;
        let mut blocks = create(&files.blocks, &named.blocks)?;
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
        let mut file = create(&files.meta, &named.meta)?;
        file.buffer = meta.encode();
        file.finish().map(drop)
    }

    /// Opens the candidate as any reader would, and reads every object that is not in a `trusted` pack.
    fn verify_candidate(
        &self,
        files: &GenerationFiles,
        report: &PackBuild,
        trusted: &BTreeSet<Hash>,
    ) -> Result<()> {
        let objects = self.objects;
        let table = Table::of_files(&objects.folder, files, report.generation);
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
