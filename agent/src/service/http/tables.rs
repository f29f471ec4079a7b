//! The routes of tables and SQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::data::JSON;
use super::limited::Limit;
use super::outbox;
use super::reply::{COMPLETE, Reply};
use super::reports::report;
use super::request::{Query, TreePath};
use super::upload::TextBody;
use crate::calls::tables::{Added, Format, add_table, lack_of_values, query_with};
use crate::calls::wait::Timeout;
use crate::calls::{Demand, incomplete};
use crate::error::{Error, Result};
use crate::service::{App, blocking};
use crate::tables::{Coverage, Table};

const CSV: &str = "text/csv; charset=utf-8; header=present";

/// A table without its name, which is in the route.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TableBody {
    path: String,
    #[serde(default)]
    columns: Vec<String>,
    #[serde(default)]
    indexes: Vec<Vec<String>>,
    #[serde(default)]
    search: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SqlBody<'a> {
    sql: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

fn parse<'a, T: Deserialize<'a>>(what: &str, json: &'a str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|error| Error::invalid(format_args!("{what}: {error}; see /v1/openapi.json")))
}

fn name_in(TreePath(path): TreePath) -> String {
    path.strip_prefix('/').unwrap_or(&path).to_owned()
}

pub(super) async fn list(State(app): State<App>, limit: Limit, query: Query) -> Reply {
    report(app, Demand::Slight, query, move |store| {
        let mut tables = store.tables()?;
        tables.retain(|table| limit.reaches(&table.path));
        Ok(tables)
    })
    .await
}

pub(super) async fn add(
    State(app): State<App>,
    route: TreePath,
    query: Query,
    TextBody(json, _turn): TextBody,
) -> Reply<Json<Added>> {
    query.finish()?;
    let TableBody { path, columns, indexes, search } = parse("the body is no table", &json)?;
    let table = Table { name: name_in(route), path, columns, indexes, search };
    Ok(Json(blocking(move || add_table(&app.store, &table)).await?))
}

pub(super) async fn remove(State(app): State<App>, route: TreePath, query: Query) -> Reply<StatusCode> {
    query.finish()?;
    blocking(move || app.store.remove_table(&name_in(route))).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn sql(
    State(app): State<App>,
    Limit(token): Limit,
    mut options: Query,
    TextBody(json, body_turn): TextBody,
) -> Reply {
    let (format, media_type) =
        if options.flag("csv")? { (Format::Csv, CSV) } else { (Format::JsonArray, JSON) };
    let timeout = options.one("timeout")?;
    let require_complete = options.flag("require_complete")?;
    options.finish()?;
    let SqlBody { sql, params } = parse("the body is no query", &json)?;
    let mut query = query_with(&sql, params)?;
    drop((json, body_turn));
    if let Some(Timeout(limit)) = timeout {
        query = query.time_limit(limit);
    }
    let is_complete = Arc::new(AtomicBool::new(false));
    let found_complete = is_complete.clone();
    let turn = app.http_turns.take(Demand::Query).await;
    let store = app.store.clone();
    let body = outbox::body(&app, turn, move |out| {
        let mut check = |coverage: Coverage| {
            found_complete.store(coverage.is_complete(), Ordering::SeqCst);
            if require_complete && !coverage.is_complete() {
                return Err(lack_of_values(coverage).unwrap_or_else(incomplete));
            }
            Ok(())
        };
        format.write(out, |rows| match &token {
            Some(token) => store.run_query_within(token.part().as_ref(), &query, &mut check, rows).map(drop),
            None => store.run_query(&query, &mut check, rows).map(drop),
        })
    });
    let body = body.await?;
    let headers =
        [(CONTENT_TYPE, media_type.to_owned()), (COMPLETE, is_complete.load(Ordering::SeqCst).to_string())];
    Ok((headers, body).into_response())
}
