//! The files of a git pack log, and the values that describe them. `docs/format-git.md` is the specification.

mod ids;
mod record;
mod run;
mod values;

pub use ids::{LogId, ObjectFormat, ObjectId, PackId, Place, parse_file_name, repository_dir, repository_id};
pub use record::{Content, RECORD_HEAD_MAX_BYTES, RecordHead, pack_header, parse_pack_header};
pub use run::{Entry, Kind, Run, RunBuilder};
pub use values::{Bookmark, Move, PackInfo, RefRecord, Start, Tip};

/// The length of git's pack header, which is where a log's first pack starts.
pub const HEADER_BYTES: u64 = 12;
/// What every log starts with: git's header for a pack of no objects.
pub const LOG_HEADER: [u8; HEADER_BYTES as usize] = pack_header(0);
/// What every index file starts with.
pub const INDEX_HEADER: [u8; HEADER_BYTES as usize] = *b"LEAFRUNS\0\0\0\x01";
