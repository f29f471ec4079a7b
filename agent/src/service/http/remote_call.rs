//! Runs one call of a command in the service, on a thread of its own.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::outbox::{CHUNK_BYTES, Outbox};
use super::seats::{Kept, Seat};
use crate::calls::wire::{self, Chunks, OutputFrames, Tag};
use crate::calls::{self, Caller, Demand, Io, RunningService, stopping};
use crate::errand;
use crate::error::{Error, Result};
use crate::service::{App, Stop};

/// The least time between two frames of progress, and between two pings.
const NOTICE_INTERVAL: Duration = Duration::from_millis(100);
/// How long a stopping service still waits for input, so that a command that has just connected gets its call served.
const LAST_CALL_GRACE: Duration = Duration::from_millis(500);

/// The frames that a command has sent.
pub(super) struct Inbox {
    frames: mpsc::Receiver<(Tag, Vec<u8>)>,
    stop: Stop,
}

impl Inbox {
    pub fn new(frames: mpsc::Receiver<(Tag, Vec<u8>)>, app: &App) -> Self {
        Self { frames, stop: app.stop.clone() }
    }

    pub async fn receive(&mut self, expected: Tag) -> Result<Vec<u8>> {
        let frame = tokio::select! {
            frame = self.frames.recv() => frame,
            () = end_of_grace(&self.stop) => return Err(stopping()),
        };
        frame.filter(|(tag, _)| *tag == expected).map(|(_, bytes)| bytes).ok_or_else(errand::abandoned)
    }
}

/// Ends a short while after the service has begun to stop.
pub(super) async fn end_of_grace(stop: &Stop) {
    stop.wait().await;
    tokio::time::sleep(LAST_CALL_GRACE).await;
}

/// Runs the call that has this name, and writes its answer to `outbox`. It fails only if the command has gone.
pub(super) async fn run(
    name: String,
    arguments: Vec<u8>,
    mut inbox: Inbox,
    outbox: Outbox,
    seat: &Arc<Seat>,
    app: &App,
) -> Result<(Outbox, Inbox)> {
    let seat = seat.clone();
    let app = app.clone();
    let runtime = Handle::current();
    let answered = outbox.fill(move |outbox| {
        let command = RemoteCommand {
            outbox: Mutex::new(outbox),
            kept: Mutex::new(Some(seat.keep())),
            seat,
            last_progress: Mutex::new(None),
            last_ping: Mutex::new(Some(Instant::now())),
            app,
            runtime,
        };
        command.answer(&name, &arguments, &mut inbox).map_err(Error::output)?;
        Ok(inbox)
    });
    answered.await
}

/// The `agent` command at the other end of the connection.
struct RemoteCommand<'a> {
    outbox: Mutex<&'a mut Outbox>,
    seat: Arc<Seat>,
    /// `None` while the call waits for the command's input.
    kept: Mutex<Option<Kept>>,
    last_progress: Mutex<Option<Instant>>,
    last_ping: Mutex<Option<Instant>>,
    app: App,
    runtime: Handle,
}

impl RemoteCommand<'_> {
    fn answer(&self, name: &str, arguments: &[u8], inbox: &mut Inbox) -> io::Result<()> {
        let mut input = Chunks::new(|| self.next_input(inbox));
        let frames = OutputFrames(|bytes: &[u8]| self.send(Tag::Output, bytes));
        let mut output = BufWriter::with_capacity(CHUNK_BYTES, frames);
        let mut io = Io { input: &mut input, output: &mut output, caller: self };
        let outcome = calls::dispatch(name, arguments, &self.app.store, &mut io);
        if let Err(error) = &outcome {
            tracing::debug!("command {} failed: {}", name.escape_debug(), error.to_string().escape_debug());
        }
        output.flush()?;
        wire::send_outcome(*self.outbox.lock(), outcome)
    }

    fn next_input(&self, inbox: &mut Inbox) -> io::Result<Option<Vec<u8>>> {
        self.check().map_err(io::Error::other)?;
        self.send(Tag::Read, &[])?;
        *self.kept.lock() = None;
        let chunk = self.runtime.block_on(inbox.receive(Tag::Input)).map_err(io::Error::other)?;
        *self.kept.lock() = Some(self.seat.keep());
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }

    fn send(&self, tag: Tag, bytes: &[u8]) -> io::Result<()> {
        let mut outbox = self.outbox.lock();
        wire::send(*outbox, tag, bytes)?;
        outbox.flush()
    }

    /// Sends a frame that the command can do without. Work sends these while it holds locks, so it never waits for room.
    fn offer(&self, tag: Tag, bytes: &[u8]) -> Result<()> {
        self.outbox.lock().offer(wire::frame(tag, bytes))
    }
}

/// Whether [`NOTICE_INTERVAL`] has passed since `last`, or there was none. If so, the next interval starts now.
fn is_due(last: &Mutex<Option<Instant>>) -> bool {
    let mut last = last.lock();
    let due = last.is_none_or(|last| last.elapsed() >= NOTICE_INTERVAL);
    if due {
        *last = Some(Instant::now());
    }
    due
}

impl Caller for RemoteCommand<'_> {
    fn progress(&self, label: &str, done: u64, total: Option<u64>) {
        if (done == 0 || is_due(&self.last_progress))
            && let Ok(frame) = wire::encode(&(label, done, total))
        {
            // This fails only if the command has gone, and sending the answer will then fail too.
            let _ = self.offer(Tag::Progress, &frame);
        }
    }

    fn warn(&self, message: &str) {
        // This fails only if the command has gone, and sending the answer will then fail too.
        let _ = self.send(Tag::Warning, message.as_bytes());
    }

    fn check(&self) -> Result<()> {
        if self.app.stop.is_set() {
            return Err(stopping());
        }
        if is_due(&self.last_ping) {
            self.offer(Tag::Ping, &[])?;
        }
        errand::check()
    }

    fn service(&self) -> Option<&RunningService> {
        Some(&self.app.running)
    }

    fn wait_for_turn(&self, demand: Demand) -> Result<()> {
        self.runtime.block_on(self.outbox.lock().wait_for_turn(self.app.command_turns.take(demand)))
    }
}
