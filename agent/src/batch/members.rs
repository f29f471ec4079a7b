//! The records of new rows' members. They are most of an import, and can be hashed before their batch has its turn.

use leaflog_format::{Addresses, Facts, Kind, PathRef, Payload, Time, Version};

use super::{Op, Target};
use crate::json::flat::Flat;

#[derive(Clone, Debug)]
pub(crate) struct Members {
    /// How many rows they are of.
    pub rows: usize,
    pub wall: Time,
    /// They have no version yet.
    pub facts: Facts,
}

impl Members {
    /// Those of every row among `ops`. A commit can use them if all those rows turn out to be new.
    pub fn of_ops(ops: &[Op], wall: Time) -> Self {
        let rows = ops.iter().filter_map(|op| match op {
            Op::Row { at: Target::Path(path), row, .. } => Some((path.as_ref(), row)),
            _ => None,
        });
        Self::of(rows.collect(), wall)
    }

    pub fn of(mut rows: Vec<(PathRef, &Flat)>, wall: Time) -> Self {
        rows.sort_by_cached_key(|(path, _)| (path.depth(), path.child("")));
        let (mut facts, mut addresses, mut bytes) = (Facts::default(), Addresses::default(), Vec::new());
        let size = |(count, bytes), (path, row): &(PathRef, &Flat)| {
            (count + row.len(), bytes + row.len() * path.bytes().len() + row.bytes().len())
        };
        let (count, len) = rows.iter().fold((0, 0), size);
        facts.reserve(count, len);
        for (parent, row) in &rows {
            for (key, value) in row.members() {
                bytes.clear();
                [parent.bytes(), b"\xff", key].into_iter().for_each(|part| bytes.extend_from_slice(part));
                let (path, replaced) = (PathRef::trusted(&bytes), Version(0));
                facts.write(
                    &mut addresses,
                    Version(0),
                    Payload { kind: Kind::Value, wall, replaced, path, value },
                );
            }
        }
        Self { rows: rows.len(), wall, facts }
    }
}
