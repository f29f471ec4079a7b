//! The table of routes. `openapi.json` describes each one, and a test holds the two together.

use axum::Router;
use axum::handler::Handler;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, MethodRouter, on};

use super::reply::Failure;
use super::{dashboard, data, events, files, metrics, reports};
use crate::service::App;

const OPENAPI: &str = include_str!("openapi.json");

/// A method, a path as OpenAPI writes it, and the handler.
struct Route(Method, &'static str, Box<dyn FnOnce(MethodFilter) -> MethodRouter<App>>);

fn route<H: Handler<T, App>, T: 'static>(method: Method, path: &'static str, handler: H) -> Route {
    Route(method, path, Box::new(|filter| on(filter, handler)))
}

/// `{path}` stands for any number of segments, or none.
fn routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/v1/data/{path}", data::get),
        route(Method::PUT, "/v1/data/{path}", data::put),
        route(Method::PATCH, "/v1/data/{path}", data::patch),
        route(Method::DELETE, "/v1/data/{path}", data::delete),
        route(Method::POST, "/v1/data/{path}", data::add),
        route(Method::POST, "/v1/batch", data::batch),
        route(Method::GET, "/v1/list/{path}", data::list),
        route(Method::GET, "/v1/files/{path}", files::get),
        route(Method::PUT, "/v1/files/{path}", files::put),
        route(Method::GET, "/v1/watch/{path}", events::watch),
        route(Method::GET, "/v1/pulse", events::pulse),
        route(Method::GET, "/v1/status", reports::status),
        route(Method::GET, "/v1/calendar", reports::calendar),
        route(Method::GET, "/v1/repos", reports::repositories),
        route(Method::GET, "/v1/wait", reports::wait),
        route(Method::GET, "/v1/history/{path}", reports::history),
        route(Method::GET, "/v1/conflicts/{path}", reports::conflicts),
        route(Method::GET, "/v1/refs/{path}", reports::refs),
        route(Method::POST, "/v1/restore/{path}", reports::restore),
        route(Method::GET, "/v1/openapi.json", async || ([(CONTENT_TYPE, "application/json")], OPENAPI)),
        route(Method::GET, "/metrics", metrics::get),
    ]
}

pub(super) fn router() -> Router<App> {
    let mut router = dashboard::add_to(Router::new());
    for Route(method, path, handler) in routes() {
        let handler = handler(method.try_into().expect("the table has only the usual methods"));
        let patterns = match path.strip_suffix("/{path}") {
            Some(stem) => vec![stem.to_owned(), format!("{stem}/"), format!("{stem}/{{*path}}")],
            None => vec![path.to_owned()],
        };
        router = patterns.iter().fold(router, |router, pattern| router.route(pattern, handler.clone()));
    }
    let refusal = |status, kind, what| {
        async move || Failure::new(status, kind, format_args!("{what}; see /v1/openapi.json"))
    };
    router
        .method_not_allowed_fallback(refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "no-route",
            "this route has no such method",
        ))
        .fallback(refusal(StatusCode::NOT_FOUND, "no-route", "there is no such route"))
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
        let served = routes().into_iter().map(|Route(method, path, _)| format!("{method} {path}"));
        assert_eq!(described, served.collect());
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
