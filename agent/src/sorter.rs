//! Sorts rows by their bytes in bounded memory, spilling sorted runs to a private file.

use std::cmp::{self, Reverse};
use std::collections::BinaryHeap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;
use leaflog_format::bytes::{Put, Reader};

use crate::error::{IoContext, Result};
use crate::host::{File, Fs};

const BUFFER_BYTES: usize = 16 << 20;
/// A run is written, and read back, in parts of about this length.
const PART_BYTES: usize = 128 << 10;

/// What a [`Sorter`] can sort: an array of at least eight bytes, or bytes of any length.
pub(crate) trait SortRow: Ord + Sized {
    /// About how much memory it takes.
    fn memory_bytes(&self) -> usize;
    fn write(&self, to: &mut Vec<u8>);
    /// Reads what `write` has written; `None` at the end.
    fn read(from: &mut Reader) -> Option<Self>;

    /// The same as [`Ord::cmp`], but perhaps quicker.
    fn quick_cmp(&self, other: &Self) -> cmp::Ordering {
        self.cmp(other)
    }
}

impl<const N: usize> SortRow for [u8; N] {
    fn memory_bytes(&self) -> usize {
        N
    }

    fn write(&self, to: &mut Vec<u8>) {
        to.put(self);
    }

    fn read(from: &mut Reader) -> Option<Self> {
        from.array().ok()
    }

    fn quick_cmp(&self, other: &Self) -> cmp::Ordering {
        // Most rows differ in their first eight bytes, which compare faster as one number.
        let lead = |row: &Self| row.first_chunk().map(|lead| u64::from_be_bytes(*lead));
        lead(self).cmp(&lead(other)).then_with(|| self.cmp(other))
    }
}

impl SortRow for Vec<u8> {
    fn memory_bytes(&self) -> usize {
        2 * size_of::<Self>() + self.capacity()
    }

    fn write(&self, to: &mut Vec<u8>) {
        to.put_sized(self);
    }

    fn read(from: &mut Reader) -> Option<Self> {
        from.sized().ok().map(<[u8]>::to_vec)
    }
}

/// Gathers rows.
pub(crate) struct Sorter<R> {
    rows: Vec<R>,
    memory_bytes: usize,
    /// Each of its parts holds whole rows.
    spill: Spill,
    /// For each sorted run that has been spilled, the numbers of its parts.
    runs: Vec<Range<usize>>,
}

/// A private file for what does not fit in memory. It is made at the first write, and removed when this is dropped.
pub(crate) struct Spill {
    fs: Arc<dyn Fs>,
    path: PathBuf,
    file: Option<Box<dyn File>>,
    /// Where in the file each call of [`append`](Self::append) has put its bytes.
    pub parts: Vec<Range<u64>>,
}

impl Spill {
    pub fn new(fs: Arc<dyn Fs>, scratch_dir: &Path) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let path = scratch_dir.join(format!("spill-{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        Self { fs, path, file: None, parts: Vec::new() }
    }

    /// The file, which the first call creates.
    fn file(&mut self) -> io::Result<&mut Box<dyn File>> {
        let Self { fs, path, file, .. } = self;
        Ok(match file {
            Some(file) => file,
            None => {
                fs.create_private_dirs(path.parent().unwrap_or(path))?;
                file.insert(fs.open_write(path)?)
            }
        })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file().map(drop).at("create", &self.path)?;
        self.write_part(bytes).at("write", &self.path)
    }

    /// As [`append`](Self::append), for a caller that has to give the system's own error.
    pub fn write_part(&mut self, bytes: &[u8]) -> io::Result<()> {
        let start = self.parts.last().map_or(0, |last| last.end);
        self.file()?.write_at(bytes, start)?;
        self.parts.push(start..start + bytes.len() as u64);
        Ok(())
    }

    /// Fills `bytes` with what has been written at `offset`.
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        let read =
            self.file.as_ref().map_or(Ok(0), |file| file.read_at(bytes, offset)).at("read", &self.path)?;
        if read < bytes.len() {
            return Err(io::ErrorKind::UnexpectedEof.into()).at("read", &self.path);
        }
        Ok(())
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        if self.file.take().is_some() {
            // What is left behind goes when the scratch directory is next cleared.
            let _ = self.fs.remove_file(&self.path);
        }
    }
}

