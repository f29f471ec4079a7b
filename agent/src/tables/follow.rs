//! Brings the tables to one state of the tree, in one transaction.
//!
//! The log of changes for watchers says which children may differ, and each of those is read again from that state. If the log
//! does not reach back far enough, or is another cache's, the table is built anew.

use std::collections::{BTreeMap, BTreeSet};

use rusqlite::types::Value;
use rusqlite::{Connection, Statement, TransactionBehavior, params_from_iter};

use super::definition::{Definition, Table};
use super::fault::Fault;
use super::schema::{drop_table, quoted};
use super::values::stored;
use crate::cached::changes::{Cursor, NextStep};
use crate::errand;
use crate::error::Result;
use crate::store::Published;
use crate::tree::{KeyRange, Shown, ShownChild, View};

/// With more changed rows than this, building a table anew is quicker if they are more than half of all.
const FEW_ROWS: usize = 1000;

/// The keys of the rows that may have changed; `None` for all.
type ChangedKeys = Option<BTreeSet<String>>;

/// Returns how many rows then lack a value that cannot be read. Those from before are tried again if `retries` is set.
pub(super) fn follow(
    connection: &mut Connection,
    definitions: &[Definition],
    now: &Published,
    retries: bool,
) -> Result<u64, Fault> {
    let sqlite = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let built = drop_outdated(&sqlite, definitions)?;
    let since: String = sqlite.query_one("SELECT cursor FROM leaflog_cursor", [], |row| row.get(0))?;
    let view = now.view();
    for (definition, changed) in definitions.iter().zip(changes(now, Cursor::parse(&since), definitions)?) {
        let table = Follower { sqlite: &sqlite, view: &view, definition };
        let is_built = built.contains(definition.name());
        match changed.filter(|_| is_built) {
            Some(mut keys) if keys.len() <= FEW_ROWS || keys.len() <= table.estimate_rows()? / 2 => {
                if retries {
                    keys.extend(table.unread_keys()?);
                }
                table.update(&keys)?;
            }
            _ if is_built => forget(&sqlite, &definition.table).and_then(|()| table.build())?,
            _ => table.build()?,
        }
    }
    let cursor = now.cached.cursor()?.to_string();
    sqlite.prepare_cached("UPDATE leaflog_cursor SET cursor = ?1 WHERE cursor != ?1")?.execute([cursor])?;
    let unread: i64 = sqlite.query_one("SELECT count(*) FROM leaflog_unread", [], |row| row.get(0))?;
    sqlite.commit()?;
    Ok(unread as u64)
}

/// Drops the tables that have been removed or defined anew, and returns the names of the others.
fn drop_outdated(sqlite: &Connection, definitions: &[Definition]) -> Result<BTreeSet<String>, Fault> {
    let mut listing = sqlite.prepare_cached("SELECT name, definition FROM leaflog_tables")?;
    let parse = |text: String| {
        serde_json::from_str(&text).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
    };
    let rows = listing.query_map([], |row| Ok((row.get(0)?, parse(row.get(1)?)?)))?;
    let mut kept = BTreeSet::new();
    for (name, table) in rows.collect::<Result<BTreeMap<String, Table>, _>>()? {
        if definitions.iter().any(|definition| definition.table == table) {
            kept.insert(name);
        } else {
            forget(sqlite, &table)?;
        }
    }
    Ok(kept)
}

fn forget(sqlite: &Connection, table: &Table) -> Result<(), Fault> {
    sqlite.execute_batch(&drop_table(&table.name, !table.search.is_empty()))?;
    sqlite.execute("DELETE FROM leaflog_tables WHERE name = ?", [&table.name])?;
    sqlite.execute("DELETE FROM leaflog_unread WHERE name = ?", [&table.name])?;
    Ok(())
}

