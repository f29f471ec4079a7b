//! A query with its parameters, and what is known of its answer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rusqlite::Statement;
use serde::{Deserialize, Serialize};

use super::definition::ColumnType;
use super::fault::Fault;
use super::values::stored;
use crate::error::{Error, Result};
use crate::json::Doc;

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(30);

/// One statement of SQLite's SQL that only reads, for [`Store::sql`](crate::Store::sql).
///
/// A parameter is any JSON value. `true` and `false` are bound as 1 and 0, and an array or an object as its JSON text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub(super) sql: String,
    /// Each parameter is JSON text.
    positional: Vec<String>,
    named: BTreeMap<String, String>,
    pub(super) time_limit: Duration,
}

/// What [`Store::sql`](crate::Store::sql) says of the rows that it has given.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Queried {
    /// The names of the columns.
    pub columns: Vec<String>,
    /// Whether the store [was complete](crate::Snapshot::is_complete), and the tables lacked no value.
    pub complete: bool,
}

fn json_of<T: Serialize + ?Sized>(value: &T) -> Result<String> {
    // An object gets the spelling that it has in a table, so that the two can be compared.
    Ok(Doc::of(value)?.to_json().into_owned())
}

impl Query {
    /// A query with no parameters so far, and a time limit of 30 seconds.
    pub fn new(sql: &str) -> Self {
        Self {
            sql: sql.into(),
            positional: Vec::new(),
            named: BTreeMap::new(),
            time_limit: DEFAULT_TIME_LIMIT,
        }
    }

    /// Gives the next `?` its value. The first call is also for `?1`, and so on.
    pub fn bind<T: Serialize + ?Sized>(mut self, value: &T) -> Result<Self> {
        self.positional.push(json_of(value)?);
        Ok(self)
    }

    /// Gives `:name` its value. The colon may be left out.
    pub fn bind_named<T: Serialize + ?Sized>(mut self, name: &str, value: &T) -> Result<Self> {
        let name = name.strip_prefix(':').unwrap_or(name);
        if self.named.insert(name.into(), json_of(value)?).is_some() {
            return Err(Error::invalid(format_args!("the parameter {name} is given twice")));
        }
        Ok(self)
    }

    /// How long the query may take, from when the tables are current until its last row has been taken.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Binds every parameter. One that is missing would be NULL to SQLite, and would quietly match nothing.
    pub(super) fn bind_to(&self, statement: &mut Statement) -> Result<(), Fault> {
        let mut placeholders = 0;
        let mut unused = BTreeSet::from_iter(self.named.keys().map(String::as_str));
        for number in 1..=statement.parameter_count() {
            let json = match statement.parameter_name(number).filter(|name| !name.starts_with('?')) {
                Some(name) => {
                    unused.remove(&name[1..]);
                    let missing =
                        || Error::invalid(format_args!("the query's parameter {name} has no value"));
                    Some(self.named.get(&name[1..]).ok_or_else(missing)?)
                }
                None => {
                    placeholders += 1;
                    self.positional.get(placeholders - 1)
                }
            };
            statement.raw_bind_parameter(number, json.map(|json| stored(json, ColumnType::Any)))?;
        }
        if let Some(name) = unused.first() {
            return Err(Error::invalid(format_args!("the query has no parameter :{name}")).into());
        }
        if placeholders != self.positional.len() {
            let given = self.positional.len();
            let message = format!(
                "the query's question marks need {placeholders} values, and it has been given {given}"
            );
            return Err(Error::invalid(message).into());
        }
        Ok(())
    }
}
