//! The routes that stream files.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{
    ACCEPT_RANGES, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG,
};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::conditions::Writing;
use super::limited::Limit;
use super::reply::{COMPLETE, Failure, Reply};
use super::request::{Query, TreePath};
use super::seats::Seat;
use super::turns::SMALL_BODY_BYTES;
use super::{conditions, data, outbox, upload};
use crate::batch::parse_read_path;
use crate::calls::files::{PutFile, Stored, past_the_end};
use crate::calls::write::Guards;
use crate::service::{App, blocking, blocking_errand};
use crate::store::Snapshot;

pub(super) async fn get(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    method: Method,
    headers: HeaderMap,
) -> Reply {
    let name = utf8_percent_encode(parse_read_path(&path)?.as_ref().key(), NON_ALPHANUMERIC).to_string();
    let wanted = data::WantedState::of(query)?;
    let demand = wanted.demand(&path);
    let open = move |snapshot: Snapshot| {
        Ok((snapshot.is_complete(), snapshot.open_file(&path)?, snapshot.etag(&path)?))
    };
    let turn = app.http_turns.take(demand).await;
    let store = app.store.clone();
    let opened = blocking_errand(move || {
        let _turn = turn;
        wanted.read(&store, open)
    });
    let (complete, mut reader, tag) = opened.await?;
    let size = reader.info().size;
    let etag = format!("\"{tag}\"");
    let asked = conditions::wanted_range(&method, &headers, &etag, size);
    let tag_headers = [(ETAG, etag), (COMPLETE, complete.to_string()), (ACCEPT_RANGES, "bytes".into())];
    if conditions::is_unmodified(&headers, &tag)? {
        return Ok((StatusCode::NOT_MODIFIED, tag_headers).into_response());
    }
    let Some(range) = asked.map_or(Some(0..size), |asked| asked.within(size)) else {
        let failure = Failure::new(StatusCode::RANGE_NOT_SATISFIABLE, "range", past_the_end(size));
        return Ok(([(CONTENT_RANGE, format!("bytes */{size}"))], failure).into_response());
    };
    let status = if asked.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let content_range =
        asked.map(|_| [(CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1))]);
    // A stored page must never run with the dashboard's origin, so every file is a download.
    let content = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (CONTENT_LENGTH, (range.end - range.start).to_string()),
    ];
    let is_large = method == Method::GET && range.end - range.start > SMALL_BODY_BYTES as u64;
    let turn = if is_large { Some(app.http_turns.transfers.take().await) } else { None };
    let body = outbox::body(&app, turn, move |out| {
        out.never_spool();
        reader.check_presence(range.clone())?;
        if method == Method::HEAD { Ok(()) } else { reader.copy_range(range, out) }
    });
    Ok((status, tag_headers, content_range, content, body.await?).into_response())
}

pub(super) async fn put(
    State(app): State<App>,
    Extension(seat): Extension<Arc<Seat>>,
    TreePath(path): TreePath,
    mut query: Query,
    Writing(guards): Writing,
    body: Body,
) -> Reply<Json<Stored>> {
    let executable = query.flag("executable")?;
    let private = query.flag("private")?;
    let force = query.flag("force")?;
    query.finish()?;
    let guards = Guards { force, ..guards };
    let limit = Limit(guards.token.clone());
    let mut bytes = upload::reader(body, seat, &app);
    let stored = blocking(move || {
        let call =
            PutFile { path, executable, private, lacks_mode: false, size: None, modified: None, guards };
        call.check(&app.store)?;
        call.store(&app.store, &mut bytes)
    });
    let stored = stored.await?;
    Ok(Json(Stored { committed: limit.censor(stored.committed), ..stored }))
}
