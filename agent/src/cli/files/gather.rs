//! Reading a directory for `file put -r`.

use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use leaflog_format::Time;

use crate::calls::files::stream::{Item, Sender};

/// So many names of a directory are sorted together. Files that are stored in order are read back faster.
const NAMES_AT_ONCE: usize = 100_000;

#[cfg(unix)]
pub(super) fn is_executable(found: &Metadata) -> bool {
    found.is_file() && std::os::unix::fs::MetadataExt::mode(found) & 0o100 != 0
}

#[cfg(windows)]
pub(super) fn is_executable(_: &Metadata) -> bool {
    false
}

/// When a file was last changed, if its file system says.
pub(super) fn modified(found: &Metadata) -> Option<Time> {
    let since_1970 = found.modified().ok()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    // A time past the year 9999 says nothing, and cannot be sent to the service.
    jiff::Timestamp::UNIX_EPOCH.checked_add(since_1970).ok().map(|_| Time(since_1970.as_micros() as u64))
}

pub(super) struct Gatherer<'a, W> {
    pub to: Sender<W>,
    /// The store's own directories, which would grow while they are read.
    pub own: Vec<PathBuf>,
    pub warn: &'a (dyn Fn(&str) + Sync),
    /// How many files and directories could not be read.
    pub failed: u64,
}

impl<W: Write> Gatherer<'_, W> {
    /// Sends what is in `dir`, which is canonical, and leaves it. Only a failure to send is an error.
    pub fn directory(&mut self, dir: &Path) -> io::Result<()> {
        let mut listing = fs::read_dir(dir).map_err(|error| self.fail(dir, &error)).into_iter().flatten();
        loop {
            let lot = listing.by_ref().take(NAMES_AT_ONCE);
            let lot =
                lot.map_while(|found| found.and_then(describe).map_err(|error| self.fail(dir, &error)).ok());
            let mut lot: Vec<_> = lot.collect();
            if lot.is_empty() {
                return self.to.item(&Item::Leave);
            }
            lot.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            for (name, kind) in lot {
                let path = dir.join(&name);
                match name.into_string() {
                    Err(_) => self.fail(&path, &io::Error::other("its name is not UTF-8")),
                    Ok(_) if self.own.contains(&path) => self.skip(&path, "it is part of the store"),
                    Ok(name) if kind.is_file() => self.file(&path, name)?,
                    Ok(name) if kind.is_dir() => {
                        self.to.item(&Item::Enter(name))?;
                        self.directory(&path)?;
                    }
                    Ok(_) if kind.is_symlink() => self.skip(&path, "it is a link"),
                    Ok(_) => self.skip(&path, "it is neither a file nor a directory"),
                }
            }
        }
    }

    fn file(&mut self, path: &Path, name: String) -> io::Result<()> {
        let sent = match open(path) {
            Ok((mut file, found)) => {
                self.to.item(&Item::File {
                    name,
                    executable: is_executable(&found),
                    modified: modified(&found),
                })?;
                self.to.bytes(&mut file)?
            }
            Err(error) => Err(error),
        };
        sent.unwrap_or_else(|error| self.fail(path, &error));
        Ok(())
    }

    fn skip(&self, path: &Path, why: &str) {
        (self.warn)(&format!("skipped {}: {why}", path.display()));
    }

    fn fail(&mut self, path: &Path, error: &io::Error) {
        self.failed += 1;
        self.skip(path, &error.to_string());
    }
}

fn describe(found: DirEntry) -> io::Result<(std::ffi::OsString, fs::FileType)> {
    Ok((found.file_name(), found.file_type()?))
}

fn open(path: &Path) -> io::Result<(impl BufRead + use<>, Metadata)> {
    let file = File::open(path)?;
    let found = file.metadata()?;
    Ok((BufReader::with_capacity(found.len().clamp(4 << 10, 256 << 10) as usize, file), found))
}
