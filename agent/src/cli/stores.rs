//! Commands about which stores a home has.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::Session;
use super::output::{self, printable_path};
use crate::calls::client::Client;
use crate::calls::upkeep::SyncNow;
use crate::engine::Joined;
use crate::error::{Error, Result};
use crate::home::{JoinedStore, Joining};
use crate::service::Claim;

#[derive(clap::Args)]
#[command(
    after_help = "It is safe to repeat, and to run on two machines at once. After moving the folder, run it with the new place.

Examples:
  agent init ~/Sync/notes --name laptop
  agent init ~/Sync/notes --name desktop --join
  agent init ~/Dropbox/notes --move"
)]
pub(super) struct InitCommand {
    /// A directory that a sync tool copies between machines
    dir: Option<PathBuf>,
    /// What other machines call this one [default: the computer's name]
    #[arg(long, value_name = "MACHINE")]
    name: Option<String>,
    /// What this home calls the store, for --store [default: the directory's name]
    #[arg(long)]
    alias: Option<String>,
    /// Refuse to create a store: only join one that has arrived
    #[arg(long)]
    join: bool,
    /// DIR is a copy of a store's folder: go on there as the same machine, and leave the original
    #[arg(long = "move", conflicts_with = "name")]
    moves_to_copy: bool,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

impl InitCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let dir = self.dir.or_else(|| session.options.folder.clone());
        let dir = dir.ok_or_else(|| Error::invalid("name the folder: agent init DIR"))?;
        session.check_agrees_with(&dir, self.alias.as_deref())?;
        let joining = Joining {
            name: self.name.as_deref(),
            alias: self.alias.as_deref(),
            join_only: self.join,
            moves_to_copy: self.moves_to_copy,
        };
        let before = session.home.places()?;
        let (place, joined) = join(session, &dir, joining)?;
        let earlier = before.iter().find(|earlier| earlier.setup.state == place.setup.state);
        let moved_from =
            earlier.map(|earlier| &earlier.setup.folder).filter(|old| **old != place.setup.folder);
        let (outcome, sentence) = match joined {
            Joined::Created => ("created", "Created a store in"),
            Joined::Others => ("joined", "Joined the store in"),
            Joined::AsGuest => {
                ("joined", "The folder cannot be written, so this machine only reads the store in")
            }
            Joined::Already if moved_from.is_some() => {
                ("already", "This machine has moved with its store to")
            }
            Joined::Already => ("already", "This machine has already joined the store in"),
        };
        if matches!(joined, Joined::Created | Joined::Others) || moved_from.is_some() {
            place.setup.refusals()?.iter().for_each(output::warn);
        }
        if joined == Joined::Already && self.name.is_some() {
            output::note("the machine keeps the name that it has; `agent machine rename` changes it");
        }
        let folder = &place.setup.folder;
        let alias = &place.alias;
        if self.json {
            let machine = place.setup.machine()?.map(|id| id.to_string());
            return output::json(
                &json!({"outcome": outcome, "folder": folder, "alias": alias, "machine": machine,
                    "moved_from": moved_from, "read_only": joined == Joined::AsGuest}),
            );
        }
        output::line(format_args!("{sentence} {} (alias {alias}).", printable_path(folder)))?;
        if session.home.places()?.len() > 1 && place.config.default_store.as_ref() != Some(alias) {
            output::note(format_args!(
                "this home has several stores; use `--store {alias}`, or run `agent store default {alias}`"
            ));
        }
        Ok(())
    }
}

/// Creates or joins the store in `dir`, and gives the home a `config.toml` if it has none.
pub(super) fn join(session: &Session, dir: &Path, joining: Joining) -> Result<(JoinedStore, Joined)> {
    let original = session.home.original_of_copy(dir)?.filter(|_| !joining.moves_to_copy);
    let joined = session.home.join(dir, joining)?;
    if let (Some(original), Some(second)) = (original, joined.0.setup.machine()?) {
        output::warn(format_args!(
            "this is a copy of the store {}, whose writes still go to {}, and the home has joined it as a second machine; \
             to move the store here instead, run `agent init` on it with --move, and then run `agent machine retire {second}`",
            original.alias,
            printable_path(&original.setup.folder)
        ));
    }
    session.home.create_config()?;
    Ok(joined)
}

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
        let present = place.is_in(folder)? || place.setup.is_guest()? && folder.join("machines").is_dir();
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
