//! The shell of every index file: tables of sorted fixed-width rows, in pages that are checked one by one.
//!
//! The file is a magic number, the tables, a trailer, the trailer's length and the trailer's hash. The
//! trailer holds the hash of each page, so its own hash stands for the whole file, and a lookup checks
//! only the pages that it reads.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::FileId;
use crate::Hash;
use crate::bytes::{Malformed, Put, Reader, ensure};

const PAGE_BYTES: u64 = 16 << 10;
const FOOTER_BYTES: u64 = 20;
const MAX_TRAILER_BYTES: u32 = 128 << 20;
const CACHED_PAGES: usize = 1024;
const PAGES_AT_ONCE: u64 = 4;
/// How many steps of a search guess from the keys, before the rest halve.
const GUESSES: u32 = 4;

pub(super) type Magic = &'static [u8; 8];

/// A file that can be read at any place.
pub trait Bytes {
    /// Why a read failed.
    type Error;
    /// The file's length.
    fn size(&self) -> u64;
    /// Exactly `len` bytes at `offset`.
    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>, Self::Error>;
    /// Blames this file.
    fn blame(&self, why: Malformed) -> Self::Error;
}

impl Bytes for &[u8] {
    type Error = Malformed;

    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>, Malformed> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.get(offset..));
        Reader(rest.unwrap_or_default()).take(len).map(<[u8]>::to_vec)
    }

    fn blame(&self, why: Malformed) -> Malformed {
        why
    }
}

/// Writes tables one after another.
pub(super) struct PagedWriter<W> {
    to: W,
    page: Vec<u8>,
    page_hashes: Vec<Hash>,
    table_ends: Vec<u64>,
}

impl<W: Write> PagedWriter<W> {
    pub fn new(to: W, magic: Magic) -> Self {
        Self { to, page: magic.to_vec(), page_hashes: Vec::new(), table_ends: Vec::new() }
    }

    fn position(&self) -> u64 {
        self.page_hashes.len() as u64 * PAGE_BYTES + self.page.len() as u64
    }

    fn end_page(&mut self) -> io::Result<()> {
        self.page_hashes.push(Hash::of(&self.page));
        self.to.write_all(&self.page)?;
        self.page.clear();
        Ok(())
    }

    /// Ends every table before the one with this number.
    fn reach(&mut self, table: usize) {
        assert!(table >= self.table_ends.len(), "tables are written in order");
        self.table_ends.resize(table, self.position());
    }

    pub fn append(&mut self, table: usize, mut bytes: &[u8]) -> io::Result<()> {
        self.reach(table);
        while let Some(fits) = bytes.split_off(..PAGE_BYTES as usize - self.page.len()) {
            self.page.put(fits);
            self.end_page()?;
        }
        self.page.put(bytes);
        Ok(())
    }

    pub fn finish(mut self, tables: usize, meta: &[u8]) -> io::Result<FileId> {
        self.reach(tables);
        let body_bytes = self.position();
        if !self.page.is_empty() {
            self.end_page()?;
        }
        let mut end = Vec::new();
        end.put_list(&self.table_ends, |to, &offset| to.put_u64(offset));
        end.put_list(&self.page_hashes, |to, hash| to.put(&hash.0));
        end.put(meta);
        let hash = Hash::of(&end);
        end.put_len(end.len());
        end.put(&hash.0);
        self.to.write_all(&end)?;
        self.to.flush()?;
        Ok(FileId { hash, bytes: body_bytes + end.len() as u64 })
    }
}

/// Which index file this is, of whatever kind, if all of it matches its own hashes.
pub fn identify<B: Bytes>(bytes: B) -> Result<FileId, B::Error> {
    let (file, ()) = Paged::open_any(bytes, None, None, |from| from.take(from.0.len()).map(drop))?;
    file.page(0).and_then(|_| file.verify()).map(|()| file.id)
}

/// An index file whose trailer matches its hash.
pub(super) struct Paged<B> {
    pub bytes: B,
    pub id: FileId,
    /// Where each table starts, then where the last one ends.
    bounds: Vec<u64>,
    page_hashes: Vec<Hash>,
    pages: Mutex<HashMap<u64, Arc<Vec<u8>>>>,
}

