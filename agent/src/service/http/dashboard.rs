//! The dashboard: its files, which are built into the program, and the one route that only it uses.

use std::io;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Json, Router, routing};
use leaflog_format::{FileRef, Kind, NodePath, PathRef};
use serde::Serialize;

use super::reply::Reply;
use super::request::{Query, TreePath};
use crate::batch::parse_read_path;
use crate::calls::Demand;
use crate::error::{Error, ErrorKind, Result};
use crate::json::Doc;
use crate::service::{App, blocking};
use crate::tree::{ListOptions, Listing, Node, Shown, Spot, View};

/// How many children one page shows.
const PAGE_KEYS: usize = 25;
/// An object with more nodes than this beneath it counts as vast.
const HISTORY_NODES: usize = 1000;
/// How many bytes are shown of a child in a list, and of a value on a page of its own.
const ROW_BYTES: usize = 200;
const VALUE_BYTES: usize = 64 << 10;

/// One of the dashboard's own files. They hold no data of the store, so they need no token.
struct Asset {
    path: &'static str,
    media_type: &'static str,
    text: &'static str,
}

macro_rules! asset {
    ($file:literal, $media_type:literal) => {
        asset!($file, $media_type, concat!("/dashboard/", $file))
    };
    ($file:literal, $media_type:literal, $path:expr) => {
        Asset { path: $path, media_type: $media_type, text: include_str!(concat!("../dashboard/", $file)) }
    };
}

const ASSETS: &[Asset] = &[
    asset!("index.html", "text/html; charset=utf-8", "/"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("style.css", "text/css"),
    asset!("api.js", "text/javascript"),
    asset!("app.js", "text/javascript"),
    asset!("dom.js", "text/javascript"),
    asset!("machines.js", "text/javascript"),
    asset!("reports.js", "text/javascript"),
    asset!("tree.js", "text/javascript"),
    asset!("verdict.js", "text/javascript"),
];

pub(super) fn is_asset(path: &str) -> bool {
    ASSETS.iter().any(|asset| asset.path == path)
}

pub(super) fn add_to(router: Router<App>) -> Router<App> {
    let mut router = router.route("/dashboard/node/", routing::get(node));
    router = router.route("/dashboard/node/{*path}", routing::get(node));
    for &Asset { path, media_type, text } in ASSETS {
        router = router.route(path, routing::get(async move || ([(CONTENT_TYPE, media_type)], text)));
    }
    router
}

/// What the dashboard shows for one path.
#[derive(Serialize)]
#[serde(untagged)]
enum NodePage {
    Leaf {
        value: Preview,
    },
    Object {
        children: Vec<Preview>,
        more: bool,
        /// Whether so much lies beneath it that the page should not keep asking for its history.
        vast: bool,
    },
}

/// The start of a value.
#[derive(Serialize)]
struct Preview {
    key: String,
    path: String,
    text: String,
    link: Option<String>,
    file: Option<FileRef>,
}

/// A page of children with the start of each, at a cost that does not grow with what lies beneath them.
async fn node(State(app): State<App>, TreePath(path): TreePath, mut query: Query) -> Reply {
    let prefix = query.one("prefix")?;
    let after = query.one("after")?;
    let options = ListOptions { prefix, after, limit: Some(PAGE_KEYS + 1), ..ListOptions::default() };
    query.finish()?;
    let path = parse_read_path(&path)?;
    let turn = app.http_turns.take(Demand::Read(path.to_string())).await;
    let read = move || {
        let _turn = turn;
        app.store.with_snapshot(|snapshot| {
            snapshot.read_at(&path, |view, spot, shown| {
                if shown != Shown::Object {
                    return Ok(NodePage::Leaf { value: preview(view, &path, spot, &shown, VALUE_BYTES)? });
                }
                let mut children = Vec::new();
                Listing::new(path.as_ref(), &options)?.select(view, spot, &mut |child| {
                    let child_path = path.child(&child.key);
                    children.push(preview(view, &child_path, &child.spot, &child.shown, ROW_BYTES)?);
                    Ok(())
                })?;
                let more = children.len() > PAGE_KEYS;
                children.truncate(PAGE_KEYS);
                Ok(NodePage::Object { children, more, vast: is_vast(view, &path)? })
            })
        })
    };
    Ok(Json(blocking(read).await?).into_response())
}

fn is_vast(view: &View, path: &NodePath) -> Result<bool> {
    let mut nodes = 0;
    // The error serves only to end the walk early.
    let mut count = |_: PathRef, _: &Node| {
        nodes += 1;
        if nodes > HISTORY_NODES { Err(Error::refused("too many")) } else { Ok(()) }
    };
    match view.walk(&mut path.clone(), &Default::default(), &mut count) {
        Ok(()) => Ok(false),
        Err(error) if error.kind() == ErrorKind::Refused => Ok(true),
        Err(error) => Err(error),
    }
}

fn preview(view: &View, path: &NodePath, spot: &Spot, shown: &Shown, max_bytes: usize) -> Result<Preview> {
    let mut start = io::Cursor::new(vec![0; max_bytes].into_boxed_slice());
    let ellipsis = match view.write(path.as_ref(), spot, shown, &mut start) {
        Ok(()) => "".into(),
        Err(_) if start.position() == max_bytes as u64 => "…".into(),
        Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
        // A large value that cannot be read must not hide its neighbours.
        Err(error) => format!("… ({error})"),
    };
    let bytes = &start.get_ref()[..start.position() as usize];
    let text = bytes.utf8_chunks().next().map_or("", |whole| whole.valid()).to_owned() + &ellipsis;
    let mut preview =
        Preview { key: path.as_ref().key().into(), path: path.to_string(), text, link: None, file: None };
    if let Shown::Leaf(cell) = shown
        && (cell.kind == Kind::Link || cell.kind.is_file())
    {
        match view.leaf_doc(path.as_ref(), cell)? {
            Doc::Link(entry) => preview.link = Some(entry),
            Doc::File(file) => preview.file = Some(*file),
            _ => {}
        }
    }
    Ok(preview)
}
