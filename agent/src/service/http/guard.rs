//! Who may use the loopback listener. Other users of the computer can reach it, and so can any web page.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderName, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::reply::Failure;
use super::{Peer, dashboard};
use crate::service::{blocking, ticket};

/// Where the dashboard's page exchanges a ticket for the token.
const TICKET_ROUTE: &str = "/dashboard/token";

#[derive(Clone)]
pub(super) struct LoopbackGuard {
    pub address: SocketAddr,
    token: Arc<str>,
    /// The token is compared by its hash, because hashes compare in constant time.
    token_hash: blake3::Hash,
    state: Arc<Path>,
}

impl LoopbackGuard {
    pub fn new(address: SocketAddr, token: String, state: &Path) -> Self {
        Self { address, token_hash: blake3::hash(token.as_bytes()), token: token.into(), state: state.into() }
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
        if header(ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return forbidden("pages from other origins may not use this service".into());
        }
        Ok(())
    }

    fn check_token(&self, request: &Request) -> Result<(), Failure> {
        let has_token =
            bearer(request).is_some_and(|token| blake3::hash(token.as_bytes()) == self.token_hash);
        if has_token || dashboard::is_asset(request.uri().path()) {
            return Ok(());
        }
        Err(unauthorized("send `Authorization: Bearer TOKEN`, with the token that `agent token` prints"))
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

pub(super) async fn admit(
    State(guard): State<LoopbackGuard>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    guard.check_origin(&request)?;
    if request.method() == Method::POST && request.uri().path() == TICKET_ROUTE {
        return guard.exchange_ticket(request).await;
    }
    guard.check_token(&request)?;
    Ok(next.run(request).await)
}
