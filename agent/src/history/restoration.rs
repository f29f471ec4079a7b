//! Copies a part of an earlier state into the operations of a batch.
//!
//! Deleting an entry is final, so a dead one returns as a copy under a new name, with what it owned, and
//! each link to it is pointed at the copy.

use std::collections::BTreeMap;

use leaflog_format::{Kind, NodePath, PathRef, Version};

use super::must_not_be_in_array;
use super::renaming::Renaming;
use super::undo::{Undos, by_lineage};
use crate::batch::{Batch, Op, Summary};
use crate::error::{Error, ErrorKind, Result};
use crate::json::{Doc, Text};
use crate::store::absent;
use crate::tree::{Cell, Fate, KeyRange, Node, Shown, Spot, View};

pub(super) fn files_are_late() -> Error {
    let advice = "`agent status` names them, and `agent wait` returns once they are here";
    Error::new(
        ErrorKind::Pending,
        format_args!(
            "files that may hold part of that state have not arrived, so nothing was changed; {advice}"
        ),
    )
}

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Restore,
    /// Undoing the batch with this version. Other batches may have been undone already. So an entry lives on in its successors,
    /// and a place counts as unchanged if an undo has emptied it again.
    Undo(Version, &'a Undos),
}

/// The path itself, unless an entry on its way is dead.
pub(super) fn by_name(now: &View, path: PathRef) -> Result<Option<NodePath>> {
    match now.locate(path)?.0.fate {
        // The folder has it, and the cache has not read it yet. Bringing it back would make two of it.
        Fate::Pending => Err(files_are_late()),
        fate => Ok((fate == Fate::Shows).then(|| path.to_path())),
    }
}

pub(super) struct Restoration<'a> {
    pub then: View<'a>,
    pub now: View<'a>,
    purpose: Purpose<'a>,
    /// The entries to bring back, each with its content and its owner. The content leaves out dead entries, and links
    /// to them.
    pub dead: BTreeMap<NodePath, (Doc, Option<NodePath>)>,
    /// Links to dead entries, which are written last: where each is, and its target.
    pub links: Vec<(NodePath, NodePath)>,
    /// The links and owned entries that went with a dead entry, and whose places have changed since.
    pub passed_over: Vec<NodePath>,
}

impl<'a> Restoration<'a> {
    pub fn new(then: View<'a>, now: View<'a>, purpose: Purpose<'a>) -> Self {
        Self { then, now, purpose, dead: BTreeMap::new(), links: Vec::new(), passed_over: Vec::new() }
    }

    /// Adds to `batch` the operations that make `path` what it was then.
    pub fn plan(mut self, mut batch: Batch, path: &NodePath, has_whole_tree: bool) -> Result<Batch> {
        let (spot, shown) = self.then.read(path.as_ref())?;
        if shown == Shown::Absent {
            must_not_be_in_array(&self.then, path)?;
            must_not_be_in_array(&self.now, path)?;
            if self.now.read(path.as_ref())?.1 == Shown::Absent {
                return Err(absent(path.as_ref(), has_whole_tree).within("neither then nor now"));
            }
            batch.push(Op::Remove(path.clone().into()));
            return self.add_dead(batch);
        }
        for above in path.as_ref().parent().into_iter().flat_map(PathRef::descent) {
            if above.entry_name().is_some() && !self.shows(above)? {
                return Err(Error::refused(format_args!(
                    "{path} lies in the deleted entry {above}; restore that instead"
                )));
            }
        }
        if let Some(doc) = self.copy(path.as_ref(), &spot, shown)? {
            // A `put` would write a lone value even if that is there already.
            let write = if matches!(doc, Doc::Object(_)) { Op::Put } else { Op::Merge };
            batch.push(write(path.clone().into(), doc));
        }
        self.follow_references(Some(path.as_ref()))?;
        self.add_dead(batch)
    }

    /// Whether an entry shows now.
    fn shows(&self, entry: PathRef) -> Result<bool> {
        Ok(self.present_path(entry)?.is_some())
    }

    /// The path that a path of the past has in the present, unless an entry on its way is dead.
    pub fn present_path(&self, path: PathRef) -> Result<Option<NodePath>> {
        match self.purpose {
            Purpose::Restore => by_name(&self.now, path),
            Purpose::Undo(..) => by_lineage(&self.now, path),
        }
    }

    /// What was at `path`, without the dead entries and the links to them, which it sets aside.
    pub fn copy(&mut self, path: PathRef, spot: &Spot, shown: Shown) -> Result<Option<Doc>> {
        if let Shown::Leaf(cell) = shown {
            let Some(target) = cell.target().filter(|_| cell.kind == Kind::Link) else {
                return self.then.leaf_doc(path, &cell).map(Some);
            };
            if let Some(target) = self.present_path(target)? {
                return Ok(Some(Doc::Link(target.to_string())));
            }
            self.links.push((path.to_path(), target.to_path()));
            return Ok(None);
        }
        let mut fields = Vec::new();
        let children = self.then.children(path, spot, KeyRange::ALL)?.collect::<Result<Vec<_>>>()?;
        for child in children {
            let doc = self.copy(path.child(&child.key).as_ref(), &child.spot, child.shown)?;
            if let Some(doc) = doc {
                fields.push((child.key.into(), doc));
            }
        }
        if matches!(self.purpose, Purpose::Undo(..)) {
            fields.extend(self.revived_links(path, spot)?);
            fields.sort_by(|a, b| a.0.cmp(&b.0));
        }
        if path.entry_name().is_none() || self.shows(path)? {
            return Ok(Some(Doc::Object(fields)));
        }
        let container = self.then.source.node(path)?.unwrap_or_default().content;
        let owner = container.as_ref().and_then(Cell::target).map(PathRef::to_path);
        self.dead.insert(path.to_path(), (Doc::Object(fields), owner));
        Ok(None)
    }

