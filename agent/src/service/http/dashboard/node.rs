//! What is at one path, now or at an earlier moment, with a page of its children.

use std::collections::VecDeque;

use axum::extract::State;
use leaflog_format::NodePath;
use serde::Serialize;

use super::glimpse::{Glimpse, ROW_BYTES};
use crate::batch::parse_read_path;
use crate::calls::read::Source;
use crate::error::Result;
use crate::service::App;
use crate::service::http::reply::Reply;
use crate::service::http::reports::report;
use crate::service::http::request::{Query, TreePath};
use crate::tree::{ListOptions, Listing, Shown, Spot, View};

/// How many children one page shows.
const PAGE_KEYS: usize = 25;
/// Of an earlier state of an object with more children than this, only the page is read.
const MANY_KEYS: usize = 1000;
/// How many bytes of the value itself are sent. The page asks `/v1/data` for the rest.
const VALUE_BYTES: usize = 64 << 10;

#[derive(Serialize)]
struct Node {
    #[serde(flatten)]
    glimpse: Glimpse,
    /// `None` unless it is an object.
    page: Option<Page>,
}

#[derive(Serialize)]
struct Page {
    children: Vec<Glimpse>,
    /// How many children with the prefix come before those, and how many there are in all.
    skipped: usize,
    total: usize,
}

/// Which children are wanted: those with the prefix, after or else before a key.
struct Wanted {
    prefix: Option<String>,
    after: Option<String>,
    before: Option<String>,
}

pub(super) async fn node(State(app): State<App>, TreePath(path): TreePath, mut query: Query) -> Reply {
    let wanted =
        Wanted { prefix: query.one("prefix")?, after: query.one("after")?, before: query.one("before")? };
    let source = Source { at: query.one("at")?, no_cache: false };
    let demand = source.demand(&path);
    let path = parse_read_path(&path)?;
    report(app, demand, query, move |store| {
        source.read(store, |snapshot| {
            snapshot.read_at(&path, |view, spot, shown| {
                let page = (shown == Shown::Object).then(|| page(view, &path, spot, &wanted)).transpose()?;
                let is_large =
                    source.at.is_some() && page.as_ref().is_some_and(|page| page.total > MANY_KEYS);
                let glimpse = if is_large {
                    Glimpse::of_large_object(path.as_ref())
                } else {
                    Glimpse::of(view, path.as_ref(), spot, &shown, VALUE_BYTES)?
                };
                Ok(Node { glimpse, page })
            })
        })
    })
    .await
}

/// Goes through the keys once, to count them and to keep those of the page.
fn page(view: &View, path: &NodePath, spot: &Spot, wanted: &Wanted) -> Result<Page> {
    let options = ListOptions { prefix: wanted.prefix.clone(), ..ListOptions::default() };
    let mut chosen = VecDeque::new();
    let (mut skipped, mut total) = (0, 0);
    Listing::new(path.as_ref(), &options)?.select(view, spot, &mut |child| {
        total += 1;
        if wanted.after.as_deref().is_some_and(|after| *child.key <= *after) {
            skipped += 1;
        } else if chosen.len() < PAGE_KEYS {
            chosen.push_back(child);
        } else if wanted.before.as_deref().is_some_and(|before| *child.key < *before) {
            // The page slides on until it ends just before that key.
            chosen.pop_front();
            chosen.push_back(child);
            skipped += 1;
        }
        Ok(())
    })?;
    let children = chosen.iter().map(|child| {
        Glimpse::of(view, path.child(&child.key).as_ref(), &child.spot, &child.shown, ROW_BYTES)
    });
    Ok(Page { children: children.collect::<Result<_>>()?, skipped, total })
}
