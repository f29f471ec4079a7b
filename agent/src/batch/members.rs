//! The records of an import's new rows. They are most of the import, and can be made before their batch has its turn.

use leaflog_format::{Addresses, BundleWriter, Facts, Kind, Member, PathRef, Payload, Time, Version};

use super::{Op, Target};
use crate::json::flat::Flat;

/// A longer value stays a single record. That adds little to it, and a lookup of its neighbours need not read it.
pub(crate) const MAX_MEMBER_BYTES: usize = 4 << 10;

#[derive(Clone, Debug)]
pub(crate) struct RowRecords {
    /// How many rows the records belong to.
    pub rows: usize,
    pub wall: Time,
    /// The format that they were made for.
    pub format: u32,
    /// The records, which have no version yet.
    pub facts: Facts,
}

impl RowRecords {
    /// The records of every row among `ops`. A commit can use them if all those rows turn out to be new.
    pub fn of_ops(ops: &[Op], wall: Time, format: u32) -> Self {
        let rows = ops.iter().filter_map(|op| match op {
            Op::Row { at: Target::Path(path), row, .. } => Some((path.as_ref(), row)),
            _ => None,
        });
        Self::of(rows.collect(), wall, format)
    }

    pub fn of(mut rows: Vec<(PathRef, &Flat)>, wall: Time, format: u32) -> Self {
        rows.sort_by_key(|&(path, _)| path);
        let mut records = Self { rows: rows.len(), wall, format, facts: Facts::default() };
        let bytes = rows.iter().map(|(path, row)| path.bytes().len() + row.bytes().len() + 3).sum();
        records.facts.reserve(rows.len(), bytes);
        let mut addresses = Addresses::default();
        for (path, row) in rows {
            if format >= Kind::Bundle.format() {
                records.add_as_bundle(&mut addresses, path, row);
            } else {
                let object = Payload { kind: Kind::Object, wall, replaced: Version(0), path, value: &[] };
                records.facts.write(&mut addresses, Version(0), object);
                records.add_singly(&mut addresses, path, row.members());
            }
        }
        records
    }

    fn add_as_bundle(&mut self, addresses: &mut Addresses, path: PathRef, row: &Flat) {
        let mut bundle = BundleWriter::new(&mut self.facts, addresses, Version(0), self.wall, path);
        bundle.push(Member { below: &[], replaced: Version(0), value: &[] });
        if row.bytes().len() <= MAX_MEMBER_BYTES && bundle.push_written(row.bytes(), row.len()) {
            return bundle.finish();
        }
        let mut long = Vec::new();
        for (key, value) in row.members() {
            if value.len() <= MAX_MEMBER_BYTES {
                bundle.push_child(&[], key, Version(0), value);
            } else {
                long.push((key, value));
            }
        }
        bundle.finish();
        self.add_singly(addresses, path, long.into_iter());
    }

    fn add_singly<'v>(
        &mut self,
        addresses: &mut Addresses,
        row: PathRef,
        members: impl Iterator<Item = (&'v [u8], &'v [u8])>,
    ) {
        let mut bytes = Vec::new();
        for (key, value) in members {
            bytes.clear();
            for part in [row.bytes(), b"\xff", key] {
                bytes.extend_from_slice(part);
            }
            let path = PathRef::trusted(&bytes);
            let payload = Payload { kind: Kind::Value, wall: self.wall, replaced: Version(0), path, value };
            self.facts.write(addresses, Version(0), payload);
        }
    }
}
