//! `agent purge`.

use super::Session;
use super::output::{self, printable};
use crate::calls::past;
use crate::error::Result;
use crate::store::Purge;

#[derive(clap::Args)]
#[command(
    after_help = "It cannot be undone. It works on a path that has been removed already, and leaves all other history alone.
Each machine drops the path's past from its own files, and `agent status` says which have yet to. The sync tool's own old
versions and backups are out of reach.

Example:
  agent purge /accounts/bank/password"
)]
pub(super) struct PurgeCommand {
    /// What to forget, with all beneath it and the entries that it owns
    path: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl PurgeCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let purged = session.call(past::Purge(session.subject(self.path)))?;
        if !purged.found {
            output::warn(format_args!(
                "nothing was known at {}, now or in history; check the path. Writes to it that have not arrived are purged",
                purged.progress.path
            ));
        }
        if self.json { output::json(&purged) } else { output::line(describe(&purged.progress)) }
    }
}

/// Says how far the machines have got with a purge.
pub(super) fn describe(purge: &Purge) -> String {
    let path = printable(&purge.path);
    let names = |machines: &[String]| printable(&machines.join(", "));
    let mut text = match &purge.waiting_for[..] {
        [] if purge.out_of_reach.is_empty() => format!("Every machine has purged {path}."),
        [] => format!("Every machine in use has purged {path}."),
        waiting => format!(
            "The purge of {path} is not finished on {}. A machine finishes once the others have acknowledged its new files; \
             without a service, run `agent sync` on each machine a few times. One that stays away delays the others by up \
             to 30 days, unless you retire it.",
            names(waiting)
        ),
    };
    for id in &purge.delayed_by {
        text += &format!(
            " They wait up to 30 days for the former id {id}; if no computer uses it, run `agent machine retire {id}`."
        );
    }
    if !purge.out_of_reach.is_empty() {
        text += &format!(
            " It cannot reach the files of {}, which will not run again. Take over and forget each, with `agent machine \
             take-over` and `agent machine forget`, and wipe its home.",
            names(&purge.out_of_reach)
        );
    }
    text
}
