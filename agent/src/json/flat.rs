//! The usual row of an import, an object of plain values, without an allocation for each of them.

use std::fmt;
use std::sync::OnceLock;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Doc, tidy};

/// The byte that ends each key and each value. It never occurs in UTF-8.
const END: u8 = 0xFF;

/// An object in which no value is an object or is large, and no key is more than data.
#[derive(Clone, Debug)]
pub(crate) struct Flat {
    /// Each key and its JSON text, sorted by key.
    bytes: Vec<u8>,
    doc: OnceLock<Doc>,
}

/// Collects an object's members without copying them. It fails on a key that has an escape in it.
struct BorrowedMembers;

impl<'de> Visitor<'de> for BorrowedMembers {
    type Value = Vec<(&'de str, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::with_capacity(32);
        while let Some(member) = map.next_entry()? {
            members.push(member);
        }
        Ok(members)
    }
}

impl Flat {
    /// Returns `None` if `json` is not one such object, or has a fault. The caller then uses [`Doc::parse`].
    pub fn parse(json: &str) -> Option<Self> {
        let mut text = serde_json::Deserializer::from_str(json);
        let mut members = text.deserialize_map(BorrowedMembers).ok().filter(|_| text.end().is_ok())?;
        members.sort_unstable_by_key(|&(key, _)| key);
        let mut bytes = Vec::with_capacity(json.len());
        let mut tidied = String::new();
        let mut previous = None;
        for (key, value) in members {
            let mut value = value.get();
            if key.starts_with(['$', '@']) || value.starts_with('{') || previous.replace(key) == Some(key) {
                return None;
            }
            if value.starts_with('[') || memchr::memchr(b'\\', value.as_bytes()).is_some() {
                tidied.clear();
                tidy(value, 1, &mut tidied).ok()?;
                value = &tidied;
            }
            if value.len() > leaflog_format::MAX_INLINE_BYTES {
                return None;
            }
            for text in [key, value] {
                bytes.extend_from_slice(text.as_bytes());
                bytes.push(END);
            }
        }
        Some(Self::from_bytes(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Takes what [`Flat::bytes`] gave.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { bytes, doc: OnceLock::new() }
    }

    /// How many members it has.
    pub fn len(&self) -> usize {
        memchr::memchr_iter(END, &self.bytes).count() / 2
    }

    /// Each key with its JSON text, both UTF-8.
    pub fn members(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut ends = memchr::memchr_iter(END, &self.bytes);
        let mut start = 0;
        let mut next =
            move || ends.next().map(|end| &self.bytes[std::mem::replace(&mut start, end + 1)..end]);
        std::iter::from_fn(move || next().zip(next()))
    }

    pub fn doc(&self) -> &Doc {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        self.doc.get_or_init(|| {
            Doc::Object(self.members().map(|(key, value)| (text(key), Doc::Value(text(value)))).collect())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flat_object_is_the_document_that_its_text_is() {
        for json in ["{}", r#"{ "b" : [ 1.10, {"x": "\/"} ], "": null, "é": "\u00e9\n", "a": -1e3 }"#] {
            assert_eq!(Flat::parse(json).unwrap().doc(), &Doc::parse(json).unwrap());
        }
        for json in [
            "1",
            "{} {}",
            r#"{"a":01}"#,
            r#"{"a":{}}"#,
            r#"{"a":1,"a":1}"#,
            r#"{"$link":"/a"}"#,
            r#"{"@":1}"#,
            r#"{"a":"\ud800"}"#,
        ] {
            assert!(Flat::parse(json).is_none(), "{json}");
        }
    }
}
