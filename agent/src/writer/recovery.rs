//! What a start takes from the journal: the commits that the saved state does not count, and those that the cache lacks.

use leaflog_format::{Day, Facts};

use super::answers::Answer;
use super::commit::LoggedBatch;
use super::journal::{Journal, Next};
use super::{Durability, Writer};
use crate::cached::large::large_values;
use crate::error::{Error, ErrorKind, Result};
use crate::shared::JournalCursor;

/// What to do when a damaged journal keeps the store from opening, or its writes from reaching the folder.
pub(crate) const JOURNAL_ADVICE: &str = "put back a good copy, or else move state.json away, run `agent init` to join \
    again under a new id, and have `agent doctor --repair` publish the commits that are whole";

/// The frames of release 1 do not say which of them shared a sync, so a torn group of commits looks like damage.
const TORN_GROUP_ADVICE: &str = "if release 1 was stopped by a power cut, open this home once with release 1, which \
    drops the commits from that byte on; if it was not, keep them";

fn with_advice(error: Error) -> Error {
    if error.kind() == ErrorKind::Damaged { error.and(JOURNAL_ADVICE) } else { error }
}

impl Writer {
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
            open.logs[place].fingerprint = None;
            stamp = frame.stamp;
        }
        if open.journal != saved {
            journal.secure(saved, open.journal)?;
            let place = self.state.place_of(open.day);
            *place = Some(open);
            self.state.stamp = stamp;
            self.has_unsaved_changes = true;
            self.answers.remember(answers);
        }
        Ok(())
    }

    /// Gives `take` each batch of the days that are not sealed, in the order of their commits, from the place `from` on.
    ///
    /// A damaged frame is left out. A pass then reads what it held from the folder, or else names its log as damaged.
    pub fn replay(
        &mut self,
        from: Option<(Day, JournalCursor)>,
        mut take: impl FnMut(&LoggedBatch, &Facts) -> Result<()>,
    ) -> Result<()> {
        let days: Vec<_> = self.state.open_days().map(|open| (open.day, open.journal)).collect();
        // Whoever has anything of the next day has all of the open one.
        let first = days.iter().position(|(day, _)| from.is_some_and(|(reached, _)| reached == *day));
        for &(day, end) in &days[first.unwrap_or(0)..] {
            let start = from.filter(|(reached, _)| *reached == day).map(|(_, at)| at).unwrap_or_default();
            self.replay_day(day, start, end, &mut take).map_err(with_advice)?;
        }
        Ok(())
    }

    fn replay_day(
        &mut self,
        day: Day,
        mut at: JournalCursor,
        end: JournalCursor,
        take: &mut impl FnMut(&LoggedBatch, &Facts) -> Result<()>,
    ) -> Result<()> {
        while at.offset < end.offset {
            let offset = at.offset;
            let journal = self.journal(day)?;
            let frame = match journal.next(&mut at, end.offset)? {
                Next::Frame(frame) => frame,
                Next::Damage => continue,
                Next::End => break,
            };
            let facts = journal.facts(offset, &frame)?;
            take(&self.logged(day, &frame, at), &facts)?;
        }
        Ok(())
    }

    /// Whether the state is one of release 1, and has yet to be migrated.
    pub fn is_of_release_1(&self) -> bool {
        self.state.is_of_release_1
    }

    /// Takes over a state of release 1, with the answers that it kept in the cache. The state is saved in the present
    /// version before anything builds on it, and from then on release 1 refuses it. The journals need no change.
    pub fn migrate(&mut self, answers_in_cache: Vec<Answer>) -> Result<()> {
        self.answers.gather(answers_in_cache)?;
        self.state.is_of_release_1 = false;
        self.durability = Durability::InDoubt;
        Ok(())
    }

    /// Release 1 kept no private copies of large values, so this makes them from the folder for the journals.
    pub fn copy_journaled_values(&self) -> Result<()> {
        for batch in Journal::batches_of(&self.setup, self.me()) {
            let (log, facts) = batch?;
            large_values(&facts).try_for_each(|blob| self.shared.objects.keep_text_again(log.day, &blob))?;
        }
        Ok(())
    }
}
