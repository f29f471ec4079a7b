//! The `git-remote-leaflog` program.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use super::repo::LazyConnection;
use super::{Session, output};
use crate::error::Result;
use crate::git::client::{Remote, converse};

/// Lets git push to and fetch from leaflog::NAME and leaflog::ALIAS/NAME. Git starts it by itself
#[derive(Parser)]
#[command(name = "git-remote-leaflog", bin_name = "git-remote-leaflog", version)]
#[command(after_help = "Example:\n  git push leaflog::notes main\n  git clone leaflog::notes")]
struct HelperArguments {
    /// The remote's name
    remote: String,
    /// NAME or ALIAS/NAME
    address: String,
}

/// Runs the `git-remote-leaflog` program with this process's arguments.
pub fn git_remote() -> ExitCode {
    let HelperArguments { address, .. } = HelperArguments::parse();
    let address = address.strip_prefix("leaflog://").unwrap_or(&address).trim_end_matches('/');
    let outcome = match address.split_once('/') {
        Some((alias, name)) => answer_git(Some(alias), name),
        None => answer_git(None, address),
    };
    if let Err(error) = outcome {
        output::error(error);
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Answers the commands that git sends on stdin, about the repository `name`.
fn answer_git(alias: Option<&str>, name: &str) -> Result<()> {
    let session = Session::from_env(alias)?;
    let remote = Remote { name, transport: &mut LazyConnection::new(&session) };
    let git_dir = std::env::var_os("GIT_DIR").map(PathBuf::from);
    let warn = |warning: &str| output::warn(warning);
    converse(remote, git_dir.as_deref(), &mut io::stdin().lock(), &mut io::stdout().lock(), &warn)
}
