//! The index of a generation or of one pack: a table of objects and a table of their blocks. It is checked once from
//! end to end, and then searched in place.

use std::num::NonZeroUsize;
use std::sync::Arc;

use leaflog_format::bytes::Reader;
use leaflog_format::objects::{BlockRecord, Footer, Meta, ObjectRecord, PackInfo, TableRules, names};
use leaflog_format::{Hash, MachineId, Sha256};
use lru::LruCache;

use crate::folder::{Folder, FolderFile};
use crate::problem::{Problem, Reason};

/// How many digests of a table have their first bytes kept in memory, to narrow a search.
const MAX_SAMPLES: u64 = 1 << 16;
/// A search reads this many records at once rather than halve them further.
const PAGE_RECORDS: u64 = 64;
const SCAN_BYTES: u64 = 256 << 10;
const MAX_OPEN_FILES: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// The files that one task has open. They are not shared, so each task sees what lies under a name now.
pub(super) struct OpenFiles {
    pub folder: Folder,
    open: LruCache<String, Arc<FolderFile>>,
}

impl OpenFiles {
    pub fn new(folder: &Folder) -> Self {
        Self { folder: folder.clone(), open: LruCache::new(MAX_OPEN_FILES) }
    }

    pub fn get(&mut self, name: &str) -> Result<Arc<FolderFile>, Problem> {
        self.open.try_get_or_insert_ref(name, || self.folder.open(name).map(Arc::new)).cloned()
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }
}

/// Where one of the two tables lies.
struct Region {
    file: String,
    start: u64,
    len: u64,
    hash: Hash,
}

/// Reads a region from its start, and hashes it.
struct Scan<'a> {
    region: &'a Region,
    file: FolderFile,
    done: u64,
    buffer: Vec<u8>,
    used: usize,
    hasher: blake3::Hasher,
}

impl<'a> Scan<'a> {
    fn new(folder: &Folder, region: &'a Region) -> Result<Self, Problem> {
        let file = folder.open(&region.file)?;
        Ok(Self { region, file, done: 0, buffer: Vec::new(), used: 0, hasher: blake3::Hasher::new() })
    }

    /// Adds to the buffer; false at the region's end.
    fn fill(&mut self) -> Result<bool, Problem> {
        let len = SCAN_BYTES.min(self.region.len - self.done);
        if len > 0 {
            let more = self.file.read(self.region.start + self.done, len as usize)?;
            self.hasher.update(&more);
            self.done += len;
            self.buffer.drain(..std::mem::take(&mut self.used));
            self.buffer.extend_from_slice(&more);
        }
        Ok(len > 0)
    }

    fn take(&mut self, len: usize) -> Result<&[u8], Problem> {
        while self.buffer.len() - self.used < len {
            if !self.fill()? {
                return Err(self.file.problem(Reason::Mismatched));
            }
        }
        self.used += len;
        Ok(&self.buffer[self.used - len..self.used])
    }

    /// Reads what is left, and compares the hash.
    fn finish(mut self) -> Result<(), Problem> {
        while self.fill()? {
            self.used = self.buffer.len();
        }
        let right = Hash::from(self.hasher.finalize()) == self.region.hash;
        if right { Ok(()) } else { Err(self.file.problem(Reason::Mismatched)) }
    }
}

/// Where a table says that an object lies.
#[derive(Clone)]
pub(super) struct Packed {
    pub pack: PackInfo,
    pub blocks: Vec<BlockRecord>,
}

pub(super) struct Table {
    pub rules: TableRules,
    objects: Region,
    blocks: Region,
    /// The first bytes of every `stride`th digest.
    samples: Vec<u32>,
    stride: u64,
}

fn prefix(digest: &Sha256) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|i| digest.0[i]))
}

impl Table {
    /// The tables at the end of a pack.
    pub fn of_pack(folder: &Folder, machine: MachineId, hash: Hash) -> Result<Self, Problem> {
        let file = folder.open(&names::pack(machine, hash))?;
        let malformed = |why| Problem::malformed(&file.name, why);
        let last = file.read(file.len().saturating_sub(Footer::BYTES as u64), Footer::BYTES)?;
        let footer = Footer::read(&last).map_err(malformed)?;
        let (rules, start) = footer.rules(hash, file.len()).map_err(malformed)?;
        let region = |start, len, hash| Region { file: file.name.clone(), start, len, hash };
        let objects = region(start, rules.objects_len(), footer.objects_hash);
        let blocks = region(start + objects.len, rules.blocks_len(), footer.blocks_hash);
        Self::checked(folder, rules, objects, blocks)
    }

    /// The tables of the generation that lies in `dir`.
    pub fn of_generation(folder: &Folder, dir: &str, number: u64) -> Result<Self, Problem> {
        Self::of_files(folder, &GenerationFiles::within(dir), number)
    }

    /// The tables of the generation that these files hold.
    pub fn of_files(folder: &Folder, files: &GenerationFiles, number: u64) -> Result<Self, Problem> {
        let meta = files.read_meta(folder, number)?;
        let rules = meta.rules();
        let region = |file: &str, len, hash| {
            folder.check_len(file, len)?;
            Ok::<_, Problem>(Region { file: file.into(), start: 0, len, hash })
        };
        let objects = region(&files.objects, rules.objects_len(), meta.objects_hash)?;
        let blocks = region(&files.blocks, rules.blocks_len(), meta.blocks_hash)?;
        Self::checked(folder, rules, objects, blocks)
    }

