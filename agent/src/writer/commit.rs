//! Makes batches durable in the journal, and then appends them to their logs in the folder.

use leaflog_format::{BlobRef, Day, Facts, Kind, LogCursor, LogId, MachineId, Time};

use super::Writer;
use super::answers::Answer;
use super::frame::Frame;
use super::journal::Journal;
use super::open_logs::choose_log;
use super::state::{OpenDay, State, Turn, next_day};
use crate::cached::large::large_values;
use crate::error::{Error, Result};
use crate::shared::JournalCursor;
use crate::tree::Author;

/// The frames of batches that are to share one sync.
pub(crate) struct Frames {
    me: MachineId,
    format: u32,
    full_log_bytes: u64,
    now: Time,
    /// The day that takes them, as it will be once they are durable.
    open: OpenDay,
    /// The highest stamp in the name of any entry so far.
    pub stamp: u64,
    frames: Vec<Frame>,
    encoded: Vec<u8>,
    /// Their large values, which so far have only private copies.
    large_values: Vec<BlobRef>,
}

/// The log that is to take a batch.
#[derive(Clone, Copy)]
pub(crate) struct ChosenLog {
    pub id: LogId,
    turn_began: Time,
}

/// A batch that is encoded to follow the frames so far. It counts once it is [pushed](Frames::push).
pub(crate) struct NextFrame {
    frame: Frame,
    large_values: Vec<BlobRef>,
    turn_began: Time,
}

/// Where a durable batch lies, in its log and in the journal.
pub(crate) struct LoggedBatch {
    pub log: LogId,
    pub start: LogCursor,
    pub end: LogCursor,
    /// A place in the journal up to which this batch and all before it lie.
    pub journal: JournalCursor,
}

impl Frames {
    /// Who writes the next batch, and when.
    pub fn author(&self) -> Author {
        Author {
            machine: self.me,
            day: self.open.day,
            now: self.now,
            stamp: self.stamp,
            format: self.format,
            has_own_records: false,
        }
    }

    /// Moves the time on by the least step, so that the next batch of the group has a version of its own.
    pub fn tick(&mut self) {
        self.now.0 += 1;
    }

    pub fn choose_log(&self, facts: &Facts) -> Result<ChosenLog> {
        let (number, turn_began) = choose_log(&self.open.logs, facts, self.full_log_bytes, self.now)?;
        Ok(ChosenLog { id: LogId::first(self.me, self.open.day, number), turn_began })
    }

    /// Encodes the batch of a request, with its answer if it has an idempotency key.
    pub fn frame_of_request(&self, log: ChosenLog, facts: &Facts, answer: Option<&Answer>) -> NextFrame {
        let mut next = self.frame_of_copies(log, facts);
        next.frame.answer = answer.map(Answer::encode).unwrap_or_default();
        next.frame.is_original = true;
        next
    }

    /// Encodes a batch of records that already had their versions.
    pub fn frame_of_copies(&self, log: ChosenLog, facts: &Facts) -> NextFrame {
        let place = log.id.number as usize - 1;
        let start = self.open.logs.get(place).map_or_else(|| LogCursor::start(&log.id), |log| log.end);
        let mut end = start;
        let bytes = end.encode_batch(facts);
        let has_large_values = facts.has_kind(Kind::Large);
        let frame = Frame {
            log: log.id.number,
            start,
            end,
            stamp: self.stamp,
            answer: Vec::new(),
            bytes,
            is_original: false,
            has_large_values,
        };
        let large_values = if has_large_values { large_values(facts).collect() } else { Vec::new() };
        NextFrame { frame, large_values, turn_began: log.turn_began }
    }

    pub fn push(&mut self, next: NextFrame) {
        let NextFrame { frame, large_values, turn_began } = next;
        self.large_values.extend(large_values);
        self.open.count(&frame, self.open.journal.offset, self.now);
        self.open.logs[frame.log as usize - 1].turn = Turn { began: turn_began, last_write: self.now };
        frame.encode(&mut self.open.journal, &mut self.encoded);
        self.frames.push(frame);
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }
}

