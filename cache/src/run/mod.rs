//! A run: one immutable file of rows, sorted by key.
//!
//! ```text
//! file      = part* checksums directory footer
//! part      = row* padding offsets slots       a writer holds the tables of only one part in memory
//! row       = key length, value length + 1 (0 for a deletion), both LEB128; key; value
//! offsets   = u32 per row: where in its part it starts
//! slots     = u32 each, a linear-probing hash table: 8 bits of the key's hash, 24 of the offset; 0 is free
//! checksums = CRC-32 per 1 KiB page of the parts
//! directory = CRC-32 of the checksums, initials, deletions; per part: bytes of rows, rows, first key, last key
//! footer    = u32 length of the directory, CRC-32 of the directory
//! ```
//!
//! Opening reads only the directory. A page is checked when it is first touched, and again by a merge.
//! The checksums need no check
//! of their own, since a wrong one fails its page; their CRC makes the directory's stand for the whole file.

mod cursor;
mod writer;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) use cursor::Cursor;
pub(crate) use writer::Writer;

use crate::fields::Fields;
use crate::initials::Initials;
use crate::policy::Size;
use crate::{Change, Error, Mapping, Storage};

const PAGE_BYTES: usize = 1024;
const OFFSET_BITS: u32 = 24;
/// Two lengths below 2^35.
const MAX_ROW_HEADER_BYTES: usize = 10;

/// Names a run's file, and tells it from any other that has had the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunId {
    pub number: u64,
    pub checksum: u32,
}

pub(crate) fn file_name(number: u64) -> String {
    format!("{number:010}.run")
}

pub(crate) fn number_of(file_name: &str) -> Option<u64> {
    // Half the range, so that counting on from a stray name cannot overflow.
    file_name.strip_suffix(".run")?.parse().ok().filter(|number| *number < u64::MAX / 2)
}

/// A key's hash, computed once for all runs.
#[derive(Clone, Copy)]
pub(crate) struct KeyHash(u64);

impl KeyHash {
    #[inline]
    pub fn of(key: &[u8]) -> KeyHash {
        KeyHash(xxhash_rust::xxh3::xxh3_64(key))
    }

    /// Never 0, so that a used slot is not.
    fn tag(self) -> u32 {
        u32::from(self.0 as u8).max(1)
    }

    /// The slots to try, in order.
    fn probes(self, slots: usize) -> impl Iterator<Item = usize> {
        let home = (((self.0 >> 32) * slots as u64) >> 32) as usize;
        (home..slots).chain(0..home)
    }
}

/// At most two thirds full, and never full.
fn slots_for(rows: usize) -> usize {
    rows + rows / 2 + 1
}

/// Where a part lies in the file. It has at least one row.
struct Part {
    start: usize,
    rows_end: usize,
    rows: usize,
    first_key: Box<[u8]>,
    last_key: Box<[u8]>,
}

impl Part {
    fn offsets_start(&self) -> usize {
        self.rows_end.next_multiple_of(4)
    }

    fn slots_start(&self) -> usize {
        self.offsets_start() + 4 * self.rows
    }

    fn end(&self) -> usize {
        self.slots_start() + 4 * slots_for(self.rows)
    }
}

pub(crate) struct Run {
    pub id: RunId,
    pub size: Size,
    pub initials: Initials,
    file: Box<dyn Mapping>,
    parts: Vec<Part>,
    parts_end: usize,
    /// A bit for each page that has matched its checksum.
    checked: Box<[AtomicU64]>,
}

impl Run {
    pub fn open(storage: &dyn Storage, id: RunId) -> Result<Run, Error> {
        let name = file_name(id.number);
        let file = storage.map(&name).map_err(|error| Error::on(&name, error))?;
        let (parts, size, initials) = read_directory((*file).as_ref(), id.checksum)
            .ok_or_else(|| Error::damaged(&name, "is not the run that was written"))?;
        let parts_end = parts.last().map_or(0, Part::end);
        let checked = (0..parts_end.div_ceil(PAGE_BYTES * 64)).map(|_| AtomicU64::new(0)).collect();
        Ok(Run { id, size, initials, file, parts, parts_end, checked })
    }

    pub fn release(&self) {
        self.file.release();
    }

    /// Has each page checked again when it is next read. Its bytes may have changed on the disk since it last was.
    pub fn forget_checks(&self) {
        self.checked.iter().for_each(|pages| pages.store(0, Relaxed));
    }

    /// Checks every page now.
    pub fn check_all(&self) -> Result<(), Error> {
        let pages = self.pages();
        (0..self.parts_end.div_ceil(PAGE_BYTES)).try_for_each(|page| pages.check(page))
    }

    /// The row with this key, which may be a deletion.
    #[inline]
    pub fn get(&self, key: &[u8], hash: KeyHash) -> Result<Option<Change<'_>>, Error> {
        // The part's hash table also tells whether the key lies outside it, and sooner than a comparison would.
        let Some((last, earlier)) = self.parts.split_last() else { return Ok(None) };
        let part = earlier.get(earlier.partition_point(|part| *part.last_key < *key)).unwrap_or(last);
        self.pages().find(part, key, hash)
    }

    /// The first part with a key at or after this one.
    fn part_reaching(&self, key: &[u8]) -> usize {
        self.parts.partition_point(|part| *part.last_key < *key)
    }

    #[inline]
    fn pages(&self) -> Pages<'_> {
        let (bytes, checksums) = (*self.file).as_ref().split_at(self.parts_end);
        Pages { run: self, bytes, checksums }
    }
}

