//! The service's end of a command's calls. Only the private socket has this route.

use std::io::{self, BufWriter, Read, Write};
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::response::IntoResponse;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;

use super::{ClientConnection, Seat};
use crate::calls::wire::{self, Chunks, Tag};
use crate::calls::{self, Caller, Io, RunningService};
use crate::error::{Error, ErrorKind, Result};
use crate::service::App;

/// The least time between two frames of progress, and between two pings that look whether the command is still there.
const NOTICE_INTERVAL: Duration = Duration::from_millis(100);
/// How long a stopping service still waits for input, so that a command that has just connected gets its call served.
const LAST_CALL_GRACE: Duration = Duration::from_millis(500);

pub(super) async fn upgrade(
    State(app): State<App>,
    Extension(seat): Extension<Seat>,
    request: Request,
) -> impl IntoResponse {
    tokio::spawn(async move {
        // The command sees its connection close, and says so.
        let Ok(upgraded) = hyper::upgrade::on(request).await else { return };
        let Ok(parts) = upgraded.downcast::<TokioIo<ClientConnection>>() else { return };
        let mut connection = parts.io.into_inner();
        // A command's output may be going to a pager, for as long as its user likes.
        connection.as_mut().set_timeout_pinned(None);
        let socket = BlockingSocket {
            connection,
            read_ahead: parts.read_buf,
            runtime: Handle::current(),
            app: app.clone(),
        };
        tokio::task::spawn_blocking(move || {
            let command = RemoteCommand::new(socket, app);
            // A call that fails sends its own error. An error here means that the command has gone.
            while command.answer().is_ok() {}
            drop(seat);
        });
    });
    (StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, wire::PROTOCOL)])
}

/// The upgraded connection, for code that blocks.
struct BlockingSocket {
    connection: ClientConnection,
    read_ahead: Bytes,
    runtime: Handle,
    app: App,
}

impl Read for BlockingSocket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if !self.read_ahead.is_empty() {
            let early = self.read_ahead.split_to(into.len().min(self.read_ahead.len()));
            return Read::read(&mut &early[..], into);
        }
        self.runtime.block_on(async {
            tokio::select! {
                read = self.connection.read(into) => read,
                () = async { self.app.stop.wait().await; tokio::time::sleep(LAST_CALL_GRACE).await } => {
                    Err(io::Error::other(stopping()))
                }
            }
        })
    }
}

impl Write for BlockingSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(self.connection.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.runtime.block_on(self.connection.flush())
    }
}

fn stopping() -> Error {
    Error::new(ErrorKind::Busy, "the service is stopping; run the command again")
}

/// The `agent` command at the other end of the connection.
struct RemoteCommand {
    socket: Mutex<BlockingSocket>,
    last_progress: Mutex<Instant>,
    last_ping: Mutex<Instant>,
    app: App,
}

impl RemoteCommand {
    fn new(socket: BlockingSocket, app: App) -> Self {
        let now = Instant::now();
        Self { socket: Mutex::new(socket), last_progress: Mutex::new(now), last_ping: Mutex::new(now), app }
    }

    fn send(&self, tag: Tag, bytes: &[u8]) -> io::Result<()> {
        wire::send(&mut *self.socket.lock(), tag, bytes)
    }

    fn receive(&self, expected: Tag) -> io::Result<Vec<u8>> {
        let (tag, bytes) = wire::receive(&mut *self.socket.lock())?;
        if tag == expected { Ok(bytes) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    /// Serves one call.
    fn answer(&self) -> io::Result<()> {
        let name = String::from_utf8_lossy(&self.receive(Tag::Name)?).into_owned();
        let arguments = self.receive(Tag::Arguments)?;
        tracing::debug!("command {}", name.escape_debug());
        let mut input = Chunks::new(|| {
            self.check().map_err(io::Error::other)?;
            self.send(Tag::Read, &[])?;
            Ok(Some(self.receive(Tag::Input)?).filter(|chunk| !chunk.is_empty()))
        });
        let mut output = BufWriter::with_capacity(64 << 10, self);
        let mut io = Io { input: &mut input, output: &mut output, caller: self };
        let outcome = calls::dispatch(&name, &arguments, &self.app.store, &mut io);
        output.flush()?;
        match outcome {
            Ok(reply) => self.send(Tag::Reply, &reply),
            Err(error) => self.send(Tag::Failure, &serde_json::to_vec(&(error.kind(), error.to_string()))?),
        }
    }
}

impl Write for &RemoteCommand {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(wire::CHUNK_BYTES)];
        self.send(Tag::Output, chunk)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether [`NOTICE_INTERVAL`] has passed since `last`. If it has, the next interval starts now.
fn is_due(last: &Mutex<Instant>) -> bool {
    let mut last = last.lock();
    let due = last.elapsed() >= NOTICE_INTERVAL;
    if due {
        *last = Instant::now();
    }
    due
}

impl Caller for RemoteCommand {
    fn progress(&self, label: &str, done: u64, total: Option<u64>) {
        if (done == 0 || is_due(&self.last_progress))
            && let Ok(frame) = wire::encode(&(label, done, total))
        {
            // This fails only if the command has gone, and sending the answer will then fail too.
            let _ = self.send(Tag::Progress, &frame);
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
            self.send(Tag::Ping, &[]).map_err(|_| Error::refused("the command was interrupted"))?;
        }
        Ok(())
    }

    fn service(&self) -> Option<&RunningService> {
        Some(&self.app.running)
    }
}
