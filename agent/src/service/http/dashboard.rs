//! The dashboard's files, built into the program. They hold no data, so they need no token.

use axum::http::header::CONTENT_TYPE;
use axum::{Router, routing};

use crate::service::App;

/// Path, media type and text.
const ASSETS: &[(&str, &str, &str)] = &[];

pub(super) fn is_asset(path: &str) -> bool {
    ASSETS.iter().any(|(own, ..)| *own == path)
}

pub(super) fn add_to(router: Router<App>) -> Router<App> {
    ASSETS.iter().fold(router, |router, &(path, media_type, text)| {
        router.route(path, routing::get(async move || ([(CONTENT_TYPE, media_type)], text)))
    })
}
