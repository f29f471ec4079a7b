//! Writing a day index, in two passes with a sort between them, so that a day of any size fits in memory.
//!
//! [`DayRows`] turns each log into rows, the caller sorts them by their bytes, and [`DayWriter`] takes them.

use std::io::{self, Write};

use super::day::{BLOCKS, BLOOM, BY_ID, BY_PARENT, BY_TARGET, CONTAINERS, MAGICS, TABLES, TOMBSTONES};
use super::paged::PagedWriter;
use super::{DayMeta, Filter, Part};
use crate::{Address, Addresses, EntryName, FIRST_FORMAT, Fact, Hash, Kind, LogRead, Period, Version};

/// The length of a row of the by-ID table in its narrow form.
pub const NARROW_ROW_BYTES: usize = 32;
/// The length of a row of the by-ID table in its wide form.
pub const WIDE_ROW_BYTES: usize = 88;
/// The length of a row on its way to any other table: the table's number, then its key.
pub const EDGE_ROW_BYTES: usize = 38;

pub(super) fn row<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let (mut row, mut at) = ([0; N], 0);
    for field in fields {
        row[at..at + field.len()].copy_from_slice(field);
        at += field.len();
    }
    row
}

/// Turns the logs of one day, in order, into rows. `N` chooses the form of the by-ID table.
#[derive(Default)]
pub struct DayRows<const N: usize> {
    addresses: Addresses,
    last_parent: Option<Hash>,
    /// No fewer than the filter will have.
    filter_keys: usize,
    records: u32,
    max_version: Version,
    has_records_of_format_2: bool,
}

impl<const N: usize> DayRows<N> {
    /// The rows for the whole of the next log. Records that are not `wanted` are counted and left out.
    pub fn add_log(
        &mut self,
        number: u32,
        log: &LogRead,
        wanted: &dyn Fn(&Fact) -> bool,
    ) -> (Vec<[u8; N]>, Vec<[u8; EDGE_ROW_BYTES]>) {
        let (mut ids, mut others) = (Vec::new(), Vec::new());
        let (number, mut blocks) = (number.to_be_bytes(), log.blocks.iter().peekable());
        let (mut block, mut offset) = ([0; 4], 0u32);
        self.has_records_of_format_2 |= log.facts.format() > FIRST_FORMAT;
        for (at, fact) in (0u32..).zip(log.facts.iter()) {
            if let Some(next) = blocks.next_if(|next| next.first_record == at) {
                (block, offset) = (next.offset.to_be_bytes(), 0);
                others.push(row(&[&[BLOCKS as u8], &number, &at.to_be_bytes(), &block]));
            }
            let record = fact.record;
            if wanted(&fact) {
                let id = record.id();
                ids.push(match N {
                    WIDE_ROW_BYTES => {
                        row(&[&id.0, &record.encode(false), &number, &block, &offset.to_be_bytes()])
                    }
                    _ => row(&[&id.0, &record.version.0.to_be_bytes(), &number, &at.to_be_bytes()]),
                });
                self.add_others(&fact, id, &mut others);
            }
            offset += record.payload_bytes;
            self.records += 1;
        }
        (ids, others)
    }

    fn add_others(&mut self, fact: &Fact, id: Hash, rows: &mut Vec<[u8; EDGE_ROW_BYTES]>) {
        let (record, ordinal) = (fact.record, self.records.to_be_bytes());
        let edge = |node: Address, implied: bool| {
            row(&[&[BY_PARENT as u8], &node.parent.0, &node.name.0, &[implied.into()], &ordinal])
        };
        if self.last_parent.replace(record.address.parent) != Some(record.address.parent) {
            let before = rows.len();
            self.addresses.with_ancestors(fact.payload.path, |ancestor| rows.push(edge(ancestor, true)));
            self.filter_keys += 1 + rows.len() - before;
        }
        rows.push(edge(record.address, false));
        if let Some(target) = record.kind.target(fact.payload.value) {
            rows.push(row(&[&[BY_TARGET as u8], &target.address().id().0, &ordinal]));
        }
        match record.kind {
            Kind::Entry => rows.push(row(&[&[CONTAINERS as u8], &id.0])),
            Kind::Large => rows.push(row(&[&[BY_TARGET as u8], &Hash::default().0, &ordinal])),
            Kind::Tombstone => {
                let creator = EntryName(record.address.name.0).creator();
                rows.push(row(&[&[TOMBSTONES as u8], &creator, &id.0, &ordinal]));
            }
            _ => {}
        }
        self.filter_keys += 1;
        self.max_version = self.max_version.max(record.version);
    }

    /// Starts the file.
    pub fn writer<W: Write>(self, to: W) -> DayWriter<W, N> {
        let filter = Filter::new(self.filter_keys);
        let file = PagedWriter::new(to, MAGICS[usize::from(self.has_records_of_format_2)]);
        DayWriter { file, filter, last_edge: [0; EDGE_ROW_BYTES], rows: self }
    }
}

/// Takes all the by-ID rows in order, then all the others in order.
pub struct DayWriter<W, const N: usize> {
    file: PagedWriter<W>,
    filter: Filter,
    last_edge: [u8; EDGE_ROW_BYTES],
    rows: DayRows<N>,
}

impl<W: Write, const N: usize> DayWriter<W, N> {
    /// The next row of the by-ID table.
    pub fn id_row(&mut self, sorted: &[u8; N]) -> io::Result<()> {
        self.filter.insert(Hash(row(&[&sorted[..16]])));
        self.file.append(BY_ID, sorted)
    }

    /// The next row of another table.
    pub fn other_row(&mut self, sorted: &[u8; EDGE_ROW_BYTES]) -> io::Result<()> {
        let (table, key) = (usize::from(sorted[0]), &sorted[1..]);
        let stored_bytes = match table {
            BLOCKS => 12,
            BY_TARGET => 20,
            CONTAINERS => 16,
            TOMBSTONES => 25,
            _ => return self.edge_row(sorted),
        };
        self.file.append(table, &key[..stored_bytes])
    }

    fn edge_row(&mut self, sorted: &[u8; EDGE_ROW_BYTES]) -> io::Result<()> {
        let last = std::mem::replace(&mut self.last_edge, *sorted);
        // One record is enough to show that a child exists.
        if sorted[33] == 1 && last[..33] == sorted[..33] {
            return Ok(());
        }
        if last[..5] != sorted[..5] {
            self.filter.insert(Filter::parent_key(&sorted[1..]));
        }
        self.file.append(BY_PARENT, &row::<8>(&[&sorted[1..5], &sorted[34..]]))
    }

    /// Ends the file, and returns it as its month lists it.
    pub fn finish(mut self, meta: &DayMeta) -> io::Result<Part> {
        assert_eq!(meta.wide, N == WIDE_ROW_BYTES, "the trailer names the form of the rows");
        self.file.append(BLOOM, self.filter.bytes())?;
        let index = self.file.finish(TABLES, &meta.encode())?;
        let DayRows { max_version, records, .. } = self.rows;
        Ok(Part { period: Period::Day(meta.day), index, max_version, records: records.into(), days: 1 })
    }
}
