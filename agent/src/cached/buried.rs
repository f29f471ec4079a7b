//! Rows that are kept out of the way of listings.
//!
//! A removal leaves a node behind, which says that older writes to that place are dead. If such nodes stayed among their
//! siblings, a listing of a queue would step over every item that the queue has ever held. So the sweep *buries* them:
//! their rows move to [`Space::Buried`], where only a lookup by path, or a walk over all records, meets them. A node
//! leaves that space again as soon as a write to it, or beneath it, could make it show.

use leaflog_format::PathRef;

use super::Cached;
use super::keys::{self, Space};
use super::row::Row;
use crate::error::Result;
use crate::tree::KeyRange;

/// The key under which the row of `path` lies while it is buried.
pub(super) fn key(path: PathRef) -> Vec<u8> {
    keys::with_node(path, |key| Space::Buried.key(&[key]))
}

/// The key of a child and its row.
type ChildRow<'a> = Result<(&'a [u8], &'a [u8])>;

impl Cached {
    pub(super) fn buried_row(&self, path: PathRef) -> Result<Option<Row<'_>>> {
        if !self.0.may_have_keys_that_start_with(Space::Buried as u8) {
            return Ok(None);
        }
        self.get(&key(path))?.map(Row::split).transpose()
    }

    /// The rows of children that are spread, in the order of `range`. The buried ones are among them if it asks for those.
    pub(super) fn spread_rows<'a>(
        &'a self,
        parent: PathRef,
        range: &KeyRange,
    ) -> impl Iterator<Item = ChildRow<'a>> + use<'a> {
        let (from, until) = keys::children(parent, range);
        let reverse = range.reverse;
        let rows_in = |space: &[u8]| {
            // A child's own key follows its depth, its parent's path and a separator.
            let key_start = space.len() + parent.bytes().len() + 2;
            let rows = self.0.range(&[space, &from].concat(), &[space, &until].concat(), reverse);
            rows.map(move |row| -> ChildRow<'a> {
                let (key, row) = row?;
                Ok((&key[key_start..], row))
            })
        };
        let wants_buried = !range.may_skip_dead && self.0.may_have_keys_that_start_with(Space::Buried as u8);
        let buried = wants_buried.then(|| rows_in(&[Space::Buried as u8])).into_iter().flatten();
        itertools::merge_join_by(rows_in(&[]), buried, move |row: &ChildRow, other: &ChildRow| {
            match (row, other) {
                (Ok((key, _)), Ok((other, _))) => (key < other) != reverse,
                (row, _) => row.is_err(),
            }
        })
        .map(itertools::Either::into_inner)
    }
}
