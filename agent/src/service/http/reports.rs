//! The routes that report on the store, or wait for it.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use itertools::Itertools;
use serde::{Serialize, Serializer};

use super::limited::Limit;
use super::outbox;
use super::reply::{COMPLETE, Reply};
use super::request::{Query, TreePath};
use super::seats::Seat;
use crate::calls::upkeep::{Measure, StatusReport};
use crate::calls::wait::{Goal, Poll, Timeout};
use crate::calls::{Demand, incomplete};
use crate::error::{Error, Result};
use crate::history::{DeletedOptions, HistoryOptions};
use crate::service::{App, blocking};
use crate::store::Store;

/// Answers with the JSON of what `read` gives.
pub(super) async fn report<T: Serialize>(
    app: App,
    demand: Demand,
    query: Query,
    read: impl FnOnce(&Store) -> Result<T> + Send + 'static,
) -> Reply {
    streamed_report(app, demand, query, |store, out| {
        serde_json::to_writer(out, &read(store)?).map_err(|error| Error::output(error.into()))
    })
    .await
}

/// Answers with the JSON that `write` writes.
async fn streamed_report(
    app: App,
    demand: Demand,
    mut query: Query,
    write: impl FnOnce(&Store, &mut dyn Write) -> Result<()> + Send + 'static,
) -> Reply {
    let require_complete = query.flag("require_complete")?;
    query.finish()?;
    let turn = app.http_turns.take(demand).await;
    let complete = app.store.is_complete();
    if require_complete && !complete {
        return Err(incomplete().into());
    }
    let store = app.store.clone();
    let body = outbox::body(&app, turn, move |out| write(&store, out));
    Ok(([(COMPLETE, complete.to_string()), (CONTENT_TYPE, "application/json".into())], body.await?)
        .into_response())
}

pub(super) async fn status(State(app): State<App>, query: Query) -> Reply {
    let running = app.running.clone();
    report(app, Demand::Slight, query, move |store| StatusReport::of(store, Some(&running))).await
}

pub(super) async fn calendar(State(app): State<App>, query: Query) -> Reply {
    report(app, Demand::Slight, query, Store::calendar).await
}

pub(super) async fn repositories(State(app): State<App>, query: Query) -> Reply {
    report(app, Demand::Search, query, crate::git::repositories).await
}

pub(super) async fn space(State(app): State<App>, TreePath(path): TreePath, mut query: Query) -> Reply {
    let limit = query.one("limit")?.unwrap_or(Measure::USUAL_LIMIT);
    report(app, Demand::Check, query, move |store| store.usage(&path, limit)).await
}

pub(super) async fn history(
    State(app): State<App>,
    limit: Limit,
    TreePath(path): TreePath,
    mut query: Query,
) -> Reply {
    let options = HistoryOptions { limit: query.one("limit")?, after: query.one("after")? };
    streamed_report(app, Demand::Search, query, move |store, out| {
        let revisions = store.history_with(&path, &options)?;
        let revisions = revisions.map_ok(|revision| match &limit.0 {
            Some(token) => token.censor(revision, &path),
            None => revision,
        });
        let mut serializer = serde_json::Serializer::new(out);
        itertools::process_results(revisions, |revisions| serializer.collect_seq(revisions))?
            .map_err(|error| Error::output(error.into()))
    })
    .await
}

pub(super) async fn deleted(
    State(app): State<App>,
    limit: Limit,
    TreePath(path): TreePath,
    mut query: Query,
) -> Reply {
    let options = DeletedOptions {
        limit: query.one("limit")?,
        after: query.one("after")?,
        values: query.flag("values")?,
    };
    report(app, Demand::Search, query, move |store| {
        let mut deleted = store.deleted(&path, &options)?;
        deleted.retain(|deleted| limit.reaches(&deleted.path));
        Ok(deleted)
    })
    .await
}

pub(super) async fn sort_key(mut query: Query) -> Reply<Json<String>> {
    let (after, before): (Option<String>, Option<String>) = (query.one("after")?, query.one("before")?);
    query.finish()?;
    Ok(Json(crate::order::sort_key(after.as_deref(), before.as_deref())?))
}

pub(super) async fn conflicts(
    State(app): State<App>,
    limit: Limit,
    TreePath(path): TreePath,
    query: Query,
) -> Reply {
    report(app, Demand::Search, query, move |store| {
        let conflicts = store.conflicts(&path)?;
        let Limit(Some(token)) = limit else { return Ok(conflicts) };
        Ok(conflicts.into_iter().filter_map(|conflict| token.censor_conflict(conflict)).collect())
    })
    .await
}

pub(super) async fn refs(
    State(app): State<App>,
    limit: Limit,
    TreePath(path): TreePath,
    query: Query,
) -> Reply {
    report(app, Demand::Read(path.clone()), query, move |store| {
        let mut refs = store.with_snapshot(|snapshot| snapshot.refs(&path))?;
        refs.retain(|path| limit.reaches(path));
        Ok(refs)
    })
    .await
}

pub(super) async fn wait(
    State(app): State<App>,
    Extension(seat): Extension<Arc<Seat>>,
    mut query: Query,
) -> Reply {
    let goal = Goal { copies: query.one("copies")?, peers: query.all("peer") };
    let timeout = query.one("timeout")?.map_or(Duration::MAX, |Timeout(timeout)| timeout);
    query.finish()?;
    let started = Instant::now();
    let mut pulse = app.pulse.subscribe();
    let mut poll = Poll { goal, mark: None };
    let mut kept = None;
    loop {
        let store = app.store.clone();
        let current = poll.clone();
        let turn = app.http_turns.take(Demand::Poll).await;
        let polled = blocking(move || {
            let _turn = turn;
            current.look(&store, true)
        });
        let polled = polled.await?;
        if polled.missing.is_empty() {
            return Ok(Json(polled.waited()).into_response());
        }
        let left = timeout.saturating_sub(started.elapsed());
        if left.is_zero() || app.stop.is_set() {
            return Err(polled.timed_out().into());
        }
        if kept.is_none() {
            kept = Some(seat.keep_for_watcher()?);
        }
        poll.mark = Some(polled.mark);
        tokio::select! {
            _ = tokio::time::timeout(left, pulse.changed()) => {}
            () = app.stop.wait() => {}
        }
    }
}
