//! JSON as the tree takes it: objects that merge key by key, and leaves that keep their text.
//!
//! Values never pass through a float, so numbers come back with the digits that they were given.

mod compare;
pub(crate) mod fault;
pub(crate) mod flat;
pub(crate) mod markers;
pub(crate) mod path_as_base64;
mod pointer;
pub(crate) mod stored;

use std::borrow::Cow;
use std::fmt;

use compact_str::CompactString;
use leaflog_format::{FileRef, MAX_DEPTH};
use serde::Serialize;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub(crate) use self::compare::{Number, same_text};
use self::markers::{FILE, LINK, LITERAL};
pub(crate) use self::markers::{Markers, needs_wrapping};
use crate::error::{Error, ErrorKind, Result};

/// A key or a value. Most are so short that they need no allocation of their own, which halves a large document's memory.
pub(crate) type Text = CompactString;

/// A document to write, or one that was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Doc {
    /// Sorted by key, with no key twice.
    Object(Vec<(Text, Doc)>),
    /// Anything but an object, as JSON text without white space.
    Value(Text),
    /// The pointer to an entry.
    Link(String),
    /// It is boxed, since it would otherwise make every field of every document more than twice as large.
    File(Box<FileRef>),
    /// A string that has been read from a text, as JSON. Where it is written again, it is a text again.
    Text(Text),
    /// The same for a number from a counter.
    Counter(Text),
}

/// An object's members in the order given, each still as text.
pub(crate) struct RawMembers<'a>(pub Vec<(Text, &'a RawValue)>);

impl<'de> Deserialize<'de> for RawMembers<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Collect;
        impl<'de> Visitor<'de> for Collect {
            type Value = RawMembers<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<RawMembers<'de>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(RawMembers)
            }
        }
        from.deserialize_map(Collect)
    }
}

fn read<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| fault::not_json(&error))
}

/// The depth of what lies inside a container at `depth`. It is an error if that is past the limit.
fn deeper(depth: usize) -> Result<usize> {
    if depth < MAX_DEPTH {
        return Ok(depth + 1);
    }
    let message = format!("the JSON nests more than {MAX_DEPTH} deep; flatten it");
    Err(Error::new(ErrorKind::TooLarge, message))
}

/// A string as JSON text.
pub(crate) fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string is always JSON")
}

impl Doc {
    pub fn parse(text: &str) -> Result<Doc> {
        Self::parse_with(text, Markers::Interpreted)
    }

    pub fn parse_with(text: &str, markers: Markers) -> Result<Doc> {
        Self::from_raw_with(read(text)?, markers)
    }

    pub fn from_raw(raw: &RawValue) -> Result<Doc> {
        Self::from_raw_with(raw, Markers::Interpreted)
    }

    pub fn from_raw_with(raw: &RawValue, markers: Markers) -> Result<Doc> {
        Self::nested(raw.get(), 0, markers)
    }

    pub fn of<T: Serialize + ?Sized>(value: &T) -> Result<Doc> {
        let raw = serde_json::value::to_raw_value(value);
        Self::from_raw(&raw.map_err(|error| Error::invalid(format_args!("the value is not JSON: {error}")))?)
    }

    /// Reads `text`, which is known to be valid JSON, and lies inside `depth` containers.
    fn nested(text: &str, depth: usize, meaning: Markers) -> Result<Doc> {
        if !text.starts_with('{') {
            let mut value = String::with_capacity(text.len());
            tidy(text, depth, &mut value)?;
            return Ok(Doc::Value(value.into()));
        }
        let RawMembers(members) = read(text)?;
        let depth = deeper(depth)?;
        match markers::marker(&members).filter(|_| meaning == Markers::Interpreted) {
            Some((LINK, value)) => markers::link(value),
            Some((FILE, value)) => markers::file(value),
            Some((_, value)) => Self::object(markers::unwrap(value)?, depth, meaning),
            None => Self::object(RawMembers(members), depth, meaning),
        }
    }

