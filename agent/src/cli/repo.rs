//! `agent repo`.

use std::io::{self, IsTerminal, Read, Write};

use serde_json::value::RawValue;

use super::interrupt::tidy_up_if_interrupted;
use super::output::{self, count, printable, size};
use super::session::{Connection, Session};
use crate::calls::repo::{AskRepository, ListRepositories};
use crate::error::{Error, ErrorKind, Result};
use crate::git::client::{Remote, Transport, remove_temporary_dirs};
use crate::git::{Request, Summary, Tidied};

#[derive(clap::Subcommand)]
pub(super) enum RepoCommand {
    /// List the git repositories; `git push leaflog::NAME` creates one
    #[command(after_help = "Example:\n  git push leaflog::notes main\n  agent repo list")]
    List {
        /// Print JSON, with every ref
        #[arg(long)]
        json: bool,
    },
    /// Hash every pack of a repository, and have git follow every ref to its last object
    #[command(after_help = "Example:\n  agent repo verify notes")]
    Verify(RepoArguments),
    /// Copy what the refs reach into one new pack, and free the rest once no machine needs it
    #[command(after_help = "Example:\n  agent repo recompact notes")]
    Recompact(RepoArguments),
    /// Delete all refs of a repository, and free its packs once no machine needs them
    #[command(after_help = "Example:\n  agent repo rm notes")]
    Rm(RepoArguments),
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
pub(super) struct RepoArguments {
    /// The repository
    name: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl RepoCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        tidy_up_if_interrupted(remove_temporary_dirs)?;
        let transport = &mut LazyConnection::new(session);
        let show_progress = io::stderr().is_terminal();
        match self {
            Self::List { json } => list(session, json),
            Self::Verify(RepoArguments { name, json }) => {
                verify(Remote { name: &name, transport }, show_progress, json)
            }
            Self::Recompact(RepoArguments { name, json }) => {
                let tidied = Remote { name: &name, transport }.recompact(show_progress)?;
                print_tidied(&format!("Recompacted {name} into epoch {}", tidied.epoch), &tidied, json)
            }
            Self::Rm(RepoArguments { name, json }) => {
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
        session.call(ListRepositories { require_complete: session.options.require_complete })?;
    if json {
        return output::json(&repositories);
    }
    if repositories.is_empty() {
        output::note("there are no repositories; `git push leaflog::NAME main` creates one");
        return Ok(());
    }
    output::table(["NAME", "BRANCH", "REFS", "SIZE", "LAST PUSH"], repositories.iter().map(row))?;
    for repository in &repositories {
        for warning in &repository.warnings {
            output::warn(format_args!("{}: {warning}", repository.name));
        }
    }
    Ok(())
}

fn row(repository: &Summary) -> [String; 5] {
    let branch = repository.head.as_deref().map_or("-", |head| head.trim_start_matches("refs/heads/"));
    let last_push = match repository.refs.iter().max_by_key(|tip| tip.time) {
        Some(tip) => {
            format!("{} by {}", output::time_and_age(&tip.time.to_string()), printable(&tip.machine))
        }
        None => "-".into(),
    };
    let refs = repository.refs.len().to_string();
    [printable(&repository.name), printable(branch), refs, size(repository.bytes), last_push]
}

fn verify(mut remote: Remote, show_progress: bool, json: bool) -> Result<()> {
    let verified = remote.verify(show_progress)?;
    let name = remote.name;
    let found = &verified.inspection;
    if json {
        output::json(&verified)?;
    } else {
        verified.warnings.iter().for_each(output::warn);
        found.problems.iter().try_for_each(output::line)?;
        let packs = count(found.packs, "pack");
        let objects = count(found.objects, "object");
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
    for reason in &tidied.waiting_for {
        output::note(format_args!("earlier logs stay for now: {reason}"));
    }
    Ok(())
}

/// Connects at the first request, and stays connected until it is released.
pub(super) struct LazyConnection<'a> {
    session: &'a Session,
    connection: Option<Connection<'a>>,
}

impl<'a> LazyConnection<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, connection: None }
    }
}

impl Transport for LazyConnection<'_> {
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
