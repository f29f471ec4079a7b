//! The merge: which records are live, which entries show, and what a reader sees at a path.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;

use leaflog_format::{Kind, MachineId, NodePath, PathRef, Version};

use super::parts::Dooms;
use super::{Cell, KeyRange, LargeTexts, Node, Source};
use crate::error::Result;

const REMEMBERED_OWNERS: usize = 1 << 16;

/// Whether an entry shows. An entry's fate is the worst of its own, its owner's and that of any entry that encloses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    #[default]
    Shows,
    /// Its *container*, the record that creates an entry, has not arrived.
    Pending,
    /// It has been deleted.
    Dead,
}

/// What a path inherits from itself and its ancestors. The default is that of the place above the root.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spot {
    /// The highest clear at or above the path.
    pub cleared: Version,
    /// The fate of the nearest entry at or above the path.
    pub fate: Fate,
    /// Who removed this place.
    pub remover: Option<Remover>,
    /// The highest tombstone or clear known to have killed the nearest entry, its owner or one that encloses it.
    killed_by: Version,
    /// Whether the path is an entry that is gone, as the source says (see `identity/gone.rs`).
    pub gone: bool,
    /// Whether an entry above the path is dead.
    inside_dead: bool,
    /// Whether an ancestor is a live leaf that hides what is beneath it.
    hidden: bool,
    /// Whether the path itself has such a leaf.
    is_leaf: bool,
}

/// What a clear or a tombstone tells of its writer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Remover {
    /// The machine in whose log it is.
    pub holder: MachineId,
    /// The last byte of its first writer's id. That is another machine, if the record is a copy.
    pub writer: u8,
    /// The highest version that the writer knew of in what it removed.
    pub saw: Version,
}

impl Remover {
    fn of(removal: &Cell) -> Self {
        Self { holder: removal.origin.machine, writer: removal.version.writer(), saw: removal.replaced }
    }
}

/// Looks up the spot of an entry's owner.
type OwnerSpot<'f> = &'f mut dyn FnMut(PathRef) -> Result<Spot>;

impl Spot {
    /// Whether a record at this path, which no other record of its register beats, can never matter again.
    pub fn makes_garbage(&self, kind: Kind, version: Version) -> bool {
        let dead =
            if kind == Kind::Tombstone { self.gone || self.inside_dead } else { self.fate == Fate::Dead };
        dead || version < self.cleared
    }

    /// The version of a removal that makes garbage of a record with `version` here. It is zero if that removal
    /// has been compacted away, as for an entry that is gone.
    pub fn removed_by(&self, version: Version) -> Version {
        if version < self.cleared { self.cleared } else { self.killed_by }
    }

    /// Whether a live leaf at or above this path hides all that lies beneath it.
    pub fn hides_children(&self) -> bool {
        self.hidden || self.is_leaf
    }

    /// Whether a live leaf above this path hides it.
    pub fn is_hidden(&self) -> bool {
        self.hidden
    }

    /// The live content of the node at this path.
    pub fn live<'n, 'a>(&self, node: &'n Node<'a>) -> Option<&'n Cell<'a>> {
        node.content.as_ref().filter(|cell| self.fate != Fate::Dead && cell.version >= self.cleared)
    }

    /// Adds the fate of the entry at this path to the fate that the path has inherited.
    #[inline]
    fn enter_entry(&mut self, path: PathRef, node: &Node, owner_spot: OwnerSpot) -> Result<()> {
        let own = match &node.content {
            Some(cell) if cell.kind == Kind::Tombstone => {
                self.remover = Some(Remover::of(cell));
                self.killed_by = self.killed_by.max(cell.version);
                Fate::Dead
            }
            _ if self.gone => Fate::Dead,
            None => Fate::Pending,
            Some(container) if container.version < self.cleared => {
                self.killed_by = self.killed_by.max(self.cleared);
                Fate::Dead
            }
            Some(container) => match container.target() {
                Some(owner) if !owner.contains(path) => {
                    let owner = owner_spot(owner)?;
                    self.killed_by = self.killed_by.max(owner.killed_by);
                    owner.fate
                }
                _ => Fate::Shows,
            },
        };
        self.fate = self.fate.max(own);
        Ok(())
    }
}

/// What a reader sees at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Shown<'a> {
    Absent,
    Leaf(Cell<'a>),
    Object,
}

/// A child that shows.
pub(crate) struct ShownChild<'a> {
    pub key: Cow<'a, str>,
    pub spot: Spot,
    pub shown: Shown<'a>,
}

/// The tree that a [`Source`] gives.
pub(crate) struct View<'a> {
    pub source: &'a dyn Source,
    pub(super) texts: &'a dyn LargeTexts,
    /// The spots of the owners and link targets that have been looked up.
    owners: RefCell<HashMap<NodePath, Spot>>,
}

