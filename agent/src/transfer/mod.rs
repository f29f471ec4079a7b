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
mod row_name;
mod rows;
mod spool;
mod steps;

use std::io::{self, Read};

pub(crate) use self::export::export;
pub use self::export::{ExportOptions, Exported};
pub use self::import::{ImportFormat, ImportOptions, Imported};
pub(crate) use self::import::{Input, import};
#[cfg(feature = "service")]
pub(crate) use self::keys::KeyCheck;
pub(crate) use self::load::load;
pub use self::load::{LoadOptions, Loaded};
use crate::error::Result;

/// A callback that is given the name of what is being counted, the count so far, and the total if that is known.
/// If it returns an error, the work stops.
pub(crate) type ReportProgress<'a> = &'a dyn Fn(&str, u64, Option<u64>) -> Result<()>;

/// The callback of a caller that does not follow the progress.
const UNREPORTED: ReportProgress = &|_, _, _| Ok(());

/// Reports the bytes that are read through it.
struct ReportingReader<'a> {
    from: &'a mut dyn Read,
    done: u64,
    total: Option<u64>,
    progress: ReportProgress<'a>,
}

impl Read for ReportingReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.from.read(into)?;
        self.done += read as u64;
        (self.progress)("checked bytes", self.done, self.total).map_err(io::Error::other)?;
        Ok(read)
    }
}
