//! The private journal of a day: a commit is durable once its frame is synced here.
//!
//! The file is kept longer than its [frames](super::frame) with zeros, so that most syncs have no metadata to write.
//!
//! A power cut may tear the frames of the last sync, none of which was acknowledged. Any other frame that fails its
//! CRC is damage, and a later frame proves that by saying how much had been synced before it.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use leaflog_format::bytes::Reader;
use leaflog_format::{Day, Facts, LogBytes, LogCursor, LogId, MachineId};

use super::answers::Answer;
use super::frame::{Frame, HEAD_BYTES, LEAD_BYTES, Place, Unreadable, VERSION, read_lead};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::host::{File, if_present};
use crate::settings::Setup;
use crate::shared::{JournalCursor, Shared};

/// The file grows by as much as it has, within these bounds.
const LEAST_GROWTH_BYTES: u64 = 16 << 10;
const MOST_GROWTH_BYTES: u64 = 1 << 20;
/// The search for a frame reads so much at a time.
const SEARCH_BYTES: usize = 64 << 10;

/// What a journal holds at some place.
pub(super) enum Next {
    Frame(Frame),
    /// Bytes that were once one or more whole frames.
    Damage,
    End,
}

fn is_damage<T>(read: &Result<T>) -> bool {
    read.as_ref().is_err_and(|error| error.kind() == ErrorKind::Damaged)
}

pub(crate) struct Journal {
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
        let fs = &shared.host.fs;
        let dir = shared.state.join("journal");
        fs.create_private_dirs(&dir).at("create", &dir)?;
        let journal = Self::open(shared, day)?;
        journal.file.set_len(0).and_then(|()| journal.file.sync()).at("write", &journal.path)?;
        fs.sync_dir_and_parents(&dir, 2).at("sync", &dir)?;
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

    /// Whether the journal of a day is still kept.
    pub fn is_kept(shared: &Shared, day: Day) -> Result<bool> {
        let path = Self::path(shared, day);
        Ok(if_present(shared.host.fs.stat(&path)).at("examine", &path)?.is_some())
    }

    pub(super) fn remove(shared: &Shared, day: Day) -> Result<()> {
        let path = Self::path(shared, day);
        if_present(shared.host.fs.remove_file(&path)).map(drop).at("remove", &path)
    }

    /// One of this machine's logs up to `end`, if the journal of its day is still kept and holds it whole.
    pub fn kept_log(shared: &Shared, log: &LogId, end: LogCursor) -> Result<Option<LogBytes>> {
        if !Self::is_kept(shared, log.day)? {
            return Ok(None);
        }
        Self::open_kept(shared, log.day)?.log(log, 0, end)
    }

