//! Tries each kind of change that Leaflog makes in the folder, so that a refusal is named before it stops any work.

use leaflog_format::names;
use parking_lot::Mutex;

use super::Folder;
use crate::error::{Error, Result};
use crate::host::TEMPORARY_PREFIX;

/// The probe's files have fixed names, so that a folder which refuses deletions does not collect them.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

impl Folder {
    /// A sentence for each kind of change that the folder refuses, with what follows from that and the cure. It uses two
    /// temporary files in this machine's directory, which sync tools skip.
    pub fn refusals(&self) -> Vec<String> {
        let _turn = ONE_AT_A_TIME.lock();
        let dir = names::machine_dir(self.me);
        let [first, second] = [1, 2].map(|number| format!("{dir}/{TEMPORARY_PREFIX}probe-{number}.tmp"));
        let mut refusals = Vec::new();
        let mut note = |outcome: Result<()>, what: &str, cure: &str| {
            if let Err(error) = &outcome {
                refusals.push(format!("{what} ({error}); {cure}"));
            }
            outcome.is_ok()
        };
        let created = [&first, &second].into_iter().try_for_each(|name| self.write_probe(name, 0));
        if note(created, "the folder cannot be written", "until it can, writes wait in this machine's home") {
            note(
                self.write_probe(&first, 1),
                "the folder's file system cannot append to a file",
                "git pushes fail, and each commit sends its whole log again; for an `rclone mount`, add \
                 `--vfs-cache-mode writes`",
            );
            note(
                self.rename(&first, &second),
                "the folder's file system cannot rename a file over another",
                "nothing can be published without that, so allow it or move the store",
            );
            note(
                self.remove(&first).and(self.remove(&second)),
                "files cannot be deleted from the folder",
                "until they can, compaction frees no space",
            );
        }
        refusals
    }

    /// Opens a file anew, writes one byte at `offset`, and reads it back.
    fn write_probe(&self, name: &str, offset: u64) -> Result<()> {
        let folder = self.as_stored();
        folder.write_in_place(name, &[], offset, b"x")?;
        match folder.open(name).and_then(|file| file.read(0, offset as usize + 1)) {
            Ok(bytes) if bytes.iter().all(|&byte| byte == b'x') => Ok(()),
            _ => Err(Error::refused(format_args!("{name} does not read back as it was written"))),
        }
    }
}
