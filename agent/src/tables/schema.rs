//! The SQL that creates, fills and drops a table. Users' names come into SQL only here, and only through [`quoted`].

use itertools::Itertools;
use rusqlite::Connection;

use super::definition::{ColumnType, Definition};
use crate::error::{Error, Result};

/// Leaflog's own notes: the definition by which each table was built, the rows that lack a value, and how far all have followed
/// the log of changes.
pub(super) const NOTES: &str = "
    CREATE TABLE leaflog_tables(name TEXT PRIMARY KEY, definition TEXT NOT NULL);
    CREATE TABLE leaflog_unread(name TEXT, key TEXT, PRIMARY KEY(name, key)) WITHOUT ROWID;
    CREATE TABLE leaflog_cursor(cursor TEXT NOT NULL);
    INSERT INTO leaflog_cursor VALUES('');";

/// A name as an identifier of SQL.
pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn search_table(table: &str) -> String {
    quoted(&format!("{table}_search"))
}

/// Drops a table with all that belongs to it.
pub(super) fn drop_table(name: &str, has_search: bool) -> String {
    let search = if has_search { format!("DROP TABLE {};", search_table(name)) } else { String::new() };
    format!("{search} DROP TABLE {};", quoted(name))
}

impl Definition {
    pub fn create_table(&self) -> String {
        let columns = self
            .columns
            .iter()
            .map(|column| format!(", {} {}", quoted(&column.name), column.kind.declaration()));
        format!(
            "CREATE TABLE {}(key TEXT NOT NULL UNIQUE, path TEXT NOT NULL, doc {}{});",
            quoted(self.name()),
            ColumnType::Json.declaration(),
            columns.format("")
        )
    }

    /// Creates the indexes and the search. That is quicker once the table has its rows.
    pub fn create_indexes(&self) -> String {
        let index = |(number, columns): (usize, &Vec<String>)| {
            let name = quoted(&format!("leaflog_index_{number}_{}", self.name()));
            let columns = columns.iter().map(|column| quoted(column)).join(", ");
            format!("CREATE INDEX {name} ON {}({columns});", quoted(self.name()))
        };
        let search = (!self.table.search.is_empty()).then(|| self.create_search());
        self.table.indexes.iter().enumerate().map(index).chain(search).collect()
    }

    /// The search keeps no text of its own, so triggers tell it each old and new value.
    fn create_search(&self) -> String {
        let (table, search) = (quoted(self.name()), search_table(self.name()));
        let is_searched =
            |name: &str| self.table.search.iter().any(|searched| searched.eq_ignore_ascii_case(name));
        let names = Vec::from_iter(self.column_names().filter(|&name| name == "key" || is_searched(name)));
        let declare =
            |name: &&str| format!("{}{}", quoted(name), if is_searched(name) { "" } else { " UNINDEXED" });
        let declared = names.iter().map(declare).join(", ");
        let names = Vec::from_iter(names.into_iter().map(quoted));
        let of = |row: &str| names.iter().map(|name| format!("{row}.{name}")).join(", ");
        let (columns, old, new) = (names.join(", "), of("old"), of("new"));
        let add = format!("INSERT INTO {search}(rowid, {columns}) VALUES(new.rowid, {new});");
        let remove =
            format!("INSERT INTO {search}({search}, rowid, {columns}) VALUES('delete', old.rowid, {old});");
        // To `IS NOT`, the numbers 1 and 1.0 are equal, though their words differ.
        let differs = |name| format!("CAST(old.{name} AS TEXT) IS NOT CAST(new.{name} AS TEXT)");
        let has_changed = names.iter().map(differs).join(" OR ");
        let [on_insert, on_delete, on_update] =
            ["insert", "delete", "update"].map(|event| quoted(&format!("leaflog_{event}_{}", self.name())));
        format!(
            "CREATE VIRTUAL TABLE {search} USING fts5({declared}, content={table});
             INSERT INTO {search}({search}) VALUES('rebuild');
             CREATE TRIGGER {on_insert} AFTER INSERT ON {table} BEGIN {add} END;
             CREATE TRIGGER {on_delete} AFTER DELETE ON {table} BEGIN {remove} END;
             CREATE TRIGGER {on_update} AFTER UPDATE ON {table} WHEN {has_changed} BEGIN {remove} {add} END;"
        )
    }

    /// Writes one row, whether or not its key has one. It takes a parameter for each column.
    ///
    /// Without the alias, a table that is called `excluded` would be set to its own old values.
    pub fn write_row(&self) -> String {
        let parameters = self.column_names().map(|_| "?").join(", ");
        let changed = self
            .column_names()
            .skip(2)
            .map(quoted)
            .map(|name| format!("{name} = excluded.{name}"))
            .join(", ");
        format!(
            "INSERT INTO {} AS target VALUES({parameters}) ON CONFLICT(key) DO UPDATE SET {changed}",
            quoted(self.name())
        )
    }

    pub fn delete_row(&self) -> String {
        format!("DELETE FROM {} WHERE key = ?", quoted(self.name()))
    }
}

/// Makes these tables in memory, without rows. It fails unless SQLite takes them all together, since SQLite knows best which names
/// clash and which are reserved.
pub(super) fn rehearse(definitions: &[Definition]) -> Result<Connection> {
    let create_all = || {
        let trial = Connection::open_in_memory()?;
        definitions.iter().try_for_each(|definition| {
            trial.execute_batch(&(definition.create_table() + &definition.create_indexes()))?;
            trial.prepare(&definition.write_row()).map(drop)
        })?;
        Ok(trial)
    };
    create_all().map_err(|error| {
        Error::invalid(format_args!("SQLite refuses the table: {}", super::fault::cause(&error)))
    })
}
