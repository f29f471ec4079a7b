//! `agent table` and `agent sql`.

use std::io::Write;

use itertools::Itertools;
use serde_json::value::RawValue;

use super::Session;
use super::output::{self, printable};
use crate::calls::tables::{AddTable, Format, ListTables, RemoveTable, Sql, UpdateTables};
use crate::calls::wait::Timeout;
use crate::error::{Error, Result};
use crate::tables::{Query, Table};

#[derive(clap::Subcommand)]
pub(super) enum TableCommand {
    /// Keep the children of a path as an SQLite table on this machine
    #[command(
        after_help = "Every table has the columns key, path and doc. Adding the same table again does nothing, and
another definition under the same name replaces the old one.

Example:
  agent table add tasks /tasks --column title --column due:text --column done:boolean --index done,due --search title"
    )]
    Add {
        /// Its name in SQL
        name: String,
        /// A JSON Pointer; nothing need be there yet
        path: String,
        /// A key of each child, or a pointer into it; TYPE is any, text, integer, real, boolean or json; may be repeated
        #[arg(long = "column", value_name = "[NAME=]FIELD[:TYPE]")]
        columns: Vec<String>,
        /// An index on these columns, separated by commas; may be repeated
        #[arg(long = "index", value_name = "COLUMNS")]
        indexes: Vec<String>,
        /// Make a column's words searchable, in the table NAME_search; may be repeated
        #[arg(long, value_name = "COLUMN")]
        search: Vec<String>,
    },
    /// List the tables of this machine
    #[command(after_help = "Example:\n  agent table list")]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Remove a table, and leave its data in the tree
    #[command(after_help = "Example:\n  agent table rm tasks")]
    Rm {
        /// From `agent table list`
        name: String,
    },
    /// Bring the tables up to date, and print the path of their SQLite file
    #[command(after_help = "Other programs may read the file, and must not write it.

Example:
  sqlite3 -readonly \"$(agent table file)\" 'SELECT count(*) FROM tasks'")]
    File,
}

impl TableCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add { name, path, columns, indexes, search } => {
                let indexes =
                    indexes.iter().map(|index| index.split(',').map(String::from).collect()).collect();
                let added = session.call(AddTable(Table { name, path, columns, indexes, search }))?;
                added.warnings.iter().for_each(output::warn);
                Ok(())
            }
            Self::List { json: true } => output::json(&session.call(ListTables)?),
            Self::List { json: false } => list(&session.call(ListTables)?),
            Self::Rm { name } => session.call(RemoveTable(name)),
            Self::File => {
                let file =
                    session.call(UpdateTables { require_complete: session.options.require_complete })?;
                // A script passes the path on, so it is printed as it is.
                let mut stdout = output::stdout();
                let line = [file.as_encoded_bytes(), b"\n"].concat();
                stdout.write_all(&line).and_then(|()| stdout.flush()).map_err(Error::output)
            }
        }
    }
}

fn list(tables: &[Table]) -> Result<()> {
    if tables.is_empty() {
        output::note("this machine has no tables; `agent table add` makes one");
        return Ok(());
    }
    let row = |table: &Table| {
        let indexes = table.indexes.iter().map(|columns| columns.join(",")).join(" ");
        [&table.name, &table.path, &table.columns.join(" "), &indexes, &table.search.join(" ")]
            .map(|text| printable(text))
    };
    output::table(["NAME", "PATH", "COLUMNS", "INDEXES", "SEARCH"], tables.iter().map(row))
}

#[derive(clap::Args)]
#[command(
    after_help = r#"It prints aligned columns. A script should use --json, which gives each value exactly.

Examples:
  agent sql 'SELECT title, due FROM tasks WHERE NOT done ORDER BY due LIMIT ?' --param 20
  agent sql 'SELECT key FROM tasks_search WHERE tasks_search MATCH :words' --text words=milk --json"#
)]
pub(super) struct SqlCommand {
    /// One statement of SQLite's SQL, which can only read
    query: String,
    /// JSON for the next ?, or NAME=JSON for :NAME; may be repeated
    #[arg(long = "param", value_name = "[NAME=]JSON", allow_negative_numbers = true)]
    parameters: Vec<String>,
    /// Plain text for :NAME; may be repeated
    #[arg(long = "text", value_name = "NAME=TEXT")]
    texts: Vec<String>,
    /// Print JSON Lines, with an object for each row
    #[arg(long)]
    json: bool,
    /// Print CSV, with an apostrophe before any text that a spreadsheet would take for a formula
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Stop the query after so long [default: 30]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<Timeout>,
}

impl SqlCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let mut query =
            self.parameters.iter().try_fold(Query::new(&self.query), |query, text| bind(query, text))?;
        for pair in &self.texts {
            let unnamed = || Error::invalid("--text takes NAME=TEXT, for the parameter :NAME");
            let (name, text) = pair.split_once('=').ok_or_else(unnamed)?;
            query = query.bind_named(name, text)?;
        }
        if let Some(Timeout(limit)) = self.timeout {
            query = query.time_limit(limit);
        }
        let format = if self.json {
            Format::JsonLines
        } else if self.csv {
            Format::Csv
        } else {
            Format::Table
        };
        let call = Sql { query, format, require_complete: session.options.require_complete };
        session.call_and_print(call, &mut output::stdout())
    }
}

fn bind(query: Query, parameter: &str) -> Result<Query> {
    let parse = |json| serde_json::from_str::<&RawValue>(json).ok();
    if let Some(value) = parse(parameter) {
        return query.bind(value);
    }
    match parameter.split_once('=').and_then(|(name, json)| Some((name, parse(json)?))) {
        Some((name, value)) => query.bind_named(name, value),
        None => Err(Error::invalid(format_args!(
            "the parameter `{parameter}` is neither JSON nor NAME=JSON; a string needs its quotes, or use --text NAME=TEXT"
        ))),
    }
}
