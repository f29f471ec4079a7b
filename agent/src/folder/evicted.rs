//! Files whose bytes a cloud drive has taken off this disk.
//!
//! Drives do that in two ways. Some put a *stub* with another name in the file's place, and only the user can bring the
//! file back. Others leave a *dataless* file, which keeps its name and length, and is downloaded when it is read.

use std::cell::Cell;
use std::io;

use super::Folder;

thread_local! {
    static MAY_DOWNLOAD: Cell<bool> = const { Cell::new(true) };
}

/// While it lives, this thread's reads of dataless files fail, and so download nothing.
pub(crate) struct NoDownloads {
    could_download: bool,
}

impl NoDownloads {
    pub fn begin() -> Self {
        Self { could_download: MAY_DOWNLOAD.replace(false) }
    }
}

impl Drop for NoDownloads {
    fn drop(&mut self) {
        MAY_DOWNLOAD.set(self.could_download);
    }
}

impl Folder {
    pub fn is_dataless(&self, name: &str) -> bool {
        self.fs.is_dataless(&self.path(name))
    }

    /// Whether this thread leaves a file or a directory unread because of [`NoDownloads`].
    pub fn is_spared(&self, name: &str) -> bool {
        !MAY_DOWNLOAD.get() && self.is_dataless(name)
    }

    pub(super) fn must_not_be_spared(&self, name: &str) -> io::Result<()> {
        if self.is_spared(name) { Err(io::Error::other("it is not on this disk")) } else { Ok(()) }
    }

    /// Whether a stub of iCloud Drive, Nextcloud or Resilio stands in the place of a file.
    pub(super) fn has_stub(&self, file: &str) -> bool {
        let Some((dir, name)) = file.rsplit_once('/') else { return false };
        let stubs = [format!("{dir}/.{name}.icloud"), format!("{file}.nextcloud"), format!("{file}.rsls")];
        stubs.iter().any(|stub| self.stat(stub).is_ok())
    }
}

/// Whether a name is that of a stub.
pub(super) fn is_stub(name: &str) -> bool {
    [".icloud", ".nextcloud", ".rsls"].iter().any(|suffix| name.ends_with(suffix))
}
