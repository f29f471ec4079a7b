//! LMDB, through heed, with its default flags: each commit is synced.

use std::ops::Bound;
use std::path::Path;

use anyhow::{Context, Result};
use heed::types::Str;
use heed::{CommitOrAbort, Database, Env, EnvOpenOptions, RoTxn, RwTxn};

use super::{Engine, ReadTable, Table, WriteTable};

type Rows = Database<'static, Str, Str>;

pub struct Lmdb(Env, Rows);

impl Lmdb {
    pub fn open(dir: &Path) -> Result<Self> {
        // SAFETY: only this process has the directory open, and only once.
        let env = unsafe { EnvOpenOptions::new().map_size(16 << 30).open(dir)? };
        let opened = env.open_databases_and_commit(env.read_txn()?, |opener, transaction| {
            opener.open_database(transaction, None).map(CommitOrAbort::<_, ()>::Commit)
        })?;
        let rows = opened.unwrap_commit().context("the unnamed database always exists")?;
        Ok(Self(env, rows))
    }
}

impl Engine for Lmdb {
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTable) -> Result<()>) -> Result<()> {
        work(&mut Reading(&*self.0.read_txn()?, self.1))
    }

    fn write(&self, work: &mut dyn FnMut(&mut dyn WriteTable) -> Result<()>) -> Result<()> {
        let mut writing = Writing(self.0.write_txn()?, self.1);
        work(&mut writing)?;
        Ok(writing.0.commit()?)
    }
}

struct Reading<'a>(&'a RoTxn<'a>, Rows);
struct Writing<'a>(RwTxn<'a>, Rows);

impl Table for Reading<'_> {
    fn get(&mut self, key: &str, with: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        with(self.1.get(self.0, key)?.context("no such key")?)
    }
}

impl ReadTable for Reading<'_> {
    fn range(&mut self, from: &str, until: &str, each: &mut dyn FnMut(&str, &str)) -> Result<()> {
        let mut rows = self.1.range(self.0, &(Bound::Included(from), Bound::Excluded(until)))?;
        Ok(rows.try_for_each(|row| row.map(|(key, value)| each(key, value)))?)
    }
}

impl Table for Writing<'_> {
    fn get(&mut self, key: &str, with: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        Reading(&self.0, self.1).get(key, with)
    }
}

impl WriteTable for Writing<'_> {
    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        Ok(self.1.put(&mut self.0, key, value)?)
    }
}
