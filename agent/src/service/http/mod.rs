//! The HTTP API, on a private socket and on an optional loopback listener.
//!
//! Connections, bodies and stalls are bounded for each listener apart, so that whoever can reach the
//! loopback port cannot lock the store's own user out.

mod command;
mod dashboard;
mod data;
mod events;
mod files;
mod guard;
mod metrics;
mod past;
mod reply;
mod reports;
mod request;
mod routes;
mod socket;
mod stream;
mod understood;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::{Extension, Router, middleware, routing};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_io_timeout::TimeoutWriter;
use tower::Layer;

pub(super) use self::metrics::Metrics;
use self::reply::Failure;
use super::{App, token};
use crate::calls::{RunningService, wire};
use crate::error::{Error, Result};

/// Connections that one listener serves at once.
pub(super) const MAX_CONNECTIONS: usize = 96;
/// How many further connections are told that the service is busy. Any beyond these are closed without a word.
const MAX_REFUSALS: usize = 8;
/// Requests that may have a large body in memory at once. Others wait, unread.
pub(super) const MAX_LARGE_BODIES: usize = 2;
/// The limit on the request line and the headers together.
const MAX_HEAD_BYTES: usize = 128 << 10;

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connection whose writes fail if the client stops reading.
type ClientConnection = Pin<Box<TimeoutWriter<Box<dyn Duplex>>>>;

/// A connection's place among the [`MAX_CONNECTIONS`].
type Seat = Arc<OwnedSemaphorePermit>;

pub(super) struct Listeners {
    socket: socket::Socket,
    loopback: Option<(TcpListener, guard::LoopbackGuard)>,
}

enum Listener {
    Socket(socket::Socket),
    Loopback(TcpListener),
}

impl Listeners {
    pub async fn bind(state: &Path, http: Option<SocketAddr>) -> Result<Self> {
        let mut loopback = None;
        if let Some(address) = http {
            let bound = TcpListener::bind(address).await.and_then(|bound| Ok((bound.local_addr()?, bound)));
            let (address, listener) = bound.map_err(|error| {
                Error::refused(format_args!("cannot listen on {address}: {error}; choose another port"))
            })?;
            loopback = Some((listener, guard::LoopbackGuard::new(address, &token::token(state)?)));
        }
        Ok(Self { socket: socket::Socket::bind(state)?, loopback })
    }

    pub fn describe(&self) -> RunningService {
        RunningService {
            socket: self.socket.name(),
            http: self.loopback.as_ref().map(|(_, guard)| format!("http://{}", guard.address)),
            pid: std::process::id(),
            version: wire::VERSION.into(),
        }
    }

    /// Serves until the service stops and every connection has ended.
    pub async fn serve(self, app: App) {
        let finish = |router: Router<App>| {
            router.layer(middleware::from_fn_with_state(app.clone(), reply::finish)).with_state(app.clone())
        };
        let private = finish(routes::router(&app).route(wire::ROUTE, routing::post(command::upgrade)));
        let loopback = async {
            if let Some((listener, guard)) = self.loopback {
                let router =
                    finish(routes::router(&app).layer(middleware::from_fn_with_state(guard, guard::admit)));
                Listener::Loopback(listener).serve(router, &app).await;
            }
        };
        tokio::join!(Listener::Socket(self.socket).serve(private, &app), loopback);
    }
}

impl Listener {
    async fn accept(&mut self) -> io::Result<Box<dyn Duplex>> {
        match self {
            Self::Socket(socket) => Ok(Box::new(socket.accept().await?)),
            Self::Loopback(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream))
            }
        }
    }

    async fn serve(mut self, router: Router, app: &App) {
        let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let refusal_seats = Arc::new(Semaphore::new(MAX_REFUSALS));
        let refusal = Router::new().fallback(async || {
            let detail =
                format!("the service already has {MAX_CONNECTIONS} connections; close some, and try again");
            ([("connection", "close")], Failure::new(StatusCode::SERVICE_UNAVAILABLE, "busy", detail))
        });
        loop {
            let accepted = tokio::select! {
                accepted = self.accept() => accepted,
                () = app.stop.wait() => break,
            };
            let stream = match accepted {
                Ok(stream) => stream,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    // Most likely the process is out of descriptors, so give the open connections time to end.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            if let Ok(seat) = seats.clone().try_acquire_owned() {
                tokio::spawn(serve_connection(stream, router.clone(), Arc::new(seat), app.clone()));
            } else if let Ok(seat) = refusal_seats.clone().try_acquire_owned() {
                tokio::spawn(serve_connection(stream, refusal.clone(), Arc::new(seat), app.clone()));
            }
        }
        drop(self);
        // Once every seat is free, every connection has ended.
        let _ = seats.acquire_many(MAX_CONNECTIONS as u32).await;
    }
}

async fn serve_connection(stream: Box<dyn Duplex>, router: Router, seat: Seat, app: App) {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(app.client_timeout));
    let stream: ClientConnection = Box::pin(stream);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(app.client_timeout).max_header_size(MAX_HEAD_BYTES);
    let service = TowerToHyperService::new(Extension(seat).layer(router));
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
    // An error here is the client's, which has hung up or sent no HTTP. A request's own error is in its response.
    tokio::select! {
        _ = connection.as_mut() => return,
        () = app.stop.wait() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
