//! Gives new names to *orphans*: entries that this machine made, and that an index of its twin would call gone (see
//! `identity/gone.rs`). It copies records and not what shows, so what a value hides just now goes along too.

use std::collections::BTreeMap;

use leaflog_format::{Kind, NodePath, PathRef};

use super::renaming::{Renamed, Renaming};
use crate::batch::{Batch, Op};
use crate::error::Result;
use crate::json::Doc;
use crate::store::{Feature, Store};
use crate::tree::{KeyRange, Node, Spot, View};

/// Renames the orphans that a catch-up finds.
pub(crate) struct Orphans;

impl Feature for Orphans {
    fn after_passes(&self, store: &Store, orphans: &[NodePath]) -> bool {
        // The next catch-up finds again those that keep their names now.
        let attempt = store.rename_orphans(orphans.to_vec());
        let renamed = store.note_attempt("give new names to entries that its twin lacks", attempt);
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
            let (committed, renaming) = self.commit_planned(|now| {
                let (batch, renaming) = Belongings::of(&now.view(), orphan)?.plan(orphan);
                let is_dead = renaming.order.is_empty();
                Ok((if is_dead { Batch::new() } else { batch }, renaming))
            })?;
            renamed.extend(renaming.renamed(committed));
        }
        Ok(renamed)
    }
}

/// The live records that would go, or stop showing, with one entry.
#[derive(Default)]
pub(super) struct Belongings {
    /// Each entry, with its owner.
    entries: BTreeMap<NodePath, Option<NodePath>>,
    /// Each link, with its target.
    links: BTreeMap<NodePath, NodePath>,
    /// The other leaves, and the objects without their members.
    others: BTreeMap<NodePath, Doc>,
    /// Entries whose referrers have not been looked at.
    unfollowed: Vec<NodePath>,
}

impl Belongings {
    pub fn of(view: &View, orphan: &NodePath) -> Result<Self> {
        let mut belongings = Self::default();
        let (spot, node) = view.locate(orphan.as_ref())?;
        belongings.take(view, orphan.as_ref(), &spot, &node)?;
        while let Some(entry) = belongings.unfollowed.pop() {
            for path in view.source.referrers(entry.as_ref())? {
                let (spot, node) = view.locate(path.as_ref())?;
                match spot.live(&node).filter(|cell| cell.target() == Some(entry.as_ref())) {
                    Some(cell) if cell.kind == Kind::Link => {
                        belongings.links.insert(path, entry.clone());
                    }
                    Some(_) => belongings.take(view, path.as_ref(), &spot, &node)?,
                    None => {}
                }
            }
        }
        Ok(belongings)
    }

    /// Takes all that is live at and beneath `path`.
    fn take(&mut self, view: &View, path: PathRef, spot: &Spot, node: &Node) -> Result<()> {
        if let Some(cell) = spot.live(node) {
            let own = path.to_path();
            let target = cell.target().map(PathRef::to_path);
            if cell.kind == Kind::Entry {
                if self.entries.insert(own.clone(), target).is_some() {
                    return Ok(());
                }
                self.unfollowed.push(own);
            } else if let Some(entry) = target {
                self.links.insert(own, entry);
            } else if cell.kind != Kind::Part {
                let doc =
                    if cell.kind.is_leaf() { view.leaf_doc(path, cell)? } else { Doc::Object(Vec::new()) };
                self.others.insert(own, doc);
            }
        } else if path.entry_name().is_some() {
            return Ok(());
        }
        view.source.children(path, KeyRange::ALL)?.try_for_each(|child| {
            let (key, node) = child?;
            let child = path.child(&key);
            self.take(view, child.as_ref(), &view.step(spot, child.as_ref(), &node)?, &node)
        })
    }

    /// The batch that adds a copy of everything, and deletes `orphan`.
    pub fn plan(self, orphan: &NodePath) -> (Batch, Renaming) {
        let renaming = Renaming::of(&self.entries);
        let mut batch = Batch::verbatim();
        for entry in &renaming.order {
            let owner = self.entries[entry].as_ref().map(|owner| renaming.place(owner.as_ref()));
            batch.push(Op::Add { under: renaming.place_above(entry), doc: Doc::Object(Vec::new()), owner });
        }
        let link = |entry: NodePath| Doc::Link(renaming.link_to(&entry).unwrap_or_else(|| entry.to_string()));
        for (path, doc) in self.links.into_iter().map(|(path, entry)| (path, link(entry))).chain(self.others)
        {
            batch.push(Op::Put(renaming.place(path.as_ref()), doc));
        }
        batch.push(Op::Remove(orphan.clone().into()));
        (batch, renaming)
    }
}
