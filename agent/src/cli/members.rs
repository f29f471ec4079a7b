//! `agent machine approve` and `agent machine remove`, and what the status says of an encrypted store.

use std::path::PathBuf;

use super::output::{self, count, printable};
use super::{Session, recovery_key};
use crate::calls::membership::{Approve, PlanRemoval, Remove, SentKey};
use crate::error::Result;
use crate::membership::{RemoveOptions, Removed};
use crate::store::{Encryption, Membership};

pub(super) fn approve(session: &Session, code: String) -> Result<()> {
    output::line(if session.call(Approve(code))? {
        "Approved. That machine can read and write once the folder has synced."
    } else {
        "That machine is a member already."
    })
}

#[derive(clap::Args)]
#[command(
    after_help = "Revoke that computer's login to the cloud first. It can still read all that was written before, and what each
member writes until that has heard of the removal. What had been verified of it is taken over, as by `agent machine take-over`.

Examples:
  agent machine remove stolen-laptop
  agent machine remove stolen-laptop --keep desktop --recovery-key-file /media/stick/notes.key"
)]
pub(super) struct RemoveCommand {
    /// Its name, or its id from `agent machine list`
    name: String,
    /// Read the recovery key from this file, or from stdin for -, and not from the terminal
    #[arg(long, value_name = "FILE")]
    recovery_key_file: Option<PathBuf>,
    /// A machine that it admitted, and that is yours; may be repeated
    #[arg(long, value_name = "NAME")]
    keep: Vec<String>,
    /// A further machine to remove; may be repeated
    #[arg(long, value_name = "NAME")]
    also: Vec<String>,
    /// Go ahead although some of its files are not here, and give up on those
    #[arg(long)]
    accept_loss: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl RemoveCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        output::outlive_reader();
        let Self { name: machine, recovery_key_file, keep, also, accept_loss, json } = self;
        let mut options = RemoveOptions { keep, also, accept_loss };
        loop {
            let undecided =
                session.call(PlanRemoval { machine: machine.clone(), options: options.clone() })?;
            let Some(next) = undecided.into_iter().next().filter(|_| recovery_key::has_terminal()) else {
                break;
            };
            let question = format!(
                "It admitted {} (id {}). Is that a computer of yours, on which `agent status` shows this id? [yes/no] ",
                printable(&next.name),
                next.id
            );
            match recovery_key::ask(&question)?.trim().to_lowercase().as_str() {
                "y" | "yes" => options.keep.push(next.id),
                "n" | "no" => options.also.push(next.id),
                _ => {}
            }
        }
        let key = SentKey(recovery_key::read(recovery_key_file.as_deref())?);
        let done = session.call(Remove { machine, key, options })?;
        if json { output::json(&done) } else { print_removed(&done) }
    }
}

fn print_removed(done: &Removed) -> Result<()> {
    let names: Vec<_> = done.machines.iter().map(|machine| printable(&machine.name)).collect();
    output::line(format_args!("Removed {}. This machine now writes with a new key.", names.join(", ")))?;
    for taken in &done.taken_over {
        output::line(format_args!(
            "Took over {}: {}, {} of history and {} of stored files. `agent machine forget {}` deletes its own files.",
            printable(&taken.name),
            count(taken.live_records, "live record"),
            count(taken.history_records, "record"),
            output::size(taken.file_bytes),
            taken.id
        ))?;
    }
    for lost in done.given_up.iter().chain(done.taken_over.iter().flat_map(|taken| &taken.lost)) {
        output::line(format_args!("Given up: {}", printable(lost)))?;
    }
    describe_unaware(&done.unaware).into_iter().try_for_each(output::line)?;
    output::line(
        "All that it wrote until now stays, and `agent history /` shows it. Consider `agent export` as a backup.",
    )
}

fn describe_unaware(names: &[String]) -> Option<String> {
    (!names.is_empty()).then(|| {
        format!(
            "Yet to hear of a removal: {}. Until then, the removed machine can read what is written there, and write to it.",
            printable(&names.join(", "))
        )
    })
}

/// What the status has beside "Encrypted".
pub(super) fn describe_encryption(encryption: Option<&Encryption>) -> String {
    let Some(encryption) = encryption else { return "no".into() };
    match (encryption.membership, &encryption.store_code) {
        (Membership::Member, Some(code)) => format!("yes, with the store code {code}"),
        (Membership::Removed, _) => "yes, and this machine has been removed".into(),
        _ => "yes, and this machine waits for approval".into(),
    }
}

/// A sentence each on who waits for approval, and on who has yet to hear of a removal.
pub(super) fn describe_members(encryption: &Encryption) -> impl Iterator<Item = String> {
    let waiting = &encryption.awaiting_approval;
    let approval = (!waiting.is_empty() && encryption.membership == Membership::Member).then(|| {
        format!(
            "Waiting for approval: {}. If that is yours and shows a machine code, run `agent machine approve` with that code.",
            waiting.join(", ")
        )
    });
    approval.into_iter().chain(describe_unaware(&encryption.unaware_of_removal))
}