impl<B: Bytes> Paged<B> {
    /// Opens a file that has one of these magic numbers and so many tables. It must be `expected`, if that is given.
    /// `meta` decodes the rest of its trailer.
    pub fn open<M>(
        bytes: B,
        expected: Option<FileId>,
        (magics, tables): (&[Magic], usize),
        meta: impl FnOnce(&mut Reader) -> Result<M, Malformed>,
    ) -> Result<(Self, M), B::Error> {
        let (file, meta) = Self::open_any(bytes, expected, Some(tables), meta)?;
        let first_page = file.page(0)?;
        file.check(ensure(
            magics.iter().any(|magic| first_page.starts_with(*magic)),
            "it is another kind of file",
        ))?;
        Ok((file, meta))
    }

    fn open_any<M>(
        bytes: B,
        expected: Option<FileId>,
        tables: Option<usize>,
        meta: impl FnOnce(&mut Reader) -> Result<M, Malformed>,
    ) -> Result<(Self, M), B::Error> {
        let size = bytes.size();
        if size < expected.map_or(0, |id| id.bytes).max(FOOTER_BYTES + 8) {
            return Err(bytes.blame(Malformed::Short));
        }
        let footer = bytes.read(size - FOOTER_BYTES, FOOTER_BYTES as usize)?;
        let read_footer = || {
            let mut from = Reader(&footer);
            let (len, id) = (from.u32()?, FileId { hash: Hash(from.array()?), bytes: size });
            ensure(
                expected.is_none_or(|expected| expected == id),
                "it is not the file that its parent names",
            )?;
            let body = (size - FOOTER_BYTES).checked_sub(len.into()).filter(|_| len <= MAX_TRAILER_BYTES);
            Ok((body.ok_or(Malformed::Invalid("its trailer is too long"))?, len, id))
        };
        let (body_bytes, trailer_bytes, id) = read_footer().map_err(|why| bytes.blame(why))?;
        let trailer = bytes.read(body_bytes, trailer_bytes as usize)?;
        let read_trailer = || {
            ensure(Hash::of(&trailer) == id.hash, "it does not match its checksum")?;
            let mut from = Reader(&trailer);
            let bounds = [vec![8], from.list(Reader::u64)?].concat();
            let page_hashes = from.list(|from| from.array().map(Hash))?;
            let tables = tables.unwrap_or(bounds.len() - 1);
            let tables_fit = bounds.len() == tables + 1 && bounds.is_sorted() && bounds[tables] == body_bytes;
            let pages_fit = page_hashes.len() as u64 == body_bytes.div_ceil(PAGE_BYTES);
            ensure(tables_fit && pages_fit, "its tables do not fill it")?;
            let meta = meta(&mut from)?;
            from.finish().map(|()| (bounds, page_hashes, meta))
        };
        let (bounds, page_hashes, meta) = read_trailer().map_err(|why| bytes.blame(why))?;
        Ok((Self { bytes, id, bounds, page_hashes, pages: Mutex::default() }, meta))
    }

    pub fn check<T>(&self, result: Result<T, Malformed>) -> Result<T, B::Error> {
        result.map_err(|why| self.bytes.blame(why))
    }

    fn read_pages(&self, numbers: Range<u64>) -> Result<Vec<u8>, B::Error> {
        let (start, body_bytes) = (numbers.start * PAGE_BYTES, self.bounds[self.bounds.len() - 1]);
        let pages = self.bytes.read(start, (body_bytes.min(numbers.end * PAGE_BYTES) - start) as usize)?;
        let hashes = pages.chunks(PAGE_BYTES as usize).map(Hash::of);
        let matches = hashes.eq(numbers.map(|number| self.page_hashes[number as usize]));
        self.check(ensure(matches, "a page does not match its hash").map(|()| pages))
    }

    pub fn page(&self, number: u64) -> Result<Arc<Vec<u8>>, B::Error> {
        let mut pages = self.pages.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(page) = pages.get(&number) {
            return Ok(page.clone());
        }
        if pages.len() == CACHED_PAGES {
            pages.clear();
        }
        let page = Arc::new(self.read_pages(number..number + 1)?);
        pages.insert(number, page.clone());
        Ok(page)
    }

