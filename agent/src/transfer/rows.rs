//! The usual rows of an import: flat objects with a plain key. Those on lines of their own are parsed ahead, on two cores.

use std::collections::VecDeque;

use leaflog_format::{MAX_DEPTH, MAX_PATH_BYTES, NodePath};

use super::reader::{PIECE_BYTES, Reader, TextPosition};
use crate::json::flat::Flat;
use crate::parallel::side_by_side;

/// About what a field takes in a line.
const FIELD_BYTES: usize = 32;
const LINES_AHEAD: usize = 4096;

/// A row that nothing can refuse, with its path.
pub(super) type FlatRow = (NodePath, Flat);

/// A whole line that the reader has in its buffer, and has not yet consumed.
struct LineAhead {
    number: u64,
    len: usize,
    /// `None` if the line is no flat row.
    row: Option<FlatRow>,
}

pub(super) struct FlatRows<'a> {
    target: &'a NodePath,
    key: String,
    ahead: VecDeque<LineAhead>,
}

impl<'a> FlatRows<'a> {
    pub fn new(target: &'a NodePath, key: &str) -> Self {
        Self { target, key: key.into(), ahead: VecDeque::new() }
    }

    /// Returns `None` for any other row. The caller reads that in the usual way, which also finds any error in it.
    pub fn parse(&self, text: &str) -> Option<FlatRow> {
        if text.len() > PIECE_BYTES {
            return None;
        }
        let (flat, name) = Flat::parse(text, &self.key)?;
        let path = match name.as_bytes()[0] {
            b'"' => self.target.child(&serde_json::from_str::<String>(name).ok()?),
            b'-' | b'0'..=b'9' => self.target.child(name),
            _ => return None,
        };
        let at = path.as_ref();
        let fits = at.depth() < MAX_DEPTH && at.bytes().len() + flat.bytes().len() <= MAX_PATH_BYTES;
        (fits && at.entry_name().is_none()).then_some((path, flat))
    }

    /// Consumes the line at whose start the reader is, if it is such a row.
    pub fn take_line(&mut self, reader: &mut Reader) -> Option<FlatRow> {
        let TextPosition { line, column: 1 } = reader.position() else { return None };
        self.ahead.drain(..self.ahead.partition_point(|ahead| ahead.number < line));
        if self.ahead.is_empty() {
            self.look_ahead(line, reader.unread());
        }
        let next = self.ahead.pop_front()?;
        let row = next.row?;
        reader.advance(next.len);
        Some(row)
    }

    fn look_ahead(&mut self, first: u64, bytes: &[u8]) {
        let mut start = 0;
        let line = |end| &bytes[std::mem::replace(&mut start, end + 1)..end];
        let lines: Vec<_> = memchr::memchr_iter(b'\n', bytes).take(LINES_AHEAD).map(line).collect();
        let parse_line =
            |line: &&[u8]| self.parse(str::from_utf8(line).ok().filter(|text| text.starts_with('{'))?);
        let parse = |lines: &[&[u8]]| Vec::from_iter(lines.iter().map(parse_line));
        let (early, late) = lines.split_at(lines.len() / 2);
        let (early, late) = side_by_side(start / FIELD_BYTES, || parse(early), || parse(late));
        let rows = lines.iter().zip(early.into_iter().chain(late));
        self.ahead.extend((first..).zip(rows).map(|(number, (line, row))| LineAhead {
            number,
            len: line.len(),
            row,
        }));
    }
}
