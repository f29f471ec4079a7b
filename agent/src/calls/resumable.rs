//! Output that can be written again from its start, when a read has to start over.
//!
//! The reader gets what the last attempt wrote, and nothing else. That is possible if it has been sent nothing so far,
//! or if the last attempt begins with exactly what it has been sent. Otherwise the read fails.

use std::io::{self, BufWriter, Write};

use crate::error::{Error, ErrorKind, Result};

const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Resumable<'a> {
    to: &'a mut dyn Write,
    /// What the reader has been sent.
    sent: Prefix,
    /// What this attempt has written. It equals `sent` once the attempt has repeated all of that.
    written: Prefix,
}

/// The length and checksum of the start of the output.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Prefix {
    bytes: u64,
    crc: u32,
}

impl Prefix {
    fn extend(&mut self, more: &[u8]) {
        let mut crc = crc32fast::Hasher::new_with_initial(self.crc);
        crc.update(more);
        self.crc = crc.finalize();
        self.bytes += more.len() as u64;
    }
}

impl<'a> Resumable<'a> {
    pub fn new(to: &'a mut dyn Write) -> Self {
        Self { to, sent: Prefix::default(), written: Prefix::default() }
    }

    pub fn has_sent(&self) -> bool {
        self.sent.bytes > 0
    }

    /// Lets `write` write all of the output, and passes on what is new.
    pub fn attempt<T>(&mut self, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
        self.written = Prefix::default();
        let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, &mut *self);
        let outcome = write(&mut buffered);
        let (_, rest) = buffered.into_parts();
        // These are the errors after which the read may start over.
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cache || error.is_about_a_file()) {
            return outcome;
        }
        let passed_on = self.write_all(&rest.unwrap_or_default());
        let reply = outcome?;
        passed_on.map_err(Error::output)?;
        if self.written != self.sent {
            return Err(Error::output(data_changed()));
        }
        Ok(reply)
    }
}

pub(super) fn data_changed() -> io::Error {
    io::Error::other("the read had to start over, and the data changed meanwhile; read it again")
}

impl Write for Resumable<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let behind = self.sent.bytes - self.written.bytes;
        if behind > 0 {
            let repeated = behind.min(bytes.len() as u64) as usize;
            self.written.extend(&bytes[..repeated]);
            return Ok(repeated);
        }
        if self.written != self.sent {
            return Err(data_changed());
        }
        let taken = self.to.write(bytes)?;
        self.written.extend(&bytes[..taken]);
        self.sent = self.written;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    /// What the reader gets if an attempt meets damage after `first`, and the next writes `second`.
    fn resumed(first: &[u8], second: &[u8]) -> Result<Vec<u8>> {
        let mut received = Vec::new();
        let mut output = Resumable::new(&mut received);
        let damaged = output.attempt::<()>(|to| {
            to.write_all(first).unwrap();
            Err(Error::new(ErrorKind::Cache, "damaged"))
        });
        assert_eq!(damaged.unwrap_err().kind(), ErrorKind::Cache);
        output.attempt(|to| to.write_all(second).map_err(Error::output))?;
        Ok(received)
    }

    #[test]
    fn output_is_never_a_mix_of_two_attempts() {
        let long = vec![b'a'; 2 * BUFFER_BYTES];
        let longer = [&long[..], b"more"].concat();
        assert_eq!(resumed(b"short", b"other").unwrap(), b"other");
        assert_eq!(resumed(&long, &longer).unwrap(), longer);
        for other in [&vec![b'b'; longer.len()][..], &vec![b'b'; long.len()], &long[1..]] {
            assert!(resumed(&long, other).unwrap_err().to_string().contains("read it again"));
        }
    }
}
