//! The `agent` program: it parses a command, makes calls, and prints.

mod commands;
mod doctor;
mod encrypt;
mod files;
mod git_remote;
mod history;
mod init;
mod interrupt;
mod machines;
mod members;
mod output;
mod pack;
mod past;
mod progress;
mod purge;
mod read;
mod recovery_key;
mod repo;
mod serve;
mod session;
mod space;
mod status;
mod steady;
mod stores;
mod tables;
mod text;
mod transfer;
mod undo;
mod upgrade;
mod upkeep;
mod write;
mod writers;

use std::process::ExitCode;

use clap::Parser;

pub use self::git_remote::git_remote;
use self::session::{GlobalOptions, Session};
use crate::error::ErrorKind;
use crate::host::Host;

const AFTER_HELP: &str = "\
Example:
  agent init ~/Sync/notes
  agent put /settings '{\"theme\": \"dark\"}'
  agent get /settings/theme
  agent status

Exit codes:
  0 done   1 failed   2 wrong usage   3 not found   4 pending or timed out   5 damage   6 a condition failed";

/// A database that lives inside any synced folder
#[derive(Parser)]
#[command(name = "agent", bin_name = "agent", version, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    options: GlobalOptions,
}

/// Runs the `agent` program with this process's arguments.
pub fn main() -> ExitCode {
    main_on(Host::real())
}

/// As [`main`], with this host's files, clock and identity.
pub fn main_on(host: Host) -> ExitCode {
    let Arguments { command, options } = Arguments::parse();
    match Session::new(host, options).and_then(|session| command.run(&session)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) if output::reader_left() => ExitCode::SUCCESS,
        Err(error) => {
            output::error(&error);
            ExitCode::from(match error.kind() {
                ErrorKind::NotFound => 3,
                ErrorKind::Pending => 4,
                ErrorKind::Damaged => 5,
                ErrorKind::Condition => 6,
                _ => 1,
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn check_help(command: &clap::Command) {
        let name = command.get_name();
        assert!(command.get_about().is_some(), "{name} does not say what it does");
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(command.has_subcommands() || help.contains("Example"), "{name} has no example");
        command.get_subcommands().for_each(check_help);
    }

    #[test]
    fn every_command_has_help_with_an_example() {
        Arguments::command().debug_assert();
        check_help(&Arguments::command());
    }
}
