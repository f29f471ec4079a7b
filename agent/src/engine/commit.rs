//! Committing. Each batch is planned against the cache and applied to a draft of it. The writer then makes the whole
//! group durable with one sync, and only after that does the draft show.

use leaflog_format::{Fact, Facts, Hash, MAX_INLINE_BYTES, MachineId};

use super::Engine;
use crate::batch::{Batch, Committed, Op, Target};
use crate::cached::Cached;
use crate::cached::awareness::{Speaker, Statement};
use crate::cached::large::large_values;
use crate::error::{Error, ErrorKind, Result};
use crate::json::Doc;
use crate::objects::TextsAtHand;
use crate::parallel::side_by_side;
use crate::replica::Known;
use crate::tree::{Author, Cell, Origin, Plan, plan};
use crate::writer::{Answer, Frames, Request};

/// A batch with more records than this is merged while its frame is made, which takes longer than the disk does.
const MAX_LONE_RECORDS: usize = 64;

/// Batches that have applied in memory, and are not yet durable.
struct Draft {
    cached: Cached,
    frames: Frames,
    /// Writes of one value each, on paths apart. None can change what another does, so they are merged together.
    gathered: Facts,
    /// Whether `gathered` has one batch of any shape instead, which no other may join.
    has_lone_batch: bool,
    /// The answers to the batches that have an idempotency key.
    answers: Vec<Answer>,
}

/// Where the records of a batch come from.
#[derive(Clone, Copy)]
enum Source<'a> {
    /// A request, whose answer is kept if it has an idempotency key.
    Request(Option<&'a Answer>),
    /// They are copies of records that already have their versions.
    Copies,
}

impl Engine {
    /// Commits batches with one sync. Each has its own answer, unless all fail together.
    /// Until that sync begins, `latecomers` may add to the group.
    pub fn commit_group(
        &mut self,
        group: &mut Vec<Batch>,
        latecomers: impl FnMut(&mut Vec<Batch>),
    ) -> Result<Vec<Result<Committed>>> {
        self.prepare_to_write()?;
        self.commit_batches(group, latecomers)
    }

    /// Logs records again as this machine's, with the versions that they have, if it still has the id `me`.
    pub fn carry(&mut self, me: MachineId, facts: &Facts) -> Result<()> {
        self.prepare_to_write_as(me)?;
        self.commit_copies(facts)
    }

    /// What a request with this idempotency key was told, unless that was more than a day ago.
    pub fn answer_to(&mut self, key: &str) -> Result<Option<Answer>> {
        self.writer.answers().answer_to(key)
    }

    /// Starts a step that writes. A folder that is away or full never stops one.
    fn prepare_to_write(&mut self) -> Result<()> {
        self.writer.look_for_twin();
        self.take_new_id_if_needed()?;
        self.seal_if_due()?;
        // The seal may have met a twin.
        self.take_new_id_if_needed()
    }

    /// The same for work that began on the files of the id `me`. It fails if the machine has left that id.
    pub(super) fn prepare_to_write_as(&mut self, me: MachineId) -> Result<()> {
        self.prepare_to_write()?;
        self.writer.must_be(me)
    }

    /// Commits a batch of the engine's own, within a step.
    pub(super) fn commit_own(&mut self, batch: Batch) -> Result<()> {
        self.writer.look_for_twin();
        self.commit_batches(&mut vec![batch], |_| ())?.into_iter().try_for_each(|answer| answer.map(drop))
    }

    /// Logs records that already have their versions as one batch, within a step.
    pub(super) fn commit_copies(&mut self, facts: &Facts) -> Result<()> {
        self.writer.look_for_twin();
        let mut draft = self.draft()?;
        for blob in large_values(facts) {
            self.shared().objects.keep_text_again(draft.frames.author().day, &blob)?;
        }
        self.add_batch(&mut draft, facts, Source::Copies)?;
        self.make_durable(draft)
    }

