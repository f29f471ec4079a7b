//! The routes of texts: as strings, and as Yjs documents.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use data_encoding::BASE64;
use serde_json::{Value, json};

use super::conditions::Writing;
use super::data::commit;
use super::events;
use super::outbox::Outbox;
use super::reply::{COMPLETE, Reply};
use super::request::{Query, TreePath};
use super::seats::Seat;
use super::upload::{BytesBody, TextBody};
use super::watchers::{Feed, Next, Written};
use crate::batch::Committed;
use crate::calls::Demand;
use crate::calls::write::Change;
use crate::error::{Error, ErrorKind, Result};
use crate::service::{App, blocking};
use crate::texts::TextSubscription;

pub(super) async fn put(
    State(app): State<App>,
    TreePath(path): TreePath,
    query: Query,
    Writing(guards): Writing,
    TextBody(text, turn): TextBody,
) -> Reply<Json<Committed>> {
    Ok(Json(commit(app, Change::Text { path, text, base: None }, turn, query, guards).await?))
}

pub(super) async fn update(
    State(app): State<App>,
    TreePath(path): TreePath,
    mut query: Query,
    Writing(guards): Writing,
    BytesBody(update, turn): BytesBody,
) -> Reply<Json<Committed>> {
    let change = Change::TextUpdate { path, update, id: query.one("id")? };
    Ok(Json(commit(app, change, turn, query, guards).await?))
}

pub(super) async fn read_updates(
    State(app): State<App>,
    Extension(seat): Extension<Arc<Seat>>,
    TreePath(path): TreePath,
    mut query: Query,
) -> Reply {
    let state_vector = BASE64.decode(query.one::<String>("state_vector")?.unwrap_or_default().as_bytes());
    let state_vector = state_vector
        .map_err(|_| Error::invalid("the state vector must be in base 64, and then percent-encoded"))?;
    let follows = query.flag("follow")?;
    query.finish()?;
    let turn = app.http_turns.take(Demand::Read(path.clone())).await;
    let store = app.store.clone();
    let (first, subscription) = blocking(move || {
        let _turn = turn;
        store.subscribe_to_text(&path, &state_vector)
    })
    .await?;
    let first = json!({
        "id": first.id,
        "update": BASE64.encode(&first.update),
        "state_vector": BASE64.encode(&first.state_vector),
    });
    if follows {
        return events::stream(&app, &seat, Updates { first: Some(first), subscription }).await;
    }
    Ok(([(COMPLETE, app.store.is_complete().to_string())], Json(first)).into_response())
}

struct Updates {
    /// What the client lacked when it asked, until that has been sent.
    first: Option<Value>,
    subscription: TextSubscription,
}

impl Feed for Updates {
    fn due_snapshot(&self) -> Option<String> {
        None
    }

    fn write_ready(&mut self, to: &mut Outbox) -> Result<Written> {
        let mut send =
            |name: &str, data: Value| write!(to, "event: {name}\ndata: {data}\n\n").map_err(Error::output);
        if let Some(first) = self.first.take() {
            send("sync", first)?;
        }
        match self.subscription.next_timeout(Duration::ZERO) {
            Ok(updates) => updates
                .iter()
                .try_for_each(|update| send("update", json!({"update": BASE64.encode(update)})))?,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                send("gone", json!({"detail": error.to_string()}))?;
                return Ok(Written { cursor: None, next: Next::End });
            }
            Err(error) => return Err(error),
        }
        Ok(Written { cursor: None, next: Next::AfterChange })
    }
}
