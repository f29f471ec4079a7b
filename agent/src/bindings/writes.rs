//! The requests that change the tree.

use serde::Deserialize;

use super::request::{Context, parse};
use crate::batch::Committed;
use crate::calls::files::{PutFile, Stored};
use crate::calls::past::{Resolve, Restore, Undo};
use crate::calls::write::{Change, Commit, CommitEach, Guards};
use crate::error::{Error, ErrorKind, Result};
use crate::history::{Resolved, RestoreOptions, Restored};

/// What must hold for a write, and what it may do.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Options {
    if_match: Option<String>,
    if_absent: bool,
    force: bool,
    literal: bool,
}

impl From<Options> for Guards {
    fn from(Options { if_match, if_absent, force, literal }: Options) -> Self {
        Guards { if_match, if_absent, force, literal, ..Guards::default() }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Writing {
    change: Change,
    #[serde(default)]
    options: Options,
}

impl From<Writing> for Commit {
    fn from(Writing { change, options }: Writing) -> Self {
        Commit { change, guards: options.into() }
    }
}

/// Gives an outcome for each write. Each is JSON text of its own, so that one that is not understood fails alone.
pub(super) fn commit_each(writes: &[String], context: &mut Context) -> Result<Vec<Outcome>> {
    let mut commits = Vec::new();
    // For each write, why it cannot be parsed, unless it is among the commits.
    let mut flaws = Vec::new();
    for text in writes {
        match parse::<Writing>(text) {
            Ok(write) => {
                commits.push(write.into());
                flaws.push(None);
            }
            Err(flaw) => flaws.push(Some(flaw)),
        }
    }
    let mut outcomes = context.call(CommitEach(commits))?.into_iter();
    let outcome = |flaw: Option<Error>| {
        flaw.map(|flaw| Err((flaw.kind(), flaw.to_string()))).or_else(|| outcomes.next())
    };
    Ok(flaws.into_iter().filter_map(outcome).collect())
}

/// What a write did, or the kind and text of its error.
type Outcome = Result<Committed, (ErrorKind, String)>;

/// Its input is the bytes of a file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Upload {
    path: String,
    #[serde(default)]
    options: Options,
}

impl Upload {
    pub fn run(self, context: &mut Context) -> Result<Stored> {
        let (path, guards) = (self.path, self.options.into());
        context.transfer(PutFile {
            path,
            executable: false,
            private: false,
            lacks_mode: true,
            size: None,
            modified: None,
            guards,
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolution {
    path: String,
    /// The merged value. Without one, the winners stand.
    json: Option<String>,
    #[serde(default)]
    options: Options,
}

impl Resolution {
    pub fn run(self, context: &mut Context) -> Result<Resolved> {
        context.call(Resolve { path: self.path, json: self.json, guards: self.options.into() })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Restoration {
    path: String,
    at: String,
    #[serde(default)]
    force: bool,
    #[serde(default)]
    dry_run: bool,
}

impl Restoration {
    pub fn run(self, context: &mut Context) -> Result<Restored> {
        let options = RestoreOptions { dry_run: self.dry_run, idempotency_key: None };
        context.call(Restore { path: self.path, at: self.at, force: self.force, options })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reversal {
    version: String,
    #[serde(default)]
    dry_run: bool,
}

impl Reversal {
    pub fn run(self, context: &mut Context) -> Result<Restored> {
        let options = RestoreOptions { dry_run: self.dry_run, idempotency_key: None };
        context.call(Undo { version: self.version, options })
    }
}
