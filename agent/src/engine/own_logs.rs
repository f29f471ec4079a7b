//! The open day's logs in the folder: which one a batch goes to, appending, and putting them right.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use leaflog_format::{
    BlobRef, Day, Facts, Kind, LogBytes, LogCursor, LogId, MAX_LOG_NUMBER, Period, RECORD_BYTES, Time,
};

use super::Engine;
use super::ancestor::Sign;
use super::journal::{Frame, Journal};
use super::progress::log_bytes;
use super::state::OpenLog;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::host::{File, Stat, if_present};
use crate::objects::Staged;
use crate::problem::{Problem, Reason};
use crate::reading::LOG_PARTS;
use crate::store::Shared;

/// The length of its two files at which a log is full, unless the settings say less.
pub(crate) const FULL_LOG_BYTES: u64 = 1 << 20;
/// Sync tools skip a file that keeps changing. So a log is written for this long,
const TURN: Duration = Duration::from_secs(3);
/// and then left alone for this long. Syncthing looks every 10 s for files that have been still for 5.
pub(super) const REST: Duration = Duration::from_secs(16);

/// Appends this close together are a burst, in which only a log's inodes and lengths are checked. It then has no
/// print, so the next look at this machine's files reads all of it.
const BURST: Duration = Duration::from_millis(2);

/// The print of a log that has no files.
const NO_FILES: u64 = 0;

#[derive(Default)]
pub(super) struct Appending {
    /// The log that was last appended to.
    files: Option<OpenFiles>,
    unsynced: BTreeSet<u32>,
    /// The large values that were last written. They must not be collected while the published state lacks
    /// their records.
    stored: Vec<Staged>,
}

struct OpenFiles {
    log: LogId,
    /// In the order of [`LOG_PARTS`], each with its path and inode.
    parts: Vec<(Box<dyn File>, PathBuf, u64)>,
    /// Until when, by the host's elapsed time, a further append is part of a burst.
    burst_until: Duration,
}

impl Appending {
    pub fn hold(&mut self, stored: Vec<Staged>) {
        self.stored = stored;
    }

    pub fn hold_too(&mut self, stored: Staged) {
        self.stored.push(stored);
    }
}

/// The number of the log for a batch, which may be a new one, and when that log's turn began.
///
/// A reader stops in a log at a large value that has not come. So batches with one have logs of their own, and
/// the other writes do not wait behind them.
pub(super) fn choose_log(logs: &[OpenLog], facts: &Facts, full: u64, now: Time) -> Result<(u32, Time)> {
    let is_large = (facts.len() * RECORD_BYTES + facts.payload_bytes()) as u64 >= full;
    let has_large_values = facts.has_kind(Kind::Large);
    let suits = |log: &OpenLog| log.has_large_values == has_large_values && log_bytes(&log.end) < full;
    let with_room = || (1..).zip(logs).filter(|(_, log)| !is_large && suits(log));
    let in_turn = with_room().find(|(_, log)| log.turn.0 <= now && now.since(log.turn.0) < TURN);
    let rested = || with_room().find(|(_, log)| now < log.turn.1 || now.since(log.turn.1) >= REST);
    let fresh = (logs.len() as u32 + 1, now);
    let chosen = in_turn
        .map(|(number, log)| (number, log.turn.0))
        .or_else(|| rested().map(|(number, _)| (number, now)));
    Some(chosen.unwrap_or(fresh)).filter(|(number, _)| *number <= MAX_LOG_NUMBER).ok_or_else(|| {
        Error::new(
            ErrorKind::TooLarge,
            format_args!("a day may have {MAX_LOG_NUMBER} logs; run `agent seal` to start the next"),
        )
    })
}

fn print(stats: impl IntoIterator<Item = Option<Stat>>) -> u64 {
    stats
        .into_iter()
        .fold(NO_FILES, |print, stat| print.rotate_left(1) ^ stat.map_or(NO_FILES, |stat| stat.print()))
}

impl Engine {
    fn open_log(&mut self, number: u32) -> (LogId, &mut OpenLog) {
        let (me, open) = (self.me(), self.state.open.as_mut().expect("a day is open"));
        (LogId::first(me, open.day, number), &mut open.logs[number as usize - 1])
    }

