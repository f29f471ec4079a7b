//! The table of routes. `openapi.json` describes each one, and a test holds the two together.

use axum::handler::Handler;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Router, middleware};

use super::limited::{self, Needs};
use super::reply::{Failure, Reply};
use super::request::Query;
use super::understood::{self, Content, Takes};
use super::{dashboard, data, events, files, list, machines, metrics, past, reports, tables, texts};
use crate::service::App;

const OPENAPI: &str = include_str!("openapi.json");

struct Route {
    method: Method,
    /// The path as OpenAPI writes it.
    path: &'static str,
    takes: Takes,
    for_tokens: ForTokens,
    handler: Box<dyn FnOnce(MethodFilter) -> MethodRouter<App>>,
}

/// Which tokens for a part of the tree may use a route.
#[derive(Clone, Copy, PartialEq)]
enum ForTokens {
    None,
    All,
    ThoseThatWrite,
}

/// A route that refuses a body, conditions and an idempotency key, unless [`Route::taking`] says otherwise.
fn route<H: Handler<T, App>, T: 'static>(method: Method, path: &'static str, handler: H) -> Route {
    let handler = Box::new(|filter| on(filter, handler));
    Route { method, path, takes: Takes::NOTHING, for_tokens: ForTokens::None, handler }
}

impl Route {
    fn taking(self, takes: Takes) -> Route {
        Route { takes, ..self }
    }

    fn add_to(self, router: Router<App>, app: &App, is_limited: bool) -> Router<App> {
        let Route { method, path, takes, for_tokens, handler } = self;
        let stem = path.strip_suffix("/{path}");
        let mut handler = handler(method.try_into().expect("the table has only the usual methods"));
        if is_limited {
            let needs =
                Needs { to_write: for_tokens == ForTokens::ThoseThatWrite, to_reach_path: stem.is_some() };
            handler = handler
                .route_layer(middleware::from_fn_with_state((needs, app.client_timeout), limited::admit));
        }
        let handler = handler
            .route_layer(middleware::from_fn_with_state((takes, app.client_timeout), understood::admit));
        let patterns = match stem {
            Some(stem) => vec![stem.to_owned(), format!("{stem}/"), format!("{stem}/{{*path}}")],
            None => vec![path.to_owned()],
        };
        patterns.iter().fold(router, |router, pattern| router.route(pattern, handler.clone()))
    }
}

/// In the routes' paths, `{path}` stands for any number of segments, or none.
fn routes() -> Vec<Route> {
    let open_to = |for_tokens| move |route| Route { for_tokens, ..route };
    let reads = reads_within_a_part().into_iter().map(open_to(ForTokens::All));
    let writes = writes_within_a_part().into_iter().map(open_to(ForTokens::ThoseThatWrite));
    reads.chain(writes).chain(routes_of_the_whole_store()).collect()
}

/// The handler of a route in this list must say nothing of the tree outside a [token's](limited::Limit) part.
fn reads_within_a_part() -> Vec<Route> {
    vec![
        route(Method::GET, "/v1/data/{path}", data::get).taking(Takes::TAGGED_READ),
        route(Method::GET, "/v1/yjs/{path}", texts::read_updates),
        route(Method::GET, "/v1/list/{path}", list::list),
        route(Method::GET, "/v1/tables", tables::list),
        route(Method::POST, "/v1/sql", tables::sql).taking(Takes::JSON),
        route(Method::GET, "/v1/files/{path}", files::get).taking(Takes::TAGGED_READ),
        route(Method::GET, "/v1/watch/{path}", events::watch),
        route(Method::GET, "/v1/history/{path}", reports::history),
        route(Method::GET, "/v1/deleted/{path}", reports::deleted),
        route(Method::GET, "/v1/conflicts/{path}", reports::conflicts),
        route(Method::GET, "/v1/refs/{path}", reports::refs),
        route(Method::GET, "/v1/sort-key", reports::sort_key),
        route(Method::GET, "/v1/openapi.json", describe),
    ]
}

/// The handler of a route in this list must write with the request's [guards](super::conditions::Writing), which have its token.
fn writes_within_a_part() -> Vec<Route> {
    vec![
        route(Method::PUT, "/v1/data/{path}", data::put).taking(Takes::write(Content::Json)),
        route(Method::PATCH, "/v1/data/{path}", data::patch).taking(Takes::write(Content::MergePatch)),
        route(Method::DELETE, "/v1/data/{path}", data::delete).taking(Takes::write(Content::None)),
        route(Method::POST, "/v1/data/{path}", data::add).taking(Takes::write(Content::Json)),
        route(Method::POST, "/v1/batch", data::batch)
            .taking(Takes { conditions: false, ..Takes::write(Content::JsonLines) }),
        route(Method::PUT, "/v1/text/{path}", texts::put).taking(Takes::write(Content::Text)),
        route(Method::POST, "/v1/yjs/{path}", texts::update).taking(Takes::write(Content::Update)),
        route(Method::POST, "/v1/incr/{path}", data::increment).taking(Takes::write(Content::None)),
        route(Method::PUT, "/v1/files/{path}", files::put).taking(Takes::write(Content::Bytes)),
        route(Method::POST, "/v1/resolve/{path}", past::resolve).taking(Takes::write(Content::Json)),
    ]
}

