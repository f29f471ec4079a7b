//! The list of a blob's chunks. A long list is a tree of manifests, so that none is large and an edit
//! changes few.

use crate::Sha256;
use crate::bytes::{Malformed, Put, Reader, ensure};

const MAGIC: [u8; 4] = *b"LLM1";

/// An object, and how many of the blob's bytes it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// The object's name.
    pub digest: Sha256,
    /// A chunk's length, or the sum of the lengths beneath a manifest.
    pub len: u64,
}

/// Consecutive parts of a blob.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// At 0 the parts are chunks; otherwise they are manifests of the level below.
    pub level: u8,
    /// In the blob's order.
    pub parts: Vec<Part>,
}

impl Manifest {
    /// No manifest has a higher level.
    pub const MAX_LEVEL: u8 = 15;

    /// The object's bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut to = MAGIC.to_vec();
        to.push(self.level);
        to.put_list(&self.parts, |to, part| {
            to.put(&part.digest.0);
            to.put_u64(part.len);
        });
        to
    }

    /// Reads a manifest that should stand for `len` bytes.
    pub fn decode(bytes: &[u8], len: u64) -> Result<Self, Malformed> {
        let mut from = Reader(bytes);
        ensure(from.array()? == MAGIC, "not a manifest")?;
        let level = from.u8()?;
        ensure(level <= Self::MAX_LEVEL, "a manifest's level is too high")?;
        let parts = from.list(|from| Ok(Part { digest: Sha256(from.array()?), len: from.u64()? }))?;
        from.finish()?;
        let sum = parts.iter().try_fold(0u64, |sum, part| sum.checked_add(part.len).filter(|_| part.len > 0));
        ensure(sum == Some(len), "a manifest's parts do not add up to its length")?;
        Ok(Self { level, parts })
    }
}