/// What may have changed in each table after the cursor `since`.
fn changes(now: &Published, since: Option<Cursor>, definitions: &[Definition]) -> Result<Vec<ChangedKeys>> {
    let everything = vec![None; definitions.len()];
    let Some(mut cursor) = since else { return Ok(everything) };
    let mut changes = vec![Some(BTreeSet::new()); definitions.len()];
    loop {
        let step = match now.cached.step_after(cursor)? {
            NextStep::Nothing => return Ok(changes),
            NextStep::Unknown => return Ok(everything),
            NextStep::Step(step) => step,
        };
        for (definition, changed) in definitions.iter().zip(&mut changes) {
            let top = definition.path.as_ref();
            for (path, _) in step.effects.iter().filter(|(path, _)| path.overlaps(top)) {
                match (path.keys().nth(top.depth()), changed.as_mut()) {
                    (Some(key), Some(keys)) => _ = keys.insert(key.to_owned()),
                    _ => *changed = None,
                }
            }
        }
        cursor = step.cursor;
    }
}

/// The work on one table.
struct Follower<'f, 'a> {
    sqlite: &'f Connection,
    view: &'f View<'a>,
    definition: &'f Definition,
}

impl<'a> Follower<'_, 'a> {
    /// Counting would read the whole table. This is too high by some of the rows that have been deleted.
    fn estimate_rows(&self) -> Result<usize, Fault> {
        let query = format!("SELECT coalesce(max(rowid), 0) FROM {}", quoted(self.definition.name()));
        Ok(self.sqlite.query_one(&query, [], |row| row.get::<_, i64>(0))? as usize)
    }

    fn unread_keys(&self) -> Result<Vec<String>, Fault> {
        let mut listing = self.sqlite.prepare_cached("SELECT key FROM leaflog_unread WHERE name = ?")?;
        Ok(listing.query_map([self.definition.name()], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn build(&self) -> Result<(), Fault> {
        let Self { sqlite, view, definition } = self;
        sqlite.execute_batch(&definition.create_table())?;
        let mut write_row = sqlite.prepare(&definition.write_row())?;
        if let (spot, Shown::Object) = view.read(definition.path.as_ref())? {
            for child in view.children(definition.path.as_ref(), &spot, KeyRange::ALL)? {
                self.write(&mut write_row, &child?)?;
            }
        }
        sqlite.execute_batch(&definition.create_indexes())?;
        let text = serde_json::to_string(&definition.table).expect("plain data is always JSON");
        sqlite.execute("INSERT INTO leaflog_tables VALUES(?, ?)", [definition.name(), &text])?;
        Ok(())
    }

    fn update(&self, keys: &BTreeSet<String>) -> Result<(), Fault> {
        let Self { sqlite, view, definition } = self;
        let mut write_row = sqlite.prepare_cached(&definition.write_row())?;
        let mut delete_row = sqlite.prepare_cached(&definition.delete_row())?;
        let mut clear_note =
            sqlite.prepare_cached("DELETE FROM leaflog_unread WHERE name = ? AND key = ?")?;
        for key in keys {
            clear_note.execute([definition.name(), key])?;
            match view.child(definition.path.as_ref(), key)? {
                Some(child) => self.write(&mut write_row, &child)?,
                None => _ = delete_row.execute([key])?,
            }
        }
        Ok(())
    }

    /// Writes the row of a child. A value that is late or damaged must not keep all other rows back, so it is left out and noted.
    fn write(&self, write_row: &mut Statement, child: &ShownChild<'a>) -> Result<(), Fault> {
        errand::check()?;
        let Self { sqlite, view, definition } = self;
        let (top, path) = (definition.path.as_ref(), definition.path.child(&child.key));
        let mut is_whole = true;
        let mut unless_unread = |value: Result<Value>| match value {
            Err(error) if error.is_about_a_file() => {
                is_whole = false;
                Ok(Value::Null)
            }
            value => value,
        };
        let doc = view.text(path.as_ref(), &child.spot, &child.shown);
        let doc = doc.map(|text| Value::Text(String::from_utf8(text).expect("each value has been checked")));
        let mut row =
            vec![Value::Text(child.key.to_string()), Value::Text(path.to_string()), unless_unread(doc)?];
        for column in &definition.columns {
            let found = view.field(top, child, &column.field);
            row.push(unless_unread(
                found.map(|doc| doc.map_or(Value::Null, |doc| stored(&doc.to_json(), column.kind))),
            )?);
        }
        write_row.execute(params_from_iter(row))?;
        if !is_whole {
            sqlite
                .prepare_cached("INSERT INTO leaflog_unread VALUES(?, ?)")?
                .execute([definition.name(), &child.key])?;
        }
        Ok(())
    }
}
