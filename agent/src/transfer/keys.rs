//! Finds the keys that an input repeats, and the stored keys that it lacks, in bounded memory.

use leaflog_format::{Hash, PathRef};

use super::spool::Spool;
use crate::error::{Error, Result};
use crate::json::quote;
use crate::sorter::Sorter;
use crate::store::Store;

/// The line of a key that comes from the store. No key of the input has it, since lines count from 1.
const STORED: u64 = 0;
/// The line of a key that the input may have more than once.
const REPEATABLE: u64 = u64::MAX;

pub(crate) struct KeyCheck {
    /// Every [`Occurrence`]. Sorting brings those of one path together, in the order in which they were noted.
    occurrences: Sorter<[u8; 32]>,
    /// The numbers of the paths that only the store has.
    only_stored: Sorter<[u8; 8]>,
    /// Every path, with its number.
    paths: Spool<1, 1>,
    count: u64,
}

/// One mention of a path, in the input or in the store.
#[derive(Clone, Copy)]
struct Occurrence {
    path_hash: u128,
    number: u64,
    line: u64,
}

impl Occurrence {
    fn encode(self) -> [u8; 32] {
        let mut row = [0; 32];
        row[..16].copy_from_slice(&self.path_hash.to_be_bytes());
        row[16..].copy_from_slice([self.number, self.line].map(u64::to_be_bytes).as_flattened());
        row
    }

    fn decode(row: [u8; 32]) -> Self {
        let word = |at: usize| u64::from_be_bytes(row.as_chunks().0[at]);
        Self { path_hash: u128::from_be_bytes(row.as_chunks().0[0]), number: word(2), line: word(3) }
    }
}

/// A key that the input has already used on `first_line`.
struct Repeat {
    again: Occurrence,
    first_line: u64,
}

impl KeyCheck {
    pub fn new(store: &Store) -> Self {
        let fs = &store.shared().host.fs;
        let scratch = store.shared().scratch();
        Self {
            occurrences: Sorter::new(fs.clone(), &scratch),
            only_stored: Sorter::new(fs.clone(), &scratch),
            paths: Spool::new(store),
            count: 0,
        }
    }

    /// Notes a key of the input. That must come before the same key is noted as stored.
    pub fn given(&mut self, path: PathRef, line: u64) -> Result<()> {
        let path_hash = u128::from_be_bytes(Hash::of(path.bytes()).0);
        self.occurrences.push(Occurrence { path_hash, number: self.count, line }.encode())?;
        self.paths.push([self.count], [path.bytes()])?;
        self.count += 1;
        Ok(())
    }

    /// Notes a key of an input that has no lines, and in which a repeat is no fault.
    #[cfg(feature = "service")]
    pub fn given_once_or_more(&mut self, path: PathRef) -> Result<()> {
        self.given(path, REPEATABLE)
    }

    pub fn stored(&mut self, path: PathRef) -> Result<()> {
        self.given(path, STORED)
    }

    /// Fails at the first key that the input repeats. Otherwise calls `each` with the keys that only the store has.
    pub fn finish(mut self, mut each: impl FnMut(PathRef) -> Result<()>) -> Result<()> {
        let mut previous: Option<Occurrence> = None;
        let mut first_repeat: Option<Repeat> = None;
        for row in self.occurrences.finish()? {
            let current = Occurrence::decode(row?);
            let is_earliest = first_repeat.as_ref().is_none_or(|repeat| current.number < repeat.again.number);
            match previous.replace(current).filter(|earlier| earlier.path_hash == current.path_hash) {
                None if current.line == STORED => self.only_stored.push(current.number.to_be_bytes())?,
                Some(earlier) if !matches!(current.line, STORED | REPEATABLE) && is_earliest => {
                    first_repeat = Some(Repeat { again: current, first_line: earlier.line });
                }
                _ => {}
            }
        }
        let mut only_stored = self.only_stored.finish()?.map(|number| number.map(u64::from_be_bytes));
        let mut next = only_stored.next().transpose()?;
        self.paths.read(|[number], [path]| match &first_repeat {
            Some(Repeat { again, first_line }) if again.number == number => {
                let key = quote(PathRef::trusted(path).key());
                let message = format!("the key {key} was already used on line {first_line}");
                Err(Error::invalid(format_args!("line {}: {message}", again.line)))
            }
            None if next == Some(number) => {
                next = only_stored.next().transpose()?;
                each(PathRef::trusted(path))
            }
            _ => Ok(()),
        })
    }
}
