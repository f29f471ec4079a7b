//! Streams sorted rows into a run's file.

use std::io::{self, Write};

use super::{KeyHash, OFFSET_BITS, PAGE_BYTES, slots_for};
use crate::fields::{put_bytes, put_number};
use crate::initials::Initials;
use crate::{Change, Error};

const BUFFER_BYTES: usize = 256 * PAGE_BYTES;

pub(crate) struct Writer {
    file: Box<dyn Write>,
    max_part_rows: usize,
    /// Bytes not yet in the file. They start on a page boundary.
    buffer: Vec<u8>,
    written_bytes: usize,
    checksums: Vec<u8>,
    /// The directory's entries for the finished parts.
    finished: Vec<u8>,
    deletions: u64,
    initials: Initials,
    part_start: usize,
    offsets: Vec<u32>,
    hashes: Vec<KeyHash>,
    first_key: Vec<u8>,
    last_key: Vec<u8>,
}

impl Writer {
    pub fn new(file: Box<dyn Write>, max_part_rows: usize) -> Writer {
        Writer {
            file,
            max_part_rows,
            buffer: Vec::new(),
            written_bytes: 0,
            checksums: Vec::new(),
            finished: Vec::new(),
            deletions: 0,
            initials: Initials::default(),
            part_start: 0,
            offsets: Vec::new(),
            hashes: Vec::new(),
            first_key: Vec::new(),
            last_key: Vec::new(),
        }
    }

    /// Adds a row. A key that is not above all before it can only have come from a damaged run.
    #[inline]
    pub fn push(&mut self, (key, value): Change) -> Result<(), Error> {
        let is_first = self.offsets.is_empty() && self.finished.is_empty();
        if !is_first && *key <= *self.last_key {
            return Err(Error::damaged("a run", "has rows out of order"));
        }
        if self.offsets.is_empty() {
            key.clone_into(&mut self.first_key);
        }
        key.clone_into(&mut self.last_key);
        self.offsets.push(self.part_bytes() as u32);
        self.hashes.push(KeyHash::of(key));
        self.initials.add(key);
        self.deletions += u64::from(value.is_none());
        put_number(&mut self.buffer, key.len() as u64);
        put_number(&mut self.buffer, value.map_or(0, |value| value.len() as u64 + 1));
        self.buffer.extend_from_slice(key);
        self.buffer.extend_from_slice(value.unwrap_or_default());
        if self.offsets.len() >= self.max_part_rows || self.part_bytes() >= 1 << OFFSET_BITS {
            self.finish_part();
        }
        if self.buffer.len() >= BUFFER_BYTES {
            let whole_pages = self.buffer.len() / PAGE_BYTES * PAGE_BYTES;
            self.add_checksums(whole_pages);
            self.file.write_all(&self.buffer[..whole_pages])?;
            self.buffer.drain(..whole_pages);
            self.written_bytes += whole_pages;
        }
        Ok(())
    }

    /// Ends the file, without syncing it, and returns the checksum that stands for it.
    pub fn finish(mut self) -> io::Result<u32> {
        if !self.offsets.is_empty() {
            self.finish_part();
        }
        self.add_checksums(self.buffer.len());
        let mut directory = crc32fast::hash(&self.checksums).to_le_bytes().to_vec();
        directory.extend(self.initials.0);
        put_number(&mut directory, self.deletions);
        directory.extend(self.finished);
        let checksum = crc32fast::hash(&directory);
        let footer = [directory.len() as u32, checksum].map(u32::to_le_bytes);
        for bytes in [&self.checksums, &directory, footer.as_flattened()] {
            self.buffer.extend_from_slice(bytes);
        }
        self.file.write_all(&self.buffer)?;
        self.file.flush()?;
        Ok(checksum)
    }

    fn part_bytes(&self) -> usize {
        self.written_bytes + self.buffer.len() - self.part_start
    }

    fn finish_part(&mut self) {
        for number in [self.part_bytes(), self.offsets.len()] {
            put_number(&mut self.finished, number as u64);
        }
        put_bytes(&mut self.finished, &self.first_key);
        put_bytes(&mut self.finished, &self.last_key);

        let mut slots = vec![0; slots_for(self.offsets.len())];
        for (hash, offset) in self.hashes.iter().zip(&self.offsets) {
            let free = hash.probes(slots.len()).find(|&index| slots[index] == 0);
            slots[free.expect("there are more slots than rows")] = hash.tag() << OFFSET_BITS | offset;
        }
        self.buffer.resize(self.buffer.len().next_multiple_of(4), 0);
        for table in [&self.offsets, &slots] {
            self.buffer.extend(table.iter().flat_map(|word| word.to_le_bytes()));
        }
        self.part_start += self.part_bytes();
        self.offsets.clear();
        self.hashes.clear();
    }

    fn add_checksums(&mut self, buffered_bytes: usize) {
        for page in self.buffer[..buffered_bytes].chunks(PAGE_BYTES) {
            self.checksums.extend(crc32fast::hash(page).to_le_bytes());
        }
    }
}
