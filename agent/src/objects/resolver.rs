//! From an object's name to its bytes: in the generation, in a pack written since, or loose.

use std::sync::Arc;

use leaflog_format::objects::{Block, Encoded, names};
use leaflog_format::{MachineId, Sha256};
use lru::LruCache;

use super::Objects;
use super::catalog::Catalog;
use super::table::{OpenFiles, Packed, Table};
use crate::problem::{Problem, Reason};

/// The most decompressed bytes that one resolver keeps.
const CACHE_BYTES: usize = 4 << 20;
/// What an entry of that cache is charged beyond its bytes.
const CACHE_ENTRY_BYTES: usize = 160;

/// An object's checked bytes.
pub(super) type Bytes = Arc<Vec<u8>>;

/// Where one copy of an object should be.
#[derive(Clone)]
pub(super) enum Place {
    Packed(Packed),
    Loose,
}

/// One task's way to one machine's objects.
pub(super) struct Resolver {
    objects: Objects,
    pub machine: MachineId,
    pub catalog: Arc<Catalog>,
    /// Whether to look beyond `catalog`: at loose files, and at the directory again after a miss.
    roaming: bool,
    pub files: OpenFiles,
    cache: LruCache<Sha256, Bytes>,
    cached_bytes: usize,
}

impl Resolver {
    /// Finds an object wherever it is.
    pub fn new(objects: &Objects, machine: MachineId, catalog: Arc<Catalog>) -> Self {
        let (files, cache) = (OpenFiles::new(&objects.folder), LruCache::unbounded());
        Self { objects: objects.clone(), machine, catalog, roaming: true, files, cache, cached_bytes: 0 }
    }

    /// Finds only what the tables of `catalog` list.
    pub fn confined(objects: &Objects, machine: MachineId, catalog: Catalog) -> Self {
        Self { roaming: false, ..Self::new(objects, machine, Arc::new(catalog)) }
    }

    /// Another like this, for another thread.
    pub fn twin(&self) -> Self {
        Self { roaming: self.roaming, ..Self::new(&self.objects, self.machine, self.catalog.clone()) }
    }

    pub fn file_name(&self, digest: &Sha256, place: &Place) -> String {
        match place {
            Place::Packed(packed) => names::pack(self.machine, packed.pack.hash),
            Place::Loose => names::loose(self.machine, digest),
        }
    }

    /// Every place where there seems to be a copy.
    pub fn places(&mut self, digest: &Sha256) -> Vec<Place> {
        let catalog = self.catalog.clone();
        // A table or file that fails offers no place. A search that finds no copy says what is wrong.
        let mut find = |table: &Arc<Table>| table.find(&mut self.files, digest).ok()?.map(Place::Packed);
        let mut places: Vec<Place> = catalog.tables().filter_map(&mut find).collect();
        let strays: Vec<Place> = catalog.strays.iter().filter_map(find).collect();
        if self.roaming && self.files.folder.stat(&names::loose(self.machine, digest)).is_ok() {
            places.push(Place::Loose);
        }
        places.extend(strays);
        places
    }

    /// Offers each copy to `take` until it succeeds. Otherwise names the file that is most likely at fault.
    pub fn search<T>(
        &mut self,
        digest: &Sha256,
        mut take: impl FnMut(&mut Self, Place) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let catalog = self.catalog.clone();
        // Loose objects come before strays, so that a sweep never gives one up for a stray.
        let loose = self.roaming.then_some(None);
        let mut first = None;
        for table in catalog.tables().map(Some).chain(loose).chain(catalog.strays.iter().map(Some)) {
            let place = match table {
                Some(table) => table.find(&mut self.files, digest).map(|found| found.map(Place::Packed)),
                None => Ok(Some(Place::Loose)),
            };
            match place.transpose().map(|place| take(self, place?)) {
                Some(Ok(taken)) => return Ok(taken),
                Some(Err(problem)) if table.is_some() || problem.reason != Reason::Missing => {
                    first = first.or(Some(problem));
                }
                _ => {}
            }
        }
        let problem = first.or_else(|| catalog.problems.first().cloned());
        Err(self.judge(
            problem.unwrap_or_else(|| Problem::new(names::loose(self.machine, digest), Reason::Missing)),
        ))
    }

    /// [`search`](Self::search), and after a miss once more, since files come and go.
    pub fn search_afresh<T>(
        &mut self,
        digest: &Sha256,
        mut take: impl FnMut(&mut Self, Place) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        match self.search(digest, &mut take) {
            Err(_) if self.roaming => {
                self.files.close_all();
                self.catalog = self.objects.fresh_catalog(self.machine);
                self.search(digest, take)
            }
            result => result,
        }
    }

    fn judge(&self, problem: Problem) -> Problem {
        self.objects.judge(self.machine, problem)
    }

    /// Whether the file is there and long enough, without reading a pack.
    pub fn probe(&mut self, digest: &Sha256, place: &Place) -> Result<(), Problem> {
        let Place::Packed(packed) = place else { return self.fetch(digest, place).map(drop) };
        let file = self.files.get(&self.file_name(digest, place))?;
        let whole = packed.blocks.iter().all(|block| block.offset + block.stored_len <= file.len());
        if whole { Ok(()) } else { Err(file.problem(Reason::Short)) }
    }

    /// The stored form of one copy, unchecked.
    pub fn fetch(&mut self, digest: &Sha256, place: &Place) -> Result<Encoded, Problem> {
        let name = self.file_name(digest, place);
        let Place::Packed(packed) = place else {
            let file = self.files.folder.read(&name, Encoded::MAX_LOOSE_BYTES)?;
            return Encoded::from_loose(*digest, &file).map_err(|why| Problem::malformed(name, why));
        };
        let file = self.files.get(&name)?;
        let blocks = packed.blocks.iter().map(|record| {
            let stored = file.read(record.offset, record.stored_len as usize)?;
            Ok(Block {
                encoding: record.encoding,
                raw_len: record.raw_len as usize,
                digest: record.digest,
                stored,
            })
        });
        Ok(Encoded { digest: *digest, blocks: blocks.collect::<Result<_, Problem>>()? })
    }

    /// The bytes of one copy, checked.
    pub fn read_copy(&mut self, digest: &Sha256, place: &Place) -> Result<Vec<u8>, Problem> {
        let decoded = self.fetch(digest, place)?.decode();
        decoded.map_err(|_| Problem::new(self.file_name(digest, place), Reason::Mismatched))
    }

    /// The bytes of any good copy.
    pub fn read(&mut self, digest: &Sha256) -> Result<Bytes, Problem> {
        if let Some(bytes) = self.cache.get(digest) {
            return Ok(bytes.clone());
        }
        let bytes = Arc::new(self.search_afresh(digest, |this, place| this.read_copy(digest, &place))?);
        self.cached_bytes += bytes.len() + CACHE_ENTRY_BYTES;
        self.cache.put(*digest, bytes.clone());
        while self.cached_bytes > CACHE_BYTES
            && let Some((_, oldest)) = self.cache.pop_lru()
        {
            self.cached_bytes -= oldest.len() + CACHE_ENTRY_BYTES;
        }
        Ok(bytes)
    }

    /// The problem of an object that matches its name, but not what a record or manifest says of it.
    pub fn misdescribed(&mut self, digest: &Sha256) -> Problem {
        let file = self.search(digest, |this, place| Ok(this.file_name(digest, &place)));
        file.map_or_else(|problem| problem, |file| self.judge(Problem::new(file, Reason::Mismatched)))
    }
}
