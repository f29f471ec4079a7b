//! Words for what is wrong with JSON that a person gave.

use super::quote;
use crate::error::Error;

pub(crate) fn not_json(error: &serde_json::Error) -> Error {
    Error::invalid(format_args!("not valid JSON: {}", cause(error)))
}

pub(crate) fn repeated_key(key: &str) -> Error {
    Error::invalid(format_args!("an object has the key {} twice; keep one of them", quote(key)))
}

/// The text of a parser's error without its position, which would mislead if the parser saw only a piece of the input.
pub(crate) fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    // The parser has two wordings for this, and neither says that the other half is missing.
    if text.contains(" hex escape") {
        return "a string has half of a \\uD800-\\uDFFF pair, which is no character".into();
    }
    let position = format!(" at line {} column {}", error.line(), error.column());
    text.strip_suffix(&position).unwrap_or(&text).to_owned()
}

/// The offset in `text` of the byte that a parser's error points at.
pub(crate) fn offset_of(error: &serde_json::Error, text: &[u8]) -> usize {
    let line_start = match error.line() {
        0 | 1 => 0,
        line => memchr::memchr_iter(b'\n', text).nth(line - 2).map_or(0, |newline| newline + 1),
    };
    (line_start + error.column()).saturating_sub(1).min(text.len())
}

/// Quotes how the input goes on at a fault. A comment, a `NaN` or a line of CSV then speaks for itself.
pub(crate) fn found(rest: &[u8]) -> String {
    let text = String::from_utf8_lossy(&rest[..rest.len().min(80)]);
    let start: String = text.chars().take_while(|letter| !letter.is_control()).take(20).collect();
    match rest.first() {
        None | Some(b'\r' | b'\n') => String::new(),
        Some(byte) if start.is_empty() => format!(", at the byte {byte:#04x}"),
        Some(_) => format!(", at `{start}`"),
    }
}

/// Why the parser refused `text`.
pub(crate) fn explain(error: &serde_json::Error, text: &[u8]) -> String {
    match text.split_at(offset_of(error, text)) {
        _ if error.is_eof() => "it ends too early".into(),
        (before, [b'}' | b']', ..]) if before.trim_ascii_end().ends_with(b",") => "trailing comma".into(),
        (_, rest) => cause(error) + &found(rest),
    }
}

/// Why the parser refused `text`, and where.
pub(crate) fn located(error: &serde_json::Error, text: &str) -> String {
    format!("{} (line {} column {})", explain(error, text.as_bytes()), error.line(), error.column().max(1))
}
