//! The connection of a command, which carries its calls. Only the private socket has this route.
//!
//! The connection is always read, so a command that goes away is noticed at once. It holds a thread only during a call.

use std::io::{self, BufWriter, Cursor, Write};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::response::IntoResponse;
use futures_util::StreamExt;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::ClientConnection;
use super::outbox::{self, Outbox};
use super::remote_call::{self, Inbox};
use super::seats::Seat;
use super::watchers::{self, Events, KeepAlive};
use crate::calls::read::{Watch, json_line};
use crate::calls::wire::{self, OutputFrames, Tag};
use crate::calls::{Call, check_complete_with};
use crate::error::{Error, Result};
use crate::service::App;
use crate::watch::Event;

/// How often a command that watches is prompted to look whether its own reader is still there.
const PING_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn upgrade(
    State(app): State<App>,
    Extension(seat): Extension<Arc<Seat>>,
    request: Request,
) -> impl IntoResponse {
    seat.give_to_command();
    tokio::spawn(async move {
        // The command sees its connection close, and says so.
        let Ok(upgraded) = hyper::upgrade::on(request).await else { return };
        let Ok(parts) = upgraded.downcast::<TokioIo<ClientConnection>>() else { return };
        let mut connection = parts.io.into_inner();
        // A command's output may be going to a pager, for as long as its user likes.
        connection.as_mut().set_timeout_pinned(None);
        let (from, mut to) = tokio::io::split(connection);
        let (received, frames) = mpsc::channel(2);
        let (outbox, answers) = outbox::channel(&app);
        tokio::spawn(answer_calls(Inbox::new(frames, &app), outbox, seat.clone(), app));
        let send = async {
            let mut answers = pin!(answers);
            while let Some(Ok(bytes)) = answers.next().await {
                to.write_all(&bytes).await?;
            }
            to.flush().await
        };
        // An error here means that the command has gone.
        tokio::select! {
            _ = receive_frames(Cursor::new(parts.read_buf).chain(from), received) => {}
            _ = send => {}
            () = seat.evicted() => {}
        }
    });
    (StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, wire::PROTOCOL)])
}

/// Ends only with the connection.
async fn receive_frames(
    mut from: impl AsyncRead + Unpin,
    to: mpsc::Sender<(Tag, Vec<u8>)>,
) -> io::Result<()> {
    loop {
        let mut header = [0; wire::HEADER_BYTES];
        from.read_exact(&mut header).await?;
        let (tag, len) = wire::parse_header(header)?;
        let mut bytes = Vec::with_capacity(len.min(wire::CHUNK_BYTES));
        if (&mut from).take(len as u64).read_to_end(&mut bytes).await? < len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // Nobody listens after the last call, whose answer may still be on its way.
        let _ = to.send((tag, bytes)).await;
    }
}

/// A call that fails sends its own error. An error here ends the connection.
async fn answer_calls(mut inbox: Inbox, mut outbox: Outbox, seat: Arc<Seat>, app: App) -> Result<()> {
    let mut closing = pin!(remote_call::end_of_grace(&app.stop));
    loop {
        let name = tokio::select! {
            biased;
            () = &mut closing => return outbox.send(&wire::frame(Tag::Closing, &[])).await,
            name = inbox.receive(Tag::Name) => String::from_utf8_lossy(&name?).into_owned(),
        };
        let arguments = inbox.receive(Tag::Arguments).await?;
        tracing::debug!("command {}", name.escape_debug());
        if name == Watch::NAME {
            outbox = watch(&arguments, outbox, &seat, &app).await?;
        } else {
            (outbox, inbox) = remote_call::run(name, arguments, inbox, outbox, &seat, &app).await?;
        }
        outbox.send(&[]).await?;
    }
}

/// Serves a [`Watch`]. It may last for ever, so unlike other calls it is not given a thread.
async fn watch(arguments: &[u8], mut outbox: Outbox, seat: &Arc<Seat>, app: &App) -> Result<Outbox> {
    let mut warnings = Vec::new();
    let begun = wire::decode(arguments).and_then(|Watch { subject, since, first }| {
        let mut warn = |message: &str| warnings.extend(wire::frame(Tag::Warning, message.as_bytes()));
        let subscription = app.store.subscribe(&subject.path, since.as_deref())?;
        if first {
            check_complete_with(app.store.arrived(), subject.require_complete, &mut warn)?;
        }
        // The command tries again by itself, and would not say why.
        let kept = seat.keep_for_watcher().inspect_err(|full| {
            if first {
                warn(&format!("waiting for room: {full}"));
            }
        })?;
        Ok((subscription, since, kept))
    });
    outbox.send(&warnings).await?;
    let (subscription, since, _kept) = match begun {
        Ok(begun) => begun,
        Err(error) => return end_call(outbox, Err(error)).await,
    };
    let events = Events { subscription, write_event };
    let keep_alive = KeepAlive { bytes: wire::frame(Tag::Ping, &[]), interval: PING_INTERVAL };
    let (outbox, outcome) = watchers::follow(app, &app.command_turns, events, keep_alive, outbox).await?;
    end_call(outbox, outcome.and_then(|cursor| wire::encode(&cursor.or(since)))).await
}

async fn end_call(mut outbox: Outbox, outcome: Result<Vec<u8>>) -> Result<Outbox> {
    let mut frame = Vec::new();
    wire::send_outcome(&mut frame, outcome).map_err(Error::output)?;
    outbox.send(&frame).await?;
    Ok(outbox)
}

fn write_event(to: &mut dyn Write, event: &Event) -> io::Result<()> {
    let mut frames = BufWriter::new(OutputFrames(|bytes: &[u8]| wire::send(to, Tag::Output, bytes)));
    json_line(&mut frames, event)?;
    frames.into_inner().map(drop).map_err(io::IntoInnerError::into_error)
}
