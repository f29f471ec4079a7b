//! The open day's logs in the folder: which one a batch goes to, appending to it, and publishing it again.

use std::collections::BTreeSet;
use std::time::Duration;

use leaflog_format::{
    BlobRef, Facts, Hash, Kind, LogBytes, LogCursor, LogId, LogPart, MAX_LOG_NUMBER, RECORD_BYTES, Time,
};

use super::Writer;
use super::frame::Frame;
use super::state::OpenLog;
use crate::cached::large::large_blob;
use crate::error::{Error, ErrorKind, Result};
use crate::folder::{AppendedLog, Fingerprint};
use crate::identity::Sign;
use crate::objects::Staged;
use crate::problem::{Problem, Reason};
use crate::settings::{FILE_REST, FULL_LOG_BYTES};

/// Sync tools skip a file that keeps changing. So a log takes the commits for this long, and then it rests.
const TURN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Appending {
    /// The log that was last appended to.
    log: Option<AppendedLog>,
    /// The numbers of the logs that have been written since they were last synced.
    unsynced: BTreeSet<u32>,
    /// The large values that were last written. They must not be collected until readers of the store see their records.
    held_values: Vec<Staged>,
}

/// The number of the log for a batch, which may be a new one, and when that log's turn began.
///
/// A reader stops in a log at a large value that has not come. So batches with one have logs of their own, and
/// the other writes do not wait behind them.
pub(super) fn choose_log(logs: &[OpenLog], facts: &Facts, full_bytes: u64, now: Time) -> Result<(u32, Time)> {
    let fills_a_log = (facts.len() * RECORD_BYTES + facts.payload_bytes()) as u64 >= full_bytes;
    let has_large_values = facts.has_kind(Kind::Large);
    let suits = |log: &OpenLog| {
        !fills_a_log && log.has_large_values == has_large_values && log.end.bytes() < full_bytes
    };
    let suitable = || (1..).zip(logs).filter(|(_, log)| suits(log));

    let is_in_turn = |log: &OpenLog| log.turn.began <= now && now.since(log.turn.began) < TURN;
    if let Some((number, log)) = suitable().find(|(_, log)| is_in_turn(log)) {
        return Ok((number, log.turn.began));
    }
    let has_rested = |log: &OpenLog| now < log.turn.last_write || now.since(log.turn.last_write) >= FILE_REST;
    let number =
        suitable().find(|(_, log)| has_rested(log)).map_or(logs.len() as u32 + 1, |(number, _)| number);
    if number > MAX_LOG_NUMBER {
        return Err(Error::new(
            ErrorKind::TooLarge,
            format_args!("a day may have {MAX_LOG_NUMBER} logs; run `agent seal` to start the next"),
        ));
    }
    Ok((number, now))
}

/// Joins the frames of each log into one, so that a log is appended to once.
fn one_for_each_log(mut frames: Vec<Frame>) -> Vec<Frame> {
    frames.sort_by_key(|frame| frame.log);
    frames.dedup_by(|later, earlier| {
        if later.log == earlier.log {
            earlier.bytes.records.append(&mut later.bytes.records);
            earlier.bytes.data.append(&mut later.bytes.data);
        }
        later.log == earlier.log
    });
    frames
}

/// Whether a `.log` file holds a record that is valid in its place, and that this machine did not write.
pub(super) fn has_foreign_records(log: &LogId, found: &LogBytes, mine: &LogBytes) -> bool {
    let valid = LogCursor::start(log).valid_records(&found.records);
    !mine.records.starts_with(&found.records[..valid * RECORD_BYTES])
}

impl Writer {
    fn open_log(&mut self, number: u32) -> (LogId, &mut OpenLog) {
        let me = self.me();
        let open = self.state.open.as_mut().expect("a day is open");
        (LogId::first(me, open.day, number), &mut open.logs[number as usize - 1])
    }

