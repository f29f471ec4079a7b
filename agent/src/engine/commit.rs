//! Committing: plan against the cache, sync the journal, then show the records and append them to the folder.

use leaflog_format::{BlobRef, Day, Fact, Facts, Hash, Kind, LogCursor, LogId, MAX_INLINE_BYTES, Time};

use super::Engine;
use super::answers::{Answer, Request};
use super::journal::{Frame, Journal};
use super::own_logs::choose_log;
use super::state::{OpenDay, OpenLog, State, next_day};
use crate::batch::{Batch, Committed, Op, Target};
use crate::both::both;
use crate::cached::Cached;
use crate::cached::awareness::Statement;
use crate::cached::large::large_blob;
use crate::error::{Error, ErrorKind, Result};
use crate::json::Doc;
use crate::tree::{Author, Plan, plan};

/// Batches that have applied in memory, and are not yet durable.
struct Draft {
    cached: Cached,
    open: OpenDay,
    stamp: u64,
    now: Time,
    frames: Vec<Frame>,
    encoded: Vec<u8>,
    /// Their large values, which so far have only private copies.
    large: Vec<BlobRef>,
    /// Writes of one value each, on paths apart. None can change what another does, so they are merged together.
    gathered: Facts,
    /// The answers to those that have an idempotency key. One that took no record is in no frame.
    answers: Vec<Answer>,
}

impl Draft {
    fn author(&self, engine: &Engine) -> Author {
        Author { machine: engine.me(), day: self.open.day, now: self.now, stamp: self.stamp }
    }

    fn frame(&self, log: LogId, facts: &Facts, answer: &[u8], is_original: bool) -> Frame {
        let start =
            self.open.logs.get(log.number as usize - 1).map_or_else(|| LogCursor::start(&log), |log| log.end);
        let mut end = start;
        let bytes = end.encode_batch(facts);
        let has_large_values = facts.has_kind(Kind::Large);
        let answer = answer.into();
        Frame { log: log.number, start, end, stamp: self.stamp, answer, bytes, is_original, has_large_values }
    }

    fn push(&mut self, frame: Frame, turn: Time) {
        self.open.count(&frame, self.open.journal.offset, self.now);
        self.open.logs[frame.log as usize - 1].turn = (turn, self.now);
        frame.encode(&mut self.open.journal, &mut self.encoded);
        self.frames.push(frame);
    }
}

fn large_values(facts: &Facts) -> impl Iterator<Item = BlobRef> {
    facts.iter().filter_map(|fact| large_blob(fact.record.kind, fact.payload.value))
}

impl OpenDay {
    /// Counts a frame that starts at this offset of the journal.
    pub(super) fn count(&mut self, frame: &Frame, offset: u64, now: Time) {
        match self.logs.get_mut((frame.log as usize).wrapping_sub(1)) {
            Some(log) => log.end = frame.end,
            None => self.logs.push(OpenLog {
                end: frame.end,
                first_frame: offset,
                print: None,
                turn: (now, now),
                has_large_values: frame.has_large_values,
            }),
        }
    }
}

impl Engine {
    /// Commits batches with one sync. Each has its own answer, unless all fail together.
    /// Until that sync begins, `latecomers` may add to the group.
    pub fn commit_group(
        &mut self,
        group: &mut Vec<Batch>,
        mut latecomers: impl FnMut(&mut Vec<Batch>),
    ) -> Result<Vec<Result<Committed>>> {
        let (mut draft, mut answers) = (self.draft()?, Vec::new());
        while let Some(batch) = group.get(answers.len()) {
            let answer = match self.gather(&mut draft, batch) {
                Some(committed) => Ok(committed),
                None => self.merge_gathered(&mut draft).map(|()| self.apply(&mut draft, batch))?,
            };
            match answer {
                Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
                answer => answers.push(answer),
            }
            if answers.len() == group.len() {
                latecomers(group);
            }
        }
        let of_no_change: Vec<_> =
            draft.answers.extract_if(.., |answer| answer.committed.records == 0).collect();
        self.make_durable(draft)?;
        // These come second: a request may have changed nothing only because of a write in the same group.
        if !of_no_change.is_empty()
            && let Err(error) = self.add_answers(of_no_change)
        {
            for (batch, answer) in group.iter().zip(&mut answers) {
                if batch.idempotency_key.is_some() && answer.as_ref().is_ok_and(|done| done.records == 0) {
                    *answer = Err(error.clone());
                }
            }
        }
        answers.iter_mut().flatten().for_each(|answer| answer.queued = self.state.queued(&self.queued));
        Ok(answers)
    }

