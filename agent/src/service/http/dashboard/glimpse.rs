//! The start of a value, at a cost that does not grow with what lies beneath it.

use std::io;

use leaflog_format::{Kind, PathRef};
use serde::Serialize;

use crate::error::{ErrorKind, Result};
use crate::json::Doc;
use crate::tree::{Shown, Spot, View};

/// How many bytes of each value a list shows.
pub(super) const ROW_BYTES: usize = 240;

/// The start of some JSON. It goes to the page as a string, so that its numbers keep their digits.
#[derive(Serialize)]
pub(super) struct Excerpt {
    json: String,
    /// Whether there is more.
    cut: bool,
}

impl Excerpt {
    pub fn of(json: &str, max_bytes: usize) -> Self {
        Self::of_start(&json.as_bytes()[..json.len().min(max_bytes)], json.len() > max_bytes)
    }

    /// The bytes may end within a character, which is then left out.
    fn of_start(bytes: &[u8], cut: bool) -> Self {
        Self { json: bytes.utf8_chunks().next().map_or("", |whole| whole.valid()).into(), cut }
    }
}

/// What is at one path.
#[derive(Serialize)]
pub(super) struct Glimpse {
    key: String,
    pub path: String,
    /// `object`, `value`, `text`, `counter`, `link` or `file`.
    kind: &'static str,
    #[serde(flatten)]
    excerpt: Excerpt,
    /// The entry that a link points at.
    link: Option<String>,
    /// The length of a file.
    size: Option<u64>,
    /// Why it cannot be read.
    error: Option<String>,
}

impl Glimpse {
    /// An object of which nothing is read. In an earlier state, even the first child is found only by going through all.
    pub fn of_unread_object(path: PathRef) -> Self {
        let excerpt = Excerpt { json: "{".into(), cut: true };
        Self {
            key: path.key().into(),
            path: path.to_string(),
            kind: "object",
            excerpt,
            link: None,
            size: None,
            error: None,
        }
    }

    pub fn of(view: &View, path: PathRef, spot: &Spot, shown: &Shown, max_bytes: usize) -> Result<Self> {
        let mut start = io::Cursor::new(vec![0; max_bytes].into_boxed_slice());
        let (cut, error) = match view.write(path, spot, shown, &mut start) {
            Ok(()) => (false, None),
            Err(_) if start.position() == max_bytes as u64 => (true, None),
            Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
            // A large value that cannot be read must not hide its neighbours.
            Err(error) => (true, Some(error.to_string())),
        };
        let excerpt = Excerpt::of_start(&start.get_ref()[..start.position() as usize], cut);
        let (mut link, mut size) = (None, None);
        let kind = match shown {
            Shown::Leaf(cell) if error.is_none() && (cell.kind == Kind::Link || cell.kind.is_file()) => {
                match view.leaf_doc(path, cell)? {
                    Doc::Link(entry) => link = Some(entry),
                    Doc::File(file) => size = Some(file.blob.size),
                    _ => {}
                }
                if link.is_some() { "link" } else { "file" }
            }
            Shown::Leaf(cell) if cell.kind == Kind::Text => "text",
            Shown::Leaf(cell) if cell.kind == Kind::Counter => "counter",
            Shown::Leaf(_) => "value",
            Shown::Object | Shown::Absent => "object",
        };
        Ok(Self { key: path.key().into(), path: path.to_string(), kind, excerpt, link, size, error })
    }
}
