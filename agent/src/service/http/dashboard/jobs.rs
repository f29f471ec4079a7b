//! The routes that look after machines and the folder. Each makes the call that the command of its name makes.

use axum::extract::State;

use super::progress::run;
use crate::calls::membership::Approve;
use crate::calls::succession::{Forget, TakeOver};
use crate::calls::upkeep::{Compact, Doctor, Rename, Retire};
use crate::error::{Error, Result};
use crate::service::App;
use crate::service::http::reply::Reply;
use crate::service::http::request::Query;
use crate::succession::TakeOverOptions;

fn required(query: &mut Query, name: &str) -> Result<String> {
    query.one(name)?.ok_or_else(|| Error::invalid(format_args!("this route needs the parameter `{name}`")))
}

pub(super) async fn rename(State(app): State<App>, mut query: Query) -> Reply {
    let call = Rename(required(&mut query, "name")?);
    run(app, query, call).await
}

pub(super) async fn retire(State(app): State<App>, mut query: Query) -> Reply {
    let call = Retire { machine: required(&mut query, "machine")?, accept_loss: query.flag("accept_loss")? };
    run(app, query, call).await
}

pub(super) async fn take_over(State(app): State<App>, mut query: Query) -> Reply {
    let options = TakeOverOptions {
        dry_run: query.flag("dry_run")?,
        accept_loss: query.flag("accept_loss")?,
        discard_history: false,
    };
    let call = TakeOver { machine: required(&mut query, "machine")?, options };
    run(app, query, call).await
}

pub(super) async fn forget(State(app): State<App>, mut query: Query) -> Reply {
    let call = Forget(required(&mut query, "machine")?);
    run(app, query, call).await
}

pub(super) async fn approve(State(app): State<App>, mut query: Query) -> Reply {
    let call = Approve(required(&mut query, "code")?);
    run(app, query, call).await
}

pub(super) async fn doctor(State(app): State<App>, mut query: Query) -> Reply {
    let call = Doctor { repair: query.flag("repair")?, accept_loss: query.flag("accept_loss")? };
    if call.accept_loss && !call.repair {
        return Err(Error::invalid("`accept_loss` needs `repair`").into());
    }
    run(app, query, call).await
}

pub(super) async fn compact(State(app): State<App>, mut query: Query) -> Reply {
    let call = Compact { discard_history: query.flag("discard_history")? };
    run(app, query, call).await
}
