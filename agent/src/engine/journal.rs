//! The private journal of a day: a commit is durable once its frame is synced here.
//!
//! A frame is its body's length, a CRC that continues the last frame's, and the body. The file is kept
//! longer than its frames with zeros, so that most syncs have no metadata to write.

use std::io;
use std::path::PathBuf;

use leaflog_format::bytes::{Put, Reader};
use leaflog_format::{Day, Facts, LogBytes, LogCursor, LogId, MachineId, Malformed, OUTLINE_BYTES};
use serde::{Deserialize, Serialize};

use crate::error::{IoContext, Result};
use crate::host::File;
use crate::store::{Setup, Shared};

const HEAD_BYTES: usize = 8;
/// The file grows by as much as it has, within these bounds.
const GROWTH_BYTES: (u64, u64) = (16 << 10, 1 << 20);

/// A place between two frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct JournalCursor {
    pub offset: u64,
    crc: u32,
}

/// One batch, as it goes into its log.
#[derive(Debug, PartialEq)]
pub(super) struct Frame {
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
}

fn crc(previous: u32, body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(previous);
    hasher.update(body);
    hasher.finalize()
}

impl Frame {
    /// Appends the frame to `to`, and moves `at` past it.
    pub fn encode(&self, at: &mut JournalCursor, to: &mut Vec<u8>) {
        let start = to.len();
        to.reserve(self.bytes.records.len() / 4 + self.bytes.data.len() + 256);
        to.put(&[0; HEAD_BYTES]);
        to.put_u32(self.log);
        self.start.write(to);
        self.end.write(to);
        to.put_u64(self.stamp);
        to.put_sized(&self.answer);
        to.push(self.is_original.into());
        if self.is_original {
            to.put_len(self.bytes.outline().len() * OUTLINE_BYTES);
            self.bytes.outline().for_each(|record| to.put(&record));
        } else {
            to.put_sized(&self.bytes.records);
        }
        to.put_sized(&self.bytes.data);
        let (head, body) = to[start..].split_at_mut(HEAD_BYTES);
        *at = JournalCursor { offset: at.offset + (HEAD_BYTES + body.len()) as u64, crc: crc(at.crc, body) };
        head.copy_from_slice([body.len() as u32, at.crc].map(u32::to_be_bytes).as_flattened());
    }

    fn decode(body: &[u8]) -> Result<Self, Malformed> {
        let mut from = Reader(body);
        let (log, start, end) = (from.u32()?, LogCursor::read(&mut from)?, LogCursor::read(&mut from)?);
        let (stamp, answer) = (from.u64()?, from.sized()?.to_vec());
        let (is_original, records, data) = (from.u8()? != 0, from.sized()?, from.sized()?.to_vec());
        let bytes = match is_original {
            true => LogBytes::from_outline(start, records, data)?,
            false => LogBytes { records: records.to_vec(), data },
        };
        from.finish().map(|()| Self { log, start, end, stamp, answer, bytes, is_original })
    }
}

pub(super) struct Journal {
    file: Box<dyn File>,
    path: PathBuf,
    len: u64,
}

impl Journal {
    pub fn path(shared: &Shared, day: Day) -> PathBuf {
        shared.state.join("journal").join(day.to_string())
    }

    /// Starts an empty journal whose name is durable.
    pub fn create(shared: &Shared, day: Day) -> Result<Self> {
        let (fs, dir) = (&shared.host.fs, shared.state.join("journal"));
        fs.create_private_dirs(&dir).at("create", &dir)?;
        let journal = Self::open(shared, day)?;
        journal.file.set_len(0).and_then(|()| journal.file.sync()).at("write", &journal.path)?;
        // An earlier process may have died between making one of these and syncing its name.
        dir.ancestors().take(3).try_for_each(|dir| fs.sync_dir(dir).at("sync", dir))?;
        Ok(Self { len: 0, ..journal })
    }

    pub fn open(shared: &Shared, day: Day) -> Result<Self> {
        let path = Self::path(shared, day);
        Self::of(shared.host.fs.open_write(&path), path)
    }

    /// Opens the journal of a day for reading, if it is still kept.
    pub fn open_kept(shared: &Shared, day: Day) -> Result<Self> {
        let path = Self::path(shared, day);
        Self::of(shared.host.fs.open(&path), path)
    }

