//! Data in and out: importing JSON of any size, and exporting a whole store to load it into another.

mod check;
mod export;
mod import;
mod keys;
mod layout;
mod load;
mod piece;
mod reader;
mod renames;
mod rows;
mod spool;
mod steps;

use std::io::{self, Read};

pub(crate) use self::export::export;
pub use self::export::{ExportOptions, Exported};
pub use self::import::{ImportFormat, ImportOptions, Imported};
pub(crate) use self::import::{Input, import};
pub(crate) use self::load::load;
pub use self::load::{LoadOptions, Loaded};
use crate::error::Result;

/// Is told what is being counted, how far that is, and of how much. An error stops the work.
pub(crate) type Progress<'a> = &'a dyn Fn(&str, u64, Option<u64>) -> Result<()>;

/// Reports the bytes that are read through it.
struct Counted<'a> {
    from: &'a mut dyn Read,
    done: u64,
    total: Option<u64>,
    progress: Progress<'a>,
}

impl Read for Counted<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.from.read(into)?;
        self.done += read as u64;
        (self.progress)("checked bytes", self.done, self.total).map_err(io::Error::other)?;
        Ok(read)
    }
}
