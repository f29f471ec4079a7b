//! Gives new names to entries whose containers were lost to a twin, before an index of the twin's says
//! that they are gone. It moves records, so what a value hides just now goes along too.

use std::collections::BTreeMap;

use leaflog_format::{Kind, NodePath, PathRef};

use super::rebirth::{Rebirth, Renamed};
use crate::batch::{Batch, Op};
use crate::error::Result;
use crate::json::Doc;
use crate::store::{Feature, Store};
use crate::tree::{Cell, KeyRange, Node, Spot, View};

/// Renames the orphans that a catch-up finds.
pub(crate) struct Orphans;

impl Feature for Orphans {
    fn after_passes(&self, store: &Store, orphans: &[NodePath]) -> bool {
        // The next catch-up finds again those that keep their names now.
        let renamed = store.note_attempt(
            "give new names to entries that its twin lacks",
            store.rename_orphans(orphans.to_vec()),
        );
        renamed.is_some_and(|renamed| !renamed.is_empty())
    }
}

impl Store {
    /// Replaces each of the entries that is not dead by a copy, with all that it holds and owns. Links follow.
    pub(crate) fn rename_orphans(&self, mut orphans: Vec<NodePath>) -> Result<Vec<Renamed>> {
        // Oldest first, so that they keep their order, and an entry goes before those that it holds or owns.
        orphans.sort_by_key(|path| path.as_ref().entry_name());
        let mut renamed = Vec::new();
        for orphan in &orphans {
            // A write into the entry between the reading and the commit would die with its old name.
            let (committed, rebirth) = self.commit_planned(|now| {
                let (batch, rebirth) = Estate::of(&now.view(), orphan)?.plan(orphan);
                let is_dead = rebirth.order.is_empty();
                Ok((if is_dead { Batch::new() } else { batch }, rebirth))
            })?;
            renamed.extend(rebirth.renamed(committed));
        }
        Ok(renamed)
    }
}

/// The live records that would go, or stop showing, with one entry.
#[derive(Default)]
pub(super) struct Estate {
    /// Each entry, with its owner.
    entries: BTreeMap<NodePath, Option<NodePath>>,
    /// Each link, with its target.
    links: BTreeMap<NodePath, NodePath>,
    /// The other leaves, and the objects without their members.
    others: BTreeMap<NodePath, Doc>,
    /// Entries whose referrers have not been looked at.
    unfollowed: Vec<NodePath>,
}

impl Estate {
    pub fn of(view: &View, orphan: &NodePath) -> Result<Self> {
        let (mut estate, (spot, node)) = (Self::default(), view.locate(orphan.as_ref())?);
        estate.take(view, orphan.as_ref(), &spot, &node)?;
        while let Some(entry) = estate.unfollowed.pop() {
            for path in view.source.referrers(entry.as_ref())? {
                let (spot, node) = view.locate(path.as_ref())?;
                match spot.live(&node).filter(|cell| cell.target() == Some(entry.as_ref())) {
                    Some(cell) if cell.kind == Kind::Link => drop(estate.links.insert(path, entry.clone())),
                    Some(_) => estate.take(view, path.as_ref(), &spot, &node)?,
                    None => {}
                }
            }
        }
        Ok(estate)
    }

    /// Takes all that is live at and beneath `path`.
    fn take(&mut self, view: &View, path: PathRef, spot: &Spot, node: &Node) -> Result<()> {
        let (own, live) = (path.to_path(), spot.live(node));
        let target = live.and_then(Cell::target).map(PathRef::to_path);
        match (live, target) {
            (None, _) if path.entry_name().is_some() => return Ok(()),
            (None, _) => {}
            (Some(cell), owner) if cell.kind == Kind::Entry => {
                if self.entries.insert(own.clone(), owner).is_some() {
                    return Ok(());
                }
                self.unfollowed.push(own);
            }
            (Some(_), Some(entry)) => drop(self.links.insert(own, entry)),
            (Some(cell), None) if cell.kind.is_leaf() => drop(self.others.insert(own, view.leaf_doc(cell)?)),
            (Some(_), None) => drop(self.others.insert(own, Doc::Object(Vec::new()))),
        }
        view.source.children(path, KeyRange::ALL)?.try_for_each(|child| {
            let (key, node) = child?;
            let child = path.child(&key);
            self.take(view, child.as_ref(), &view.step(spot, child.as_ref(), &node)?, &node)
        })
    }

    pub fn plan(self, orphan: &NodePath) -> (Batch, Rebirth) {
        let (rebirth, mut batch) = (Rebirth::of(&self.entries), Batch::verbatim());
        for entry in &rebirth.order {
            let owner = self.entries[entry].as_ref().map(|owner| rebirth.place(owner.as_ref()));
            batch.push(Op::Add { under: rebirth.place_above(entry), doc: Doc::Object(Vec::new()), owner });
        }
        let link = |entry: NodePath| Doc::Link(rebirth.link_to(&entry).unwrap_or_else(|| entry.to_string()));
        for (path, doc) in self.links.into_iter().map(|(path, entry)| (path, link(entry))).chain(self.others)
        {
            batch.push(Op::Put(rebirth.place(path.as_ref()), doc));
        }
        batch.push(Op::Remove(orphan.clone().into()));
        (batch, rebirth)
    }
}
