//! Who may use the loopback listener. Other users of the computer can reach it, and so can any web page.

use std::net::SocketAddr;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderName, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use super::dashboard;
use super::reply::Failure;

#[derive(Clone)]
pub(super) struct LoopbackGuard {
    pub address: SocketAddr,
    /// The token is kept as a hash, because hashes compare in constant time.
    token_hash: blake3::Hash,
}

impl LoopbackGuard {
    pub fn new(address: SocketAddr, token: &str) -> Self {
        Self { address, token_hash: blake3::hash(token.as_bytes()) }
    }

    fn is_own_name(&self, host: &str) -> bool {
        let host = host.to_ascii_lowercase();
        let own = [self.address.to_string(), format!("localhost:{}", self.address.port())];
        own.contains(&host) || own.contains(&format!("{host}:80"))
    }

    fn check(&self, request: &Request) -> Result<(), Failure> {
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
        let bearer = header(AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let has_token =
            bearer.is_some_and(|(_, token)| blake3::hash(token.trim().as_bytes()) == self.token_hash);
        if has_token || dashboard::is_asset(request.uri().path()) {
            return Ok(());
        }
        let detail = "send `Authorization: Bearer TOKEN`, with the token that `agent token` prints";
        Err(Failure::new(StatusCode::UNAUTHORIZED, "unauthorized", detail))
    }
}

pub(super) async fn admit(
    State(guard): State<LoopbackGuard>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    guard.check(&request)?;
    Ok(next.run(request).await)
}