    /// Sets aside, outside `restored`, the links and entries that were hidden or killed only by the death of
    /// an entry that comes back.
    pub fn follow_references(&mut self, restored: Option<PathRef>) -> Result<()> {
        let mut waiting: Vec<NodePath> = self.dead.keys().cloned().collect();
        while let Some(entry) = waiting.pop() {
            for referrer in self.then.refs(entry.as_ref())? {
                let path = referrer.as_ref();
                let is_copied = restored.is_some_and(|restored| restored.contains(path))
                    || path.descent().any(|above| self.dead.contains_key(&above.to_path()));
                if is_copied {
                    continue;
                }
                if !self.would_show_with(path, entry.as_ref())? {
                    self.passed_over.push(referrer);
                    continue;
                }
                let (spot, shown) = self.then.read(path)?;
                self.copy(path, &spot, shown)?;
                let inside = self.dead.range(referrer.clone()..).map(|(dead, _)| dead);
                let inside = inside.take_while(|dead| dead.as_ref().bytes().starts_with(path.bytes()));
                waiting.extend(inside.cloned());
            }
        }
        Ok(())
    }

    /// Whether the link or entry at `path` would show now if `entry` did.
    fn would_show_with(&self, path: PathRef, entry: PathRef) -> Result<bool> {
        let Some(parent) = path.parent() else { return Ok(false) };
        if let Purpose::Undo(version, undos) = self.purpose
            && self.has_room_for(path, parent)?
            && !undos.is_later_change(self.locate_place_of(path)?.0.cleared, version)
        {
            return Ok(true);
        }
        for above in parent.descent() {
            let (spot, shown) = self.now.read(above)?;
            if spot.fate != Fate::Shows || matches!(shown, Shown::Leaf(_)) {
                return Ok(false);
            }
        }
        let (spot, node) = self.now.locate(path)?;
        Ok(node.content.is_some_and(|cell| cell.version >= spot.cleared && cell.target() == Some(entry)))
    }

    /// Looks `path` up in the present. For a dead entry, that gives the nearest path above it that is not dead.
    pub fn locate_place_of(&self, path: PathRef) -> Result<(Spot, Node<'a>)> {
        match (self.present_path(path)?, path.parent()) {
            (None, Some(parent)) => self.locate_place_of(parent),
            (present, _) => self.now.locate(present.as_ref().map_or(path, NodePath::as_ref)),
        }
    }

    /// The links directly in `path` that did not show then, because their entries were dead. An undo has brought those back since.
    fn revived_links(&self, path: PathRef, spot: &Spot) -> Result<Vec<(Text, Doc)>> {
        let mut links = Vec::new();
        for child in self.then.source.children(path, KeyRange::ALL)? {
            let (key, node) = child?;
            let spot = self.then.step(spot, path.child(&key).as_ref(), &node)?;
            if let Some(target) =
                spot.live(&node).filter(|record| record.kind == Kind::Link).and_then(Cell::target)
                && self.then.locate(target)?.0.fate == Fate::Dead
                && let Some(successor) = self.present_path(target)?
            {
                links.push((key.into(), Doc::Link(successor.to_string())));
            }
        }
        Ok(links)
    }

    /// Whether the `parent` of a link or an entry is still an object, and nothing is in its place.
    fn has_room_for(&self, path: PathRef, parent: PathRef) -> Result<bool> {
        let Some(parent) = self.present_path(parent)? else { return Ok(false) };
        let is_free = match self.present_path(path)? {
            Some(place) => self.now.read(place.as_ref())?.1 == Shown::Absent,
            // Another machine may have deleted the entry itself meanwhile.
            None => self.now.locate(path)?.1.content.is_none_or(|record| record.kind != Kind::Tombstone),
        };
        Ok(is_free && self.now.read(parent.as_ref())?.1 == Shown::Object)
    }

    /// The order in which the dead entries return.
    pub fn renaming(&self) -> Renaming {
        Renaming::of(&self.dead.iter().map(|(path, (_, owner))| (path.clone(), owner.clone())).collect())
    }

    /// Adds the dead entries, and then the links to them.
    fn add_dead(self, mut batch: Batch) -> Result<Batch> {
        let renaming = self.renaming();
        for entry in &renaming.order {
            let (doc, owner) = &self.dead[entry];
            let owner = match owner {
                Some(owner) if self.dead.contains_key(owner) || self.shows(owner.as_ref())? => {
                    Some(renaming.place(owner.as_ref()))
                }
                _ => None,
            };
            batch.push(Op::Add { under: renaming.place_above(entry), doc: doc.clone(), owner });
        }
        for (link, target) in &self.links {
            if let Some(target) = renaming.link_to(target) {
                batch.push(Op::Put(renaming.place(link.as_ref()), Doc::Link(target)));
            }
        }
        let reborn = renaming.order.iter().map(ToString::to_string).collect();
        batch.summary = Some(Summary { reborn, ..Summary::default() });
        Ok(batch)
    }
}
