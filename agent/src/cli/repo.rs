//! `agent repo`, and the `git-remote-leaflog` program.

use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde_json::value::RawValue;

use super::output::{self, count, plain, size};
use super::session::{Connection, Session};
use crate::calls::repo::{AskRepository, ListRepositories};
use crate::error::{Error, ErrorKind, Result};
use crate::git::client::{Remote, Transport, converse};
use crate::git::{Request, Tidied};

#[derive(Subcommand)]
pub(super) enum Repo {
    /// List the git repositories; `git push leaflog::NAME` creates one
    #[command(after_help = "Example:\n  git push leaflog::notes main\n  agent repo list")]
    List {
        /// Print JSON, with every ref
        #[arg(long)]
        json: bool,
    },
    /// Hash every pack of a repository, and have git follow every ref to its last object
    #[command(after_help = "Example:\n  agent repo verify notes")]
    Verify(Named),
    /// Copy what the refs reach into one new pack, and free the rest once no machine needs it
    #[command(after_help = "Example:\n  agent repo recompact notes")]
    Recompact(Named),
    /// Delete all refs of a repository, and free its packs once no machine needs them
    #[command(after_help = "Example:\n  agent repo rm notes")]
    Rm(Named),
    /// Choose the branch that a clone checks out
    #[command(after_help = "Example:\n  agent repo head notes main")]
    Head {
        /// The repository
        name: String,
        /// A branch that has been pushed
        branch: String,
    },
}

#[derive(clap::Args)]
pub(super) struct Named {
    /// The repository
    name: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Repo {
    pub fn run(self, session: &Session) -> Result<()> {
        let (transport, progress) = (&mut Line::new(session), io::stderr().is_terminal());
        match self {
            Self::List { json } => list(session, json),
            Self::Verify(Named { name, json }) => verify(Remote { name: &name, transport }, progress, json),
            Self::Recompact(Named { name, json }) => {
                let tidied = Remote { name: &name, transport }.recompact(progress)?;
                print_tidied(&format!("Recompacted {name} into epoch {}", tidied.epoch), &tidied, json)
            }
            Self::Rm(Named { name, json }) => {
                let tidied = Remote { name: &name, transport }.ask(Request::Remove)?;
                print_tidied(&format!("Removed {name}"), &tidied, json)
            }
            Self::Head { name, branch } => {
                Remote { name: &name, transport }.ask(Request::SetHead { name: branch })
            }
        }
    }
}

fn list(session: &Session, json: bool) -> Result<()> {
    let repositories =
        session.call(ListRepositories { require_complete: session.target.require_complete })?;
    if json {
        return output::json(&repositories);
    }
    if repositories.is_empty() {
        output::note("there are no repositories; `git push leaflog::NAME main` creates one");
        return Ok(());
    }
    let rows = repositories.iter().map(|repository| {
        let last = repository.refs.iter().max_by_key(|tip| tip.time);
        [
            plain(&repository.name),
            repository
                .head
                .as_deref()
                .map_or("-".into(), |head| plain(head.trim_start_matches("refs/heads/"))),
            repository.refs.len().to_string(),
            size(repository.bytes),
            last.map_or("-".into(), |tip| {
                format!("{} by {}", output::moment(&tip.time.to_string()), plain(&tip.machine))
            }),
        ]
    });
    output::table(["NAME", "BRANCH", "REFS", "SIZE", "LAST PUSH"], rows)?;
    for repository in &repositories {
        repository
            .warnings
            .iter()
            .for_each(|warning| output::warn(format_args!("{}: {warning}", repository.name)));
    }
    Ok(())
}

fn verify(mut remote: Remote, progress: bool, json: bool) -> Result<()> {
    let verified = remote.verify(progress)?;
    let (name, found) = (remote.name, &verified.inspection);
    if json {
        output::json(&verified)?;
    } else {
        verified.warnings.iter().for_each(output::warn);
        found.problems.iter().try_for_each(output::line)?;
        let (packs, objects) = (count(found.packs, "pack"), count(found.objects, "object"));
        let refs = count(verified.refs as u64, "whole ref");
        output::line(format_args!(
            "Checked {packs} with {objects} ({}), and found {refs}",
            size(found.bytes)
        ))?;
    }
    if found.problems.iter().any(|problem| problem.damaged) {
        let advice = "restore the file from another machine, or push again from a clone and recompact";
        Err(Error::new(ErrorKind::Damaged, format_args!("{name} is damaged; {advice}")))
    } else if !found.problems.is_empty() || !verified.complete {
        Err(Error::new(
            ErrorKind::Pending,
            format_args!("{name} is still arriving; `agent wait` returns once it has"),
        ))
    } else {
        Ok(())
    }
}

fn print_tidied(done: &str, tidied: &Tidied, json: bool) -> Result<()> {
    if json {
        return output::json(tidied);
    }
    output::line(format_args!(
        "{done}, and removed {} of this machine's earlier logs",
        size(tidied.freed_bytes)
    ))?;
    tidied
        .waiting_for
        .iter()
        .for_each(|reason| output::note(format_args!("earlier logs stay for now: {reason}")));
    Ok(())
}

/// Connects at the first request, and stays connected until it is released.
struct Line<'a> {
    session: &'a Session,
    connection: Option<Connection<'a>>,
}

impl<'a> Line<'a> {
    fn new(session: &'a Session) -> Self {
        Self { session, connection: None }
    }
}

impl Transport for Line<'_> {
    fn request(
        &mut self,
        name: &str,
        request: Request,
        input: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<Box<RawValue>> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.session.connect()?),
        };
        connection.stream(AskRepository { name: name.into(), request }, input, output)
    }

    fn release(&mut self) {
        self.connection = None;
    }
}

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
    let (alias, name) = address.split_once('/').map_or((None, address), |(alias, name)| (Some(alias), name));
    let conversed = Session::from_env(alias).and_then(|session| {
        let remote = Remote { name, transport: &mut Line::new(&session) };
        let git_dir = std::env::var_os("GIT_DIR").map(std::path::PathBuf::from);
        converse(remote, git_dir.as_deref(), &mut io::stdin().lock(), &mut io::stdout().lock(), &|warning| {
            output::warn(warning)
        })
    });
    conversed.inspect_err(|error| output::error(error)).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