fn read_directory(file: &[u8], checksum: u32) -> Option<(Vec<Part>, Size, Initials)> {
    let (rest, stated) = file.split_last_chunk()?;
    let (rest, len) = rest.split_last_chunk()?;
    let (body, directory) = rest.split_at(rest.len().checked_sub(u32::from_le_bytes(*len) as usize)?);
    if u32::from_le_bytes(*stated) != checksum || crc32fast::hash(directory) != checksum {
        return None;
    }
    let (initials, rest) = directory.get(4..)?.split_first_chunk()?;
    let mut fields = Fields(rest);
    let mut size = Size { bytes: file.len() as u64, rows: 0, deletions: fields.number()? };
    let (mut parts, mut start) = (Vec::new(), 0);
    while !fields.0.is_empty() {
        let (row_bytes, rows) = (fields.size()?, fields.size()?);
        if rows == 0 || rows > row_bytes || row_bytes > body.len().checked_sub(start)? {
            return None;
        }
        let (first_key, last_key) = (fields.bytes()?.into(), fields.bytes()?.into());
        let part = Part { start, rows_end: start + row_bytes, rows, first_key, last_key };
        start = part.end();
        size.rows += rows as u64;
        parts.push(part);
    }
    (body.len() == start + 4 * start.div_ceil(PAGE_BYTES)).then_some((parts, size, Initials(*initials)))
}

/// The parts of a run, readable only through their checksums.
#[derive(Clone, Copy)]
struct Pages<'a> {
    run: &'a Run,
    bytes: &'a [u8],
    checksums: &'a [u8],
}

impl<'a> Pages<'a> {
    #[inline(always)]
    fn read(&self, at: usize, len: usize) -> Result<&'a [u8], Error> {
        let Some(bytes) = self.bytes.get(at..at.saturating_add(len)) else { return Err(self.damaged()) };
        for page in at / PAGE_BYTES..(at + len).div_ceil(PAGE_BYTES) {
            if self.run.checked[page / 64].load(Relaxed) & (1 << (page % 64)) == 0 {
                self.check(page)?;
            }
        }
        Ok(bytes)
    }

    #[cold]
    fn check(&self, page: usize) -> Result<(), Error> {
        let bytes = &self.bytes[page * PAGE_BYTES..self.bytes.len().min((page + 1) * PAGE_BYTES)];
        if crc32fast::hash(bytes).to_le_bytes() != self.checksums[4 * page..][..4] {
            return Err(self.damaged());
        }
        self.run.checked[page / 64].fetch_or(1 << (page % 64), Relaxed);
        Ok(())
    }

    #[cold]
    fn damaged(&self) -> Error {
        Error::damaged(&file_name(self.run.id.number), "does not match its checksums")
    }

    #[inline(always)]
    fn word(&self, at: usize) -> Result<u32, Error> {
        let bytes = self.read(at, 4)?;
        Ok(u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]))
    }

    /// The row that starts at `at`, and where it ends.
    #[inline(always)]
    fn row(&self, at: usize) -> Result<(Change<'a>, usize), Error> {
        // A part's tables follow its rows and are longer than a header, so this stays inside the part.
        let mut header = Fields(self.read(at, MAX_ROW_HEADER_BYTES)?);
        let (Some(key_len), Some(value_mark)) = (header.size(), header.size()) else {
            return Err(self.damaged());
        };
        let start = at + MAX_ROW_HEADER_BYTES - header.0.len();
        let bytes = self.read(start, key_len.saturating_add(value_mark.saturating_sub(1)))?;
        let (key, value) = bytes.split_at(key_len);
        Ok(((key, (value_mark > 0).then_some(value)), start + bytes.len()))
    }

    /// Where the row with this index starts.
    #[inline(always)]
    fn row_start(&self, part: &Part, index: usize) -> Result<usize, Error> {
        Ok(part.start + self.word(part.offsets_start() + 4 * index)? as usize)
    }

    /// The row with this key.
    #[inline]
    fn find(&self, part: &Part, key: &[u8], hash: KeyHash) -> Result<Option<Change<'a>>, Error> {
        let slots_start = part.slots_start();
        for index in hash.probes(slots_for(part.rows)) {
            let slot = self.word(slots_start + 4 * index)?;
            if slot == 0 {
                break;
            }
            if slot >> OFFSET_BITS == hash.tag() {
                let at = part.start + (slot % (1 << OFFSET_BITS)) as usize;
                let (row, _) = self.row(at)?;
                if row.0 == key {
                    return Ok(Some(row));
                }
            }
        }
        Ok(None)
    }

    /// How many rows of the part come before this key.
    fn rows_before(&self, part: &Part, key: &[u8]) -> Result<usize, Error> {
        let (mut low, mut high) = (0, part.rows);
        while low < high {
            let middle = low + (high - low) / 2;
            let ((found, _), _) = self.row(self.row_start(part, middle)?)?;
            if found < key { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }
}
