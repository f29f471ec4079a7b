//! Commands that list and settle conflicts, and that bring an earlier state back.

use super::Session;
use super::output::{self, count, printable};
use super::write::{Conditions, JsonOptions, text_or_stdin};
use crate::calls::write::Guards;
use crate::calls::{past, read};
use crate::error::Result;
use crate::history::{Conflict, Renamed, RestoreOptions, Revision};

/// How much of a value a table shows; `--json` has all of it.
const VALUE_WIDTH: usize = 60;

#[derive(clap::Args)]
#[command(
    after_help = "A conflict is listed until it is settled. `agent resolve` does that. So does a machine that has received the
loser when it removes the path, writes either value again, or is not the winner's and writes anything there.

Example:
  agent conflicts /tasks"
)]
pub(super) struct ConflictsCommand {
    /// Only at or beneath this path
    #[arg(default_value = "/")]
    path: String,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl ConflictsCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let conflicts = session.call(read::Conflicts(session.subject(self.path)))?;
        if self.json {
            return output::json(&conflicts);
        }
        if conflicts.is_empty() {
            output::note("there are no conflicts");
        }
        conflicts.iter().try_for_each(print_conflict)
    }
}

fn print_conflict(conflict: &Conflict) -> Result<()> {
    output::line(printable(&conflict.path))?;
    let row = |(outcome, write): (&str, &Revision)| {
        let elsewhere = if write.path == conflict.path { "" } else { &write.path };
        let description = format!("{} {}", describe_write(write), printable(elsewhere));
        [format!("  {outcome}"), printable(&write.machine), output::time_and_age(&write.time), description]
    };
    let sides = [("won", &conflict.winner), ("lost", &conflict.loser)];
    let base = conflict.base.as_ref().map(|base| ("base", base));
    output::table([""; 4], sides.into_iter().chain(base).map(row))?;
    if let Some(advice) = &conflict.advice {
        output::line(format_args!("  {}", printable(advice)))?;
    }
    Ok(())
}

/// What a write did, cut to fit on a line.
pub(super) fn describe_write(write: &Revision) -> String {
    let value = write.value.as_deref().map_or("", |value| value.get());
    let shown: String = value.chars().take(VALUE_WIDTH).collect();
    let cut = if shown.len() < value.len() { "..." } else { "" };
    format!("{} {}{cut}", write.op, printable(&shown)).trim_end().to_owned()
}

#[derive(clap::Args)]
#[command(after_help = r#"It settles every conflict at and beneath PATH, and works on any machine.
Without a value, the winners stand. The losers are then given up.

Examples:
  agent resolve /notes/today
  agent resolve /notes/today '"both texts, merged"'"#)]
pub(super) struct ResolveCommand {
    /// A JSON Pointer, as `agent conflicts` prints it
    path: String,
    /// A merged value to put there, or - for stdin
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    merged: Option<String>,
    /// Take the value as plain text, not JSON
    #[arg(long, requires = "merged", conflicts_with = "literal")]
    string: bool,
    #[command(flatten)]
    json_options: JsonOptions,
    #[command(flatten)]
    conditions: Conditions,
    /// Print what was settled as JSON
    #[arg(long)]
    json: bool,
}

impl ResolveCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let as_json = |text| if self.string { serde_json::Value::String(text).to_string() } else { text };
        let json = self.merged.map(text_or_stdin).transpose()?.map(as_json);
        let guards = Guards { literal: self.json_options.literal, ..self.conditions.guards() };
        let resolved = session.call(past::Resolve { path: self.path, json, guards })?;
        if self.json {
            return output::json(&resolved);
        }
        print_paths("settled", &resolved.settled)
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "What was not there at that time is removed. It says on stderr what it wrote and removed.
Deleted entries come back under new names, which are printed after the old ones.

Examples:
  agent restore /tasks --at 2h --dry-run
  agent restore /tasks --at 2h"
)]
pub(super) struct RestoreCommand {
    /// A JSON Pointer, such as /tasks
    path: String,
    /// RFC 3339, a date, an age such as 2h, or a version from `history`
    #[arg(long, value_name = "TIME")]
    at: String,
    /// Print all that would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print all that has changed, as --dry-run does
    #[arg(long)]
    report: bool,
    /// Allow the root to be replaced
    #[arg(long)]
    force: bool,
    /// Print the renamed entries as JSON; with --dry-run or --report, the whole report
    #[arg(long)]
    json: bool,
}

impl RestoreCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let options = RestoreOptions { dry_run: self.dry_run, ..RestoreOptions::default() };
        let restored =
            session.call(past::Restore { path: self.path, at: self.at, force: self.force, options })?;
        if (self.dry_run || self.report) && self.json {
            return output::json(&restored);
        }
        if restored.wrote.is_empty() && restored.removed.is_empty() {
            output::note("it is already as it was then, so there is nothing to write");
        } else if self.dry_run {
            print_paths("would write", &restored.wrote)?;
            print_paths("would remove", &restored.removed)?;
        } else if self.report {
            print_paths("wrote", &restored.wrote)?;
            print_paths("removed", &restored.removed)?;
        } else {
            note_paths("wrote", &restored.wrote);
            note_paths("removed", &restored.removed);
        }
        if self.json {
            return output::json(&restored.renamed);
        }
        print_renamed(&restored.renamed, self.dry_run)
    }
}

pub(super) fn print_renamed(entries: &[Renamed], dry_run: bool) -> Result<()> {
    for entry in entries {
        if dry_run {
            output::line(format_args!("would give a new name to {}", printable(&entry.from)))?;
        } else {
            output::line(printable(&format!("{} -> {}", entry.from, entry.to)))?;
        }
    }
    Ok(())
}

pub(super) fn print_paths(verb: &str, paths: &[String]) -> Result<()> {
    paths.iter().try_for_each(|path| output::line(format_args!("{verb} {}", printable(path))))
}

/// Names the first few paths on stderr. Scripts read the renamed entries from stdout.
pub(super) fn note_paths(verb: &str, paths: &[String]) {
    const NAMED: usize = 10;
    paths.iter().take(NAMED).for_each(|path| output::note(format_args!("{verb} {}", printable(path))));
    if paths.len() > NAMED {
        output::note(format_args!("{verb} {} in all", count(paths.len() as u64, "path")));
    }
}
