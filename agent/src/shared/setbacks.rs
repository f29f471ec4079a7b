//! Upkeep that has failed, and will be tried again.
//!
//! Nobody waits for the result of such work, so its error has no caller to go to. It goes to the log once, and
//! stays among the status's warnings until the same work succeeds.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::errand;
use crate::error::Result;

/// The warning for each task whose last attempt failed.
#[derive(Default)]
pub(crate) struct Setbacks(Mutex<BTreeMap<String, String>>);

impl Setbacks {
    /// Notes how an attempt ended, and returns its result if it has one.
    /// `task` completes the words "could not", and is the same at each attempt.
    pub fn note<T>(&self, task: &str, outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(done) => {
                self.0.lock().remove(task);
                Some(done)
            }
            // Work that was told to stop has not failed.
            Err(_) if errand::check().is_err() => None,
            Err(error) => {
                let warning = format!("this machine could not {task}, and will try again: {error}");
                let earlier = self.0.lock().insert(task.into(), warning.clone());
                if earlier.as_ref() != Some(&warning) {
                    tracing::warn!("{warning}");
                }
                None
            }
        }
    }

    /// As [`note`](Self::note), for work of which only a failure to delete a file is a setback. Any other error is the
    /// caller's.
    pub fn note_tidying<T: Default>(&self, task: &str, outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(error) if !error.is_of_tidying() => Err(error),
            outcome => Ok(self.note(task, outcome).unwrap_or_default()),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        self.0.lock().values().cloned().collect()
    }
}
