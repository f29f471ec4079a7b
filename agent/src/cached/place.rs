//! Turns changes to nodes into changes to rows, from the deepest up: a packed child changes its parent's row.

use std::ops::Range;

use leaflog_format::PathRef;

use super::edit::Rows;
use super::families::{Family, Field};
use super::row::{self, Below, Encoded, Member, Row, SPREAD, encode_node};
use super::{Cached, buried, keys};
use crate::error::Result;
use crate::tree::Node;

/// Nodes that have been set or deleted. Of two changes to one node, the later stays.
#[derive(Default)]
pub(super) struct Nodes {
    /// Paths, each followed by its encoded node if it has been set.
    bytes: Vec<u8>,
    notes: Vec<Note>,
    /// The packs of new families.
    belows: Vec<u8>,
}

/// One thing that has been done to the node at a path.
struct Note {
    depth: usize,
    /// Where the path is in [`Nodes::bytes`].
    path: Range<usize>,
    action: Action,
    is_new: bool,
}

enum Action {
    /// The encoded node follows the path, and ends here.
    Set {
        end: usize,
    },
    /// As `Set`, for a node that cannot show.
    Buried {
        end: usize,
    },
    Deleted,
    /// The node has been given its first children, which lie here in [`Nodes::belows`].
    Packed(Range<usize>),
}

/// What all the notes on one path come to.
struct PathChange<'a> {
    path: PathRef<'a>,
    node: NodeChange<'a>,
    /// Whether the path is known to have had no node, which saves looking.
    is_new: bool,
    /// Where its new [`Below`] is in [`Placing::belows`], if that changes.
    below: Option<Range<usize>>,
}

#[derive(Clone, Copy)]
enum NodeChange<'a> {
    Kept,
    Set(&'a [u8]),
    Buried(&'a [u8]),
    Deleted,
}

impl Nodes {
    pub fn len(&self) -> usize {
        self.notes.len()
    }

    /// Sets the node of a path that has had none.
    #[inline]
    pub fn add(&mut self, path: PathRef, node: &Node) {
        self.set(path, node).is_new = true;
    }

    #[inline]
    pub fn replace(&mut self, path: PathRef, node: &Node) {
        self.set(path, node);
    }

    /// Sets a node that is a dead entry, or else has neither content nor children.
    pub fn bury(&mut self, path: PathRef, node: &Node) {
        self.note(path, |bytes| {
            encode_node(node, bytes);
            Action::Buried { end: bytes.len() }
        });
    }

    /// Deletes a node that has no children left.
    pub fn delete(&mut self, path: PathRef) {
        self.note(path, |_| Action::Deleted);
    }

    /// Gives a node that has just been added all its children, if they fit in its row. Says whether they do.
    pub fn pack(&mut self, family: &Family, fields: &[Field]) -> bool {
        let start = self.belows.len();
        let fits = row::pack_family(&family.first, fields, &mut self.belows);
        if fits {
            let pack = start..self.belows.len();
            self.note(family.parent, |_| Action::Packed(pack)).is_new = true;
        }
        fits
    }

    #[inline]
    fn set(&mut self, path: PathRef, node: &Node) -> &mut Note {
        self.note(path, |bytes| {
            encode_node(node, bytes);
            Action::Set { end: bytes.len() }
        })
    }

    #[inline]
    fn note(&mut self, path: PathRef, write: impl FnOnce(&mut Vec<u8>) -> Action) -> &mut Note {
        let depth = path.depth();
        let start = self.bytes.len();
        self.bytes.extend_from_slice(path.bytes());
        let path = start..self.bytes.len();
        self.notes.push(Note { depth, path, action: write(&mut self.bytes), is_new: false });
        self.notes.last_mut().expect("it has been added")
    }

    /// Moves the changes into `rows`, as changes to the rows of `cached`.
    pub fn place(&mut self, cached: &Cached, rows: &mut Rows) -> Result<()> {
        let Self { bytes, notes, belows } = self;
        notes.sort_by_key(|note| (note.depth, &bytes[note.path.clone()]));
        let Some(deepest) = notes.last().map(|note| note.depth) else { return Ok(()) };
        let mut levels: Vec<Vec<PathChange>> = (0..=deepest).map(|_| Vec::new()).collect();
        for note in notes.drain(..) {
            let path = PathRef::trusted(&bytes[note.path.clone()]);
            let level = &mut levels[note.depth];
            if level.last().is_none_or(|earlier| earlier.path != path) {
                level.push(PathChange { path, node: NodeChange::Kept, is_new: note.is_new, below: None });
            }
            let change = level.last_mut().expect("it has been added");
            match note.action {
                Action::Set { end } => change.node = NodeChange::Set(&bytes[note.path.end..end]),
                Action::Buried { end } => change.node = NodeChange::Buried(&bytes[note.path.end..end]),
                Action::Deleted => change.node = NodeChange::Deleted,
                Action::Packed(pack) => change.below = Some(pack),
            }
        }
        let mut placing = Placing { cached, rows, belows: std::mem::take(belows), members: Vec::new() };
        while let Some(level) = levels.pop() {
            match levels.last_mut() {
                Some(above) => placing.place_level(&level, above)?,
                None => level.iter().try_for_each(|root| placing.place_in_own_row(root))?,
            }
        }
        bytes.clear();
        Ok(())
    }
}

/// One run of [`Nodes::place`].
struct Placing<'a> {
    cached: &'a Cached,
    rows: &'a mut Rows,
    belows: Vec<u8>,
    /// The children of the parent in hand. It is a field only so that its memory is used again.
    members: Vec<Member<'a>>,
}

