//! The object store's files: blocks, manifests, packs and generations.
//!
//! `docs/format-objects.md` is the specification.

mod block;
mod generation;
mod manifest;
pub mod names;
mod table;
#[cfg(test)]
mod tests;

pub use block::{Block, Encoded, Encoding};
pub use generation::{Current, Meta, PackInfo};
pub use manifest::{Manifest, Part};
pub use table::{BlockRecord, Footer, ObjectRecord, TableRules};

/// No object is longer. It bounds what reading one may allocate.
pub const MAX_OBJECT_BYTES: usize = 1 << 20;

/// No pack or generation has a smaller block size. It bounds the number of blocks in an object.
pub const MIN_BLOCK_BYTES: u32 = 256;
