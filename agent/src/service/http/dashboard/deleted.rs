//! A page of what has been deleted, with the start of what each held.

use axum::extract::State;
use serde::Serialize;

use super::glimpse::{Glimpse, ROW_BYTES};
use super::search::first_match;
use crate::calls::Demand;
use crate::history::Deleted;
use crate::service::App;
use crate::service::http::reply::Reply;
use crate::service::http::reports::report;
use crate::service::http::request::{Query, TreePath};

const PAGE_DELETIONS: usize = 20;

#[derive(Serialize)]
struct Page {
    deletions: Vec<Deletion>,
    more: bool,
}

#[derive(Serialize)]
struct Deletion {
    #[serde(flatten)]
    deleted: Deleted,
    held: Glimpse,
    /// In a search, the path at or beneath this one where the text is.
    found_at: Option<String>,
}

/// With `text`, only those whose path or content has it.
pub(super) async fn deleted(State(app): State<App>, TreePath(path): TreePath, mut query: Query) -> Reply {
    let (after, text): (Option<String>, Option<String>) = (query.one("after")?, query.one("text")?);
    report(app, Demand::Search, query, move |store| {
        let mut deletions =
            store.deleted_as(&path, after.as_deref(), Some(PAGE_DELETIONS + 1), &|deleted, held| {
                let search = |text| first_match(held.view, held.path, held.spot, held.shown, text);
                let found_at = text.as_deref().map(search).transpose()?.flatten();
                if text.is_some() && found_at.is_none() {
                    return Ok(None);
                }
                let held = if held.is_large()? {
                    Glimpse::of_unread_object(held.path)
                } else {
                    Glimpse::of(held.view, held.path, held.spot, held.shown, ROW_BYTES)?
                };
                Ok(Some(Deletion { deleted, held, found_at }))
            })?;
        let more = deletions.len() > PAGE_DELETIONS;
        deletions.truncate(PAGE_DELETIONS);
        Ok(Page { deletions, more })
    })
    .await
}
