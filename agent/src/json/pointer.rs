//! Following a JSON Pointer (RFC 6901) into an array, which the tree holds as one text.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Doc, Markers, RawMembers, fault, quote, read};
use crate::error::{Error, Result};

/// What these keys lead to in the JSON `text`. Nothing in an array is a link or a file, whatever its shape.
pub(super) fn find<'k>(mut text: &str, keys: impl Iterator<Item = &'k str>) -> Result<Option<Doc>> {
    for key in keys {
        let part = match text.bytes().next() {
            Some(b'[') => element(text, key)?,
            Some(b'{') => member(text, key)?,
            _ => None,
        };
        let Some(part) = part else { return Ok(None) };
        text = part.get();
    }
    Doc::parse_with(text, Markers::PlainData).map(Some)
}

fn member<'a>(object: &'a str, key: &str) -> Result<Option<&'a RawValue>> {
    let RawMembers(members) = read(object)?;
    let mut values = members.into_iter().filter(|(name, _)| name == key).map(|(_, value)| value);
    let first = values.next();
    if values.next().is_some() {
        return Err(Error::invalid(format_args!(
            "an object in this array has the key {} twice; read the whole array",
            quote(key)
        )));
    }
    Ok(first)
}

fn element<'a>(array: &'a str, key: &str) -> Result<Option<&'a RawValue>> {
    // An index has one spelling, so `01`, `+1` and `-` name no element.
    let Some(index) = key.parse::<usize>().ok().filter(|index| index.to_string() == key) else {
        return Ok(None);
    };
    serde_json::Deserializer::from_str(array)
        .deserialize_seq(Nth(index))
        .map_err(|error| fault::not_json(&error))
}

/// Picks one element of an array, and keeps no other in memory.
struct Nth(usize);

impl<'de> Visitor<'de> for Nth {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self::Value, A::Error> {
        for _ in 0..self.0 {
            if elements.next_element::<IgnoredAny>()?.is_none() {
                return Ok(None);
            }
        }
        let wanted: Self::Value = elements.next_element()?;
        // The parser insists that the array is read to its end.
        while elements.next_element::<IgnoredAny>()?.is_some() {}
        Ok(wanted)
    }
}
