//! The first half of a build: which copy of each live object to use, and so which packs can stay.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leaflog_format::objects::{Current, PackInfo, TableRules, names};
use leaflog_format::{Hash, Sha256};

use super::build::Effort;
use super::catalog::Catalog;
use super::operation::Operation;
use super::pack_hashes::PackHashes;
use super::resolver::{CopyPlace, Resolver};
use super::table::{GenerationFiles, Table};
use super::walk::BlobWalk;
use crate::error::Result;
use crate::problem::Problem;
use crate::sorter::Sorted;

/// A build merges under-filled packs once there are this many. This many packs outside the generation also call for
/// a new generation.
pub(super) const GATHERED_PACKS: usize = 16;

/// A live object: the number of its source, its offset there, and its digest. In this order, each pack is
/// read from its start to its end, and chunks that lay together stay together.
type LiveRow = [u8; 44];
/// The number that stands for the source of a loose object.
const LOOSE: u32 = u32::MAX;

/// A pack that is there before the build.
pub(super) struct SourcePack {
    pub pack: PackInfo,
    /// Whether the last generation names it.
    pub indexed: bool,
    /// Whether a build that was killed has finished it.
    pub is_from_killed_build: bool,
    /// How many live objects are to be taken from it.
    pub live: u64,
    /// Its own tables, unless it has to be rewritten.
    pub kept: Option<Table>,
    /// How many objects it holds, if nothing is known against it but that it has garbage.
    held: Option<u64>,
    /// Whether it is to stay as it is for now, outside the new generation.
    pub is_postponed: bool,
}

impl SourcePack {
    /// Whether it is needed, and the last generation does not name it.
    pub fn is_new(&self) -> bool {
        !self.indexed && self.live > 0
    }

    /// Whether it is in use and cannot stay as it is.
    pub fn must_be_replaced(&self) -> bool {
        self.kept.is_none() && (self.indexed || self.live > 0)
    }
}

pub(super) struct BuildPlan {
    pub catalog: Arc<Catalog>,
    pub sources: Vec<SourcePack>,
    /// How many live objects are loose and nowhere else.
    pub loose: u64,
    rows: Sorted<LiveRow>,
}

impl Operation<'_> {
    /// Finds a copy of every live object.
    pub(super) fn plan(&self) -> Result<BuildPlan> {
        let objects = self.objects;
        let me = objects.me();
        let mut resolver = Resolver::new(objects, me, objects.catalog(me));
        let mut digests = objects.sorter();
        let mut seen = 0;
        (self.references)(&mut |blob| {
            BlobWalk::each(blob, &mut resolver, |_, digest| {
                seen += 1;
                (self.progress)("references", seen)?;
                digests.push(digest.0)
            })
        })?;
        // The catalog is read after the references, so that it has the packs of even the latest of them.
        let catalog = objects.fresh_catalog(me);
        let mut resolver = Resolver::new(objects, me, catalog.clone());
        let indexed = catalog.indexed().len();
        let built = BTreeSet::from_iter(objects.ledger()?.built);
        let packs = catalog.tables().chain(&catalog.strays).flat_map(|table| &table.rules.packs).enumerate();
        let mut sources: Vec<SourcePack> = packs
            .map(|(at, &pack)| SourcePack {
                pack,
                indexed: at < indexed,
                is_from_killed_build: built.contains(&pack),
                live: 0,
                kept: None,
                held: None,
                is_postponed: false,
            })
            .collect();
        let numbers: BTreeMap<Hash, u32> = sources.iter().map(|source| source.pack.hash).zip(0..).collect();

        let mut rows = objects.sorter();
        let mut loose = 0;
        for digest in digests.finish()?.distinct() {
            let digest = Sha256(digest?);
            let (number, offset) = match choose_copy(&mut resolver, &digest, &built)? {
                CopyPlace::Packed(packed) => (numbers[&packed.pack.hash], packed.blocks[0].offset),
                CopyPlace::Loose => (LOOSE, 0),
            };
            match sources.get_mut(number as usize) {
                Some(source) => source.live += 1,
                None => loose += 1,
            }
            let row = [&number.to_be_bytes()[..], &offset.to_be_bytes(), &digest.0].concat();
            rows.push(row.try_into().expect("the fields fill a row"))?;
        }
        Ok(BuildPlan { catalog, sources, loose, rows: rows.finish()? })
    }
}

/// The first copy, or if there are several the first good one: the others are about to become garbage. A good copy in a
/// pack that a killed build has `built` comes before all others.
fn choose_copy(resolver: &mut Resolver, digest: &Sha256, built: &BTreeSet<PackInfo>) -> Result<CopyPlace> {
    let mut places = resolver.places(digest);
    let is_built =
        |place: &CopyPlace| matches!(place, CopyPlace::Packed(packed) if built.contains(&packed.pack));
    if let Some(at) = places.iter().position(is_built)
        && resolver.read_copy(digest, &places[at]).is_ok()
    {
        return Ok(places.swap_remove(at));
    }
    match <[CopyPlace; 1]>::try_from(places) {
        Ok([only]) => Ok(only),
        Err(_) => Ok(resolver.search(digest, |this, place| this.read_copy(digest, &place).map(|_| place))?),
    }
}

