//! A directory as one stream, between a command and its call. Items come in the order of a walk, each as a line of
//! JSON. A file's bytes follow its item in pieces, each after its length. A stream that breaks off is an error, and
//! never a shorter file.

use std::io::{self, BufRead, Read, Write};

use leaflog_format::Time;
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// In place of a piece's length, this says that the file ends here.
const WHOLE: u32 = 0;
/// In place of a piece's length, this says that the sender could not read the rest of the file.
const BROKEN: u32 = u32::MAX;
const MAX_PIECE_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Item {
    /// What follows lies in this directory, until its `Leave`.
    Enter(String),
    /// The last one leaves the directory that was named to the command, and ends the stream.
    Leave,
    /// Its bytes follow. If they break off, the same name may come again.
    File(FileItem),
    /// The directory has this name, but the sender leaves it out.
    Skipped(String),
    /// The directory may have names that the sender could not list.
    Unlisted,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileItem {
    pub name: String,
    /// The length that the sender expects it to have.
    pub size: u64,
    pub executable: bool,
    pub private: bool,
    /// When it was last changed, if it comes from a disk that knows.
    pub modified: Option<Time>,
    /// The digest of its bytes in hex, if it comes from the store.
    pub sha256: Option<String>,
}

impl Item {
    /// The name that it has in its directory.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Enter(name) | Self::File(FileItem { name, .. }) | Self::Skipped(name) => Some(name),
            Self::Leave | Self::Unlisted => None,
        }
    }
}

/// The error for a stream whose next item cannot be read.
pub(crate) fn broke_off(error: io::Error) -> Error {
    Error::refused(format_args!("the files broke off: {error}"))
}

pub(crate) struct ItemSender<W>(pub W);

impl<W: Write> ItemSender<W> {
    pub fn send_item(&mut self, item: &Item) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, item)?;
        self.0.write_all(b"\n")
    }

    /// Sends the bytes of the file that was just named. The outer error is a failure to send, and the inner one a
    /// failure to read `from`.
    pub fn send_bytes(&mut self, from: &mut dyn BufRead) -> io::Result<io::Result<()>> {
        loop {
            let piece = match from.fill_buf() {
                Ok([]) => return self.0.write_all(&WHOLE.to_le_bytes()).map(Ok),
                Ok(piece) => &piece[..piece.len().min(MAX_PIECE_BYTES)],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => {
                    self.0.write_all(&BROKEN.to_le_bytes())?;
                    return Ok(Err(error));
                }
            };
            let len = piece.len();
            self.0.write_all(&(len as u32).to_le_bytes())?;
            self.0.write_all(piece)?;
            from.consume(len);
        }
    }
}

/// Reading it gives the bytes of the last file that was named.
pub(crate) struct ItemReceiver<R> {
    from: R,
    /// How many bytes are left of the present piece, or `None` outside a file.
    left: Option<usize>,
    broken: bool,
    ended: bool,
}

impl<R: BufRead> ItemReceiver<R> {
    pub fn new(from: R) -> Self {
        Self { from, left: None, broken: false, ended: false }
    }

    /// Reads the next item, and first passes over whatever of the last file has not been read.
    pub fn next_item(&mut self) -> io::Result<Item> {
        self.pass_over_file()?;
        let mut line = String::new();
        self.from.read_line(&mut line)?;
        self.ended = !line.ends_with('\n');
        let item = serde_json::from_str(&line)?;
        self.left = matches!(item, Item::File(_)).then_some(0);
        self.broken = false;
        Ok(item)
    }

    /// Reads what is left of the last file's bytes.
    pub fn pass_over_file(&mut self) -> io::Result<()> {
        if self.left.is_some() {
            io::copy(self, &mut io::sink())?;
        }
        Ok(())
    }

    /// Reads all that is in the directory which was just entered, and its `Leave`.
    pub fn pass_over_directory(&mut self) -> io::Result<()> {
        let mut depth = 1_u64;
        while depth > 0 {
            match self.next_item()? {
                Item::Enter(_) => depth += 1,
                Item::Leave => depth -= 1,
                _ => {}
            }
        }
        Ok(())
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

impl<R: BufRead> Read for ItemReceiver<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.left == Some(0) {
            let mut len = [0; 4];
            if let Err(error) = self.from.read_exact(&mut len) {
                self.ended = true;
                return Err(error);
            }
            let len = u32::from_le_bytes(len);
            self.left = (len != WHOLE && len != BROKEN).then_some(len as usize);
            self.broken = len == BROKEN;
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
        let mut sender = ItemSender(Vec::new());
        let name = "a\nb".into();
        let file = Item::File(FileItem {
            name,
            size: 6,
            executable: true,
            private: false,
            modified: Some(Time(1)),
            sha256: None,
        });
        sender.send_item(&file).unwrap();
        sender.send_bytes(&mut b"one".chain(&b"two"[..])).unwrap().unwrap();
        sender.send_item(&Item::Leave).unwrap();
        let receive = |stream| {
            let mut receiver = ItemReceiver::new(stream);
            let mut bytes = String::new();
            assert_eq!(receiver.next_item()?, file);
            receiver.read_to_string(&mut bytes)?;
            assert_eq!(bytes, "onetwo");
            receiver.next_item()
        };
        assert_eq!(receive(&sender.0[..]).unwrap(), Item::Leave);
        for len in 0..sender.0.len() - 1 {
            assert!(receive(&sender.0[..len]).is_err(), "cut at {len}");
        }
    }
}
