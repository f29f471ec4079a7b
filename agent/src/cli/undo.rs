//! The `undo` command, and the listing of `ls --deleted`, which gives the versions to undo.

use super::Session;
use super::output::{self, printable};
use super::past::{note_paths, print_paths, print_renamed};
use crate::calls::past::{ListDeleted, Undo};
use crate::error::{Error, Result};
use crate::history::{Deleted, RestoreOptions};

#[derive(clap::Args)]
#[command(
    after_help = "What has been changed again since is left alone. It says on stderr what it wrote, removed and left.
Deleted entries come back under new names, which are printed after the old ones.
To redo, undo the version of the undo.

Examples:
  agent ls /notes --deleted
  agent undo 458105241600000239"
)]
pub(super) struct UndoCommand {
    /// A version from `history`, `ls --deleted` or `batch --json`
    version: String,
    /// Print all that would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print all that has changed as JSON
    #[arg(long)]
    json: bool,
}

impl UndoCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let options = RestoreOptions { dry_run: self.dry_run, ..RestoreOptions::default() };
        let undone = session.call(Undo { version: self.version, options })?;
        if self.json {
            return output::json(&undone);
        }
        if self.dry_run {
            print_paths("would write", &undone.wrote)?;
            print_paths("would remove", &undone.removed)?;
            print_paths("would leave alone", &undone.left_alone)?;
        } else {
            note_paths("wrote", &undone.wrote);
            note_paths("removed", &undone.removed);
            note_paths("left alone", &undone.left_alone);
        }
        if !undone.left_alone.is_empty() {
            output::note(
                "what is left alone has been changed since, or what holds or owns it has; `agent history` shows by which write",
            );
        } else if undone.wrote.is_empty() && undone.removed.is_empty() {
            output::note("nothing of that write is left to undo");
        }
        print_renamed(&undone.renamed, self.dry_run)
    }
}

pub(super) fn list_deleted(session: &Session, call: ListDeleted, as_json: bool) -> Result<()> {
    let options = call.options.clone();
    let deleted = session.call(call)?;
    if as_json || options.values {
        let line = |one| serde_json::to_string(one).map_err(|error| Error::output(error.into()));
        return deleted.iter().try_for_each(|one| output::line(line(one)?));
    }
    let Some(last) = deleted.last() else {
        if options.after.is_none() && options.limit != Some(0) {
            output::note("no deletion is known there, within the history window");
        }
        return Ok(());
    };
    let row = |one: &Deleted| {
        [output::time_and_age(&one.time), printable(&one.machine), one.version.clone(), printable(&one.path)]
    };
    output::table(["TIME", "MACHINE", "VERSION", "PATH"], deleted.iter().map(row))?;
    if options.limit == Some(deleted.len()) {
        let cursor = printable(&format!("{}{}", last.version, last.path));
        output::note(format_args!("for earlier deletions, give --after this cursor: {cursor}"));
    }
    Ok(())
}
