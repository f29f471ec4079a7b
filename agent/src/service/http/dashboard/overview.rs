//! What every view needs: the status, a sign that something has changed, and the commands that reach this store.

use std::path::Path;

use axum::extract::State;
use itertools::Itertools;
use leaflog_format::{Hash, NodePath};
use serde::Serialize;

use crate::calls::Demand;
use crate::calls::upkeep::StatusReport;
use crate::error::Result;
use crate::git;
use crate::home::origin::Origin;
use crate::service::App;
use crate::service::http::reply::Reply;
use crate::service::http::reports::report;
use crate::service::http::request::Query;
use crate::store::Published;
use crate::tree::KeyRange;

#[derive(Serialize)]
struct Overview {
    status: StatusReport,
    /// It differs once this machine has written or read any record.
    stamp: String,
    /// Whether there is neither data nor a repository.
    empty: bool,
}

/// Each tab asks for this every second, and so holds no connection open. A browser has only six for all its tabs.
pub(super) async fn overview(State(app): State<App>, query: Query) -> Reply {
    let running = app.running.clone();
    report(app, Demand::Slight, query, move |store| {
        let (stamp, empty) = store.with_published(|now| Ok((stamp(now)?, is_empty(now)?)))?;
        Ok(Overview { stamp, empty, status: StatusReport::of(store, Some(&running))? })
    })
    .await
}

/// The cursor stands for the users' tree. The positions stand for the rest, such as pushes and settled conflicts.
fn stamp(now: &Published) -> Result<String> {
    let read = now.survey.machines.values().map(|known| (known.seen(), &known.open, known.problems.len()));
    let state = format!("{} {:?} {:?}", now.cached.cursor()?, now.written.position(), read.collect_vec());
    Ok(Hash::of(state.as_bytes()).to_string())
}

fn is_empty(now: &Published) -> Result<bool> {
    let (view, root) = (now.view(), NodePath::root());
    let (spot, _) = view.locate(root.as_ref())?;
    let first = view.children(root.as_ref(), &spot, KeyRange::ALL)?.next().transpose()?;
    Ok(first.is_none() && git::repository_names(now)?.is_empty())
}

/// How many paths have an open conflict.
pub(super) async fn conflict_count(State(app): State<App>, query: Query) -> Reply {
    report(app, Demand::Search, query, |store| {
        Ok(store.conflicts("/")?.iter().map(|conflict| &conflict.path).unique().count())
    })
    .await
}

/// How the commands start that the page advises, so that they work in any directory, whatever other stores and homes there are.
#[derive(Serialize)]
struct Commands {
    /// For a command about the home.
    home: String,
    /// For a command about this store.
    store: String,
    /// For git, when it is to reach this store.
    git: String,
    /// What ends a command that starts the service, so that it lets in the same pages as this one does.
    origins: String,
}

pub(super) async fn commands(State(app): State<App>, query: Query) -> Reply {
    let option = |origin: &Origin| format!(" --allow-origin {}", quoted(origin.as_ref()));
    let origins: String = app.origins.iter().map(option).collect();
    report(app, Demand::Slight, query, move |store| {
        let setup = store.setup();
        let folder = quoted(&setup.folder.to_string_lossy());
        let chosen = chosen_home(&setup.state, &setup.cache).map(|home| quoted(&home.to_string_lossy()));
        let home = chosen.as_ref().map_or("agent".into(), |home| format!("agent --home {home}"));
        let of_home = chosen.map(|home| variable("LEAFLOG_HOME", &home)).unwrap_or_default();
        let git = format!("{of_home}{}git", variable("LEAFLOG_FOLDER", &folder));
        Ok(Commands { store: format!("{home} --folder {folder}"), home, git, origins })
    })
    .await
}

/// What sets a variable for the command that follows.
fn variable(name: &str, quoted: &str) -> String {
    if cfg!(windows) { format!("$env:{name} = {quoted}; ") } else { format!("{name}={quoted} ") }
}

/// The directory that `--home` has named. Only there do `state` and `cache` lie side by side.
fn chosen_home<'p>(state: &'p Path, cache: &Path) -> Option<&'p Path> {
    let home = state.parent()?.parent()?;
    (state.parent()? == home.join("state") && cache.parent()? == home.join("cache")).then_some(home)
}

/// A path or an origin as one word for the system's shell.
fn quoted(text: &str) -> String {
    if cfg!(windows) {
        // PowerShell expands nothing within single quotes.
        return format!("'{}'", text.replace('\'', "''"));
    }
    shlex::try_quote(text).expect("no path and no origin has a NUL in it").into()
}
