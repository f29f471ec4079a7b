//! The routes that report on the store, or wait for it.

use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use serde::Serialize;

use super::reply::{COMPLETE, Reply};
use super::request::{Query, TreePath};
use crate::calls::incomplete;
use crate::calls::upkeep::StatusReport;
use crate::calls::wait::{Goal, Poll, Timeout};
use crate::error::Result;
use crate::service::{App, blocking};
use crate::store::Store;

/// Answers with the JSON of what `read` gives.
pub(super) async fn report<T: Serialize + Send + 'static>(
    app: App,
    mut query: Query,
    read: impl FnOnce(&Store) -> Result<T> + Send + 'static,
) -> Reply {
    let require_complete = query.flag("require_complete")?;
    query.finish()?;
    let read = blocking(move || {
        let complete = app.store.is_complete();
        if require_complete && !complete {
            return Err(incomplete());
        }
        Ok((complete, read(&app.store)?))
    });
    let (complete, report) = read.await?;
    Ok(([(COMPLETE, complete.to_string())], Json(report)).into_response())
}

pub(super) async fn status(State(app): State<App>, query: Query) -> Reply {
    let running = app.running.clone();
    report(app, query, move |store| StatusReport::of(store, Some(&running))).await
}

pub(super) async fn calendar(State(app): State<App>, query: Query) -> Reply {
    report(app, query, Store::calendar).await
}

pub(super) async fn repositories(State(app): State<App>, query: Query) -> Reply {
    report(app, query, crate::git::repositories).await
}

pub(super) async fn history(State(app): State<App>, TreePath(path): TreePath, query: Query) -> Reply {
    report(app, query, move |store| store.history(&path)).await
}

pub(super) async fn conflicts(State(app): State<App>, TreePath(path): TreePath, query: Query) -> Reply {
    report(app, query, move |store| store.conflicts(&path)).await
}

pub(super) async fn refs(State(app): State<App>, TreePath(path): TreePath, query: Query) -> Reply {
    report(app, query, move |store| store.with_snapshot(|snapshot| snapshot.refs(&path))).await
}

pub(super) async fn wait(State(app): State<App>, mut query: Query) -> Reply {
    let goal = Goal { copies: query.one("copies")?, peers: query.all("peer") };
    let timeout = query.one("timeout")?.map_or(Duration::MAX, |Timeout(timeout)| timeout);
    query.finish()?;
    let started = Instant::now();
    let mut pulse = app.pulse.subscribe();
    let mut poll = Poll { goal, mark: None };
    loop {
        let store = app.store.clone();
        let current = poll.clone();
        let polled = blocking(move || current.look(&store, true)).await?;
        if polled.missing.is_empty() {
            return Ok(Json(polled.waited()).into_response());
        }
        let left = timeout.saturating_sub(started.elapsed());
        if left.is_zero() || app.stop.is_set() {
            return Err(polled.timed_out().into());
        }
        poll.mark = Some(polled.mark);
        tokio::select! {
            _ = tokio::time::timeout(left, pulse.changed()) => {}
            () = app.stop.wait() => {}
        }
    }
}
