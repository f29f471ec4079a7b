//! Checking one machine's object store: its index, its packs, and every blob that a record needs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leaflog_format::bytes::Reader;
use leaflog_format::objects::{PackInfo, names};
use leaflog_format::{BlobRef, Hash, MachineId, Sha256};
use serde::{Deserialize, Serialize};
use sha2::Digest;

use super::Objects;
use super::catalog::{Catalog, read_current};
use super::operation::{OnProgress, References};
use super::pack_hashes::{PackHashes, Rehash};
use super::reader::ChunkReader;
use super::resolver::{CopyPlace, Resolver};
use super::table::Table;
use super::walk::BlobWalk;
use crate::errand;
use crate::error::Result;
use crate::problem::{Problem, Reason};
use crate::sorter::Sorter;

/// No report lists more files, or more blocks, than this.
const MAX_LISTED: usize = 1000;

/// How closely to look. Each does all that the ones before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// The indexes match their hashes.
    Indexes,
    /// Every pack is long enough, and every blob's objects can be found.
    Presence,
    /// Every pack matches its name, or did when it last looked the same. So does every loose object.
    Content,
    /// Nothing that is remembered is believed.
    Rehash,
    /// Every blob is put together and hashed, from the generation alone if that holds all of it.
    Rebuild,
}

/// The condition of this machine's object store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PackHealth {
    /// The generation in use; 0 if there is none.
    pub generation: u64,
    /// The objects in it.
    pub objects: u64,
    /// The packs in use, in the generation or written since.
    pub packs: u64,
    /// Their length together.
    pub pack_bytes: u64,
    /// The loose objects, needed or not.
    pub loose_objects: u64,
    /// The records of files and large values whose bytes were looked for.
    pub references: u64,
    /// How many of those cannot be read whole.
    pub broken_references: u64,
    /// Files that are not as they should be.
    pub problems: Vec<Problem>,
    /// The blocks in those files that cannot be read.
    pub damaged_blocks: Vec<DamagedBlock>,
}

/// A block of a pack that does not hold what it should.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DamagedBlock {
    /// The pack's path within the folder.
    pub file: String,
    /// Where the block starts in it.
    pub offset: u64,
    /// The SHA-256 of the object that it belongs to.
    pub object: String,
}

/// Files outside the generation that hold an object which is needed.
#[derive(Default)]
pub(super) struct Needed {
    pub packs: BTreeSet<PackInfo>,
    pub loose: BTreeSet<Sha256>,
}

pub(super) struct Examiner<'a> {
    objects: &'a Objects,
    machine: MachineId,
    depth: Depth,
    pub catalog: Arc<Catalog>,
    indexed: BTreeSet<Hash>,
    resolver: Resolver,
    /// Finds only what the generation holds.
    pub confined: Resolver,
    pub needed: Needed,
    problems: BTreeMap<String, Problem>,
    health: PackHealth,
}

impl Objects {
    /// Checks this machine's object store and the blobs of its `references`, and has the status show what is wrong.
    pub fn examine(&self, depth: Depth, references: References, progress: OnProgress) -> Result<PackHealth> {
        // A sweep would take files away from under this, which would look like damage.
        let _no_sweep = self.shared.operation.lock();
        Examiner::new(self, self.me(), depth).run(references, progress)
    }

    /// Fails if the `CURRENT` of a machine with this `catalog` is wrong, or is missing though one has been seen.
    pub(super) fn check_current(&self, machine: MachineId, catalog: &Catalog) -> Result<(), Problem> {
        // A generation alone does not imply one, since the machine's first build may have been cut off.
        let is_expected = catalog.current.counter > 0;
        match read_current(&self.folder, machine) {
            Err(problem) if is_expected || problem.reason != Reason::Missing => Err(problem),
            _ => Ok(()),
        }
    }
}

/// References that are gathered for an examination, in bounded memory.
pub(crate) struct Blobs {
    objects: Objects,
    /// The sorter, or the first error that it gave.
    rows: Result<Sorter<[u8; 72]>>,
}

impl Blobs {
    pub fn new(objects: &Objects) -> Self {
        Self { objects: objects.clone(), rows: Ok(objects.sorter()) }
    }

