//! What the name that is given to `file get` stands for: a file to replace, or something to write through.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::names::is_file_name;
use crate::error::{Error, IoContext, Result};
use crate::host::if_present;

/// How many links may lead to one another, as on Linux.
const MAX_LINKS: usize = 40;

pub(super) enum Target {
    Stdout,
    /// A pipe, a device, or a descriptor that the shell has opened. It cannot be replaced.
    Stream(PathBuf),
    /// The absolute path of a file to create or replace.
    File(PathBuf),
}

impl Target {
    /// `key` is the stored file's own name, which it gets if `given` is a directory.
    pub fn named(given: &Path, key: &str) -> Result<Self> {
        if given == Path::new("-") {
            return Ok(Self::Stdout);
        }
        let mut path = std::path::absolute(given).at("write", given)?;
        if path.is_dir() {
            if !is_file_name(key) {
                return Err(Error::refused(format_args!(
                    "a file cannot be called {key:?}; give it another name"
                )));
            }
            return Ok(Self::File(path.join(key)));
        }
        if given.to_string_lossy().ends_with(std::path::is_separator) {
            let dir = given.display();
            return Err(Error::refused(format_args!(
                "there is no directory {dir}; create it, or name a file"
            )));
        }
        // This fails for a link that the system does not let this user follow, or that leads in a circle.
        let found = if_present(fs::metadata(&path));
        let found = if path.is_symlink() { found.at("write", given)? } else { found.unwrap_or(None) };
        let is_stream = found.is_some_and(|found| !found.is_file());
        // A link stays, and the file that it leads to is written, even if that does not exist yet.
        for _ in 0..=MAX_LINKS {
            if is_descriptor(&path) {
                return Ok(if path.ends_with("1") { Self::Stdout } else { Self::Stream(path) });
            }
            match fs::read_link(&path) {
                Ok(next) => path = path.parent().unwrap_or(&path).join(next),
                Err(_) if is_stream => return Ok(Self::Stream(given.into())),
                Err(_) => return Ok(Self::File(path)),
            }
        }
        Err(Error::refused(format_args!("{} leads through too many links", given.display())))
    }
}

/// Whether `path` names one of this process's descriptors, as `/dev/fd/1` does, to which `/dev/stdout` leads.
fn is_descriptor(path: &Path) -> bool {
    let Some(Ok(dir)) = path.parent().map(fs::canonicalize) else { return false };
    let is_dir = |known| fs::canonicalize(known).is_ok_and(|known| known == dir);
    cfg!(unix) && ["/dev/fd", "/proc/self/fd"].into_iter().any(is_dir)
}

pub(super) fn open_stream(path: &Path) -> io::Result<File> {
    // Behind a descriptor there may be a regular file, which has what the shell or others have put there.
    File::options().write(true).append(path.is_file()).open(path)
}

/// Waits for a disk that was written as a whole, since it reports its errors only then.
#[cfg(unix)]
pub(super) fn sync_stream(stream: &File) -> io::Result<()> {
    use std::os::unix::fs::FileTypeExt;
    if stream.metadata()?.file_type().is_block_device() { crate::host::File::sync(stream) } else { Ok(()) }
}

#[cfg(windows)]
pub(super) fn sync_stream(_: &File) -> io::Result<()> {
    Ok(())
}