    /// Commits a batch of the engine's own.
    pub(super) fn commit(&mut self, batch: Batch) -> Result<()> {
        self.commit_group(&mut vec![batch], |_| ())?.into_iter().try_for_each(|answer| answer.map(drop))
    }

    /// Takes a batch without merging it yet, if it comes to one value that no gathered write is above or below.
    fn gather(&self, draft: &mut Draft, batch: &Batch) -> Option<Committed> {
        let [Op::Put(Target::Path(path), Doc::Value(text))] = &batch.ops[..] else { return None };
        let meets = |other: Fact| other.payload.path.overlaps(path.as_ref());
        if batch.idempotency_key.is_some()
            || batch.summary.is_some()
            || text.len() > MAX_INLINE_BYTES
            || draft.gathered.iter().any(meets)
        {
            return None;
        }
        // A batch that fails here is applied in the ordinary way, which meets the same error and reports it.
        let plan = plan(&draft.cached, &self.shared.objects, batch, draft.author(self)).ok()?;
        let mut facts = plan.finish(&mut Vec::new()).ok()?;
        self.add_awareness(&draft.cached, &plan, &mut facts).ok()?;
        if facts.len() != 1 {
            return None;
        }
        let version = facts.iter().next().map(|fact| fact.record.version.to_string());
        draft.gathered.append(facts);
        Some(Committed { version, records: 1, ..Committed::default() })
    }

    /// Has a batch that follows other writes say how far this machine had read the others.
    fn add_awareness(&self, cached: &Cached, plan: &Plan, facts: &mut Facts) -> Result<()> {
        let wall = facts.iter().next().map(|fact| fact.payload.wall).filter(|_| plan.follows_other_writes());
        let Some(wall) = wall else { return Ok(()) };
        let peers = self.progress.machines.iter().map(|(&id, known)| known.as_peer(id));
        cached.state_awareness(Statement::Read, (self.me(), wall), peers, facts)
    }

    fn merge_gathered(&mut self, draft: &mut Draft) -> Result<()> {
        let facts = std::mem::take(&mut draft.gathered);
        self.add_frame(draft, &facts, None, true)
    }

    /// Logs records that already have their versions, as one batch.
    pub(super) fn commit_copies(&mut self, facts: &Facts) -> Result<()> {
        let mut draft = self.draft()?;
        for blob in large_values(facts) {
            self.shared.objects.keep_text_again(draft.open.day, &blob)?;
        }
        self.add_frame(&mut draft, facts, None, false)?;
        self.make_durable(draft)
    }

    fn draft(&mut self) -> Result<Draft> {
        self.prepare_to_write()?;
        let now = self.now();
        let State { open, next, sealed, .. } = &self.state;
        let open = match next.as_ref().or(open.as_ref().filter(|_| !self.is_sealing())) {
            Some(open) => open.clone(),
            None => {
                let day = next_day(open.as_ref().map(|open| open.day).or(sealed.sealed), now);
                OpenDay::new(
                    day.ok_or_else(|| Error::refused("no day is left after the year 9999"))?,
                    now.day(),
                )
            }
        };
        let (cached, stamp) = (self.cached.clone(), self.state.stamp);
        let (frames, encoded, large, gathered, answers) = Default::default();
        Ok(Draft { cached, open, stamp, now, frames, encoded, large, gathered, answers })
    }

    fn apply(&mut self, draft: &mut Draft, batch: &Batch) -> Result<Committed> {
        let key = batch.idempotency_key.as_deref();
        if let Some(key) = key
            && let Some(earlier) = self.answer_in(draft, key)?
        {
            return earlier.repeat_for(batch);
        }
        let plan = plan(&draft.cached, &self.shared.objects, batch, draft.author(self))?;
        let mut large = Vec::new();
        let mut facts = plan.finish(&mut large)?;
        large.iter().try_for_each(|value| self.shared.objects.keep_new_text(draft.open.day, value))?;
        let version = facts.iter().next().map(|fact| fact.record.version.to_string());
        let added = plan.added.iter().map(ToString::to_string).collect();
        let records = facts.len() + batch.marks.len();
        let committed = Committed { version, records, added, queued: None, summary: plan.summary(batch)? };
        let stamp = plan.author.stamp;
        self.add_awareness(&draft.cached, &plan, &mut facts)?;
        drop(plan);
        facts.append(batch.marks.clone());
        draft.stamp = stamp;
        let answer = key.map(|key| Answer {
            key: Hash::of(key.as_bytes()),
            request: Request::Digest(batch.digest()),
            given: self.time_of_answer(),
            committed: committed.clone(),
        });
        self.add_frame(draft, &facts, answer.as_ref(), true)?;
        draft.answers.extend(answer);
        Ok(committed)
    }