impl Writer {
    /// Begins a group of commits. It fails if this machine has to take a new id first.
    pub fn begin_frames(&self) -> Result<Frames> {
        self.must_not_be_guest()?;
        self.must_keep_its_id()?;
        let now = self.now();
        let State { open, next, sealed, .. } = &self.state;
        let taking_commits = next.as_ref().or(open.as_ref().filter(|_| !self.is_sealing()));
        let open = match taking_commits {
            Some(open) => open.clone(),
            None => {
                let last = open.as_ref().map(|open| open.day).or(sealed.sealed);
                let day = next_day(last, now)
                    .ok_or_else(|| Error::refused("no day is left after the year 9999"))?;
                OpenDay::new(day, now.day())
            }
        };
        Ok(Frames {
            me: self.me(),
            format: self.format(),
            full_log_bytes: self.setup.settings.log_bytes,
            now,
            open,
            stamp: self.state.stamp,
            frames: Vec::new(),
            encoded: Vec::new(),
            large_values: Vec::new(),
        })
    }

    /// Syncs the frames to the journal, together with the `answers` in them, and then appends them to the folder.
    /// `meanwhile` runs while the disk works. If it fails, so does the commit.
    pub fn commit<T>(
        &mut self,
        group: Frames,
        answers: Vec<Answer>,
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<(Vec<LoggedBatch>, T)> {
        let Frames { mut open, stamp, frames, encoded, large_values, now, .. } = group;
        self.secure_state()?;
        let day = open.day;
        if self.state.place_of(day).is_none() {
            self.open_day(day, open.begun)?;
        }
        let before = self.state.place_of(day).as_ref().expect("the day has been opened");
        // Saving the state may have found that a log's bytes are not durable.
        for (log, earlier) in open.logs.iter_mut().zip(&before.logs) {
            log.fingerprint = earlier.fingerprint;
        }
        let journal_end = before.journal;
        let done_meanwhile = self.journal(day)?.append(journal_end, encoded, meanwhile)?;

        let logged = frames.iter().map(|frame| self.logged(day, frame, open.journal)).collect();
        self.answers.remember(answers);
        *self.state.place_of(day) = Some(open);
        self.state.stamp = stamp;
        self.state.latest_commit = self.state.latest_commit.max(now);
        self.has_unsaved_changes = true;
        if self.state.next.is_none() {
            self.append_to_folder(frames, &large_values);
        }
        Ok((logged, done_meanwhile))
    }

    /// The latest that the clock has read at a commit. It is later than now if the clock has been set back.
    pub fn latest_commit(&self) -> Time {
        self.state.latest_commit
    }

    pub(super) fn logged(&self, day: Day, frame: &Frame, journal: JournalCursor) -> LoggedBatch {
        LoggedBatch {
            log: LogId::first(self.me(), day, frame.log),
            start: frame.start,
            end: frame.end,
            journal,
        }
    }

    /// The state names the day before its journal has a frame, so that recovery knows where to look.
    fn open_day(&mut self, day: Day, begun: Day) -> Result<()> {
        let journal = Journal::create(&self.shared, day)?;
        self.save_state(|state| {
            *state.place_of(day) = Some(OpenDay::new(day, begun));
            state.last_write = state.sealed.clone();
        })?;
        self.journal = Some((day, journal));
        Ok(())
    }

    /// The journal of a day that is not sealed. It stays open for the next call.
    pub(super) fn journal(&mut self, day: Day) -> Result<&mut Journal> {
        let journal = match self.journal.take() {
            Some((held, journal)) if held == day => journal,
            _ => Journal::open(&self.shared, day)?,
        };
        Ok(&mut self.journal.insert((day, journal)).1)
    }
}
