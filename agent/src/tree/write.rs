//! The records that one write or removal needs, given what is there.

use std::borrow::Cow;

use leaflog_format::{EntryName, Kind, MAX_DEPTH, MAX_PATH_BYTES, NodePath, PathRef, Version};

use super::plan::{Author, Plan};
use super::records::may_have_bundles;
use super::unstaged::{Unstaged, has_only_plain_keys, small_value};
use super::{Cell, Fate, KeyRange, Node, Shown, Source, Spot};
use crate::batch::Target;
use crate::error::{Error, ErrorKind, Result};
use crate::json::flat::Flat;
use crate::json::markers::not_a_link;
use crate::json::{Doc, Text, same_text};

/// How a document is written over an object that is there already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// The keys that the document lacks are removed.
    Put,
    /// The keys that are `null` in the document are removed, and each other leaf is written even if it is unchanged.
    Patch,
    /// No key is removed.
    Merge,
}

impl Mode {
    fn if_same(self) -> IfSame {
        if self == Mode::Patch { IfSame::Write } else { IfSame::Skip }
    }
}

/// What to do about a leaf that already has the value to be written.
#[derive(Clone, Copy, PartialEq)]
enum IfSame {
    Write,
    Skip,
}

/// What it takes to write one field of a document.
enum FieldNeed {
    /// The field has that value already.
    Nothing,
    /// A small value takes the place of a committed plain value, or of nothing. It can stay [unstaged](Unstaged).
    PlainValue { replaced: Version },
    /// Anything else.
    Staging,
}

/// What to do about an ancestor at which nothing shows.
#[derive(Clone, Copy, PartialEq)]
enum IfAbsent {
    Create,
    Stop,
}

/// A path as the batch finds it so far.
pub(super) struct Site<'a> {
    parent: Spot,
    pub spot: Spot,
    pub node: Node<'a>,
    /// Whether nothing is known at or beneath the path, which saves looking.
    is_new: bool,
}

impl<'a> Plan<'a> {
    /// Plans a `put`, `patch` or `merge` at a path that the user has named.
    pub(super) fn write_named(&mut self, mut path: NodePath, doc: &'a Doc, mode: Mode) -> Result<()> {
        let site = self.enter_named(path.as_ref())?;
        if mode == Mode::Put && !matches!(doc, Doc::Object(_)) {
            return self.write_leaf(path.as_ref(), site, doc, IfSame::Write);
        }
        self.write(&mut path, site, doc, mode)
    }

