//! The peers that merge: each keeps one snapshot file, and a file of updates from each other machine.

use std::path::Path;

use anyhow::Result;

#[cfg(feature = "peers")]
pub use super::peers::replicas::new;
use crate::data::Question;

pub const NAMES: [&str; 3] = ["Automerge", "Loro", "Yrs"];

pub trait Replica {
    /// Parses and adds every row, and gives the snapshot.
    fn import(&mut self, rows: &Path) -> Result<Vec<u8>>;
    /// Takes a snapshot, and updates that follow it.
    fn load(&mut self, snapshot: &[u8], updates: &[Vec<u8>]) -> Result<()>;
    /// Sets each field, and gives all of that as one update.
    fn edit(&mut self, fields: &[Question], value: &str) -> Result<Vec<u8>>;
    fn field(&self, field: Question) -> Option<String>;
}

#[cfg(not(feature = "peers"))]
pub fn new(name: &str) -> Result<Box<dyn Replica>> {
    anyhow::bail!("{name} needs the feature `peers`")
}
