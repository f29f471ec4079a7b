//! Refuses a request that says more than its route would act on, before any work is done.
//!
//! HTTP lets a server ignore a header that it does not know. The headers that are refused here are those that
//! cannot safely be ignored. With `Content-Range`, for example, the client would believe that it wrote only a part.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::{CONNECTION, EXPECT, IF_MATCH};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::reply::{Failure, Reply};
use super::request;
use super::seats::Seat;
use crate::error::Error;

/// What a route acts on, besides its path and its query.
#[derive(Clone, Copy)]
pub(super) struct Takes {
    pub content: Content,
    /// `If-Match` and `If-None-Match`.
    pub conditions: bool,
    pub idempotency_key: bool,
}

impl Takes {
    pub const NOTHING: Takes = Takes { content: Content::None, conditions: false, idempotency_key: false };
    /// A read that answers with an `ETag`.
    pub const TAGGED_READ: Takes = Takes { conditions: true, ..Takes::NOTHING };

    /// A request that has JSON for its body, and writes nothing to the tree.
    pub const JSON: Takes = Takes { content: Content::Json, ..Takes::NOTHING };

    /// A write to one path.
    pub const fn write(content: Content) -> Takes {
        Takes { content, conditions: true, idempotency_key: true }
    }
}

/// What the body of a request is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    None,
    Json,
    MergePatch,
    JsonLines,
    /// The characters of a text.
    Text,
    /// A Yjs update.
    Update,
    /// A file, which is streamed.
    Bytes,
}

/// What clients send when they are not told the type: `curl -d` the first, and `fetch` the second.
const UNSTATED_TYPES: [&str; 3] =
    ["application/x-www-form-urlencoded", "text/plain", "application/octet-stream"];
const JSON_TYPES: [&str; 2] = ["application/json", "text/json"];
const JSON_LINES_SUBTYPES: [&str; 5] = ["jsonl", "jsonlines", "json-lines", "ndjson", "ldjson"];
pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";

/// Headers that no write acts on, each with the advice that its refusal gives.
const NOT_FOR_WRITES: [(&str, &str); 7] = [
    ("Content-Range", "a value or a file is written whole"),
    ("Range", "a value or a file is written whole"),
    ("If-Range", "use If-Match"),
    ("If-Unmodified-Since", "use If-Match"),
    ("If-Modified-Since", "use If-Match"),
    ("X-HTTP-Method-Override", "send that method itself"),
    ("X-Method-Override", "send that method itself"),
];

/// Runs before the handler of each route.
pub(super) async fn admit(
    State((takes, patience)): State<(Takes, Duration)>,
    request: Request,
    next: Next,
) -> Response {
    let (parts, body) = request.into_parts();
    if let Err(refusal) = check_headers(takes, &parts) {
        return refuse(refusal, &parts.headers, body.into_data_stream(), patience).await;
    }
    if takes.content == Content::Bytes {
        return run_upload(parts, body, next, patience).await;
    }
    if takes.content != Content::None {
        return next.run(Request::from_parts(parts, body)).await;
    }
    // A chunked body may turn out to be empty, so only reading it can tell.
    let mut chunks = body.into_data_stream();
    if !matches!(timeout(patience, chunks.next()).await, Ok(None)) {
        let refusal = Error::invalid("this route takes no body; its parameters go in the query");
        return refuse(Failure::from(refusal), &parts.headers, chunks, patience).await;
    }
    let _kept = parts.extensions.get::<Arc<Seat>>().map(Seat::keep);
    next.run(Request::from_parts(parts, Body::empty())).await
}

/// Runs a handler that streams its body, and so may fail with most of it unread.
async fn run_upload(parts: Parts, body: Body, next: Next, patience: Duration) -> Response {
    let headers = parts.headers.clone();
    let chunks = Arc::new(Mutex::new(body.into_data_stream().fuse()));
    let unread = || {
        let chunks = chunks.clone();
        stream::poll_fn(move |context| chunks.lock().poll_next_unpin(context))
    };
    let response = next.run(Request::from_parts(parts, Body::from_stream(unread()))).await;
    if response.status().is_success() {
        return response;
    }
    refuse(response, &headers, unread(), patience).await
}

/// Answers with `refusal`, and closes the connection.
///
/// Most clients send all of a body before they read the answer, and would see only a broken connection if the body were
/// left unread. So it is read and dropped for a while, unless the client waits for leave to send it (`Expect`).
pub(super) async fn refuse(
    refusal: impl IntoResponse,
    headers: &HeaderMap,
    mut body: impl Stream<Item = Result<Bytes, axum::Error>> + Unpin,
    patience: Duration,
) -> Response {
    if !headers.contains_key(EXPECT) {
        let discard = async { while let Some(Ok(_)) = body.next().await {} };
        // A client that takes longer is refused all the same.
        let _ = timeout(patience, discard).await;
    }
    ([(CONNECTION, "close")], refusal).into_response()
}

fn check_headers(takes: Takes, parts: &Parts) -> Reply<()> {
    check_codings(&parts.headers)?;
    check_conditions(takes, parts)?;
    check_media_type(takes.content, &parts.headers)
}

