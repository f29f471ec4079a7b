//! The stores that are measured, behind one interface. Every write is durable when its call returns.

pub mod leaflog;
pub mod mergeable;
#[cfg(feature = "peers")]
mod peers;

use std::path::Path;

use anyhow::Result;

use crate::data::{Document, Question};

pub const LEAFLOG: &str = "Leaflog";
pub const ENCRYPTED: &str = "Leaflog, encrypted";
/// Those with a row per field, which is what merging by field needs.
pub const PER_FIELD: [&str; 3] = ["SQLite", "LMDB", "redb"];
pub const PER_DOCUMENT: [&str; 3] = ["SQLite, by document", "LMDB, by document", "redb, by document"];

pub trait Store: Sync {
    /// Parses and stores every row.
    fn import(&self, rows: &Path) -> Result<()>;
    /// Reads each field from one snapshot.
    fn fields(&self, asked: &[Question], each: &mut dyn FnMut(String)) -> Result<()>;
    /// Reads each question's whole document from one snapshot.
    fn documents(&self, asked: &[Question], each: &mut dyn FnMut(Document)) -> Result<()>;
    /// Sets one field in a transaction of its own.
    fn commit(&self, field: Question, value: &str) -> Result<()>;
}

/// Opens the store with this name in `dir`, creating it if need be.
pub fn open(name: &str, dir: &Path) -> Result<Box<dyn Store>> {
    match name {
        LEAFLOG => Ok(Box::new(leaflog::open(dir, leaflog::WRITER)?)),
        ENCRYPTED => Ok(Box::new(leaflog::open_encrypted(dir, leaflog::WRITER)?)),
        #[cfg(feature = "peers")]
        _ => peers::open(name, dir),
        #[cfg(not(feature = "peers"))]
        _ => anyhow::bail!("{name} needs the feature `peers`"),
    }
}
