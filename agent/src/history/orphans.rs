//! Gives new names to entries whose containers were lost to a twin, before an index of the twin's says
//! that they are gone.

use leaflog_format::{EntryName, NodePath, PathRef};

use super::Renamed;
use super::restore::revival;
use crate::batch::Op;
use crate::error::Result;
use crate::store::Store;
use crate::tree::{Children, KeyRange, Node, Shown, Source, View};

/// The tree as it would be if one entry were gone.
struct Without<'a> {
    tree: &'a dyn Source,
    entry: PathRef<'a>,
}

impl Source for Without<'_> {
    fn node(&self, path: PathRef) -> Result<Option<Node<'_>>> {
        self.tree.node(path)
    }

    fn children(&self, parent: PathRef, range: &KeyRange) -> Result<Children<'_>> {
        self.tree.children(parent, range)
    }

    fn is_gone(&self, entry: PathRef, name: EntryName) -> Result<bool> {
        Ok(entry == self.entry || self.tree.is_gone(entry, name)?)
    }

    fn referrers(&self, entry: PathRef) -> Result<Vec<NodePath>> {
        self.tree.referrers(entry)
    }
}

impl Store {
    /// Replaces each of the entries that still shows by a copy, with all that it owns. Links follow.
    pub(crate) fn rename_orphans(&self, mut orphans: Vec<NodePath>) -> Result<Vec<Renamed>> {
        // Oldest first, so that they keep their order, and an entry goes before those that it holds or owns.
        orphans.sort_by_key(|path| path.as_ref().entry_name());
        let mut renamed = Vec::new();
        for orphan in &orphans {
            let planned = self.with_published(|now| {
                let without = Without { tree: &now.cached, entry: orphan.as_ref() };
                let shows = now.view().read(orphan.as_ref())?.1 == Shown::Object;
                shows
                    .then(|| revival(now.view(), View::new(&without, &now.shared.objects), orphan, true))
                    .transpose()
            })?;
            let Some((mut batch, revived)) = planned else { continue };
            batch.push(Op::Remove(orphan.clone().into()));
            let added = self.commit(batch)?.added;
            renamed
                .extend(revived.iter().zip(added).map(|(from, to)| Renamed { from: from.to_string(), to }));
        }
        Ok(renamed)
    }
}
