//! redb, with its defaults: each commit is synced.

use std::path::Path;

use anyhow::{Context, Result};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::{Engine, ReadTable, Table, WriteTable};

/// Keys as bytes, which redb compares without checking them for UTF-8.
const ROWS: TableDefinition<&[u8], &str> = TableDefinition::new("rows");

pub struct Redb(Database);

impl Redb {
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self(Database::create(dir.join("data.redb"))?))
    }
}

impl Engine for Redb {
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTable) -> Result<()>) -> Result<()> {
        work(&mut Rows(self.0.begin_read()?.open_table(ROWS)?))
    }

    fn write(&self, work: &mut dyn FnMut(&mut dyn WriteTable) -> Result<()>) -> Result<()> {
        let transaction = self.0.begin_write()?;
        work(&mut Rows(transaction.open_table(ROWS)?))?;
        Ok(transaction.commit()?)
    }
}

struct Rows<T>(T);

impl<T: ReadableTable<&'static [u8], &'static str>> Table for Rows<T> {
    fn get(&mut self, key: &str, with: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        with(self.0.get(key.as_bytes())?.context("no such key")?.value())
    }
}

impl<T: ReadableTable<&'static [u8], &'static str>> ReadTable for Rows<T> {
    fn range(&mut self, from: &str, until: &str, each: &mut dyn FnMut(&str, &str)) -> Result<()> {
        for row in self.0.range(from.as_bytes()..until.as_bytes())? {
            let (key, value) = row?;
            each(str::from_utf8(key.value())?, value.value());
        }
        Ok(())
    }
}

impl WriteTable for Rows<redb::Table<'_, &'static [u8], &'static str>> {
    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        Ok(self.0.insert(key.as_bytes(), value).map(drop)?)
    }
}