    /// Checks every page.
    pub fn verify(&self) -> Result<(), B::Error> {
        let count = self.page_hashes.len() as u64;
        let mut firsts = (1..count).step_by(PAGES_AT_ONCE as usize);
        firsts.try_for_each(|first| self.read_pages(first..count.min(first + PAGES_AT_ONCE)).map(drop))
    }

    fn fill(&self, mut offset: u64, mut into: &mut [u8]) -> Result<(), B::Error> {
        while !into.is_empty() {
            let page = self.page(offset / PAGE_BYTES)?;
            let rest = &page[(offset % PAGE_BYTES) as usize..];
            let len = rest.len().min(into.len());
            into[..len].copy_from_slice(&rest[..len]);
            (into, offset) = (&mut into[len..], offset + len as u64);
        }
        Ok(())
    }

    /// A whole table. It is no longer than the file.
    pub fn table(&self, table: usize) -> Result<Vec<u8>, B::Error> {
        let mut bytes = vec![0; (self.bounds[table + 1] - self.bounds[table]) as usize];
        self.fill(self.bounds[table], &mut bytes).map(|()| bytes)
    }

    pub fn row_count<const N: usize>(&self, table: usize) -> u64 {
        (self.bounds[table + 1] - self.bounds[table]) / N as u64
    }

    /// A row whose number is below [`Paged::row_count`].
    pub fn row<const N: usize>(&self, table: usize, number: u64) -> Result<[u8; N], B::Error> {
        let mut row = [0; N];
        self.fill(self.bounds[table] + number * N as u64, &mut row).map(|()| row)
    }

    /// The rows of a table from the one with the number `first` on. It is quicker than asking for each.
    pub fn rows<const N: usize>(
        &self,
        table: usize,
        first: u64,
    ) -> impl Iterator<Item = Result<[u8; N], B::Error>> {
        let mut last_page = None::<(u64, Arc<Vec<u8>>)>;
        (first..self.row_count::<N>(table)).map(move |number| {
            let offset = self.bounds[table] + number * N as u64;
            let page_number = offset / PAGE_BYTES;
            let (_, page) = match &last_page {
                Some(last) if last.0 == page_number => last,
                _ => last_page.insert((page_number, self.page(page_number)?)),
            };
            // The last row of a page may go on in the next.
            page[(offset % PAGE_BYTES) as usize..]
                .first_chunk()
                .map_or_else(|| self.row(table, number), |row| Ok(*row))
        })
    }

    /// The number of the first row that does not sort before `prefix`.
    pub fn seek<const N: usize>(&self, table: usize, prefix: &[u8]) -> Result<u64, B::Error> {
        let number = |key: &[u8]| key.first_chunk().map_or(0, |&first| u64::from(u32::from_be_bytes(first)));
        let (mut low, mut high, wanted) = (0, self.row_count::<N>(table), number(prefix));
        let (mut floor, mut ceiling, mut step) = (0, 1 << 32, 0);
        while low < high {
            // Most keys are hashes, so a guess lands within a page or two. It aims a little past its mark, towards
            // the far end, so that both ends close in.
            let (rows, keys) = (u128::from(high - low), u128::from(ceiling - floor + 1));
            let guess = low + (rows * u128::from(wanted.clamp(floor, ceiling) - floor) / keys) as u64;
            let (half, margin) = (low + (high - low) / 2, (high - low).isqrt());
            let middle = match guess.cmp(&half) {
                _ if step >= GUESSES => half,
                Ordering::Less => half.min(guess + margin),
                _ => half.max(guess.saturating_sub(margin)),
            };
            let row = self.row::<N>(table, middle)?;
            let key = number(&row).clamp(floor, ceiling);
            match row[..prefix.len()].cmp(prefix) {
                Ordering::Less => (low, floor) = (middle + 1, key),
                _ => (high, ceiling) = (middle, key),
            }
            step += 1;
        }
        Ok(low)
    }

    /// Decodes each row that starts with `prefix`.
    pub fn find<const N: usize, T>(
        &self,
        table: usize,
        prefix: &[u8],
        decode: impl Fn(&mut Reader) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, B::Error> {
        let mut found = Vec::new();
        for row in self.rows::<N>(table, self.seek::<N>(table, prefix)?) {
            let row = row?;
            let Some(rest) = row.strip_prefix(prefix) else { break };
            found.push(self.check(decode(&mut Reader(rest)))?);
        }
        Ok(found)
    }
}