    /// What a request with this key was told, in this group or earlier.
    fn answer_in(&mut self, draft: &Draft, key: &str) -> Result<Option<Answer>> {
        let hash = Hash::of(key.as_bytes());
        match draft.answers.iter().find(|answer| answer.key == hash) {
            Some(answer) => Ok(Some(answer.clone())),
            None => self.answer_to(key),
        }
    }

    fn add_frame(
        &mut self,
        draft: &mut Draft,
        facts: &Facts,
        answer: Option<&Answer>,
        is_original: bool,
    ) -> Result<()> {
        if facts.is_empty() {
            return Ok(());
        }
        let (log, base) = (self.choose_log(draft, facts)?, draft.cached.clone());
        let answer = answer.map(Answer::encode).unwrap_or_default();
        let take = || self.edited(&base, |edit| edit.take_own(log.0.into(), facts));
        let (cached, frame) = both(facts.len(), take, || draft.frame(log.0, facts, &answer, is_original));
        draft.cached = cached?;
        if frame.has_large_values {
            draft.large.extend(large_values(facts));
        }
        draft.push(frame, log.1);
        Ok(())
    }

    /// The log for a batch, and when its turn began.
    fn choose_log(&self, draft: &Draft, facts: &Facts) -> Result<(LogId, Time)> {
        let (number, turn) = choose_log(&draft.open.logs, facts, self.setup.settings.log_bytes, draft.now)?;
        Ok((LogId::first(self.me(), draft.open.day, number), turn))
    }

    /// What is still gathered is merged while the disk works.
    fn make_durable(&mut self, mut draft: Draft) -> Result<()> {
        let last = std::mem::take(&mut draft.gathered);
        let last_log = (!last.is_empty()).then(|| self.choose_log(&draft, &last)).transpose()?;
        last_log.inspect(|&(log, turn)| draft.push(draft.frame(log, &last, &[], true), turn));
        let Draft { cached, mut open, stamp, frames, encoded, large, answers, .. } = draft;
        if frames.is_empty() {
            return Ok(());
        }
        self.secure_state()?;
        let day = open.day;
        if self.state.place_of(day).is_none() {
            self.open_day(day, open.begun)?;
        }
        let before = self.state.place_of(day).as_ref().expect("it has been opened");
        // Saving the state may have found that a log's bytes are not durable.
        open.logs.iter_mut().zip(&before.logs).for_each(|(log, was)| log.print = was.print);
        let at = before.journal;
        let mut journal = self.take_journal(day)?;
        let cached = journal.append(at, encoded, || match last_log {
            Some((log, _)) => self.edited(&cached, |edit| edit.take_own(log.into(), &last)),
            None => Ok(cached),
        });
        self.journal = Some((day, journal));
        let cached = cached?;

        self.answers.remember(answers);
        self.progress.journal = Some((day, open.journal));
        frames.iter().for_each(|frame| self.note_in_cache(day, frame));
        *self.state.place_of(day) = Some(open);
        (self.state.stamp, self.cached) = (stamp, cached);
        (self.state_is_behind, self.cache_is_behind) = (true, true);
        self.schedule.last_commit = Some(self.setup.host.clock.elapsed());
        if self.state.next.is_none() {
            self.append_to_folder(frames, &large);
        }
        Ok(())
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

    fn take_journal(&mut self, day: Day) -> Result<Journal> {
        let held = self.journal.take().filter(|(of, _)| *of == day);
        held.map_or_else(|| Journal::open(&self.shared, day), |(_, journal)| Ok(journal))
    }

    pub(super) fn journal(&mut self, day: Day) -> Result<&mut Journal> {
        let journal = self.take_journal(day)?;
        Ok(&mut self.journal.insert((day, journal)).1)
    }
}
