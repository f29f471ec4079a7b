//! Lets a listing of the past start after the children that had been removed by then.
//!
//! The folder can show that a child was dead only by a search for whatever was written beneath it later. That is too slow
//! for a collection of which a million keys have been removed. The cache has done that work already, for the present. Its
//! answer holds for an earlier moment too, as long as it has swept out nothing there on account of a later removal.

use leaflog_format::PathRef;

use super::{Archive, Moment};
use crate::error::Result;
use crate::store::Published;
use crate::tree::{Fate, KeyRange, Node, Source};

impl Archive {
    /// `range` without the keys at its start that are known not to have shown beneath `parent` at the moment `at`. It is `None`
    /// if that is all of them.
    pub(super) fn without_known_dead(
        &self,
        parent: PathRef,
        range: KeyRange,
        at: Moment,
    ) -> Result<Option<KeyRange>> {
        let now = match &self.present {
            Some(now)
                if self.is_level_with_cache && range.may_skip_dead && has_every_key(now, parent, at)? =>
            {
                now
            }
            _ => return Ok(Some(range)),
        };
        // The cache leaves out only the children that their own record, or a clear above them, has removed.
        let first_kept = now.cached.children(parent, &range)?.next().transpose()?.map(|(key, _)| key);
        let mut path = parent.to_path();
        for child in now.cached.children(parent, &KeyRange { may_skip_dead: false, ..range.clone() })? {
            let (key, node) = child?;
            path.push(&key);
            if first_kept.as_ref() == Some(&key) || !was_written_by(at, path.as_ref(), &node) {
                return Ok(Some(range.starting_at(&key)));
            }
            path.pop();
        }
        Ok(None)
    }
}

/// Whether the cache has a node for each child of `parent` that showed at that moment. A child that was removed by itself
/// leaves its node behind until compaction drops it, and history is then no longer whole at that moment. One that went
/// with a clear at or above `parent`, or with an entry there, leaves nothing.
fn has_every_key(now: &Published, parent: PathRef, at: Moment) -> Result<bool> {
    let mut has_later_clear = false;
    now.cached.descend(parent, &mut |path, node| {
        has_later_clear |= node.clear.as_ref().is_some_and(|clear| !at.includes_cell(path, clear));
        Ok(())
    })?;
    Ok(!has_later_clear && !parent.is_reserved() && now.view().locate(parent)?.0.fate == Fate::Shows)
}

fn was_written_by(at: Moment, path: PathRef, node: &Node) -> bool {
    node.cells().all(|cell| at.includes_cell(path, cell))
}