impl<'a> Placing<'a> {
    /// Places the changes of one depth, and adds to those `above` what that does to their parents.
    fn place_level(&mut self, mut level: &[PathChange<'a>], above: &mut Vec<PathChange<'a>>) -> Result<()> {
        let sorted = above.len();
        while let Some(parent) = level.first().and_then(|first| first.path.parent()) {
            let (siblings, rest) =
                level.split_at(level.iter().take_while(|change| parent.contains(change.path)).count());
            level = rest;
            let place = above[..sorted].binary_search_by_key(&parent, |change| change.path).ok();
            let old = if place.is_some_and(|at| above[at].is_new) {
                Below::default()
            } else {
                self.cached.below(parent)?
            };
            let below = self.place_children(parent, old, siblings)?;
            match place {
                Some(at) => above[at].below = below,
                None if below.is_none() => {}
                None => above.push(PathChange { path: parent, node: NodeChange::Kept, is_new: false, below }),
            }
        }
        if above.len() > sorted {
            above.sort_by_key(|change| change.path);
        }
        Ok(())
    }

    /// Changes the children of `parent`. Returns where its new [`Below`] is, or `None` if the children were spread
    /// already, so that the parent's row stays as it is.
    fn place_children(
        &mut self,
        parent: PathRef,
        old: Below<'a>,
        changes: &[PathChange<'a>],
    ) -> Result<Option<Range<usize>>> {
        if old.is_spread() {
            for change in changes {
                self.place_in_own_row(change)?;
            }
            return Ok(None);
        }
        let key = |change: &PathChange<'a>| &change.path.bytes()[parent.bytes().len() + 1..];
        let mut packed = old.members().peekable();
        let mut has_grandchildren = false;
        self.members.clear();
        for change in changes {
            let key = key(change);
            while let Some(member) =
                packed.next_if(|member| !member.as_ref().is_ok_and(|(other, _)| *other >= key))
            {
                self.members.push(member?);
            }
            let old =
                packed.next_if(|member| member.as_ref().is_ok_and(|(other, _)| *other == key)).transpose()?;
            let has_children = change.below.as_ref().is_some_and(|below| !below.is_empty());
            let node = change.node(old.map(|(_, node)| node), has_children);
            if let Some(node) = node {
                has_grandchildren |= has_children;
                self.members.push((key, node));
            }
        }
        for member in packed {
            self.members.push(member?);
        }

        let start = self.belows.len();
        if has_grandchildren || !row::pack(&self.members, &mut self.belows) {
            let mut path = Vec::new();
            for (name, node) in std::mem::take(&mut self.members) {
                path.clear();
                for part in [parent.bytes(), b"\xff", name] {
                    path.extend_from_slice(part);
                }
                let change = changes.binary_search_by_key(&name, key).ok().map(|at| &changes[at]);
                let below = change.and_then(|change| change.below.clone()).unwrap_or_default();
                self.rows.set_row(PathRef::trusted(&path), Row { node, below: Below(&self.belows[below]) });
            }
            self.belows.push(SPREAD);
        }
        Ok(Some(start..self.belows.len()))
    }

    /// Changes a root, or a child in a family that is spread.
    fn place_in_own_row(&mut self, change: &PathChange<'a>) -> Result<()> {
        let path = change.path;
        let is_entry = || path.entry_name().is_some();
        let old_buried = if change.is_new { None } else { self.cached.buried_row(path)? };
        let needs_old = !change.is_new && old_buried.is_none() && !matches!(change.node, NodeChange::Deleted);
        let old = if needs_old { self.cached.row(path)? } else { old_buried };
        let changed = change.below.clone().map(|below| Below(&self.belows[below]));
        let mut below = changed.or(old.map(|row| row.below)).unwrap_or_default();
        let node = change.node(old.map(|row| row.node), !below.0.is_empty());
        let is_buried = match change.node {
            NodeChange::Buried(_) => true,
            // Nothing beneath a dead entry can make it show.
            NodeChange::Kept => old_buried.is_some() && is_entry(),
            NodeChange::Set(_) | NodeChange::Deleted => false,
        };
        if is_buried && !is_entry() {
            // If the row went on saying that its children are spread, a new child would not change it, and so not unbury it.
            below = Below::default();
        }
        match (old_buried.is_some(), is_buried) {
            (true, false) => self.rows.delete(&buried::key(path)),
            (false, true) => keys::with_node(path, |key| self.rows.delete(key)),
            _ => {}
        }
        match node {
            Some(node) if is_buried => self.rows.set(&buried::key(path), |to| Row { node, below }.write(to)),
            Some(node) => self.rows.set_row(path, Row { node, below }),
            None if old_buried.is_some() => {}
            None => keys::with_node(path, |key| self.rows.delete(key)),
        }
        Ok(())
    }
}

impl<'a> PathChange<'a> {
    /// The node that the path has afterwards, given the one that it had.
    fn node(&self, old: Option<Encoded<'a>>, has_children: bool) -> Option<Encoded<'a>> {
        match self.node {
            NodeChange::Kept => old.or(has_children.then(|| Encoded::whole(&[]))),
            NodeChange::Set(bytes) | NodeChange::Buried(bytes) => Some(Encoded::whole(bytes)),
            NodeChange::Deleted => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use leaflog_format::{Kind, NodePath, Version};

    use super::*;
    use crate::cached::CacheDir;
    use crate::host::Host;
    use crate::tree::{Cell, KeyRange, Origin, Source};

    fn node(rng: &mut fastrand::Rng) -> Node<'static> {
        let mut cell = |kind, max_bytes: usize| {
            let version = Version(rng.u64(..3));
            let value = vec![7; rng.usize(..=max_bytes)].into();
            (rng.u8(..4) > 0).then_some(Cell {
                kind,
                version,
                stored_hash: rng.bool().then(Default::default),
                wall: Default::default(),
                replaced: Version(0),
                origin: Origin::default(),
                value,
            })
        };
        Node {
            content: cell(Kind::Value, 1500),
            clear: cell(Kind::Clear, 0).filter(|clear| clear.version.0 == 0),
        }
    }

    #[test]
    fn nodes_read_the_same_whether_they_are_packed_or_spread() {
        let dir = tempfile::tempdir().unwrap();
        let long = "k".repeat(300);
        let keys = ["", "a", "ab", "b", "Aa", "BB", "c", &long];
        let mut packed = 0;
        let mut spread = 0;
        for seed in 0..100 {
            println!("seed {seed}");
            let rng = &mut fastrand::Rng::with_seed(seed);
            let (_, mut cached) =
                CacheDir::new(Host::real().fs, dir.path()).open(Default::default()).unwrap();
            let mut model = BTreeMap::<NodePath, Node>::new();
            let mut nodes = Nodes::default();
            let mut rows = Rows::default();
            for _ in 0..60 {
                let keys = &keys[..2 + seed as usize % 7];
                let path =
                    (0..rng.u8(..4)).fold(NodePath::root(), |path, _| path.child(rng.choice(keys).unwrap()));
                if rng.u8(..4) == 0 {
                    for (removed, _) in
                        model.extract_if(.., |other, _| path.as_ref().contains(other.as_ref()))
                    {
                        nodes.delete(removed.as_ref());
                    }
                } else {
                    for at in path.as_ref().descent().map(PathRef::to_path) {
                        if at == path || !model.contains_key(&at) {
                            let new = node(rng);
                            nodes.set(at.as_ref(), &new).is_new = !model.contains_key(&at);
                            model.insert(at, new);
                        }
                    }
                }
                if rng.bool() {
                    continue;
                }
                nodes.place(&cached, &mut rows).unwrap();
                rows.write(|sorted| {
                    cached.0.apply(sorted);
                    Ok(())
                })
                .unwrap();
                for at in model.keys().chain([&path]).map(NodePath::as_ref) {
                    assert_eq!(cached.node(at).unwrap().as_ref(), model.get(&at.to_path()));
                    let found = cached.descend(at, &mut |_, _| Ok(())).unwrap();
                    assert_eq!(found, model.get(&at.to_path()).cloned().unwrap_or_default());
                    let children = model.iter().filter(|(child, _)| child.as_ref().parent() == Some(at));
                    let children = children.map(|(child, node)| (child.as_ref().key().into(), node.clone()));
                    assert!(cached.children(at, KeyRange::ALL).unwrap().map(Result::unwrap).eq(children));
                    packed += usize::from(cached.row(at).unwrap().is_none());
                    spread += usize::from(cached.row(at).unwrap().is_some_and(|row| row.below.is_spread()));
                }
                let mut stored =
                    cached.0.range(&[], &[0xff], false).map(|row| crate::tree::keys::path(row.unwrap().0));
                assert!(stored.all(|path| model.contains_key(&path.to_path())), "a row was left behind");
            }
        }
        assert!(packed > 1000 && spread > 1000, "{packed} packed, {spread} spread");
    }
}
