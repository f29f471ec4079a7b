//! The records of new rows' members. They are most of an import, and can be hashed before their batch has its turn.

use leaflog_format::{Addresses, Facts, Kind, PathRef, Payload, Time, Version};

use super::{Op, Target};
use crate::json::flat::Flat;

#[derive(Clone, Debug)]
pub(crate) struct RowRecords {
    /// How many rows the records belong to.
    pub rows: usize,
    pub wall: Time,
    /// The records, which have no version yet.
    pub facts: Facts,
}

impl RowRecords {
    /// The records of every row among `ops`. A commit can use them if all those rows turn out to be new.
    pub fn of_ops(ops: &[Op], wall: Time) -> Self {
        let rows = ops.iter().filter_map(|op| match op {
            Op::Row { at: Target::Path(path), row, .. } => Some((path.as_ref(), row)),
            _ => None,
        });
        Self::of(rows.collect(), wall)
    }

    pub fn of(mut rows: Vec<(PathRef, &Flat)>, wall: Time) -> Self {
        rows.sort_by_cached_key(|(path, _)| (path.depth(), path.child("")));
        let mut facts = Facts::default();
        let mut addresses = Addresses::default();
        let mut bytes = Vec::new();
        let mut count = 0;
        let mut total_bytes = 0;
        for (path, row) in &rows {
            count += row.len();
            total_bytes += row.len() * path.bytes().len() + row.bytes().len();
        }
        facts.reserve(count, total_bytes);
        for (parent, row) in &rows {
            for (key, value) in row.members() {
                bytes.clear();
                for part in [parent.bytes(), b"\xff", key] {
                    bytes.extend_from_slice(part);
                }
                let path = PathRef::trusted(&bytes);
                let payload = Payload { kind: Kind::Value, wall, replaced: Version(0), path, value };
                facts.write(&mut addresses, Version(0), payload);
            }
        }
        Self { rows: rows.len(), wall, facts }
    }
}
