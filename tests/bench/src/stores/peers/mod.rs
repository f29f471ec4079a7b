//! The peers. Those that do not merge are each an ordered map, with a row per field or per document.

mod lmdb;
mod redb;
pub mod replicas;
mod rows;
mod sqlite;

use std::path::Path;

use anyhow::{Context, Result, bail};

use self::rows::{Row, each_row};
use super::Store;
use crate::data::{Document, Question};

pub fn open(name: &str, dir: &Path) -> Result<Box<dyn Store>> {
    let (engine, layout) = match name.strip_suffix(", by document") {
        Some(engine) => (engine, Layout::Documents),
        None => (name, Layout::Fields),
    };
    Ok(match engine {
        "SQLite" => Box::new(Peer(sqlite::Sqlite::open(dir)?, layout)),
        "LMDB" => Box::new(Peer(lmdb::Lmdb::open(dir)?, layout)),
        "redb" => Box::new(Peer(redb::Redb::open(dir)?, layout)),
        _ => bail!("no store is called {name}"),
    })
}

/// An ordered map of text, within a transaction.
trait Table {
    /// Lends the value of a key, which must be there.
    fn get(&mut self, key: &str, with: &mut dyn FnMut(&str) -> Result<()>) -> Result<()>;
}

trait ReadTable: Table {
    /// Lends each row from `from` up to but not including `until`.
    fn range(&mut self, from: &str, until: &str, each: &mut dyn FnMut(&str, &str)) -> Result<()>;
}

trait WriteTable: Table {
    fn put(&mut self, key: &str, value: &str) -> Result<()>;
}

trait Engine: Sync {
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTable) -> Result<()>) -> Result<()>;
    fn write(&self, work: &mut dyn FnMut(&mut dyn WriteTable) -> Result<()>) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// The key is the package, a slash and the field.
    Fields,
    /// The key is the package, and the value its JSON.
    Documents,
}

struct Peer<E>(E, Layout);

fn document(table: &mut dyn Table, package: &str) -> Result<Document> {
    let mut document = Document::new();
    table.get(package, &mut |json| Ok(serde_json::from_str(json).map(|read| document = read)?))?;
    Ok(document)
}

impl<E: Engine> Store for Peer<E> {
    fn import(&self, rows: &Path) -> Result<()> {
        self.0.write(&mut |table| {
            each_row(rows, |package, row, line| match self.1 {
                Layout::Fields => row
                    .iter()
                    .try_for_each(|(field, value)| table.put(&[package, "/", &field.0].concat(), &value.0)),
                Layout::Documents => table.put(package, line),
            })
        })
    }

    fn fields(&self, asked: &[Question], each: &mut dyn FnMut(String)) -> Result<()> {
        self.0.read(&mut |table| {
            asked.iter().try_for_each(|&(package, field)| match self.1 {
                Layout::Fields => table.get(&[package, "/", field].concat(), &mut |value| {
                    each(value.into());
                    Ok(())
                }),
                Layout::Documents => table.get(package, &mut |json| {
                    let row: Row = serde_json::from_str(json)?;
                    row.into_iter()
                        .find(|(name, _)| name.0 == field)
                        .map(|(_, value)| each(value.0.into()))
                        .context("no field")
                }),
            })
        })
    }

    fn documents(&self, asked: &[Question], each: &mut dyn FnMut(Document)) -> Result<()> {
        self.0.read(&mut |table| {
            for &(package, _) in asked {
                if self.1 == Layout::Documents {
                    each(document(table, package)?);
                    continue;
                }
                let (from, until, mut found) =
                    ([package, "/"].concat(), [package, "0"].concat(), Document::new());
                table.range(&from, &until, &mut |key, value| {
                    _ = found.insert(key[from.len()..].into(), value.into())
                })?;
                each(found);
            }
            Ok(())
        })
    }

    fn commit(&self, (package, field): Question, value: &str) -> Result<()> {
        self.0.write(&mut |table| {
            if self.1 == Layout::Fields {
                return table.put(&[package, "/", field].concat(), value);
            }
            let mut changed = document(table, package)?;
            changed.insert(field.into(), value.into());
            table.put(package, &serde_json::to_string(&changed)?)
        })
    }
}
