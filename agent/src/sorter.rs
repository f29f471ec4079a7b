//! Sorts fixed-width rows by their bytes in bounded memory, spilling sorted runs to a private file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{IoContext, Result};
use crate::host::{File, Fs};

const BUFFER_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 128 << 10;

/// Gathers rows of `N` bytes, at least eight.
pub(crate) struct Sorter<const N: usize> {
    rows: Vec<[u8; N]>,
    spill: Spill,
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

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let Self { fs, path, file, parts } = self;
        let file = match file {
            Some(file) => file,
            None => {
                fs.create_private_dirs(path.parent().unwrap_or(path)).at("create", path)?;
                file.insert(fs.open_write(path).at("create", path)?)
            }
        };
        let start = parts.last().map_or(0, |last| last.end);
        file.write_at(bytes, start).at("write", path)?;
        parts.push(start..start + bytes.len() as u64);
        Ok(())
    }

    /// Fills `bytes` with what has been written at `offset`.
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        let read =
            self.file.as_ref().map_or(Ok(0), |file| file.read_at(bytes, offset)).at("read", &self.path)?;
        if read < bytes.len() {
            return Err(std::io::ErrorKind::UnexpectedEof.into()).at("read", &self.path);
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

impl<const N: usize> Sorter<N> {
    /// The directory is created if anything has to be spilled.
    pub fn new(fs: Arc<dyn Fs>, scratch_dir: &Path) -> Self {
        Self { rows: Vec::new(), spill: Spill::new(fs, scratch_dir) }
    }

    pub fn push(&mut self, row: [u8; N]) -> Result<()> {
        self.rows.push(row);
        if self.rows.len() * N < BUFFER_BYTES { Ok(()) } else { self.spill() }
    }

    fn sort(&mut self) {
        // Most rows differ in their first eight bytes, which compare faster as one number.
        let lead = |row: &[u8; N]| row.first_chunk().map(|lead| u64::from_be_bytes(*lead));
        self.rows.sort_unstable_by(|a, b| lead(a).cmp(&lead(b)).then_with(|| a.cmp(b)));
    }

    fn spill(&mut self) -> Result<()> {
        self.sort();
        self.spill.append(self.rows.as_flattened())?;
        self.rows.clear();
        Ok(())
    }

    /// Every row, in order. Repeated rows are kept.
    pub fn finish(mut self) -> Result<Sorted<N>> {
        self.sort();
        let spilled_run = |on_disk| SortedRun { rows: Vec::new().into_iter(), on_disk };
        let mut runs: Vec<_> = self.spill.parts.iter().cloned().map(spilled_run).collect();
        runs.push(SortedRun { rows: self.rows.into_iter(), on_disk: 0..0 });
        let mut sorted = Sorted { spill: self.spill, runs, heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run))?;
        Ok(sorted)
    }
}

/// What is left of one sorted run: first the `rows` in memory, and then the bytes `on_disk`.
struct SortedRun<const N: usize> {
    rows: std::vec::IntoIter<[u8; N]>,
    on_disk: Range<u64>,
}

/// The rows of a [`Sorter`], in order.
pub(crate) struct Sorted<const N: usize> {
    spill: Spill,
    runs: Vec<SortedRun<N>>,
    /// The least row of each run that has any left, with the number of that run.
    heads: BinaryHeap<Reverse<([u8; N], usize)>>,
}

impl<const N: usize> Sorted<N> {
    /// Leaves out repeated rows.
    pub fn distinct(self) -> impl Iterator<Item = Result<[u8; N]>> {
        let mut previous = None;
        self.filter(move |row| !row.as_ref().is_ok_and(|row| previous.replace(*row) == Some(*row)))
    }

    /// Moves the next row of a run to `heads`.
    fn advance(&mut self, number: usize) -> Result<()> {
        let run = &mut self.runs[number];
        if run.rows.len() == 0 && !run.on_disk.is_empty() {
            let rows_left = (run.on_disk.end - run.on_disk.start) as usize / N;
            let mut rows = vec![[0; N]; rows_left.min(READ_BYTES / N)];
            let bytes = rows.as_flattened_mut();
            self.spill.read_at(bytes, run.on_disk.start)?;
            run.on_disk.start += bytes.len() as u64;
            run.rows = rows.into_iter();
        }
        if let Some(row) = run.rows.next() {
            self.heads.push(Reverse((row, number)));
        }
        Ok(())
    }
}

impl<const N: usize> Iterator for Sorted<N> {
    type Item = Result<[u8; N]>;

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
        let mut sorter = Sorter::<4096>::new(crate::host::Host::real().fs, dir.path());
        let mut leads: Vec<u16> = (0..10_000).map(|_| random.u16(..)).collect();
        for lead in &leads {
            let mut row = [0; 4096];
            row[7..9].copy_from_slice(&lead.to_be_bytes());
            sorter.push(row).unwrap();
        }
        assert_eq!(sorter.spill.parts.len(), 2);
        let sorted = sorter.finish().unwrap().map(|row| row.map(|row| u16::from_be_bytes([row[7], row[8]])));
        leads.sort();
        assert_eq!(sorted.collect::<Result<Vec<_>>>().unwrap(), leads);
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    }
}
