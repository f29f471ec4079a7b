//! Finds the keys that an input repeats, and the stored keys that it lacks, in bounded memory.

use leaflog_format::{Hash, PathRef};

use super::spool::Spool;
use crate::error::{Error, Result};
use crate::json::quote;
use crate::sorter::Sorter;
use crate::store::Store;

/// Lines count from 1, so this stands for a key of the store.
const STORED: u64 = 0;

pub(super) struct Keys {
    /// The hash of a path, its number in `paths`, and its line.
    rows: Sorter<32>,
    /// The numbers of the paths that only the store has.
    lacking: Sorter<8>,
    paths: Spool<1, 1>,
    count: u64,
}

impl Keys {
    pub fn new(store: &Store) -> Self {
        let (fs, scratch) = (&store.shared().host.fs, store.shared().scratch());
        let (rows, lacking) = (Sorter::new(fs.clone(), &scratch), Sorter::new(fs.clone(), &scratch));
        Self { rows, lacking, paths: Spool::new(store), count: 0 }
    }

    /// Notes a key of the input. They all come before those of the store.
    pub fn given(&mut self, path: PathRef, line: u64) -> Result<()> {
        let mut row = [0; 32];
        row[..16].copy_from_slice(&Hash::of(path.bytes()).0);
        row[16..].copy_from_slice([self.count, line].map(u64::to_be_bytes).as_flattened());
        self.rows.push(row)?;
        self.paths.push([self.count], [path.bytes()])?;
        self.count += 1;
        Ok(())
    }

    pub fn stored(&mut self, path: PathRef) -> Result<()> {
        self.given(path, STORED)
    }

    /// Fails at the first key that the input repeats. Otherwise calls `each` with the keys that only the store has.
    pub fn finish(mut self, mut each: impl FnMut(PathRef) -> Result<()>) -> Result<()> {
        let word = |row: &[u8; 32], at: usize| u64::from_be_bytes(row.as_chunks().0[at]);
        let (mut previous, mut repeat) = (None::<[u8; 32]>, None);
        for row in self.rows.finish()? {
            let row = row?;
            let (number, line) = (word(&row, 2), word(&row, 3));
            match previous.replace(row).filter(|previous| previous[..16] == row[..16]) {
                None if line == STORED => self.lacking.push(number.to_be_bytes())?,
                Some(first) if line != STORED => {
                    repeat = repeat.into_iter().chain([(number, line, word(&first, 3))]).min();
                }
                _ => {}
            }
        }
        let mut lacking = self.lacking.finish()?.map(|number| number.map(u64::from_be_bytes));
        let mut next = lacking.next().transpose()?;
        self.paths.read(|[number], [path]| match repeat {
            Some((repeated, line, first)) if repeated == number => {
                let key = quote(PathRef::trusted(path).key());
                Err(Error::invalid(format_args!(
                    "line {line}: the key {key} was already used on line {first}"
                )))
            }
            None if next == Some(number) => {
                next = lacking.next().transpose()?;
                each(PathRef::trusted(path))
            }
            _ => Ok(()),
        })
    }
}
