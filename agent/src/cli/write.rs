//! Commands that change the tree.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::session::open_input;
use super::{Session, output};
use crate::calls::write::{Change, Commit, Guards, refuse_empty_json_patch};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::limits::MAX_VALUE_BYTES;
use crate::order::sort_key;

/// The conditions of a write.
#[derive(clap::Args)]
pub(super) struct Conditions {
    /// Only if the path still has this tag, from `get --etag`, on this machine
    #[arg(long, value_name = "TAG")]
    if_match: Option<String>,
    /// Allow the root to be replaced or removed
    #[arg(long)]
    force: bool,
}

impl Conditions {
    pub fn guards(self) -> Guards {
        Guards { if_match: self.if_match, force: self.force, ..Guards::default() }
    }
}

/// How the JSON of a write is read.
#[derive(clap::Args)]
pub(super) struct JsonOptions {
    /// Take the JSON as it is: "$link", "$file" and "$literal" are keys like any other
    #[arg(long)]
    pub literal: bool,
}

pub(super) fn read_text(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    open_input(file)?.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes).at("read", file)?;
    if bytes.len() > MAX_VALUE_BYTES {
        let limit = MAX_VALUE_BYTES >> 20;
        let message = format!("the input is over {limit} MiB; use `agent import`, or `agent file put`");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    String::from_utf8(bytes)
        .map_err(|_| Error::invalid("the input is not UTF-8; convert it, or store it with `agent file put`"))
}

/// The argument itself, or stdin for `-`.
pub(super) fn text_or_stdin(text: String) -> Result<String> {
    if text == "-" { read_text(text.as_ref()) } else { Ok(text) }
}

#[derive(clap::Args)]
#[command(
    after_help = r#"Of an object, only the fields that differ are written, so edits on other machines still merge.

Examples:
  agent put /settings '{"theme": "dark", "size": 14}'
  agent put /settings/theme --string light
  agent put /settings - < settings.json"#
)]
pub(super) struct PutCommand {
    /// A JSON Pointer, such as /settings/theme
    path: String,
    /// The value, or - for stdin
    #[arg(allow_negative_numbers = true)]
    json: String,
    /// Take the value as plain text, not JSON
    #[arg(long, conflicts_with = "literal")]
    string: bool,
    #[command(flatten)]
    json_options: JsonOptions,
    /// Only if nothing is at the path, on this machine
    #[arg(long, conflicts_with = "if_match")]
    if_absent: bool,
    #[command(flatten)]
    conditions: Conditions,
}

impl PutCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let text = text_or_stdin(self.json)?;
        let json = if self.string { serde_json::Value::String(text).to_string() } else { text };
        let literal = self.json_options.literal;
        let guards = Guards { if_absent: self.if_absent, literal, ..self.conditions.guards() };
        session.call(Commit { change: Change::Put { path: self.path, json }, guards }).map(drop)
    }
}

#[derive(clap::Args)]
#[command(after_help = r#"A field that is null is removed (RFC 7396).

Example:
  agent patch /settings '{"size": 16, "theme": null}'"#)]
pub(super) struct PatchCommand {
    /// A JSON Pointer, such as /settings
    path: String,
    /// The patch, or - for stdin
    #[arg(allow_negative_numbers = true)]
    json: String,
    #[command(flatten)]
    json_options: JsonOptions,
    #[command(flatten)]
    conditions: Conditions,
}

impl PatchCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let json = text_or_stdin(self.json)?;
        refuse_empty_json_patch(&json)?;
        let change = Change::Patch { path: self.path, json };
        let guards = Guards { literal: self.json_options.literal, ..self.conditions.guards() };
        session.call(Commit { change, guards }).map(drop)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  agent rm /settings/theme")]
pub(super) struct RmCommand {
    /// A JSON Pointer, such as /settings/theme
    path: String,
    #[command(flatten)]
    conditions: Conditions,
}

