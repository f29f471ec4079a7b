//! The HTTP API, on a private socket and on an optional loopback listener.
//!
//! No client can starve another. Each listener has its own [`seats`] for connections, so that whoever can reach the
//! loopback port cannot lock the store's own user out. Work takes [`turns`], and gives them up if its client is slow.

mod command;
mod conditions;
mod dashboard;
mod data;
mod events;
mod files;
mod guard;
mod limited;
mod list;
mod machines;
mod metrics;
mod outbox;
mod past;
mod remote_call;
mod reply;
mod reports;
mod request;
mod routes;
mod seats;
mod socket;
mod spool;
mod tables;
mod texts;
mod turns;
mod understood;
mod upload;
mod watchers;
mod websocket;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router, middleware, routing};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio_io_timeout::TimeoutWriter;
use tower::Layer;

pub(super) use self::metrics::Metrics;
pub(super) use self::seats::MAX_SEATS;
use self::seats::{Seat, Seated, Seats};
pub(super) use self::spool::SpoolSpace;
pub(super) use self::turns::Turns;
pub(super) use self::watchers::announce_changes;
use super::{App, Loopback, descriptors, token};
use crate::calls::{RunningService, wire};
use crate::error::{Error, Result};
use crate::home::origin::Origin;
use crate::host::forks::NotForChildren;

/// The limit on the request line and the headers together.
const MAX_HEAD_BYTES: usize = 128 << 10;
/// The most that is buffered for a connection in each direction. It must hold a whole head.
const MAX_BUFFER_BYTES: usize = 160 << 10;
/// How many connections may wait to be accepted, as when all watchers come back after a restart.
const BACKLOG: u32 = MAX_SEATS as u32;

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connection whose writes fail if the client stops reading.
type ClientConnection = Pin<Box<TimeoutWriter<Seated<Box<dyn Duplex>>>>>;

pub(super) struct Listeners {
    socket: socket::Socket,
    loopback: Option<LoopbackListener>,
}

pub(super) struct LoopbackListener {
    listener: TcpListener,
    guard: guard::LoopbackGuard,
}

enum Listener {
    Socket(socket::Socket),
    Loopback(TcpListener),
}

impl LoopbackListener {
    pub fn bind(state: &Path, Loopback { address, origins }: &Loopback) -> Result<Self> {
        let bound = listen(*address).and_then(|bound| Ok((bound.local_addr()?, bound)));
        let (address, listener) = bound.map_err(|error| {
            Error::refused(format_args!("cannot listen on {address}: {error}; choose another port"))
        })?;
        Ok(Self { listener, guard: guard::LoopbackGuard::new(address, token::token(state)?, state, origins) })
    }
}

impl Listeners {
    /// Only whoever has the store open may call this, since it replaces any socket that is there.
    pub fn bind(state: &Path, loopback: Option<LoopbackListener>) -> Result<Self> {
        Ok(Self { socket: socket::Socket::bind(state)?, loopback })
    }

    /// The other pages that may use the loopback listener.
    pub fn origins(&self) -> Arc<[Origin]> {
        self.loopback.as_ref().map(|loopback| loopback.guard.origins.clone()).unwrap_or_default()
    }

    pub fn describe(&self) -> RunningService {
        RunningService {
            socket: self.socket.name(),
            http: self.loopback.as_ref().map(|loopback| format!("http://{}", loopback.guard.address)),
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
            if let Some(LoopbackListener { listener, guard }) = self.loopback {
                Listener::Loopback(listener).serve(finish(guard.router(&app)), &app).await;
            }
        };
        tokio::join!(Listener::Socket(self.socket).serve(private, &app), loopback);
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    // On Unix this lets a restarted service have its port back at once. On Windows it would let others take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Where a connection comes from, unless it is to the private socket.
#[derive(Clone, Copy)]
struct Peer(Option<SocketAddr>);

/// A connection that has no seat yet.
struct Accepted {
    mark: NotForChildren,
    stream: Box<dyn Duplex>,
    peer: Peer,
}

impl Listener {
    async fn accept(&mut self) -> io::Result<Accepted> {
        match self {
            Self::Socket(socket) => {
                let stream = socket.accept().await?;
                Ok(Accepted {
                    mark: NotForChildren::mark(&stream),
                    stream: Box::new(stream),
                    peer: Peer(None),
                })
            }
            Self::Loopback(listener) => {
                let (stream, peer) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Accepted {
                    mark: NotForChildren::mark(&stream),
                    stream: Box::new(stream),
                    peer: Peer(Some(peer)),
                })
            }
        }
    }

    async fn serve(mut self, router: Router, app: &App) {
        let mut seats = Seats::new(descriptors::raise_limit());
        loop {
            let accepted = tokio::select! {
                accepted = self.accept() => accepted,
                () = app.stop.wait() => break,
            };
            let accepted = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    // Most likely the process is out of descriptors, so give the open connections time to end.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            let seat = tokio::select! {
                biased;
                seat = seats.take() => seat,
                () = app.stop.wait() => break,
            };
            let connection = serve_connection(accepted, router.clone(), seat.clone(), app.clone());
            tokio::spawn(async move {
                tokio::select! {
                    () = connection => {}
                    () = seat.evicted() => {}
                }
            });
        }
        drop(self);
        seats.emptied().await;
    }
}

async fn serve_connection(
    Accepted { mark, stream, peer }: Accepted,
    router: Router,
    seat: Arc<Seat>,
    app: App,
) {
    let mut stream = TimeoutWriter::new(Seated { _mark: mark, stream, seat: seat.clone() });
    stream.set_timeout(Some(app.client_timeout));
    let stream: ClientConnection = Box::pin(stream);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(app.client_timeout);
    http.max_header_size(MAX_HEAD_BYTES).max_buf_size(MAX_BUFFER_BYTES);
    let service = TowerToHyperService::new((Extension(seat), Extension(peer)).layer(router));
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
    // An error here is the client's, which has hung up or sent no HTTP. A request's own error is in its response.
    tokio::select! {
        _ = connection.as_mut() => return,
        () = app.stop.wait() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
