//! Commands that look into the past, or write on the strength of it.

use super::Session;
use super::output::{self, count, plain};
use super::write::{Conditions, Reading, argument};
use crate::calls::write::Guards;
use crate::calls::{past, read};
use crate::error::Result;
use crate::{Conflict, RestoreOptions, Restored, Revision};

/// How much of a value a table shows; `--json` has all of it.
const VALUE_WIDTH: usize = 60;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  agent history /settings/theme")]
pub(super) struct History {
    /// A JSON Pointer
    path: String,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl History {
    pub fn run(self, session: &Session) -> Result<()> {
        let revisions = session.call(read::History(session.subject(self.path)))?;
        if self.json {
            return output::json(&revisions);
        }
        if revisions.is_empty() {
            output::note("no write to this path is known, within the history window");
            return Ok(());
        }
        let row = |write: &Revision| {
            let (machine, path) = (plain(&write.machine), plain(&write.path));
            [output::moment(&write.time), machine, write.version.clone(), path, deed(write)]
        };
        output::table(["TIME", "MACHINE", "VERSION", "PATH", "WRITE"], revisions.iter().map(row))
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "A conflict is listed until it is settled. `agent resolve` does that. So does a machine that has received the
loser when it removes the path, writes either value again, or is not the winner's and writes anything there.

Example:
  agent conflicts /tasks"
)]
pub(super) struct Conflicts {
    /// Only at or beneath this path
    #[arg(default_value = "/")]
    path: String,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl Conflicts {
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
    output::line(plain(&conflict.path))?;
    let row = |(outcome, write): (&str, &Revision)| {
        let elsewhere = if write.path == conflict.path { "" } else { &write.path };
        let deed = format!("{} {}", deed(write), plain(elsewhere));
        [format!("  {outcome}"), plain(&write.machine), output::moment(&write.time), deed]
    };
    let sides = [("won", &conflict.winner), ("lost", &conflict.loser)];
    let base = conflict.base.as_ref().map(|base| ("base", base));
    output::table([""; 4], sides.into_iter().chain(base).map(row))?;
    match &conflict.advice {
        Some(advice) => output::line(format_args!("  {}", plain(advice))),
        None => Ok(()),
    }
}

/// What a write did, cut to fit on a line.
fn deed(write: &Revision) -> String {
    let value = write.value.as_deref().map_or("", |value| value.get());
    let shown: String = value.chars().take(VALUE_WIDTH).collect();
    let cut = if shown.len() < value.len() { "..." } else { "" };
    format!("{} {}{cut}", write.op, plain(&shown)).trim_end().to_owned()
}

#[derive(clap::Args)]
#[command(after_help = r#"It settles every conflict at and beneath PATH, and works on any machine.
Without a value, the winners stand. The losers are then given up.

Examples:
  agent resolve /notes/today
  agent resolve /notes/today '"both texts, merged"'"#)]
pub(super) struct Resolve {
    /// A JSON Pointer, as `agent conflicts` prints it
    path: String,
    /// A merged value to put there, or - for stdin
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    merged: Option<String>,
    /// Take the value as plain text, not JSON
    #[arg(long, requires = "merged", conflicts_with = "literal")]
    string: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    conditions: Conditions,
    /// Print what was settled as JSON
    #[arg(long)]
    json: bool,
}

impl Resolve {
    pub fn run(self, session: &Session) -> Result<()> {
        let as_json = |text| if self.string { serde_json::Value::String(text).to_string() } else { text };
        let json = self.merged.map(argument).transpose()?.map(as_json);
        let guards = Guards { literal: self.reading.literal, ..self.conditions.guards() };
        let resolved = session.call(past::Resolve { path: self.path, json, guards })?;
        if self.json {
            return output::json(&resolved);
        }
        resolved.settled.iter().try_for_each(|path| output::line(format_args!("settled {}", plain(path))))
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
pub(super) struct Restore {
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

impl Restore {
    pub fn run(self, session: &Session) -> Result<()> {
        let options = RestoreOptions { dry_run: self.dry_run, ..RestoreOptions::default() };
        let restored =
            session.call(past::Restore { path: self.path, at: self.at, force: self.force, options })?;
        let wants_report = self.dry_run || self.report;
        if wants_report && self.json {
            return output::json(&restored);
        }
        if restored.wrote.is_empty() && restored.removed.is_empty() {
            output::note("it is already as it was then, so there is nothing to write");
        } else if wants_report {
            print_changes(&restored, self.dry_run)?;
        } else {
            note_changes("wrote", &restored.wrote);
            note_changes("removed", &restored.removed);
        }
        if self.json {
            return output::json(&restored.renamed);
        }
        for entry in &restored.renamed {
            if self.dry_run {
                output::line(format_args!("would give a new name to {}", plain(&entry.from)))?;
            } else {
                output::line(plain(&format!("{} -> {}", entry.from, entry.to)))?;
            }
        }
        Ok(())
    }
}

fn print_changes(restored: &Restored, is_dry_run: bool) -> Result<()> {
    let (wrote, removed) = if is_dry_run { ("would write", "would remove") } else { ("wrote", "removed") };
    restored.wrote.iter().try_for_each(|path| output::line(format_args!("{wrote} {}", plain(path))))?;
    restored.removed.iter().try_for_each(|path| output::line(format_args!("{removed} {}", plain(path))))
}

/// Names the first few paths on stderr. Scripts read the renamed entries from stdout.
fn note_changes(verb: &str, paths: &[String]) {
    const NAMED: usize = 10;
    paths.iter().take(NAMED).for_each(|path| output::note(format_args!("{verb} {}", plain(path))));
    if paths.len() > NAMED {
        output::note(format_args!("{verb} {} in all", count(paths.len() as u64, "path")));
    }
}
