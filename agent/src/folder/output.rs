//! Puts bytes at the end of a file: as they are in a plain store, and in pages in an encrypted one.

use std::io::{self, Write};
use std::sync::Arc;

use leaflog_format::encryption::{FileCipher, PAGE_OVERHEAD, PagePlace, PageSize, Tag};

use super::page_reader::Page;
use crate::host::File;
use crate::keyring::Keyring;

/// Where the next bytes of one file go. After an error it must be dropped.
pub(super) enum Output {
    /// As they are, at this offset.
    Plain(u64),
    Pages(Box<PageWriter>),
}

/// Whether a file must be whole after a write.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// More follows, so a page that is not full can wait.
    Later,
    /// The last page is written. A further write replaces it.
    Now,
}

pub(super) struct PageWriter {
    keyring: Arc<Keyring>,
    name: String,
    size: PageSize,
    cipher: Option<FileCipher>,
    /// The page that is not full yet: its number, the tag of the one before it, and its plaintext.
    number: u64,
    previous: Tag,
    unfilled: Vec<u8>,
}

impl Output {
    /// Pages for the file that is or will be called `name`. They start with its `last` page, or else at its start.
    pub fn pages(keyring: Arc<Keyring>, name: &str, last: Option<&Page>) -> Self {
        Self::Pages(Box::new(PageWriter {
            keyring,
            name: name.into(),
            size: PageSize::of(name),
            cipher: None,
            number: last.map_or(0, |page| page.number),
            previous: last.map(|page| page.previous).unwrap_or_default(),
            unfilled: last.map(|page| page.plain.clone()).unwrap_or_default(),
        }))
    }

    pub fn write(&mut self, file: &dyn File, bytes: &[u8], ending: Ending) -> io::Result<()> {
        match self {
            Self::Plain(offset) => file.write_at(bytes, *offset).map(|()| *offset += bytes.len() as u64),
            Self::Pages(pages) => pages.write(file, bytes, ending),
        }
    }

    /// How long the file is on the disk while it holds so much plaintext.
    pub fn stored_len(&self, plain_len: u64) -> u64 {
        match self {
            Self::Plain(_) => plain_len,
            Self::Pages(pages) => pages.size.stored_len(plain_len),
        }
    }
}

impl PageWriter {
    fn write(&mut self, file: &dyn File, mut bytes: &[u8], ending: Ending) -> io::Result<()> {
        // The key is looked up for each write, so that a long file is not finished under one from before a removal.
        let keys = self.keyring.keys();
        let (key_id, key) = keys.own_key();
        self.cipher.take_if(|cipher| cipher.key_id() != key_id);
        let cipher = self.cipher.get_or_insert_with(|| FileCipher::new(key, keys.store(), &self.name));
        let seal = |number, previous, plain: &[u8], to: &mut Vec<u8>| {
            let place = PagePlace { store: keys.store(), file: &self.name, number, previous };
            cipher.seal(&place, keys.identity(), plain, to)
        };

        let start = self.size.start_of(self.number);
        let plain_len = self.unfilled.len() + bytes.len();
        let mut stored = Vec::with_capacity(plain_len + (plain_len / self.size.plain() + 1) * PAGE_OVERHEAD);
        while let Some(filling) = bytes.split_off(..self.size.plain() - self.unfilled.len()) {
            self.previous = if self.unfilled.is_empty() {
                seal(self.number, self.previous, filling, &mut stored)
            } else {
                self.unfilled.extend_from_slice(filling);
                seal(self.number, self.previous, &self.unfilled, &mut stored)
            };
            self.unfilled.clear();
            self.number += 1;
        }
        self.unfilled.extend_from_slice(bytes);
        if ending == Ending::Now {
            seal(self.number, self.previous, &self.unfilled, &mut stored);
        }
        if stored.is_empty() { Ok(()) } else { file.write_at(&stored, start) }
    }
}

/// Writes a file from its start.
pub(super) struct FromStart<'a> {
    file: &'a dyn File,
    output: Output,
}

impl<'a> FromStart<'a> {
    pub fn new(file: &'a dyn File, output: Output) -> Self {
        Self { file, output }
    }

    /// Writes the last page, if the file has pages.
    pub fn finish(mut self) -> io::Result<()> {
        match self.output {
            Output::Plain(_) => Ok(()),
            Output::Pages(_) => self.output.write(self.file, &[], Ending::Now),
        }
    }
}

impl Write for FromStart<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(self.file, bytes, Ending::Later).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
