//! Reading at a path that goes on into an array.
//!
//! An array is one record, so to the merge nothing lies beneath it. To a reader, a path is a JSON Pointer.

use leaflog_format::{Kind, PathRef};

use super::{Cell, Shown, View};
use crate::error::Result;
use crate::json::Doc;

impl View<'_> {
    /// The part of an array that `path` names, if it names one. Call this where nothing else shows at `path`.
    pub fn part_of_array(&self, path: PathRef) -> Result<Option<Doc>> {
        // Most paths without a value have no array above them, which their nodes tell without the merge.
        let mut depths = Vec::new();
        self.source.descend(path, &mut |at, node| {
            if node.content.as_ref().is_some_and(may_be_array) {
                depths.push(at.depth());
            }
            Ok(())
        })?;
        for above in depths.into_iter().filter_map(|depth| path.descent().find(|at| at.depth() == depth)) {
            if let (_, Shown::Leaf(cell)) = self.read(above)? {
                let whole = self.leaf_doc(above, &cell).map_err(|error| error.within(above))?;
                return whole.part(path.keys().skip(above.depth()));
            }
        }
        Ok(None)
    }
}

pub(super) fn may_be_array(cell: &Cell) -> bool {
    cell.kind == Kind::Large || (cell.kind == Kind::Value && cell.value.starts_with(b"["))
}
