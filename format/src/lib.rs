//! The bytes of a Leaflog folder, to values and back. There are no files, clocks or policy here.
//!
//! Every decoder takes bytes that may be cut short or garbled, and answers with a [`Malformed`], never
//! a panic. `docs/format.md` is the specification. This crate serves `leaflog` and is not a stable API.

pub mod bytes;
mod ids;
pub mod objects;
pub mod packlog;

pub use bytes::Malformed;
pub use ids::{BlobRef, Day, FileRef, Hash, MachineId, Sha256, Time, Version};
