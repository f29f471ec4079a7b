//! Commands that read the tree.

use std::io::{self, IsTerminal, Write};

use super::output::{self, printable};
use super::writers::{Indenter, Unquoter};
use super::{Session, undo};
use crate::calls::follow::follow;
use crate::calls::list::{List, Selection};
use crate::calls::past::ListDeleted;
use crate::calls::read::{self, Source};
use crate::error::{Error, Result};
use crate::history::DeletedOptions;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  agent get /settings
  agent get /settings/theme --raw
  agent get /settings --at 2h")]
pub(super) struct GetCommand {
    /// A JSON Pointer; / is the whole tree
    path: String,
    /// Print a string without its quotes and escapes
    #[arg(long)]
    raw: bool,
    /// Indent the JSON, as is done on a terminal
    #[arg(long, conflicts_with = "raw")]
    pretty: bool,
    /// Print the value's tag instead, for --if-match
    #[arg(long, conflicts_with_all = ["raw", "pretty"])]
    etag: bool,
    #[command(flatten)]
    source: Source,
}

impl GetCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let call = read::Get { subject: session.subject(self.path), source: self.source, etag: self.etag };
        let mut stdout = output::stdout();
        if self.raw {
            let mut raw = Unquoter::new(&mut stdout);
            session.call_and_print(call, &mut raw)?;
            raw.finish().map_err(Error::output)?;
        } else if self.pretty || (io::stdout().is_terminal() && !self.etag) {
            session.call_and_print(call, &mut Indenter::new(&mut stdout))?;
        } else {
            session.call_and_print(call, &mut stdout)?;
        }
        stdout.write_all(b"\n").and_then(|()| stdout.flush()).map_err(Error::output)
    }
}

#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  agent ls /tasks
  agent ls /tasks --where done=false --order-by due --values
  agent ls /tasks --where 'due<"2027-01-11"' --order-by-desc priority --order-by due --fields title,due
  agent ls /tasks --order-by due --limit 50 --cursor start
  agent ls /packages --after libc6 --limit 50
  agent ls /tasks --deleted --values"#)]
pub(super) struct LsCommand {
    /// A JSON Pointer
    #[arg(default_value = "/")]
    path: String,
    /// Print JSON Lines of {"key", "path"}
    #[arg(long)]
    json: bool,
    /// List what has been removed at and beneath the path instead, newest first, with the version to undo; --after then takes a version followed by a path
    #[arg(long, conflicts_with_all = ["prefix", "before", "reverse", "filters", "order_by", "order_by_desc", "cursor", "fields", "count", "at", "no_cache"])]
    deleted: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    source: Source,
}

impl LsCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let Self { path, json, deleted, selection, source } = self;
        if deleted {
            let Selection { limit, after, values, .. } = selection;
            let call = ListDeleted {
                subject: session.subject(path),
                options: DeletedOptions { limit, after, values },
            };
            return undo::list_deleted(session, call, json);
        }
        let call = List { subject: session.subject(path), source, selection, json };
        session.call_and_print(call, &mut output::stdout())
    }
}

#[derive(clap::Args)]
#[command(after_help = r#"Example:
  agent refs "$(agent add /tasks '{"title": "Milk"}')""#)]
pub(super) struct RefsCommand {
    /// The path of an entry
    entry: String,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl RefsCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let paths = session.call(read::Refs(session.subject(self.entry)))?;
        if self.json {
            output::json(&paths)
        } else {
            paths.iter().try_for_each(|path| output::line(printable(path)))
        }
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "The first event is a snapshot. Applying the changes to it always gives what `get` gives.

Example:
  agent watch /tasks | jq --unbuffered '.changes[]?.path'"
)]
pub(super) struct WatchCommand {
    /// A JSON Pointer; nothing need be there yet
    path: String,
    /// Go on after the event that had this cursor
    #[arg(long, value_name = "CURSOR")]
    since: Option<String>,
}

impl WatchCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let subject = session.subject(self.path);
        follow(subject, self.since, &mut output::stdout(), session, |call, to| {
            session.call_and_print(call, to)
        })
    }
}
