//! Writing a file under a temporary name, so that it gets its own name only once it is whole.

#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

#[cfg(unix)]
use crate::error::Error;
use crate::error::{IoContext, Result};

/// The temporary name of the last [`PartialFile`]. If that file was finished, nothing has this name any more.
static LAST_PARTIAL: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Has Ctrl-C remove what is written of a file before it ends the program.
#[cfg(unix)]
pub(super) fn tidy_up_if_interrupted() -> Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM};
    let signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM]);
    let mut signals =
        signals.map_err(|error| Error::refused(format_args!("cannot listen for signals: {error}")))?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            // The lock is held to the end, so that no other file is begun.
            let last = LAST_PARTIAL.lock();
            // The process is ending. At worst a partial file stays, under a name that says so.
            if let Some(path) = &*last {
                let _ = fs::remove_file(path);
            }
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}

#[cfg(windows)]
pub(super) fn tidy_up_if_interrupted() -> Result<()> {
    Ok(())
}

/// A file that is being written beside its target. It is removed if it is dropped unfinished.
pub(super) struct PartialFile {
    pub file: NamedTempFile,
    target: PathBuf,
}

impl PartialFile {
    /// If it is to replace a file, it gets the same permissions to read and write as that one.
    pub fn create(target: &Path) -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        // Without an old file to look at, the new one gets the usual permissions.
        #[cfg(unix)]
        let old =
            fs::symlink_metadata(target).ok().filter(fs::Metadata::is_file).map(|old| old.permissions());
        #[cfg(unix)]
        builder.permissions(PermissionsExt::from_mode(if old.is_some() { 0o600 } else { 0o666 }));
        let mut last = LAST_PARTIAL.lock();
        let file = builder.prefix(".leaflog-").suffix(".part").tempfile_in(target.parent().unwrap_or(target));
        let file = file.at("write", target)?;
        *last = Some(file.path().into());
        #[cfg(unix)]
        if let Some(old) = old {
            file.as_file()
                .set_permissions(PermissionsExt::from_mode(old.mode() & 0o666))
                .at("write", target)?;
        }
        Ok(Self { file, target: target.into() })
    }

    pub fn finish(self, executable: bool) -> Result<()> {
        if executable {
            make_executable(self.file.as_file()).at("write", &self.target)?;
        }
        self.file.persist(&self.target).map(drop).map_err(|failed| failed.error).at("write", &self.target)
    }
}

/// Lets whoever may read the file run it.
#[cfg(unix)]
fn make_executable(file: &fs::File) -> io::Result<()> {
    let mode = file.metadata()?.permissions().mode() & 0o666;
    file.set_permissions(PermissionsExt::from_mode(mode | (mode & 0o444) >> 2))
}

#[cfg(windows)]
fn make_executable(_: &fs::File) -> io::Result<()> {
    Ok(())
}
