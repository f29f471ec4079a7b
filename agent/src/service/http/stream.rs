//! Bodies of any size, between tokio and the engine's blocking code, in bounded memory.

use std::io::{self, Write};

use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use crate::calls::wire::Chunks;
use crate::error::Result;
use crate::service::{App, blocking};

const CHUNK_BYTES: usize = 64 << 10;

/// The blocking end of a response. A write waits while the client is behind, and fails once it is gone.
pub(super) struct BodyWriter {
    chunk: Vec<u8>,
    sender: mpsc::Sender<BodyPart>,
}

enum BodyPart {
    More(Bytes),
    Last(Result<Bytes>),
}

impl BodyWriter {
    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

impl Write for BodyWriter {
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
        self.sender.blocking_send(BodyPart::More(chunk.into())).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// A body of what `fill` writes, on a thread where it may block.
///
/// An error before the first chunk is returned, so that it can be the response's status. A later one cuts
/// the connection, so that the client cannot take a part for the whole.
pub(super) async fn body(fill: impl FnOnce(&mut BodyWriter) -> Result<()> + Send + 'static) -> Result<Body> {
    let (sender, mut receiver) = mpsc::channel(2);
    let mut writer = BodyWriter { chunk: Vec::new(), sender: sender.clone() };
    tokio::spawn(async move {
        let last = blocking(move || {
            fill(&mut writer)?;
            Ok(writer.chunk.into())
        });
        // Nobody listens if the client has gone.
        let _ = sender.send(BodyPart::Last(last.await)).await;
    });
    let first = match receiver.recv().await {
        Some(BodyPart::Last(whole)) => return whole.map(Body::from),
        first => first,
    };
    let parts = stream::iter(first).chain(stream::poll_fn(move |context| receiver.poll_recv(context)));
    Ok(Body::from_stream(parts.map(|part| match part {
        BodyPart::More(chunk) => Ok(chunk),
        BodyPart::Last(last) => last,
    })))
}

/// A request's body, for code that blocks. It fails, and does not merely end, if the client goes or stalls.
pub(super) fn reader(body: Body, app: &App) -> impl io::Read + Send + use<> {
    let runtime = tokio::runtime::Handle::current();
    let timeout = app.client_timeout;
    let mut chunks = body.into_data_stream();
    Chunks::new(move || {
        let next = runtime.block_on(async { tokio::time::timeout(timeout, chunks.next()).await })?;
        next.map(|chunk| chunk.map(Vec::from).map_err(io::Error::other)).transpose()
    })
}