    /// Each batch, with its log, in the journals that are kept for one of this machine's ids.
    pub fn batches_of(
        setup: &Setup,
        machine: MachineId,
    ) -> impl Iterator<Item = Result<(LogId, Facts)>> + use<> {
        let shared = Shared::new(setup, machine);
        let days = setup.host.fs.list(&shared.state.join("journal")).unwrap_or_default();
        days.into_iter().filter_map(|name| name.parse().ok()).flat_map(move |day| {
            let (mut journal, mut at) = (Some(Self::open_kept(&shared, day)), JournalCursor::default());
            std::iter::from_fn(move || {
                let next = journal
                    .as_ref()?
                    .as_ref()
                    .map_err(Clone::clone)
                    .and_then(|journal| journal.next(&mut at));
                journal.take_if(|_| next.is_err());
                let batch = |mut frame: Frame| {
                    (LogId::first(machine, day, frame.log), frame.start.decode_batches(&frame.bytes).facts)
                };
                Some(next.transpose()?.map(batch))
            })
        })
    }

    fn of(file: io::Result<Box<dyn File>>, path: PathBuf) -> Result<Self> {
        let (len, file) = file.and_then(|file| Ok((file.stat()?.len, file))).at("open", &path)?;
        Ok(Self { file, path, len })
    }

    /// Makes encoded frames durable at `at`, unless `meanwhile` fails. After an error they may be there or not.
    pub fn append<T>(
        &mut self,
        at: JournalCursor,
        mut frames: Vec<u8>,
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let end = at.offset + frames.len() as u64;
        if end > self.len && (frames.len() as u64) < GROWTH_BYTES.0 {
            frames.resize(frames.len() + self.len.clamp(GROWTH_BYTES.0, GROWTH_BYTES.1) as usize, 0);
        }
        let append = || {
            self.file.write_at(&frames, at.offset).at("write", &self.path)?;
            self.file.begin_sync();
            meanwhile().and_then(|done| self.file.sync().at("write", &self.path).map(|()| done))
        };
        let done = append();
        if done.is_ok() {
            self.len = self.len.max(at.offset + frames.len() as u64);
        } else {
            // The caller is told that the batch failed, so try to keep it from showing after a restart.
            // A full disk may refuse even an overwrite, and yet allow a cut.
            self.len = at.offset;
            let voided =
                self.file.set_len(at.offset).or_else(|_| self.file.write_at(&[0; HEAD_BYTES], at.offset));
            let _ = voided.and_then(|()| self.file.sync());
        }
        done
    }

    /// The length and CRC of the body of the frame at `offset`, if one can be there.
    fn head(&self, offset: u64) -> Result<Option<(usize, u32)>> {
        let head = self.file.read_vec(offset, HEAD_BYTES).at("read", &self.path)?;
        let mut from = Reader(&head);
        let head = from.u32().and_then(|len| Ok((len as usize, from.u32()?))).ok();
        Ok(head.filter(|&(len, _)| len > 0 && offset + (HEAD_BYTES + len) as u64 <= self.len))
    }

    fn body(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        self.file.read_vec(offset + HEAD_BYTES as u64, len).at("read", &self.path)
    }

    /// The frame at `at`, unless the journal ends there. Moves past it.
    pub fn next(&self, at: &mut JournalCursor) -> Result<Option<Frame>> {
        let Some((len, stated)) = self.head(at.offset)? else { return Ok(None) };
        let body = self.body(at.offset, len)?;
        let frame = (crc(at.crc, &body) == stated).then(|| Frame::decode(&body).ok()).flatten();
        Ok(frame
            .inspect(|_| *at = JournalCursor { offset: at.offset + (HEAD_BYTES + len) as u64, crc: stated }))
    }

    /// Makes durable what a process wrote between two places and then died. It is written again first: a sync
    /// that has failed once leaves pages that a second one skips.
    pub fn secure(&self, from: JournalCursor, to: JournalCursor) -> Result<()> {
        let rewrite = |offset: u64| {
            let bytes = self.file.read_vec(offset, GROWTH_BYTES.1.min(to.offset - offset) as usize)?;
            self.file.write_at(&bytes, offset)
        };
        let rewritten = (from.offset..to.offset).step_by(GROWTH_BYTES.1 as usize).try_for_each(rewrite);
        rewritten.and_then(|()| self.file.sync()).at("write", &self.path)
    }

    /// The bytes of a log up to `end`, if the frames from the offset `first_frame` on hold them whole.
    pub fn log(&self, log: &LogId, first_frame: u64, end: LogCursor) -> Result<Option<LogBytes>> {
        let (mut offset, mut bytes, mut records) = (first_frame, LogBytes::default(), 0);
        while records < end.records
            && let Some((len, _)) = self.head(offset)?
        {
            if self.body(offset, 4)? == log.number.to_be_bytes() {
                let Ok(frame) = Frame::decode(&self.body(offset, len)?) else { break };
                bytes.records.extend(frame.bytes.records);
                bytes.data.extend(frame.bytes.data);
                records = frame.end.records;
            }
            offset += (HEAD_BYTES + len) as u64;
        }
        let mut reached = LogCursor::start(log);
        Ok((reached.decode_batches(&bytes).stopped.is_none() && reached == end).then_some(bytes))
    }
}
