//! What is at one path, now or at an earlier moment, with a page of its children.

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
    /// Whether there is a page before this one, and one after it.
    has_previous: bool,
    has_next: bool,
    /// An earlier state is not counted, since that would go through the folder many times.
    count: Option<Count>,
}

/// How many children with the prefix come before a page, and how many there are in all.
#[derive(Default, Serialize)]
struct Count {
    skipped: usize,
    total: usize,
}

/// With `after` it gives the page after that key, and with `before` the one that ends before that key.
pub(super) async fn node(State(app): State<App>, TreePath(path): TreePath, mut query: Query) -> Reply {
    let (prefix, after) = (query.one("prefix")?, query.one("after")?);
    let before: Option<String> = query.one("before")?;
    let reverse = before.is_some();
    let wanted =
        ListOptions { prefix, after, before, reverse, limit: Some(PAGE_KEYS + 1), ..ListOptions::default() };
    let source = Source::at(query.one("at")?);
    let is_past = source.at.is_some();
    let demand = source.demand(&path);
    let path = parse_read_path(&path)?;
    report(app, demand, query, move |store| {
        source.read(store, |snapshot| {
            snapshot.read_at(&path, |view, spot, shown| {
                let page = (shown == Shown::Object)
                    .then(|| page(view, &path, spot, &wanted, !is_past))
                    .transpose()?;
                let glimpse = match &page {
                    // The page shows an earlier object only by its children.
                    Some(_) if is_past => Glimpse::of_unread_object(path.as_ref()),
                    _ => Glimpse::of(view, path.as_ref(), spot, &shown, VALUE_BYTES)?,
                };
                Ok(Node { glimpse, page })
            })
        })
    })
    .await
}

fn page(view: &View, path: &NodePath, spot: &Spot, wanted: &ListOptions, counts: bool) -> Result<Page> {
    let mut chosen = Vec::new();
    Listing::new(path.as_ref(), wanted)?.select(view, spot, &mut |child| {
        chosen.push(child);
        Ok(())
    })?;
    let has_more = chosen.len() > PAGE_KEYS;
    chosen.truncate(PAGE_KEYS);
    if wanted.reverse {
        chosen.reverse();
    }
    let first_key = chosen.first().map(|child| &*child.key);
    let count = counts.then(|| count(view, path, spot, wanted, first_key)).transpose()?;
    let (has_previous, has_next) = match &count {
        Some(Count { skipped, total }) => (*skipped > 0, skipped + chosen.len() < *total),
        None if wanted.reverse => (has_more, true),
        None => (wanted.after.is_some(), has_more),
    };
    let children = chosen.iter().map(|child| {
        Glimpse::of(view, path.child(&child.key).as_ref(), &child.spot, &child.shown, ROW_BYTES)
    });
    Ok(Page { children: children.collect::<Result<_>>()?, has_previous, has_next, count })
}

/// A page without a `first_key` counts as lying past the end.
fn count(
    view: &View,
    path: &NodePath,
    spot: &Spot,
    wanted: &ListOptions,
    first_key: Option<&str>,
) -> Result<Count> {
    let all = ListOptions { prefix: wanted.prefix.clone(), ..ListOptions::default() };
    let mut count = Count::default();
    Listing::new(path.as_ref(), &all)?.select(view, spot, &mut |child| {
        count.total += 1;
        count.skipped += usize::from(first_key.is_none_or(|first| *child.key < *first));
        Ok(())
    })?;
    Ok(count)
}
