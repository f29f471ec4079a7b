//! One batch as the journal holds it: bytes to a [`Frame`] and back.
//!
//! | Bytes | What |
//! |---|---|
//! | 4 | The length of the body, which is all after the CRC |
//! | 4 | The CRC-32 of the body, continued from that of the frame before |
//! | 1 | [`VERSION`] |
//! | 8 | The frame's own offset in the journal |
//! | 4 | The CRC of the frame before |
//! | 8 | How much of the journal had been synced when the frame was written |
//! | | The fields of [`Frame`] |
//!
//! The offset and the earlier CRC let a frame be found and checked when those before it are damaged.
//!
//! Release 1 wrote the fields straight after the CRC. They start with a log's number, whose first byte is always
//! zero, so its frames read as version 0, and a journal may hold both kinds.

use leaflog_format::bytes::{Put, Reader, ensure};
use leaflog_format::{LogBytes, LogCursor, MAX_LOG_NUMBER, Malformed, OUTLINE_BYTES, continue_crc};

use crate::shared::JournalCursor;

pub(super) const VERSION: u8 = 1;
/// The length and the CRC.
pub(super) const HEAD_BYTES: usize = 8;
/// The start of a body that holds its [`Place`] and its log's number.
pub(super) const LEAD_BYTES: usize = 25;

const IS_ORIGINAL: u8 = 1;
const HAS_LARGE_VALUES: u8 = 2;

impl JournalCursor {
    /// The place after a frame that starts here.
    pub(super) fn after(self, body: &[u8]) -> Self {
        Self { offset: self.offset + (HEAD_BYTES + body.len()) as u64, crc: continue_crc(self.crc, body) }
    }
}

/// Where a frame says that it was written.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub at: JournalCursor,
    /// Frames that share a sync have the same: the offset of the first of them.
    pub synced: u64,
}

/// Why the body of a frame cannot be used.
pub(crate) enum Unreadable {
    Version(u8),
    Malformed(Malformed),
}

impl From<Malformed> for Unreadable {
    fn from(why: Malformed) -> Self {
        Self::Malformed(why)
    }
}

/// Reads a body up to and with its log's number. A frame of release 1 has no place.
pub(super) fn read_lead(from: &mut Reader) -> Result<(Option<Place>, u32), Unreadable> {
    let place = match *from.0.first().ok_or(Malformed::Short)? {
        0 => None,
        VERSION => {
            from.u8()?;
            let at = JournalCursor { offset: from.u64()?, crc: from.u32()? };
            Some(Place { at, synced: from.u64()? })
        }
        other => return Err(Unreadable::Version(other)),
    };
    let log = from.u32()?;
    ensure((1..=MAX_LOG_NUMBER).contains(&log), "no log has that number")?;
    Ok((place, log))
}

/// One batch, as it goes into its log.
#[derive(Debug, PartialEq)]
pub(crate) struct Frame {
    pub log: u32,
    pub start: LogCursor,
    pub end: LogCursor,
    /// The highest stamp of any entry so far.
    pub stamp: u64,
    /// What is remembered under the batch's idempotency key; empty if it has none.
    pub answer: Vec<u8>,
    pub bytes: LogBytes,
    /// Whether its records were made here and not copied, so that their outline is enough to keep.
    pub is_original: bool,
    /// Whether a record names a large value. Release 1 did not say.
    pub has_large_values: bool,
}

impl Frame {
    /// Appends the frame to `unsynced`, the bytes that will share its sync, and moves `at` past it.
    pub fn encode(&self, at: &mut JournalCursor, unsynced: &mut Vec<u8>) {
        let to = unsynced;
        let start = to.len();
        to.reserve(self.bytes.records.len() / 4 + self.bytes.data.len() + 256);
        to.put(&[0; HEAD_BYTES]);
        to.push(VERSION);
        to.put_u64(at.offset);
        to.put_u32(at.crc);
        to.put_u64(at.offset - start as u64);
        to.put_u32(self.log);
        self.start.write(to);
        self.end.write(to);
        to.put_u64(self.stamp);
        to.put_sized(&self.answer);
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        to.push(flag(self.is_original, IS_ORIGINAL) | flag(self.has_large_values, HAS_LARGE_VALUES));
        if self.is_original {
            to.put_len(self.bytes.outline().len() * OUTLINE_BYTES);
            self.bytes.outline().for_each(|record| to.put(&record));
        } else {
            to.put_sized(&self.bytes.records);
        }
        to.put_sized(&self.bytes.data);
        let (head, body) = to[start..].split_at_mut(HEAD_BYTES);
        *at = at.after(body);
        head.copy_from_slice([body.len() as u32, at.crc].map(u32::to_be_bytes).as_flattened());
    }

    pub fn decode(body: &[u8]) -> Result<Self, Unreadable> {
        let mut from = Reader(body);
        let (_, log) = read_lead(&mut from)?;
        let start = LogCursor::read(&mut from)?;
        let end = LogCursor::read(&mut from)?;
        let stamp = from.u64()?;
        let answer = from.sized()?.to_vec();
        let flags = from.u8()?;
        ensure(flags & !(IS_ORIGINAL | HAS_LARGE_VALUES) == 0, "it has an unknown flag")?;
        let is_original = flags & IS_ORIGINAL != 0;
        let has_large_values = flags & HAS_LARGE_VALUES != 0;
        let records = from.sized()?;
        let data = from.sized()?.to_vec();
        from.finish()?;
        let bytes = if is_original {
            LogBytes::from_outline(start, records, data)?
        } else {
            LogBytes { records: records.to_vec(), data }
        };
        Ok(Self { log, start, end, stamp, answer, bytes, is_original, has_large_values })
    }
}
