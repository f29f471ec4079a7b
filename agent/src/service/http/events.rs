//! Server-sent events.

use std::convert::Infallible;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::reply::Reply;
use super::request::{self, Query, TreePath};
use super::stream::{self, BodyWriter};
use crate::calls::read::WATCH_PATIENCE;
use crate::error::Error;
use crate::service::App;
use crate::watch::Event;

const EVENT_STREAM: &str = "text/event-stream";
/// A comment is sent after this much silence, so that a client can tell a quiet service from a lost connection.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// The least time between two pulses to one client.
const PULSE_GAP: Duration = Duration::from_millis(250);

pub(super) async fn watch(
    State(app): State<App>,
    TreePath(path): TreePath,
    mut query: Query,
    headers: HeaderMap,
) -> Reply {
    // A browser that reconnects sends the first URL again, with a newer cursor in the header.
    let since = request::header(&headers, "last-event-id")?.map(str::to_owned).or(query.one("since")?);
    query.finish()?;
    let body = stream::body(move |out| {
        let mut subscription = app.store.subscribe(&path, since.as_deref())?;
        send_keep_alive(out).map_err(Error::output)?;
        let mut last_sent = Instant::now();
        while !out.is_closed() && !app.stop.is_set() {
            match subscription.next_timeout(WATCH_PATIENCE)? {
                Some(event) => send_event(out, &event).map_err(Error::output)?,
                None if last_sent.elapsed() < KEEP_ALIVE => continue,
                None => send_keep_alive(out).map_err(Error::output)?,
            }
            last_sent = Instant::now();
        }
        Ok(())
    });
    Ok(([(CONTENT_TYPE, EVENT_STREAM)], body.await?).into_response())
}

fn send_keep_alive(out: &mut BodyWriter) -> io::Result<()> {
    out.write_all(b":\n\n")?;
    out.flush()
}

fn send_event(out: &mut BodyWriter, event: &Event) -> io::Result<()> {
    let name = if matches!(event, Event::Snapshot { .. }) { "snapshot" } else { "change" };
    write!(out, "event: {name}\nid: {}\ndata: ", event.cursor())?;
    serde_json::to_writer(&mut *out, event)?;
    out.write_all(b"\n\n")?;
    out.flush()
}

/// Streams events that say only that data or status may have changed: one at once, then at most four a second.
pub(super) async fn pulse(State(app): State<App>, query: Query) -> Reply {
    query.finish()?;
    let pulses = futures_util::stream::unfold((app.pulse.subscribe(), true), move |(mut pulse, is_first)| {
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
            Some((Ok::<_, Infallible>("event: pulse\ndata: {}\n\n"), (pulse, false)))
        }
    });
    Ok(([(CONTENT_TYPE, EVENT_STREAM)], Body::from_stream(pulses)).into_response())
}
