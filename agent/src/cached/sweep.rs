//! Follows a removal, or an entry's arrival, to all that it reaches: beneath it, what it owns, and links.
//!
//! Garbage leaves the cache. A dead entry keeps its own node until it is gone (see `identity/gone.rs`), since that
//! node is what says that late writes into the entry are dead too.

use std::collections::{HashSet, VecDeque};

use leaflog_format::{EntryName, Kind, NodePath, PathRef};

use super::changes::{ChangedPaths, Reach};
use super::garbage::Cause;
use super::keys::Space;
use super::{Cached, Edit};
use crate::error::Result;
use crate::tree::parts::{Doom, Dooms};
use crate::tree::{Cell, Fate, KeyRange, Node, Remover, Source, Spot, View};

struct Sweep<'s, 'e> {
    edit: &'s mut Edit<'e>,
    /// The tree before the records came, and after they came but before any was swept.
    before: View<'s>,
    after: View<'s>,
    waiting: VecDeque<NodePath>,
    changed: &'s mut ChangedPaths,
}

impl Edit<'_> {
    /// Sweeps at and beneath each of `roots`, and wherever that leads.
    pub(super) fn sweep(
        &mut self,
        before: &Cached,
        roots: Vec<NodePath>,
        changed: &mut ChangedPaths,
    ) -> Result<()> {
        if roots.is_empty() {
            return Ok(());
        }
        let unswept = self.cached.clone();
        let before = View::new(before, self.objects);
        let after = View::new(&unswept, self.objects);
        let mut sweep = Sweep { edit: self, before, after, waiting: roots.into(), changed };
        let mut done = HashSet::new();
        let mut emptied = Vec::new();
        while let Some(mut root) = sweep.waiting.pop_front() {
            if !root.as_ref().descent().any(|above| done.contains(above.bytes())) {
                done.insert(root.as_ref().bytes().to_vec());
                let (spot, node) = sweep.after.locate(root.as_ref())?;
                if !sweep.visit(&mut root, &spot, node, None)? {
                    emptied.extend(root.as_ref().parent().map(PathRef::to_path));
                    emptied.dedup();
                }
            }
        }
        self.flush()?;
        emptied.iter().try_for_each(|parent| self.prune(parent.as_ref()))
    }

    /// Removes the nodes of `path` and its ancestors for as long as they hold nothing. An entry stays until it is gone.
    fn prune(&mut self, path: PathRef) -> Result<()> {
        for path in std::iter::successors(Some(path), |path| path.parent()) {
            let is_gone = path.entry_name().map(|name| self.cached.is_gone(path, name)).transpose()?;
            let may_go = self.cached.node(path)? == Some(Node::default()) && is_gone != Some(false);
            if !may_go || self.cached.children(path, KeyRange::ALL)?.next().transpose()?.is_some() {
                break;
            }
            self.delete_node(path);
            self.flush()?;
        }
        Ok(())
    }

    fn delete_node(&mut self, path: PathRef) {
        self.nodes.delete(path);
        if let Some(name) = path.entry_name() {
            self.delete(&Space::Entry.of_entry(name, path.address().id()));
        }
    }
}

/// So many writes in one change of the cache become suspects although their remover has [probably](Seen::Probably) read
/// them. Beyond that they are taken as read, so that removing a large collection does not make a suspect of each field.
const MAX_PROBABLY_SEEN: usize = 4096;

/// Whether a removal's writer had read a write, as far as the two records tell.
#[derive(PartialEq)]
enum Seen {
    Surely,
    /// It had read as high a version by the same writer. That is nearly always this write or a later one. But a version is
    /// raised above the one that it replaces, so after a machine has overwritten a value from a fast clock, its next write
    /// can have the same version or a lower one.
    Probably,
    Unknown,
}

fn seen_by(Remover { holder, writer, saw }: Remover, write: &Cell) -> Seen {
    if saw < write.version {
        return Seen::Unknown;
    }
    let is_its_own = holder == write.origin.machine && writer == write.version.writer();
    if saw == write.version && !write.has_raised_version() || is_its_own {
        return Seen::Surely;
    }
    // Two machines' ids may end in the same byte, and then the higher version may be the remover's own.
    let is_same_writer = saw.writer() == write.version.writer() && saw.writer() != writer;
    // A large value may have been waiting for its text while later writes were read.
    if is_same_writer && write.kind != Kind::Large { Seen::Probably } else { Seen::Unknown }
}

