//! Answers of any size, from the engine's blocking code to tokio, in bounded memory.
//!
//! Work waits while its client is behind. If other work wants its turn meanwhile, it writes the rest of its answer to a
//! [`Spool`], and so can end. Where that is not possible, a client that has stalled is cut off.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use futures_util::{Stream, StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, OwnedPermit};

use super::spool::{Spool, SpoolSpace};
use super::turns::{Turn, wanted_after};
use crate::errand::{self, Errand};
use crate::error::{Error, Result};
use crate::service::{App, blocking};

pub(super) const CHUNK_BYTES: usize = 64 << 10;
/// How many parts may be on their way to a client.
const QUEUED_PARTS: usize = 2;
/// How long work waits for its client in all, before it spools rather than keep others waiting.
const PATIENCE_BEFORE_SPOOLING: Duration = Duration::from_millis(20);
/// How long a client may take over one chunk while it keeps others waiting.
pub(super) const PATIENCE_BEFORE_CUTTING: Duration = Duration::from_secs(1);

/// The end of an answer that work writes to. A write fails once the client has gone.
pub(super) struct Outbox {
    chunk: Vec<u8>,
    sender: mpsc::Sender<Part>,
    turn: Option<Turn>,
    /// How long the work has waited for its client in this turn.
    waited: Duration,
    route: Route,
    space: Arc<SpoolSpace>,
    runtime: Handle,
}

/// Where the next chunk goes.
enum Route {
    /// To the client, or to a new spool if it is too slow.
    ClientOrSpool,
    Spool(Spool),
    /// To the client, which is cut off if it is too slow.
    Client,
    /// Nowhere. Something has been lost, so nothing may follow it.
    Cut,
}

enum Part {
    Chunk(Bytes),
    Spooled(Spool),
    Last(Result<Bytes>),
}

/// An outbox, and the bytes that come out of it.
pub(super) fn channel(app: &App) -> (Outbox, impl Stream<Item = Result<Bytes>> + Send + use<>) {
    let (outbox, receiver) = Outbox::new(app);
    (outbox, bytes_of(None, receiver))
}

impl Outbox {
    fn new(app: &App) -> (Self, mpsc::Receiver<Part>) {
        let (sender, receiver) = mpsc::channel(QUEUED_PARTS);
        let outbox = Self {
            chunk: Vec::new(),
            sender,
            turn: None,
            waited: Duration::ZERO,
            route: Route::ClientOrSpool,
            space: app.spool_space.clone(),
            runtime: Handle::current(),
        };
        (outbox, receiver)
    }

    /// Waits for a turn, which lasts until the end of the next [`fill`](Self::fill). It fails if the client goes first.
    pub async fn wait_for_turn(&mut self, turn: impl Future<Output = Option<Turn>>) -> Result<()> {
        self.turn = tokio::select! {
            biased;
            () = self.sender.closed() => return Err(errand::abandoned()),
            turn = turn => turn,
        };
        self.waited = Duration::ZERO;
        Ok(())
    }

    /// Keeps an answer that may be of any length off the disk.
    pub fn never_spool(&mut self) {
        self.route = Route::Client;
    }

