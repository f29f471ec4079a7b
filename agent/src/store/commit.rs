//! Writing. Threads that commit at once share one sync: one of them, the *leader*, commits the batches of all
//! that are waiting, and hands each thread its answer.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::Serialize;

use super::Store;
use crate::batch::{Batch, Committed};
use crate::error::{Error, ErrorKind, Result};
use crate::tree::plan;

/// How long a leader waits for the next writer that it expects, before it syncs without it.
const LINGER: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct CommitQueue {
    state: Mutex<QueueState>,
    /// Signalled for each new batch, which a lingering leader waits for.
    arrived: Condvar,
    /// Signalled when a leader has handed out its answers.
    group_done: Condvar,
    /// Whether a leader is waiting for the engine. A pass over the folder then ends early.
    pub is_waiting: Arc<AtomicBool>,
}

#[derive(Default)]
struct QueueState {
    waiting: Vec<Batch>,
    /// How many batches have ever left `waiting`. A batch's ticket is its number among all.
    taken: usize,
    /// The answers that their threads have yet to collect, by ticket.
    answers: HashMap<usize, Result<Committed>>,
    has_leader: bool,
    /// How many threads have batches that are not answered yet.
    writers: usize,
    /// How many threads shared the last sync. They are likely to come back at once.
    last_writers: usize,
}

/// A leader's group. Dropping it answers each of the group's threads, even if the leader panics.
struct Leader<'a> {
    queue: &'a CommitQueue,
    tickets: Range<usize>,
    /// How many threads those are from.
    writers: usize,
    answers: Vec<Result<Committed>>,
}

impl Leader<'_> {
    /// Adds the batches that have arrived meanwhile to `group`. If none has, and fewer threads share this sync than
    /// the last one, it first waits briefly.
    fn admit_latecomers(&mut self, group: &mut Vec<Batch>) {
        let mut state = self.queue.state.lock();
        if state.waiting.is_empty() && state.writers < state.last_writers {
            self.queue.arrived.wait_for(&mut state, LINGER);
        }
        self.writers = state.writers;
        state.taken += state.waiting.len();
        self.tickets.end = state.taken;
        group.append(&mut state.waiting);
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        let halted = std::iter::repeat_with(|| Err(Error::halted()));
        let mut state = self.queue.state.lock();
        state.answers.extend(self.tickets.clone().zip(self.answers.drain(..).chain(halted)));
        state.has_leader = false;
        state.writers -= self.writers;
        state.last_writers = self.writers;
        self.queue.group_done.notify_all();
    }
}

impl Store {
    /// Applies a batch, durably and as a whole. After an error, none of it shows.
    ///
    /// # Errors
    ///
    /// [`Condition`](ErrorKind::Condition) if one of its conditions does not hold, [`Refused`](ErrorKind::Refused)
    /// for a write beneath a value or into a deleted entry, and [`Io`](ErrorKind::Io) if the disk fails.
    pub fn commit(&self, mut batch: Batch) -> Result<Committed> {
        let _files = self.prepare_batch(&mut batch)?;
        let Some(holder) = batch.files_held_by else { return self.commit_in_turn(batch) };
        match self.commit_in_turn(batch.clone()) {
            // The machine has met a twin, and the new id needs its own copy of the files.
            Err(error) if error.kind() == ErrorKind::Busy && self.shared().folder.me() != holder => {
                self.commit(batch)
            }
            answer => answer,
        }
    }

    /// Commits batches in order, each as [`commit`](Self::commit) would, and with as few syncs as it can. One that could not be
    /// made has its error for an answer.
    #[cfg(feature = "service")]
    pub(crate) fn commit_each(&self, batches: Vec<Result<Batch>>) -> Vec<Result<Committed>> {
        let mut answers = Vec::new();
        let mut group = Vec::new();
        for batch in batches {
            match batch.and_then(|mut batch| Ok((self.prepare_without_files(&mut batch)?, batch))) {
                Ok((true, batch)) => group.push(batch),
                alone => {
                    answers.extend(self.commit_all_in_turn(std::mem::take(&mut group)));
                    answers.push(alone.and_then(|(_, batch)| self.commit(batch)));
                }
            }
        }
        answers.extend(self.commit_all_in_turn(group));
        answers
    }

    /// Prepares a batch, unless it names files. Which of those it needs depends on the batches before it.
    #[cfg(feature = "service")]
    fn prepare_without_files(&self, batch: &mut Batch) -> Result<bool> {
        if batch.files_named().is_empty() { self.prepare_batch(batch).map(|_| true) } else { Ok(false) }
    }

    /// How many batches callers have given this process to commit.
    pub(crate) fn commits(&self) -> usize {
        self.inner.queue.state.lock().taken
    }

