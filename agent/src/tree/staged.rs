//! The records of a batch that is being planned, laid over those that exist.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use leaflog_format::{EntryName, Kind, NodePath, PathRef, Time, Version};

use super::{Cell, Children, KeyRange, Node, Origin, Source, keys};
use crate::error::Result;

/// A node that the batch has touched. A large batch has one for each value, so it is kept small.
pub(super) struct Touched<'a> {
    content: Option<Cell<'a>>,
    clear: Option<Box<Cell<'a>>>,
    /// The batch's version must be above this if it writes here.
    pub floor: Version,
}

impl<'a> Touched<'a> {
    pub fn cells(&self) -> impl Iterator<Item = &Cell<'a>> {
        self.content.iter().chain(self.clear.as_deref())
    }

    fn node(&self) -> Node<'a> {
        Node { content: self.content.clone(), clear: self.clear.as_deref().cloned() }
    }

    fn borrowed_node(&self) -> Node<'_> {
        Node {
            content: self.content.as_ref().map(Cell::borrowed),
            clear: self.clear.as_deref().map(Cell::borrowed),
        }
    }
}

/// Staged records have versions from [`Version::LIMIT`] up, in the order of their staging.
pub(super) struct Staged<'a> {
    pub base: &'a dyn Source,
    /// By [`keys::node`], which is the order in which a batch is logged.
    pub touched: BTreeMap<Vec<u8>, Box<Touched<'a>>>,
    count: u64,
}

impl Cell<'_> {
    pub(super) fn is_staged(&self) -> bool {
        self.version >= Version::LIMIT
    }

    /// The version of this record or, if it is staged, of the committed record that it replaces.
    pub(super) fn committed_version(&self) -> Version {
        if self.is_staged() { self.replaced } else { self.version }
    }
}

impl<'a> Staged<'a> {
    pub fn new(base: &'a dyn Source) -> Self {
        Self { base, touched: BTreeMap::new(), count: 0 }
    }

    pub fn get(&self, path: PathRef) -> Result<Option<Node<'a>>> {
        match keys::with_node(path, |key| self.touched.get(key)) {
            Some(touched) => Ok(Some(touched.node())),
            None => self.base.node(path),
        }
    }

    /// Puts a record into `node`, which is what [`Staged::get`] gives for `path`.
    pub fn stage(
        &mut self,
        path: PathRef,
        node: &mut Node<'a>,
        kind: Kind,
        value: Cow<'a, [u8]>,
        replaced: Version,
        floor: Version,
    ) {
        let version = Version(Version::LIMIT.0 + self.count);
        self.count += 1;
        *node.register(kind) = Some(Cell {
            kind,
            version,
            stored_hash: None,
            wall: Time::default(),
            replaced,
            origin: Origin::default(),
            value,
        });
        let Node { content, clear } = node.clone();
        let clear = clear.map(Box::new);
        match self.touched.entry(keys::node(path)) {
            Entry::Occupied(mut earlier) => {
                let floor = floor.max(earlier.get().floor);
                **earlier.get_mut() = Touched { content, clear, floor };
            }
            Entry::Vacant(place) => _ = place.insert(Box::new(Touched { content, clear, floor })),
        }
    }
}

impl Source for Staged<'_> {
    fn node(&self, path: PathRef) -> Result<Option<Node<'_>>> {
        match keys::with_node(path, |key| self.touched.get(key)) {
            Some(touched) => Ok(Some(touched.borrowed_node())),
            None => self.base.node(path),
        }
    }

    fn children(&self, parent: PathRef, range: &KeyRange) -> Result<Children<'_>> {
        assert!(!range.reverse, "planning reads forwards");
        let (from, until) = keys::children(parent, range);
        let mut staged = self
            .touched
            .range(from..until)
            .map(|(key, touched)| (keys::path(key).key(), touched.borrowed_node()))
            .peekable();
        // A write stages every object on its way that does not show yet. So no dead child of the base is made to show
        // without being staged itself.
        let mut base = self.base.children(parent, range)?.peekable();
        Ok(Box::new(std::iter::from_fn(move || {
            let Some(&(key, _)) = staged.peek() else { return base.next() };
            if let Some(earlier) =
                base.next_if(|child| child.as_ref().map_or(true, |(other, _)| **other < *key))
            {
                return Some(earlier);
            }
            // A staged node takes the place of the base's node with the same key.
            base.next_if(|child| child.as_ref().is_ok_and(|(other, _)| other == key));
            staged.next().map(|(key, node)| Ok((key.into(), node)))
        })))
    }

    fn is_gone(&self, entry: PathRef, name: EntryName) -> Result<bool> {
        self.base.is_gone(entry, name)
    }

    fn referrers(&self, entry: PathRef) -> Result<Vec<NodePath>> {
        let points_here = |touched: &Touched| touched.cells().any(|cell| cell.target() == Some(entry));
        let staged = self.touched.iter().filter(|(_, touched)| points_here(touched));
        Ok(staged.map(|(key, _)| keys::path(key).to_path()).chain(self.base.referrers(entry)?).collect())
    }
}
