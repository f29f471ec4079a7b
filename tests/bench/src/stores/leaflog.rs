//! Leaflog, through its public library and with its defaults.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use leaflog::{ImportOptions, Store};

use crate::data::{Document, KEY, Question};

/// The home of the machine that imports.
pub const WRITER: &str = "writer";

pub fn folder(dir: &Path) -> PathBuf {
    dir.join("folder")
}

/// Opens the store in `dir` as the machine with this home, and catches up.
pub fn open(dir: &Path, home: &str) -> Result<Store> {
    Ok(Store::open(folder(dir), dir.join(home))?)
}

/// No package or field has `/` or `~` in its name.
pub fn path((package, field): Question) -> String {
    ["/packages/", package, "/", field].concat()
}

impl super::Store for Store {
    fn import(&self, rows: &Path) -> Result<()> {
        let mut options = ImportOptions::default();
        options.key = Some(KEY.into());
        Store::import(self, "/packages", File::open(rows)?, &options)?;
        Ok(())
    }

    fn fields(&self, asked: &[Question], each: &mut dyn FnMut(String)) -> Result<()> {
        let snapshot = self.snapshot();
        asked
            .iter()
            .try_for_each(|&field| snapshot.get(&path(field))?.map(&mut *each).context("no such field"))
    }

    fn documents(&self, asked: &[Question], each: &mut dyn FnMut(Document)) -> Result<()> {
        let snapshot = self.snapshot();
        let read = |package: &str| snapshot.get(&["/packages/", package].concat());
        asked.iter().try_for_each(|(package, _)| read(package)?.map(&mut *each).context("no such package"))
    }

    fn commit(&self, field: Question, value: &str) -> Result<()> {
        Ok(self.put(&path(field), value).map(drop)?)
    }
}
