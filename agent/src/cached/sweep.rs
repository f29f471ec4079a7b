//! Follows a removal, or an entry's arrival, to all that it reaches: beneath it, what it owns, and links.
//!
//! Garbage leaves the cache. A dead entry keeps its own row until it is gone, since that row is what says
//! that late writes into it are dead too.

use std::collections::{HashSet, VecDeque};

use leaflog_format::{EntryName, Kind, MachineId, NodePath, PathRef, Version};

use super::changes::{Dirty, Reach};
use super::garbage::Cause;
use super::keys::Space;
use super::{Cached, Edit};
use crate::error::Result;
use crate::tree::{Cell, Fate, KeyRange, Node, Source, Spot, View};

struct Sweep<'s, 'e> {
    edit: &'s mut Edit<'e>,
    /// The tree before the records came, and after they came but before any was swept.
    before: View<'s>,
    after: View<'s>,
    waiting: VecDeque<NodePath>,
    dirty: &'s mut Dirty,
}

impl Edit<'_> {
    /// Sweeps at and beneath each of `roots`, and wherever that leads.
    pub(super) fn sweep(&mut self, before: &Cached, roots: Vec<NodePath>, dirty: &mut Dirty) -> Result<()> {
        if roots.is_empty() {
            return Ok(());
        }
        let (frozen, objects) = (self.cached.clone(), self.objects);
        let (before, after) = (View::new(before, objects), View::new(&frozen, objects));
        let mut sweep = Sweep { edit: self, before, after, waiting: roots.into(), dirty };
        let (mut done, mut emptied) = (HashSet::new(), Vec::new());
        while let Some(mut root) = sweep.waiting.pop_front() {
            if !root.as_ref().descent().any(|above| done.contains(above.bytes())) {
                done.insert(root.as_ref().bytes().to_vec());
                let (spot, node) = sweep.after.locate(root.as_ref())?;
                if !sweep.visit(&mut root, &spot, node)? {
                    emptied.extend(root.as_ref().parent().map(PathRef::to_path));
                    emptied.dedup();
                }
            }
        }
        self.flush()?;
        emptied.iter().try_for_each(|parent| self.prune(parent.as_ref()))
    }

    /// Removes `path` and its ancestors for as long as they hold nothing.
    fn prune(&mut self, path: PathRef) -> Result<()> {
        for path in std::iter::successors(Some(path), |path| path.parent()) {
            let awaited =
                path.entry_name().map(|name| self.cached.is_gone(path, name)).transpose()? == Some(false);
            let is_bare = self.cached.node(path)? == Some(Node::default());
            if awaited || !is_bare || self.cached.children(path, KeyRange::ALL)?.next().transpose()?.is_some()
            {
                break;
            }
            self.delete_node(path);
            self.flush()?;
        }
        Ok(())
    }

    fn delete_node(&mut self, path: PathRef) {
        self.nodes.change(path, None, false);
        if let Some(name) = path.entry_name() {
            self.delete(&Space::Entry.of_entry(name, path.address().id()));
        }
    }
}

/// Whether it is plain that `remover`, whose removal names the version `saw`, had read `write`. It is if that is a
/// later version of the same writer, unless `write` is a large value, which may have been waiting for its text.
fn had_read(remover: MachineId, saw: Version, write: &Cell) -> bool {
    if saw == write.version || remover == write.origin.machine {
        return saw >= write.version;
    }
    // Two machines' ids may end in the same byte, and then the later version may be the remover's own.
    let is_same_writer = saw.writer() == write.version.writer() && saw.writer() != remover.last_byte();
    saw > write.version && is_same_writer && write.kind != Kind::Large
}

impl Sweep<'_, '_> {
    /// Returns whether `path` still has a row.
    fn visit(&mut self, path: &mut NodePath, spot: &Spot, mut node: Node) -> Result<bool> {
        let mut has_children = false;
        for child in self.after.source.children(path.as_ref(), KeyRange::ALL)? {
            let (key, child) = child?;
            path.push(&key);
            let child_spot = self.after.step(spot, path.as_ref(), &child)?;
            has_children |= self.visit(path, &child_spot, child)?;
            path.pop();
        }
        let path = path.as_ref();
        let is_entry = path.entry_name().is_some();
        if is_entry && self.before.locate(path)?.0.fate != spot.fate {
            self.follow(path, spot.fate)?;
        }
        if let Some(cell) = spot.live(&node).filter(|cell| cell.kind.is_leaf() && spot.is_hidden()) {
            self.edit.suspect(path, cell);
        }
        let (keeps_row, mut changed) = (is_entry && !spot.gone, false);
        for register in [&mut node.content, &mut node.clear] {
            let Some(cell) = register.as_ref().filter(|cell| spot.makes_garbage(cell.kind, cell.version))
            else {
                continue;
            };
            self.edit.note_garbage(cell, Cause::BeatenBy(spot.removed_by(cell.version)))?;
            let was_read = spot.remover_saw.is_some_and(|(remover, saw)| had_read(remover, saw, cell));
            if cell.kind.is_leaf() && !was_read {
                self.edit.suspect(path, cell);
            }
            let is_carried = |name: &EntryName| name.creator() != cell.origin.machine.creator();
            if let Some(name) = path.entry_name().filter(is_carried)
                && spot.gone
                && cell.kind == Kind::Entry
            {
                self.edit.set(&Space::Disowned.of_entry(name, path.address().id()), path.bytes());
            }
            if !keeps_row {
                self.edit.set_target(path, cell, false);
                (*register, changed) = (None, true);
            }
        }
        let stays = keeps_row || has_children || node != Node::default();
        match (stays, changed) {
            (false, _) => self.edit.delete_node(path),
            (true, true) => self.edit.nodes.change(path, Some(&node), false),
            (true, false) => {}
        }
        self.edit.flush_if_full().map(|()| stays)
    }

    /// An entry's fate has changed, and with it that of what points at it.
    fn follow(&mut self, entry: PathRef, fate: Fate) -> Result<()> {
        self.dirty.add(entry, Reach::Node);
        for referrer in self.after.source.referrers(entry)? {
            let node = self.after.source.node(referrer.as_ref())?.unwrap_or_default();
            match node.content.map(|cell| cell.kind) {
                Some(Kind::Entry) if fate != Fate::Pending => self.waiting.push_back(referrer),
                _ => self.dirty.add(referrer.as_ref(), Reach::Node),
            }
        }
        Ok(())
    }
}
