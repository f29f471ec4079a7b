//! Calls on tables, and the one that runs SQL.

mod formats;

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) use self::formats::Format;
use super::list::unknown_field;
use super::{Call, Demand, Io, check_complete};
use crate::error::{Error, ErrorKind, Result};
use crate::json::RawMembers;
use crate::store::Store;
use crate::tables::{Coverage, Query, Table};

/// What is said of a table that has been added.
#[derive(Serialize, Deserialize)]
pub(crate) struct Added {
    /// Whether the machine did not have that very table before.
    pub changed: bool,
    pub warnings: Vec<String>,
}

pub(crate) fn add_table(store: &Store, table: &Table) -> Result<Added> {
    if !store.add_table(table)? {
        return Ok(Added { changed: false, warnings: Vec::new() });
    }
    let warnings = match store.unknown_fields_of(table) {
        Ok(fields) => fields.iter().map(|field| unknown_field(&table.path, field)).collect(),
        Err(error) => vec![format!("the table has no rows so far: {error}")],
    };
    Ok(Added { changed: true, warnings })
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AddTable(pub Table);

impl Call for AddTable {
    const NAME: &str = "add-table";
    type Reply = Added;

    fn run(self, store: &Store, _: &mut Io) -> Result<Added> {
        add_table(store, &self.0)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ListTables;

impl Call for ListTables {
    const NAME: &str = "list-tables";
    type Reply = Vec<Table>;

    fn run(self, store: &Store, _: &mut Io) -> Result<Vec<Table>> {
        store.tables()
    }

    fn catches_up(&self) -> bool {
        false
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RemoveTable(pub String);

impl Call for RemoveTable {
    const NAME: &str = "remove-table";
    type Reply = ();

    fn run(self, store: &Store, _: &mut Io) -> Result<()> {
        store.remove_table(&self.0)
    }
}

/// Brings the tables' file up to date, and replies with its path.
#[derive(Serialize, Deserialize)]
pub(crate) struct UpdateTables {
    pub require_complete: bool,
}

impl Call for UpdateTables {
    const NAME: &str = "update-tables";
    type Reply = OsString;

    fn run(self, store: &Store, io: &mut Io) -> Result<OsString> {
        check_complete(store.arrived(), self.require_complete, io.caller)?;
        store.tables_file().map(PathBuf::into_os_string)
    }
}

/// Says that the tables lack values, if they do.
pub(crate) fn lack_of_values(coverage: Coverage) -> Option<Error> {
    let rows = coverage.unread_rows;
    let message = format!(
        "a value is late or damaged in {rows} of the tables' rows, and is NULL there; SELECT * FROM leaflog_unread lists \
         them, and `agent get` says what is wrong with each"
    );
    (rows > 0).then(|| Error::new(ErrorKind::Pending, message))
}

/// A query whose parameters are the items of a JSON array, or the members of an object.
pub(crate) fn query_with(sql: &str, parameters: Option<&RawValue>) -> Result<Query> {
    let unfit = |error| Error::invalid(format_args!("`params` is neither an array nor an object: {error}"));
    let query = Query::new(sql);
    match parameters.map(RawValue::get) {
        None => Ok(query),
        Some(list) if list.starts_with('[') => serde_json::from_str::<Vec<&RawValue>>(list)
            .map_err(unfit)?
            .into_iter()
            .try_fold(query, Query::bind),
        Some(object) => {
            let RawMembers(members) = serde_json::from_str(object).map_err(unfit)?;
            members.into_iter().try_fold(query, |query, (name, value)| query.bind_named(&name, value))
        }
    }
}

/// Writes the result of a query.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sql {
    pub query: Query,
    pub format: Format,
    pub require_complete: bool,
}

impl Call for Sql {
    const NAME: &str = "sql";
    type Reply = ();

    fn run(self, store: &Store, io: &mut Io) -> Result<()> {
        let mut check = |coverage: Coverage| {
            check_complete(coverage.arrived, self.require_complete, io.caller)?;
            match lack_of_values(coverage) {
                Some(lack) if self.require_complete => return Err(lack),
                Some(lack) => io.caller.warn(&lack.to_string()),
                None => {}
            }
            Ok(())
        };
        self.format.write(io.output, |rows| store.run_query(&self.query, &mut check, rows).map(drop))
    }

    fn demand(&self) -> Demand {
        Demand::Query
    }
}
