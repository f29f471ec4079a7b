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
use crate::error::{Error, ErrorKind, Result};
use crate::json::Doc;
use crate::service::{App, blocking};
use crate::tree::ListOptions;
use crate::tree::{self, Shown, Spot, View};

const PAGE_KEYS: usize = 25;
const HISTORY_NODES: usize = 1000;
/// How much is shown of a child, and of a value by itself.
const ROW_BYTES: usize = 200;
const VALUE_BYTES: usize = 64 << 10;

macro_rules! asset {
    ($file:literal, $media_type:literal) => {
        (concat!("/dashboard/", $file), $media_type, include_str!(concat!("../dashboard/", $file)))
    };
}

/// Path, media type and text. They hold no data, so they need no token.
const ASSETS: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../dashboard/index.html")),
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
    ASSETS.iter().any(|(own, ..)| *own == path)
}

pub(super) fn add_to(router: Router<App>) -> Router<App> {
    let router = router.route("/dashboard/node/", routing::get(node));
    ASSETS.iter().fold(router.route("/dashboard/node/{*path}", routing::get(node)), |router, asset| {
        let &(path, media_type, text) = asset;
        router.route(path, routing::get(async move || ([(CONTENT_TYPE, media_type)], text)))
    })
}

#[derive(Serialize)]
#[serde(untagged)]
enum Node {
    Leaf {
        value: Glimpse,
    },
    Object {
        children: Vec<Glimpse>,
        more: bool,
        /// Whether so much lies beneath it that the page should not keep asking for its history.
        vast: bool,
    },
}

/// The start of a value.
#[derive(Serialize)]
struct Glimpse {
    key: String,
    path: String,
    text: String,
    link: Option<String>,
    file: Option<FileRef>,
}

/// A page of children with the start of each, at a cost that does not grow with what lies beneath them.
async fn node(State(app): State<App>, TreePath(path): TreePath, mut query: Query) -> Reply {
    let (prefix, after) = (query.one("prefix")?, query.one("after")?);
    let options = ListOptions { prefix, after, limit: Some(PAGE_KEYS + 1), ..ListOptions::default() };
    let path = query.finish().and_then(|()| parse_read_path(&path))?;
    let read = move || {
        app.store.with_snapshot(|now| {
            now.read_at(&path, |view, spot, shown| {
                if shown != Shown::Object {
                    return Ok(Node::Leaf { value: glimpse(view, &path, spot, &shown, VALUE_BYTES)? });
                }
                let mut children = Vec::new();
                view.select(path.as_ref(), spot, &options, &mut |child| {
                    glimpse(view, &path.child(&child.key), &child.spot, &child.shown, ROW_BYTES)
                        .map(|it| children.push(it))
                })?;
                let more = children.drain(PAGE_KEYS.min(children.len())..).count() > 0;
                Ok(Node::Object { children, more, vast: is_vast(view, &path)? })
            })
        })
    };
    Ok(Json(blocking(read).await?).into_response())
}

fn is_vast(view: &View, path: &NodePath) -> Result<bool> {
    let mut left = 0..HISTORY_NODES;
    let mut count =
        |_: PathRef, _: &tree::Node| left.next().map(drop).ok_or_else(|| Error::refused("too many"));
    match view.walk(&mut path.clone(), &Default::default(), &mut count) {
        Err(error) if error.kind() == ErrorKind::Refused => Ok(true),
        walked => walked.map(|()| false),
    }
}

fn glimpse(view: &View, path: &NodePath, spot: &Spot, shown: &Shown, max_bytes: usize) -> Result<Glimpse> {
    let mut start = io::Cursor::new(vec![0; max_bytes].into_boxed_slice());
    let cut = match view.write(path.as_ref(), spot, shown, &mut start) {
        Ok(()) => "".into(),
        Err(_) if start.position() == max_bytes as u64 => "…".into(),
        Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
        // A large value that cannot be read must not hide its neighbours.
        Err(error) => format!("… ({error})"),
    };
    let bytes = &start.get_ref()[..start.position() as usize];
    let text = bytes.utf8_chunks().next().map_or("", |whole| whole.valid()).to_owned() + &cut;
    let mut glimpse =
        Glimpse { key: path.as_ref().key().into(), path: path.to_string(), text, link: None, file: None };
    if let Shown::Leaf(cell) = shown
        && matches!(cell.kind, Kind::Link | Kind::File)
    {
        match view.leaf_doc(cell)? {
            Doc::Link(entry) => glimpse.link = Some(entry),
            Doc::File(file) => glimpse.file = Some(file),
            _ => {}
        }
    }
    Ok(glimpse)
}