    /// Makes the directory of a day that may soon be written to. Syncthing counts every change in a new directory
    /// as a change of that directory, so under steady writing it would send none of it for a minute.
    pub(super) fn prepare_day(&self, day: Day) {
        // Only speed depends on it.
        let _ = self.shared.folder.create_dir(&Period::Day(day).dir(self.me()));
    }

    /// How a log's files look now, by their names and not through an old descriptor.
    fn log_print(&self, log: &LogId) -> u64 {
        // A file that cannot be looked at has another print, so it is examined before it is built on.
        print(LOG_PARTS.map(|part| self.shared.folder.stat(&log.file(part)).ok()))
    }

    /// Appends durable frames, after writing the `large` values that they name. A failure only delays them.
    pub(super) fn append_to_folder(&mut self, mut frames: Vec<Frame>, large: &[BlobRef]) {
        frames.sort_by_key(|frame| frame.log);
        frames.dedup_by(|later, earlier| {
            if later.log == earlier.log {
                earlier.bytes.records.append(&mut later.bytes.records);
                earlier.bytes.data.append(&mut later.bytes.data);
            }
            later.log == earlier.log
        });
        let was_queued = self.queued.is_some();
        self.logs.hold(Vec::new());
        let values = large.iter().try_for_each(|blob| self.publish_value(blob));
        let append = |frame: &Frame| match &values {
            Err(error) if frame.has_large_values => {
                self.open_log(frame.log).1.print = None;
                self.logs.files = None;
                Err(error.clone())
            }
            _ => self.append(frame),
        };
        let outcomes: Vec<_> = frames.iter().map(append).collect();
        match outcomes.into_iter().collect() {
            // It keeps its own failure in `queued`.
            Ok(()) if was_queued => drop(self.deliver()),
            Ok(()) => {}
            Err(error) => self.queued = Some(Error::to_string(&error)),
        }
    }

    fn append(&mut self, frame: &Frame) -> Result<()> {
        let (id, log) = self.open_log(frame.log);
        let expected = if frame.start.records == 0 { Some(NO_FILES) } else { log.print.take() };
        let (now, open) =
            (self.setup.host.clock.elapsed(), self.logs.files.take().filter(|open| open.log == id));
        let burst = open.as_ref().filter(|open| now < open.burst_until);
        let is_as_left = burst.map_or_else(
            || expected == Some(self.log_print(&id)),
            |open| {
                let measure = |path| self.setup.host.fs.measure(path).ok();
                let mut parts = LOG_PARTS.iter().zip(&open.parts);
                parts.all(|(&part, (_, path, inode))| {
                    measure(path) == Some((*inode, frame.start.offset(part)))
                })
            },
        );
        if self.twin.is_some() || !is_as_left {
            return self.mend_log(frame.log);
        }
        let (folder, is_burst) = (&self.shared.folder, burst.is_some());
        let open_part =
            |part| folder.open_write(&id.file(part)).map(|file| (file, folder.path(&id.file(part)), 0));
        let mut parts =
            open.map_or_else(|| LOG_PARTS.into_iter().map(open_part).collect(), |open| Ok(open.parts))?;
        let mut stats = Vec::new();
        for (part, (file, path, inode)) in LOG_PARTS.into_iter().zip(&mut parts) {
            file.write_at(frame.bytes.part(part), frame.start.offset(part)).at("write", path)?;
            if log_bytes(&frame.end) >= FULL_LOG_BYTES {
                file.begin_sync();
            }
            if !is_burst {
                let stat = file.stat().at("write", path)?;
                *inode = stat.inode;
                stats.push(Some(stat));
            }
        }
        let burst_until = if is_burst { Duration::MAX } else { now + BURST };
        self.logs.files = Some(OpenFiles { log: id, parts, burst_until });
        self.logs.unsynced.insert(frame.log);
        self.open_log(frame.log).1.print = (!is_burst).then(|| print(stats));
        Ok(())
    }

