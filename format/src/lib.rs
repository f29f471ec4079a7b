//! The bytes of a Leaflog folder, to values and back. There are no files, clocks or policy here.
//!
//! Every decoder takes bytes that may be cut short or garbled, and answers with a [`Malformed`], never
//! a panic. `docs/format.md` is the specification. This crate serves `leaflog` and is not a stable API.

mod bundle;
pub mod bytes;
pub mod encryption;
mod entry;
mod facts;
mod head;
mod ids;
pub mod index;
mod log;
pub mod names;
pub mod objects;
pub mod packlog;
pub mod parts;
mod path;
mod record;

pub use bundle::{BundleWriter, Member, Members};
pub use bytes::Malformed;
pub use entry::{Creator, EntryName};
pub use facts::{Fact, Facts};
pub use head::{
    FIRST_FORMAT, FORMAT, Head, MAX_JSON_BYTES, MachineFile, Position, decode_checked, encode_checked,
};
pub use ids::{BlobRef, Day, FileRef, Hash, MachineId, Sha256, Time, Version};
pub use log::{
    BLOCK_HEAD_BYTES, BlockPlace, LogBytes, LogCursor, LogPart, LogRead, MAX_DATA_BYTES, MAX_LOG_RECORDS,
    OUTLINE_BYTES, block_len, continue_crc, decode_block,
};
pub use names::{LogId, MAX_LOG_NUMBER, Period};
pub use path::{Address, Addresses, MAX_DEPTH, MAX_PATH_BYTES, NodePath, PathRef};
pub use record::{Kind, MAX_INLINE_BYTES, MAX_PAYLOAD_BYTES, Payload, RECORD_BYTES, Record};