impl<R: SortRow> Sorter<R> {
    /// The directory is created if anything has to be spilled.
    pub fn new(fs: Arc<dyn Fs>, scratch_dir: &Path) -> Self {
        Self { rows: Vec::new(), memory_bytes: 0, spill: Spill::new(fs, scratch_dir), runs: Vec::new() }
    }

    pub fn push(&mut self, row: R) -> Result<()> {
        self.memory_bytes += row.memory_bytes();
        self.rows.push(row);
        if self.memory_bytes < BUFFER_BYTES { Ok(()) } else { self.spill() }
    }

    fn spill(&mut self) -> Result<()> {
        self.rows.sort_unstable_by(R::quick_cmp);
        let first_part = self.spill.parts.len();
        let mut part = Vec::new();
        for row in self.rows.drain(..) {
            if part.len() >= PART_BYTES {
                self.spill.append(&part)?;
                part.clear();
            }
            row.write(&mut part);
        }
        self.spill.append(&part)?;
        self.runs.push(first_part..self.spill.parts.len());
        self.memory_bytes = 0;
        Ok(())
    }

    /// Every row, in order. Repeated rows are kept.
    pub fn finish(mut self) -> Result<Sorted<R>> {
        self.rows.sort_unstable_by(R::quick_cmp);
        let spilled_run = |parts| SortedRun { rows: Vec::new().into_iter(), parts };
        let mut runs: Vec<_> = self.runs.into_iter().map(spilled_run).collect();
        runs.push(SortedRun { rows: self.rows.into_iter(), parts: 0..0 });
        let mut sorted = Sorted { spill: self.spill, runs, heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run))?;
        Ok(sorted)
    }
}

/// What is left of one sorted run: first the `rows` in memory, and then these `parts` of the spill.
struct SortedRun<R> {
    rows: std::vec::IntoIter<R>,
    parts: Range<usize>,
}

/// The rows of a [`Sorter`], in order.
pub(crate) struct Sorted<R> {
    spill: Spill,
    runs: Vec<SortedRun<R>>,
    /// The least row of each run that has any left, with the number of that run.
    heads: BinaryHeap<Reverse<(R, usize)>>,
}

impl<R: SortRow> Sorted<R> {
    /// Leaves out repeated rows.
    pub fn distinct(self) -> impl Iterator<Item = Result<R>> {
        self.dedup_by(
            |earlier, later| matches!((earlier, later), (Ok(earlier), Ok(later)) if earlier == later),
        )
    }

    /// Moves the next row of a run to `heads`.
    fn advance(&mut self, number: usize) -> Result<()> {
        let run = &mut self.runs[number];
        if run.rows.len() == 0
            && let Some(part) = run.parts.next()
        {
            let Range { start, end } = self.spill.parts[part];
            let mut bytes = vec![0; (end - start) as usize];
            self.spill.read_at(&mut bytes, start)?;
            let mut from = Reader(&bytes);
            run.rows = Vec::from_iter(std::iter::from_fn(|| R::read(&mut from))).into_iter();
        }
        if let Some(row) = run.rows.next() {
            self.heads.push(Reverse((row, number)));
        }
        Ok(())
    }
}

impl<R: SortRow> Iterator for Sorted<R> {
    type Item = Result<R>;

    fn next(&mut self) -> Option<Self::Item> {
        let Reverse((row, run)) = self.heads.pop()?;
        Some(self.advance(run).and(Ok(row)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_rows_than_fit_in_memory_come_back_sorted_and_leave_no_file() {
        let seed = 7;
        println!("seed {seed}");
        let dir = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut sorter = Sorter::<[u8; 4096]>::new(crate::host::Host::real().fs, dir.path());
        let mut leads: Vec<u16> = (0..10_000).map(|_| random.u16(..)).collect();
        for lead in &leads {
            let mut row = [0; 4096];
            row[7..9].copy_from_slice(&lead.to_be_bytes());
            sorter.push(row).unwrap();
        }
        assert_eq!(sorter.runs.len(), 2);
        let sorted = sorter.finish().unwrap().map(|row| row.map(|row| u16::from_be_bytes([row[7], row[8]])));
        leads.sort();
        assert_eq!(sorted.collect::<Result<Vec<_>>>().unwrap(), leads);
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    }
}