    /// Runs `work` as an errand, on a thread where it may block. What it wrote last stays here until it is sent.
    pub async fn fill<T: Send + 'static>(
        mut self,
        work: impl FnOnce(&mut Self) -> Result<T> + Send + 'static,
    ) -> Result<(Self, T)> {
        let filled = blocking(move || {
            let sender = self.sender.clone();
            let _errand = Errand::begin(move || sender.is_closed());
            let done = work(&mut self)?;
            self.turn = None;
            Ok((self, done))
        });
        let (mut outbox, done) = filled.await?;
        match std::mem::replace(&mut outbox.route, Route::ClientOrSpool) {
            Route::Spool(spool) => outbox.send_part(Part::Spooled(spool)).await?,
            Route::Cut => return Err(Error::output(too_slow())),
            Route::ClientOrSpool | Route::Client => {}
        }
        Ok((outbox, done))
    }

    /// Sends what work has left here, and then `more`.
    pub async fn send(&mut self, more: &[u8]) -> Result<()> {
        let mut chunk = std::mem::take(&mut self.chunk);
        chunk.extend_from_slice(more);
        if chunk.is_empty() { Ok(()) } else { self.send_part(Part::Chunk(chunk.into())).await }
    }

    /// Sends `notice` if that needs no waiting, and otherwise drops it. It fails if the client has gone or been cut off.
    pub fn offer(&self, notice: Vec<u8>) -> Result<()> {
        if self.sender.is_closed() || matches!(self.route, Route::Cut) {
            return Err(errand::abandoned());
        }
        // It must not overtake bytes that wait here or in a spool, which may be the rest of a frame.
        if self.chunk.is_empty()
            && !matches!(self.route, Route::Spool(_))
            && let Ok(room) = self.sender.try_reserve()
        {
            room.send(Part::Chunk(notice.into()));
        }
        Ok(())
    }

    async fn send_part(&self, part: Part) -> Result<()> {
        self.sender.send(part).await.map_err(|_| errand::abandoned())
    }

    /// Waits until the client has begun to take the last of what was sent.
    pub async fn caught_up(&self) -> Result<()> {
        self.sender.reserve_many(QUEUED_PARTS).await.map(drop).map_err(|_| errand::abandoned())
    }

    /// Ends once the client has gone.
    pub async fn closed(&self) {
        self.sender.closed().await;
    }

    fn deliver(&mut self, chunk: Vec<u8>) -> io::Result<()> {
        // Any failure below leaves the route cut.
        let mut spool = match std::mem::replace(&mut self.route, Route::Cut) {
            Route::Cut => return Err(too_slow()),
            Route::Client => return self.deliver_or_cut([Part::Chunk(chunk.into())]),
            Route::Spool(_) if self.sender.is_closed() => return Err(io::ErrorKind::BrokenPipe.into()),
            Route::Spool(spool) => spool,
            Route::ClientOrSpool => {
                if let Some(room) =
                    self.wait_for_room(PATIENCE_BEFORE_SPOOLING.saturating_sub(self.waited))?
                {
                    room.send(Part::Chunk(chunk.into()));
                    self.route = Route::ClientOrSpool;
                    return Ok(());
                }
                match Spool::create(&self.space) {
                    Ok(spool) => spool,
                    Err(_) => return self.deliver_or_cut([Part::Chunk(chunk.into())]),
                }
            }
        };
        if spool.append(&chunk).is_err() {
            return self.deliver_or_cut([Part::Spooled(spool), Part::Chunk(chunk.into())]);
        }
        self.route = Route::Spool(spool);
        Ok(())
    }

    fn deliver_or_cut(&mut self, parts: impl IntoIterator<Item = Part>) -> io::Result<()> {
        for part in parts {
            self.wait_for_room(PATIENCE_BEFORE_CUTTING)?.ok_or_else(too_slow)?.send(part);
        }
        self.route = Route::Client;
        Ok(())
    }

    /// Gives `None` if there is no room after `patience`, and the turn is wanted.
    fn wait_for_room(&mut self, patience: Duration) -> io::Result<Option<OwnedPermit<Part>>> {
        let started = Instant::now();
        let room = self.runtime.block_on(async {
            tokio::select! {
                biased;
                room = self.sender.clone().reserve_owned() => room.map(Some),
                () = wanted_after(self.turn.as_ref(), patience) => Ok(None),
            }
        });
        self.waited += started.elapsed();
        room.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

pub(super) fn too_slow() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "the client stalled while others were waiting for its turn")
}

impl Write for Outbox {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunk.len() >= CHUNK_BYTES {
            self.flush()?;
        }
        let len = bytes.len().min(CHUNK_BYTES);
        self.chunk.extend_from_slice(&bytes[..len]);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        let chunk = std::mem::take(&mut self.chunk);
        if chunk.is_empty() { Ok(()) } else { self.deliver(chunk) }
    }
}

fn bytes_of(
    first: Option<Part>,
    mut receiver: mpsc::Receiver<Part>,
) -> impl Stream<Item = Result<Bytes>> + Send {
    let parts = stream::iter(first).chain(stream::poll_fn(move |context| receiver.poll_recv(context)));
    parts.flat_map(|part| match part {
        Part::Chunk(chunk) => stream::iter([Ok(chunk)]).left_stream(),
        Part::Last(last) => {
            // The client sees only a cut connection.
            let last = last.inspect_err(|error| tracing::warn!("an answer was cut off: {error}"));
            stream::iter([last]).left_stream()
        }
        Part::Spooled(spool) => stream::try_unfold(spool, next_spooled).right_stream(),
    })
}

async fn next_spooled(mut spool: Spool) -> Result<Option<(Bytes, Spool)>> {
    let read = blocking(move || {
        let chunk = spool.read(CHUNK_BYTES).map_err(Error::output)?;
        Ok((!chunk.is_empty()).then(|| (chunk.into(), spool)))
    });
    read.await
}

/// A body of what `work` writes in its `turn`, on a thread where it may block.
pub(super) async fn body(
    app: &App,
    turn: Option<Turn>,
    work: impl FnOnce(&mut Outbox) -> Result<()> + Send + 'static,
) -> Result<Body> {
    body_of_task(app, async move |outbox| Ok(Outbox { turn, ..outbox }.fill(work).await?.0)).await
}

/// A body of what `task` writes.
///
/// An error before the first chunk is returned, so that it can be the response's status. A later one cuts
/// the connection, so that the client cannot take a part for the whole.
pub(super) async fn body_of_task<F: Future<Output = Result<Outbox>> + Send + 'static>(
    app: &App,
    task: impl FnOnce(Outbox) -> F,
) -> Result<Body> {
    let (outbox, mut receiver) = Outbox::new(app);
    let sender = outbox.sender.clone();
    let task = task(outbox);
    tokio::spawn(async move {
        let last = task.await.map(|outbox| outbox.chunk.into());
        // Nobody listens if the client has gone.
        let _ = sender.send(Part::Last(last)).await;
    });
    match receiver.recv().await {
        Some(Part::Last(whole)) => whole.map(Body::from),
        first => Ok(Body::from_stream(bytes_of(first, receiver))),
    }
}