    /// Compares the open logs with what was written to them, and publishes again those that differ.
    /// Unless `all`, full logs are taken to be as they were left.
    pub(super) fn check_logs(&mut self, all: bool) -> Result<()> {
        let (count, full) =
            (self.state.open.as_ref().map_or(0, |open| open.logs.len()), self.setup.settings.log_bytes);
        let check = |number| {
            let (id, &mut log) = self.open_log(number);
            let trusted = !all && log_bytes(&log.end) >= full;
            if log.print.is_some_and(|print| trusted || print == self.log_print(&id)) {
                Ok(())
            } else {
                self.mend_log(number)
            }
        };
        // One log that cannot be mended does not hold up the others.
        (1..=count as u32).map(check).fold(Ok(()), Result::and)
    }

    /// Makes one log's files exactly what the journal says, whatever they hold now.
    pub(super) fn mend_log(&mut self, number: u32) -> Result<()> {
        let (id, log) = self.open_log(number);
        let (end, first_frame) = (log.end, log.first_frame);
        (log.print, self.logs.files) = (None, None);
        self.may_publish()?;
        let folder = self.shared.folder.clone();
        let (seen, start) = (self.log_print(&id), LogCursor::start(&id));
        let found = match folder.log_tail(&id, start) {
            Err(problem) if problem.reason == Reason::Unreadable => return Err(problem.into()),
            // A log that is missing or wrong holds nothing, and is written again.
            found => found.unwrap_or_default(),
        };
        let mut reached = start;
        let print = if reached.decode_batches(&found).stopped.is_none() && reached == end {
            seen
        } else {
            let mine = self.journal(id.day)?.log(&id, first_frame, end)?;
            let damaged =
                Problem { damaged: true, ..Problem::new(id.file(LOG_PARTS[1]), Reason::Mismatched) };
            let mine = mine.ok_or(damaged)?;
            if has_other_records(&id, &found, &mine) {
                return Err(self.meet_twin(Sign::records_in(&id)));
            }
            self.secure_state()?;
            self.publish_values_of(id)?;
            LOG_PARTS.into_iter().try_for_each(|part| folder.replace(&id.file(part), mine.part(part)))?;
            self.log_print(&id)
        };
        self.open_log(number).1.print = Some(print);
        self.logs.unsynced.insert(number);
        self.state_is_behind = true;
        Ok(())
    }

    /// Syncs the logs that were appended to. One that fails is written afresh from the journal before it is trusted.
    pub(super) fn sync_logs(&mut self) {
        self.logs.files = None;
        for number in std::mem::take(&mut self.logs.unsynced) {
            let (id, &mut log) = self.open_log(number);
            let folder = self.shared.folder.clone();
            let sync = |part| folder.open_write(&id.file(part)).is_ok_and(|file| file.sync().is_ok());
            if log.print != Some(self.log_print(&id)) {
                self.open_log(number).1.print = None;
            } else if !LOG_PARTS.into_iter().all(sync) {
                // Its pages may read well and yet never reach the disk, so the files are replaced.
                let mine =
                    self.journal(id.day).and_then(|journal| journal.log(&id, log.first_frame, log.end));
                let replace = |mine: LogBytes| {
                    LOG_PARTS.into_iter().all(|part| folder.replace(&id.file(part), mine.part(part)).is_ok())
                };
                // A log without a print is named by the status, and published again by the next pass.
                let print = mine.ok().flatten().is_some_and(replace).then(|| self.log_print(&id));
                self.open_log(number).1.print = print;
            }
        }
    }
}

/// Whether a `.log` file holds a record that is valid in its place, and that this machine did not write.
pub(super) fn has_other_records(log: &LogId, found: &LogBytes, mine: &LogBytes) -> bool {
    let valid = LogCursor::start(log).valid_records(&found.records);
    !mine.records.starts_with(&found.records[..valid * RECORD_BYTES])
}

impl Shared {
    /// One of this machine's logs up to `end`, if the journal of its day is still kept and holds it whole.
    pub(crate) fn journaled_log(&self, log: &LogId, end: LogCursor) -> Result<Option<LogBytes>> {
        let path = Journal::path(self, log.day);
        match if_present(self.host.fs.stat(&path)).at("examine", &path)? {
            Some(_) => Journal::open_kept(self, log.day)?.log(log, 0, end),
            None => Ok(None),
        }
    }
}
