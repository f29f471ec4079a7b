//! Turns changes to nodes into changes to rows, from the deepest up: a packed child changes its parent's row.

use std::ops::Range;

use leaflog_format::PathRef;

use super::edit::Rows;
use super::families::Family;
use super::row::{self, Below, Encoded, Member, Row, SPREAD, encode_node};
use super::{Cached, keys};
use crate::error::Result;
use crate::tree::{Node, Origin};

/// Nodes that have been set or deleted. Of two changes to one, the later stays.
#[derive(Default)]
pub(super) struct Nodes {
    /// Paths and encoded nodes.
    bytes: Vec<u8>,
    notes: Vec<Note>,
    /// The packs of new families.
    belows: Vec<u8>,
}

struct Note {
    depth: usize,
    path: Range<usize>,
    news: News,
    is_new: bool,
}

enum News {
    /// Where the node that follows the path ends.
    Set(usize),
    Deleted,
    /// Where its first children are in [`Nodes::belows`].
    Packed(Range<usize>),
}

/// What becomes of one path.
struct Change<'a> {
    path: PathRef<'a>,
    node: Outcome<'a>,
    /// Whether it is known to have had no node, which saves looking.
    is_new: bool,
    /// Where its new [`Below`] is in [`Placing::belows`], if that changes.
    below: Option<Range<usize>>,
}

#[derive(Clone, Copy)]
enum Outcome<'a> {
    Kept,
    Set(&'a [u8]),
    Deleted,
}

impl Nodes {
    pub fn len(&self) -> usize {
        self.notes.len()
    }

    /// Sets a node or, with `None`, deletes one that has no children left.
    #[inline]
    pub fn change(&mut self, path: PathRef, node: Option<&Node>, is_new: bool) {
        self.note(path, is_new, |bytes| {
            node.map(|node| encode_node(node, bytes)).map_or(News::Deleted, |()| News::Set(bytes.len()))
        });
    }

    /// Gives a node that has just been made all its children, and says whether they fit in its row.
    pub fn pack(&mut self, family: &Family, origin: Origin) -> bool {
        let start = self.belows.len();
        let pack = row::pack_family(family, origin, &mut self.belows).then_some(start..self.belows.len());
        pack.map(|pack| self.note(family.parent, true, |_| News::Packed(pack))).is_some()
    }

    #[inline]
    fn note(&mut self, path: PathRef, is_new: bool, write: impl FnOnce(&mut Vec<u8>) -> News) {
        let (depth, start) = (path.depth(), self.bytes.len());
        self.bytes.extend_from_slice(path.bytes());
        let path = start..self.bytes.len();
        self.notes.push(Note { depth, path, news: write(&mut self.bytes), is_new });
    }

    /// Moves the changes into `rows`, as changes to the rows of `cached`.
    pub fn place(&mut self, cached: &Cached, rows: &mut Rows) -> Result<()> {
        let Self { bytes, notes, belows } = self;
        notes.sort_by_key(|note| (note.depth, &bytes[note.path.clone()]));
        let Some(deepest) = notes.last().map(|note| note.depth) else { return Ok(()) };
        let mut levels: Vec<Vec<Change>> = (0..=deepest).map(|_| Vec::new()).collect();
        for note in notes.drain(..) {
            let (path, level) = (PathRef::trusted(&bytes[note.path.clone()]), &mut levels[note.depth]);
            if level.last().is_none_or(|earlier| earlier.path != path) {
                level.push(Change { path, node: Outcome::Kept, is_new: note.is_new, below: None });
            }
            let change = level.last_mut().expect("it has been added");
            match note.news {
                News::Set(end) => change.node = Outcome::Set(&bytes[note.path.end..end]),
                News::Deleted => change.node = Outcome::Deleted,
                News::Packed(pack) => change.below = Some(pack),
            }
        }
        let mut placing = Placing { cached, rows, belows: std::mem::take(belows), members: Vec::new() };
        while let Some(level) = levels.pop() {
            match levels.last_mut() {
                Some(above) => placing.level(&level, above)?,
                None => level.iter().try_for_each(|root| placing.own_row(root))?,
            }
        }
        bytes.clear();
        Ok(())
    }
}

struct Placing<'a> {
    cached: &'a Cached,
    rows: &'a mut Rows,
    belows: Vec<u8>,
    members: Vec<Member<'a>>,
}

