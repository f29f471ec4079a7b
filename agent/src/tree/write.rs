//! The records that one write or removal needs, given what is there.

use std::borrow::Cow;

use leaflog_format::{EntryName, Kind, MAX_DEPTH, MAX_PATH_BYTES, NodePath, PathRef, Version};

use super::plan::{Author, Plan};
use super::{Cell, Fate, KeyRange, Node, Shown, Source, Spot};
use crate::batch::Target;
use crate::error::{Error, ErrorKind, Result};
use crate::json::flat::Flat;
use crate::json::markers::not_a_link;
use crate::json::{Doc, same_text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Put,
    Patch,
    Merge,
}

/// A path as the batch finds it so far.
pub(super) struct At<'a> {
    parent: Spot,
    spot: Spot,
    node: Node<'a>,
    /// Whether nothing is known at or beneath it, which saves looking.
    fresh: bool,
}

impl<'a> Plan<'a> {
    pub(super) fn row(
        &mut self,
        mut path: NodePath,
        row: &'a Flat,
        mode: Mode,
        above: Option<Spot>,
    ) -> Result<()> {
        // New rows leave what lies above them as it was.
        let is_sibling =
            self.rows.last().is_some_and(|(last, _)| last.as_ref().parent() == path.as_ref().parent());
        let parent = match above.filter(|_| is_sibling) {
            Some(spot) => spot,
            None => self.make_ancestors(path.as_ref(), false)?.unwrap_or_default(),
        };
        let mut at = self.enter(&parent, path.as_ref(), false)?;
        if !at.fresh {
            return self.write(&mut path, at, row.doc(), mode, false);
        }
        self.make_object(path.as_ref(), &mut at)?;
        self.rows.push((path, row));
        self.above_last_row = Some(parent);
        Ok(())
    }