impl Sweep<'_, '_> {
    /// Sweeps at and beneath `path`, deepest first. Returns whether `path` still has a node.
    fn visit(
        &mut self,
        path: &mut NodePath,
        spot: &Spot,
        mut node: Node,
        doom: Option<Doom>,
    ) -> Result<bool> {
        let mut has_children = false;
        let mut dooms = Dooms::default();
        for child in self.after.source.children(path.as_ref(), KeyRange::ALL)? {
            let (key, child) = child?;
            let childs_doom = dooms.of(&self.after, path.as_ref(), &key, &child)?;
            path.push(&key);
            let child_spot = self.after.step(spot, path.as_ref(), &child)?;
            has_children |= self.visit(path, &child_spot, child, childs_doom)?;
            path.pop();
        }
        let path = path.as_ref();
        let is_entry = path.entry_name().is_some();
        if is_entry && self.before.locate(path)?.0.fate != spot.fate {
            self.follow_referrers(path, spot.fate)?;
        }
        if let Some(cell) = spot.live(&node).filter(|cell| cell.kind.is_leaf() && spot.is_hidden()) {
            self.edit.suspect(path, cell);
        }
        let keeps_node = is_entry && !spot.gone;
        let mut has_lost_records = false;
        for register in [&mut node.content, &mut node.clear] {
            let Some(cell) = register.as_ref() else { continue };
            match doom.filter(|_| cell.kind == Kind::Part) {
                _ if spot.makes_garbage(cell.kind, cell.version) => self.note_removed(path, spot, cell)?,
                Some(doom) => self.note_doomed(path, cell, doom)?,
                None => continue,
            }
            if !keeps_node {
                self.edit.remove_referrer(path, cell);
                *register = None;
                has_lost_records = true;
            }
        }
        let stays = keeps_node || has_children || node != Node::default();
        // Only a new record in its own node can bring such an entry back. One that died with its owner is not among them.
        let has_own_death = |cell: &Cell| cell.kind == Kind::Tombstone || cell.version < spot.cleared;
        let is_dead_entry = is_entry && node.content.as_ref().is_some_and(has_own_death);
        let is_bare_removal = !is_entry && !path.is_root() && !has_children && node.content.is_none();
        if !stays {
            self.edit.delete_node(path);
        } else if is_dead_entry || is_bare_removal {
            self.edit.nodes.bury(path, &node);
        } else if has_lost_records {
            self.edit.nodes.replace(path, &node);
        }
        self.edit.flush_if_full()?;
        Ok(stays)
    }

    /// Makes the notes that compaction, conflicts and twins need of a record that a removal has made garbage.
    fn note_removed(&mut self, path: PathRef, spot: &Spot, cell: &Cell) -> Result<()> {
        self.edit.note_garbage(path, cell, Cause::BeatenBy(spot.removed_by(cell.version)))?;
        // A text or a counter loses a conflict by its parts.
        if cell.kind.is_leaf() && !cell.kind.is_head() || cell.kind == Kind::Part {
            match spot.remover.map_or(Seen::Unknown, |remover| seen_by(remover, cell)) {
                Seen::Surely => {}
                Seen::Probably if self.edit.probably_seen >= MAX_PROBABLY_SEEN => {}
                seen => {
                    self.edit.probably_seen += usize::from(seen == Seen::Probably);
                    self.edit.suspect(path, cell);
                }
            }
        }
        let is_carried = |name: &EntryName| name.creator() != cell.origin.machine.creator();
        if let Some(name) = path.entry_name().filter(is_carried)
            && spot.gone
            && cell.kind == Kind::Entry
        {
            self.edit.set(&Space::Disowned.of_entry(name, path.address().id()), path.bytes());
        }
        Ok(())
    }

    /// The same for a part that only its head or a squash has made garbage.
    fn note_doomed(&mut self, path: PathRef, part: &Cell, doom: Doom) -> Result<()> {
        if matches!(doom, Doom::Orphaned(_)) {
            self.edit.suspect(path, part);
        }
        self.edit.note_garbage(path, part, Cause::BeatenBy(doom.version()))
    }

    /// Passes the new fate of an entry on to the links that point at it, and to the entries that it owns.
    fn follow_referrers(&mut self, entry: PathRef, fate: Fate) -> Result<()> {
        self.changed.add(entry, Reach::Node);
        for referrer in self.after.source.referrers(entry)? {
            let node = self.after.source.node(referrer.as_ref())?.unwrap_or_default();
            match node.content.map(|cell| cell.kind) {
                Some(Kind::Entry) if fate != Fate::Pending => self.waiting.push_back(referrer),
                _ => self.changed.add(referrer.as_ref(), Reach::Node),
            }
        }
        Ok(())
    }
}