    pub fn add(&mut self, blob: &BlobRef) {
        let mut row = Vec::new();
        blob.write(&mut row);
        if let Ok(rows) = &mut self.rows
            && let Err(error) = rows.push(row.try_into().expect("a blob fills a row"))
        {
            self.rows = Err(error);
        }
    }

    /// Checks the object store of `machine`, and each blob once. It records no finding: the blobs were gathered a while
    /// ago, so the caller must first make sure that they are still needed.
    pub fn examine(self, machine: MachineId, depth: Depth) -> Result<PackHealth> {
        let rows = RefCell::new(self.rows?.finish()?.distinct());
        let blob = |row: &[u8]| BlobRef::read(&mut Reader(row)).expect("it was written above");
        let references: References = &|visit| rows.borrow_mut().try_for_each(|row| visit(&blob(&row?)));
        let objects = &self.objects;
        let _no_sweep = (machine == objects.me()).then(|| objects.shared.operation.lock());
        Examiner::new(objects, machine, depth).look(references, &|_, _| errand::check())
    }
}

impl<'a> Examiner<'a> {
    pub fn new(objects: &'a Objects, machine: MachineId, depth: Depth) -> Self {
        let catalog = if depth >= Depth::Rehash {
            objects.rechecked_catalog(machine)
        } else {
            objects.fresh_catalog(machine)
        };
        let generation = catalog.generation.clone();
        let indexed = catalog.indexed().iter().map(|pack| pack.hash).collect();
        let alone = generation.map_or_else(Catalog::default, |(number, table)| Catalog::only(number, table));
        Self {
            resolver: Resolver::new(objects, machine, catalog.clone()),
            confined: Resolver::confined(objects, machine, alone),
            needed: Needed::default(),
            problems: BTreeMap::new(),
            health: PackHealth::default(),
            objects,
            machine,
            depth,
            catalog,
            indexed,
        }
    }

    /// Checks the store, and records what is wrong among the findings.
    pub fn run(&mut self, references: References, progress: OnProgress) -> Result<PackHealth> {
        let shortages = self.objects.folder.shortages();
        let health = self.look(references, progress)?;
        if !health.problems.is_empty() {
            self.objects.folder.must_have_had_descriptors(shortages)?;
        }
        // Without the folder everything is missing, and the status says so already.
        if self.objects.folder.is_present() {
            self.objects.record_findings(self.machine, &health.problems, self.depth)?;
        }
        Ok(health)
    }

    fn look(&mut self, references: References, progress: OnProgress) -> Result<PackHealth> {
        self.check_indexes();
        if self.depth >= Depth::Presence {
            self.check_blobs(references, progress)?;
            self.check_packs(progress)?;
        }
        if self.machine == self.objects.me() {
            self.health.loose_objects = self.objects.count_loose()?;
        }
        Ok(PackHealth { problems: self.problems.values().cloned().collect(), ..self.health.clone() })
    }

    fn check_blobs(&mut self, references: References, progress: OnProgress) -> Result<()> {
        let mut bytes = 0;
        references(&mut |blob| {
            self.health.references += 1;
            progress("checked bytes", bytes)?;
            let checked = match self.locate(blob) {
                Ok(indexed) if self.depth == Depth::Rebuild => {
                    self.rebuild(blob, indexed, &|done| progress("checked bytes", bytes + done))?
                }
                located => located.map(drop),
            };
            bytes = bytes.saturating_add(blob.size);
            if let Err(problem) = checked {
                self.health.broken_references += 1;
                self.note(problem);
            }
            Ok(())
        })
    }

    fn note(&mut self, problem: Problem) {
        if self.problems.len() < MAX_LISTED {
            self.problems.insert(problem.file.clone(), self.objects.judge(self.machine, problem));
        }
    }

    fn check_indexes(&mut self) {
        let catalog = self.catalog.clone();
        if let Some((number, table)) = &catalog.generation {
            self.health.generation = *number;
            self.health.objects = table.rules.objects;
        }
        if let Some(problem) = &catalog.index_problem {
            self.note(problem.clone());
        }
        if let Err(problem) = self.objects.check_current(self.machine, &catalog) {
            self.note(problem);
        }
    }

