//! How a call crosses the socket: frames of a tag, a 32-bit length and bytes, after an HTTP upgrade.
//!
//! Only one side speaks at a time. The command sends `Name` and `Arguments`, and then only answers each
//! `Read` with an `Input`, until `Reply` or `Failure` ends the call. So neither side needs a second thread.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// The route that is upgraded.
pub(crate) const ROUTE: &str = "/command";
/// The protocol's name in the `Upgrade` header.
pub(crate) const PROTOCOL: &str = "leaflog";
/// The command and the service must both be of this version, since calls are not a stable interface.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// They must be of this revision too. Raise it whenever a call gains an argument or changes its meaning, since a
/// service ignores the arguments that it does not know. Release 1 states none, which counts as 0.
pub(crate) const REVISION: u32 = 2;
/// How much of a stream travels in one frame.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tag {
    Name,
    Arguments,
    /// Asks the command for the next chunk of its input.
    Read,
    /// Answers a `Read`. It is empty at the end of the input.
    Input,
    Output,
    Progress,
    Warning,
    /// Finds out whether the command is still there.
    Ping,
    Reply,
    Failure,
}

pub(crate) fn send(to: &mut dyn Write, tag: Tag, bytes: &[u8]) -> io::Result<()> {
    let len = u32::try_from(bytes.len()).map_err(io::Error::other)?;
    to.write_all(&[&[tag as u8][..], &len.to_le_bytes(), bytes].concat())
}

pub(crate) fn receive(from: &mut dyn Read) -> io::Result<(Tag, Vec<u8>)> {
    use Tag::*;
    const TAGS: [Tag; 10] = [Name, Arguments, Read, Input, Output, Progress, Warning, Ping, Reply, Failure];
    let mut header = [0; 5];
    from.read_exact(&mut header)?;
    let [tag, len @ ..] = header;
    let tag = TAGS.into_iter().find(|known| *known as u8 == tag).ok_or(io::ErrorKind::InvalidData)?;
    let len = u32::from_le_bytes(len) as usize;
    let mut bytes = Vec::with_capacity(len.min(CHUNK_BYTES));
    if from.take(len as u64).read_to_end(&mut bytes)? < len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok((tag, bytes))
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(Error::invalid)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        Error::refused(format_args!("this command and the service disagree ({error}); restart the service"))
    })
}

/// Reads the chunks that a function fetches, until it gives `None`.
pub(crate) struct Chunks<F> {
    fetch: F,
    /// The chunk that is being read, or `None` after the last one.
    current: Option<io::Cursor<Vec<u8>>>,
}

impl<F: FnMut() -> io::Result<Option<Vec<u8>>>> Chunks<F> {
    pub fn new(fetch: F) -> Self {
        Self { fetch, current: Some(io::Cursor::default()) }
    }
}

impl<F: FnMut() -> io::Result<Option<Vec<u8>>>> Read for Chunks<F> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(current) = self.current.as_mut().filter(|_| !into.is_empty()) {
            match current.read(into)? {
                0 => self.current = (self.fetch)()?.map(io::Cursor::new),
                len => return Ok(len),
            }
        }
        Ok(0)
    }
}
