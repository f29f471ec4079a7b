//! The routes that read and write the tree.

use std::io::Write;

use axum::Json;
use axum::extract::State;
use axum::http::header::{CONTENT_TYPE, ETAG, LOCATION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use serde::Serialize;

use super::conditions::{Writing, is_unmodified};
use super::limited::Limit;
use super::reply::{COMPLETE, Reply};
use super::request::{self, Query, TreePath};
use super::upload::{BodyTurn, TextBody};
use super::{outbox, understood};
use crate::batch::Committed;
use crate::calls::read::Source;
use crate::calls::write::{Change, Commit, Guards, refuse_empty_json_patch};
use crate::calls::{Demand, incomplete};
use crate::error::{Error, Result};
use crate::service::{App, blocking, blocking_errand};
use crate::store::{Snapshot, Store};

pub(super) const JSON: &str = "application/json";

/// The state of the tree that a query asks for.
pub(super) struct WantedState {
    pub source: Source,
    require_complete: bool,
}

impl WantedState {
    /// Takes `at`, `no_cache` and `require_complete` from the query, and refuses any parameter that is then left.
    pub fn of(mut query: Query) -> Result<Self> {
        let source = Source { at: query.one("at")?, no_cache: query.flag("no_cache")? };
        let require_complete = query.flag("require_complete")?;
        query.finish()?;
        if source.at.is_some() && source.no_cache {
            return Err(Error::invalid("`at` never reads the cache; leave out `no_cache`"));
        }
        Ok(Self { source, require_complete })
    }

    pub fn demand(&self, path: &str) -> Demand {
        self.source.demand(path)
    }

    pub fn check(&self, complete: bool) -> Result<()> {
        if self.require_complete && !complete { Err(incomplete()) } else { Ok(()) }
    }

    /// Calls `read` with a snapshot of that state, as [`Source::read`] does.
    pub fn read<T>(&self, store: &Store, mut read: impl FnMut(Snapshot) -> Result<T>) -> Result<T> {
        self.source.read(store, |snapshot| {
            self.check(snapshot.is_complete())?;
            read(snapshot)
        })
    }
}

pub(super) async fn get(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    headers: HeaderMap,
) -> Reply {
    let wanted = WantedState::of(query)?;
    // Working out the tag reads all of the value, so any damage to the cache is met before anything is sent.
    let turn = app.http_turns.take(wanted.demand(&path)).await;
    let store = app.store.clone();
    let (tag, snapshot, path, turn) = blocking_errand(move || {
        let (tag, snapshot) = wanted.read(&store, |snapshot| Ok((snapshot.etag(&path)?, snapshot)))?;
        Ok((tag, snapshot, path, turn))
    })
    .await?;
    let tag_headers = [(ETAG, format!("\"{tag}\"")), (COMPLETE, snapshot.is_complete().to_string())];
    if is_unmodified(&headers, &tag)? {
        return Ok((StatusCode::NOT_MODIFIED, tag_headers).into_response());
    }
    let body = outbox::body(&app, turn, move |out| {
        snapshot.write_json(&path, out)?;
        out.write_all(b"\n").map_err(Error::output)
    });
    Ok((tag_headers, [(CONTENT_TYPE, JSON)], body.await?).into_response())
}

/// Commits a change under the request's `guards`. The body's `turn` is held until the commit ends.
pub(super) async fn commit(
    app: App,
    change: Change,
    turn: BodyTurn,
    mut query: Query,
    guards: Guards,
) -> Result<Committed> {
    let force = query.flag("force")?;
    let literal = change.has_json() && query.flag("literal")?;
    query.finish()?;
    let guards = Guards { force, literal, ..guards };
    let limit = Limit(guards.token.clone());
    let committed = blocking(move || {
        let _turn = turn;
        app.store.commit(Commit { change, guards }.batch(&app.store)?)
    });
    Ok(limit.censor(committed.await?))
}

pub(super) async fn put(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    Writing(guards): Writing,
    TextBody(json, turn): TextBody,
) -> Reply<Json<Committed>> {
    Ok(Json(commit(app, Change::Put { path, json }, turn, query, guards).await?))
}

pub(super) async fn patch(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    headers: HeaderMap,
    Writing(guards): Writing,
    TextBody(json, turn): TextBody,
) -> Reply<Json<Committed>> {
    if understood::media_type(&headers)? != understood::MERGE_PATCH {
        refuse_empty_json_patch(&json)?;
    }
    Ok(Json(commit(app, Change::Patch { path, json }, turn, query, guards).await?))
}

pub(super) async fn delete(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    Writing(guards): Writing,
) -> Reply<Json<Committed>> {
    Ok(Json(commit(app, Change::Remove { path }, BodyTurn::default(), query, guards).await?))
}

pub(super) async fn add(
    State(app): State<App>,
    TreePath(path): TreePath,
    mut query: Query,
    Writing(guards): Writing,
    TextBody(json, turn): TextBody,
) -> Reply {
    #[derive(Serialize)]
    struct Added {
        path: String,
        #[serde(flatten)]
        committed: Committed,
    }
    let change = Change::Add { path, owner: query.one("owner")?, json };
    let committed = commit(app, change, turn, query, guards).await?;
    let path = committed.added.first().cloned().unwrap_or_default();
    Ok((StatusCode::CREATED, [(LOCATION, request::data_url(&path))], Json(Added { path, committed }))
        .into_response())
}

pub(super) async fn batch(
    State(app): State<App>,
    query: Query,
    Writing(guards): Writing,
    TextBody(json, turn): TextBody,
) -> Reply<Json<Committed>> {
    Ok(Json(commit(app, Change::Lines(json), turn, query, guards).await?))
}

pub(super) async fn increment(
    State(app): State<App>,
    TreePath(path): TreePath,
    mut query: Query,
    Writing(guards): Writing,
) -> Reply<Json<Committed>> {
    let change = Change::Increment { path, by: query.one("by")?.unwrap_or(1) };
    Ok(Json(commit(app, change, BodyTurn::default(), query, guards).await?))
}
