//! The routes that read and write the tree.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_TYPE, ETAG, LOCATION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use serde::Serialize;
use std::io::Write;

use super::reply::{COMPLETE, Reply};
use super::request::{self, Query, TreePath, Turn};
use super::stream;
use crate::calls::read::{Selection, Source};
use crate::calls::write::{Change, Commit, Guards};
use crate::calls::{incomplete, output_failed};
use crate::error::{Error, ErrorKind, Result};
use crate::service::{App, blocking};
use crate::{Committed, Snapshot, Store};

const JSON: &str = "application/json";

/// The state of the tree that the query asks for.
pub(super) async fn snapshot(app: App, mut query: Query) -> Result<Snapshot> {
    let source = Source { at: query.one("at")?, no_cache: query.flag("no_cache")? };
    let require_complete = query.flag("require_complete")?;
    query.finish()?;
    let snapshot = blocking(move || source.snapshot(&app.store)).await?;
    if require_complete && !snapshot.is_complete() { Err(incomplete()) } else { Ok(snapshot) }
}

pub(super) async fn get(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    headers: HeaderMap,
) -> Reply {
    let snapshot = snapshot(app, query).await?;
    let (tag, snapshot, path) = blocking(move || Ok((snapshot.etag(&path)?, snapshot, path))).await?;
    let described = [(ETAG, format!("\"{tag}\"")), (COMPLETE, snapshot.is_complete().to_string())];
    if is_unmodified(&headers, &tag)? {
        return Ok((StatusCode::NOT_MODIFIED, described).into_response());
    }
    let body = stream::body(move |out| {
        snapshot.write_json(&path, out)?;
        out.write_all(b"\n").map_err(output_failed)
    });
    Ok((described, [(CONTENT_TYPE, JSON)], body.await?).into_response())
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
    let (count, options) = (selection.count, selection.options()?);
    let snapshot = snapshot(app, query).await?;
    let headers = [(CONTENT_TYPE, JSON.to_owned()), (COMPLETE, snapshot.is_complete().to_string())];
    let body = stream::body(move |out| {
        if count {
            return writeln!(out, "{}", snapshot.count(&path, &options)?).map_err(output_failed);
        }
        let mut separator = "";
        out.write_all(b"[").map_err(output_failed)?;
        snapshot.list(&path, &options, &mut |child| {
            out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
            Ok(serde_json::to_writer(&mut *out, &child)?)
        })?;
        out.write_all(b"]\n").map_err(output_failed)
    });
    Ok((headers, body.await?).into_response())
}

/// Holds the conditions of a read against the present tag.
pub(super) fn is_unmodified(headers: &HeaderMap, tag: &str) -> Result<bool> {
    let names_tag = |name| {
        let header = request::header(headers, name)?;
        Ok::<_, Error>(header.map(|header| request::tags(header).any(|own| own == "*" || own == tag)))
    };
    if names_tag("if-match")? == Some(false) {
        return Err(no_match());
    }
    Ok(names_tag("if-none-match")? == Some(true))
}

fn no_match() -> Error {
    Error::new(ErrorKind::Condition, "the value is not the one that If-Match names; read it again")
}

/// Commits a change under the conditions in `headers`, which are about `path`.
async fn commit(
    app: App,
    path: String,
    (change, turn): (Change, Turn),
    mut query: Query,
    headers: HeaderMap,
) -> Result<Committed> {
    let force = query.flag("force")?;
    query.finish()?;
    let committed = blocking(move || {
        let _turn = turn;
        let commit = Commit { change, guards: guards(&app.store, &path, &headers, force)? };
        app.store.commit(commit.batch()?)
    });
    committed.await
}

/// The conditions that `headers` put on a write to `path`.
pub(super) fn guards(store: &Store, path: &str, headers: &HeaderMap, force: bool) -> Result<Guards> {
    let if_absent = match request::header(headers, "if-none-match")? {
        None | Some("*") => headers.contains_key("if-none-match"),
        Some(_) => return Err(Error::invalid("a write takes only `If-None-Match: *`")),
    };
    let idempotency_key =
        request::header(headers, "idempotency-key")?.map(|key| key.trim_matches('"').to_owned());
    let if_match =
        request::header(headers, "if-match")?.map(|tags| one_tag(store, path, tags)).transpose()?;
    Ok(Guards { if_match, if_absent, force, idempotency_key })
}

/// The engine tests for one tag. Of several, or of `*`, only the present one can hold.
fn one_tag(store: &Store, path: &str, header: &str) -> Result<String> {
    let tags: Vec<_> = request::tags(header).collect();
    if let [only] = tags[..]
        && only != "*"
    {
        return Ok(only.to_owned());
    }
    match store.snapshot().etag(path) {
        Ok(present) if tags.contains(&"*") || tags.contains(&present.as_str()) => Ok(present),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Err(no_match()),
    }
}

pub(super) async fn put(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    headers: HeaderMap,
    body: Body,
) -> Reply<Json<Committed>> {
    let (json, turn) = request::text(body, &app).await?;
    let change = (Change::Put { path: path.clone(), json }, turn);
    Ok(Json(commit(app, path, change, query, headers).await?))
}

pub(super) async fn patch(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    headers: HeaderMap,
    body: Body,
) -> Reply<Json<Committed>> {
    let (json, turn) = request::text(body, &app).await?;
    let change = (Change::Patch { path: path.clone(), json }, turn);
    Ok(Json(commit(app, path, change, query, headers).await?))
}

pub(super) async fn delete(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    headers: HeaderMap,
) -> Reply<Json<Committed>> {
    Ok(Json(commit(app, path.clone(), (Change::Remove { path }, None), query, headers).await?))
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
    let (json, turn) = request::text(body, &app).await?;
    let change = (Change::Add { path: path.clone(), owner: query.one("owner")?, json }, turn);
    let committed = commit(app, path, change, query, headers).await?;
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
    if headers.contains_key("if-match") || headers.contains_key("if-none-match") {
        return Err(
            Error::invalid("a batch names no one path; use a `test` operation as its condition").into()
        );
    }
    let (lines, turn) = request::text(body, &app).await?;
    let change = (Change::Lines(lines), turn);
    Ok(Json(commit(app, "/".into(), change, query, headers).await?))
}