impl<'a> Placing<'a> {
    /// Places the changes of one depth, and adds to those `above` what that does to their parents.
    fn level(&mut self, mut level: &[Change<'a>], above: &mut Vec<Change<'a>>) -> Result<()> {
        let known = above.len();
        while let Some(parent) = level.first().and_then(|first| first.path.parent()) {
            let family;
            (family, level) = level.split_at(level.iter().take_while(|it| parent.contains(it.path)).count());
            let place = above[..known].binary_search_by_key(&parent, |change| change.path).ok();
            let old =
                if place.is_some_and(|at| above[at].is_new) { None } else { self.cached.row(parent)? };
            let below = self.family(parent, old.map(|row| row.below).unwrap_or_default(), family)?;
            match place {
                Some(at) => above[at].below = below,
                None if below.is_none() => {}
                None => above.push(Change { path: parent, node: Outcome::Kept, is_new: false, below }),
            }
        }
        if above.len() > known {
            above.sort_by_key(|change| change.path);
        }
        Ok(())
    }

    /// Changes the children of `parent`, and says what lies below it now, unless that is as it was.
    fn family(
        &mut self,
        parent: PathRef,
        old: Below<'a>,
        changes: &[Change<'a>],
    ) -> Result<Option<Range<usize>>> {
        if old.is_spread() {
            return changes.iter().try_for_each(|change| self.own_row(change)).map(|()| None);
        }
        let key = |change: &Change<'a>| &change.path.bytes()[parent.bytes().len() + 1..];
        let (mut was, mut has_grandchildren) = (old.members().peekable(), false);
        self.members.clear();
        for change in changes {
            let key = key(change);
            while let Some(member) = was.next_if(|member| !member.as_ref().is_ok_and(|it| it.0 >= key)) {
                self.members.push(member?);
            }
            let old = was.next_if(|member| member.as_ref().is_ok_and(|it| it.0 == key)).transpose()?;
            let has_children = change.below.as_ref().is_some_and(|below| !below.is_empty());
            let node = change.node(old.map(|old| old.1), has_children);
            has_grandchildren |= has_children && node.is_some();
            self.members.extend(node.map(|node| (key, node)));
        }
        was.try_for_each(|member| member.map(|member| self.members.push(member)))?;

        let start = self.belows.len();
        if has_grandchildren || !row::pack(&self.members, &mut self.belows) {
            let mut path = Vec::new();
            for (name, node) in std::mem::take(&mut self.members) {
                path.clear();
                [parent.bytes(), b"\xff", name].into_iter().for_each(|part| path.extend_from_slice(part));
                let change = changes.binary_search_by_key(&name, key).ok().map(|at| &changes[at]);
                let below = change.and_then(|change| change.below.clone()).unwrap_or_default();
                self.rows.set_row(PathRef::trusted(&path), Row { node, below: Below(&self.belows[below]) });
            }
            self.belows.push(SPREAD);
        }
        Ok(Some(start..self.belows.len()))
    }

    /// Changes a root, or a child in a family that is spread.
    fn own_row(&mut self, change: &Change<'a>) -> Result<()> {
        let needs_old = !change.is_new && !matches!(change.node, Outcome::Deleted);
        let old = if needs_old { self.cached.row(change.path)? } else { None };
        let changed = change.below.clone().map(|below| Below(&self.belows[below]));
        let below = changed.or(old.map(|row| row.below)).unwrap_or_default();
        match change.node(old.map(|row| row.node), !below.0.is_empty()) {
            Some(node) => self.rows.set_row(change.path, Row { node, below }),
            None => keys::with_node(change.path, |key| self.rows.delete(key)),
        }
        Ok(())
    }
}

impl<'a> Change<'a> {
    /// The node that it leaves, given the one that there was.
    fn node(&self, old: Option<Encoded<'a>>, has_children: bool) -> Option<Encoded<'a>> {
        match self.node {
            Outcome::Kept => old.or(has_children.then(|| Encoded::whole(&[]))),
            Outcome::Set(bytes) => Some(Encoded::whole(bytes)),
            Outcome::Deleted => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use leaflog_format::{Kind, NodePath, Version};

    use super::*;
    use crate::cached::CacheDir;
    use crate::tree::{Cell, KeyRange, Source};

    fn node(rng: &mut fastrand::Rng) -> Node<'static> {
        let mut cell = |kind, max_bytes: usize| {
            let (hash, wall, replaced, origin) = Default::default();
            let (version, value) = (Version(rng.u64(..3)), vec![7; rng.usize(..=max_bytes)].into());
            (rng.u8(..4) > 0).then_some(Cell { kind, version, hash, wall, replaced, origin, value })
        };
        Node { content: cell(Kind::Value, 1500), clear: cell(Kind::Clear, 0).filter(|it| it.version.0 == 0) }
    }

    #[test]
    fn nodes_read_the_same_whether_they_are_packed_or_spread() {
        let (dir, long) = (tempfile::tempdir().unwrap(), "k".repeat(300));
        let keys = ["", "a", "ab", "b", "Aa", "BB", "c", &long];
        let (mut packed, mut spread) = (0, 0);
        for seed in 0..100 {
            println!("seed {seed}");
            let (rng, fs) = (&mut fastrand::Rng::with_seed(seed), crate::host::Host::real().fs);
            let (_, mut cached) = CacheDir::new(fs, dir.path()).open(Default::default()).unwrap();
            let (mut model, mut nodes, mut rows) =
                (BTreeMap::<NodePath, Node>::new(), Nodes::default(), Rows::default());
            for _ in 0..60 {
                let keys = &keys[..2 + seed as usize % 7];
                let path =
                    (0..rng.u8(..4)).fold(NodePath::root(), |path, _| path.child(rng.choice(keys).unwrap()));
                if rng.u8(..4) == 0 {
                    let is_gone = |other: &NodePath| path.as_ref().contains(other.as_ref());
                    model
                        .keys()
                        .filter(|it| is_gone(it))
                        .for_each(|it| nodes.change(it.as_ref(), None, false));
                    model.retain(|other, _| !is_gone(other));
                } else {
                    for at in path.as_ref().descent().map(PathRef::to_path) {
                        if at == path || !model.contains_key(&at) {
                            let new = node(rng);
                            nodes.change(at.as_ref(), Some(&new), !model.contains_key(&at));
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
