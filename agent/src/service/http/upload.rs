//! Reading a request's body, so that a slow client holds nothing that others need.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, BodyDataStream};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use futures_util::StreamExt;
use hyper::body::Body as _;
use tokio::time::timeout;

use super::outbox::{CHUNK_BYTES, PATIENCE_BEFORE_CUTTING, too_slow};
use super::reply::{Failure, Reply};
use super::seats::{Kept, Seat};
use super::spool::Spool;
use super::turns::{SMALL_BODY_BYTES, Turn, wanted_after};
use super::understood;
use crate::calls::wire::Chunks;
use crate::error::{Error, ErrorKind};
use crate::service::{App, blocking};

/// The largest body that is held in memory. Files are streamed, and have no limit.
const MAX_BODY_BYTES: usize = 64 << 20;

/// A whole body, as text.
pub(super) struct TextBody(pub String, pub BodyTurn);

/// A whole body, as it is.
pub(super) struct BytesBody(pub Vec<u8>, pub BodyTurn);

/// Leave to hold a body in memory. Keep it until the body is dropped.
#[derive(Default)]
pub(super) struct BodyTurn {
    _turn: Option<Turn>,
    _seat: Option<Kept>,
}

impl FromRequest<App> for TextBody {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &App) -> Reply<Self> {
        let headers = request.headers().clone();
        let BytesBody(bytes, turn) = BytesBody::from_request(request, app).await?;
        understood::check_charset(&headers, &bytes)?;
        let text = String::from_utf8(bytes).map_err(|_| Error::invalid("the body is not UTF-8"))?;
        Ok(Self(text, turn))
    }
}

impl FromRequest<App> for BytesBody {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &App) -> Reply<Self> {
        let (parts, body) = request.into_parts();
        let (start, mut bytes) = receive(body, app).await?;
        let seat = parts.extensions.get::<Arc<Seat>>().map(Seat::keep);
        let mut turn = None;
        if let Some(mut spool) = start {
            turn = Some(app.http_turns.large_bodies.take().await);
            let read = blocking(move || {
                spool.append(&bytes).and_then(|()| spool.read(MAX_BODY_BYTES)).map_err(cannot_spool)
            });
            bytes = read.await?;
        }
        Ok(Self(bytes, BodyTurn { _turn: turn, _seat: seat }))
    }
}

/// Waits for all of a body. It gives the start of a large one in a spool, and the rest in memory.
async fn receive(body: Body, app: &App) -> Reply<(Option<Spool>, Vec<u8>)> {
    let too_large = || {
        let message = format!("the body is over {} MiB; use `agent import`, or a file", MAX_BODY_BYTES >> 20);
        Error::new(ErrorKind::TooLarge, message)
    };
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large().into());
    }
    let mut chunks = body.into_data_stream();
    let mut start = None;
    let mut rest = Vec::new();
    let mut len = 0;
    let stalled = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body stopped arriving");
    while let Some(chunk) = timeout(app.client_timeout, chunks.next()).await.map_err(stalled)? {
        let chunk = chunk.map_err(|error| Error::invalid(format_args!("the body was cut off: {error}")))?;
        len += chunk.len();
        if len > MAX_BODY_BYTES {
            return Err(too_large().into());
        }
        rest.extend_from_slice(&chunk);
        if len > SMALL_BODY_BYTES && rest.len() >= CHUNK_BYTES {
            let bytes = std::mem::take(&mut rest);
            let space = app.spool_space.clone();
            let appended = blocking(move || {
                let mut spool = start.map_or_else(|| Spool::create(&space), Ok).map_err(cannot_spool)?;
                spool.append(&bytes).map_err(cannot_spool)?;
                Ok(spool)
            });
            start = Some(appended.await?);
        }
    }
    Ok((start, rest))
}

fn cannot_spool(error: io::Error) -> Error {
    Error::new(ErrorKind::Busy, format_args!("cannot keep the body in the state's directory: {error}"))
}

/// A file's bytes, for code that blocks. It fails, and does not merely end, if the client goes or stalls.
pub(super) fn reader(body: Body, seat: Arc<Seat>, app: &App) -> impl io::Read + Send + use<> {
    let runtime = tokio::runtime::Handle::current();
    let mut upload = FileUpload {
        chunks: body.into_data_stream(),
        seat,
        app: app.clone(),
        len: 0,
        turn: None,
        waited: Duration::ZERO,
    };
    Chunks::new(move || runtime.block_on(upload.next()))
}

struct FileUpload {
    chunks: BodyDataStream,
    seat: Arc<Seat>,
    app: App,
    len: u64,
    turn: Option<Turn>,
    /// How long the client has taken over the chunk that it is sending. A trickle of bytes does not reset it.
    waited: Duration,
}

impl FileUpload {
    async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.len > SMALL_BODY_BYTES as u64 && self.turn.is_none() {
            // Nothing is read meanwhile, so the silence is not the client's.
            let _kept = self.seat.keep();
            self.turn = Some(self.app.http_turns.transfers.take().await);
        }
        let started = Instant::now();
        let patience = PATIENCE_BEFORE_CUTTING.saturating_sub(self.waited);
        let next = tokio::select! {
            biased;
            next = timeout(self.app.client_timeout, self.chunks.next()) => next?,
            () = wanted_after(self.turn.as_ref(), patience) => return Err(too_slow()),
        };
        let Some(bytes) = next.transpose().map_err(io::Error::other)? else { return Ok(None) };
        let whole_chunks = self.len / CHUNK_BYTES as u64;
        self.len += bytes.len() as u64;
        let has_ended_a_chunk = self.len / CHUNK_BYTES as u64 > whole_chunks;
        self.waited = if has_ended_a_chunk { Duration::ZERO } else { self.waited + started.elapsed() };
        Ok(Some(bytes.into()))
    }
}
