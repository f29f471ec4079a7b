//! The route that lists children.

use std::io::Write;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{CONTENT_TYPE, HeaderName};
use axum::response::IntoResponse;
use itertools::Itertools;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::data::{JSON, WantedState};
use super::outbox;
use super::reply::{COMPLETE, Reply};
use super::request::{Query, TreePath};
use crate::calls::list::{Selection, SortFields};
use crate::error::{Error, Result};
use crate::service::App;
use crate::store::{Arrived, Snapshot};
use crate::tree::ListOptions;

/// Names the fields that no child has, each percent-encoded.
const UNKNOWN_FIELDS: HeaderName = HeaderName::from_static("leaflog-unknown-fields");

/// What the headers say of the state that is listed.
#[derive(Default)]
struct Findings {
    is_complete: bool,
    unknown_fields: Vec<String>,
}

fn selection(query: &mut Query) -> Result<Selection> {
    let order =
        query.all_of(&SortFields::NAMES).into_iter().map(|(name, field)| SortFields::order(&name, field));
    let selection = Selection {
        order: SortFields(order.collect()),
        prefix: query.one("prefix")?,
        after: query.one("after")?,
        before: query.one("before")?,
        reverse: query.flag("reverse")?,
        limit: query.one("limit")?,
        cursor: query.one("cursor")?,
        filters: query.all("where"),
        values: query.flag("values")?,
        fields: query.all("fields"),
        count: query.flag("count")?,
    };
    match (selection.count, selection.values, !selection.fields.is_empty()) {
        (true, true, _) | (true, _, true) => Err(Error::invalid(
            "`count` answers with a number, so it has no `values` or `fields`; keep one of them",
        )),
        (_, true, true) => {
            Err(Error::invalid("`fields` gives a part of what `values` does; keep one of them"))
        }
        _ => Ok(selection),
    }
}

pub(super) async fn list(State(app): State<App>, TreePath(path): TreePath, mut query: Query) -> Reply {
    let selection = selection(&mut query)?;
    let count = selection.count;
    let options = selection.options()?;
    let wanted = WantedState::of(query)?;
    let findings = Arc::new(Mutex::new(Findings::default()));
    let found = findings.clone();
    let turn = app.http_turns.take(wanted.demand(&path)).await;
    let store = app.store.clone();
    let body = outbox::body(&app, turn, move |out| {
        let begin = |arrived| {
            let is_complete = arrived == Arrived::Everything;
            found.lock().is_complete = is_complete;
            wanted.check(is_complete)
        };
        wanted.source.stream(&store, out, begin, |snapshot, to| {
            let unknown_fields = snapshot.unknown_fields(&path, &options)?;
            found.lock().unknown_fields = unknown_fields;
            if count {
                return writeln!(to, "{}", snapshot.count(&path, &options)?).map_err(Error::output);
            }
            write_children(snapshot, &path, &options, to)
        })
    });
    // The findings are read only after the body has begun, since until then the read may start again on another state.
    let body = body.await?;
    let Findings { is_complete, unknown_fields } = &*findings.lock();
    let unknown = unknown_fields.iter().map(|field| utf8_percent_encode(field, NON_ALPHANUMERIC)).join(",");
    let warning = (!unknown_fields.is_empty()).then_some([(UNKNOWN_FIELDS, unknown)]);
    Ok(([(CONTENT_TYPE, JSON.to_owned()), (COMPLETE, is_complete.to_string())], warning, body)
        .into_response())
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