impl<'a> View<'a> {
    pub fn new(source: &'a dyn Source, texts: &'a dyn LargeTexts) -> Self {
        Self { source, texts, owners: RefCell::default() }
    }

    /// Goes down from a parent's spot to that of its child at `path`.
    #[inline]
    pub fn step(&self, parent: &Spot, path: PathRef, node: &Node) -> Result<Spot> {
        self.step_with(parent, path, node, &mut |owner| self.owner_spot(owner))
    }

    #[inline]
    fn step_with(&self, parent: &Spot, path: PathRef, node: &Node, owner_spot: OwnerSpot) -> Result<Spot> {
        let inside_dead = parent.fate == Fate::Dead;
        let mut spot = Spot { hidden: parent.hides_children(), inside_dead, gone: false, ..*parent };
        if let Some(clear) = node.clear.as_ref().filter(|clear| clear.version > spot.cleared)
            // No writer removes all repositories or all retirements at once, so one record is not allowed to.
            && !path.is_reserved_top()
        {
            spot.cleared = clear.version;
            if !inside_dead {
                spot.remover = Some(Remover::of(clear));
            }
        }
        if let Some(name) = path.entry_name() {
            spot.gone = self.source.is_gone(path, name)?;
            spot.enter_entry(path, node, owner_spot)?;
        }
        // In the reserved tree, a value that is out of place must not hide what others have written beneath it.
        spot.is_leaf = spot.live(node).is_some_and(|cell| cell.kind.is_leaf()) && !path.is_reserved();
        Ok(spot)
    }

    /// Goes down from the root to `path`, and returns its spot and node.
    pub fn locate(&self, path: PathRef) -> Result<(Spot, Node<'a>)> {
        self.locate_with(path, &mut |owner| self.owner_spot(owner))
    }

    /// The spot of the parent of `path`, or of the place above the root.
    pub(super) fn spot_above(&self, path: PathRef) -> Result<Spot> {
        match path.parent() {
            Some(parent) => Ok(self.locate(parent)?.0),
            None => Ok(Spot::default()),
        }
    }

    fn locate_with(&self, path: PathRef, owner_spot: OwnerSpot) -> Result<(Spot, Node<'a>)> {
        let mut spot = Spot::default();
        let node = self.source.descend(path, &mut |at, node| {
            spot = self.step_with(&spot, at, node, owner_spot)?;
            Ok(())
        })?;
        Ok((spot, node))
    }

    /// Chains of owners may be of any length, so they are followed with a list and not by recursion.
    fn owner_spot(&self, owner: PathRef) -> Result<Spot> {
        let mut known = self.owners.borrow_mut();
        let owner = owner.to_path();
        if let Some(&spot) = known.get(&owner) {
            return Ok(spot);
        }
        if known.len() > REMEMBERED_OWNERS {
            known.clear();
        }
        let pending = Spot { fate: Fate::Pending, ..Spot::default() };
        let mut waiting = vec![owner];
        let mut spot = pending;
        while let Some(entry) = waiting.pop() {
            // No writer makes a circle of owners. If there is one, it ends here and stays pending.
            known.insert(entry.clone(), pending);
            let mut unknown = None;
            let mut look_up = |owner: PathRef| {
                let found = known.get(&owner.to_path()).copied();
                if found.is_none() && unknown.is_none() {
                    unknown = Some(owner.to_path());
                }
                Ok(found.unwrap_or(pending))
            };
            spot = self.locate_with(entry.as_ref(), &mut look_up)?.0;
            if let Some(first) = unknown {
                // The entry is tried again once that owner is known.
                waiting.extend([entry, first]);
            } else {
                known.insert(entry, spot);
            }
        }
        Ok(spot)
    }

