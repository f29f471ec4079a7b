//! Requests whose token is for a part of the tree. They have a router of their own, with only the routes that keep to that part.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use hyper::body::Body as _;
use tower::ServiceExt;

use super::reply::{Failure, Reply};
use super::request::TreePath;
use super::understood;
use crate::batch::{Committed, parse_read_path};
use crate::service::App;
use crate::tokens::Token;

/// The token of a request, if that is for a part of the tree.
pub(super) struct Limit(pub Option<Arc<Token>>);

impl<S: Sync> FromRequestParts<S> for Limit {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parts.extensions.get().cloned()))
    }
}

impl Limit {
    /// Whether the request may learn of what is at `path`.
    pub fn reaches(&self, path: &str) -> bool {
        self.0.as_ref().is_none_or(|token| token.reaches(path))
    }

    /// A write's answer as the request may see it. The reason for a queued write names files and folders.
    pub fn censor(&self, mut committed: Committed) -> Committed {
        if self.0.is_some() && committed.queued.is_some() {
            committed.queued = Some("the folder cannot be written just now; `agent status` says why".into());
        }
        committed
    }
}

/// What is checked of a token before a route's handler runs.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub to_write: bool,
    /// Whether the route ends in a path of the tree. If not, its handler keeps to the token's part by itself.
    pub to_reach_path: bool,
}

impl Needs {
    async fn check(self, parts: &mut Parts) -> Reply<()> {
        let token = parts.extensions.get::<Arc<Token>>().cloned().expect("only `serve` uses this router");
        if self.to_write {
            token.must_allow_writes()?;
        }
        if self.to_reach_path {
            let TreePath(path) = TreePath::from_request_parts(parts, &()).await?;
            token.must_reach(parse_read_path(&path)?.as_ref())?;
        }
        Ok(())
    }
}

/// Runs before the handler of each route of the limited router.
pub(super) async fn admit(
    State((needs, patience)): State<(Needs, Duration)>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    match needs.check(&mut parts).await {
        Ok(()) => next.run(Request::from_parts(parts, body)).await,
        Err(refusal) => understood::refuse(refusal, &parts.headers, body.into_data_stream(), patience).await,
    }
}

/// Answers a request for any other route.
pub(super) async fn refuse(State(app): State<App>, headers: HeaderMap, body: Body) -> Response {
    let detail = "a token for a part of the tree cannot use this route; see /v1/openapi.json";
    let refusal = Failure::new(StatusCode::FORBIDDEN, "forbidden", detail);
    understood::refuse(refusal, &headers, body.into_data_stream(), app.client_timeout).await
}

/// Answers a request with `router`, for as long as its token is not revoked.
pub(super) async fn serve(router: Router, token: Arc<Token>, mut request: Request) -> Response {
    request.extensions_mut().insert(token.clone());
    let Ok(response) = router.oneshot(request.map(|body| until_revoked(body, token.clone()))).await;
    match response.extensions().get::<Failure>() {
        // Errors of the store's own may name any of its files, tables or paths.
        Some(failure) if response.status().is_server_error() => failure.without_details().into_response(),
        _ => response.map(|body| until_revoked(body, token)),
    }
}

/// A body that fails once the token is revoked. That ends a stream of events, a download or an upload.
fn until_revoked(body: Body, token: Arc<Token>) -> Body {
    if body.is_end_stream() {
        return body;
    }
    Body::from_stream(
        stream::unfold((body.into_data_stream(), token), async |(mut chunks, token)| {
            let chunk = tokio::select! {
                biased;
                () = token.revoked() => Err(axum::Error::new(io::Error::other("the token has been revoked"))),
                chunk = chunks.next() => chunk?,
            };
            Some((chunk, (chunks, token)))
        })
        .fuse(),
    )
}
