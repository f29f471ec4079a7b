//! `agent space`.

use super::Session;
use super::output::{self, printable, size};
use crate::calls::upkeep::Measure;
use crate::error::Result;
use crate::usage::{Remedy, Usage, UsagePart};

#[derive(clap::Args)]
#[command(
    after_help = "Live bytes are needed now. History is what has been replaced or removed. Waiting files have been replaced, and go
once the machines have heard from each other. Each row names the command that frees most of it; --json has them all.

Examples:
  agent space
  agent space /photos --limit 50"
)]
pub(super) struct SpaceCommand {
    /// Only at or beneath this path
    #[arg(default_value = "/")]
    path: String,
    /// List at most this many keys, and as many files
    #[arg(long, value_name = "N", default_value_t = Measure::USUAL_LIMIT)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl SpaceCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let usage = session.call(Measure { subject: session.subject(self.path), limit: self.limit })?;
        if self.json { output::json(&usage) } else { print(&usage) }
    }
}

fn print(usage: &Usage) -> Result<()> {
    let UsagePart { name, live_bytes, history_bytes, waiting_bytes, .. } = &usage.total;
    output::line(format_args!(
        "{} takes {} of the folder: {} live, {} history and {} waiting.",
        if name == "/" { "The store".into() } else { printable(name) },
        size(live_bytes + history_bytes + waiting_bytes),
        size(*live_bytes),
        size(*history_bytes),
        size(*waiting_bytes)
    ))?;
    let tables = [
        ("MACHINE", &usage.machines),
        ("KEY", &usage.keys),
        ("FILE", &usage.files),
        ("REPOSITORY", &usage.repositories),
    ];
    for (title, parts) in tables.into_iter().filter(|(_, parts)| !parts.is_empty()) {
        output::line("")?;
        output::table([title, "LIVE", "HISTORY", "WAITING", "TO FREE"], parts.iter().map(row))?;
    }
    if !usage.other_bytes.is_empty() {
        let mut others = Vec::from_iter(&usage.other_bytes);
        others.sort_by_key(|(_, bytes)| std::cmp::Reverse(**bytes));
        output::line("")?;
        let rows = others.into_iter().map(|(name, bytes)| [printable(name), size(*bytes)]);
        output::table(["OTHER FILES IN", "SIZE"], rows)?;
    }
    if tables.iter().flat_map(|(_, parts)| *parts).any(|part| !part.remedies.is_empty()) {
        output::note("`purge`, `repo rm` and `--discard-history` cannot be undone");
    }
    if usage.truncated {
        output::note("only the largest keys and files are listed; --limit lists more");
    }
    if !usage.complete {
        output::note("some files have not arrived or cannot be read, so these figures may be off");
    }
    Ok(())
}

fn row(part: &UsagePart) -> [String; 5] {
    let describe = |Remedy { frees, command, on }: &Remedy| match on {
        Some(machines) => format!("{frees}: {command}  (on {machines})"),
        None => format!("{frees}: {command}"),
    };
    let is_stuck = part.history_bytes + part.waiting_bytes > 0;
    let remedy = match part.remedies.first() {
        // The table would show an escape for the character, and a shell would take that for another path.
        Some(remedy) if remedy.command.contains(char::is_control) => "see --json".into(),
        Some(remedy) => printable(&describe(remedy)),
        None if is_stuck => "nothing: its machine is retired, or has taken a new id".into(),
        None => String::new(),
    };
    let [live, history, waiting] = [part.live_bytes, part.history_bytes, part.waiting_bytes]
        .map(|bytes| if bytes == 0 { "-".into() } else { size(bytes) });
    [printable(&part.name), live, history, waiting, remedy]
}
