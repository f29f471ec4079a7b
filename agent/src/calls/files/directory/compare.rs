//! Comparing a file that comes in with a stored one, in a single pass and without storing anything.

use std::io::{self, BufRead, Read, Seek};

use crate::files::FileReader;

/// Where an incoming file stopped being equal to a stored one, or where the stored one could not be read.
pub(super) struct Difference {
    equal_bytes: u64,
    /// What was read of the incoming file after those.
    next: Vec<u8>,
}

/// Reads `incoming` for as long as it equals `stored`. Returns `None` if it does so to the end.
pub(super) fn compare(stored: &mut FileReader, incoming: &mut dyn Read) -> io::Result<Option<Difference>> {
    let mut equal_bytes = 0;
    let mut next = Vec::new();
    while let Ok(expected) = stored.fill_buf() {
        // At the end of the stored file, one more byte shows whether the other goes on.
        incoming.take(expected.len().max(1) as u64).read_to_end(&mut next)?;
        if next != expected {
            break;
        }
        if next.is_empty() {
            return Ok(None);
        }
        stored.consume(next.len());
        equal_bytes += next.len() as u64;
        next.clear();
    }
    Ok(Some(Difference { equal_bytes, next }))
}

impl Difference {
    /// The bytes that [`compare`] has taken from the incoming file.
    pub fn bytes_taken(self, stored: &mut FileReader) -> io::Result<impl Read> {
        stored.rewind()?;
        Ok(stored.take(self.equal_bytes).chain(io::Cursor::new(self.next)))
    }
}