    /// Sets how a log's files look while they are right. `None` has the next look at them read them whole.
    fn set_fingerprint(&mut self, number: u32, fingerprint: Option<Fingerprint>) {
        self.open_log(number).1.fingerprint = fingerprint;
    }

    /// The numbers of the open day's logs that the folder is not known to hold as they were written.
    pub fn logs_in_doubt(&self) -> BTreeSet<u32> {
        let logs = self.state.open.iter().flat_map(|open| (1..).zip(&open.logs));
        logs.filter(|(_, log)| log.fingerprint.is_none()).map(|(number, _)| number).collect()
    }

    /// Has the next delivery read one of this machine's logs whole, if that log is open.
    pub fn doubt_log(&mut self, log: &LogId) {
        let open = self.state.open.as_mut().filter(|open| open.day == log.day);
        if let Some(log) = open.and_then(|open| open.logs.get_mut((log.number as usize).checked_sub(1)?)) {
            log.fingerprint = None;
        }
    }

    /// Lets the object store collect the large values of earlier commits, once no record needs them.
    pub fn release_values(&mut self) {
        self.appending.held_values.clear();
    }

    /// Appends durable frames, after writing the large values that they name. A failure only delays them.
    pub(super) fn append_to_folder(&mut self, frames: Vec<Frame>, large_values: &[BlobRef]) {
        let was_queued = self.queued.is_some();
        self.release_values();
        let values_published = large_values.iter().try_for_each(|blob| {
            // The same text may be in the folder as garbage, about to be collected.
            self.shared.objects.forget_published(blob);
            self.publish_value(blob)
        });
        let mut outcome = Ok(());
        for frame in one_for_each_log(frames) {
            let appended = match &values_published {
                Err(error) if frame.has_large_values => {
                    self.set_fingerprint(frame.log, None);
                    self.appending.log = None;
                    Err(error.clone())
                }
                _ => self.append(&frame),
            };
            outcome = outcome.and(appended);
        }
        match outcome {
            // A delivery that fails says so in `queued`.
            Ok(()) if was_queued => drop(self.deliver()),
            Ok(()) => {}
            Err(error) => self.queued = Some(error.to_string()),
        }
    }

    fn append(&mut self, frame: &Frame) -> Result<()> {
        let (id, log) = self.open_log(frame.log);
        let left_as =
            if frame.start.records == 0 { Some(Fingerprint::NO_FILES) } else { log.fingerprint.take() };
        let now = self.setup.host.clock.elapsed();
        let folder = &self.shared.folder;
        let held = self.appending.log.take().filter(|held| held.id == id);
        let is_as_left = match &held {
            Some(held) if held.is_in_burst(now) => held.ends_at(folder, frame.start),
            _ => left_as == Some(folder.log_fingerprint(&id)),
        };
        if self.sign.is_some() || !is_as_left {
            return self.republish_open_log(frame.log);
        }
        let mut log = match held.map_or_else(|| folder.append_to_log(id, frame.start), Ok) {
            // The last page of an encrypted log has to be read before it can be written on.
            Err(error) if error.is_about_a_file() => return self.republish_open_log(frame.log),
            opened => opened?,
        };
        let fingerprint = log.append(folder, &frame.bytes, frame.end.bytes() >= FULL_LOG_BYTES, now)?;
        self.appending.log = Some(log);
        self.appending.unsynced.insert(frame.log);
        self.set_fingerprint(frame.log, fingerprint);
        Ok(())
    }

    /// Publishes again each open log that has changed since it was written. Unless `full_ones_too`, logs that are full
    /// are taken to be as they were left.
    pub(super) fn check_logs(&mut self, full_ones_too: bool) -> Result<()> {
        let count = self.state.open.as_ref().map_or(0, |open| open.logs.len());
        let mut outcome = Ok(());
        for number in 1..=count as u32 {
            let (id, &mut log) = self.open_log(number);
            let is_trusted = !full_ones_too && log.end.bytes() >= self.setup.settings.log_bytes;
            let is_as_left = |left_as| is_trusted || left_as == self.shared.folder.log_fingerprint(&id);
            if !log.fingerprint.is_some_and(is_as_left) {
                // One log that cannot be published does not hold up the others.
                outcome = outcome.and(self.republish_open_log(number));
            }
        }
        outcome
    }

