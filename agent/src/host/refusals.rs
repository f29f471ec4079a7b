//! What the real host does about file systems that refuse a call, or are slow to allow it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long another program may hold a file before its rename counts as failed. Sync tools and virus scanners open each
/// new file for a moment.
const HOLD_LIMIT: Duration = Duration::from_secs(10);
/// A file system that has refused for that long probably always does, so for this long afterwards nothing waits for it.
const NO_MORE_WAITING: Duration = Duration::from_secs(600);

/// Whether the file system has no such call at all, as opposed to having tried it and failed.
fn is_unsupported(error: &io::Error) -> bool {
    #[cfg(unix)]
    if error.raw_os_error().is_some_and(|code| code == libc::ENOTSUP || code == libc::ENOTTY) {
        return true;
    }
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported)
}

/// Syncs with `strongest`, or else with the best sync that the file system has, which may be none.
pub(super) fn best_sync(file: &File, strongest: fn(&File) -> io::Result<()>) -> io::Result<()> {
    let outcome = strongest(file);
    // On macOS the standard library asks for `F_FULLFSYNC`, which shares refuse with various errors.
    #[cfg(target_vendor = "apple")]
    let outcome = outcome.or_else(|error| match error.raw_os_error() {
        Some(libc::EIO | libc::ENOSPC | libc::EDQUOT) => Err(error),
        _ => Ok(rustix::fs::fsync(file)?),
    });
    match outcome {
        Err(error) if is_unsupported(&error) => Ok(()),
        outcome => outcome,
    }
}

/// Makes the names in a directory durable, as far as its file system can.
pub(crate) fn sync_dir(path: &Path) -> io::Result<()> {
    // Windows has no such call; NTFS journals its names.
    if cfg!(windows) { Ok(()) } else { best_sync(&File::open(path)?, File::sync_all) }
}

/// Whether the error may mean that another program has the file open. Shares report that as a lack of permission.
fn may_be_held(error: &io::Error) -> bool {
    const SHARING_VIOLATION: i32 = 32;
    const LOCK_VIOLATION: i32 = 33;
    matches!(
        error.kind(),
        ErrorKind::ResourceBusy | ErrorKind::ExecutableFileBusy | ErrorKind::PermissionDenied
    ) || cfg!(windows) && matches!(error.raw_os_error(), Some(SHARING_VIOLATION | LOCK_VIOLATION))
}

/// Makes a call, and makes it again for a while if another program may be holding its file.
pub(super) fn while_held<T>(call: impl Fn() -> io::Result<T>) -> io::Result<T> {
    static GAVE_UP: Mutex<Option<Instant>> = Mutex::new(None);
    let started = Instant::now();
    loop {
        match call() {
            Err(error)
                if !may_be_held(&error)
                    || GAVE_UP.lock().is_some_and(|at| at.elapsed() < NO_MORE_WAITING) =>
            {
                return Err(error);
            }
            Err(_) if started.elapsed() >= HOLD_LIMIT => *GAVE_UP.lock() = Some(Instant::now()),
            Err(_) => std::thread::sleep(
                (started.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(200)),
            ),
            outcome => return outcome,
        }
    }
}

/// Whether the process, or the whole system, may open no more files.
pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    #[cfg(unix)]
    let codes = [libc::EMFILE, libc::ENFILE];
    // This is `ERROR_TOO_MANY_OPEN_FILES`.
    #[cfg(windows)]
    let codes = [4];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}
