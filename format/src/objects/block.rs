//! An object as it is stored: blocks that are each raw or compressed on their own.

use std::cell::RefCell;

use zstd::bulk::{Compressor, Decompressor};

use super::MAX_OBJECT_BYTES;
use crate::Sha256;
use crate::bytes::{Malformed, Put, Reader, ensure};

/// On chunks of the usual length, level 3 saves 2% of the bytes and takes a third longer.
const LEVEL: i32 = 2;

thread_local! {
    // Setting up a context costs more than compressing a small object.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(LEVEL).expect("zstd has this level"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// How a block's bytes are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// As one zstd frame.
    Zstd = 0,
    /// As they are.
    Raw = 1,
}

impl Encoding {
    pub(super) fn read(from: &mut Reader) -> Result<Self, Malformed> {
        match from.u8()? {
            0 => Ok(Self::Zstd),
            1 => Ok(Self::Raw),
            _ => Err(Malformed::Invalid("a block's encoding is unknown")),
        }
    }
}

/// A stretch of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// How `stored` is to be read.
    pub encoding: Encoding,
    /// Its length once decoded.
    pub raw_len: usize,
    /// The digest of the decoded bytes.
    pub digest: Sha256,
    /// What the file holds.
    pub stored: Vec<u8>,
}

impl Block {
    fn encode(raw: &[u8], digest: Sha256) -> Self {
        let (encoding, stored) = match COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(raw)) {
            Ok(frame) if frame.len() < raw.len() => (Encoding::Zstd, frame),
            _ => (Encoding::Raw, raw.to_vec()),
        };
        Self { encoding, raw_len: raw.len(), digest, stored }
    }

    /// Its bytes, if they match its digest.
    pub fn decode(&self) -> Result<Vec<u8>, Malformed> {
        ensure(self.raw_len <= MAX_OBJECT_BYTES, "a block is too long")?;
        let raw = match self.encoding {
            Encoding::Raw => self.stored.clone(),
            Encoding::Zstd => DECOMPRESSOR
                .with_borrow_mut(|zstd| zstd.decompress(&self.stored, self.raw_len))
                .map_err(|_| Malformed::Invalid("a block does not decompress"))?,
        };
        ensure(raw.len() == self.raw_len, "a block has the wrong length")?;
        ensure(Sha256::of(&raw) == self.digest, "a block does not match its digest")?;
        Ok(raw)
    }
}

/// An object's blocks, not yet checked if they were read from a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded {
    /// The object's name.
    pub digest: Sha256,
    /// Its blocks, in order.
    pub blocks: Vec<Block>,
}

impl Encoded {
    /// The bytes before each block of a loose file.
    const LOOSE_HEADER_BYTES: usize = 9;
    /// No loose file is longer.
    pub const MAX_LOOSE_BYTES: u64 = (MAX_OBJECT_BYTES + Self::LOOSE_HEADER_BYTES) as u64;

    /// Cuts `raw`, whose digest the caller has, into blocks, and compresses those that shrink.
    pub fn new(raw: &[u8], digest: Sha256, block_bytes: u32) -> Self {
        assert!((1..=MAX_OBJECT_BYTES).contains(&raw.len()), "an object has 1 byte to 1 MiB");
        let blocks = raw.chunks(block_bytes as usize).map(|block| {
            Block::encode(block, if block.len() == raw.len() { digest } else { Sha256::of(block) })
        });
        Self { digest, blocks: blocks.collect() }
    }

    /// The object's length.
    pub fn raw_len(&self) -> usize {
        self.blocks.iter().map(|block| block.raw_len).sum()
    }

    /// The object's bytes, if they match its name.
    pub fn decode(&self) -> Result<Vec<u8>, Malformed> {
        ensure(self.raw_len() <= MAX_OBJECT_BYTES, "an object is too long")?;
        match &self.blocks[..] {
            [only] if only.digest == self.digest => only.decode(),
            blocks => {
                let raw = blocks.iter().map(Block::decode).collect::<Result<Vec<_>, _>>()?.concat();
                ensure(Sha256::of(&raw) == self.digest, "an object does not match its digest").map(|()| raw)
            }
        }
    }

    /// The same object in blocks of another size. Nothing is compressed again if its blocks fit already.
    pub fn with_block_bytes(self, block_bytes: u32) -> Result<Self, Malformed> {
        let fits = self.blocks.split_last().is_some_and(|(last, full)| {
            let size = block_bytes as usize;
            last.raw_len <= size && full.iter().all(|block| block.raw_len == size)
        });
        if fits { Ok(self) } else { Ok(Self::new(&self.decode()?, self.digest, block_bytes)) }
    }

    /// A loose file, which holds the object as one block.
    pub fn into_loose(self) -> Result<Vec<u8>, Malformed> {
        let whole = self.with_block_bytes(MAX_OBJECT_BYTES as u32)?;
        let block = &whole.blocks[0];
        let mut file = vec![block.encoding as u8];
        file.put_len(block.raw_len);
        file.put_sized(&block.stored);
        Ok(file)
    }

    /// Reads the loose file of this name.
    pub fn from_loose(digest: Sha256, file: &[u8]) -> Result<Self, Malformed> {
        let mut from = Reader(file);
        let (encoding, raw_len) = (Encoding::read(&mut from)?, from.u32()? as usize);
        ensure((1..=MAX_OBJECT_BYTES).contains(&raw_len), "an object's length is out of range")?;
        let stored = from.sized()?.to_vec();
        from.finish()?;
        Ok(Self { digest, blocks: vec![Block { encoding, raw_len, digest, stored }] })
    }
}