    /// An object whose own keys are plain data.
    fn object(RawMembers(members): RawMembers, depth: usize, meaning: Markers) -> Result<Doc> {
        let mut fields = Vec::with_capacity(members.len());
        for (key, value) in members {
            fields.push((key, Self::nested(value.get(), depth, meaning)?));
        }
        fields.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if let Some(pair) = fields.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(fault::repeated_key(&pair[0].0));
        }
        Ok(Doc::Object(fields))
    }

    /// The member with this key, if this is an object that has it.
    pub fn field(&self, key: &str) -> Option<&Doc> {
        let Doc::Object(fields) = self else { return None };
        fields.binary_search_by(|(other, _)| other.as_str().cmp(key)).ok().map(|at| &fields[at].1)
    }

    /// The part that these keys lead to, as a JSON Pointer finds it: in objects, and in arrays too.
    pub fn part<'k>(&self, mut keys: impl Iterator<Item = &'k str>) -> Result<Option<Doc>> {
        let mut doc = self;
        while let Some(key) = keys.next() {
            if let Doc::Value(text) = doc {
                return pointer::find(text, std::iter::once(key).chain(keys));
            }
            let Some(field) = doc.field(key) else { return Ok(None) };
            doc = field;
        }
        Ok(Some(doc.clone()))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Doc::Value(text) if text == "null")
    }

    /// Equality in which `1.10` is `1.1`.
    pub fn same(&self, other: &Doc) -> bool {
        match (self, other) {
            (Doc::Object(a), Doc::Object(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && a.1.same(&b.1))
            }
            (
                Doc::Value(a) | Doc::Text(a) | Doc::Counter(a),
                Doc::Value(b) | Doc::Text(b) | Doc::Counter(b),
            ) => same_text(a, b),
            _ => self == other,
        }
    }

    /// The text that `get` prints for it.
    pub fn to_json(&self) -> Cow<'_, str> {
        match self {
            Doc::Value(text) | Doc::Text(text) | Doc::Counter(text) => text.as_str().into(),
            Doc::Link(target) => format!("{{\"{LINK}\":{}}}", quote(target)).into(),
            Doc::File(file) => {
                format!("{{\"{FILE}\":{}}}", serde_json::to_string(file).expect("plain data is always JSON"))
                    .into()
            }
            Doc::Object(fields) => {
                let values: Vec<_> = fields.iter().map(|(_, value)| value.to_json()).collect();
                let members =
                    fields.iter().zip(&values).map(|((key, _), value)| format!("{}:{value}", quote(key)));
                let object = format!("{{{}}}", members.collect::<Vec<_>>().join(","));
                match (&fields[..], values.first().and_then(|value| value.bytes().next())) {
                    ([(key, _)], Some(first)) if needs_wrapping(key, first) => {
                        format!("{{\"{LITERAL}\":{object}}}").into()
                    }
                    _ => object.into(),
                }
            }
        }
    }
}

/// Appends valid JSON without its white space, and with strings escaped in one way.
fn tidy(mut text: &str, mut depth: usize, to: &mut String) -> Result<()> {
    while let Some(&byte) = text.as_bytes().first() {
        let (token, rest) = text.split_at(if byte == b'"' { string_len(text.as_bytes()) } else { 1 });
        text = rest;
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => continue,
            b'[' | b'{' => depth = deeper(depth)?,
            b']' | b'}' => depth -= 1,
            b'"' if token.contains('\\') && (token.contains("\\u") || token.contains("\\/")) => {
                to.push_str(&quote(&read::<String>(token)?));
                continue;
            }
            _ => {}
        }
        to.push_str(token);
    }
    Ok(())
}

/// The length, with its quotes, of the string that valid JSON starts with.
fn string_len(json: &[u8]) -> usize {
    let mut next = 1;
    for at in memchr::memchr2_iter(b'"', b'\\', json) {
        if at < next {
            continue;
        }
        if json[at] == b'"' {
            return at + 1;
        }
        // The byte after a backslash is escaped, and so cannot end the string.
        next = at + 2;
    }
    json.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits_and_compare_by_value() {
        let doc = Doc::parse(" { \"b\" : [ 1.10 , 1e400 ], \"a\": 12345678901234567890123 } ").unwrap();
        assert_eq!(doc.to_json(), r#"{"a":12345678901234567890123,"b":[1.10,1e400]}"#);
        assert!(same_text("[1.10,{\"a\":0,\"b\":100}]", "[11e-1,{\"b\":1E2,\"a\":-0.0}]"));
        assert!(!same_text("12345678901234567890123", "12345678901234567890124"));
        assert!(["-10", "-9.5", "0", "0.05", "0.5", "2", "10"].map(Number::parse).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn an_array_loses_its_white_space_but_not_that_of_its_strings() {
        let doc = Doc::parse(r#"[ "a \\", " \" ]" , { "\u00e9 \/" : [ ] } ]"#).unwrap();
        assert_eq!(doc.to_json(), r#"["a \\"," \" ]",{"é /":[]}]"#);
    }

    #[test]
    fn data_that_looks_like_a_link_stays_data_both_ways() {
        for text in [
            r#"{"$literal":{"$link":"/a"}}"#,
            r#"{"$literal":{"$literal":{"$link":"/a"}}}"#,
            r#"{"$link":1}"#,
        ] {
            let doc = Doc::parse(text).unwrap();
            assert!(matches!(doc, Doc::Object(_)));
            assert_eq!(doc.to_json(), text);
        }
    }

    #[test]
    fn a_repeated_key_and_endless_nesting_are_refused() {
        assert!(Doc::parse(r#"{"a":1,"a":2}"#).unwrap_err().to_string().contains("\"a\" twice"));
        let deep = "[".repeat(1000) + &"]".repeat(1000);
        assert_eq!(Doc::parse(&deep).unwrap_err().kind(), ErrorKind::TooLarge);
    }
}
