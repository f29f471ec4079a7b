//! Finds the values beneath a path that contain some text, or the stored files there, and counts them.

use std::borrow::Cow;

use axum::extract::State;
use leaflog_format::{Kind, NodePath, PathRef};
use memchr::memmem::Finder;
use serde::Serialize;

use super::glimpse::{Glimpse, ROW_BYTES};
use crate::batch::parse_read_path;
use crate::calls::Demand;
use crate::errand;
use crate::error::{ErrorKind, Result};
use crate::service::App;
use crate::service::http::reply::Reply;
use crate::service::http::reports::report;
use crate::service::http::request::{Query, TreePath};
use crate::tree::{Cell, KeyRange, Shown, Spot, View};

const PAGE_MATCHES: usize = 25;
/// How many characters are shown before a match, and from its start on.
const LETTERS_BEFORE: usize = 40;
const LETTERS_FROM: usize = 200;
/// After so many values, the search looks whether anybody still waits for it.
const VALUES_BETWEEN_CHECKS: usize = 4096;

#[derive(Default, Serialize)]
struct Found {
    matches: Vec<Match>,
    /// How many there are on all pages.
    total: usize,
    /// How many values could not be read, and so were not searched.
    unreadable: usize,
}

#[derive(Serialize)]
struct Match {
    #[serde(flatten)]
    glimpse: Glimpse,
    /// The part of the value around the text. A file has none, since it is found by its name.
    context: Option<String>,
}

/// `text` is found in any case. With `files`, only stored files are listed, whose paths have it.
pub(super) async fn search(State(app): State<App>, TreePath(path): TreePath, mut query: Query) -> Reply {
    let text: String = query.one("text")?.unwrap_or_default();
    let only_files = query.flag("files")?;
    let skip = query.one("skip")?.unwrap_or(0);
    let demand = Demand::Read(path.clone());
    let path = parse_read_path(&path)?;
    report(app, demand, query, move |store| {
        store.with_snapshot(|snapshot| {
            snapshot.read_at(&path, |view, spot, shown| {
                let mut search = Search { only_files, skip, ..Search::new(view, &text) };
                search.visit(&mut path.clone(), spot, &shown)?;
                Ok(search.found)
            })
        })
    })
    .await
}

/// `path` if it contains `text` in any case, or else the path of the first value at or beneath it that does.
pub(super) fn first_match(
    view: &View,
    path: PathRef,
    spot: &Spot,
    shown: &Shown,
    text: &str,
) -> Result<Option<String>> {
    let mut search = Search { ends_at_first: true, ..Search::new(view, text) };
    if search.find(&plain_path(path)).is_some() {
        return Ok(Some(path.to_string()));
    }
    search.visit(&mut path.to_path(), spot, shown)?;
    Ok(search.found.matches.pop().map(|first| first.glimpse.path))
}

/// The keys of a path, without escapes.
fn plain_path(path: PathRef) -> Vec<u8> {
    path.keys().flat_map(|key| ["/", key]).collect::<String>().into_bytes()
}

/// Letter by letter, so that a part of a word changes as it does within the word.
fn lower_case(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}

struct Search<'s, 'v> {
    view: &'s View<'v>,
    finder: Finder<'static>,
    only_files: bool,
    ends_at_first: bool,
    skip: usize,
    found: Found,
    /// How many values and objects have been looked at.
    met: usize,
    /// The last text that was searched, in lower case. It is kept for its memory.
    lowered: Vec<u8>,
}

impl<'s, 'v> Search<'s, 'v> {
    fn new(view: &'s View<'v>, text: &str) -> Self {
        let finder = Finder::new(&lower_case(text)).into_owned();
        Self {
            view,
            finder,
            only_files: false,
            ends_at_first: false,
            skip: 0,
            found: Found::default(),
            met: 0,
            lowered: Vec::new(),
        }
    }

    fn visit(&mut self, path: &mut NodePath, spot: &Spot, shown: &Shown) -> Result<()> {
        self.met += 1;
        if self.met.is_multiple_of(VALUES_BETWEEN_CHECKS) {
            errand::check()?;
        }
        if let Shown::Leaf(cell) = shown {
            return self.look_at(path.as_ref(), spot, shown, cell);
        }
        for child in self.view.children(path.as_ref(), spot, KeyRange::ALL)? {
            let child = child?;
            path.push(&child.key);
            self.visit(path, &child.spot, &child.shown)?;
            path.pop();
            if self.ends_at_first && self.found.total > 0 {
                break;
            }
        }
        Ok(())
    }

    fn look_at(&mut self, path: PathRef, spot: &Spot, shown: &Shown, cell: &Cell) -> Result<()> {
        let is_file = cell.kind.is_file();
        if self.only_files && !is_file {
            return Ok(());
        }
        let json = match cell.kind {
            _ if is_file => Ok(plain_path(path).into()),
            // Checking that each value is JSON would take longer than the search. A glimpse of it checks it.
            Kind::Value => Ok(Cow::Borrowed(&*cell.value)),
            _ => self.view.leaf_text(path, cell),
        };
        let json = match json {
            Ok(json) => json,
            Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
            Err(_) => {
                self.found.unreadable += 1;
                return Ok(());
            }
        };
        let text = if is_file { Cow::Borrowed(&*json) } else { as_shown(&json) };
        let Some(start) = self.find(&text) else { return Ok(()) };
        self.found.total += 1;
        if self.found.total > self.skip && self.found.matches.len() < PAGE_MATCHES {
            let context = (!is_file).then(|| context(&String::from_utf8_lossy(&text), start));
            let glimpse = Glimpse::of(self.view, path, spot, shown, ROW_BYTES)?;
            self.found.matches.push(Match { glimpse, context });
        }
        Ok(())
    }

    /// How many characters of `text` come before the first match.
    fn find(&mut self, text: &[u8]) -> Option<usize> {
        self.lowered.clear();
        if text.is_ascii() {
            self.lowered.extend(text.iter().map(u8::to_ascii_lowercase));
            return self.finder.find(&self.lowered);
        }
        let lowered = lower_case(&String::from_utf8_lossy(text));
        self.finder.find(lowered.as_bytes()).map(|at| lowered[..at].chars().count())
    }
}

/// A string is searched without its quotes and escapes, and anything else as JSON.
fn as_shown(json: &[u8]) -> Cow<'_, [u8]> {
    match json {
        [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => inside.into(),
        _ if json.contains(&b'\\') => match serde_json::from_slice(json) {
            Ok(serde_json::Value::String(string)) => string.into_bytes().into(),
            // An array is stored as it was written, perhaps with letters as escapes. So it is searched in both spellings.
            Ok(array) => [json, b" ", array.to_string().as_bytes()].concat().into(),
            Err(_) => json.into(),
        },
        _ => json.into(),
    }
}

fn context(text: &str, start: usize) -> String {
    let from = start.saturating_sub(LETTERS_BEFORE);
    let mut letters = text.chars().skip(from);
    let shown: String = letters.by_ref().take(start - from + LETTERS_FROM).collect();
    let ellipsis = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{shown}{}", ellipsis(from > 0), ellipsis(letters.next().is_some()))
}
