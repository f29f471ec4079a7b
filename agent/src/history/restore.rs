//! Brings an earlier state back as one new batch.
//!
//! Deleting an entry is final, so a dead one returns as a copy under a new name, with what it owned, and
//! each link to it is pointed at the copy.

use std::collections::BTreeMap;

use leaflog_format::{Kind, NodePath, PathRef};

use super::rebirth::{Rebirth, Renamed};
use super::{files_are_late, tree_at};
use crate::batch::{Batch, Op, parse_path};
use crate::error::{Error, Result};
use crate::json::Doc;
use crate::store::{Store, absent};
use crate::tree::{Cell, Fate, KeyRange, Shown, Spot, View};

impl Store {
    /// Makes `path` what it was at `time` (see [`Store::snapshot_at`]), as one new write. If nothing was
    /// there, that removes it.
    ///
    /// Entries that have been deleted since return under new names, with the entries that died with them, and
    /// links and owners follow. An entry whose owner stays deleted returns without one, and a link to an entry
    /// that stays deleted is left out.
    ///
    /// # Errors
    ///
    /// [`Refused`](crate::ErrorKind::Refused) if `path` lies inside a deleted entry, and
    /// [`Pending`](crate::ErrorKind::Pending) if files that hold part of that state have not arrived.
    pub fn restore(&self, path: &str, time: &str) -> Result<Vec<Renamed>> {
        let (path, published) = (parse_path(path)?, self.published());
        let tree = tree_at(&published, time)?;
        let (batch, rebirth) = self.with_published(|now| {
            let (then, now) = (View::new(&tree, &now.shared.objects), now.view());
            Restoration { then, now, dead: BTreeMap::new(), links: Vec::new() }
                .plan(&path, published.survey.complete)
        })?;
        if tree.archive.has_met_gap() {
            return Err(files_are_late());
        }
        rebirth.commit(self, batch)
    }
}

struct Restoration<'a> {
    then: View<'a>,
    now: View<'a>,
    /// The entries to bring back, each without its links and the entries inside it, and with its owner.
    dead: BTreeMap<NodePath, (Doc, Option<NodePath>)>,
    /// Links to dead entries, which are written last: where each is, and its target.
    links: Vec<(NodePath, NodePath)>,
}

impl Restoration<'_> {
    /// The batch that makes `path` what it was then, and the entries that it brings back.
    fn plan(mut self, path: &NodePath, complete: bool) -> Result<(Batch, Rebirth)> {
        let (spot, shown) = self.then.read(path.as_ref())?;
        let mut batch = Batch { allow_root: true, ..Batch::default() };
        if shown == Shown::Absent {
            if self.now.read(path.as_ref())?.1 == Shown::Absent {
                return Err(absent(path.as_ref(), complete).within("neither then nor now"));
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
            batch.push(Op::Put(path.clone().into(), doc));
        }
        self.follow_references(path.as_ref())?;
        self.add_dead(batch)
    }

    fn shows(&self, entry: PathRef) -> Result<bool> {
        Ok(self.now.locate(entry)?.0.fate == Fate::Shows)
    }

    /// What was at `path`, without the dead entries and the links to them, which it sets aside.
    fn copy(&mut self, path: PathRef, spot: &Spot, shown: Shown) -> Result<Option<Doc>> {
        if let Shown::Leaf(cell) = shown {
            let Some(target) = cell.target().filter(|_| cell.kind == Kind::Link) else {
                return self.then.leaf_doc(&cell).map(Some);
            };
            if self.shows(target)? {
                return Ok(Some(Doc::Link(target.to_string())));
            }
            self.links.push((path.to_path(), target.to_path()));
            return Ok(None);
        }
        let mut fields = Vec::new();
        let children = self.then.children(path, spot, KeyRange::ALL)?.collect::<Result<Vec<_>>>()?;
        for child in children {
            let doc = self.copy(path.child(&child.key).as_ref(), &child.spot, child.shown)?;
            fields.extend(doc.map(|doc| (child.key.into_owned(), doc)));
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
    fn follow_references(&mut self, restored: PathRef) -> Result<()> {
        let mut waiting: Vec<NodePath> = self.dead.keys().cloned().collect();
        while let Some(entry) = waiting.pop() {
            for referrer in self.then.refs(entry.as_ref())? {
                let path = referrer.as_ref();
                let is_copied = restored.contains(path)
                    || path.descent().any(|above| self.dead.contains_key(&above.to_path()));
                if is_copied || !self.only_lacks(path, entry.as_ref())? {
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
    fn only_lacks(&self, path: PathRef, entry: PathRef) -> Result<bool> {
        let Some(parent) = path.parent() else { return Ok(false) };
        for above in parent.descent() {
            let (spot, shown) = self.now.read(above)?;
            if spot.fate != Fate::Shows || matches!(shown, Shown::Leaf(_)) {
                return Ok(false);
            }
        }
        let (spot, node) = self.now.locate(path)?;
        Ok(node.content.is_some_and(|cell| cell.version >= spot.cleared && cell.target() == Some(entry)))
    }

    /// Adds the dead entries, and then the links to them.
    fn add_dead(self, mut batch: Batch) -> Result<(Batch, Rebirth)> {
        let rebirth =
            Rebirth::of(&self.dead.iter().map(|(path, (_, owner))| (path.clone(), owner.clone())).collect());
        for entry in &rebirth.order {
            let (doc, owner) = &self.dead[entry];
            let owner = match owner {
                Some(owner) if self.dead.contains_key(owner) || self.shows(owner.as_ref())? => {
                    Some(rebirth.place(owner.as_ref()))
                }
                _ => None,
            };
            batch.push(Op::Add { under: rebirth.place_above(entry), doc: doc.clone(), owner });
        }
        for (link, target) in &self.links {
            if let Some(target) = rebirth.link_to(target) {
                batch.push(Op::Put(rebirth.place(link.as_ref()), Doc::Link(target)));
            }
        }
        Ok((batch, rebirth))
    }
}
