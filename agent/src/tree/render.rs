//! What shows, as JSON text or as a [`Doc`].

use std::io::{self, Write};

use leaflog_format::{Hash, Kind, NodePath, PathRef};

use super::view::ShownChild;
use super::{KeyRange, Shown, Spot, View};
use crate::error::{Error, Result};
use crate::json::{self, Doc};

impl<'a> View<'a> {
    /// All that shows at `path`, in memory.
    pub fn doc(&self, path: PathRef) -> Result<Option<Doc>> {
        let (spot, shown) = self.read(path)?;
        match shown {
            Shown::Absent => self.part_of_array(path),
            shown => self.doc_at(path, &spot, &shown),
        }
    }

    pub(super) fn doc_at(&self, path: PathRef, spot: &Spot, shown: &Shown) -> Result<Option<Doc>> {
        let field = |child: Result<ShownChild>| {
            let child = child?;
            let doc = self.doc_at(path.child(&child.key).as_ref(), &child.spot, &child.shown)?;
            Ok(doc.map(|doc| (child.key.into(), doc)))
        };
        Ok(match shown {
            Shown::Absent => None,
            Shown::Leaf(cell) => Some(self.leaf_doc(path, cell).map_err(|error| error.within(path))?),
            Shown::Object => {
                let fields =
                    self.children(path, spot, KeyRange::ALL)?.map(field).filter_map(Result::transpose);
                Some(Doc::Object(fields.collect::<Result<_>>()?))
            }
        })
    }

    /// Whether the object at `path` prints inside `{"$literal": ...}`.
    pub fn is_wrapped(&self, path: PathRef, spot: &Spot) -> Result<bool> {
        let mut children = self.children(path, spot, KeyRange::ALL)?;
        match children.next().transpose()? {
            Some(first) if children.next().transpose()?.is_none() => Ok(self.would_mislead_alone(&first)),
            _ => Ok(false),
        }
    }

    /// Whether an object with only this child would read as a marker, such as `{"$link": "/a"}`.
    fn would_mislead_alone(&self, child: &ShownChild) -> bool {
        let first_byte = match &child.shown {
            _ if !child.key.starts_with('$') => None,
            Shown::Leaf(cell) if cell.kind == Kind::Value => cell.value.first().copied(),
            // The log of changes asks this too, and must not fail. Whoever reads the value itself gets the error.
            Shown::Leaf(cell) if cell.kind == Kind::Large => {
                self.value_text(cell).ok().and_then(|text| text.ok()?.first().copied())
            }
            Shown::Leaf(cell) if cell.kind == Kind::Text => Some(b'"'),
            Shown::Leaf(cell) if cell.kind == Kind::Counter => Some(b'0'),
            _ => Some(b'{'),
        };
        first_byte.is_some_and(|first| json::needs_wrapping(&child.key, first))
    }

    /// Streams what shows at `path`; nothing if it is absent.
    pub fn write<W: Write + ?Sized>(
        &self,
        path: PathRef,
        spot: &Spot,
        shown: &Shown,
        to: &mut W,
    ) -> Result<()> {
        match shown {
            Shown::Absent => Ok(()),
            Shown::Leaf(cell) => {
                let text = self.leaf_text(path, cell).map_err(|error| error.within(path))?;
                to.write_all(&text).map_err(Error::output)
            }
            Shown::Object => self.write_object(&mut path.to_path(), spot, to),
        }
    }

    fn write_object<W: Write + ?Sized>(&self, path: &mut NodePath, spot: &Spot, to: &mut W) -> Result<()> {
        let mut children = self.children(path.as_ref(), spot, KeyRange::ALL)?.peekable();
        let Some(first) = children.next().transpose()? else {
            return to.write_all(b"{}").map_err(Error::output);
        };
        let wrapped = self.would_mislead_alone(&first) && children.peek().is_none();
        let mut lead: &[u8] = if wrapped { b"{\"$literal\":{" } else { b"{" };
        for child in std::iter::once(Ok(first)).chain(children) {
            let child = child?;
            write_key(lead, &child.key, to).map_err(Error::output)?;
            lead = b",";
            path.push(&child.key);
            if let Shown::Leaf(cell) = &child.shown {
                let text = self.leaf_text(path.as_ref(), cell).map_err(|error| error.within(&*path))?;
                to.write_all(&text).map_err(Error::output)?;
            } else {
                self.write_object(path, &child.spot, to)?;
            }
            path.pop();
        }
        to.write_all(if wrapped { b"}}" } else { b"}" }).map_err(Error::output)
    }

    /// The text of what shows at `path`, in memory; empty if it is absent.
    pub fn text(&self, path: PathRef, spot: &Spot, shown: &Shown) -> Result<Vec<u8>> {
        let mut text = Vec::with_capacity(if matches!(shown, Shown::Object) { 1024 } else { 0 });
        self.write(path, spot, shown, &mut text)?;
        Ok(text)
    }

    /// A hash of the text at `path`, which is the same on every machine that shows the same.
    pub fn etag(&self, path: PathRef) -> Result<Option<String>> {
        let (spot, shown) = self.read(path)?;
        if shown == Shown::Absent {
            let hash = |part: Doc| Hash::of(part.to_json().as_bytes()).to_string();
            return Ok(self.part_of_array(path)?.map(hash));
        }
        let mut hasher = io::BufWriter::new(blake3::Hasher::new());
        self.write(path, &spot, &shown, &mut hasher)?;
        hasher.flush().map_err(Error::output)?;
        Ok(Some(Hash::from(hasher.get_ref().finalize()).to_string()))
    }
}

/// Writes `lead`, and then a key in quotes with its colon.
#[inline]
pub(super) fn write_key<W: Write + ?Sized>(lead: &[u8], key: &str, to: &mut W) -> io::Result<()> {
    to.write_all(lead)?;
    if key.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        serde_json::to_writer(&mut *to, key)?;
        return to.write_all(b":");
    }
    to.write_all(b"\"")?;
    to.write_all(key.as_bytes())?;
    to.write_all(b"\":")
}
