//! Lays a batch's objects and plain values out as records: in bundles where that is cheap to read, and otherwise singly.
//!
//! A lookup without the cache reads every bundle at each ancestor of its path. So a collection must not gather a bundle for
//! each batch that adds to it. An object gets bundles only from the batch that makes it, and from later ones while it is a
//! small, flat document. If `/notes` exists and a batch puts `/notes/a` and `/notes/b`, each note has a bundle of its own.

use std::collections::BTreeMap;

use itertools::Itertools;
use leaflog_format::{
    Addresses, BundleWriter, Facts, Kind, MAX_INLINE_BYTES, Member, PathRef, Payload, Time, Version,
};

use super::unstaged::Unstaged;
use super::{Cell, KeyRange, Source};
use crate::batch::MAX_MEMBER_BYTES;
use crate::error::Result;

/// An object with more keys than this is taken for a collection.
const MAX_DOCUMENT_KEYS: usize = 64;

/// What a batch writes of one object: its own record, and the small values directly in it.
#[derive(Default)]
struct Object<'p> {
    own: OwnRecord,
    /// Each key with what it replaces and its JSON text, in order.
    staged: Vec<(&'p str, Version, &'p [u8])>,
    unstaged: Option<&'p Unstaged<'p>>,
    /// The objects in it that the batch makes, in the order of their keys.
    nested: Vec<(PathRef<'p>, Object<'p>)>,
    /// How many members it comes to with those objects, and about how many bytes.
    members: usize,
    bytes: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum OwnRecord {
    /// The object was there before.
    #[default]
    None,
    /// The batch makes it as an entry, whose container is a single record.
    Container,
    Object {
        replaced: Version,
    },
}

impl<'p> Object<'p> {
    fn values(&self) -> impl Iterator<Item = (&'p str, Version, &'p [u8])> {
        let unstaged = self.unstaged.into_iter().flat_map(Unstaged::values);
        let unstaged = unstaged.map(|(key, replaced, text)| (key, replaced, text.as_bytes()));
        self.staged.iter().copied().merge_by(unstaged, |a, b| a.0 <= b.0)
    }

    /// Counts its members, once it has all the objects that are nested in it.
    fn measure(&mut self) {
        let own = matches!(self.own, OwnRecord::Object { .. }).then_some((1, 1));
        let values = self.values().map(|(key, _, value)| (1, key.len() + value.len() + 2));
        let nested = self
            .nested
            .iter()
            .map(|(path, nested)| (nested.members, nested.bytes + nested.members * (path.key().len() + 1)));
        let sizes = own.into_iter().chain(values).chain(nested);
        (self.members, self.bytes) = sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
    }

    /// Adds it and all in it to a bundle. `path` is its own, and starts with the `root_bytes` of the bundle's.
    fn push_to(&self, bundle: &mut BundleWriter, path: PathRef, root_bytes: usize) {
        let below = &path.bytes()[root_bytes..];
        if let OwnRecord::Object { replaced } = self.own {
            bundle.push(Member { below, replaced, value: &[] });
        }
        let mut nested = self.nested.iter().peekable();
        for (key, replaced, value) in self.values() {
            while let Some((path, object)) = nested.next_if(|(path, _)| path.key() < key) {
                object.push_to(bundle, *path, root_bytes);
            }
            bundle.push_child(below, key.as_bytes(), replaced, value);
        }
        nested.for_each(|(path, object)| object.push_to(bundle, *path, root_bytes));
    }
}

/// The records of one batch, as they are gathered.
pub(super) struct Records<'p> {
    facts: Facts,
    addresses: Addresses,
    version: Version,
    wall: Time,
    format: u32,
    /// By depth and path.
    objects: BTreeMap<(usize, PathRef<'p>), Object<'p>>,
}

impl<'p> Records<'p> {
    pub fn new(version: Version, wall: Time, format: u32) -> Self {
        Self {
            facts: Facts::default(),
            addresses: Addresses::default(),
            version,
            wall,
            format,
            objects: BTreeMap::new(),
        }
    }

