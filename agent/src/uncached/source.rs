//! The archive as a tree: the winners of its registers now, or at a moment of the past.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leaflog_format::{EntryName, Kind, NodePath, PathRef, Time, Version};

use super::{Archive, Found};
use crate::error::Result;
use crate::store::{Detached, Snapshot};
use crate::tree::{Cell, Children, KeyRange, Node, Source};

/// The indexes do not hold keys, so children are sorted in memory. More than this takes further passes.
const LISTING_BYTES: usize = 32 << 20;
/// The first pass keeps only this much. Most readers want no more, and the records of other children need not be decoded.
const FIRST_LISTING_BYTES: usize = 128 << 10;
/// Each further pass keeps so many times more than the last.
const LISTING_GROWTH: usize = 16;
/// About what a child takes in a listing besides its key and value.
const CHILD_BYTES: usize = 256;

/// A write that replaces one from a faster clock takes that write's version plus a microsecond. So a run of such writes
/// stays within this of the first version.
const RAISED_JUST_PAST: Duration = Duration::from_millis(1);

/// Which records count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moment {
    /// Those that were written by this time, each by its own writer's clock.
    Time(Time),
    /// Those up to this version.
    Version(Version),
}

impl Moment {
    pub fn time(self) -> Time {
        match self {
            Moment::Time(time) => time,
            Moment::Version(version) => version.time(),
        }
    }

    pub fn includes(self, found: &Found) -> bool {
        self.includes_cell(found.path.as_ref(), &found.cell)
    }

    pub(super) fn includes_cell(self, path: PathRef, cell: &Cell) -> bool {
        match self {
            // It holds writes that other clocks have dated.
            Moment::Time(time) if cell.is_squash(path) => cell.version.time() <= time,
            Moment::Time(time) => {
                // A machine whose clock is slow raises its version just past the write that it replaces. The time
                // printed for that earlier write must still give the state before it was replaced.
                let raised_by = cell.version.time().since(time);
                let replaces_write_of_that_time =
                    cell.wall < time && !raised_by.is_zero() && raised_by < RAISED_JUST_PAST;
                cell.wall <= time && !replaces_write_of_that_time
            }
            Moment::Version(version) => cell.batch_version() <= version,
        }
    }

    /// Whether it includes every record up to `version`. A version is never behind its writer's clock.
    pub(super) fn is_after_all(self, version: Version) -> bool {
        match self {
            Moment::Time(time) => version.time() <= time,
            Moment::Version(limit) => version <= limit,
        }
    }
}

/// The tree that an archive gives at the moment `at`, or without one, as it is now.
pub(crate) struct Tree {
    pub archive: Arc<Archive>,
    pub(super) at: Option<Moment>,
}

impl Tree {
    pub fn snapshot(self) -> Snapshot {
        let shared = self.archive.shared.clone();
        Snapshot::detached(Arc::new(self), shared)
    }

    /// The first children in `range` that fit in `max_bytes`, though at least one, and the range of those that did not.
    fn page(
        &self,
        parent: PathRef,
        range: KeyRange,
        max_bytes: usize,
    ) -> Result<(BTreeMap<String, Node<'static>>, Option<KeyRange>)> {
        let range = match self.at {
            Some(at) => self.archive.without_known_dead(parent, range, at)?,
            None => Some(range),
        };
        let Some(range) = range else { return Ok(Default::default()) };
        let size = |key: &str, node: &Node| {
            CHILD_BYTES + key.len() + node.content.as_ref().map_or(0, |cell| cell.value.len())
        };
        let mut page = BTreeMap::<String, Node>::new();
        let mut bytes = 0;
        // Each child that is dropped from a full page moves the border between these two ranges.
        let wanted = RefCell::new(range.clone());
        let mut rest = None;
        self.archive.beneath_within(parent, &wanted, &mut |child, found| {
            let key = child.key();
            let mut node = Node::default();
            if let Some(earlier) = page.remove(key) {
                bytes -= size(key, &earlier);
                node = earlier;
            }
            if found.path.as_ref() == child && found.counts_at(self.at) && !self.archive.is_purged(&found) {
                node.offer(child, found.cell);
            }
            bytes += size(key, &node);
            page.insert(key.into(), node);
            while bytes > max_bytes
                && page.len() > 1
                && let Some((last, node)) = if range.reverse { page.pop_first() } else { page.pop_last() }
            {
                bytes -= size(&last, &node);
                let (rest, wanted) = (rest.insert(range.clone()), &mut *wanted.borrow_mut());
                if range.reverse {
                    wanted.from = [last.as_bytes(), b"\0"].concat();
                    rest.until = Some(wanted.from.clone());
                } else {
                    rest.from = last.into_bytes();
                    wanted.until = Some(rest.from.clone());
                }
            }
            Ok(())
        })?;
        Ok((page, rest))
    }
}

impl Source for Tree {
    fn node(&self, path: PathRef) -> Result<Option<Node<'_>>> {
        let winner =
            |kind| self.archive.winner(path, kind, self.at).map(|found| found.map(|found| found.cell));
        // No root has content, and no entry has a clear.
        let content = if path.is_root() { None } else { winner(Kind::Value)? };
        let clear = if path.entry_name().is_some() { None } else { winner(Kind::Clear)? };
        let mut node = Node { content, clear };
        for found in self.archive.cached_winners(path)? {
            // In the present, the container of a purged entry still shows that the entry is dead, and not merely late.
            if found.counts_at(self.at) && (self.at.is_none() || !self.archive.is_purged(&found)) {
                node.offer(path, found.cell);
            }
        }
        Ok(Some(node))
    }

    fn children(&self, parent: PathRef, range: &KeyRange) -> Result<Children<'_>> {
        let parent = parent.to_path();
        let reverse = range.reverse;
        let mut page = BTreeMap::new();
        let mut rest = Some(range.clone());
        let mut max_bytes = FIRST_LISTING_BYTES;
        Ok(Box::new(std::iter::from_fn(move || {
            if page.is_empty() {
                match self.page(parent.as_ref(), rest.take()?, max_bytes) {
                    Ok(next) => (page, rest) = next,
                    Err(error) => return Some(Err(error)),
                }
                max_bytes = LISTING_BYTES.min(max_bytes * LISTING_GROWTH);
            }
            let (key, node) = if reverse { page.pop_last() } else { page.pop_first() }?;
            Some(Ok((key.into(), node)))
        })))
    }

    fn is_gone(&self, entry: PathRef, name: EntryName) -> Result<bool> {
        Ok(self.archive.is_gone(entry, name)? || self.archive.is_unlisted(entry, name)?)
    }

    fn referrers(&self, entry: PathRef) -> Result<Vec<NodePath>> {
        let in_folder = self.archive.pointing_at(entry)?.into_iter().map(|found| found.path);
        Ok(in_folder.chain(self.archive.cached_referrers(entry)?).collect())
    }
}

impl Detached for Tree {
    fn is_complete(&self) -> bool {
        self.archive.is_complete()
    }

    fn is_complete_so_far(&self) -> bool {
        self.archive.is_complete_so_far()
    }
}