    /// Makes one log's files exactly what the journal says, whatever they hold now.
    pub fn republish_open_log(&mut self, number: u32) -> Result<()> {
        self.set_fingerprint(number, None);
        self.appending.log = None;
        self.may_publish()?;
        let (id, &mut log) = self.open_log(number);
        let folder = self.shared.folder.clone();
        let mut fingerprint = folder.log_fingerprint(&id);
        let mut reached = LogCursor::start(&id);
        let found = match folder.log_tail(&id, reached) {
            Err(problem) if problem.reason == Reason::Unreadable => return Err(problem.into()),
            // A log that is missing or wrong holds nothing, and is written again.
            found => found.unwrap_or_default(),
        };
        let is_right = reached.decode_batches(&found).stopped.is_none() && reached == log.end;
        if !is_right {
            let Some(mine) = self.journal(id.day)?.log(&id, log.first_frame, log.end)? else {
                let problem = Problem::new(id.file(LogPart::Records), Reason::Mismatched);
                return Err(self.shared.own_files.error(problem));
            };
            if has_foreign_records(&id, &found, &mine) {
                return Err(self.meet_twin(Sign::foreign_records(&id)));
            }
            self.secure_state()?;
            self.publish_log(&id, &mine, &[])?;
            fingerprint = folder.log_fingerprint(&id);
        }
        self.set_fingerprint(number, Some(fingerprint));
        self.appending.unsynced.insert(number);
        self.has_unsaved_changes = true;
        Ok(())
    }

    /// Publishes a log whole, after the large values that it names. Those of the `collected` records are left out.
    pub(super) fn publish_log(&mut self, log: &LogId, bytes: &LogBytes, collected: &[Hash]) -> Result<()> {
        let facts = LogCursor::start(log).decode_batches(bytes).facts;
        for fact in facts.iter().filter(|fact| collected.binary_search(&fact.record.hash).is_err()) {
            if let Some(blob) = large_blob(fact.record.kind, fact.payload.value) {
                self.publish_value(&blob)?;
            }
        }
        self.shared.folder.replace_log(log, bytes)
    }

    /// Makes sure that the folder has one of this machine's large values, as far as a private copy allows.
    pub(super) fn publish_value(&mut self, blob: &BlobRef) -> Result<()> {
        if self.shared.objects.is_as_published(blob) {
            return Ok(());
        }
        self.may_publish()?;
        // Without a copy there is nothing to wait for. If the folder lacks the value too, `verify` names it.
        self.appending.held_values.extend(self.shared.objects.publish_text(blob)?);
        Ok(())
    }

    /// Syncs the logs that were appended to. One that fails is written afresh from the journal before it is trusted.
    pub(super) fn sync_logs(&mut self) {
        self.appending.log = None;
        let folder = self.shared.folder.clone();
        for number in std::mem::take(&mut self.appending.unsynced) {
            let (id, &mut log) = self.open_log(number);
            if log.fingerprint != Some(folder.log_fingerprint(&id)) {
                self.set_fingerprint(number, None);
            } else if folder.sync_log(&id).is_err() {
                // Its pages may read well and yet never reach the disk, so the files are replaced.
                let mine =
                    self.journal(id.day).and_then(|journal| journal.log(&id, log.first_frame, log.end));
                let is_replaced = matches!(mine, Ok(Some(mine)) if folder.replace_log(&id, &mine).is_ok());
                // The status names a log without a fingerprint, and the next pass publishes it again.
                self.set_fingerprint(number, is_replaced.then(|| folder.log_fingerprint(&id)));
            }
        }
    }
}
