//! What a start takes from the journal: the commits that the saved state does not count, and those that the
//! cache lacks.

use leaflog_format::{Day, LogCursor, LogId};

use super::Engine;
use super::frame::{Frame, JournalCursor};
use super::journal::Next;
use crate::error::{Error, ErrorKind, Result};

/// The frames of release 1 do not say which of them shared a sync, so a torn group of commits looks like damage.
const TORN_GROUP_ADVICE: &str = "if release 1 was stopped by a power cut, open this home once with release 1, which \
    drops the commits from that byte on; if it was not, keep them";

fn with_advice(error: Error) -> Error {
    if error.kind() == ErrorKind::Damaged { error.and(Engine::JOURNAL_ADVICE) } else { error }
}

impl Engine {
    /// What to do when a damaged journal keeps the store from opening, or its writes from reaching the folder.
    pub const JOURNAL_ADVICE: &str = "put back a good copy, or else move state.json away, run `agent init` to join \
        again under a new id, and have `agent doctor --repair` publish the commits that are whole";

    /// Counts the frames that were synced after the state was last saved.
    ///
    /// New frames go where these end. So damage among them is an error: to take it for the end would lose the
    /// commits behind it, and then overwrite them.
    pub(super) fn recover_journal(&mut self) -> Result<()> {
        self.count_unsaved_frames().map_err(with_advice)
    }

    fn count_unsaved_frames(&mut self) -> Result<()> {
        let Some(mut open) = self.state.open_days().last().cloned() else { return Ok(()) };
        let saved = open.journal;
        let now = self.now();
        let mut stamp = self.state.stamp;
        let mut answers = Vec::new();
        let is_of_release_1 = self.state.is_of_release_1;
        let journal = self.journal(open.day)?;
        loop {
            let offset = open.journal.offset;
            let frame = match journal.next(&mut open.journal, 0)? {
                Next::Frame(frame) => frame,
                Next::Damage => {
                    let damage = journal.damaged(offset, "later commits follow it");
                    return Err(if is_of_release_1 { damage.and(TORN_GROUP_ADVICE) } else { damage });
                }
                Next::End => break,
            };
            let place = frame.log as usize - 1;
            let records_before = open.logs.get(place).map_or(0, |log| log.end.records);
            if place > open.logs.len() || frame.start.records != records_before {
                return Err(journal.damaged(offset, "the commit there does not continue its log"));
            }
            journal.facts(offset, &frame)?;
            answers.extend(journal.answer(offset, &frame)?);
            open.count(&frame, offset, now);
            open.logs[place].print = None;
            stamp = frame.stamp;
        }
        if open.journal != saved {
            journal.secure(saved, open.journal)?;
            let place = self.state.place_of(open.day);
            *place = Some(open);
            self.state.stamp = stamp;
            self.state_is_behind = true;
            self.answers.remember(answers);
        }
        Ok(())
    }

    /// Takes into the cache the frames that it lacks, one by one as they were committed.
    /// What a damaged frame held, a pass reads from the folder, or else names its log as damaged.
    pub(super) fn replay_journal(&mut self) -> Result<()> {
        let days: Vec<_> = self.state.open_days().map(|open| (open.day, open.journal)).collect();
        // A cache that has anything of the next day has all of the open one.
        let reached =
            days.iter().position(|(day, _)| self.progress.journal.is_some_and(|(of, _)| of == *day));
        days[reached.unwrap_or(0)..]
            .iter()
            .try_for_each(|&(day, end)| self.replay_day(day, end))
            .map_err(with_advice)
    }

    fn replay_day(&mut self, day: Day, end: JournalCursor) -> Result<()> {
        let mut at = self.progress.journal.filter(|(of, _)| *of == day).map(|(_, at)| at).unwrap_or_default();
        while at.offset < end.offset {
            let offset = at.offset;
            let journal = self.journal(day)?;
            let frame = match journal.next(&mut at, end.offset)? {
                Next::Frame(frame) => frame,
                Next::Damage => continue,
                Next::End => break,
            };
            let facts = journal.facts(offset, &frame)?;
            let log = LogId::first(self.me(), day, frame.log);
            self.edit(|edit| edit.take_own(log.into(), &facts))?;
            self.note_in_cache(day, &frame);
            self.progress.journal = Some((day, at));
        }
        Ok(())
    }

    /// Notes that the cache has taken a frame. If it lacks an earlier one of that log, the log's place stays at
    /// the gap, so that a pass reads on from there.
    pub(super) fn note_in_cache(&mut self, day: Day, frame: &Frame) {
        let logs = self.known(self.me()).open.entry(day).or_default();
        let reached = logs.get(&frame.log).map_or(0, |end: &LogCursor| end.records);
        if reached >= frame.start.records {
            logs.insert(frame.log, frame.end);
        }
    }
}
