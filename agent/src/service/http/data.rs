//! The routes that read and write the tree.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_TYPE, ETAG, LOCATION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use serde::Serialize;

use super::reply::{COMPLETE, Reply};
use super::request::{self, BodyTurn, Query, TreePath};
use super::{stream, understood};
use crate::batch::Committed;
use crate::calls::incomplete;
use crate::calls::read::{Selection, Source};
use crate::calls::write::{Change, Commit, Guards, refuse_empty_json_patch};
use crate::error::{Error, ErrorKind, Result};
use crate::service::{App, blocking};
use crate::store::{Snapshot, Store};
use crate::tree::ListOptions;

const JSON: &str = "application/json";

/// The state of the tree that a query asks for.
pub(super) struct WantedState {
    source: Source,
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

    fn check(&self, complete: bool) -> Result<()> {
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
    let (tag, snapshot, path) = blocking(move || {
        let (tag, snapshot) = wanted.read(&app.store, |snapshot| Ok((snapshot.etag(&path)?, snapshot)))?;
        Ok((tag, snapshot, path))
    })
    .await?;
    let tag_headers = [(ETAG, format!("\"{tag}\"")), (COMPLETE, snapshot.is_complete().to_string())];
    if is_unmodified(&headers, &tag)? {
        return Ok((StatusCode::NOT_MODIFIED, tag_headers).into_response());
    }
    let body = stream::body(move |out| {
        snapshot.write_json(&path, out)?;
        out.write_all(b"\n").map_err(Error::output)
    });
    Ok((tag_headers, [(CONTENT_TYPE, JSON)], body.await?).into_response())
}

pub(super) async fn list(State(app): State<App>, TreePath(path): TreePath, mut query: Query) -> Reply {
    let selection = Selection {
        prefix: query.one("prefix")?,
        after: query.one("after")?,
        before: query.one("before")?,
        reverse: query.flag("reverse")?,
        limit: query.one("limit")?,
        filters: query.all("where"),
        order_by: query.one("order_by")?,
        values: query.flag("values")?,
        count: query.flag("count")?,
    };
    if selection.count && selection.values {
        let message = "`count` answers with a number, so it has no `values`; keep one of them";
        return Err(Error::invalid(message).into());
    }
    let count = selection.count;
    let options = selection.options()?;
    let wanted = WantedState::of(query)?;
    let is_complete = Arc::new(AtomicBool::new(false));
    let found_complete = is_complete.clone();
    let body = stream::body(move |out| {
        let begin = |complete| {
            found_complete.store(complete, Ordering::SeqCst);
            wanted.check(complete)
        };
        wanted.source.stream(&app.store, out, begin, |snapshot, to| {
            if count {
                return writeln!(to, "{}", snapshot.count(&path, &options)?).map_err(Error::output);
            }
            write_children(snapshot, &path, &options, to)
        })
    });
    // The header is read only after the body has begun, since until then the read may start again on another state.
    let body = body.await?;
    let headers =
        [(CONTENT_TYPE, JSON.to_owned()), (COMPLETE, is_complete.load(Ordering::SeqCst).to_string())];
    Ok((headers, body).into_response())
}

fn write_children(snapshot: &Snapshot, path: &str, options: &ListOptions, to: &mut dyn Write) -> Result<()> {
    let mut separator = "";
    to.write_all(b"[").map_err(Error::output)?;
    snapshot.list(path, options, &mut |child| {
        to.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
        Ok(serde_json::to_writer(&mut *to, &child)?)
    })?;
    to.write_all(b"]\n").map_err(Error::output)
}

/// Whether `If-None-Match` names the present `tag`. It is an error if there is an `If-Match` that does not name it.
pub(super) fn is_unmodified(headers: &HeaderMap, tag: &str) -> Result<bool> {
    let names_tag = |name| {
        let header = request::header(headers, name)?;
        Ok::<_, Error>(header.map(|header| request::tags(header).any(|named| named == "*" || named == tag)))
    };
    if names_tag("if-match")? == Some(false) {
        let message = "the value is not the one that If-Match names; read it again";
        return Err(Error::new(ErrorKind::Condition, message));
    }
    Ok(names_tag("if-none-match")? == Some(true))
}

/// Commits a change under the conditions in `headers`. The body's `turn` is held until the commit ends.
async fn commit(
    app: App,
    change: Change,
    turn: BodyTurn,
    mut query: Query,
    headers: HeaderMap,
) -> Result<Committed> {
    let force = query.flag("force")?;
    let has_value = !matches!(change, Change::Remove { .. });
    let literal = has_value && query.flag("literal")?;
    query.finish()?;
    let guards = Guards { force, literal, ..guards(&headers)? };
    let committed = blocking(move || {
        let _turn = turn;
        app.store.commit(Commit { change, guards }.batch()?)
    });
    committed.await
}

/// The conditions and the idempotency key that `headers` put on a write.
pub(super) fn guards(headers: &HeaderMap) -> Result<Guards> {
    let if_absent = match request::header(headers, "if-none-match")? {
        None => false,
        Some("*") => true,
        Some(_) => return Err(Error::invalid("a write takes only `If-None-Match: *`")),
    };
    let idempotency_key =
        request::header(headers, "idempotency-key")?.map(|key| key.trim_matches('"').to_owned());
    if idempotency_key.as_deref() == Some("") {
        return Err(Error::invalid("the Idempotency-Key is empty; use a new random key for each write"));
    }
    let if_match = request::header(headers, "if-match")?;
    let if_match = if_match.map(|header| request::tags(header).collect::<Vec<_>>().join(","));
    Ok(Guards { if_match, if_absent, idempotency_key, ..Guards::default() })
}

pub(super) async fn put(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    headers: HeaderMap,
    body: Body,
) -> Reply<Json<Committed>> {
    let (json, turn) = request::text(body, &headers, &app).await?;
    Ok(Json(commit(app, Change::Put { path, json }, turn, query, headers).await?))
}

pub(super) async fn patch(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    headers: HeaderMap,
    body: Body,
) -> Reply<Json<Committed>> {
    let (json, turn) = request::text(body, &headers, &app).await?;
    if understood::media_type(&headers)? != understood::MERGE_PATCH {
        refuse_empty_json_patch(&json)?;
    }
    Ok(Json(commit(app, Change::Patch { path, json }, turn, query, headers).await?))
}

pub(super) async fn delete(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    headers: HeaderMap,
) -> Reply<Json<Committed>> {
    Ok(Json(commit(app, Change::Remove { path }, None, query, headers).await?))
}

pub(super) async fn add(
    State(app): State<App>,
    TreePath(path): TreePath,
    mut query: Query,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    #[derive(Serialize)]
    struct Added {
        path: String,
        #[serde(flatten)]
        committed: Committed,
    }
    let (json, turn) = request::text(body, &headers, &app).await?;
    let change = Change::Add { path, owner: query.one("owner")?, json };
    let committed = commit(app, change, turn, query, headers).await?;
    let path = committed.added.first().cloned().unwrap_or_default();
    Ok((StatusCode::CREATED, [(LOCATION, request::data_url(&path))], Json(Added { path, committed }))
        .into_response())
}

pub(super) async fn batch(
    State(app): State<App>,
    query: Query,
    headers: HeaderMap,
    body: Body,
) -> Reply<Json<Committed>> {
    let (lines, turn) = request::text(body, &headers, &app).await?;
    Ok(Json(commit(app, Change::Lines(lines), turn, query, headers).await?))
}