fn check_codings(headers: &HeaderMap) -> Reply<()> {
    let other_than = |known: &str, name| -> Reply<Option<String>> {
        let codings = request::header(headers, name)?.unwrap_or(known);
        Ok((!codings.is_empty() && !codings.eq_ignore_ascii_case(known)).then(|| codings.to_owned()))
    };
    if let Some(codings) = other_than("chunked", "transfer-encoding")? {
        let detail = format!("Transfer-Encoding: {codings} is not decoded here; use only chunked");
        return Err(Failure::new(StatusCode::NOT_IMPLEMENTED, "unsupported", detail));
    }
    if let Some(codings) = other_than("identity", "content-encoding")? {
        let detail = format!("Content-Encoding: {codings} is not decoded here; send the body uncompressed");
        return Err(Failure::unsupported(detail).with_header("accept-encoding", "identity"));
    }
    Ok(())
}

fn check_conditions(takes: Takes, parts: &Parts) -> Reply<()> {
    let is_read = parts.method.is_safe();
    let refuse = |name: &str, advice: &str| -> Reply<()> {
        if parts.headers.contains_key(name) {
            return Err(Error::invalid(format_args!("this route does not take {name}; {advice}")).into());
        }
        Ok(())
    };
    if !takes.conditions {
        let advice = match takes.content {
            Content::JsonLines => "a batch names no one path, so use a `test` operation as its condition",
            _ => "leave it out",
        };
        refuse("If-Match", advice)?;
        // A read may ignore this one. The only effect is that it answers in full, and not with "304 Not Modified".
        if !is_read {
            refuse("If-None-Match", advice)?;
        }
    }
    if is_read {
        return Ok(());
    }
    if !takes.idempotency_key {
        refuse("Idempotency-Key", "leave it out")?;
    }
    // A client that sends both means the date only for servers that have no tags.
    let is_superseded = |name: &str| name == "If-Unmodified-Since" && parts.headers.contains_key(IF_MATCH);
    let mut refused = NOT_FOR_WRITES.iter().filter(|(name, _)| !is_superseded(name));
    refused.try_for_each(|(name, advice)| refuse(name, advice))
}

/// The stated type of the body, in lower case and without parameters. It is empty if none is stated.
pub(super) fn media_type(headers: &HeaderMap) -> Reply<String> {
    let header = request::header(headers, "content-type")?.unwrap_or_default();
    Ok(header.split(';').next().unwrap_or_default().trim().to_ascii_lowercase())
}

fn check_media_type(content: Content, headers: &HeaderMap) -> Reply<()> {
    let given = media_type(headers)?;
    let given = given.as_str();
    let is_unstated = given.is_empty() || UNSTATED_TYPES.contains(&given);
    let is_json = is_unstated || JSON_TYPES.contains(&given);
    let (is_understood, wanted) = match content {
        // A type such as `application/json-patch+json` describes changes, which must not be stored as the value.
        Content::Json => {
            let is_document = given.ends_with("+json") && !given.contains("patch");
            (is_json || is_document, "JSON, as application/json")
        }
        Content::MergePatch => {
            (is_json || given == MERGE_PATCH, "a JSON Merge Patch, as application/merge-patch+json")
        }
        Content::JsonLines => {
            let is_lines = JSON_LINES_SUBTYPES.iter().any(|subtype| given.ends_with(subtype));
            (is_json || is_lines, "JSON Lines of operations, as application/jsonl")
        }
        // JSON would be stored with its quotes and escapes.
        Content::Text => {
            let is_text = given.starts_with("text/") && !JSON_TYPES.contains(&given);
            (is_unstated || is_text, "the characters themselves, as text/plain")
        }
        Content::Update => (is_unstated, "the bytes of a Yjs update, as application/octet-stream"),
        Content::None => return Ok(()),
        Content::Bytes => {
            (given != "multipart/form-data", "the file's own bytes and no form, as `curl -T FILE` does")
        }
    };
    if is_understood {
        return Ok(());
    }
    let failure = Failure::unsupported(format_args!("this route does not read {given}; send {wanted}"));
    if content == Content::MergePatch {
        return Err(failure.with_header("accept-patch", MERGE_PATCH));
    }
    Err(failure)
}

/// Refuses a body of text whose stated `charset` would give it another meaning than UTF-8 does.
pub(super) fn check_charset(headers: &HeaderMap, body: &[u8]) -> Reply<()> {
    let header = request::header(headers, "content-type")?.unwrap_or_default().to_ascii_lowercase();
    let parameters = header.split(';').skip(1).filter_map(|parameter| parameter.split_once('='));
    for (_, charset) in parameters.filter(|(name, _)| name.trim() == "charset") {
        match charset.trim().trim_matches('"') {
            "utf-8" | "utf8" => {}
            // Some clients name one of these unasked.
            "us-ascii" | "iso-8859-1" | "windows-1252" if body.is_ascii() => {}
            other => {
                let detail = format!("the charset {other} is not read here; send UTF-8");
                return Err(Failure::unsupported(detail));
            }
        }
    }
    Ok(())
}
