//! The page's own files. They hold no data of the store, so they need no token.

use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::{Router, routing};

use crate::service::App;

/// The page runs only its own scripts, and talks only to this service. Trusted types make it an error to turn a string into HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Each file's address and text.
macro_rules! assets {
    ($($file:literal),* $(,)?) => {
        &[
            ("/", include_str!("../../dashboard/index.html")),
            $((concat!("/dashboard/", $file), include_str!(concat!("../../dashboard/", $file))),)*
        ]
    };
}

const ASSETS: &[(&str, &str)] = assets![
    "icon.svg",
    "app.js",
    "core/api.js",
    "core/cell.js",
    "core/connection.js",
    "core/drafts.js",
    "core/format.js",
    "core/json.js",
    "core/libraries.js",
    "core/paths.js",
    "core/place.js",
    "core/resource.js",
    "core/token.js",
    "core/transfers.js",
    "parts/compare.js",
    "parts/controls.js",
    "parts/dialog.js",
    "parts/editor.js",
    "parts/file.js",
    "parts/pager.js",
    "parts/text.js",
    "parts/undo.js",
    "styles/base.css",
    "styles/frame.css",
    "styles/views.css",
    "vendor/diff.min.js",
    "vendor/hooks.umd.js",
    "vendor/htm.umd.js",
    "vendor/preact.umd.js",
    "views/add.js",
    "views/check.js",
    "views/children.js",
    "views/conflicts.js",
    "views/data.js",
    "views/deleted.js",
    "views/edit.js",
    "views/frame.js",
    "views/history.js",
    "views/machine-list.js",
    "views/machines.js",
    "views/overview.js",
    "views/repositories.js",
    "views/search.js",
    "views/second-computer.js",
    "views/settle.js",
    "views/space.js",
    "views/sql.js",
    "views/verdict.js",
];

pub(in crate::service::http) fn is_asset(path: &str) -> bool {
    ASSETS.iter().any(|(own, _)| *own == path)
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit_once('.') {
        Some((_, "js")) => "text/javascript; charset=utf-8",
        Some((_, "css")) => "text/css; charset=utf-8",
        Some((_, "svg")) => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}

pub(super) fn add_to(router: Router<App>) -> Router<App> {
    ASSETS.iter().fold(router, |router, &(path, text)| {
        let headers = [(CONTENT_TYPE, media_type(path)), (CONTENT_SECURITY_POLICY, POLICY)];
        router.route(path, routing::get(async move || (headers, text)))
    })
}
