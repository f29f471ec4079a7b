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
pub(crate) const REVISION: u32 = 3;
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
    /// Prompts the command to look whether its own reader is still there.
    Ping,
    Reply,
    Failure,
    /// Comes in the place of an answer from a service that is stopping. It has not begun the call, and never will.
    Closing,
}

/// The tag and the length.
pub(crate) const HEADER_BYTES: usize = 5;

pub(crate) fn send(to: &mut dyn Write, tag: Tag, bytes: &[u8]) -> io::Result<()> {
    let len = u32::try_from(bytes.len()).map_err(io::Error::other)?;
    to.write_all(&[&[tag as u8][..], &len.to_le_bytes()].concat())?;
    to.write_all(bytes)
}

/// A short frame, in memory.
pub(crate) fn frame(tag: Tag, bytes: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    send(&mut frame, tag, bytes).expect("a short frame fits in memory");
    frame
}

/// Ends a call, with its encoded reply or with its error.
pub(crate) fn send_outcome(to: &mut dyn Write, outcome: Result<Vec<u8>>) -> io::Result<()> {
    match outcome {
        Ok(reply) => send(to, Tag::Reply, &reply),
        Err(error) => send(to, Tag::Failure, &serde_json::to_vec(&(error.kind(), error.to_string()))?),
    }
}

/// A frame's tag, and how many bytes follow.
pub(crate) fn parse_header([tag, len @ ..]: [u8; HEADER_BYTES]) -> io::Result<(Tag, usize)> {
    use Tag::*;
    const TAGS: [Tag; 11] =
        [Name, Arguments, Read, Input, Output, Progress, Warning, Ping, Reply, Failure, Closing];
    let tag = TAGS.into_iter().find(|known| *known as u8 == tag).ok_or(io::ErrorKind::InvalidData)?;
    Ok((tag, u32::from_le_bytes(len) as usize))
}

pub(crate) fn receive(from: &mut dyn Read) -> io::Result<(Tag, Vec<u8>)> {
    let mut header = [0; HEADER_BYTES];
    from.read_exact(&mut header)?;
    let (tag, len) = parse_header(header)?;
    let mut bytes = Vec::with_capacity(len.min(CHUNK_BYTES));
    if from.take(len as u64).read_to_end(&mut bytes)? < len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok((tag, bytes))
}

/// Cuts a call's output into pieces that fit a frame, and gives each to a function that sends it.
pub(crate) struct OutputFrames<F>(pub F);

impl<F: FnMut(&[u8]) -> io::Result<()>> Write for OutputFrames<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        (self.0)(chunk)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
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