    /// Each id that has a directory in the state, whether or not `state.json` remembers it.
    pub fn ids(setup: &Setup) -> Result<Vec<MachineId>> {
        let names = setup.host.fs.list(&setup.state).at("list", &setup.state)?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Each batch, with its log, in the journals that are kept for one of this machine's ids.
    pub fn batches_of(
        setup: &Setup,
        machine: MachineId,
    ) -> impl Iterator<Item = Result<(LogId, Facts)>> + use<> {
        let batches = Self::read_kept(setup, machine, move |journal, day, offset, frame| {
            Ok(Some((LogId::first(machine, day, frame.log), journal.facts(offset, frame)?)))
        });
        batches.filter(|read| !is_damage(read))
    }

    /// Each answer in those journals.
    pub fn answers_of(setup: &Setup, machine: MachineId) -> impl Iterator<Item = Result<Answer>> + use<> {
        Self::read_kept(setup, machine, |journal, _, offset, frame| journal.answer(offset, frame))
            .filter(|read| !is_damage(read))
    }

    /// The damage that those two pass over, so that `doctor` can name it.
    pub fn damage_of(setup: &Setup, machine: MachineId) -> impl Iterator<Item = Error> + use<> {
        let checked = Self::read_kept(setup, machine, |journal, _, offset, frame| {
            journal.facts(offset, frame)?;
            journal.answer(offset, frame).map(|_| None::<()>)
        });
        checked.filter(is_damage).filter_map(Result::err)
    }

    /// What `pick` takes from each frame of an id's journals, given its day and its offset. It goes on after damage,
    /// and ends after any other error.
    fn read_kept<T, Pick: Fn(&Self, Day, u64, &Frame) -> Result<Option<T>>>(
        setup: &Setup,
        machine: MachineId,
        pick: Pick,
    ) -> impl Iterator<Item = Result<T>> + use<T, Pick> {
        let shared = Shared::of_private_files(setup, machine);
        let dir = shared.state.join("journal");
        let mut names = if_present(setup.host.fs.list(&dir))
            .at("list", &dir)
            .map(|names| names.unwrap_or_default().into_iter());
        let mut reading: Option<(Day, Self, JournalCursor)> = None;
        let mut next = move || -> Result<Option<T>> {
            loop {
                let Some((day, journal, at)) = &mut reading else {
                    let names = names.as_mut().map_err(|error| error.clone())?;
                    let Some(day) = names.find_map(|name| name.parse().ok()) else { return Ok(None) };
                    reading = Some((day, Self::open_kept(&shared, day)?, JournalCursor::default()));
                    continue;
                };
                let offset = at.offset;
                match journal.next(at, 0)? {
                    Next::Frame(frame) => {
                        if let Some(picked) = pick(journal, *day, offset, &frame)? {
                            return Ok(Some(picked));
                        }
                    }
                    Next::Damage => {
                        return Err(journal.damaged(offset, "the commit there fails its checksum"));
                    }
                    Next::End => reading = None,
                }
            }
        };
        let mut has_failed = false;
        std::iter::from_fn(move || {
            if has_failed {
                return None;
            }
            let read = next();
            has_failed = read.is_err() && !is_damage(&read);
            read.transpose()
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
        if end > self.len && (frames.len() as u64) < LEAST_GROWTH_BYTES {
            frames.resize(frames.len() + self.len.clamp(LEAST_GROWTH_BYTES, MOST_GROWTH_BYTES) as usize, 0);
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

    /// The body of the frame at `at` and the place after it, if it matches its CRC.
    fn checked_body(&self, at: JournalCursor) -> Result<Option<(Vec<u8>, JournalCursor)>> {
        let Some((len, stated)) = self.head(at.offset)? else { return Ok(None) };
        let body = self.body(at.offset, len)?;
        let after = at.after(&body);
        Ok((after.crc == stated).then_some((body, after)))
    }

    /// What is at `at`, which then moves past it. The caller may know that the bytes before `synced` were synced.
    /// It fails for a frame that matches its CRC and is not understood.
    pub(super) fn next(&self, at: &mut JournalCursor, synced: u64) -> Result<Next> {
        if let Some((body, after)) = self.checked_body(*at)? {
            let offset = std::mem::replace(at, after).offset;
            return Frame::decode(&body).map(Next::Frame).map_err(|why| self.unreadable(offset, why));
        }
        let Some(first) = self.frame_after_bad_one(at.offset)? else { return Ok(Next::End) };
        let mut later = first;
        while synced.max(later.synced) <= at.offset {
            let Some(next) = self.find_frame(later.at.offset + 1)? else { return Ok(Next::End) };
            later = next;
        }
        // A reader without the engine's lock may have met the frame while it was being written.
        if self.checked_body(*at)?.is_some() {
            return self.next(at, synced);
        }
        tracing::warn!("{} is damaged from byte {} to {}", self.path.display(), at.offset, first.at.offset);
        *at = first.at;
        Ok(Next::Damage)
    }

    /// The first whole frame after the bad one at `offset`.
    fn frame_after_bad_one(&self, offset: u64) -> Result<Option<Place>> {
        // One of release 1 can be found only through the head of the bad one. It does not say what had been
        // synced, so it is taken to have had a sync of its own.
        if let Some((len, crc)) = self.head(offset)? {
            let at = JournalCursor { offset: offset + (HEAD_BYTES + len) as u64, crc };
            if self.checked_body(at)?.is_some_and(|(body, _)| body.starts_with(&[0])) {
                return Ok(Some(Place { at, synced: at.offset }));
            }
        }
        self.find_frame(offset + 1)
    }

    /// The first whole frame at or after `from` that states its own place.
    fn find_frame(&self, from: u64) -> Result<Option<Place>> {
        for start in (from..self.len).step_by(SEARCH_BYTES) {
            // A body that starts at some place in these bytes has its head at that place after `start`.
            let bodies = self.body(start, SEARCH_BYTES + LEAD_BYTES)?;
            for within in memchr::memchr_iter(VERSION, &bodies) {
                if let Ok((Some(place), _)) = read_lead(&mut Reader(&bodies[within..]))
                    && place.at.offset == start + within as u64
                    && self.checked_body(place.at)?.is_some()
                {
                    return Ok(Some(place));
                }
            }
        }
        Ok(None)
    }

    /// The records of the frame that was read at `offset`.
    pub fn facts(&self, offset: u64, frame: &Frame) -> Result<Facts> {
        let mut reached = frame.start;
        let read = reached.decode_batches(&frame.bytes);
        if read.stopped.is_some() || reached != frame.end {
            return Err(self.damaged(offset, "the records there are not well formed"));
        }
        Ok(read.facts)
    }

    /// Its answer, if its batch had an idempotency key.
    pub fn answer(&self, offset: u64, frame: &Frame) -> Result<Option<Answer>> {
        if frame.answer.is_empty() {
            return Ok(None);
        }
        Answer::decode(&frame.answer).map(Some).map_err(|why| self.damaged(offset, why))
    }

    fn unreadable(&self, offset: u64, why: Unreadable) -> Error {
        match why {
            Unreadable::Malformed(why) => self.damaged(offset, why),
            Unreadable::Version(version) => Error::refused(format_args!(
                "{} has a commit of version {version} at byte {offset}, which needs a newer Leaflog; upgrade it",
                self.path.display()
            )),
        }
    }

    pub fn damaged(&self, offset: u64, why: impl Display) -> Error {
        let path = self.path.display();
        Error::new(ErrorKind::Damaged, format_args!("{path} is damaged at byte {offset} ({why})"))
    }

    /// Makes durable what a process wrote between two places and then died. It is written again first: a sync
    /// that has failed once leaves pages that a second one skips.
    pub fn secure(&self, from: JournalCursor, to: JournalCursor) -> Result<()> {
        let rewrite = |offset: u64| {
            let bytes = self.file.read_vec(offset, MOST_GROWTH_BYTES.min(to.offset - offset) as usize)?;
            self.file.write_at(&bytes, offset)
        };
        let rewritten = (from.offset..to.offset).step_by(MOST_GROWTH_BYTES as usize).try_for_each(rewrite);
        rewritten.and_then(|()| self.file.sync()).at("write", &self.path)
    }

    /// The length of the body at `offset` and its log's number, if it looks like a frame. No CRC is checked.
    fn peek(&self, offset: u64) -> Result<Option<(usize, u32)>> {
        let Some((len, _)) = self.head(offset)? else { return Ok(None) };
        Ok(match read_lead(&mut Reader(&self.body(offset, LEAD_BYTES)?)) {
            Ok((place, log)) if place.is_none_or(|place| place.at.offset == offset) => Some((len, log)),
            _ => None,
        })
    }

    /// The bytes of a log up to `end`, if the frames from the offset `first_frame` on hold them whole.
    /// Damage to the frames of other logs does not matter.
    pub fn log(&self, log: &LogId, first_frame: u64, end: LogCursor) -> Result<Option<LogBytes>> {
        let mut bytes = LogBytes::default();
        let mut records = 0;
        let mut offset = first_frame;
        let mut last_frame = first_frame;
        while records < end.records {
            let Some((len, number)) = self.peek(offset)? else {
                // What is wrong may be the length that led here.
                let Some(found) = self.find_frame(last_frame + 1)? else { break };
                offset = found.at.offset;
                last_frame = offset;
                continue;
            };
            if number == log.number {
                let Ok(frame) = Frame::decode(&self.body(offset, len)?) else { break };
                bytes.records.extend(frame.bytes.records);
                bytes.data.extend(frame.bytes.data);
                records = frame.end.records;
            }
            last_frame = offset;
            offset += (HEAD_BYTES + len) as u64;
        }
        let mut reached = LogCursor::start(log);
        Ok((reached.decode_batches(&bytes).stopped.is_none() && reached == end).then_some(bytes))
    }
}
