//! Leaflog, through its public library and with its defaults.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use leaflog::{ImportOptions, RecoveryKey, Store};

use crate::data::{Document, KEY, Question};

/// The home of the machine that imports.
pub const WRITER: &str = "writer";

/// Beside an encrypted store, it holds the recovery key.
const KEY_FILE: &str = "recovery-key";

pub fn folder(dir: &Path) -> PathBuf {
    dir.join("folder")
}

/// Opens the store in `dir` as the machine with this home, and catches up.
pub fn open(dir: &Path, home: &str) -> Result<Store> {
    let (key_file, home) = (dir.join(KEY_FILE), dir.join(home));
    let mut options = Store::options();
    if key_file.exists() && !home.exists() {
        options = options.encrypt(&fs::read_to_string(key_file)?.parse()?);
    }
    Ok(options.open(folder(dir), home)?)
}

/// The same, but a store that has yet to be created is encrypted.
pub fn open_encrypted(dir: &Path, home: &str) -> Result<Store> {
    if !dir.join(KEY_FILE).exists() {
        fs::write(dir.join(KEY_FILE), RecoveryKey::generate()?.reveal())?;
    }
    open(dir, home)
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