    fn draft(&self) -> Result<Draft> {
        Ok(Draft {
            cached: self.replica.cached().clone(),
            frames: self.writer.begin_frames()?,
            gathered: Facts::default(),
            has_lone_batch: false,
            answers: Vec::new(),
        })
    }

    fn commit_batches(
        &mut self,
        group: &mut Vec<Batch>,
        mut latecomers: impl FnMut(&mut Vec<Batch>),
    ) -> Result<Vec<Result<Committed>>> {
        let mut draft = self.draft()?;
        let mut outcomes = Vec::new();
        while let Some(batch) = group.get(outcomes.len()) {
            if !outcomes.is_empty() {
                draft.frames.tick();
            }
            let outcome = match self.gather(&mut draft, batch) {
                Some(committed) => Ok(committed),
                None => {
                    let gathered = std::mem::take(&mut draft.gathered);
                    self.add_batch(&mut draft, &gathered, Source::Request(None))?;
                    draft.has_lone_batch = false;
                    self.apply(&mut draft, batch, group.len() == 1)
                }
            };
            match outcome {
                Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
                outcome => outcomes.push(outcome),
            }
            if outcomes.len() == group.len() {
                latecomers(group);
            }
        }
        // A request that has changed nothing is in no frame, so its answer is kept by itself. That comes second: the
        // request may have changed nothing only because of a write in the same group.
        let without_frame: Vec<_> =
            draft.answers.extract_if(.., |answer| answer.committed.records == 0).collect();
        self.make_durable(draft)?;
        if !without_frame.is_empty()
            && let Err(error) = self.writer.answers().add(without_frame)
        {
            for (batch, outcome) in group.iter().zip(&mut outcomes) {
                if batch.idempotency_key.is_some() && outcome.as_ref().is_ok_and(|done| done.records == 0) {
                    *outcome = Err(error.clone());
                }
            }
        }
        for committed in outcomes.iter_mut().flatten() {
            committed.queued = self.writer.why_queued();
        }
        Ok(outcomes)
    }

    /// Takes a batch without merging it yet, if it comes to one value that no gathered write is above or below.
    fn gather(&self, draft: &mut Draft, batch: &Batch) -> Option<Committed> {
        let [Op::Put(Target::Path(path), Doc::Value(text))] = &batch.ops[..] else { return None };
        let overlaps = |other: Fact| other.payload.path.overlaps(path.as_ref());
        if draft.has_lone_batch
            || batch.idempotency_key.is_some()
            || batch.summary.is_some()
            || text.len() > MAX_INLINE_BYTES
            || draft.gathered.iter().any(overlaps)
        {
            return None;
        }
        // A batch that fails here is applied in the ordinary way, which meets the same error and reports it.
        let objects = &self.shared().objects;
        let texts = TextsAtHand(objects);
        let plan = plan(&draft.cached, &texts, batch, draft.frames.author()).ok()?;
        let mut facts = plan.finish(|text| objects.take_new_text(text)).ok()?;
        self.add_awareness(&draft.cached, &plan, &mut facts).ok()?;
        if facts.singles() != 1 {
            return None;
        }
        let version = version_of(&facts);
        draft.gathered.append(facts);
        Some(Committed { version, records: 1, ..Committed::default() })
    }

    /// Has a batch that follows other writes say how far this machine had read the others.
    fn add_awareness(&self, cached: &Cached, plan: &Plan, facts: &mut Facts) -> Result<()> {
        let wall = facts.iter().next().map(|fact| fact.payload.wall).filter(|_| plan.follows_other_writes());
        let Some(wall) = wall else { return Ok(()) };
        let peers = self.replica.machines().iter().map(|(&id, known)| known.as_peer(id));
        let speaker = Speaker { id: self.me(), wall, latest_write: self.writer.latest_commit() };
        cached.state_awareness(Statement::Read, speaker, peers, facts)
    }

