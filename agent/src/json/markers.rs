//! The three shapes that mean more than data: `{"$link": "..."}`, `{"$file": {...}}` and `{"$literal": ...}`.
//!
//! One is taken only in the form in which `get` prints it. So whatever is accepted reads back as it was given,
//! and JSON from elsewhere that happens to use these keys is never changed in silence.

use leaflog_format::FileRef;
use serde::ser::{Error as _, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::{Doc, RawMembers, Text, fault, quote, read};
use crate::error::{Error, Result};

pub(crate) const LINK: &str = "$link";
pub(crate) const FILE: &str = "$file";
pub(crate) const LITERAL: &str = "$literal";

/// The advice for a user who did not mean a marker.
const IF_PLAIN_DATA: &str = "if it is plain data, wrap that object in {\"$literal\": ...}, \
    or take all of the JSON as it is with --literal (over HTTP, ?literal)";

/// The members of a file as `get` prints it.
const FILE_KEYS: [&str; 5] = ["size", "sha256", "manifest", "executable", "private"];

/// What the three shapes mean in some JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Markers {
    /// They are links, files and wrappers, as in what `get` prints.
    Interpreted,
    /// They are data like any other.
    PlainData,
}

impl Markers {
    /// What the option `--literal` asks for.
    pub fn plain_if(literal: bool) -> Self {
        if literal { Markers::PlainData } else { Markers::Interpreted }
    }
}

/// A value from elsewhere, in which `$link`, `$file` and `$literal` are keys like any other.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let store = leaflog::Store::open(dir.path().join("synced"), dir.path().join("private"))?;
/// let page = serde_json::json!({"next": {"$link": "https://example.org/2"}});
/// assert!(store.put("/page", &page).is_err());
/// store.put("/page", &leaflog::Literal(&page))?;
/// assert_eq!(store.get::<String>("/page/next/$link")?.as_deref(), Some("https://example.org/2"));
/// # Ok::<(), leaflog::Error>(())
/// ```
///
/// Inside an array those keys are always data, so it is not for the elements of one.
#[derive(Clone, Copy, Debug)]
pub struct Literal<T>(pub T);

impl<T: Serialize> Serialize for Literal<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let given = to_raw_value(&self.0).map_err(S::Error::custom)?;
        let doc = Doc::from_raw_with(&given, Markers::PlainData).map_err(S::Error::custom)?;
        let wrapped = RawValue::from_string(doc.to_json().into_owned()).map_err(S::Error::custom)?;
        wrapped.serialize(to)
    }
}

/// Whether an object with only this key, whose value starts with this byte, would be read as more than data.
pub(crate) fn needs_wrapping(key: &str, first_byte: u8) -> bool {
    matches!((key, first_byte), (LINK, b'"') | (FILE, b'{') | (LITERAL, _))
}

/// The key and the value of the object with these members, if it has one of the three shapes.
pub(super) fn marker<'a>(members: &'a [(Text, &RawValue)]) -> Option<(&'a str, &'a str)> {
    match members {
        [(key, value)] if needs_wrapping(key, value.get().as_bytes()[0]) => Some((key, value.get())),
        _ => None,
    }
}

/// Reads the value of a `$link`: a path, or `$0` and the like within a batch.
pub(super) fn link(text: &str) -> Result<Doc> {
    let target: String = read(text)?;
    if !target.starts_with(['/', '$']) {
        return Err(not_a_link(Error::invalid(format_args!("{} is not a path", quote(&target)))));
    }
    Ok(Doc::Link(target))
}

/// Turns an `error` about the target of a link into one that names the key `$link`.
pub(crate) fn not_a_link(error: Error) -> Error {
    error.within(format_args!("cannot make a \"{LINK}\"")).and(IF_PLAIN_DATA)
}

/// Reads the value of a `$file`.
pub(super) fn file(text: &str) -> Result<Doc> {
    let refuse = |why: String| {
        Error::invalid(format_args!("a \"{FILE}\" is not as `get` prints one: {why}; {IF_PLAIN_DATA}"))
    };
    let RawMembers(members) = read(text)?;
    if let Some((key, _)) = members.iter().find(|(key, _)| !FILE_KEYS.contains(&key.as_str())) {
        return Err(refuse(format!("a file has no {}", quote(key))));
    }
    let file: FileRef = serde_json::from_str(text).map_err(|error| refuse(fault::cause(&error)))?;
    Ok(Doc::File(Box::new(file)))
}

/// The members of the object that a `$literal` wraps.
///
/// `get` wraps only what has one of the three shapes. Around anything else the key is somebody's data, as
/// in MongoDB's `{"$literal": 1}`, and unwrapping would drop it.
pub(super) fn unwrap(text: &str) -> Result<RawMembers<'_>> {
    if text.starts_with('{') {
        let members: RawMembers = read(text)?;
        if marker(&members.0).is_some() {
            return Ok(members);
        }
    }
    Err(Error::invalid(format_args!(
        "the key \"{LITERAL}\" would be dropped: alone in an object, it only wraps what looks like a link, \
         a file or another such wrapper; {IF_PLAIN_DATA}"
    )))
}
