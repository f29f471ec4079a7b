//! What a leaf holds.
//!
//! A checksum shows that a value is what its writer wrote, not that it is JSON. So each value is checked as it is
//! read. One that fails costs only its path: it is never served, and can be replaced or removed like any other.

use std::borrow::Cow;

use leaflog_format::{Kind, MAX_DEPTH, PathRef};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Cell, View};
use crate::error::{Error, ErrorKind, Result};
use crate::json::Doc;
use crate::limits::MAX_VALUE_BYTES;

/// What keeps a record from being a value. It completes the words "the value".
pub(crate) type ValueFlaw = &'static str;

impl Cell<'_> {
    /// Whether it is a large value that claims to be longer than any value may be. Its bytes are never read.
    pub fn is_oversized(&self) -> bool {
        self.kind == Kind::Large
            && self.kind.blob(&self.value).is_some_and(|blob| blob.size > MAX_VALUE_BYTES as u64)
    }
}

/// Checks that `text` is what a writer stores for a value: JSON on one line that is no object, within the limits.
#[inline]
fn check_value(text: &[u8]) -> Result<(), ValueFlaw> {
    let text = str::from_utf8(text).map_err(|_| "is not UTF-8")?;
    serde_json::from_str::<IgnoredAny>(text).map_err(|_| "is not JSON")?;
    if text.starts_with(['{', ' ', '\t']) || memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some() {
        return Err("is not in the form that Leaflog stores");
    }
    // Counting brackets is quick, and spares nearly every array the closer look.
    let may_be_deep =
        text.starts_with('[') && memchr::memchr2_iter(b'[', b'{', text.as_bytes()).count() > MAX_DEPTH;
    if may_be_deep && Doc::parse(text).is_err_and(|error| error.kind() == ErrorKind::TooLarge) {
        return Err("is nested too deep");
    }
    Ok(())
}

pub(crate) fn flawed(flaw: ValueFlaw) -> Error {
    let advice = "put another value there, or remove it; `agent doctor` names all such values";
    Error::new(ErrorKind::Damaged, format_args!("the stored value {flaw}; {advice}"))
}

impl View<'_> {
    /// The text of a value of either size, or its flaw. It fails if the bytes of a large one cannot be read.
    #[inline]
    pub(super) fn value_text<'c>(&self, cell: &'c Cell) -> Result<Result<Cow<'c, [u8]>, ValueFlaw>> {
        let text = match cell.kind.blob(&cell.value) {
            None => Cow::Borrowed(&*cell.value),
            Some(_) if cell.is_oversized() => return Ok(Err("is longer than any value may be")),
            Some(blob) => Cow::Owned(self.texts.text(cell.origin.machine, &blob)?),
        };
        Ok(check_value(&text).map(|()| text))
    }

    /// What is wrong with a record that should hold a value, if anything is.
    pub fn flaw(&self, path: PathRef, cell: &Cell) -> Result<Option<ValueFlaw>> {
        match cell.kind {
            Kind::Text | Kind::Counter => Ok(self.fold(path, cell)?.err()),
            Kind::Value | Kind::Large => Ok(self.value_text(cell)?.err()),
            _ => Ok(None),
        }
    }

    /// What a record holds, or `None` if that is anything but a `T`.
    pub fn parse<T: DeserializeOwned>(&self, cell: &Cell) -> Result<Option<T>> {
        if !matches!(cell.kind, Kind::Value | Kind::Large) {
            return Ok(None);
        }
        let Ok(text) = self.value_text(cell)? else { return Ok(None) };
        Ok(serde_json::from_slice(&text).ok())
    }

    /// A leaf as a document. A large value comes from a private copy, or else from the folder.
    pub fn leaf_doc(&self, path: PathRef, cell: &Cell) -> Result<Doc> {
        match cell.kind {
            Kind::Text => Ok(Doc::Text(self.fold(path, cell)?.map_err(flawed)?.into())),
            Kind::Counter => Ok(Doc::Counter(self.fold(path, cell)?.map_err(flawed)?.into())),
            Kind::Link => Ok(Doc::Link(PathRef::trusted(&cell.value).to_string())),
            kind if kind.is_file() => kind
                .file(&cell.value)
                .map(|file| Doc::File(Box::new(file)))
                .ok_or_else(|| flawed("names no file")),
            _ => {
                let text = self.value_text(cell)?.map_err(flawed)?;
                Ok(Doc::Value(String::from_utf8(text.into_owned()).expect("it has been checked").into()))
            }
        }
    }

    /// A leaf as JSON text.
    #[inline]
    pub fn leaf_text<'c>(&self, path: PathRef, cell: &'c Cell) -> Result<Cow<'c, [u8]>> {
        match cell.kind {
            Kind::Value | Kind::Large => self.value_text(cell)?.map_err(flawed),
            Kind::Text | Kind::Counter => Ok(self.fold(path, cell)?.map_err(flawed)?.into_bytes().into()),
            _ => Ok(self.leaf_doc(path, cell)?.to_json().into_owned().into_bytes().into()),
        }
    }
}
