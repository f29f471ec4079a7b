//! Who may use the loopback listener. Other users of the computer can reach it, and so can any web page.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderName, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Router, middleware};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, Any, CorsLayer};

use super::reply::{Failure, Reply};
use super::{Peer, dashboard, limited, routes, websocket};
use crate::home::origin::Origin;
use crate::service::{App, blocking, ticket};
use crate::store::Store;

/// How long a browser may remember that a kind of request is allowed. Each request's origin is checked all the same.
const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(3600);
/// Where the dashboard's page exchanges a ticket for the token.
const TICKET_ROUTE: &str = "/dashboard/token";

#[derive(Clone)]
pub(super) struct LoopbackGuard {
    pub address: SocketAddr,
    token: Arc<str>,
    /// The token is compared by its hash, because hashes compare in constant time.
    token_hash: blake3::Hash,
    state: Arc<Path>,
    /// The other pages that may use the listener.
    pub origins: Arc<[Origin]>,
}

/// What it takes to admit a token for a part of the tree.
#[derive(Clone)]
struct PartTokens {
    store: Store,
    router: Router,
}

impl LoopbackGuard {
    pub fn new(address: SocketAddr, token: String, state: &Path, origins: &[Origin]) -> Self {
        let token_hash = blake3::hash(token.as_bytes());
        Self { address, token_hash, token: token.into(), state: state.into(), origins: origins.into() }
    }

    /// The routes of the loopback listener. A request passes these layers from the last to the first.
    pub fn router(self, app: &App) -> Router<App> {
        let parts = PartTokens {
            store: app.store.clone(),
            router: routes::limited_router(app).with_state(app.clone()),
        };
        // The layers wrap the whole router, since one that is added to each route cannot choose another router.
        Router::new()
            .fallback_service(routes::router(app).with_state(app.clone()))
            .layer(middleware::from_fn_with_state((self.clone(), parts), admit_token))
            .layer(middleware::from_fn(websocket::carry))
            .layer(self.cors())
            .layer(middleware::from_fn_with_state(self, admit_origin))
    }

    /// Tells a browser that a page which has been admitted may make its request, and read the answer.
    fn cors(&self) -> CorsLayer {
        let origins = self.origins.iter().filter_map(|origin| origin.as_ref().parse().ok());
        CorsLayer::new()
            .allow_origin(AllowOrigin::list(origins))
            .allow_methods(AllowMethods::mirror_request())
            .allow_headers(AllowHeaders::mirror_request())
            .allow_private_network(true)
            .expose_headers(Any)
            .max_age(PREFLIGHT_LIFETIME)
    }

    fn is_own_name(&self, host: &str) -> bool {
        let host = host.to_ascii_lowercase();
        let own = [self.address.to_string(), format!("localhost:{}", self.address.port())];
        own.contains(&host) || own.contains(&format!("{host}:80"))
    }

    fn check_origin(&self, request: &Request) -> Result<(), Failure> {
        let header =
            |name: HeaderName| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let forbidden = |detail: String| Err(Failure::new(StatusCode::FORBIDDEN, "forbidden", detail));
        // This stops DNS rebinding: a page whose own host name resolves to this computer still sends that name.
        let Some(host) = header(HOST).filter(|host| self.is_own_name(host)) else {
            let address = self.address;
            return forbidden(format!("the Host header does not name this listener; use http://{address}"));
        };
        let is_allowed = |origin: &str| {
            // Only the dashboard may exchange a ticket.
            request.uri().path() != TICKET_ROUTE
                && self.origins.iter().any(|allowed| allowed.as_ref() == origin)
        };
        match header(ORIGIN) {
            Some(origin) if origin.strip_prefix("http://") != Some(host) && !is_allowed(origin) => forbidden(
                "pages from other origins may not use this service, unless `agent run --allow-origin` names them".into(),
            ),
            _ => Ok(()),
        }
    }

    /// Answers with the token, if the request has the ticket.
    async fn exchange_ticket(self, request: Request) -> Result<Response, Failure> {
        let offered = bearer(&request).unwrap_or_default().to_owned();
        let peer = request.extensions().get().and_then(|Peer(peer)| *peer);
        let Self { address, token, state, .. } = self;
        // The ticket goes first, so that another user who has read it gets only one try.
        if !blocking(move || Ok(ticket::redeem(&state, &offered))).await? {
            return Err(unauthorized("this link has been used or is too old; run `agent dashboard` again"));
        }
        if !blocking(move || Ok(peer.is_some_and(|peer| ticket::admits(peer, address)))).await? {
            return Err(unauthorized(
                "the system does not show that this connection is from the service's user; \
                 open the address that `agent dashboard --print` gives",
            ));
        }
        Ok(token.to_string().into_response())
    }
}

fn bearer(request: &Request) -> Option<&str> {
    let (scheme, secret) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

fn unauthorized(detail: &str) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
}

async fn admit_origin(State(guard): State<LoopbackGuard>, request: Request, next: Next) -> Reply {
    guard.check_origin(&request)?;
    Ok(next.run(request).await)
}

async fn admit_token(
    State((guard, parts)): State<(LoopbackGuard, PartTokens)>,
    request: Request,
    next: Next,
) -> Reply {
    if request.method() == Method::POST && request.uri().path() == TICKET_ROUTE {
        return guard.exchange_ticket(request).await;
    }
    let secret = bearer(&request).unwrap_or_default().to_owned();
    if blake3::hash(secret.as_bytes()) == guard.token_hash || dashboard::is_asset(request.uri().path()) {
        return Ok(next.run(request).await);
    }
    let PartTokens { store, router } = parts;
    let found = blocking(move || store.find_token(&secret)).await.unwrap_or_else(|error| {
        // The error names a file in the state, which is nothing for a stranger to know.
        tracing::warn!("{error}");
        None
    });
    match found {
        Some(token) => Ok(limited::serve(router, token, request).await),
        None => Err(unauthorized(
            "the token is missing, wrong or revoked; `agent token add` makes one for an app, \
             which goes in `Authorization: Bearer TOKEN`",
        )),
    }
}
