//! Reads several sorted sources as one, in which the newest row for each key hides the others.

use std::cmp::Ordering;

use crate::run::Cursor;
use crate::{Change, Error};

pub(crate) enum Source<'a> {
    Run(Cursor<'a>),
    Memory(Box<dyn Iterator<Item = Change<'a>> + Send + 'a>),
}

impl<'a> Source<'a> {
    #[inline]
    fn next(&mut self) -> Result<Option<Change<'a>>, Error> {
        match self {
            Source::Run(cursor) => cursor.next(),
            Source::Memory(rows) => Ok(rows.next()),
        }
    }
}

pub(crate) struct Merge<'a> {
    reverse: bool,
    /// Oldest first.
    sources: Vec<Source<'a>>,
    /// The next row of each unfinished source, with that source's index. The one due first is last.
    /// Neighbouring keys tend to share a source, and then a step costs one comparison.
    heads: Vec<(Change<'a>, usize)>,
    /// The keys and values taken from the sources so far, hidden ones too.
    pub read_bytes: usize,
}

impl<'a> Merge<'a> {
    pub fn new(reverse: bool) -> Self {
        Merge { reverse, sources: Vec::new(), heads: Vec::new(), read_bytes: 0 }
    }

    /// Adds a source that is newer than all before it.
    pub fn push(&mut self, source: Source<'a>) -> Result<(), Error> {
        self.sources.push(source);
        self.advance(self.sources.len() - 1)
    }

    /// The key that [`next`](Self::next) will give.
    #[inline]
    pub fn peek(&self) -> Option<&'a [u8]> {
        self.heads.last().map(|((key, _), _)| *key)
    }

    /// The next key's newest row, which may be a deletion. After an error the merge must not be used.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Change<'a>>, Error> {
        let Some((row, source)) = self.heads.pop() else { return Ok(None) };
        self.advance(source)?;
        Ok(Some(row))
    }

    /// Takes a source's next row into `heads`. No two heads share a key: the older source moves on.
    #[inline]
    fn advance(&mut self, mut source: usize) -> Result<(), Error> {
        'rows: while let Some(row) = self.sources[source].next()? {
            self.read_bytes += row.0.len() + row.1.map_or(0, <[u8]>::len);
            let mut place = self.heads.len();
            while place > 0 {
                let head = &mut self.heads[place - 1];
                let order = row.0.cmp(head.0.0);
                match if self.reverse { order.reverse() } else { order } {
                    Ordering::Less => break,
                    Ordering::Greater => place -= 1,
                    Ordering::Equal => {
                        if source > head.1 {
                            source = std::mem::replace(head, (row, source)).1;
                        }
                        continue 'rows;
                    }
                }
            }
            self.heads.insert(place, (row, source));
            break;
        }
        Ok(())
    }
}
