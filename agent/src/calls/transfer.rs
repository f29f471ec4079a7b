//! Calls that move data in and out.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Call, Caller, Io, warn_if_queued};
use crate::error::Result;
use crate::store::Store;
use crate::transfer::{self, ExportOptions, Exported, ImportOptions, Imported, Input, LoadOptions, Loaded};

/// Shows progress, and stops the work once the command is gone.
fn progress_of(caller: &dyn Caller) -> impl Fn(&str, u64, Option<u64>) -> Result<()> {
    move |label, done, total| {
        caller.progress(label, done, total);
        // Work without a total counts lines, which go by too quickly to check on the command after each.
        if total.is_some() || done.is_multiple_of(1024) { caller.check() } else { Ok(()) }
    }
}

/// Imports the call's input.
#[derive(Serialize, Deserialize)]
pub(crate) struct Import {
    pub path: String,
    /// What messages call the input.
    pub name: String,
    pub len: u64,
    pub options: ImportOptions,
}

impl Call for Import {
    const NAME: &str = "import";
    type Reply = Imported;

    fn run(self, store: &Store, io: &mut Io) -> Result<Imported> {
        let input = Input { name: &self.name, bytes: io.input, len: Some(self.len) };
        let imported = transfer::import(store, &self.path, input, &self.options, &progress_of(io.caller))?;
        if imported.records > 0 && !self.options.dry_run {
            warn_if_queued(store, io);
        }
        Ok(imported)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Export {
    /// The path is absolute, since the service has another working directory.
    pub dir: PathBuf,
    pub options: ExportOptions,
    /// The command's directory for temporary files, which may not be the service's.
    pub temp_dir: PathBuf,
}

impl Call for Export {
    const NAME: &str = "export";
    type Reply = Exported;

    fn run(self, store: &Store, io: &mut Io) -> Result<Exported> {
        transfer::export(store, &self.dir, &self.options, &self.temp_dir, &progress_of(io.caller))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Load {
    /// The paths are absolute and the command's own, as for [`Export`].
    pub dir: PathBuf,
    pub options: LoadOptions,
    pub temp_dir: PathBuf,
}

impl Call for Load {
    const NAME: &str = "load";
    type Reply = Loaded;

    fn run(self, store: &Store, io: &mut Io) -> Result<Loaded> {
        let loaded =
            transfer::load(store, &self.dir, &self.options, &self.temp_dir, &progress_of(io.caller))?;
        warn_if_queued(store, io);
        Ok(loaded)
    }
}
