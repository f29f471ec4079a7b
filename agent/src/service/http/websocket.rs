//! The answer to a `GET` over a WebSocket.
//!
//! A browser opens only six connections to one address, for all its tabs together, and each stream of events holds one. WebSockets do
//! not count. The first message is the answer's status, as text, and the others are its body.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Request};
use axum::http::header::{AUTHORIZATION, UPGRADE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;

use super::reply::{Failure, Reply};
use super::seats::Seat;

/// A page cannot set the headers of a WebSocket. So it offers two protocols: this one, and its token after [`BEARER`].
const PROTOCOL: &str = "leaflog";
const BEARER: &str = "bearer.";
/// The client has nothing to send but the frames that keep and close the connection.
const INPUT_BYTES: usize = 1024;

/// Runs before the token is checked, since a page cannot see why a WebSocket was refused.
pub(super) async fn carry(request: Request, next: Next) -> Reply {
    if !request.headers().get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        return Ok(next.run(request).await);
    }
    let (mut parts, _) = request.into_parts();
    let upgrade = WebSocketUpgrade::from_request_parts(&mut parts, &()).await;
    let upgrade = upgrade.map_err(|why| Failure::new(StatusCode::BAD_REQUEST, "invalid", why.body_text()))?;
    let token = upgrade.requested_protocols().find_map(|offer| offer.to_str().ok()?.strip_prefix(BEARER));
    if let Some(Ok(header)) = token.map(|token| HeaderValue::try_from(format!("Bearer {token}"))) {
        parts.headers.insert(AUTHORIZATION, header);
    }
    let seat = parts.extensions.get::<Arc<Seat>>().cloned().expect("every connection has a seat");
    let upgrade = upgrade.protocols([PROTOCOL]).read_buffer_size(INPUT_BYTES);
    Ok(upgrade.max_frame_size(INPUT_BYTES).max_message_size(INPUT_BYTES).on_upgrade(async move |socket| {
        let answer = async { send(socket, next.run(Request::from_parts(parts, Body::empty())).await).await };
        // After an error the connection is cut, as that of a streamed answer is.
        tokio::select! {
            _ = answer => {}
            () = seat.evicted() => {}
        }
    }))
}

async fn send(mut socket: WebSocket, response: Response) -> Result<(), axum::Error> {
    socket.send(Message::text(response.status().as_str())).await?;
    let mut body = response.into_body().into_data_stream();
    loop {
        tokio::select! {
            chunk = body.next() => match chunk {
                Some(chunk) => socket.send(Message::Binary(chunk?)).await?,
                None => return socket.send(Message::Close(None)).await,
            },
            // Reading is what answers a ping or a close, and notices that the client has gone.
            received = socket.recv() => if received.transpose()?.is_none() {
                return Ok(());
            },
        }
    }
}
