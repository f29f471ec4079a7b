//! The routes that take over a machine, and forget its files.

use axum::extract::State;

use super::reply::Reply;
use super::reports::report;
use super::request::Query;
use crate::calls::Demand;
use crate::error::{Error, Result};
use crate::service::App;
use crate::succession::TakeOverOptions;

fn machine_in(query: &mut Query) -> Result<String> {
    query.one("machine")?.ok_or_else(|| Error::invalid("say which machine, with ?machine=NAME"))
}

pub(super) async fn take_over(State(app): State<App>, mut query: Query) -> Reply {
    let machine = machine_in(&mut query)?;
    let options = TakeOverOptions {
        dry_run: query.flag("dry_run")?,
        accept_loss: query.flag("accept_loss")?,
        discard_history: query.flag("discard_history")?,
    };
    report(app, Demand::Check, query, move |store| store.take_over(&machine, &options)).await
}

pub(super) async fn forget(State(app): State<App>, mut query: Query) -> Reply {
    let machine = machine_in(&mut query)?;
    report(app, Demand::Check, query, move |store| store.forget(&machine)).await
}
