//! A directory as one stream, between a command and its call: items in the order of a walk, each file's
//! bytes after it in pieces. A stream that breaks off is an error, never a shorter file.

use std::io::{self, BufRead, Read, Write};

use leaflog_format::Time;
use serde::{Deserialize, Serialize};

/// In place of a piece's length: the file ends here, whole or not.
const WHOLE: u32 = 0;
const BROKEN: u32 = u32::MAX;
const MAX_PIECE_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Item {
    /// What follows lies in this directory, until its `Leave`.
    Enter(String),
    /// The last one leaves the directory that was named to the command, and ends the stream.
    Leave,
    File {
        name: String,
        executable: bool,
        /// When it was last changed, if it comes from a disk that knows.
        modified: Option<Time>,
    },
}

pub(crate) struct Sender<W>(pub W);

impl<W: Write> Sender<W> {
    pub fn item(&mut self, item: &Item) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, item)?;
        self.0.write_all(b"\n")
    }

    /// Sends the bytes of the file that was just named. The inner error is that of `from`.
    pub fn bytes(&mut self, from: &mut dyn BufRead) -> io::Result<io::Result<()>> {
        loop {
            let piece = match from.fill_buf() {
                Ok([]) => return self.0.write_all(&WHOLE.to_le_bytes()).map(Ok),
                Ok(piece) => &piece[..piece.len().min(MAX_PIECE_BYTES)],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return self.0.write_all(&BROKEN.to_le_bytes()).map(|()| Err(error)),
            };
            let len = piece.len();
            self.0.write_all(&(len as u32).to_le_bytes())?;
            self.0.write_all(piece)?;
            from.consume(len);
        }
    }
}

/// Reading it gives the bytes of the last file that was named.
pub(crate) struct Receiver<R> {
    from: R,
    /// What is left of the present piece; `None` outside a file.
    left: Option<usize>,
    broken: bool,
    ended: bool,
}

impl<R: BufRead> Receiver<R> {
    pub fn new(from: R) -> Self {
        Self { from, left: None, broken: false, ended: false }
    }

    /// Passes over whatever of the last file has not been read.
    pub fn item(&mut self) -> io::Result<Item> {
        if self.left.is_some() {
            io::copy(self, &mut io::sink())?;
        }
        let mut line = String::new();
        self.from.read_line(&mut line)?;
        self.ended = !line.ends_with('\n');
        let item = serde_json::from_str(&line)?;
        (self.left, self.broken) = (matches!(item, Item::File { .. }).then_some(0), false);
        Ok(item)
    }

    /// Whether the sender has stopped, so that an error here only follows from its own.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Whether the file that was read to its end is all there. If not, its sender has said why.
    pub fn was_whole(&self) -> bool {
        !self.broken
    }
}

impl<R: BufRead> Read for Receiver<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.left == Some(0) {
            let mut len = [0; 4];
            self.from.read_exact(&mut len).inspect_err(|_| self.ended = true)?;
            let len = u32::from_le_bytes(len);
            (self.left, self.broken) =
                ((len != WHOLE && len != BROKEN).then_some(len as usize), len == BROKEN);
        }
        let Some(left) = self.left.as_mut().filter(|_| !into.is_empty()) else { return Ok(0) };
        let len = into.len().min(*left);
        match self.from.read(&mut into[..len])? {
            0 => {
                self.ended = true;
                Err(io::ErrorKind::UnexpectedEof.into())
            }
            read => {
                *left -= read;
                Ok(read)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_is_cut_anywhere_is_an_error() {
        let (mut sender, file) = (
            Sender(Vec::new()),
            Item::File { name: "a\nb".into(), executable: true, modified: Some(Time(1)) },
        );
        sender.item(&file).unwrap();
        sender.bytes(&mut b"one".chain(&b"two"[..])).unwrap().unwrap();
        sender.item(&Item::Leave).unwrap();
        let receive = |stream| {
            let (mut receiver, mut bytes) = (Receiver::new(stream), String::new());
            assert_eq!(receiver.item()?, file);
            receiver.read_to_string(&mut bytes)?;
            assert_eq!(bytes, "onetwo");
            receiver.item()
        };
        assert_eq!(receive(&sender.0[..]).unwrap(), Item::Leave);
        for len in 0..sender.0.len() - 1 {
            assert!(receive(&sender.0[..len]).is_err(), "cut at {len}");
        }
    }
}
