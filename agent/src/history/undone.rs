//! Tells that an undo has brought back all that a large removal took at a path, without reading what that was.
//!
//! An undo leaves something out only if another write stands in its way, or if its machine did not know of it. So it has brought
//! back everything at each path that nothing else has touched between the removal and the undo, and that has no conflict.

use std::cell::Cell;
use std::collections::BTreeSet;

use leaflog_format::{NodePath, PathRef, Version};

use super::conflicts::contested_paths;
use crate::error::Result;
use crate::store::Published;
use crate::uncached::{Archive, Found};

/// With more paths in doubt than this, all are.
const MAX_PATHS_IN_DOUBT: usize = 20_000;

/// One removal that has been undone, as far as it lies at and beneath one path.
pub(super) struct Undone {
    top: NodePath,
    /// The paths at, above and beneath which the undo may have left something out.
    in_doubt: BTreeSet<NodePath>,
    /// Each path that has one of those beneath it.
    above_those: BTreeSet<NodePath>,
}

impl Undone {
    /// `removal` and `undo` are the versions of the two batches. It scans the logs that lie between them.
    pub fn of(
        now: &Published,
        archive: &Archive,
        top: PathRef,
        removal: Version,
        undo: Version,
    ) -> Result<Self> {
        let mut undone = Self { top: top.to_path(), in_doubt: BTreeSet::new(), above_those: BTreeSet::new() };
        // A write that the removal took before it had arrived is a conflict.
        contested_paths(now, top)?.iter().for_each(|path| undone.doubt(path.as_ref()));
        let mut has_other_removal = false;
        let mut note = |found: Found| {
            // The containers of the entries that come back are dated just after the removal.
            if found.cell.batch_version() != undo && !found.path.as_ref().is_reserved() {
                has_other_removal |= found.is_removal();
                undone.doubt(found.path.as_ref());
            }
            Ok(())
        };
        archive.newest_first(
            &Cell::new(Version(removal.0 + 1)),
            Version(undo.0.saturating_sub(1)),
            &mut note,
        )?;
        // A link or an owned entry does not come back if what it points at has been removed meanwhile, wherever that was.
        if has_other_removal {
            archive.dependants_beneath(top, &mut |found| {
                if found.cell.target().is_some() {
                    undone.doubt(found.path.as_ref());
                }
                Ok(())
            })?;
        }
        Ok(undone)
    }

    fn doubt(&mut self, path: PathRef) {
        if !path.overlaps(self.top.as_ref()) {
            return;
        }
        let path = if self.in_doubt.len() < MAX_PATHS_IN_DOUBT { path } else { self.top.as_ref() };
        self.above_those.extend(path.parent().into_iter().flat_map(PathRef::descent).map(PathRef::to_path));
        self.in_doubt.insert(path.to_path());
    }

    /// Whether all that the removal took at and beneath `path` is known to have come back.
    pub fn has_brought_back(&self, path: PathRef) -> bool {
        !self.above_those.contains(&path.to_path())
            && path.descent().all(|at| !self.in_doubt.contains(&at.to_path()))
    }
}
