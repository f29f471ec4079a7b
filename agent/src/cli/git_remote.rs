//! The `git-remote-leaflog` program.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{CommandFactory, Parser};

use super::interrupt::tidy_up_if_interrupted;
use super::repo::LazyConnection;
use super::{Program, Session, output};
use crate::calls::repo::AskRepository;
use crate::error::{Error, Result};
use crate::git::Request;
use crate::git::client::{Remote, converse, remove_temporary_dirs};

pub(super) const NAME: &str = "git-remote-leaflog";
/// How long a search for a repository waits for a store that is busy, before it asks the others.
const SEARCH_PATIENCE: Duration = Duration::from_secs(2);

/// Lets git push to and fetch from leaflog::NAME and leaflog::ALIAS/NAME. Git starts it by itself
#[derive(Parser)]
#[command(name = NAME, bin_name = NAME, version)]
#[command(after_help = "Example:\n  git push leaflog::notes main\n  git clone leaflog::notes")]
struct HelperArguments {
    /// The remote's name
    #[arg(allow_hyphen_values = true)]
    remote: OsString,
    /// NAME or ALIAS/NAME
    #[arg(allow_hyphen_values = true)]
    address: Option<String>,
}

/// Its options.
pub(super) fn command() -> clap::Command {
    HelperArguments::command()
}

/// Runs the program, and returns its exit code.
pub(super) fn run(program: &Program) -> u8 {
    if let Err(error) = answer_git(HelperArguments::parse_from(&program.arguments)) {
        output::error(error);
        return 1;
    }
    0
}

/// Answers the commands that git sends on stdin.
fn answer_git(HelperArguments { remote, address }: HelperArguments) -> Result<()> {
    // Git gives no address for a remote that has only `remote.NAME.vcs`.
    let address = address.ok_or_else(|| {
        let remote = remote.display();
        Error::invalid(format_args!(
            "the remote {remote} names no repository; set remote.{remote}.url to its name"
        ))
    })?;
    let address = address.strip_prefix("leaflog://").unwrap_or(&address).trim_end_matches('/');
    let (session, name) = match address.split_once('/') {
        Some((alias, name)) => (Session::from_env(Some(alias))?, name),
        None => (session_for(address)?, address),
    };
    tidy_up_if_interrupted(remove_temporary_dirs)?;
    let remote = Remote { name, transport: &mut LazyConnection::new(&session) };
    let git_dir = std::env::var_os("GIT_DIR").map(PathBuf::from);
    let warn = |warning: &str| output::warn(warning);
    converse(remote, git_dir.as_deref(), &mut io::stdin().lock(), &mut io::stdout().lock(), &warn)
}

/// The store that `leaflog::NAME` means: the one that any command would use, or else the one that has the repository.
fn session_for(name: &str) -> Result<Session> {
    let session = Session::from_env(None)?;
    let places = session.home.places()?;
    let is_chosen = session.options.store.is_some() || session.options.folder.is_some();
    if is_chosen || places.len() < 2 || places[0].config.default_store.is_some() {
        return Ok(session);
    }
    let aliases = Vec::from_iter(places.iter().map(|place| place.alias.as_str()));
    let (problem, choices) = match stores_with(&session, &aliases, name)?[..] {
        [alias] => return Ok(session.with_store(alias)),
        [] => ("this home has several stores, and none has", aliases),
        ref several => ("several of this home's stores have", several.to_vec()),
    };
    let addresses = Vec::from_iter(choices.iter().map(|alias| format!("leaflog::{alias}/{name}")));
    Err(Error::refused(format_args!(
        "{problem} a repository named {name}; use {}, or run `agent store default ALIAS`",
        addresses.join(" or ")
    )))
}

/// Those of `aliases` whose stores have the repository. One that is busy or broken matters only if no other has it.
fn stores_with<'a>(session: &Session, aliases: &[&'a str], name: &str) -> Result<Vec<&'a str>> {
    let has_it = |alias: &str, deadline| -> Result<bool> {
        let call = AskRepository { name: name.into(), request: Request::Exists };
        let answer = session.with_store(alias).connect_until(deadline)?.call(call)?;
        serde_json::from_str(answer.get()).map_err(Error::invalid)
    };
    let mut found = Vec::new();
    let mut unanswered = Vec::new();
    for &alias in aliases {
        match has_it(alias, Some(Instant::now() + SEARCH_PATIENCE)) {
            Ok(has_it) => found.extend(has_it.then_some(alias)),
            Err(error) => unanswered.push((alias, error)),
        }
    }
    for (alias, error) in unanswered {
        if !found.is_empty() {
            output::warn(format_args!("the store {alias} was not searched for {name}: {error}"));
        } else if has_it(alias, None)? {
            found.push(alias);
        }
    }
    Ok(found)
}