    /// Plans a batch, and adds it to the draft. A small one that `is_alone` in its group is only gathered, since no other has to see it.
    fn apply(&mut self, draft: &mut Draft, batch: &Batch, is_alone: bool) -> Result<Committed> {
        let key = batch.idempotency_key.as_deref();
        if let Some(key) = key
            && let Some(earlier) = self.answer_in(draft, key)?
        {
            return earlier.repeat_for(batch);
        }
        let objects = &self.shared().objects;
        let has_own_records = self.replica.machines().get(&self.me()).is_some_and(Known::has_all_records);
        let author = Author { has_own_records, ..draft.frames.author() };
        let day = author.day;
        let texts = TextsAtHand(objects);
        let plan = plan(&draft.cached, &texts, batch, author)?;
        let mut facts = plan.finish(|text| objects.take_new_text(text))?;
        large_values(&facts).try_for_each(|blob| objects.keep_new_text(day, &blob))?;
        let committed = Committed {
            version: version_of(&facts),
            records: facts.singles() + batch.marks.len(),
            added: plan.added.iter().map(ToString::to_string).collect(),
            queued: None,
            summary: plan.summary(batch)?,
        };
        self.add_awareness(&draft.cached, &plan, &mut facts)?;
        draft.frames.stamp = plan.author.stamp;
        drop(plan);
        facts.append(batch.marks.clone());
        let answer = key.map(|key| Answer {
            key: Hash::of(key.as_bytes()),
            request: Request::Digest(batch.digest()),
            given: self.writer.answers().time_of_answer(),
            committed: committed.clone(),
        });
        if is_alone
            && answer.is_none()
            && committed.records <= MAX_LONE_RECORDS
            && facts.format() <= author.format
        {
            (draft.gathered, draft.has_lone_batch) = (facts, true);
            return Ok(committed);
        }
        self.add_batch(draft, &facts, Source::Request(answer.as_ref()))?;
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

    /// Adds records to the draft's cache and to its frames, or after an error to neither.
    fn add_batch(&mut self, draft: &mut Draft, facts: &Facts, source: Source) -> Result<()> {
        if facts.is_empty() {
            return Ok(());
        }
        if facts.format() > draft.frames.author().format {
            return Err(Error::needs_upgrade("a copy of another machine's private file"));
        }
        let log = draft.frames.choose_log(facts)?;
        let merge = || self.replica.draft(&draft.cached, |edit| edit.take_own(log.id.into(), facts));
        let encode = || match source {
            Source::Request(answer) => draft.frames.frame_of_request(log, facts, answer),
            Source::Copies => draft.frames.frame_of_copies(log, facts),
        };
        let (cached, frame) = side_by_side(facts.singles(), merge, encode);
        draft.cached = cached?;
        draft.frames.push(frame);
        Ok(())
    }

    fn make_durable(&mut self, draft: Draft) -> Result<()> {
        let Draft { cached, mut frames, gathered, answers, .. } = draft;
        let mut gathered_into = None;
        if !gathered.is_empty() {
            let log = frames.choose_log(&gathered)?;
            frames.push(frames.frame_of_request(log, &gathered, None));
            gathered_into = Some(log.id);
        }
        if frames.is_empty() {
            return Ok(());
        }
        // What is still gathered is merged while the disk works.
        let merge_gathered = || match gathered_into {
            Some(log) => self.replica.draft(&cached, |edit| edit.take_own(log.into(), &gathered)),
            None => Ok(cached),
        };
        let (batches, cached) = self.writer.commit(frames, answers, merge_gathered)?;
        self.replica.show_commits(cached);
        for batch in batches {
            self.replica.note_own_batch(batch.log, batch.start, batch.end, batch.journal);
        }
        self.schedule.note_commit(self.elapsed());
        Ok(())
    }
}

/// The version of a batch, as users see it.
fn version_of(facts: &Facts) -> Option<String> {
    facts.iter().next().map(|fact| Cell::of(&fact, Origin::default()).batch_version().to_string())
}