    /// What a reader sees at `path`, which has this spot and node.
    pub fn shown<'n>(&self, path: PathRef, spot: &Spot, node: Node<'n>) -> Result<Shown<'n>> {
        if spot.hidden || spot.fate != Fate::Shows {
            return Ok(Shown::Absent);
        }
        Ok(match node.content.filter(|cell| cell.version >= spot.cleared) {
            Some(cell) if cell.kind == Kind::Part => Shown::Absent,
            Some(cell) if cell.kind.is_leaf() => match cell.target() {
                Some(entry) if self.owner_spot(entry)?.fate != Fate::Shows => Shown::Absent,
                _ => Shown::Leaf(cell),
            },
            None if !path.is_root()
                && self.children(path, spot, KeyRange::ALL)?.next().transpose()?.is_none() =>
            {
                Shown::Absent
            }
            _ => Shown::Object,
        })
    }

    /// What a reader sees at `path`.
    pub fn read(&self, path: PathRef) -> Result<(Spot, Shown<'a>)> {
        let (spot, node) = self.locate(path)?;
        Ok((spot, self.shown(path, &spot, node)?))
    }

    /// The children that show beneath the path with this spot.
    pub fn children<'v>(
        &'v self,
        parent: PathRef,
        spot: &Spot,
        range: &KeyRange,
    ) -> Result<impl Iterator<Item = Result<ShownChild<'a>>> + use<'v, 'a>> {
        let mut path = parent.to_path();
        let parent_spot = *spot;
        let mut show = move |key: Cow<'a, str>, node: Node<'a>| {
            // Most children are plain values, which are never entries, so their paths do not matter.
            if let Node { content: Some(cell), clear: None } = &node
                && cell.kind == Kind::Value
                && cell.version >= parent_spot.cleared
            {
                let shows = !parent_spot.hides_children() && parent_spot.fate == Fate::Shows;
                let spot = Spot { is_leaf: !path.as_ref().is_reserved(), gone: false, ..parent_spot };
                let cell = node.content.filter(|_| shows);
                return Ok(cell.map(|cell| ShownChild { key, spot, shown: Shown::Leaf(cell) }));
            }
            path.push(&key);
            let found = self.step(&parent_spot, path.as_ref(), &node);
            let found = found.and_then(|spot| Ok((spot, self.shown(path.as_ref(), &spot, node)?)));
            path.pop();
            let (spot, shown) = found?;
            Ok((!matches!(shown, Shown::Absent)).then_some(ShownChild { key, spot, shown }))
        };
        let children = self.source.children(parent, &KeyRange { may_skip_dead: true, ..range.clone() })?;
        Ok(children.filter_map(move |child| child.and_then(|(key, node)| show(key, node)).transpose()))
    }

    /// The links that show and point at `entry`, and the entries that show and that it owns.
    pub fn refs(&self, entry: PathRef) -> Result<Vec<NodePath>> {
        let mut found = Vec::new();
        for path in self.source.referrers(entry)? {
            let (spot, node) = self.locate(path.as_ref())?;
            let points_here = node.content.as_ref().and_then(Cell::target) == Some(entry);
            if points_here && self.shown(path.as_ref(), &spot, node)? != Shown::Absent {
                found.push(path);
            }
        }
        found.sort_by(|a, b| a.keys().cmp(b.keys()));
        found.dedup();
        Ok(found)
    }

    /// Calls `visit` with every record, in both trees, that wins its register and is not garbage.
    pub fn each_live(&self, visit: &mut dyn FnMut(PathRef, &Cell) -> Result<()>) -> Result<()> {
        self.each_live_beneath(&NodePath::root(), visit)?;
        self.each_live_beneath(&NodePath::reserved(), visit)
    }

    /// As [`each_live`](Self::each_live), for the records at and beneath `top`.
    pub fn each_live_beneath(
        &self,
        top: &NodePath,
        visit: &mut dyn FnMut(PathRef, &Cell) -> Result<()>,
    ) -> Result<()> {
        let above = self.spot_above(top.as_ref())?;
        let node = self.source.node(top.as_ref())?.unwrap_or_default();
        self.each_live_from(&mut top.clone(), &above, &node, visit)
    }

    fn each_live_from(
        &self,
        path: &mut NodePath,
        above: &Spot,
        node: &Node,
        visit: &mut dyn FnMut(PathRef, &Cell) -> Result<()>,
    ) -> Result<()> {
        let spot = self.step(above, path.as_ref(), node)?;
        for cell in node.cells().filter(|cell| !spot.makes_garbage(cell.kind, cell.version)) {
            visit(path.as_ref(), cell)?;
        }
        let mut dooms = Dooms::default();
        for child in self.source.children(path.as_ref(), KeyRange::ALL)? {
            let (key, node) = child?;
            if dooms.of(self, path.as_ref(), &key, &node)?.is_some() {
                continue;
            }
            path.push(&key);
            self.each_live_from(path, &spot, &node, visit)?;
            path.pop();
        }
        Ok(())
    }

    /// Calls `visit` with every node at or beneath `path`, dead or alive, parents first.
    pub fn walk(
        &self,
        path: &mut NodePath,
        node: &Node,
        visit: &mut dyn FnMut(PathRef, &Node) -> Result<()>,
    ) -> Result<()> {
        visit(path.as_ref(), node)?;
        for child in self.source.children(path.as_ref(), KeyRange::ALL)? {
            let (key, node) = child?;
            path.push(&key);
            self.walk(path, &node, visit)?;
            path.pop();
        }
        Ok(())
    }
}