    fn object(&mut self, path: PathRef<'p>) -> &mut Object<'p> {
        self.objects.entry((path.depth(), path)).or_default()
    }

    /// Adds a staged record. The records of siblings must come in the order of their keys.
    pub fn add(&mut self, path: PathRef<'p>, cell: &'p Cell) {
        let parent = path.parent().filter(|_| may_have_bundles(path, self.format));
        match (cell.kind, parent) {
            (Kind::Object, Some(_)) => self.object(path).own = OwnRecord::Object { replaced: cell.replaced },
            (Kind::Value, Some(parent)) if cell.value.len() <= MAX_MEMBER_BYTES => {
                self.object(parent).staged.push((path.key(), cell.replaced, &cell.value));
            }
            (Kind::Entry, Some(_)) => {
                self.object(path).own = OwnRecord::Container;
                self.add_single(cell.payload(path));
            }
            _ => self.add_single(cell.payload(path)),
        }
    }

    /// Adds a staged container with a lower `version` than the batch's, which it then names.
    pub fn add_backdated(&mut self, path: PathRef<'p>, container: &Cell, version: Version) {
        self.object(path).own = OwnRecord::Container;
        self.add_single_at(version, Payload { replaced: self.version, ..container.payload(path) });
    }

    pub fn add_unstaged(&mut self, object: PathRef<'p>, values: &'p Unstaged<'p>) {
        self.object(object).unstaged = Some(values);
    }

    /// Adds a record that no bundle may hold.
    pub fn add_single(&mut self, payload: Payload) {
        self.add_single_at(self.version, payload);
    }

    /// The same, with a version of its own.
    pub fn add_single_at(&mut self, version: Version, payload: Payload) {
        self.facts.write(&mut self.addresses, version, Payload { wall: self.wall, ..payload });
    }

    /// All the records. `before` is the tree without the batch.
    pub fn finish(mut self, before: &dyn Source) -> Result<Facts> {
        // The deepest come first, so that each has its nested objects by the time that it is measured.
        let mut outermost = Vec::new();
        while let Some(((depth, path), mut object)) = self.objects.pop_last() {
            object.nested.reverse();
            object.measure();
            if object.bytes > MAX_INLINE_BYTES && !object.nested.is_empty() {
                outermost.extend(object.nested.drain(..).rev());
                object.measure();
                outermost.push((path, object));
                continue;
            }
            let parent = path.parent().and_then(|parent| self.objects.get_mut(&(depth - 1, parent)));
            match parent.filter(|parent| parent.own != OwnRecord::None) {
                Some(parent) if matches!(object.own, OwnRecord::Object { .. }) => {
                    parent.nested.push((path, object))
                }
                _ => outermost.push((path, object)),
            }
        }
        for (path, object) in outermost.into_iter().rev() {
            if self.is_worth_a_bundle(path, &object, before)? {
                let mut bundle =
                    BundleWriter::new(&mut self.facts, &mut self.addresses, self.version, self.wall, path);
                object.push_to(&mut bundle, path, path.bytes().len());
                bundle.finish();
            } else {
                self.add_singly(path, &object);
            }
        }
        Ok(self.facts)
    }

    fn is_worth_a_bundle(&self, path: PathRef, object: &Object, before: &dyn Source) -> Result<bool> {
        let is_possible = may_have_bundles(path, self.format);
        let has_several = object.members > 1 || !object.nested.is_empty();
        Ok(is_possible && has_several && (object.own != OwnRecord::None || is_flat_document(before, path)?))
    }

    /// Adds an object that has no nested ones.
    fn add_singly(&mut self, path: PathRef, object: &Object) {
        let wall = self.wall;
        if let OwnRecord::Object { replaced } = object.own {
            self.add_single(Payload { kind: Kind::Object, wall, replaced, path, value: &[] });
        }
        for (key, replaced, value) in object.values() {
            let child = path.child(key);
            self.add_single(Payload { kind: Kind::Value, wall, replaced, path: child.as_ref(), value });
        }
    }
}

/// Whether a bundle may have this path, in a store of this format.
pub(super) fn may_have_bundles(path: PathRef, format: u32) -> bool {
    format >= Kind::Bundle.format() && !path.is_root() && !path.is_reserved()
}

/// Whether the object at `path` has only a few keys, and none of them holds an object.
fn is_flat_document(tree: &dyn Source, path: PathRef) -> Result<bool> {
    for (count, child) in (1..).zip(tree.children(path, KeyRange::ALL)?) {
        let (_, node) = child?;
        let is_object = node.content.map_or(node.clear.is_none(), |cell| !cell.kind.is_leaf());
        if is_object || count > MAX_DOCUMENT_KEYS {
            return Ok(false);
        }
    }
    Ok(true)
}