    /// Goes down to a path that the user has named, and makes each ancestor an object.
    pub(super) fn enter_named(&mut self, path: PathRef) -> Result<Site<'a>> {
        let parent = self.make_ancestors(path)?;
        self.enter(&parent, path)
    }

    /// Plans an `rm` of a path that the user has named.
    pub(super) fn remove_named(&mut self, path: PathRef) -> Result<()> {
        match self.enter_ancestors(path, IfAbsent::Stop)? {
            Some(parent) => self.remove(&parent, path),
            None => Ok(()),
        }
    }

    /// Plans one row of an import. If the last operation was a new row, `above_last_row` is the spot of its parent.
    pub(super) fn write_row(
        &mut self,
        mut path: NodePath,
        row: &'a Flat,
        mode: Mode,
        above_last_row: Option<Spot>,
    ) -> Result<()> {
        // A new row leaves its ancestors as they were, so its sibling need not look at them again.
        let is_sibling =
            self.rows.last().is_some_and(|(last, _)| last.as_ref().parent() == path.as_ref().parent());
        let parent = match above_last_row.filter(|_| is_sibling) {
            Some(spot) => spot,
            None => self.make_ancestors(path.as_ref())?,
        };
        let site = self.enter(&parent, path.as_ref())?;
        if !site.is_new {
            return self.write(&mut path, site, row.doc(), mode);
        }
        self.floor_of_rows = self.floor_of_rows.max(committed_clear_above(&parent));
        self.rows.push((path, row));
        self.above_last_row = Some(parent);
        Ok(())
    }

    /// Goes down to `path` from the spot of its parent.
    pub(super) fn enter(&self, parent: &Spot, path: PathRef) -> Result<Site<'a>> {
        must_be_within_limits(path)?;
        self.site_of(parent, path, self.staged.get(path)?)
    }

    /// As [`Plan::enter`], but beneath a new parent it looks nothing up.
    fn enter_child(&self, parent: &Site, path: PathRef) -> Result<Site<'a>> {
        must_be_within_limits(path)?;
        self.site_of(&parent.spot, path, if parent.is_new { None } else { self.staged.get(path)? })
    }

    #[inline]
    fn site_of(&self, parent: &Spot, path: PathRef, node: Option<Node<'a>>) -> Result<Site<'a>> {
        let is_new = node.is_none() && !path.is_root();
        let node = node.unwrap_or_default();
        Ok(Site { parent: *parent, spot: self.view().step(parent, path, &node)?, node, is_new })
    }

    pub(super) fn shown(&self, path: PathRef, site: &Site<'a>) -> Result<Shown<'a>> {
        if site.is_new { Ok(Shown::Absent) } else { self.view().shown(path, &site.spot, site.node.clone()) }
    }

    /// Makes each ancestor an object, and returns the parent's spot.
    fn make_ancestors(&mut self, path: PathRef) -> Result<Spot> {
        Ok(self.enter_ancestors(path, IfAbsent::Create)?.unwrap_or_default())
    }

    /// As [`Plan::make_ancestors`], but it returns `None` if it has stopped at an absent ancestor.
    fn enter_ancestors(&mut self, path: PathRef, if_absent: IfAbsent) -> Result<Option<Spot>> {
        let mut spot = Spot::default();
        for ancestor in path.parent().into_iter().flat_map(PathRef::descent) {
            let mut site = self.enter(&spot, ancestor)?;
            match self.shown(ancestor, &site)? {
                // In the reserved tree such a value is a misfit. An object replaces it, if a version is left for one.
                Shown::Leaf(cell) if ancestor.is_reserved() => {
                    if Version::next(self.author.now, cell.version, self.author.machine).is_some() {
                        self.emit(ancestor, &mut site, Kind::Object, Cow::default())?;
                    }
                }
                Shown::Leaf(_) => {
                    let advice = "put all of it again, or first remove it or put an object there";
                    return Err(Error::refused(format_args!(
                        "{ancestor} is a value, so nothing beneath it can be written or removed \
                         (an array is one value too); {advice}"
                    )));
                }
                Shown::Absent if if_absent == IfAbsent::Stop => return Ok(None),
                _ => self.make_object(ancestor, &mut site)?,
            }
            spot = site.spot;
        }
        Ok(Some(spot))
    }

    /// Stages a record. It names the version that it replaces, and the batch's version is raised above all that the
    /// record has to beat.
    pub(super) fn emit(
        &mut self,
        path: PathRef,
        site: &mut Site<'a>,
        kind: Kind,
        value: Cow<'a, [u8]>,
    ) -> Result<()> {
        let mut replaced = site.node.register(kind).as_ref().map_or(Version(0), Cell::committed_version);
        let mut floor = replaced;
        if matches!(kind, Kind::Clear | Kind::Tombstone) {
            self.must_delete_nothing_outside(path)?;
            self.removes = true;
            self.view().walk(&mut path.to_path(), &site.node, &mut |at, node| {
                replaced = node.cells().map(Cell::committed_version).fold(replaced, Version::max);
                let has_head = node.content.as_ref().is_some_and(|cell| cell.kind.is_head());
                if has_head { self.must_be_free_to_overwrite(at) } else { Ok(()) }
            })?;
            if kind == Kind::Clear {
                floor = replaced;
            }
        }
        floor = floor.max(committed_clear_above(&site.spot));
        self.staged.stage(path, &mut site.node, kind, value, replaced, floor);
        Ok(())
    }

    /// Makes `path` an object. If that replaces a leaf, what the leaf was hiding is cleared, so that it does not return.
    fn make_object(&mut self, path: PathRef, site: &mut Site<'a>) -> Result<()> {
        if path.entry_name().is_some() {
            return must_show(path, site.spot.fate);
        }
        match site.spot.live(&site.node).map(|cell| cell.kind.is_leaf()) {
            Some(false) => return Ok(()),
            None if path.is_root() => return Ok(()),
            // The container of an entry that an undo brings back is older than its batch, so a clear above it would kill it.
            // What the leaf was hiding then goes key by key, like anything else that the new object lacks.
            Some(true) if self.backdated.keys().any(|entry| path.contains(entry.as_ref())) => {}
            Some(true) if self.has_beneath(path, &site.spot, |_| true)? => {
                self.emit(path, site, Kind::Clear, Cow::default())?
            }
            _ => {}
        }
        self.emit(path, site, Kind::Object, Cow::default())?;
        site.spot = self.view().step(&site.parent, path, &site.node)?;
        Ok(())
    }

    /// Whether any live record that `counts` lies beneath `path`, whether it shows or not.
    fn has_beneath(&self, path: PathRef, spot: &Spot, counts: fn(&Cell) -> bool) -> Result<bool> {
        for child in self.staged.children(path, KeyRange::ALL)? {
            let (key, node) = child?;
            let child = path.child(&key);
            let spot = self.view().step(spot, child.as_ref(), &node)?;
            if spot.live(&node).is_some_and(counts) || self.has_beneath(child.as_ref(), &spot, counts)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn remove(&mut self, parent: &Spot, path: PathRef) -> Result<()> {
        let mut site = self.enter(parent, path)?;
        if self.shown(path, &site)? == Shown::Absent {
            return Ok(());
        }
        let kind = if path.entry_name().is_some() { Kind::Tombstone } else { Kind::Clear };
        self.emit(path, &mut site, kind, Cow::default())
    }

    /// The path of an entry that shows.
    fn entry(&self, target: &Target) -> Result<NodePath> {
        let path = self.resolve(target)?;
        if path.as_ref().entry_name().is_none() {
            return Err(Error::refused(format_args!(
                "{path} is not an entry; links and owners name what `add` made"
            )));
        }
        must_show(path.as_ref(), self.view().locate(path.as_ref())?.0.fate)?;
        Ok(path)
    }

    /// The path of a new entry beneath `path`.
    pub(super) fn name_entry(&mut self, path: NodePath) -> NodePath {
        let Author { machine, day, now, stamp, .. } = &mut self.author;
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
        let site = self.make_entry(&path, owner)?;
        self.write(&mut path, site, doc, Mode::Put)
    }

    /// Stages the container of a new entry.
    pub(super) fn make_entry(&mut self, path: &NodePath, owner: Option<&Target>) -> Result<Site<'a>> {
        let parent = self.make_ancestors(path.as_ref())?;
        let owner = owner.map(|owner| self.entry(owner)).transpose()?;
        let owner = owner.map(|owner| owner.as_ref().bytes().to_vec()).unwrap_or_default();
        let mut site = self.enter(&parent, path.as_ref())?;
        self.emit(path.as_ref(), &mut site, Kind::Entry, owner.into())?;
        site.spot = self.view().step(&parent, path.as_ref(), &site.node)?;
        self.added.push(path.clone());
        Ok(site)
    }

    fn write(&mut self, path: &mut NodePath, mut site: Site<'a>, doc: &'a Doc, mode: Mode) -> Result<()> {
        let Doc::Object(fields) = doc else {
            return self.write_leaf(path.as_ref(), site, doc, mode.if_same());
        };
        // An object without a live record of its own may still show, because something beneath it does.
        let only_implied = !site.is_new && site.spot.live(&site.node).is_none() && !path.as_ref().is_root();
        if only_implied && mode != Mode::Patch && self.shows_already(path.as_ref(), doc)? {
            return Ok(());
        }
        self.make_object(path.as_ref(), &mut site)?;
        let mut dropped: Vec<String> = Vec::new();
        if mode == Mode::Put && !site.is_new {
            for child in self.view().children(path.as_ref(), &site.spot, KeyRange::ALL)? {
                let key = child?.key;
                if doc.field(&key).is_none() {
                    dropped.push(key.into_owned());
                }
            }
        }
        if mode == Mode::Patch {
            dropped
                .extend(fields.iter().filter(|(_, value)| value.is_null()).map(|(key, _)| key.to_string()));
        }
        let may_leave_values = !self.stages_all && has_only_plain_keys(path.as_ref(), fields);
        if may_leave_values && site.is_new && dropped.is_empty() {
            self.write_new_fields(path, &site, fields, mode)?;
        } else {
            let may_leave_values = may_leave_values && may_have_bundles(path.as_ref(), self.author.format);
            self.write_fields(path, &site, fields, mode, may_leave_values)?;
        }
        // Removals come last, because removing an entry may kill a sibling that it owns, which can then not be written.
        dropped.iter().try_for_each(|key| self.remove(&site.spot, path.child(key).as_ref()))
    }

    /// Writes the fields of a new object. Its small values stay [unstaged](Unstaged), and are not even looked up.
    fn write_new_fields(
        &mut self,
        path: &mut NodePath,
        site: &Site<'a>,
        fields: &'a [(Text, Doc)],
        mode: Mode,
    ) -> Result<()> {
        self.leave_unstaged(path, Unstaged::New(fields));
        for (key, value) in fields.iter().filter(|(_, value)| small_value(value).is_none()) {
            path.push(key);
            let child = self.enter_child(site, path.as_ref())?;
            self.write(path, child, value, mode)?;
            path.pop();
        }
        Ok(())
    }

    /// Writes the fields of any object, apart from those that a patch removes.
    fn write_fields(
        &mut self,
        path: &mut NodePath,
        site: &Site<'a>,
        fields: &'a [(Text, Doc)],
        mode: Mode,
        may_leave_values: bool,
    ) -> Result<()> {
        let mut values = Vec::new();
        let mut floor = Version(0);
        for field in fields.iter().filter(|(_, value)| mode != Mode::Patch || !value.is_null()) {
            let (key, value) = field;
            path.push(key);
            let child = self.enter_child(site, path.as_ref())?;
            let need = if may_leave_values {
                self.need_of_field(path.as_ref(), &child, value, mode)?
            } else {
                FieldNeed::Staging
            };
            match need {
                FieldNeed::Nothing => {}
                FieldNeed::PlainValue { replaced } => {
                    values.push((field, replaced));
                    floor = floor.max(replaced).max(committed_clear_above(&child.spot));
                }
                FieldNeed::Staging => self.write(path, child, value, mode)?,
            }
            path.pop();
        }
        values.shrink_to_fit();
        self.leave_unstaged(path, Unstaged::Edited { values, floor });
        Ok(())
    }

    fn leave_unstaged(&mut self, object: &NodePath, unstaged: Unstaged<'a>) {
        if unstaged.values().next().is_some() {
            self.unstaged.insert(object.clone(), unstaged);
        }
    }

    fn need_of_field(&self, path: PathRef, site: &Site<'a>, doc: &Doc, mode: Mode) -> Result<FieldNeed> {
        if small_value(doc).is_none() {
            return Ok(FieldNeed::Staging);
        }
        if site.is_new {
            return Ok(FieldNeed::PlainValue { replaced: Version(0) });
        }
        Ok(match self.shown(path, site)? {
            Shown::Leaf(old) if old.kind == Kind::Value && !old.is_staged() => {
                let is_needless = mode.if_same() == IfSame::Skip && self.is_same(path, &old, doc)?;
                if is_needless { FieldNeed::Nothing } else { FieldNeed::PlainValue { replaced: old.version } }
            }
            _ => FieldNeed::Staging,
        })
    }

    fn write_leaf(&mut self, path: PathRef, mut site: Site<'a>, doc: &'a Doc, if_same: IfSame) -> Result<()> {
        must_not_be_root_or_entry(path)?;
        if matches!(doc, Doc::Text(_) | Doc::Counter(_)) {
            return self.write_copy_of_head(path, &mut site, doc);
        }
        let (kind, value) = self.leaf(doc)?;
        if let Shown::Leaf(old) = self.shown(path, &site)? {
            if if_same == IfSame::Skip && self.is_same(path, &old, doc)? {
                return Ok(());
            }
            if old.kind.is_head() && self.write_into_head(path, &mut site, &old, doc)? {
                return Ok(());
            }
        }
        self.clear_the_way(path, &mut site)?;
        self.emit(path, &mut site, kind, value)
    }

    /// Clears `path` if a leaf there would otherwise only hide what it replaces.
    pub(super) fn clear_the_way(&mut self, path: PathRef, site: &mut Site<'a>) -> Result<()> {
        if site.is_new || site.spot.live(&site.node).is_some_and(|old| old.kind == Kind::Value) {
            return Ok(());
        }
        let needs_clear = match self.shown(path, site)? {
            Shown::Object => true,
            // The clear names the latest part that its writer has read.
            Shown::Leaf(old) => old.kind.is_head(),
            // If the value merely hid such a link, that would be taken for the loser of a conflict.
            Shown::Absent => self.holds_link_without_entry(path, site)?,
        };
        if needs_clear { self.emit(path, site, Kind::Clear, Cow::default()) } else { Ok(()) }
    }

    /// For a path at which nothing shows: whether it would be an object if a link beneath it had its entry.
    fn holds_link_without_entry(&self, path: PathRef, site: &Site) -> Result<bool> {
        let is_link = |cell: &Cell| cell.kind == Kind::Link;
        Ok(!site.is_new
            && site.spot.live(&site.node).is_none()
            && self.has_beneath(path, &site.spot, is_link)?)
    }

    /// The kind and value of the one record that stands for `doc`. Of an object, that leaves out the members.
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
            Doc::File(file) if file.kind().format() > self.author.format => {
                return Err(Error::needs_upgrade("a private file"));
            }
            Doc::File(file) => (file.kind(), file.encode().into()),
            Doc::Value(text) | Doc::Text(text) | Doc::Counter(text) => (Kind::Value, text.as_bytes().into()),
            Doc::Object(_) => (Kind::Object, Cow::default()),
        })
    }

    fn shows_already(&self, path: PathRef, doc: &Doc) -> Result<bool> {
        match self.view().doc(path) {
            Ok(old) => Ok(old.is_some_and(|old| old.same(doc))),
            // What cannot be read is written again, which heals it.
            Err(error) if error.is_about_a_file() => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn is_same(&self, path: PathRef, old: &Cell, new: &Doc) -> Result<bool> {
        Ok(match (old.kind, new) {
            (Kind::Value, Doc::Value(new)) => str::from_utf8(&old.value).is_ok_and(|old| same_text(old, new)),
            // Content that cannot be read is written again, which heals it.
            _ => self.view().leaf_doc(path, old).is_ok_and(|old| old.same(new)),
        })
    }
}

/// The version of the highest clear that a record at `spot` has to beat. It is zero if that clear is staged, since its own
/// floor has then seen to it.
fn committed_clear_above(spot: &Spot) -> Version {
    if spot.cleared < Version::LIMIT { spot.cleared } else { Version(0) }
}

#[inline]
fn must_be_within_limits(path: PathRef) -> Result<()> {
    if path.is_within_limits() {
        return Ok(());
    }
    let limits = format_args!("a path may have {MAX_DEPTH} keys and {MAX_PATH_BYTES} bytes");
    Err(Error::new(ErrorKind::TooLarge, format_args!("{limits}; use shorter keys or less nesting")))
}

pub(super) fn must_not_be_root_or_entry(path: PathRef) -> Result<()> {
    if !path.is_root() && path.entry_name().is_none() {
        return Ok(());
    }
    let what = if path.is_root() { "the root" } else { "an entry" };
    Err(Error::refused(format_args!("{path} is {what}, so it stays an object; write to a key in it")))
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
