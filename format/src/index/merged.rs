//! The merged table of a finished month or year: which of its days to ask.
//!
//! It names days, not places in logs, so it stays right when a day is compacted: a record that has left a
//! day was garbage, and so is every lower record of its register, or it is in a later day.

use std::io::{self, Write};

use super::day::{BY_PARENT, LazyFilter};
use super::day_writer::row;
use super::paged::{Bytes, Magic, Paged, PagedWriter};
use super::{DayIndex, FileId, Filter};
use crate::{Day, Hash};

const MAGIC: Magic = b"LEAFLGM1";
const NODES: usize = 0;
const PARENTS: usize = 1;
const BLOOM: usize = 2;
const TABLES: usize = 3;

/// The length of a row on its way to a merged table: the table, an ID, the inverted version, a day.
pub const MERGED_ROW_BYTES: usize = 29;

impl<B: Bytes> DayIndex<B> {
    /// This day's rows for a merged table. The caller sorts those of all days for a [`MergedWriter`].
    pub fn merged_rows(&self) -> impl Iterator<Item = Result<[u8; MERGED_ROW_BYTES], B::Error>> {
        let day = self.meta.day.number().to_be_bytes();
        let nodes = self.versions().map(move |found| {
            let (id, version) = found?;
            // Bundles never beat one another, so the table must name every day that has one. Equal versions see to that.
            let version = if id.0.ends_with(&[0; 4]) { 0 } else { version.0 };
            Ok(row(&[&[NODES as u8], &id.0, &(!version).to_be_bytes(), &day]))
        });
        let mut last = None;
        let parents = (0..self.file.row_count::<8>(BY_PARENT)).filter_map(move |number| {
            match self.file.row::<8>(BY_PARENT, number).map(|edge| Filter::parent_key(&edge)) {
                Ok(key) if last.replace(key) == Some(key) => None,
                key => Some(key.map(|key| row(&[&[PARENTS as u8], &key.0, &[0; 8], &day]))),
            }
        });
        nodes.chain(parents)
    }
}

/// Takes the sorted rows of all of a period's days.
pub struct MergedWriter<W> {
    file: PagedWriter<W>,
    filter: Filter,
    kept: Option<[u8; MERGED_ROW_BYTES]>,
}

impl<W: Write> MergedWriter<W> {
    /// Starts a table for so many rows.
    pub fn new(to: W, rows: usize) -> Self {
        Self { file: PagedWriter::new(to, MAGIC), filter: Filter::new(rows), kept: None }
    }

    /// The next row. Of a register's rows, only those with its highest version are kept.
    pub fn row(&mut self, sorted: &[u8; MERGED_ROW_BYTES]) -> io::Result<()> {
        match self.kept {
            Some(kept) if kept[..17] != sorted[..17] => self.filter.insert(Hash(row(&[&sorted[1..17]]))),
            Some(kept) if kept == *sorted || kept[..25] != sorted[..25] => return Ok(()),
            Some(_) => {}
            None => self.filter.insert(Hash(row(&[&sorted[1..17]]))),
        }
        self.kept = Some(*sorted);
        let (table, day) = (usize::from(sorted[0]), &sorted[25..]);
        self.file.append(table, &sorted[1..5])?;
        self.file.append(table, day)
    }

    /// Ends the file.
    pub fn finish(mut self) -> io::Result<FileId> {
        self.file.append(BLOOM, self.filter.bytes())?;
        self.file.finish(TABLES, &[])
    }
}

/// An open merged table. It holds four bytes of each ID, so it may name a day too many, never one too few.
pub struct MergedTable<B> {
    file: Paged<B>,
    filter: LazyFilter,
}

impl<B: Bytes> MergedTable<B> {
    /// Opens the file `expected`.
    pub fn open(bytes: B, expected: FileId) -> Result<Self, B::Error> {
        let (file, ()) = Paged::open(bytes, Some(expected), (&[MAGIC], TABLES), |_| Ok(()))?;
        Ok(Self { file, filter: LazyFilter::default() })
    }

    /// Checks every page.
    pub fn verify(&self) -> Result<(), B::Error> {
        self.file.verify()
    }

    /// The days with the highest record of the register `id`. For the ID of a node's bundles, all days that have one.
    pub fn days_of_node(&self, id: Hash) -> Result<Vec<Day>, B::Error> {
        self.days(NODES, id)
    }

    /// The days with any edge from `parent`.
    pub fn days_of_parent(&self, parent: Hash) -> Result<Vec<Day>, B::Error> {
        self.days(PARENTS, Filter::parent_key(&parent.0))
    }

    fn days(&self, table: usize, key: Hash) -> Result<Vec<Day>, B::Error> {
        if !self.filter.may_contain(&self.file, BLOOM, key)? {
            return Ok(Vec::new());
        }
        self.file.find::<8, _>(table, &key.0[..4], Day::read)
    }
}