    fn commit_in_turn(&self, batch: Batch) -> Result<Committed> {
        self.commit_all_in_turn(vec![batch]).pop().expect("each batch has an answer")
    }

    /// Queues batches and waits for their answers. If no other thread is the leader, this one is.
    fn commit_all_in_turn(&self, batches: Vec<Batch>) -> Vec<Result<Committed>> {
        let queue = &self.inner.queue;
        let mut state = queue.state.lock();
        let first = state.taken + state.waiting.len();
        let own = first..first + batches.len();
        state.writers += usize::from(!batches.is_empty());
        state.waiting.extend(batches);
        queue.arrived.notify_one();
        loop {
            // A leader takes all that are waiting, so these are answered together.
            if own.clone().all(|ticket| state.answers.contains_key(&ticket)) {
                return own.filter_map(|ticket| state.answers.remove(&ticket)).collect();
            }
            if state.has_leader {
                queue.group_done.wait(&mut state);
                continue;
            }
            let mut group = std::mem::take(&mut state.waiting);
            let tickets = state.taken..state.taken + group.len();
            state.taken = tickets.end;
            state.has_leader = true;
            let writers = state.writers;
            MutexGuard::unlocked(&mut state, || {
                let mut leader = Leader { queue, tickets, writers, answers: Vec::new() };
                queue.is_waiting.store(true, Ordering::Relaxed);
                let answers = self.with_engine(|engine| {
                    queue.is_waiting.store(false, Ordering::Relaxed);
                    engine.commit_group(&mut group, |group| leader.admit_latecomers(group))
                });
                leader.answers = answers.unwrap_or_else(|error| vec![Err(error); group.len()]);
            });
        }
    }

    /// How many records `batch` would take now. It fails as a commit would, and writes nothing.
    pub(crate) fn rehearse(&self, batch: &Batch) -> Result<usize> {
        self.with_published(|now| {
            plan(&now.cached, &now.shared.objects, batch, now.written.author(&now.shared))?.records()
        })
    }

    /// What an earlier batch with the idempotency key of `batch` was told; `None` if there was none, or `batch`
    /// has no key. It fails if that was another request.
    ///
    /// A request whose operations depend on the tree asks with an empty batch that has its key and its
    /// [stated digest](Batch::state_digest), before it works them out.
    pub(crate) fn earlier_answer(&self, batch: &Batch) -> Result<Option<Committed>> {
        let Some(key) = &batch.idempotency_key else { return Ok(None) };
        let Some(answer) = self.with_engine(|engine| engine.answer_to(key))? else { return Ok(None) };
        let queued = self.published().written.queued.clone();
        Ok(Some(Committed { queued, ..answer.repeat_for(batch)? }))
    }

    /// Whether some request with this key has been answered.
    #[cfg(feature = "service")]
    pub(crate) fn has_answered(&self, key: &str) -> Result<bool> {
        Ok(self.with_engine(|engine| engine.answer_to(key))?.is_some())
    }

    fn commit_one(&self, op: impl FnOnce(&mut Batch) -> Result<&mut Batch>) -> Result<Committed> {
        let mut batch = Batch::new();
        op(&mut batch)?;
        self.commit(batch)
    }

    /// Commits one [`Batch::put`].
    pub fn put<T: Serialize + ?Sized>(&self, path: &str, value: &T) -> Result<Committed> {
        self.commit_one(|batch| batch.put(path, value))
    }

    /// Commits one [`Batch::patch`].
    pub fn patch<T: Serialize + ?Sized>(&self, path: &str, patch: &T) -> Result<Committed> {
        self.commit_one(|batch| batch.patch(path, patch))
    }

    /// Commits one [`Batch::remove`].
    pub fn remove(&self, path: &str) -> Result<Committed> {
        self.commit_one(|batch| batch.remove(path))
    }

    /// Commits one [`Batch::add`], and returns the new entry's path.
    pub fn add<T: Serialize + ?Sized>(&self, path: &str, value: &T) -> Result<String> {
        Ok(self.commit_one(|batch| batch.add(path, value))?.added.concat())
    }

    /// Commits one [`Batch::put_text`].
    pub fn put_text(&self, path: &str, text: &str, base: Option<&str>) -> Result<Committed> {
        self.commit_one(|batch| batch.put_text(path, text, base))
    }

    /// Commits one [`Batch::increment`].
    pub fn increment(&self, path: &str, by: i64) -> Result<Committed> {
        self.commit_one(|batch| batch.increment(path, by))
    }

    /// Commits one [`Batch::link`].
    pub fn link(&self, path: &str, entry: &str) -> Result<Committed> {
        self.commit_one(|batch| batch.link(path, entry))
    }
}
