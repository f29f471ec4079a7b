//! `agent store`.

use std::path::Path;

use serde_json::json;

use super::Session;
use super::output::{self, printable_path};
use crate::calls::client::Client;
use crate::calls::upkeep::SyncNow;
use crate::error::Result;
use crate::service::Claim;

#[derive(clap::Subcommand)]
pub(super) enum StoreCommand {
    /// List the stores that this home has joined
    #[command(after_help = "Example:\n  agent store list")]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Choose the store that commands use without --store
    #[command(after_help = "Example:\n  agent store default notes")]
    Default {
        /// From `agent store list`
        alias: String,
    },
    /// Take a store off this home's list, and drop its cache
    #[command(
        after_help = "The folder is left as it is. `agent init` on it makes this the same machine again.

Example:
  agent store forget notes"
    )]
    Forget {
        /// From `agent store list`
        alias: String,
    },
}

impl StoreCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { json } => list(session, json),
            Self::Default { alias } => {
                session.home.choose(None, Some(&alias))?;
                session.home.set_default_store(Some(&alias))
            }
            Self::Forget { alias } => forget(&session.with_store(&alias)),
        }
    }
}

fn list(session: &Session, as_json: bool) -> Result<()> {
    let places = session.home.places()?;
    let mut objects = Vec::new();
    let mut rows = Vec::new();
    for place in &places {
        let alias = &place.alias;
        let folder = &place.setup.folder;
        let default = places.len() == 1 || place.config.default_store.as_ref() == Some(alias);
        let present = place.is_in(folder)?
            || place.setup.is_guest()?
                && place.setup.own_dir_in(folder)?.is_some_and(|dir| dir.parent().is_some_and(Path::is_dir));
        // A service that is of another version fails the connection, but runs all the same.
        let served = !matches!(Client::connect(&place.setup.state), Ok(None));
        objects.push(json!({"alias": alias, "folder": folder, "default": default, "present": present, "service": served}));
        let notes = [(default, "default"), (served, "service running"), (!present, "folder missing")];
        let notes: Vec<_> = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
        rows.push([alias.clone(), printable_path(folder), notes.join(", ")]);
    }
    if as_json {
        return output::json(&objects);
    }
    if places.is_empty() {
        output::note("this home has joined no store; run `agent init DIR`");
    }
    output::table([""; 3], rows)
}

fn forget(session: &Session) -> Result<()> {
    let place = session.place()?;
    let _no_service = Claim::take(place)?;
    if let Err(error) = session.call(SyncNow) {
        output::warn(format_args!(
            "writes that have not reached the folder stay queued in this home, because {error}"
        ));
    }
    session.home.forget(place)?;
    output::line(format_args!(
        "Forgot {}. Its data stays in {}.",
        place.alias,
        printable_path(&place.setup.folder)
    ))
}
