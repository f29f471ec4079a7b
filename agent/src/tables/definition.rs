//! What a table is made of, and the file of the state that keeps this machine's tables.

use std::path::PathBuf;

use itertools::Itertools;
use leaflog_format::NodePath;
use serde::{Deserialize, Serialize};

use crate::batch::parse_read_path;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::host::if_present;
use crate::json::quote;
use crate::settings::Setup;
use crate::tree::Field;

const FILE: &str = "tables.json";
const MAX_FILE_BYTES: u64 = 16 << 20;
/// The columns that every table has.
const OWN_COLUMNS: [&str; 3] = ["key", "path", "doc"];
/// The start of the names of the tables in which Leaflog keeps its own notes.
const OWN_PREFIX: &str = "leaflog_";

/// A table that has a row for each child of a path. Its columns are `key`, `path` and `doc`, and then those that it names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Table {
    /// Its name in SQL.
    pub name: String,
    /// The path whose children are its rows.
    pub path: String,
    /// See [`column`](Self::column).
    #[serde(default)]
    pub columns: Vec<String>,
    /// The names of the columns of each index.
    #[serde(default)]
    pub indexes: Vec<Vec<String>>,
    /// The names of the columns that can be searched.
    #[serde(default)]
    pub search: Vec<String>,
}

impl Table {
    /// A table with only the three columns that every table has.
    pub fn new(name: &str, path: &str) -> Self {
        Self {
            name: name.into(),
            path: path.into(),
            columns: Vec::new(),
            indexes: Vec::new(),
            search: Vec::new(),
        }
    }

    /// Adds a column, given as `[NAME=]FIELD[:TYPE]`. A field is a key of the child, or a pointer into it. The types are
    /// `any`, which is the default, `text`, `integer`, `real`, `boolean` and `json`.
    pub fn column(mut self, column: &str) -> Self {
        self.columns.push(column.into());
        self
    }

    /// Adds an index on these columns.
    pub fn index(mut self, columns: &[&str]) -> Self {
        self.indexes.push(columns.iter().map(|&name| name.into()).collect());
        self
    }

    /// Puts a column into the FTS5 table whose name is this table's with `_search` after it.
    pub fn search(mut self, column: &str) -> Self {
        self.search.push(column.into());
        self
    }
}

/// How a column stores its field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ColumnType {
    Any,
    Text,
    Integer,
    Real,
    Boolean,
    Json,
}

/// Each type as users write it, and as SQLite is told it.
const TYPES: [(ColumnType, &str, &str); 6] = [
    (ColumnType::Any, "any", ""),
    (ColumnType::Text, "text", "TEXT"),
    (ColumnType::Integer, "integer", "INTEGER"),
    (ColumnType::Real, "real", "REAL"),
    (ColumnType::Boolean, "boolean", "BOOLEAN"),
    // SQLite keeps text as it is only in a column that has `TEXT` in its type.
    (ColumnType::Json, "json", "JSON_TEXT"),
];

impl ColumnType {
    pub fn declaration(self) -> &'static str {
        TYPES.iter().find(|(kind, ..)| *kind == self).map_or("", |(.., declaration)| declaration)
    }

    /// The type of a column of a result. One that is computed has no declaration.
    pub fn of_declaration(declared: Option<&str>) -> Self {
        TYPES
            .iter()
            .find(|(.., declaration)| Some(*declaration) == declared)
            .map_or(Self::Any, |(kind, ..)| *kind)
    }
}

pub(super) struct Column {
    pub name: String,
    /// The field as the user has written it.
    pub spelling: String,
    pub field: Field,
    pub kind: ColumnType,
}