fn routes_of_the_whole_store() -> Vec<Route> {
    vec![
        route(Method::PUT, "/v1/tables/{name}", tables::add).taking(Takes::JSON),
        route(Method::DELETE, "/v1/tables/{name}", tables::remove),
        route(Method::GET, "/v1/pulse", events::pulse),
        route(Method::GET, "/v1/status", reports::status),
        route(Method::GET, "/v1/calendar", reports::calendar),
        route(Method::GET, "/v1/repos", reports::repositories),
        route(Method::GET, "/v1/space/{path}", reports::space),
        route(Method::GET, "/v1/wait", reports::wait),
        route(Method::POST, "/v1/restore/{path}", past::restore)
            .taking(Takes { idempotency_key: true, ..Takes::NOTHING }),
        route(Method::POST, "/v1/undo", past::undo).taking(Takes { idempotency_key: true, ..Takes::NOTHING }),
        route(Method::POST, "/v1/purge/{path}", past::purge),
        route(Method::POST, "/v1/take-over", machines::take_over),
        route(Method::POST, "/v1/forget", machines::forget),
        route(Method::GET, "/metrics", metrics::get),
    ]
}

async fn describe(query: Query) -> Reply {
    query.finish()?;
    Ok(([(CONTENT_TYPE, "application/json")], OPENAPI).into_response())
}

/// The routes for a token that reaches only a part of the tree.
pub(super) fn limited_router(app: &App) -> Router<App> {
    let routes = routes().into_iter().filter(|route| route.for_tokens != ForTokens::None);
    let router = routes.fold(Router::new(), |router, route| route.add_to(router, app, true));
    router.method_not_allowed_fallback(limited::refuse).fallback(limited::refuse)
}

pub(super) fn router(app: &App) -> Router<App> {
    let router = routes()
        .into_iter()
        .fold(dashboard::add_to(Router::new()), |router, route| route.add_to(router, app, false));
    let no_route = |status, what| {
        async move || Failure::new(status, "no-route", format_args!("{what}; see /v1/openapi.json"))
    };
    router
        .method_not_allowed_fallback(no_route(
            StatusCode::METHOD_NOT_ALLOWED,
            "this route has no such method",
        ))
        .fallback(no_route(StatusCode::NOT_FOUND, "there is no such route"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_description_has_exactly_the_routes_that_are_served() {
        let description: Value = serde_json::from_str(OPENAPI).unwrap();
        let mut described = BTreeSet::new();
        for (path, item) in description["paths"].as_object().unwrap() {
            let methods = item.as_object().unwrap().keys().filter(|key| *key != "parameters");
            described.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
        }
        let served = routes().into_iter().map(|Route { method, path, .. }| format!("{method} {path}"));
        assert_eq!(described, served.collect());
    }

    #[test]
    fn the_description_says_which_routes_take_a_body_conditions_and_a_key() {
        let description: Value = serde_json::from_str(OPENAPI).unwrap();
        for Route { method, path, takes, .. } in routes() {
            let operation = &description["paths"][path][method.as_str().to_lowercase()];
            let names = |header: &str| operation["parameters"].to_string().contains(header);
            assert_eq!(
                (operation["requestBody"].is_object(), names("If-Match"), names("Idempotency-Key")),
                (takes.content != Content::None, takes.conditions, takes.idempotency_key),
                "{method} {path}"
            );
        }
    }

    #[test]
    fn the_description_says_which_routes_take_a_token_for_a_part() {
        let description: Value = serde_json::from_str(OPENAPI).unwrap();
        for Route { method, path, for_tokens, .. } in routes() {
            let security = description["paths"][path][method.as_str().to_lowercase()]["security"].to_string();
            assert_eq!(security.contains("partToken"), for_tokens != ForTokens::None, "{method} {path}");
        }
    }

    #[test]
    fn every_reference_in_the_description_resolves() {
        let description: Value = serde_json::from_str(OPENAPI).unwrap();
        let targets: Vec<_> =
            OPENAPI.split("\"#").skip(1).filter_map(|rest| rest.split('"').next()).collect();
        assert!(!targets.is_empty());
        for target in targets {
            assert!(description.pointer(target).is_some(), "{target}");
        }
    }
}
