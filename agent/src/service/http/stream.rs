//! Bodies of any size, between tokio and the engine's blocking code, in bounded memory.

use std::io::{self, Write};

use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use crate::error::Result;
use crate::service::blocking;

const CHUNK_BYTES: usize = 64 << 10;

/// The blocking end of a response. A write waits while the client is behind, and fails once it is gone.
pub(super) struct Sink {
    chunk: Vec<u8>,
    to: mpsc::Sender<Piece>,
}

enum Piece {
    More(Bytes),
    Last(Result<Bytes>),
}

impl Sink {
    pub fn is_closed(&self) -> bool {
        self.to.is_closed()
    }
}

impl Write for Sink {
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
        self.to.blocking_send(Piece::More(chunk.into())).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// A body of what `fill` writes, on a thread where it may block.
///
/// An error before the first chunk is returned, so that it can be the response's status. A later one cuts
/// the connection, so that the client cannot take a part for the whole.
pub(super) async fn body(fill: impl FnOnce(&mut Sink) -> Result<()> + Send + 'static) -> Result<Body> {
    let (to, mut from) = mpsc::channel(2);
    let mut sink = Sink { chunk: Vec::new(), to: to.clone() };
    tokio::spawn(async move {
        let last = blocking(move || fill(&mut sink).map(|()| sink.chunk.into())).await;
        // Nobody listens if the client has gone.
        let _ = to.send(Piece::Last(last)).await;
    });
    let first = match from.recv().await {
        Some(Piece::Last(whole)) => return whole.map(Body::from),
        first => first,
    };
    let pieces = stream::iter(first).chain(stream::poll_fn(move |context| from.poll_recv(context)));
    Ok(Body::from_stream(pieces.map(|piece| match piece {
        Piece::More(chunk) => Ok(chunk),
        Piece::Last(last) => last,
    })))
}

/// A request's body, for code that blocks. It fails, and does not merely end, if the client goes or stalls.
pub(super) fn reader(body: Body, app: &crate::service::App) -> impl io::Read + Send + use<> {
    let (runtime, timeout) = (tokio::runtime::Handle::current(), app.client_timeout);
    let mut chunks = body.into_data_stream();
    crate::calls::wire::Chunks::new(move || {
        let next = runtime.block_on(async { tokio::time::timeout(timeout, chunks.next()).await })?;
        next.map(|chunk| chunk.map(Vec::from).map_err(io::Error::other)).transpose()
    })
}
