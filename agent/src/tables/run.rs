//! Runs a query on tables that are current, and starts it over if their file turns out to be damaged.

use std::io;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::fault::{Fault, is_damage};
use super::values::RowReader;
use super::{Cell, Coverage, Queried, Query, Rows, State, must_be_distinct};
use crate::error::{Error, ErrorKind, Result};
use crate::store::Store;

/// Takes the rows of [`Store::sql`].
struct Typed<'e, T> {
    columns: Vec<String>,
    has_distinct_columns: bool,
    each: &'e mut dyn FnMut(T) -> io::Result<()>,
}

impl<T: DeserializeOwned> Rows for Typed<'_, T> {
    fn begin(&mut self, columns: &[String]) -> Result<()> {
        self.columns = columns.to_vec();
        self.has_distinct_columns = must_be_distinct(columns).is_ok();
        Ok(())
    }

    fn row(&mut self, cells: &[Cell]) -> Result<()> {
        let row =
            RowReader { columns: &self.columns, has_distinct_columns: self.has_distinct_columns, cells };
        let row = T::deserialize(row)
            .map_err(|error| Error::invalid(format_args!("a row is not of the type asked for: {error}")))?;
        (self.each)(row).map_err(Error::output)
    }
}

/// Notes whether a query has begun to give its result, after which it cannot start over.
struct Noting<'r> {
    rows: &'r mut dyn Rows,
    has_begun: bool,
}

impl Rows for Noting<'_> {
    fn begin(&mut self, columns: &[String]) -> Result<()> {
        self.has_begun = true;
        self.rows.begin(columns)
    }

    fn row(&mut self, cells: &[Cell]) -> Result<()> {
        self.rows.row(cells)
    }
}

impl Store {
    /// Runs a query on the tables, and calls `each` with its rows as they come, until that fails. The query sees every write
    /// that was acknowledged here before it began, and only whole batches.
    ///
    /// A `T` is a struct or a map, which goes by the names of the columns, or a tuple, which goes by their order. `doc` and
    /// columns of the type `json` are read as the JSON that they hold.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) for bad SQL, wrong parameters or a row that is no `T`.
    /// [`Refused`](ErrorKind::Refused) for a statement that does more than read, and at the time limit.
    pub fn sql<T: DeserializeOwned>(
        &self,
        query: &Query,
        each: &mut dyn FnMut(T) -> io::Result<()>,
    ) -> Result<Queried> {
        let mut rows = Typed { columns: Vec::new(), has_distinct_columns: true, each };
        let coverage = self.run_query(query, &mut |_| Ok(()), &mut rows)?;
        Ok(Queried { columns: rows.columns, complete: coverage.is_complete() })
    }

    /// Does the work of [`sql`](Self::sql). `check` may refuse the query before it runs.
    pub(crate) fn run_query(
        &self,
        query: &Query,
        check: &mut dyn FnMut(Coverage) -> Result<()>,
        rows: &mut dyn Rows,
    ) -> Result<Coverage> {
        let mut rows = Noting { rows, has_begun: false };
        match self.run_query_once(query, check, &mut rows) {
            Err(error) if error.kind() == ErrorKind::Cache && !rows.has_begun => {
                self.run_query_once(query, check, &mut rows)
            }
            outcome => outcome,
        }
    }

    fn run_query_once(
        &self,
        query: &Query,
        check: &mut dyn FnMut(Coverage) -> Result<()>,
        rows: &mut dyn Rows,
    ) -> Result<Coverage> {
        let tables = self.feature_state::<Mutex<State>>();
        let at_once = self.with_published(|now| {
            let borrowed = tables.lock().database.borrow_if_current(now)?;
            Ok(borrowed.map(|borrowed| (Coverage { arrived: now.arrived(), unread_rows: 0 }, borrowed)))
        })?;
        let (coverage, mut borrowed) = match at_once {
            Some(ready) => ready,
            None => self.follow_tables(true, |state, coverage| {
                Ok((coverage, state.database.borrow_reader(&self.shared())?))
            })?,
        };
        let outcome = check(coverage).map_err(Fault::from).and_then(|()| borrowed.reader.run(query, rows));
        if matches!(&outcome, Err(Fault::Sqlite(error)) if is_damage(error)) {
            tables.lock().database.discard_file_of(borrowed, &self.shared())?;
        } else if let Some(mut state) = tables.try_lock() {
            // A query that has its answer does not wait for a table that another thread is building.
            state.database.take_back(borrowed);
        }
        outcome.map(|()| coverage).map_err(Fault::into_error)
    }
}
