//! `agent machine`.

use super::output::{self, count, printable, size};
use super::status::print_machines;
use super::{Session, members};
use crate::calls::succession::{Forget, TakeOver};
use crate::calls::upkeep::{GetStatus, Rename, Retire};
use crate::error::Result;
use crate::succession::{Forgotten, TakeOverOptions, TakenOver};

#[derive(clap::Subcommand)]
pub(super) enum MachineCommand {
    /// List the machines that have joined the store
    #[command(after_help = "Example:\n  agent machine list")]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Change what other machines call this one
    #[command(after_help = "Example:\n  agent machine rename laptop")]
    Rename {
        /// The new name
        name: String,
    },
    /// Admit a machine that has asked to join an encrypted store
    #[command(
        after_help = "Take the code from that machine's own screen. It can then read everything, past and future.

Example:
  agent machine approve 7M2K-9QXD-04TB-ZC1E-H8RW-5NAF-63VY-PJGS"
    )]
    Approve {
        /// The machine code that `agent init --store-code` has printed there
        code: String,
    },
    /// Shut a stolen machine out of an encrypted store, change keys, and take its data over
    Remove(members::RemoveCommand),
    /// Stop waiting for a machine that is gone. Its data stays
    #[command(after_help = "Examples:
  agent machine retire old-laptop
  agent machine retire stolen-laptop --accept-loss")]
    Retire {
        /// Its name, or its id from `agent machine list`
        name: String,
        /// Also give up on those of its files that never came, so that the store can be complete
        #[arg(long)]
        accept_loss: bool,
    },
    /// Go on with the data of a machine that is gone, under this one
    #[command(
        after_help = "Its live data, recent history, files and pushes are copied, and entries keep their names. Nothing is deleted
until `agent machine forget`. It can be interrupted and repeated. If that machine does run again, it takes a new id and
keeps its writes.

Examples:
  agent machine take-over old-laptop --dry-run
  agent machine take-over old-laptop"
    )]
    TakeOver {
        /// Its name, or its id from `agent machine list`
        name: String,
        /// Say what would be copied, and copy nothing
        #[arg(long)]
        dry_run: bool,
        /// Go ahead although the store is not complete, and give up on those of its files that are not here
        #[arg(long)]
        accept_loss: bool,
        /// Leave out its replaced and removed values, even those within the history window
        #[arg(long)]
        discard_history: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete the files of a machine that this one has taken over
    #[command(after_help = "It refuses until every machine in use has acknowledged the copies.

Example:
  agent machine forget old-laptop")]
    Forget {
        /// Its name, or its id from `agent machine list`
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl MachineCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { json: true } => output::json(&session.call(GetStatus)?.status.machines),
            Self::List { json: false } => print_machines(&session.call(GetStatus)?),
            Self::Rename { name } => session.call(Rename(name)),
            Self::Approve { code } => members::approve(session, code),
            Self::Remove(command) => command.run(session),
            Self::Retire { name, accept_loss } => retire(session, &name, accept_loss),
            Self::TakeOver { name, dry_run, accept_loss, discard_history, json } => {
                let options = TakeOverOptions { dry_run, accept_loss, discard_history };
                let done = session.call(TakeOver { machine: name, options })?;
                if json { output::json(&done) } else { print_taken_over(&done, dry_run) }
            }
            Self::Forget { name, json } => {
                let done = session.call(Forget(name))?;
                if json { output::json(&done) } else { print_forgotten(&done) }
            }
        }
    }
}

fn retire(session: &Session, name: &str, accept_loss: bool) -> Result<()> {
    let unverified = session.call(Retire { machine: name.to_owned(), accept_loss })?;
    output::line(format_args!("Retired {}. Its data stays.", printable(name)))?;
    if accept_loss {
        for problem in &unverified {
            output::line(format_args!("Given up: {}", printable(&problem.to_string())))?;
        }
        if !unverified.is_empty() {
            output::note(
                "a machine that has read those files may hold the last copy in its cache; run `agent doctor --repair` on each",
            );
        }
    } else if let Some(first) = unverified.first() {
        output::note(format_args!(
            "the store stays incomplete without {} of it ({first}); \
             if they will never come, repeat this with --accept-loss",
            count(unverified.len() as u64, "file")
        ));
    }
    Ok(())
}

fn print_taken_over(done: &TakenOver, dry_run: bool) -> Result<()> {
    let name = printable(&done.name);
    let forget = format!("`agent machine forget {}`", done.id);
    if !done.earlier_heirs.is_empty() {
        let heirs = printable(&done.earlier_heirs.join(", "));
        return output::line(format_args!("All of {name} has been taken over already, by {heirs}."));
    }
    output::line(if dry_run {
        format!("Taking over {name} would copy:")
    } else {
        format!("Took over {name}, and copied:")
    })?;
    let rows = [
        ("Live", count(done.live_records, "record")),
        (
            "History",
            format!("{}, leaving out {}", count(done.history_records, "record"), done.dropped_records),
        ),
        ("Files", format!("{} in stored files and large values", size(done.file_bytes))),
        ("Git", format!("{} in {}", size(done.git_bytes), count(done.git_packs, "pack"))),
    ];
    output::table([""; 2], rows.map(|(title, fact)| [format!("  {title}"), fact]))?;
    for lost in &done.lost {
        output::line(format_args!("Given up: {}", printable(lost)))?;
    }
    if dry_run {
        return Ok(());
    }
    output::line(format_args!(
        "If {name} does run again, it takes a new id and name, and keeps its writes.\n\
         Its own files stay. Once the other machines have synced, {forget} deletes them."
    ))
}

fn print_forgotten(done: &Forgotten) -> Result<()> {
    output::line(format_args!(
        "Forgot {}. Deleted {} ({}); {} stay in its directory.",
        printable(&done.name),
        count(done.files_deleted, "file"),
        size(done.bytes_freed),
        size(done.bytes_left)
    ))
}