    fn checked(folder: &Folder, rules: TableRules, objects: Region, blocks: Region) -> Result<Self, Problem> {
        let stride = rules.objects.div_ceil(MAX_SAMPLES).max(1);
        let table = Self { rules, objects, blocks, samples: Vec::new(), stride };
        let mut samples = Vec::new();
        let mut row = 0;
        table.scan::<Problem>(folder, |digest, _| {
            if row % stride == 0 {
                samples.push(prefix(digest));
            }
            row += 1;
            Ok(())
        })?;
        samples.shrink_to_fit();
        Ok(Self { samples, ..table })
    }

    /// The pack whose own tables these are.
    pub fn own_pack(&self) -> PackInfo {
        self.rules.packs[0]
    }

    /// Visits every object in order, checking each record and at last the tables' hashes.
    pub fn scan<E: From<Problem>>(
        &self,
        folder: &Folder,
        mut visit: impl FnMut(&Sha256, Packed) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut objects = Scan::new(folder, &self.objects)?;
        let mut blocks = Scan::new(folder, &self.blocks)?;
        let mut previous = None;
        let mut rejected = None;
        for _ in 0..self.rules.objects {
            let row = self.object(objects.take(ObjectRecord::BYTES)?).and_then(|object| {
                let order = TableRules::check_order(previous.replace(object).as_ref(), &object);
                order.map_err(|why| Problem::malformed(&self.objects.file, why))?;
                let records = blocks.take(object.block_count as usize * BlockRecord::BYTES)?;
                Ok((object.digest, self.packed(&object, records)?))
            });
            match row {
                Ok((digest, packed)) => visit(&digest, packed)?,
                Err(problem) => {
                    rejected = Some(problem);
                    break;
                }
            }
        }
        // Two records that disagree do not say which is wrong. The hashes do, so their problem comes first.
        objects.finish()?;
        blocks.finish()?;
        let used = previous.map_or(0, |last| last.first_block + u64::from(last.block_count));
        let unused_blocks =
            (used != self.rules.blocks).then(|| Problem::new(&self.blocks.file, Reason::Mismatched));
        rejected.or(unused_blocks).map_or(Ok(()), |problem| Err(problem.into()))
    }

    fn object(&self, record: &[u8]) -> Result<ObjectRecord, Problem> {
        let malformed = |why| Problem::malformed(&self.objects.file, why);
        let object = ObjectRecord::read(&mut Reader(record)).map_err(malformed)?;
        self.rules.check_object(&object).map_err(malformed)?;
        Ok(object)
    }

    fn packed(&self, object: &ObjectRecord, records: &[u8]) -> Result<Packed, Problem> {
        let blocks = self.rules.read_blocks(object, records);
        let blocks = blocks.map_err(|why| Problem::malformed(&self.blocks.file, why))?;
        Ok(Packed { pack: self.rules.packs[blocks[0].pack as usize], blocks })
    }

    /// Reads `count` records of the table of objects, from row `first` on.
    fn read_rows(&self, file: &FolderFile, first: u64, count: u64) -> Result<Vec<u8>, Problem> {
        let start = self.objects.start + first * ObjectRecord::BYTES as u64;
        file.read(start, count as usize * ObjectRecord::BYTES)
    }

    /// The length of the longest of up to `count` evenly spaced objects.
    pub fn longest_of_sample(&self, folder: &Folder, count: u64) -> Result<u64, Problem> {
        let file = folder.open(&self.objects.file)?;
        let mut rows = (0..self.rules.objects).step_by(self.rules.objects.div_ceil(count).max(1) as usize);
        rows.try_fold(0, |longest, row| {
            let record = self.read_rows(&file, row, 1)?;
            Ok(self.object(&record)?.raw_len.max(longest))
        })
    }

    /// A binary search. The records are checked again, since the file may have changed.
    pub fn find(&self, files: &mut OpenFiles, digest: &Sha256) -> Result<Option<Packed>, Problem> {
        let wanted = prefix(digest);
        let below = self.samples.partition_point(|sample| *sample < wanted);
        let equal = self.samples[below..].iter().take_while(|sample| **sample == wanted).count();
        let mut low = (below as u64).checked_sub(1).map_or(0, |sample| sample * self.stride + 1);
        let mut high = ((below + equal) as u64 * self.stride).min(self.rules.objects);
        if low >= high {
            return Ok(None);
        }
        let file = files.get(&self.objects.file)?;
        while high - low > PAGE_RECORDS {
            let middle = low.midpoint(high);
            if self.object(&self.read_rows(&file, middle, 1)?)?.digest <= *digest {
                low = middle
            } else {
                high = middle
            }
        }
        let page = self.read_rows(&file, low, high - low)?;
        let Some(record) = page.chunks(ObjectRecord::BYTES).find(|record| record.starts_with(&digest.0))
        else {
            return Ok(None);
        };
        let object = self.object(record)?;
        let start = self.blocks.start + object.first_block * BlockRecord::BYTES as u64;
        let records =
            files.get(&self.blocks.file)?.read(start, object.block_count as usize * BlockRecord::BYTES)?;
        self.packed(&object, &records).map(Some)
    }
}

/// The names of a generation's three files.
pub(super) struct GenerationFiles {
    pub objects: String,
    pub blocks: String,
    pub meta: String,
}

impl GenerationFiles {
    pub fn within(dir: &str) -> Self {
        let [objects, blocks, meta] =
            [names::OBJECTS, names::BLOCKS, names::META].map(|name| format!("{dir}/{name}"));
        Self { objects, blocks, meta }
    }

    pub fn all(&self) -> [&str; 3] {
        [&self.objects, &self.blocks, &self.meta]
    }

    pub fn read_meta(&self, folder: &Folder, number: u64) -> Result<Meta, Problem> {
        let bytes = folder.read(&self.meta, Meta::MAX_BYTES)?;
        Meta::decode(&bytes, number).map_err(|why| Problem::malformed(&self.meta, why))
    }
}
