//! Planning the heads of texts and counters, and what an ordinary write does to one.

use std::borrow::Cow;

use leaflog_format::parts::{HeadValue, PartKey, Role};
use leaflog_format::{FIRST_FORMAT, Kind, NodePath, PathRef, Payload, Version};

use crate::batch::{Op, TextEdit};
use crate::error::{Error, Result};
use crate::json::Doc;
use crate::tree::plan::Plan;
use crate::tree::records::Records;
use crate::tree::write::{Site, must_not_be_root_or_entry};
use crate::tree::{Cell, Shown};

/// What a batch may do to the texts and counters *within* a value that it puts.
///
/// An app that saves a whole document may have read it before another machine's edit came. Taking the difference would undo that
/// edit, and nobody would be told.
#[derive(Default)]
pub(in crate::tree) struct Overwriting {
    /// The depth of the path that the operation in hand has named, if it puts a whole value there.
    depth: Option<usize>,
    /// The paths whose present value a condition has shown the writer to know.
    known: Vec<NodePath>,
}

impl Overwriting {
    /// Is told of each operation, and its path, before that is planned.
    #[inline]
    pub fn note(&mut self, op: &Op, path: &NodePath) {
        let puts_whole_value = matches!(op, Op::Put(..) | Op::Merge(..) | Op::Row { .. } | Op::Text(..));
        self.depth = puts_whole_value.then(|| path.as_ref().depth());
        match op {
            Op::IfMatch(_, tags) if tags.split(',').any(|tag| tag == "*") => {}
            Op::IfMatch(..) | Op::Test(_, Some(_)) => self.known.push(path.clone()),
            _ => {}
        }
    }
}

impl<'a> Plan<'a> {
    /// Fails if the operation in hand must not change or remove the text or counter at `path`.
    pub(in crate::tree) fn must_be_free_to_overwrite(&self, path: PathRef) -> Result<()> {
        let Overwriting { depth: Some(depth), known } = &self.overwriting else { return Ok(()) };
        if self.is_deliberate
            || *depth == path.depth()
            || known.iter().any(|known| known.as_ref().contains(path))
        {
            return Ok(());
        }
        let Shown::Leaf(head) = self.view().read(path)?.1 else { return Ok(()) };
        let what = if head.kind == Kind::Text { "text" } else { "counter" };
        Err(Error::refused(format_args!(
            "this would change or remove the {what} at {path}, which another machine may have changed since it was read; \
             write to that path by itself, use patch, or put the whole on the condition that its tag still matches"
        )))
    }

    /// Writes `doc` into the text or counter at `path`, if it is a string or a whole number to match. Says whether it was.
    pub(in crate::tree) fn write_into_head(
        &mut self,
        path: PathRef,
        site: &mut Site<'a>,
        head: &Cell,
        doc: &Doc,
    ) -> Result<bool> {
        self.must_be_free_to_overwrite(path)?;
        let Doc::Value(json) = doc else { return Ok(false) };
        if head.kind == Kind::Counter {
            let Ok(value) = json.parse() else { return Ok(false) };
            return self.set_counter(path, site, value).map(|()| true);
        }
        let Ok(text) = serde_json::from_str(json) else { return Ok(false) };
        self.edit_text(path, site, &TextEdit::Put { text, base: None }).map(|()| true)
    }

    /// Writes a copy of a text or a counter.
    pub(in crate::tree) fn write_copy_of_head(
        &mut self,
        path: PathRef,
        site: &mut Site<'a>,
        doc: &Doc,
    ) -> Result<()> {
        let unfit = |what| {
            Error::invalid(format_args!("{path} cannot be a {what}, since its value does not fit one"))
        };
        match doc {
            Doc::Counter(json) => self.set_counter(path, site, json.parse().map_err(|_| unfit("counter"))?),
            _ => {
                let text = serde_json::from_str(&doc.to_json()).map_err(|_| unfit("text"))?;
                self.edit_text(path, site, &TextEdit::Put { text, base: None })
            }
        }
    }

    /// Stages a head in the place of whatever is at `path`, and returns it.
    pub(super) fn make_head(
        &mut self,
        path: PathRef,
        site: &mut Site<'a>,
        kind: Kind,
        start: i128,
    ) -> Result<Cell<'a>> {
        if self.author.format == FIRST_FORMAT {
            return Err(Error::needs_upgrade(if kind == Kind::Text { "a text" } else { "a counter" }));
        }
        must_not_be_root_or_entry(path)?;
        self.clear_the_way(path, site)?;
        let planned = self.id_of_new_head(path, site)?;
        self.floor_of_parts = self.floor_of_parts.max(planned);
        self.emit(path, site, kind, HeadValue { written: planned, start }.encode(kind).into())?;
        Ok(site.node.content.clone().expect("it has just been staged"))
    }

    /// The lowest version above the record at `path`, the clears over it and the container of its entry. If the batch writes
    /// one of those itself, no other machine can find the same. The head then has the batch's version, and this is zero.
    fn id_of_new_head(&self, path: PathRef, site: &Site) -> Result<Version> {
        let mut found = site.node.cells().map(|cell| cell.version).fold(site.spot.cleared, Version::max);
        if let Some(entry) = path.descent().filter(|above| above.entry_name().is_some()).last() {
            let container =
                self.staged.get(entry)?.and_then(|node| node.content).map(|cell| cell.version.time());
            // Two machines that undo one removal give its containers the same time, and each its own last byte.
            let time = self.backdated.get(&entry.to_path()).copied().or(container).unwrap_or_default();
            found = found.max(Version(time.0 << 8 | 0xFF));
        }
        Ok(if found < Version::LIMIT { Version(found.0 + 1) } else { Version(0) })
    }

    /// Stages a part of the head at `path`. The batch's version will be above those of the parts that are `known`.
    pub(super) fn stage_part(
        &mut self,
        path: PathRef,
        site: &Site<'a>,
        (key, value): (PartKey, Vec<u8>),
        known: Version,
    ) -> Result<()> {
        let path = path.child(&key.text());
        let mut node = self.enter(&site.spot, path.as_ref())?.node;
        let replaced = node.content.as_ref().map_or(Version(0), Cell::committed_version);
        let id = if key.id < Version::LIMIT { key.id } else { Version(0) };
        self.floor_of_parts = self.floor_of_parts.max(known).max(replaced).max(id);
        // Only a setting takes anything away from others. It has a floor of its own, so that its batch says what had been read.
        let floor = if key.role == Role::Setting { replaced } else { Version(0) };
        self.staged.stage(path.as_ref(), &mut node, Kind::Part, Cow::Owned(value), replaced, floor);
        Ok(())
    }
}

impl Records<'_> {
    /// Adds a staged head or part, now that the version of its batch is known.
    pub(in crate::tree) fn add_head_or_part(&mut self, path: PathRef, cell: &Cell, version: Version) {
        let real = |id: Version| if id < Version::LIMIT { id } else { version };
        match (PartKey::parse(path.key()), path.parent()) {
            (Some(key), Some(head)) if cell.kind == Kind::Part => {
                let path = head.child(&PartKey { id: real(key.id), ..key }.text());
                self.add_single(cell.payload(path.as_ref()));
            }
            _ => {
                let value = HeadValue { written: version, ..cell.head_value() }.encode(cell.kind);
                self.add_single_at(real(cell.id()), Payload { value: &value, ..cell.payload(path) });
            }
        }
    }
}
