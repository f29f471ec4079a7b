//! The routes that bring a state back, undo a write, settle conflicts, and purge the past.

use axum::Json;
use axum::extract::State;

use super::conditions::Writing;
use super::reply::Reply;
use super::reports::report;
use super::request::{Query, TreePath};
use super::upload::TextBody;
use crate::calls::Demand;
use crate::calls::past::{Resolve, Restore};
use crate::calls::write::Guards;
use crate::error::Error;
use crate::history::{Resolved, RestoreOptions};
use crate::service::{App, blocking_errand};

pub(super) async fn restore(
    State(app): State<App>,
    TreePath(path): TreePath,
    mut query: Query,
    Writing(guards): Writing,
) -> Reply {
    let at: String =
        query.one("at")?.ok_or_else(|| Error::invalid("say which state to bring back, with ?at=TIME"))?;
    let dry_run = query.flag("dry_run")?;
    let gives_full_report = query.flag("report")? || dry_run;
    let options = RestoreOptions { dry_run, idempotency_key: guards.idempotency_key };
    let restore = Restore { path, at, force: query.flag("force")?, options };
    if gives_full_report {
        report(app, Demand::Search, query, move |store| restore.apply(store)).await
    } else {
        report(app, Demand::Search, query, move |store| Ok(restore.apply(store)?.renamed)).await
    }
}

pub(super) async fn undo(State(app): State<App>, mut query: Query, Writing(guards): Writing) -> Reply {
    let version: String = query
        .one("version")?
        .ok_or_else(|| Error::invalid("say which write to undo, with ?version=VERSION"))?;
    let options = RestoreOptions { dry_run: query.flag("dry_run")?, idempotency_key: guards.idempotency_key };
    report(app, Demand::Search, query, move |store| store.undo(&version, &options)).await
}

pub(super) async fn resolve(
    State(app): State<App>,
    TreePath(path): TreePath,
    mut query: Query,
    Writing(guards): Writing,
    TextBody(text, body_turn): TextBody,
) -> Reply<Json<Resolved>> {
    let guards = Guards { force: query.flag("force")?, literal: query.flag("literal")?, ..guards };
    query.finish()?;
    let resolve = Resolve { path, json: Some(text).filter(|text| !text.is_empty()), guards };
    let turn = app.http_turns.take(Demand::Search).await;
    let resolved = blocking_errand(move || {
        let _turns = (turn, body_turn);
        resolve.apply(&app.store)
    });
    Ok(Json(resolved.await?))
}

pub(super) async fn purge(State(app): State<App>, TreePath(path): TreePath, query: Query) -> Reply {
    report(app, Demand::Search, query, move |store| store.purge(&path)).await
}
