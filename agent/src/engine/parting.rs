//! What a machine does before it believes a twin's index of a day that the two wrote differently.

use leaflog_format::index::DayIndex;
use leaflog_format::{Hash, Kind, NodePath, PathRef};

use super::Engine;
use super::ancestor::Ancestor;
use crate::cached::bad_row;
use crate::cached::keys::Space;
use crate::error::Result;
use crate::folder::FolderFile;
use crate::tree::{Origin, Source, View};

impl Engine {
    /// Whether it is safe to take from a rewritten index which entries are gone. It is not while the index
    /// is a twin's, and lacks entries that this machine made that day: those first get new names.
    pub(super) fn has_no_orphans(&mut self, index: &DayIndex<FolderFile>) -> Result<bool> {
        let (machine, day) = (index.meta.machine, index.meta.day);
        let Some(ancestor) = self.parted_on(index) else { return Ok(true) };
        if ancestor.carried.is_none() {
            return Ok(false);
        }
        let (view, mut orphans) = (View::new(&self.cached, &self.shared.objects), Vec::new());
        let is_carried = |origin: Origin| origin.machine != machine && self.has_been(origin.machine);
        for row in self.cached.scan(&Space::Entry.of_birth(&machine.creator(), day, &[])) {
            let path = PathRef::decode(row?.1).map_err(bad_row)?;
            let (spot, node) = view.locate(path)?;
            if spot.live(&node).is_some_and(|container| is_carried(container.origin)) {
                match index.proves_gone(path.address().id()) {
                    Ok(gone) => orphans.extend(gone.then(|| path.to_path())),
                    // The day then stays pending, and its index is read again.
                    Err(_) => return Ok(false),
                }
            }
        }
        let none = orphans.is_empty();
        self.orphans.extend(orphans);
        Ok(none)
    }

    /// The entries of a twin's rewritten day that this machine has deleted. They must not count as gone here,
    /// or their tombstones would go: a machine that has read both histories of the day trusts neither's index.
    pub(super) fn deleted_on_parting(&self, index: &DayIndex<FolderFile>) -> Result<Vec<Hash>> {
        let Some(ancestor) = self.parted_on(index) else { return Ok(Vec::new()) };
        let mut deleted = Vec::new();
        for row in self.cached.scan(&Space::Entry.of_birth(&ancestor.id.creator(), index.meta.day, &[])) {
            let path = PathRef::decode(row?.1).map_err(bad_row)?;
            let content = self.cached.node(path)?.and_then(|node| node.content);
            let is_mine = content
                .is_some_and(|cell| cell.kind == Kind::Tombstone && self.has_been(cell.origin.machine));
            deleted.extend(is_mine.then(|| path.address().id()));
        }
        Ok(deleted)
    }

    /// The former id whose index this is, if the index tells another history of its day than this machine wrote.
    fn parted_on(&self, index: &DayIndex<FolderFile>) -> Option<&Ancestor> {
        let ancestor = self.state.ancestors.iter().find(|ancestor| ancestor.id == index.meta.machine)?;
        (ancestor.first_hash(index.meta.day)? != index.first_hash()).then_some(ancestor)
    }

    /// The entries that the last pass found to need new names.
    pub fn take_orphans(&mut self) -> Vec<NodePath> {
        std::mem::take(&mut self.orphans)
    }
}
