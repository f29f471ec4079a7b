//! SQLite: WAL, `synchronous=FULL`, a clustered primary key, prepared statements and a mapped file.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use rusqlite::{CachedStatement, Connection, TransactionBehavior};

use super::{Engine, ReadTable, Table, WriteTable};

/// Writers share one connection: waiting on its mutex is quicker than SQLite's busy handler.
pub struct Sqlite(Mutex<Connection>);

impl Sqlite {
    pub fn open(dir: &Path) -> Result<Self> {
        let connection = Connection::open(dir.join("data.sqlite"))?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;
             PRAGMA mmap_size = 2147418112;
             CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
        )?;
        Ok(Self(Mutex::new(connection)))
    }

    fn transact(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&mut Statements) -> Result<()>,
    ) -> Result<()> {
        let mut connection = self.0.lock().expect("no thread panics");
        let transaction = connection.transaction_with_behavior(behavior)?;
        let other = match behavior {
            TransactionBehavior::Deferred => "SELECT key, value FROM rows WHERE key >= ?1 AND key < ?2",
            _ => "INSERT OR REPLACE INTO rows VALUES (?1, ?2)",
        };
        let get = transaction.prepare_cached("SELECT value FROM rows WHERE key = ?1")?;
        work(&mut Statements { get, other: transaction.prepare_cached(other)? })?;
        Ok(transaction.commit()?)
    }
}

struct Statements<'a> {
    get: CachedStatement<'a>,
    /// A reader's range, or a writer's insert.
    other: CachedStatement<'a>,
}

impl Engine for Sqlite {
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTable) -> Result<()>) -> Result<()> {
        self.transact(TransactionBehavior::Deferred, |table| work(table))
    }

    fn write(&self, work: &mut dyn FnMut(&mut dyn WriteTable) -> Result<()>) -> Result<()> {
        self.transact(TransactionBehavior::Immediate, |table| work(table))
    }
}

impl Table for Statements<'_> {
    fn get(&mut self, key: &str, with: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        self.get.query_row([key], |row| Ok(with(row.get_ref(0)?.as_str()?)))?
    }
}

impl ReadTable for Statements<'_> {
    fn range(&mut self, from: &str, until: &str, each: &mut dyn FnMut(&str, &str)) -> Result<()> {
        let mut rows = self.other.query([from, until])?;
        while let Some(row) = rows.next()? {
            each(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?);
        }
        Ok(())
    }
}

impl WriteTable for Statements<'_> {
    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        Ok(self.other.execute([key, value]).map(drop)?)
    }
}