impl Column {
    fn parse(text: &str) -> Result<Self> {
        let (name, rest) = text.split_once('=').map_or((None, text), |(name, rest)| (Some(name), rest));
        let (spelling, kind) = rest.rsplit_once(':').unwrap_or((rest, "any"));
        let Some(&(kind, ..)) = TYPES.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(kind)) else {
            return Err(Error::invalid(format_args!(
                "{} is no type of a column; the types are {}; if it is part of the field's name, write {text}:any",
                quote(kind),
                TYPES.iter().map(|(_, name, _)| name).join(", ")
            )));
        };
        let field = Field::parse(spelling)?;
        let name = name.map_or_else(|| field.keys().join("_"), String::from);
        check_name("column", &name)?;
        if OWN_COLUMNS.iter().chain(&["rowid"]).any(|own| own.eq_ignore_ascii_case(&name)) {
            return Err(Error::invalid(format_args!(
                "every table has a column {name} already; give this one another name, as in my_{name}={rest}"
            )));
        }
        Ok(Self { name, spelling: spelling.into(), field, kind })
    }
}

fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.contains(char::is_control) {
        let name = quote(name);
        return Err(Error::invalid(format_args!(
            "{name} cannot name a {what}: it is empty or has a control character"
        )));
    }
    Ok(())
}

/// A table whose definition has been checked.
pub(super) struct Definition {
    pub table: Table,
    pub path: NodePath,
    pub columns: Vec<Column>,
}

impl Definition {
    pub fn of(table: &Table) -> Result<Self> {
        check_name("table", &table.name)?;
        if table.name.to_ascii_lowercase().starts_with(OWN_PREFIX) {
            return Err(Error::invalid(format_args!("the name of a table cannot start with {OWN_PREFIX}")));
        }
        let columns = table.columns.iter().map(|text| Column::parse(text)).collect::<Result<_>>()?;
        let definition = Self { table: table.clone(), path: parse_read_path(&table.path)?, columns };
        let is_unknown =
            |name: &&String| !definition.column_names().any(|known| known.eq_ignore_ascii_case(name));
        if let Some(name) = table.indexes.iter().flatten().chain(&table.search).find(is_unknown) {
            return Err(Error::invalid(format_args!(
                "{} cannot be indexed or searched, since it is no column; the columns are {}",
                quote(name),
                definition.column_names().join(", ")
            )));
        }
        if table.indexes.iter().any(Vec::is_empty) {
            return Err(Error::invalid("an index needs at least one column"));
        }
        Ok(definition)
    }

    pub fn name(&self) -> &str {
        &self.table.name
    }

    /// All columns, in their order.
    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        OWN_COLUMNS.into_iter().chain(self.columns.iter().map(|column| column.name.as_str()))
    }
}

fn file(setup: &Setup) -> PathBuf {
    setup.state.join(FILE)
}

/// The tables of this machine, by name.
pub(super) fn load(setup: &Setup) -> Result<Vec<Definition>> {
    let file = file(setup);
    let Some(bytes) = if_present(setup.host.fs.read(&file, MAX_FILE_BYTES)).at("read", &file)? else {
        return Ok(Vec::new());
    };
    let damaged = |why: String| {
        let advice = "delete that file, which holds no data, and add the tables again";
        Error::new(
            ErrorKind::Damaged,
            format_args!("{} is not a list of tables: {why}; {advice}", file.display()),
        )
    };
    let tables: Vec<Table> = serde_json::from_slice(&bytes).map_err(|error| damaged(error.to_string()))?;
    tables.iter().map(|table| Definition::of(table).map_err(|error| damaged(error.to_string()))).collect()
}

pub(super) fn save(setup: &Setup, definitions: &[Definition]) -> Result<()> {
    let tables = Vec::from_iter(definitions.iter().map(|definition| &definition.table));
    let bytes = serde_json::to_vec_pretty(&tables).expect("plain data is always JSON");
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Error::new(
            ErrorKind::TooLarge,
            "the definitions of all tables may have 16 MiB together",
        ));
    }
    setup.host.fs.replace(&file(setup), &bytes).at("write", &file(setup))
}
