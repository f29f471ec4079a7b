//! `agent token`.

use super::Session;
use super::output::{self, printable};
use crate::calls::tokens::{AddToken, ListTokens, RevokeToken};
use crate::error::Result;
use crate::service::token::token;
use crate::tokens::Grant;

#[derive(clap::Args)]
#[command(
    after_help = r#"Alone, it prints the token that reaches everything. Give an app a token of its own instead.

Examples:
  echo "Authorization: Bearer $(agent token)" | curl -H @- http://127.0.0.1:7171/v1/status
  agent token add notes-app --path /notes"#
)]
pub(super) struct TokenCommand {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token for a part of the tree, and print it. It cannot be shown again
    #[command(after_help = "Examples:
  agent token add notes-app --path /notes
  agent token add wall-display --path /tasks --read-only")]
    Add {
        /// What `list` and `revoke` call it
        name: String,
        /// It reaches only what is at and beneath this path
        #[arg(long)]
        path: String,
        /// It cannot write
        #[arg(long)]
        read_only: bool,
    },
    /// List the tokens that `add` has made on this machine
    #[command(after_help = "Example:\n  agent token list")]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Make a token useless at once, also to requests that are under way
    #[command(after_help = "Example:\n  agent token revoke notes-app")]
    Revoke {
        /// The token's name
        name: String,
    },
}

impl TokenCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self.action {
            None => output::line(token(&session.place()?.setup.state)?),
            Some(Action::Add { name, path, read_only }) => {
                output::line(session.call(AddToken { name, path, read_only })?)
            }
            Some(Action::List { json: true }) => output::json(&session.call(ListTokens)?),
            Some(Action::List { json: false }) => list(&session.call(ListTokens)?),
            Some(Action::Revoke { name }) => session.call(RevokeToken(name)),
        }
    }
}

fn list(grants: &[Grant]) -> Result<()> {
    if grants.is_empty() {
        output::note("this machine has no tokens for apps; `agent token add` makes one");
        return Ok(());
    }
    let row = |grant: &Grant| {
        let may = if grant.read_only { "read" } else { "read and write" };
        [printable(&grant.name), printable(&grant.path), may.into(), output::time_and_age(&grant.created)]
    };
    output::table(["NAME", "PATH", "MAY", "MADE"], grants.iter().map(row))
}
