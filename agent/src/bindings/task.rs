//! A request on a thread of its own. Its app takes its steps one by one, and may give up at any time.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, SendTimeoutError, Sender};

use super::access::CHECK_INTERVAL;
use super::handle::{App, Handle, answer};
use crate::calls::Caller;
use crate::calls::wire::{CHUNK_BYTES, Chunks, OutputFrames};
use crate::error::{Error, ErrorKind};

/// What a task has for its app.
pub enum Step {
    /// Some bytes of a file, or of the lines of a watch.
    Output(Vec<u8>),
    /// It waits for [`Task::give`].
    WantsInput,
    /// Something that its user should know.
    Warning(String),
    /// The last step, with an answer as [`Handle::run`] gives it.
    Done(String),
}

/// Dropping it cancels the request.
pub struct Task {
    handle: Handle,
    steps: Receiver<Step>,
    /// The answer does not queue behind the steps, so that the thread can always end.
    done: Receiver<String>,
    input: Sender<Vec<u8>>,
    is_cancelled: Arc<AtomicBool>,
}

/// Waits until the app has room for `step`, or has gone.
fn send(steps: &Sender<Step>, mut step: Step, caller: &dyn Caller) -> io::Result<()> {
    loop {
        caller.check().map_err(io::Error::other)?;
        match steps.send_timeout(step, CHECK_INTERVAL) {
            Ok(()) => return Ok(()),
            Err(SendTimeoutError::Timeout(unsent)) => step = unsent,
            Err(SendTimeoutError::Disconnected(_)) => return Err(io::ErrorKind::BrokenPipe.into()),
        }
    }
}

/// Waits for the app's next chunk. An app that has gone is an error, so that a part of a file is never taken for all of it.
fn receive(input: &Receiver<Vec<u8>>, caller: &dyn Caller) -> io::Result<Option<Vec<u8>>> {
    loop {
        caller.check().map_err(io::Error::other)?;
        match input.recv_timeout(CHECK_INTERVAL) {
            Ok(chunk) => return Ok(Some(chunk).filter(|chunk| !chunk.is_empty())),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(io::ErrorKind::BrokenPipe.into()),
        }
    }
}

impl Task {
    /// Starts a request.
    pub fn start(handle: &Handle, request: String) -> Self {
        let (step_sender, steps) = crossbeam_channel::bounded(1);
        let (done_sender, done) = crossbeam_channel::bounded(1);
        let (input, chunks) = crossbeam_channel::unbounded();
        let is_cancelled = Arc::<AtomicBool>::default();
        let silent =
            App { handle: handle.clone(), is_cancelled: is_cancelled.clone(), warn: Arc::new(|_| ()) };
        let failed = done_sender.clone();
        let work = move || {
            let (steps, listener) = (step_sender.clone(), silent.clone());
            // This fails only if the app has gone, which the request finds out by itself.
            let warn =
                Arc::new(move |warning: &str| drop(send(&steps, Step::Warning(warning.into()), &listener)));
            let app = App { warn, ..silent };
            let mut input = Chunks::new(|| {
                send(&step_sender, Step::WantsInput, &app)?;
                receive(&chunks, &app)
            });
            let frames = OutputFrames(|bytes: &[u8]| send(&step_sender, Step::Output(bytes.into()), &app));
            let mut output = BufWriter::with_capacity(CHUNK_BYTES, frames);
            let outcome = app.handle.run_for(&app, &request, &mut input, &mut output);
            let outcome = outcome.and_then(|value| output.flush().map(|()| value).map_err(Error::output));
            // Whatever has failed after the store was closed has failed because of that.
            let _ =
                done_sender.send(answer(outcome.map_err(|error| app.check().err().unwrap_or(error)), &[]));
        };
        if let Err(error) = std::thread::Builder::new().name("leaflog-task".into()).spawn(work) {
            let _ = failed
                .send(answer(Err(Error::new(ErrorKind::Io, error).within("cannot start a thread")), &[]));
        }
        Self { handle: handle.clone(), steps, done, input, is_cancelled }
    }

    /// The next step, or `None` if there is none within `timeout`.
    pub fn next(&self, timeout: Duration) -> Option<Step> {
        if let Err(error) = self.handle.must_not_be_inherited() {
            return Some(Step::Done(answer(Err(error), &[])));
        }
        match self.steps.recv_timeout(timeout) {
            Ok(step) => Some(step),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => {
                let ended = || answer(Err(Error::refused("this has ended already")), &[]);
                Some(Step::Done(self.done.try_recv().unwrap_or_else(|_| ended())))
            }
        }
    }

    /// Answers [`Step::WantsInput`]. No bytes at all end the input.
    pub fn give(&self, chunk: Vec<u8>) {
        // If the request has failed meanwhile, its last step says why.
        let _ = self.input.send(chunk);
    }

    /// Ends the request as soon as that is safe. A write that has begun may still take effect.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::SeqCst);
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.cancel();
    }
}
