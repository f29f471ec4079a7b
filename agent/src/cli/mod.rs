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
mod manuals;
mod members;
mod output;
mod pack;
mod past;
mod program;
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
mod tokens;
mod transfer;
mod undo;
mod upgrade;
mod upkeep;
mod write;
mod writers;

use std::process::ExitCode;

use clap::{FromArgMatches, Parser};

use self::program::Program;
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

/// Runs the program that this process is. Its name says whether that is git's remote helper, so one file can be all the programs.
pub fn main() -> ExitCode {
    main_on(Host::real())
}

/// As [`main`], with this host's files, clock and identity.
pub fn main_on(host: Host) -> ExitCode {
    run(host, Program::of_process()).into()
}

/// As [`main`], for a program that an interpreter runs. It returns the exit code.
pub fn main_of_script(arguments: Vec<std::ffi::OsString>) -> u8 {
    run(Host::real(), Program::of_script(arguments))
}

/// Runs git's remote helper, whatever this process is called.
pub fn git_remote() -> ExitCode {
    git_remote::run(&Program::of_process()).into()
}

fn run(host: Host, program: Program) -> u8 {
    if program.is_called(git_remote::NAME) {
        return git_remote::run(&program);
    }
    let matches = program.command().get_matches_from(&program.arguments);
    let Arguments { command, options } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match Session::new(host, program, options).and_then(|session| command.run(&session)) {
        Ok(()) => 0,
        Err(_) if output::reader_left() => 0,
        Err(error) => {
            output::error(&error);
            match error.kind() {
                ErrorKind::NotFound => 3,
                ErrorKind::Pending => 4,
                ErrorKind::Damaged => 5,
                ErrorKind::Condition => 6,
                _ => 1,
            }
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
