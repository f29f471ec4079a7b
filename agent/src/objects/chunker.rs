//! Cutting one blob into chunks, and listing them in manifests. Both cuts depend on content alone, so an
//! edit changes only the objects around it.

use std::io::{self, Read};

use fastcdc::v2020::FastCDC;
use leaflog_format::objects::{Manifest, Part};
use leaflog_format::{BlobRef, Sha256};
use sha2::Digest;

use super::jobs::{DEPTH, Jobs};
use crate::error::Result;
use crate::settings::ObjectSizes;

/// Takes each object that a blob is made of.
pub(super) type Emit<'a> = &'a mut dyn FnMut(Sha256, Vec<u8>) -> Result<()>;

pub(super) struct Chunker {
    sizes: ObjectSizes,
    /// Bytes that have not been cut yet.
    buffer: Vec<u8>,
    hashing: Jobs<(Sha256, Vec<u8>)>,
    blob_hasher: sha2::Sha256,
    size: u64,
    /// The unfinished manifest of each level.
    levels: Vec<Vec<Part>>,
}

impl Chunker {
    pub fn new(sizes: ObjectSizes) -> Self {
        Self {
            sizes,
            buffer: Vec::new(),
            hashing: Jobs::new(),
            blob_hasher: sha2::Sha256::new(),
            size: 0,
            levels: Vec::new(),
        }
    }

    fn longest_chunk(&self) -> u32 {
        self.sizes.chunk_bytes * 4
    }

    /// Takes bytes until the buffer is full, and says whether it is. If so, [`cut`](Self::cut) is due.
    pub fn fill(&mut self, from: &mut dyn Read) -> io::Result<bool> {
        let room = self.longest_chunk() as usize * 4 - self.buffer.len();
        Ok(from.take(room as u64).read_to_end(&mut self.buffer)? == room)
    }

    /// Makes chunks of the buffer, but for the end of it, where the next cut depends on what follows.
    pub fn cut(&mut self, emit: Emit) -> Result<()> {
        self.cut_leaving(self.longest_chunk() as usize, emit)
    }

    fn cut_leaving(&mut self, most_left: usize, emit: Emit) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let usual = self.sizes.chunk_bytes;
        let mut done = 0;
        for found in FastCDC::new(&buffer, usual / 4, usual, self.longest_chunk()) {
            let chunk = buffer[done..done + found.length].to_vec();
            self.blob_hasher.update(&chunk);
            self.size += chunk.len() as u64;
            self.hashing.push(chunk.len(), move || (Sha256::of(&chunk), chunk));
            self.list_hashed(DEPTH / 2, emit)?;
            done += found.length;
            if buffer.len() - done <= most_left {
                break;
            }
        }
        buffer.drain(..done);
        self.buffer = buffer;
        Ok(())
    }

    /// Emits and lists the chunks that are being hashed, oldest first, until only `keep` are left.
    fn list_hashed(&mut self, keep: usize, emit: Emit) -> Result<()> {
        while let Some((digest, chunk)) = self.hashing.pop_beyond(keep) {
            let part = Part { digest, len: chunk.len() as u64 };
            emit(digest, chunk)?;
            self.list(0, part, emit)?;
        }
        Ok(())
    }

    /// Adds a part to the unfinished manifest of `level`. The part's digest decides whether the manifest ends there.
    fn list(&mut self, level: usize, part: Part, emit: Emit) -> Result<()> {
        if level == self.levels.len() {
            self.levels.push(Vec::new());
        }
        let parts = &mut self.levels[level];
        let usual = self.sizes.manifest_parts;
        parts.push(part);
        let is_boundary =
            usize::from(u16::from_be_bytes([part.digest.0[30], part.digest.0[31]])) % usual == 0;
        if (is_boundary && parts.len() >= usual / 4) || parts.len() >= usual * 4 {
            self.close_manifest(level, emit)?;
        }
        Ok(())
    }

    fn close_manifest(&mut self, level: usize, emit: Emit) -> Result<()> {
        let manifest = Manifest { level: level as u8, parts: std::mem::take(&mut self.levels[level]) };
        let bytes = manifest.encode();
        let part = Part { digest: Sha256::of(&bytes), len: manifest.parts.iter().map(|part| part.len).sum() };
        emit(part.digest, bytes)?;
        self.list(level + 1, part, emit)
    }

    /// Ends the blob, and is ready for another. A blob of one chunk needs no manifest, and an empty one no
    /// object at all.
    pub fn end(&mut self, emit: Emit) -> Result<BlobRef> {
        self.cut_leaving(0, emit)?;
        self.list_hashed(0, emit)?;
        let sha256 = Sha256(self.blob_hasher.finalize_reset().into());
        let mut level = 0;
        let manifest = loop {
            match self.levels.get(level).map(Vec::as_slice) {
                None => break sha256,
                Some([root]) if level + 1 == self.levels.len() => break root.digest,
                Some([]) => {}
                Some(_) => self.close_manifest(level, emit)?,
            }
            level += 1;
        };
        self.levels.clear();
        Ok(BlobRef { size: std::mem::take(&mut self.size), sha256, manifest })
    }
}
