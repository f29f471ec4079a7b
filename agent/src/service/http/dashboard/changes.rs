//! A page of history, with the start of what each write put and of what it replaced.

use axum::extract::State;
use serde::Serialize;

use super::glimpse::Excerpt;
use crate::calls::Demand;
use crate::history::changes::{Before, Change};
use crate::service::App;
use crate::service::http::reply::Reply;
use crate::service::http::reports::report;
use crate::service::http::request::{Query, TreePath};

const PAGE_WRITES: usize = 40;
/// For more of a value than this, the page asks `/v1/data`.
const VALUE_BYTES: usize = 8 << 10;

#[derive(Serialize)]
struct Page {
    writes: Vec<Write>,
    /// The version of the first write on the next page, if there is one.
    next_version: Option<String>,
}

#[derive(Serialize)]
struct Write {
    path: String,
    op: String,
    machine: String,
    time: String,
    version: String,
    value: Option<Excerpt>,
    before: Option<Excerpt>,
    /// Whether history still has the state before it.
    before_known: bool,
    /// Whether an object was there, of which `before` has nothing.
    before_object: bool,
}

impl From<Change> for Write {
    fn from(Change { revision, before }: Change) -> Self {
        Self {
            value: revision.value.map(|json| Excerpt::of(json.get(), VALUE_BYTES)),
            before_known: !matches!(before, Before::Unknown),
            before_object: matches!(before, Before::Object),
            before: match before {
                Before::Value(json) => Some(Excerpt::of(&json, VALUE_BYTES)),
                Before::Nothing | Before::Object | Before::Unknown => None,
            },
            path: revision.path,
            op: revision.op,
            machine: revision.machine,
            time: revision.time,
            version: revision.version,
        }
    }
}

pub(super) async fn changes(State(app): State<App>, TreePath(path): TreePath, mut query: Query) -> Reply {
    let after: Option<String> = query.one("after")?;
    report(app, Demand::Search, query, move |store| {
        let mut changes = store.changes(&path, after.as_deref(), PAGE_WRITES + 1)?;
        // Two writes that share a cursor count as one, and must be on one page.
        let has_more = changes.len() > PAGE_WRITES;
        let next = changes.last().filter(|_| has_more).map(|last| last.revision.clone());
        changes.retain(|change| next.as_ref().is_none_or(|next| next.cursor() != change.revision.cursor()));
        let writes = changes.into_iter().map(Write::from).collect();
        Ok(Page { writes, next_version: next.map(|next| next.version) })
    })
    .await
}

/// Indexes the days that are not sealed. The page asks for this as it opens, so that its first look at the past does not have to.
pub(super) async fn prepare(State(app): State<App>, query: Query) -> Reply {
    report(app, Demand::Search, query, |store| store.prepare_history()).await
}
