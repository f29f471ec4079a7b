//! The usual row of an import, an object of plain values, without an allocation for each of them.

use std::fmt;
use std::sync::OnceLock;

use leaflog_format::{Member, Members};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Doc, Text, tidy};

/// An object in which no value is an object or is large, and no key is more than data.
#[derive(Clone, Debug)]
pub(crate) struct Flat {
    /// Each key and its JSON text, sorted by key, as a bundle holds its members.
    bytes: Vec<u8>,
    len: usize,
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
    /// It also gives the JSON text of the member that is called `name`, without which there is no result either.
    pub fn parse<'j>(json: &'j str, name: &str) -> Option<(Self, &'j str)> {
        let mut text = serde_json::Deserializer::from_str(json);
        let mut members = text.deserialize_map(BorrowedMembers).ok().filter(|_| text.end().is_ok())?;
        members.sort_unstable_by_key(|&(key, _)| key);
        let (_, named) = members[members.binary_search_by_key(&name, |&(key, _)| key).ok()?];
        let mut bytes = Vec::with_capacity(json.len());
        let mut tidied = String::new();
        let mut previous = None;
        let len = members.len();
        let has_escapes = memchr::memchr(b'\\', json.as_bytes()).is_some();
        for (key, value) in members {
            let mut value = value.get();
            if key.starts_with(['$', '@']) || value.starts_with('{') || previous.replace(key) == Some(key) {
                return None;
            }
            if value.starts_with('[') || has_escapes && value.contains('\\') {
                tidied.clear();
                tidy(value, 1, &mut tidied).ok()?;
                value = &tidied;
            }
            if value.len() > leaflog_format::MAX_INLINE_BYTES {
                return None;
            }
            Member::write_child(key, value, &mut bytes);
        }
        Some((Self::from_bytes(bytes, len), named.get()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Takes what [`Flat::bytes`] and [`Flat::len`] gave.
    pub fn from_bytes(bytes: Vec<u8>, len: usize) -> Self {
        Self { bytes, len, doc: OnceLock::new() }
    }

    /// How many members it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Each key with its JSON text, both UTF-8.
    pub fn members(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        Members::resume(&self.bytes).map(|member| (&member.below[1..], member.value))
    }

    pub fn doc(&self) -> &Doc {
        let text = |bytes| Text::from(String::from_utf8_lossy(bytes));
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
        for json in [r#"{"a":1}"#, r#"{ "b" : [ 1.10, {"x": "\/"} ], "": null, "é": "\u00e9\n", "a": -1e3 }"#]
        {
            assert_eq!(Flat::parse(json, "a").unwrap().0.doc(), &Doc::parse(json).unwrap());
        }
        for json in [
            "1",
            "{}",
            r#"{"a":1} {}"#,
            r#"{"a":01}"#,
            r#"{"a":{}}"#,
            r#"{"a":1,"a":1}"#,
            r#"{"a":1,"$link":"/a"}"#,
            r#"{"a":1,"@":1}"#,
            r#"{"a":"\ud800"}"#,
        ] {
            assert!(Flat::parse(json, "a").is_none(), "{json}");
        }
    }
}
