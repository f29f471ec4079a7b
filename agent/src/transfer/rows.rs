//! The usual rows of an import: flat objects with a plain key. Those on lines of their own are parsed ahead, on two cores.

use std::collections::VecDeque;

use leaflog_format::{MAX_DEPTH, MAX_PATH_BYTES, NodePath};

use super::reader::{PIECE_BYTES, Reader};
use crate::json::flat::Flat;
use crate::parallel::side_by_side;

/// About what a field takes in a line.
const FIELD_BYTES: usize = 32;
const LINES_AHEAD: usize = 4096;

/// A row that raises no doubt, and its path.
pub(super) type FlatRow = (NodePath, Flat);

pub(super) struct FlatRows<'a> {
    target: &'a NodePath,
    key: String,
    /// For the next whole lines that the reader has: the number, the length, and the row if it is one.
    ahead: VecDeque<(u64, usize, Option<FlatRow>)>,
}

impl<'a> FlatRows<'a> {
    pub fn new(target: &'a NodePath, key: &str) -> Self {
        Self { target, key: key.into(), ahead: VecDeque::new() }
    }

    pub fn parse(&self, text: &str) -> Option<FlatRow> {
        // A row that fails here is read in the usual way, which gives its error.
        let flat = Flat::parse(Some(text).filter(|text| text.len() <= PIECE_BYTES)?)?;
        let name = str::from_utf8(flat.members().find(|member| member.0 == self.key.as_bytes())?.1).ok()?;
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
        let line = Some(reader.place()).filter(|place| place.column == 1)?.line;
        self.ahead.drain(..self.ahead.partition_point(|ahead| ahead.0 < line));
        if self.ahead.is_empty() {
            self.look_ahead(line, reader.unread());
        }
        let (_, len, row) = self.ahead.pop_front()?;
        row.inspect(|_| reader.advance(len))
    }

    fn look_ahead(&mut self, first: u64, bytes: &[u8]) {
        let mut start = 0;
        let line = |end| &bytes[std::mem::replace(&mut start, end + 1)..end];
        let lines: Vec<_> = memchr::memchr_iter(b'\n', bytes).take(LINES_AHEAD).map(line).collect();
        let parse = |lines: &[&[u8]]| {
            let row = |line: &[u8]| self.parse(str::from_utf8(line).ok().filter(|it| it.starts_with('{'))?);
            Vec::from_iter(lines.iter().map(|line| row(line)))
        };
        let (early, late) = lines.split_at(lines.len() / 2);
        let (early, late) = side_by_side(start / FIELD_BYTES, || parse(early), || parse(late));
        let rows = lines.iter().zip(early.into_iter().chain(late));
        self.ahead.extend((first..).zip(rows).map(|(number, (line, row))| (number, line.len(), row)));
    }
}
