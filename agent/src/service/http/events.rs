//! Server-sent events.

use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::outbox;
use super::reply::Reply;
use super::request::{self, Query, TreePath};
use super::seats::Seat;
use super::watchers::{self, Events, Feed, KeepAlive};
use crate::service::App;
use crate::watch::Event;

const COMMENT: &[u8] = b":\n\n";
const EVENT_STREAM: &str = "text/event-stream";
/// A comment is sent after this much silence, so that a client can tell a quiet service from a lost connection.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// The least time between two pulses to one client.
const PULSE_GAP: Duration = Duration::from_millis(250);

pub(super) async fn watch(
    State(app): State<App>,
    Extension(seat): Extension<Arc<Seat>>,
    TreePath(path): TreePath,
    mut query: Query,
    headers: HeaderMap,
) -> Reply {
    // A browser that reconnects sends the first URL again, with a newer cursor in the header.
    let since = request::header(&headers, "last-event-id")?.map(str::to_owned).or(query.one("since")?);
    let is_brief = query.flag("brief")?;
    query.finish()?;
    let mut subscription = app.store.subscribe(&path, since.as_deref())?;
    if is_brief {
        subscription.leave_out_snapshots();
        return stream(&app, &seat, Events { subscription, write_event: write_brief_event }).await;
    }
    stream(&app, &seat, Events { subscription, write_event }).await
}

/// Answers with the events of a feed, for as long as the client and the service are there.
pub(super) async fn stream(app: &App, seat: &Arc<Seat>, feed: impl Feed) -> Reply {
    let kept = seat.keep_for_watcher()?;
    let keep_alive = KeepAlive { bytes: COMMENT.into(), interval: KEEP_ALIVE };
    let body = outbox::body_of_task(app, |mut outbox| {
        let app = app.clone();
        async move {
            let _kept = kept;
            outbox.send(COMMENT).await?;
            let (outbox, outcome) = watchers::follow(&app, &app.http_turns, feed, keep_alive, outbox).await?;
            outcome.map(|_| outbox)
        }
    });
    Ok(([(CONTENT_TYPE, EVENT_STREAM)], body.await?).into_response())
}

fn write_event(to: &mut dyn Write, event: &Event) -> io::Result<()> {
    let name = if matches!(event, Event::Snapshot { .. }) { "snapshot" } else { "change" };
    write!(to, "event: {name}\nid: {}\ndata: ", event.cursor())?;
    serde_json::to_writer(&mut *to, event)?;
    to.write_all(b"\n\n")
}

fn write_brief_event(to: &mut dyn Write, event: &Event) -> io::Result<()> {
    write!(to, "event: changed\nid: {}\ndata: {{}}\n\n", event.cursor())
}

/// Streams events that say only that data or status may have changed: one at once, then at most four a second.
pub(super) async fn pulse(
    State(app): State<App>,
    Extension(seat): Extension<Arc<Seat>>,
    query: Query,
) -> Reply {
    query.finish()?;
    let start = (app.pulse.subscribe(), seat.keep_for_watcher()?, true);
    let pulses = futures_util::stream::unfold(start, move |(mut pulse, kept, is_first)| {
        let stop = app.stop.clone();
        async move {
            if !is_first {
                tokio::time::sleep(PULSE_GAP).await;
                tokio::select! {
                    biased;
                    () = stop.wait() => return None,
                    changed = pulse.changed() => changed.ok()?,
                }
            }
            Some((Ok::<_, Infallible>("event: pulse\ndata: {}\n\n"), (pulse, kept, false)))
        }
    });
    Ok(([(CONTENT_TYPE, EVENT_STREAM)], Body::from_stream(pulses)).into_response())
}
