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
pub(super) enum CopyPlace {
    Packed(Packed),
    Loose,
}

/// One task's way to one machine's objects.
pub(super) struct Resolver {
    objects: Objects,
    pub machine: MachineId,
    pub catalog: Arc<Catalog>,
    /// Whether to look beyond `catalog`: at loose files, and at the directory again after a miss.
    may_roam: bool,
    pub files: OpenFiles,
    cache: LruCache<Sha256, Bytes>,
    cached_bytes: usize,
}

impl Resolver {
    /// Finds an object wherever it is.
    pub fn new(objects: &Objects, machine: MachineId, catalog: Arc<Catalog>) -> Self {
        let files = OpenFiles::new(&objects.folder);
        let cache = LruCache::unbounded();
        Self { objects: objects.clone(), machine, catalog, may_roam: true, files, cache, cached_bytes: 0 }
    }

    /// Finds only what the tables of `catalog` list.
    pub fn confined(objects: &Objects, machine: MachineId, catalog: Catalog) -> Self {
        Self { may_roam: false, ..Self::new(objects, machine, Arc::new(catalog)) }
    }

    /// A resolver that finds the same objects, and opens files of its own.
    pub fn for_another_thread(&self) -> Self {
        Self { may_roam: self.may_roam, ..Self::new(&self.objects, self.machine, self.catalog.clone()) }
    }

    pub fn file_name(&self, digest: &Sha256, place: &CopyPlace) -> String {
        match place {
            CopyPlace::Packed(packed) => names::pack(self.machine, packed.pack.hash),
            CopyPlace::Loose => names::loose(self.machine, digest),
        }
    }

    /// Every place where there seems to be a copy.
    pub fn places(&mut self, digest: &Sha256) -> Vec<CopyPlace> {
        let catalog = self.catalog.clone();
        // A table or file that fails offers no place. A search that finds no copy says what is wrong.
        let mut find = |table: &Arc<Table>| table.find(&mut self.files, digest).ok()?.map(CopyPlace::Packed);
        let mut places: Vec<CopyPlace> = catalog.tables().filter_map(&mut find).collect();
        let strays: Vec<CopyPlace> = catalog.strays.iter().filter_map(find).collect();
        if self.may_roam && self.files.folder.stat(&names::loose(self.machine, digest)).is_ok() {
            places.push(CopyPlace::Loose);
        }
        places.extend(strays);
        places
    }

    /// Offers each copy to `take` until it succeeds. Otherwise names the file that is most likely at fault.
    pub fn search<T>(
        &mut self,
        digest: &Sha256,
        mut take: impl FnMut(&mut Self, CopyPlace) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let catalog = self.catalog.clone();
        // Loose objects come before strays, so that a sweep never gives one up for a stray. The loose file is
        // tried where the table is `None`.
        let loose = self.may_roam.then_some(None);
        let mut first_problem = None;
        for table in catalog.tables().map(Some).chain(loose).chain(catalog.strays.iter().map(Some)) {
            let place = match table {
                Some(table) => table.find(&mut self.files, digest).map(|found| found.map(CopyPlace::Packed)),
                None => Ok(Some(CopyPlace::Loose)),
            };
            match place.transpose().map(|place| take(self, place?)) {
                Some(Ok(taken)) => return Ok(taken),
                Some(Err(problem)) if table.is_some() || problem.reason != Reason::Missing => {
                    first_problem = first_problem.or(Some(problem));
                }
                _ => {}
            }
        }
        let problem = first_problem.or_else(|| catalog.problems.first().cloned());
        let missing = || Problem::new(names::loose(self.machine, digest), Reason::Missing);
        Err(self.judge(problem.unwrap_or_else(missing)))
    }

    /// [`search`](Self::search), and after a miss once more, since files come and go.
    pub fn search_afresh<T>(
        &mut self,
        digest: &Sha256,
        mut take: impl FnMut(&mut Self, CopyPlace) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        match self.search(digest, &mut take) {
            Err(_) if self.may_roam => {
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
    pub fn probe(&mut self, digest: &Sha256, place: &CopyPlace) -> Result<(), Problem> {
        let CopyPlace::Packed(packed) = place else { return self.fetch(digest, place).map(drop) };
        let file = self.files.get(&self.file_name(digest, place))?;
        let whole = packed.blocks.iter().all(|block| block.offset + block.stored_len <= file.len());
        if whole { Ok(()) } else { Err(file.problem(Reason::Short)) }
    }

    /// The stored form of one copy, unchecked.
    pub fn fetch(&mut self, digest: &Sha256, place: &CopyPlace) -> Result<Encoded, Problem> {
        let name = self.file_name(digest, place);
        let CopyPlace::Packed(packed) = place else {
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

    /// The stored form of the first copy that can be fetched, unchecked.
    pub fn fetch_any(&mut self, digest: &Sha256) -> Result<Encoded, Problem> {
        self.search(digest, |this, place| this.fetch(digest, &place))
    }

    /// The bytes of one copy, checked.
    pub fn read_copy(&mut self, digest: &Sha256, place: &CopyPlace) -> Result<Vec<u8>, Problem> {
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
