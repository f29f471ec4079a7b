//! Temporary directories that do not pile up, however the process ends.
//!
//! One is removed when it is dropped, or by [`remove_temporary_dirs`] when a signal ends the program. If the process is
//! killed outright, the next directory that is made in the same place removes it. A lock tells which are still in use.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;

/// `git gc` removes what is old and starts with `tmp_` from a repository's objects too.
const PREFIX: &str = "tmp_leaflog-";
/// The owner of a directory locks this file in it, and only then writes to it.
const LOCK_FILE: &str = "leaflog.lock";
/// A directory that was never locked counts as abandoned once it is this old.
const UNLOCKED_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// The directories of this process.
static IN_USE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A directory that only this user can read.
pub(super) struct TemporaryDir {
    path: PathBuf,
    lock: Option<File>,
}

impl TemporaryDir {
    pub fn create_in(parent: &Path) -> io::Result<Self> {
        remove_abandoned(parent);
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let mut in_use = IN_USE.lock();
        let dir = builder.prefix(PREFIX).tempdir_in(parent)?;
        let mut lock = File::create(dir.path().join(LOCK_FILE))?;
        // Some file systems have no locks.
        if lock.lock().is_ok() {
            lock.write_all(b"locked\n")?;
        }
        let path = dir.keep();
        in_use.insert(path.clone());
        Ok(Self { path, lock: Some(lock) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TemporaryDir {
    fn drop(&mut self) {
        // This is held throughout, so that a signal does not end the process halfway.
        let mut in_use = IN_USE.lock();
        // Windows cannot remove a directory in which a file is open. What stays is removed as abandoned.
        self.lock = None;
        let _ = fs::remove_dir_all(&self.path);
        in_use.remove(&self.path);
    }
}

/// Removes the directories of this process, which is about to end. No other is made until the result is dropped.
pub(crate) fn remove_temporary_dirs() -> impl Sized {
    let in_use = IN_USE.lock();
    for dir in in_use.iter() {
        // What stays is removed as abandoned.
        let _ = fs::remove_dir_all(dir);
    }
    in_use
}

/// Removes what killed processes have left in `parent`. What cannot be removed, such as another user's, stays.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && is_abandoned(&entry.path()).unwrap_or(false)
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn is_abandoned(dir: &Path) -> io::Result<bool> {
    let lock = dir.join(LOCK_FILE);
    if lock.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
        return Ok(File::options().write(true).open(lock)?.try_lock().is_ok());
    }
    Ok(dir.metadata()?.modified()?.elapsed().is_ok_and(|age| age > UNLOCKED_LIFETIME))
}