impl BuildPlan {
    /// Keeps each pack that is vouched for and undamaged, holds only live objects and has the right block size. It
    /// fails on a problem that `may_wait`. Many small packs are not kept either, if their copies fit in `room` bytes.
    /// A rewrite keeps only what a killed build has finished.
    pub fn keep_sound_packs(
        &mut self,
        operation: &Operation,
        effort: Effort,
        hashed: &mut PackHashes,
        room: u64,
        may_wait: impl Fn(&Problem) -> bool,
    ) -> Result<()> {
        let objects = operation.objects;
        // After a build that was cut off, the packs that it postponed are vouched for only by what `CURRENT` still names.
        let Current { generation, packs, .. } = &self.catalog.current;
        let mut last_in_use = packs.clone();
        if self.catalog.generation.as_ref().is_some_and(|(number, _)| number > generation) {
            let files = GenerationFiles::within(&names::generation(objects.me(), *generation));
            last_in_use.extend(
                files.read_meta(&objects.folder, *generation).into_iter().flat_map(|meta| meta.packs),
            );
        }
        let is_candidate = |source: &&mut SourcePack| {
            let is_in_use = self.catalog.vouches_for(source.pack.hash) || last_in_use.contains(&source.pack);
            source.live > 0 && (source.is_from_killed_build || is_in_use && effort != Effort::Rewrite)
        };
        for (source, done) in self.sources.iter_mut().filter(is_candidate).zip(0..) {
            (operation.progress)("packs checked", done)?;
            let sound = Table::of_pack(&objects.folder, objects.me(), source.pack.hash).and_then(|table| {
                let TableRules { objects: count, block_bytes, .. } = table.rules;
                let fits = (count, block_bytes) == (source.live, objects.sizes.block_bytes);
                if !fits {
                    source.held = Some(count);
                    return Ok(None);
                }
                hashed.check(&source.pack)?;
                Ok(Some(table))
            });
            source.kept = match sound {
                Err(problem) if may_wait(&problem) => return Err(problem.into()),
                // A damaged pack is not kept. Copying its objects fails if one has no good copy.
                sound => sound.ok().flatten(),
            };
        }
        let under_filled = |source: &SourcePack| {
            source.kept.is_some()
                && source.pack.bytes < objects.sizes.pack_bytes / 4
                && source.live < objects.sizes.pack_objects as u64 / 4
        };
        let small: Vec<_> = self.sources.iter_mut().filter(|source| under_filled(source)).collect();
        if small.len() >= GATHERED_PACKS && small.iter().map(|source| source.pack.bytes).sum::<u64>() <= room
        {
            small.into_iter().for_each(|source| source.kept = None);
        }
        Ok(())
    }

    /// Leaves the packs for a later build whose live objects do not fit in `room` bytes. Those with the most garbage go
    /// first. One always goes, unless there is a pack of nothing but garbage, whose removal makes room without a copy.
    pub fn postpone_beyond(&mut self, mut room: u64) {
        let mut makes_room = self.sources.iter().any(|source| source.indexed && source.live == 0);
        let live_bytes = |source: &SourcePack| {
            let share = source.live as f64 / source.held.unwrap_or(source.live).max(1) as f64;
            (source.pack.bytes as f64 * share.min(1.0)) as u64
        };
        let mut sparse: Vec<_> = self.sources.iter_mut().filter(|source| source.held.is_some()).collect();
        sparse.sort_by_key(|source| Reverse(source.pack.bytes.saturating_sub(live_bytes(source))));
        for source in sparse {
            source.is_postponed = makes_room && live_bytes(source) > room;
            if !source.is_postponed {
                room = room.saturating_sub(live_bytes(source));
                makes_room = true;
            }
        }
    }

    pub fn postponed(&self) -> impl Iterator<Item = PackInfo> {
        self.sources.iter().filter(|source| source.is_postponed).map(|source| source.pack)
    }

    /// The next object that is not in a pack that stays.
    pub fn next_to_copy(&mut self) -> Result<Option<Sha256>> {
        for row in &mut self.rows {
            let [a, b, c, d, _, _, _, _, _, _, _, _, digest @ ..] = row?;
            let source = self.sources.get(u32::from_be_bytes([a, b, c, d]) as usize);
            if source.is_none_or(|source| source.kept.is_none() && !source.is_postponed) {
                return Ok(Some(Sha256(digest)));
            }
        }
        Ok(None)
    }
}
