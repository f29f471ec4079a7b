//! Walks the rows of one run, in either direction.

use super::{Pages, Part, Run};
use crate::{Change, Error};

pub(crate) struct Cursor<'a> {
    pages: Pages<'a>,
    /// The parts that are not finished. The current one is the first, or in reverse the last.
    parts: &'a [Part],
    next: Next,
}

enum Next {
    /// Forwards: the byte at which the next row starts.
    At(usize),
    /// In reverse: how many rows of the current part are left.
    Left(usize),
}

impl<'a> Cursor<'a> {
    /// Ascends from the first key at or after `from`.
    pub fn forward(run: &'a Run, from: &[u8]) -> Result<Self, Error> {
        let (pages, parts) = (run.pages(), &run.parts[run.part_reaching(from)..]);
        let at = match parts.first() {
            None => 0,
            Some(part) if *from <= *part.first_key => part.start,
            Some(part) => pages.row_start(part, pages.rows_before(part, from)?)?,
        };
        Ok(Cursor { pages, parts, next: Next::At(at) })
    }

    /// Descends from the last key before `until`.
    pub fn reverse(run: &'a Run, until: &[u8]) -> Result<Self, Error> {
        let pages = run.pages();
        let parts = &run.parts[..run.parts.partition_point(|part| *part.first_key < *until)];
        let left = parts.last().map_or(Ok(0), |part| pages.rows_before(part, until))?;
        Ok(Cursor { pages, parts, next: Next::Left(left) })
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Change<'a>>, Error> {
        match &mut self.next {
            Next::At(at) => {
                let Some((part, later)) = self.parts.split_first() else { return Ok(None) };
                let (row, end) = self.pages.row(*at)?;
                *at = end;
                if end >= part.rows_end {
                    (self.parts, *at) = (later, part.end());
                }
                Ok(Some(row))
            }
            Next::Left(left) => {
                let Some((part, earlier)) = self.parts.split_last() else { return Ok(None) };
                *left = left.saturating_sub(1);
                let (row, _) = self.pages.row(self.pages.row_start(part, *left)?)?;
                if *left == 0 {
                    (self.parts, *left) = (earlier, earlier.last().map_or(0, |part| part.rows));
                }
                Ok(Some(row))
            }
        }
    }
}
