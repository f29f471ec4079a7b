//! Calls that list earlier writes, restore an earlier state, undo a write, settle conflicts, and purge the past.

use std::io::{BufWriter, Write};

use serde::{Deserialize, Serialize};

use super::read::{Subject, json_line};
use super::upkeep::warn_of_setbacks;
use super::write::{Change, Commit, Guards};
use super::{Call, Demand, Io, warn_if_queued};
use crate::batch::parse_path;
use crate::compaction::Purged;
use crate::error::{Error, Result};
use crate::history::{Deleted, DeletedOptions, HistoryOptions, Resolved, RestoreOptions, Restored};
use crate::store::Store;

/// Writes a line of JSON for each revision.
#[derive(Serialize, Deserialize)]
pub(crate) struct History {
    pub subject: Subject,
    pub options: HistoryOptions,
}

impl Call for History {
    const NAME: &str = "history";
    type Reply = ();

    fn demand(&self) -> Demand {
        Demand::Search
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<()> {
        self.subject.check_complete(store.arrived(), io.caller)?;
        let mut output = BufWriter::new(&mut *io.output);
        for revision in store.history_with(&self.subject.path, &self.options)? {
            json_line(&mut output, &revision?).map_err(Error::output)?;
        }
        output.flush().map_err(Error::output)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Restore {
    pub path: String,
    pub at: String,
    /// Allows the root to be replaced.
    pub force: bool,
    pub options: RestoreOptions,
}

impl Restore {
    pub fn apply(&self, store: &Store) -> Result<Restored> {
        if !self.force && !self.options.dry_run && parse_path(&self.path)?.as_ref().is_root() {
            return Err(Error::refused("this would replace the whole tree; if you mean that, add --force"));
        }
        store.restore_with(&self.path, &self.at, &self.options)
    }
}

impl Call for Restore {
    const NAME: &str = "restore";
    type Reply = Restored;

    fn demand(&self) -> Demand {
        Demand::Search
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<Restored> {
        let restored = self.apply(store)?;
        if restored.version.is_some() {
            warn_if_queued(store, io);
        }
        Ok(restored)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Undo {
    pub version: String,
    pub options: RestoreOptions,
}

impl Call for Undo {
    const NAME: &str = "undo";
    type Reply = Restored;

    fn demand(&self) -> Demand {
        Demand::Search
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<Restored> {
        let undone = store.undo(&self.version, &self.options)?;
        if undone.version.is_some() {
            warn_if_queued(store, io);
        }
        Ok(undone)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ListDeleted {
    pub subject: Subject,
    pub options: DeletedOptions,
}

impl Call for ListDeleted {
    const NAME: &str = "deleted";
    type Reply = Vec<Deleted>;

    fn demand(&self) -> Demand {
        Demand::Search
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<Vec<Deleted>> {
        self.subject.check_complete(store.arrived(), io.caller)?;
        store.deleted(&self.subject.path, &self.options)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Resolve {
    pub path: String,
    /// The merged value. Without one, the winners stand.
    pub json: Option<String>,
    pub guards: Guards,
}

impl Resolve {
    pub fn apply(self, store: &Store) -> Result<Resolved> {
        let path = parse_path(&self.path)?;
        if !self.guards.force && path.as_ref().is_root() {
            return Err(Error::refused(
                "this would settle every conflict in the store; if you mean that, add --force",
            ));
        }
        let change = match self.json {
            Some(json) => Change::Put { path: self.path, json },
            None => Change::Nothing { path: self.path },
        };
        store.resolve_in(&path, Commit { change, guards: self.guards }.batch(store)?)
    }
}

impl Call for Resolve {
    const NAME: &str = "resolve";
    type Reply = Resolved;

    fn demand(&self) -> Demand {
        Demand::Search
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<Resolved> {
        let resolved = self.apply(store)?;
        warn_if_queued(store, io);
        Ok(resolved)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Purge(pub Subject);

impl Call for Purge {
    const NAME: &str = "purge";
    type Reply = Purged;

    fn demand(&self) -> Demand {
        Demand::Search
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<Purged> {
        self.0.check_complete(store.arrived(), io.caller)?;
        io.caller.progress("Purging", 0, None);
        let purged = store.purge(&self.0.path)?;
        warn_if_queued(store, io);
        warn_of_setbacks(store, io);
        Ok(purged)
    }
}
