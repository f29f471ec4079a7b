//! `agent file`: storing and reading files and directories.

mod get;
mod names;
mod partial;
mod permissions;
mod put;
mod read_directory;
mod target;
mod write_directory;

use self::get::FileGetCommand;
use self::put::FilePutCommand;
use super::Session;
use super::output::{self, count, size};
use crate::calls::files::directory::Tally;
use crate::error::{Error, ErrorKind, Result};

const BUFFER_BYTES: usize = 256 << 10;

/// Shows a warning.
type Warn<'a> = &'a (dyn Fn(&str) + Sync);

#[derive(clap::Subcommand)]
pub(super) enum FileCommand {
    /// Store a file, or with -r a directory
    Put(FilePutCommand),
    /// Write out a stored file, or with -r all that are beneath a path
    Get(FileGetCommand),
}

impl FileCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Put(command) => command.run(session),
            Self::Get(command) => command.run(session),
        }
    }
}

/// Prints what a command with -r has done, and fails if it has failed at anything.
fn report(verb: &str, mut tally: Tally, json: bool) -> Result<()> {
    let cause = tally.cause.take().unwrap_or(ErrorKind::Io);
    if json {
        output::json(&tally)?;
    } else {
        let always = [(tally.new, "new"), (tally.changed, "changed"), (tally.unchanged, "unchanged")];
        let if_any = [(tally.removed, "removed"), (tally.skipped, "skipped"), (tally.excluded, "excluded")];
        let counts = always.into_iter().chain(if_any.into_iter().filter(|(number, _)| *number > 0));
        let counts: Vec<_> =
            counts.map(|(number, what)| format!("{} {what}", indicatif::HumanCount(number))).collect();
        let files = count(tally.files, "file");
        output::line(format_args!("{files} {verb}, {}: {}", size(tally.bytes), counts.join(", ")))?;
    }
    if tally.failed == 0 {
        return Ok(());
    }
    Err(Error::new(cause, format_args!("{} could not be {verb}; the warnings above say why", tally.failed)))
}
