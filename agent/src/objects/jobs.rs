//! Hashing and compression on all cores, with the results in the order in which the work was given.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{Receiver, sync_channel};

use crate::parallel;

/// Handing less than this to another thread costs more than it saves.
const SMALL_BYTES: usize = 16 << 10;

/// How many jobs one queue may have under way. It bounds memory, and does not depend on the number of
/// cores, since it decides the order of reads and writes.
pub(super) const DEPTH: usize = 24;

enum QueuedJob<T> {
    Done(T),
    Running(Receiver<std::thread::Result<T>>),
}

/// A queue of computations, which touch no file.
pub(super) struct Jobs<T>(VecDeque<QueuedJob<T>>);

impl<T: Send + 'static> Jobs<T> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Starts `work`, which goes over about `bytes` bytes.
    pub fn push(&mut self, bytes: usize, work: impl FnOnce() -> T + Send + 'static) {
        let pool = if bytes < SMALL_BYTES { None } else { parallel::pool() };
        self.0.push_back(match pool {
            None => QueuedJob::Done(work()),
            Some(pool) => {
                let (sender, receiver) = sync_channel(1);
                pool.spawn(move || {
                    // A panic goes to whoever takes the result. On this thread it would abort the process.
                    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
                    // Nobody listens if the queue has been dropped.
                    drop(sender.send(outcome));
                });
                QueuedJob::Running(receiver)
            }
        });
    }

    /// Waits for the oldest result, if more than `keep` are queued.
    pub fn pop_beyond(&mut self, keep: usize) -> Option<T> {
        if self.0.len() <= keep {
            return None;
        }
        self.0.pop_front().map(|job| match job {
            QueuedJob::Done(result) => result,
            QueuedJob::Running(receiver) => {
                let outcome = receiver.recv().expect("a job always sends its result");
                outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
            }
        })
    }
}
