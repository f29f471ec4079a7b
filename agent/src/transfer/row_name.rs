//! The name that a row gets from the field which `--key` picks.

use super::piece::Piece;
use crate::error::Result;

/// MongoDB's Extended JSON writes a typed value as an object with one of these keys.
const WRAPPERS: [&str; 8] =
    ["$oid", "$uuid", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal", "$date", "$binary"];
/// `$date` and `$binary` may hold another object, which has the text under one of these keys.
const INNER_WRAPPERS: [&str; 2] = ["$numberLong", "base64"];
/// The keys that stand beside the text of a binary value, and only say how to read it.
const SUBTYPES: [&str; 2] = ["subType", "$type"];

/// The text of a string, the digits of a number, or either of those in a wrapper. It is `None` for any other value.
pub(super) fn row_name(field: Piece) -> Result<Option<String>> {
    let mut value = field;
    for wrappers in [&WRAPPERS[..], &INNER_WRAPPERS] {
        if value.text.starts_with('{') {
            let mut members = value.parts()?.filter(|(key, _)| !SUBTYPES.contains(&key.as_str()));
            match (members.next(), members.next()) {
                (Some((key, inner)), None) if wrappers.contains(&key.as_str()) => value = inner,
                _ => return Ok(None),
            }
        }
    }
    match value.text.as_bytes()[0] {
        b'"' => value.read().map(Some),
        b'-' | b'0'..=b'9' => Ok(Some(value.text.into())),
        _ => Ok(None),
    }
}