    /// Finds each object of a blob, and says whether the generation holds them all.
    pub fn locate(&mut self, blob: &BlobRef) -> Result<bool, Problem> {
        let mut all_indexed = true;
        BlobWalk::each(blob, &mut self.resolver, |resolver, digest| {
            let place = resolver.search_afresh(digest, |this, place| {
                match place {
                    CopyPlace::Loose if self.depth >= Depth::Content => drop(this.read_copy(digest, &place)?),
                    _ => this.probe(digest, &place)?,
                }
                Ok(place)
            })?;
            match place {
                CopyPlace::Packed(packed) if self.indexed.contains(&packed.pack.hash) => return Ok(()),
                CopyPlace::Packed(packed) => self.needed.packs.insert(packed.pack),
                CopyPlace::Loose => self.needed.loose.insert(*digest),
            };
            all_indexed = false;
            Ok::<_, Problem>(())
        })?;
        Ok(all_indexed)
    }

    /// Puts a blob together and compares its hash. The inner error is the blob's problem, and the outer one is from
    /// `progress`.
    fn rebuild(
        &mut self,
        blob: &BlobRef,
        indexed: bool,
        progress: &dyn Fn(u64) -> Result<()>,
    ) -> Result<Result<(), Problem>> {
        let resolver = if indexed { &mut self.confined } else { &mut self.resolver };
        let mut chunks = ChunkReader::new(blob, 0);
        let mut hasher = sha2::Sha256::new();
        let mut done = 0;
        loop {
            match chunks.next(resolver) {
                Ok(Some(chunk)) => {
                    hasher.update(&*chunk);
                    done += chunk.len() as u64;
                    progress(done)?;
                }
                Ok(None) if Sha256(hasher.finalize_reset().into()) == blob.sha256 => return Ok(Ok(())),
                Ok(None) => return Ok(Err(resolver.misdescribed(&blob.manifest))),
                Err(problem) => return Ok(Err(problem)),
            }
        }
    }

    /// Checks the packs that are indexed, announced or needed. Any others only wait to be swept.
    fn check_packs(&mut self, progress: OnProgress) -> Result<()> {
        let objects = self.objects;
        let machine = self.machine;
        let catalog = self.catalog.clone();
        let packs: BTreeMap<Hash, PackInfo> = self
            .needed
            .packs
            .iter()
            .chain(catalog.indexed())
            .chain(catalog.announced())
            .map(|pack| (pack.hash, *pack))
            .collect();
        let rehash = if self.depth >= Depth::Rehash { Rehash::Always } else { Rehash::IfChanged };
        let mut hashed = (self.depth >= Depth::Content).then(|| PackHashes::new(objects, machine, rehash));
        for pack in packs.values() {
            progress("packs checked", self.health.packs)?;
            self.health.packs += 1;
            self.health.pack_bytes = self.health.pack_bytes.saturating_add(pack.bytes);
            let name = names::pack(machine, pack.hash);
            let checked = match &mut hashed {
                Some(hashed) => hashed.check(pack),
                None => objects.folder.check_len(&name, pack.bytes).map(drop),
            };
            if let Err(problem) = checked {
                if self.depth == Depth::Rebuild && problem.reason == Reason::Mismatched {
                    self.list_damaged_blocks(pack, &name);
                }
                self.note(problem);
            }
        }
        if let Some(hashed) = hashed {
            hashed.forget_others();
        }
        Ok(())
    }

    /// Finds the blocks that make a pack differ from its name. There are none if the damage is in the pack's tables.
    fn list_damaged_blocks(&mut self, pack: &PackInfo, name: &str) {
        let folder = &self.objects.folder;
        // The report names the pack in any case, and this only adds detail. So a table that fails is no error here.
        let own = Table::of_pack(folder, self.machine, pack.hash).ok().map(Arc::new);
        let Some(table) = own.or_else(|| Some(self.catalog.generation.as_ref()?.1.clone())) else { return };
        let listed = &mut self.health.damaged_blocks;
        let _ = table.scan::<Problem>(folder, |digest, packed| {
            if packed.pack.hash == pack.hash && listed.len() < MAX_LISTED {
                let stored = self.resolver.fetch(digest, &CopyPlace::Packed(packed.clone()))?;
                let damaged =
                    stored.blocks.iter().zip(&packed.blocks).filter(|(block, _)| block.decode().is_err());
                listed.extend(damaged.map(|(_, record)| DamagedBlock {
                    file: name.into(),
                    offset: record.offset,
                    object: digest.to_string(),
                }));
            }
            Ok(())
        });
    }
}
