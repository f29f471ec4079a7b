//! A path as a JSON string of its bytes in base 64. Unlike its text with JSON's escapes, that always fits in one value.

use data_encoding::BASE64;
use leaflog_format::{NodePath, PathRef};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

pub(crate) fn serialize<S: Serializer>(path: &NodePath, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&BASE64.encode(path.as_ref().bytes()))
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<NodePath, D::Error> {
    let bytes = BASE64.decode(String::deserialize(from)?.as_bytes()).map_err(D::Error::custom)?;
    PathRef::decode(&bytes).map(PathRef::to_path).map_err(D::Error::custom)
}

/// The JSON text for the path with these bytes.
pub(crate) fn write(path: &[u8]) -> Vec<u8> {
    format!("\"{}\"", BASE64.encode(path)).into_bytes()
}

/// The path in such a text, if that is what the text holds.
pub(crate) fn read(text: &[u8]) -> Option<NodePath> {
    deserialize(&mut serde_json::Deserializer::from_slice(text)).ok()
}
