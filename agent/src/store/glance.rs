//! A read that is sure to be short: it takes no lock, opens no file, and gives up on anything large.

use std::cell::Cell;

use leaflog_format::{BlobRef, EntryName, MachineId, NodePath, PathRef};

use super::{Arrived, Store};
use crate::batch::parse_read_path;
use crate::error::{Error, Result};
use crate::tree::parts::Folds;
use crate::tree::{Children, KeyRange, LargeTexts, Node, Shown, Source, View};

/// What a glance may read, in bytes of values. Each node counts for some more.
const BUDGET_BYTES: usize = 32 << 10;
const NODE_BYTES: usize = 64;

fn too_long() -> Error {
    Error::refused("this takes more than a glance")
}

/// A tree that fails once too much of it has been read, or a text or counter is met.
struct Rationed<'a> {
    source: &'a dyn Source,
    folds: &'a Folds,
    spent: Cell<usize>,
}

impl Rationed<'_> {
    fn pay_for<'n>(&self, node: Node<'n>) -> Result<Node<'n>> {
        self.spent
            .update(|spent| spent + NODE_BYTES + node.cells().map(|cell| cell.value.len()).sum::<usize>());
        let must_fold = node.content.as_ref().is_some_and(|cell| cell.kind.is_head());
        if must_fold || self.spent.get() > BUDGET_BYTES { Err(too_long()) } else { Ok(node) }
    }
}

impl Source for Rationed<'_> {
    fn node(&self, path: PathRef) -> Result<Option<Node<'_>>> {
        self.source.node(path)?.map(|node| self.pay_for(node)).transpose()
    }

    fn descend(
        &self,
        path: PathRef,
        visit: &mut dyn FnMut(PathRef, &Node) -> Result<()>,
    ) -> Result<Node<'_>> {
        self.pay_for(self.source.descend(path, visit)?)
    }

    fn children(&self, parent: PathRef, range: &KeyRange) -> Result<Children<'_>> {
        let children = self.source.children(parent, range)?;
        Ok(Box::new(children.map(|child| child.and_then(|(key, node)| Ok((key, self.pay_for(node)?))))))
    }

    fn is_gone(&self, entry: PathRef, name: EntryName) -> Result<bool> {
        self.source.is_gone(entry, name)
    }

    fn referrers(&self, _: PathRef) -> Result<Vec<NodePath>> {
        Err(too_long())
    }
}

impl LargeTexts for Rationed<'_> {
    fn text(&self, _: MachineId, _: &BlobRef) -> Result<Vec<u8>> {
        Err(too_long())
    }

    fn folds(&self) -> &Folds {
        self.folds
    }
}

impl Store {
    /// The JSON at `path`, which is empty if nothing is there. It gives `None` wherever an ordinary read has more to do or to say:
    /// for a large value, for any error, and while the store is not complete.
    pub(crate) fn glance(&self, path: &str) -> Option<String> {
        let now = self.inner.published.load();
        if now.shared.has_halted() || now.arrived() != Arrived::Everything {
            return None;
        }
        let path = parse_read_path(path).ok()?;
        if let Some(plain) = now.cached.plain(path.as_ref()).ok()? {
            return String::from_utf8(plain.text(BUDGET_BYTES)?).ok();
        }
        let rationed =
            Rationed { source: &now.cached, folds: now.shared.objects.folds(), spent: Cell::new(0) };
        let view = View::new(&rationed, &rationed);
        match view.read(path.as_ref()).ok()? {
            (_, Shown::Absent) => view.part_of_array(path.as_ref()).ok()?.is_none().then(String::new),
            (spot, shown) => String::from_utf8(view.text(path.as_ref(), &spot, &shown).ok()?).ok(),
        }
    }
}
