//! A connection that can only read the tables' file, and runs users' queries on it.

use std::path::Path;
use std::time::Instant;

use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, ErrorCode, OpenFlags, Statement};
use smallvec::SmallVec;

use super::definition::ColumnType;
use super::fault::{Fault, cause, is_damage, is_of_the_system};
use super::query::Query;
use super::values::Cell;
use crate::errand;
use crate::error::{Error, ErrorKind, Result};

/// The longest string that a query may read or make.
const MAX_STRING_BYTES: i32 = 256 << 20;
/// SQLite takes about so many steps between two looks at the time limit.
const STEPS_BETWEEN_LOOKS: i32 = 100;
/// The pragmas that only describe. FTS5 asks for `data_version` by itself.
const HARMLESS_PRAGMAS: [&str; 7] =
    ["data_version", "index_info", "index_list", "index_xinfo", "table_info", "table_list", "table_xinfo"];
/// One loads code, and the other takes an address in memory.
const FORBIDDEN_FUNCTIONS: [&str; 2] = ["load_extension", "fts3_tokenizer"];

/// Takes the result of a query.
pub(crate) trait Rows {
    /// Is called once, before any row.
    fn begin(&mut self, columns: &[String]) -> Result<()>;
    fn row(&mut self, cells: &[Cell]) -> Result<()>;
}

pub(super) struct Reader(Connection);

/// Statements that write are refused by [`Statement::readonly`]. This refuses those that SQLite does not count as writing, but
/// that reach another file or leave something behind in the connection.
fn authorize(context: AuthContext) -> Authorization {
    let is_among = |name: &str, names: &[&str]| names.iter().any(|listed| listed.eq_ignore_ascii_case(name));
    let is_allowed = match context.action {
        AuthAction::Pragma { pragma_name, .. } => is_among(pragma_name, &HARMLESS_PRAGMAS),
        AuthAction::Function { function_name } => !is_among(function_name, &FORBIDDEN_FUNCTIONS),
        AuthAction::Attach { .. }
        | AuthAction::Detach { .. }
        | AuthAction::Transaction { .. }
        | AuthAction::Savepoint { .. }
        | AuthAction::Unknown { .. } => false,
        _ => true,
    };
    if is_allowed { Authorization::Allow } else { Authorization::Deny }
}

fn only_reads() -> Error {
    Error::refused("a query can only read the tables, with SELECT; to change a row, write to its path")
}

impl Reader {
    pub fn open(file: &Path) -> rusqlite::Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(file, flags)?;
        // The first read opens the write-ahead log by its name. Later, that name may be the log of another file.
        connection.pragma_query_value(None, "schema_version", |_| Ok(()))?;
        Self::of(connection)
    }

    /// Keeps queries on this connection from doing more than read.
    pub fn of(mut connection: Connection) -> rusqlite::Result<Self> {
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        // Otherwise a misspelt column in double quotes would be taken for a string.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_STRING_BYTES)?;
        connection.authorizer(Some(authorize))?;
        Ok(Self(connection))
    }

    /// Fails as running the query would, if it names something that this connection does not have.
    pub fn prepare(&self, query: &Query) -> Result<()> {
        self.0.prepare(&query.sql).map(drop).map_err(|error| explain(&error, query))
    }

    /// Runs a query. The only errors of SQLite's that it passes on are those of the file and of the computer.
    pub fn run(&mut self, query: &Query, to: &mut dyn Rows) -> Result<(), Fault> {
        match self.try_to_run(query, to) {
            Err(Fault::Sqlite(error)) if !is_damage(&error) && !is_of_the_system(&error) => {
                errand::check()?;
                Err(explain(&error, query).into())
            }
            outcome => outcome,
        }
    }

    fn try_to_run(&mut self, query: &Query, to: &mut dyn Rows) -> Result<(), Fault> {
        let deadline = Instant::now().checked_add(query.time_limit);
        let must_stop =
            move || deadline.is_some_and(|deadline| Instant::now() >= deadline) || errand::check().is_err();
        self.0.progress_handler(STEPS_BETWEEN_LOOKS, Some(must_stop))?;
        // SQLite would stop reading at such a character.
        if query.sql.contains('\0') {
            return Err(Error::invalid("the query has a NUL character; bind such text as a parameter").into());
        }
        let mut statement = self.0.prepare_cached(&query.sql)?;
        if !statement.readonly() || statement.column_count() == 0 {
            return Err(only_reads().into());
        }
        query.bind_to(&mut statement)?;

        // The columns are certain only after the first step, since a table may have been defined anew until then.
        let mut types = None;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let types = match &types {
                Some(types) => types,
                None => types.insert(begin(row.as_ref(), to)?),
            };
            let mut cells = SmallVec::<[Cell; 8]>::new();
            for (at, &kind) in types.iter().enumerate() {
                cells.push(Cell::of(row.get_ref(at)?, kind));
            }
            to.row(&cells)?;
        }
        drop(rows);
        if types.is_none() {
            begin(&statement, to)?;
        }
        Ok(())
    }
}

/// Passes on the names of the columns, and returns their types.
fn begin(statement: &Statement, to: &mut dyn Rows) -> Result<Vec<ColumnType>> {
    let describe =
        |column: rusqlite::Column| (column.name().to_owned(), ColumnType::of_declaration(column.decl_type()));
    let (names, types): (Vec<_>, _) = statement.columns().map(describe).unzip();
    to.begin(&names).map(|()| types)
}

/// The error for what SQLite has found wrong with a query.
fn explain(error: &rusqlite::Error, query: &Query) -> Error {
    let cause = cause(error);
    match (error, error.sqlite_error_code()) {
        (rusqlite::Error::MultipleStatement, _) => {
            Error::invalid("a query is one statement, and this has several")
        }
        (rusqlite::Error::Empty, _) => Error::invalid("the query is empty"),
        (_, Some(ErrorCode::AuthorizationForStatementDenied)) => only_reads(),
        (_, Some(ErrorCode::OperationInterrupted)) => Error::refused(format_args!(
            "the query was stopped at its time limit of {:?}; add an index, or give it a longer timeout",
            query.time_limit
        )),
        (_, Some(ErrorCode::TooBig)) => {
            Error::new(ErrorKind::TooLarge, "a string in a query may have 256 MiB")
        }
        _ if cause.starts_with("not authorized") => only_reads(),
        _ if cause.starts_with("no such table") => Error::invalid(format_args!(
            "{cause}; each machine adds its own tables, and `agent table list` shows them"
        )),
        _ => Error::invalid(format_args!("SQLite refuses the query: {cause}")),
    }
}
