//! Queries that may see only the tables of one part of the tree.
//!
//! Such a query is first prepared on an empty database that has only those tables. So any other table is one that does not
//! exist, in errors too. SQLite's authorizer would not do, since it is not asked about the columns of a natural join.

use leaflog_format::PathRef;

use super::definition::Definition;
use super::reader::Reader;
use super::{Cell, Coverage, Query, Rows, Table, schema};
use crate::batch::parse_read_path;
use crate::error::{Error, ErrorKind, Result};
use crate::store::Store;

/// The words by which a query can learn of tables that it does not name. Every database has them, even an empty one.
const REVEALING_WORDS: [&str; 4] = ["dbstat", "explain", "pragma", "rtreecheck"];
const REVEALING_PREFIXES: [&str; 2] = ["pragma_", "sqlite_"];

impl Table {
    /// Whether all of its rows lie at or beneath `part`.
    fn is_within(&self, part: PathRef) -> bool {
        parse_read_path(&self.path).is_ok_and(|path| part.contains(path.as_ref()))
    }
}

fn check(query: &Query, tables: &[Table], part: PathRef) -> Result<()> {
    let (within, outside): (Vec<_>, Vec<_>) = tables.iter().partition(|table| table.is_within(part));
    let definitions = within.into_iter().map(Definition::of).collect::<Result<Vec<_>>>()?;
    let trial = Reader::of(schema::rehearse(&definitions)?).map_err(Error::invalid)?;
    // A table may have the name of something that SQLite has built in, such as `json_each`, and then takes its place.
    let stands_for_built_in = |word: &str| {
        outside.iter().any(|table| table.name.eq_ignore_ascii_case(word))
            && trial.prepare(&Query::new(&format!("SELECT * FROM {}", schema::quoted(word)))).is_ok()
    };
    let sql = query.sql.to_ascii_lowercase();
    // A name cannot be spelt with escapes, so it is among these words if the query uses it.
    let mut words = sql.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let reveals = |word: &&str| {
        REVEALING_WORDS.contains(word)
            || REVEALING_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
            || stands_for_built_in(word)
    };
    match words.find(reveals) {
        Some(word) => Err(Error::forbidden(format_args!(
            "with this token a query may not have the word `{word}`; if it is data, bind it as a parameter"
        ))),
        None => trial.prepare(query),
    }
}

/// Passes rows on only if the tables are still those that the query was checked against.
struct Checked<'a> {
    store: &'a Store,
    tables: &'a [Table],
    rows: &'a mut dyn Rows,
}

impl Checked<'_> {
    fn must_have_same_tables(&self) -> Result<()> {
        if self.store.tables()? == self.tables {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Busy, "the tables were changed while the query began; try again"))
    }
}

impl Rows for Checked<'_> {
    fn begin(&mut self, columns: &[String]) -> Result<()> {
        self.must_have_same_tables()?;
        self.rows.begin(columns)
    }

    fn row(&mut self, cells: &[Cell]) -> Result<()> {
        self.rows.row(cells)
    }
}

impl Store {
    /// As [`run_query`](Self::run_query), on only the tables whose rows lie at or beneath `part`.
    pub(crate) fn run_query_within(
        &self,
        part: PathRef,
        query: &Query,
        check_coverage: &mut dyn FnMut(Coverage) -> Result<()>,
        rows: &mut dyn Rows,
    ) -> Result<Coverage> {
        let tables = self.tables()?;
        check(query, &tables, part)?;
        let mut checked = Checked { store: self, tables: &tables, rows };
        // An error may quote a value, so it is held back on the same condition as the rows.
        self.run_query(query, check_coverage, &mut checked)
            .map_err(|error| checked.must_have_same_tables().err().unwrap_or(error))
    }
}
