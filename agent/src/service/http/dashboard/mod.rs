//! The dashboard: its files, which are built into the program, and the routes that only it uses.
//!
//! These routes are private. The page and the service are always of one build, so they may change with any release.

mod assets;
mod changes;
mod deleted;
mod glimpse;
mod jobs;
mod node;
mod overview;
mod progress;
mod search;

use std::time::Duration;

use axum::routing::{get, post};
use axum::{Router, middleware};

pub(super) use self::assets::is_asset;
use super::understood::{self, Takes};
use crate::service::App;

/// None of these routes takes a body. This is how long one may take to turn out empty.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn add_to(router: Router<App>) -> Router<App> {
    let mut routes = Router::new()
        .route("/dashboard/overview", get(overview::overview))
        .route("/dashboard/commands", get(overview::commands))
        .route("/dashboard/conflict-count", get(overview::conflict_count))
        .route("/dashboard/prepare-history", get(changes::prepare))
        .route("/dashboard/rename", post(jobs::rename))
        .route("/dashboard/retire", post(jobs::retire))
        .route("/dashboard/take-over", post(jobs::take_over))
        .route("/dashboard/forget", post(jobs::forget))
        .route("/dashboard/approve", post(jobs::approve))
        .route("/dashboard/doctor", post(jobs::doctor))
        .route("/dashboard/compact", post(jobs::compact));
    let of_paths = [
        ("node", get(node::node)),
        ("search", get(search::search)),
        ("changes", get(changes::changes)),
        ("deleted", get(deleted::deleted)),
    ];
    for (name, handler) in of_paths {
        routes = routes.route(&format!("/dashboard/{name}/"), handler.clone());
        routes = routes.route(&format!("/dashboard/{name}/{{*path}}"), handler);
    }
    let admit = middleware::from_fn_with_state((Takes::NOTHING, PATIENCE), understood::admit);
    assets::add_to(router).merge(routes.route_layer(admit))
}