    pub(super) fn enter(&self, parent: &Spot, path: PathRef, fresh: bool) -> Result<At<'a>> {
        if !path.is_within_limits() {
            let limits = format_args!("a path may have {MAX_DEPTH} keys and {MAX_PATH_BYTES} bytes");
            return Err(Error::new(
                ErrorKind::TooLarge,
                format_args!("{limits}; use shorter keys or less nesting"),
            ));
        }
        let node = if fresh { None } else { self.staged.get(path)? };
        let (fresh, node) = (node.is_none() && !path.is_root(), node.unwrap_or_default());
        Ok(At { parent: *parent, spot: self.view().step(parent, path, &node)?, node, fresh })
    }

    fn shown(&self, path: PathRef, at: &At<'a>) -> Result<Shown<'a>> {
        if at.fresh { Ok(Shown::Absent) } else { self.view().shown(path, &at.spot, at.node.clone()) }
    }

    /// Makes each ancestor an object, and returns the parent's spot. If `removing`, stops at one that is absent.
    pub(super) fn make_ancestors(&mut self, path: PathRef, removing: bool) -> Result<Option<Spot>> {
        let mut spot = Spot::default();
        for ancestor in path.parent().into_iter().flat_map(PathRef::descent) {
            let mut at = self.enter(&spot, ancestor, false)?;
            match self.shown(ancestor, &at)? {
                // It is out of place, and hides nothing. An object replaces it, unless no version is left for one.
                Shown::Leaf(cell) if ancestor.is_reserved() => {
                    if Version::next(self.author.now, cell.version, self.author.machine).is_some() {
                        self.emit(ancestor, &mut at, Kind::Object, Cow::default())?;
                    }
                }
                Shown::Leaf(_) => {
                    let advice = "put all of it again, or first remove it or put an object there";
                    return Err(Error::refused(format_args!(
                        "{ancestor} is a value, so nothing beneath it can be written or removed \
                         (an array is one value too); {advice}"
                    )));
                }
                Shown::Absent if removing => return Ok(None),
                _ => self.make_object(ancestor, &mut at)?,
            }
            spot = at.spot;
        }
        Ok(Some(spot))
    }

    pub(super) fn emit(
        &mut self,
        path: PathRef,
        at: &mut At<'a>,
        kind: Kind,
        value: Cow<'a, [u8]>,
    ) -> Result<()> {
        let mut replaced = at.node.register(kind).as_ref().map_or(Version(0), Cell::committed_version);
        let mut floor = replaced;
        if matches!(kind, Kind::Clear | Kind::Tombstone) {
            self.removes = true;
            self.view().walk(&mut path.to_path(), &at.node, &mut |_, node| {
                replaced = node.cells().map(Cell::committed_version).fold(replaced, Version::max);
                Ok(())
            })?;
            floor = if kind == Kind::Clear { replaced } else { floor };
        }
        // A staged clear has a floor of its own, above all the clears that it hides here.
        floor = floor.max(if at.spot.cleared < Version::LIMIT { at.spot.cleared } else { floor });
        self.staged.stage(path, &mut at.node, (kind, value), replaced, floor);
        Ok(())
    }

    fn make_object(&mut self, path: PathRef, at: &mut At<'a>) -> Result<()> {
        if path.entry_name().is_some() {
            return must_show(path, at.spot.fate);
        }
        match at.spot.live(&at.node).map(|cell| cell.kind.is_leaf()) {
            Some(false) => return Ok(()),
            None if path.is_root() => return Ok(()),
            Some(true) if self.hides_anything(path, &at.spot)? => {
                self.emit(path, at, Kind::Clear, Cow::default())?
            }
            _ => {}
        }
        self.emit(path, at, Kind::Object, Cow::default())?;
        at.spot = self.view().step(&at.parent, path, &at.node)?;
        Ok(())
    }

    /// Whether any live record lies beneath `path`.
    fn hides_anything(&self, path: PathRef, spot: &Spot) -> Result<bool> {
        for child in self.staged.children(path, KeyRange::ALL)? {
            let (key, node) = child?;
            let child = path.child(&key);
            let spot = self.view().step(spot, child.as_ref(), &node)?;
            if spot.live(&node).is_some() || self.hides_anything(child.as_ref(), &spot)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn remove(&mut self, path: PathRef, mut at: At<'a>) -> Result<()> {
        if self.shown(path, &at)? == Shown::Absent {
            return Ok(());
        }
        self.emit(
            path,
            &mut at,
            if path.entry_name().is_some() { Kind::Tombstone } else { Kind::Clear },
            Cow::default(),
        )
    }

    /// The path of an entry that shows.
    fn entry(&self, target: &Target) -> Result<NodePath> {
        let path = self.resolve(target)?;
        if path.as_ref().entry_name().is_none() {
            return Err(Error::refused(format_args!(
                "{path} is not an entry; links and owners name what `add` made"
            )));
        }
        must_show(path.as_ref(), self.view().locate(path.as_ref())?.0.fate).map(|()| path)
    }

    /// The path of a new entry beneath `path`.
    pub(super) fn name_entry(&mut self, path: NodePath) -> NodePath {
        let Author { machine, day, now, stamp } = &mut self.author;
        *stamp = now.0.max(stamp.saturating_add(1));
        path.child(&EntryName::new(*stamp, *day, *machine).text(path.as_ref().address().id()))
    }

    pub(super) fn add(&mut self, under: NodePath, doc: &'a Doc, owner: Option<&Target>) -> Result<()> {
        if !matches!(doc, Doc::Object(_)) {
            return Err(Error::invalid(
                "an entry is always an object; put the value under a key, as in {\"value\": 1}",
            ));
        }
        let mut path = self.name_entry(under);
        let parent = self.make_ancestors(path.as_ref(), false)?.unwrap_or_default();
        let owner = owner.map(|owner| self.entry(owner)).transpose()?;
        let mut at = self.enter(&parent, path.as_ref(), false)?;
        self.emit(
            path.as_ref(),
            &mut at,
            Kind::Entry,
            owner.map(|owner| owner.as_ref().bytes().to_vec()).unwrap_or_default().into(),
        )?;
        at.spot = self.view().step(&parent, path.as_ref(), &at.node)?;
        self.added.push(path.clone());
        self.write(&mut path, at, doc, Mode::Put, false)
    }

    /// `named` is whether the user named this very path, which writes a leaf even if it is the same.
    pub(super) fn write(
        &mut self,
        path: &mut NodePath,
        mut at: At<'a>,
        doc: &'a Doc,
        mode: Mode,
        named: bool,
    ) -> Result<()> {
        let Doc::Object(fields) = doc else {
            return self.write_leaf(path.as_ref(), at, doc, named || mode == Mode::Patch);
        };
        let only_implied = !at.fresh && at.spot.live(&at.node).is_none() && !path.as_ref().is_root();
        if only_implied && mode != Mode::Patch && self.shows_already(path.as_ref(), doc)? {
            return Ok(());
        }
        self.make_object(path.as_ref(), &mut at)?;
        let mut dropped: Vec<String> = Vec::new();
        if mode == Mode::Put && !at.fresh {
            for child in self.view().children(path.as_ref(), &at.spot, KeyRange::ALL)? {
                dropped.extend(Some(child?.key).filter(|key| doc.field(key).is_none()).map(Cow::into_owned));
            }
        }
        for (key, value) in fields {
            if mode == Mode::Patch && value.is_null() {
                dropped.push(key.clone());
                continue;
            }
            path.push(key);
            let child = self.enter(&at.spot, path.as_ref(), at.fresh)?;
            self.write(path, child, value, mode, false)?;
            path.pop();
        }
        // Last, because a cascade may kill a sibling that was just written.
        dropped.iter().map(|key| path.child(key)).try_for_each(|child| {
            let child_at = self.enter(&at.spot, child.as_ref(), false)?;
            self.remove(child.as_ref(), child_at)
        })
    }

    fn write_leaf(&mut self, path: PathRef, mut at: At<'a>, doc: &'a Doc, always: bool) -> Result<()> {
        if path.is_root() || path.entry_name().is_some() {
            let what = if path.is_root() { "the root" } else { "an entry" };
            return Err(Error::refused(format_args!(
                "{path} is {what}, so it stays an object; write to a key in it"
            )));
        }
        let (kind, value) = self.leaf(doc)?;
        match self.shown(path, &at)? {
            Shown::Leaf(old) if !always && self.is_same(&old, doc)? => return Ok(()),
            Shown::Object => self.emit(path, &mut at, Kind::Clear, Cow::default())?,
            _ => {}
        }
        self.emit(path, &mut at, kind, value)
    }

    pub(super) fn leaf(&self, doc: &'a Doc) -> Result<(Kind, Cow<'a, [u8]>)> {
        Ok(match doc {
            Doc::Link(entry) => {
                let target = Target::parse(entry).and_then(|target| self.entry(&target));
                let target = target.map_err(|error| match error.kind() {
                    ErrorKind::Invalid | ErrorKind::Refused => not_a_link(error),
                    _ => error,
                })?;
                (Kind::Link, target.as_ref().bytes().to_vec().into())
            }
            Doc::File(file) => (Kind::File, file.encode().into()),
            Doc::Value(text) => (Kind::Value, text.as_bytes().into()),
            Doc::Object(_) => (Kind::Object, Cow::default()),
        })
    }

    fn shows_already(&self, path: PathRef, doc: &Doc) -> Result<bool> {
        match self.view().doc(path) {
            Ok(old) => Ok(old.is_some_and(|old| old.same(doc))),
            // What cannot be read is written again, which heals it.
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Pending) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn is_same(&self, old: &Cell, new: &Doc) -> Result<bool> {
        Ok(match (old.kind, new) {
            (Kind::Value, Doc::Value(new)) => str::from_utf8(&old.value).is_ok_and(|old| same_text(old, new)),
            // Content that cannot be read is written again, which heals it.
            _ => self.view().leaf_doc(old).is_ok_and(|old| old.same(new)),
        })
    }
}

fn must_show(entry: PathRef, fate: Fate) -> Result<()> {
    match fate {
        Fate::Shows => Ok(()),
        Fate::Pending => {
            let advice = "run `agent wait` or, if it is of another store, export and load that";
            Err(Error::refused(format_args!("the entry {entry} has not arrived here; {advice}")))
        }
        Fate::Dead => Err(Error::refused(format_args!(
            "the entry {entry} is deleted, which is final; `agent restore` can bring it back under a new name"
        ))),
    }
}