impl RmCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let change = Change::Remove { path: self.path.clone() };
        if session.call(Commit { change, guards: self.conditions.guards() })?.records == 0 {
            output::note(format_args!("nothing was at {} on this machine", self.path));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "It makes a counter of nothing or of a whole number. `get` shows the count, and `put` sets it.

Examples:
  agent incr /views
  agent incr /stock/apples -3"
)]
pub(super) struct IncrCommand {
    /// A JSON Pointer, such as /views
    path: String,
    /// A whole number
    #[arg(value_name = "N", default_value_t = 1, allow_negative_numbers = true)]
    by: i64,
}

impl IncrCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let change = Change::Increment { path: self.path, by: self.by };
        session.call(Commit { change, guards: Guards::default() }).map(drop)
    }
}

#[derive(clap::Args)]
#[command(after_help = r#"Example:
  list=$(agent add /lists '{"name": "Shopping"}')
  agent add /tasks '{"title": "Milk"}' --owner "$list""#)]
pub(super) struct AddCommand {
    /// Where the entry goes, such as /tasks
    path: String,
    /// Its fields as a JSON object, or - for stdin
    json: String,
    /// Another entry, whose deletion also deletes this one
    #[arg(long, value_name = "ENTRY")]
    owner: Option<String>,
    #[command(flatten)]
    json_options: JsonOptions,
}

impl AddCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let change = Change::Add { path: self.path, json: text_or_stdin(self.json)?, owner: self.owner };
        let guards = Guards { literal: self.json_options.literal, ..Guards::default() };
        session.call(Commit { change, guards })?.added.iter().try_for_each(output::line)
    }
}

#[derive(clap::Args)]
#[command(after_help = r#"The link shows for as long as the entry does.

Example:
  agent link /current "$(agent add /tasks '{"title": "Milk"}')""#)]
pub(super) struct LinkCommand {
    /// Where the link goes
    path: String,
    /// The path of the entry
    entry: String,
}

impl LinkCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let change = Change::Link { path: self.path, entry: self.entry };
        session.call(Commit { change, guards: Guards::default() }).map(drop)
    }
}

#[derive(clap::Args)]
#[command(
    after_help = r#"Each line has "op" (put, patch, rm, add, test, text, splice or incr), "path" and, except for rm, "value". A path
that starts with $0 names the first entry that the batch adds. The paths of the new entries are printed.
A text may have a "base". A splice has "at" and may have "delete", which both count code points.

Example:
  agent batch <<'END'
  {"op": "test", "path": "/count", "value": 1}
  {"op": "put", "path": "/count", "value": 2}
  {"op": "add", "path": "/tasks", "value": {"title": "Milk"}}
  {"op": "put", "path": "/latest", "value": {"$link": "$0"}}
  END"#
)]
pub(super) struct BatchCommand {
    /// The operations, or - for stdin
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    json_options: JsonOptions,
    /// Allow the root to be replaced or removed
    #[arg(long)]
    force: bool,
    /// Print the version, the number of records and the new entries as JSON
    #[arg(long)]
    json: bool,
}

impl BatchCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let guards = Guards { force: self.force, literal: self.json_options.literal, ..Guards::default() };
        let committed = session.call(Commit { change: Change::Lines(read_text(&self.file)?), guards })?;
        if self.json { output::json(&committed) } else { committed.added.iter().try_for_each(output::line) }
    }
}

#[derive(clap::Args)]
#[command(
    after_help = r#"It needs no store. Keep the key in a field of each item, and list the items with --order-by.

Example:
  first=$(agent sort-key)
  last=$(agent sort-key --after "$first")
  agent put /songs/middle/order --string "$(agent sort-key --after "$first" --before "$last")""#
)]
pub(super) struct SortKeyCommand {
    /// The key of the item that is to come before the new one
    #[arg(long, value_name = "KEY")]
    after: Option<String>,
    /// The key of the item that is to follow it
    #[arg(long, value_name = "KEY")]
    before: Option<String>,
}

impl SortKeyCommand {
    pub fn run(self) -> Result<()> {
        output::line(sort_key(self.after.as_deref(), self.before.as_deref())?)
    }
}
