//! Reading a directory for `file put -r`.

use std::ffi::OsString;
use std::fs::{self, DirEntry, File, FileType, Metadata, ReadDir};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use leaflog_format::Time;

use crate::calls::files::stream::{Item, ItemSender};

/// So many names of a directory are sorted together. Files that are stored in order are read back faster.
const NAMES_AT_ONCE: usize = 100_000;

#[cfg(unix)]
pub(super) fn is_executable(metadata: &Metadata) -> bool {
    metadata.is_file() && std::os::unix::fs::MetadataExt::mode(metadata) & 0o100 != 0
}

#[cfg(windows)]
pub(super) fn is_executable(_: &Metadata) -> bool {
    false
}

/// When a file was last changed, if its file system says.
pub(super) fn modified(metadata: &Metadata) -> Option<Time> {
    let since_1970 = metadata.modified().ok()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    // A time past the year 9999 says nothing, and cannot be sent to the service.
    jiff::Timestamp::UNIX_EPOCH.checked_add(since_1970).ok()?;
    Some(Time(since_1970.as_micros() as u64))
}

/// Walks a directory on disk, and sends what is in it to the call that stores it.
pub(super) struct DirectoryReader<'a, W> {
    pub to: ItemSender<W>,
    /// The store's own directories, which would grow while they are read.
    pub store_dirs: Vec<PathBuf>,
    pub warn: &'a (dyn Fn(&str) + Sync),
    /// How many files and directories could not be read.
    pub failed: u64,
}

impl<W: Write> DirectoryReader<'_, W> {
    /// Sends what is in `dir`, which is canonical, and then a `Leave`. Only a failure to send is an error.
    pub fn send_directory(&mut self, dir: &Path) -> io::Result<()> {
        match fs::read_dir(dir) {
            Ok(mut listing) => loop {
                let children = self.next_children(dir, &mut listing);
                if children.is_empty() {
                    break;
                }
                for (name, kind) in children {
                    self.send_child(dir, name, kind)?;
                }
            },
            Err(error) => self.fail(dir, &error),
        }
        self.to.send_item(&Item::Leave)
    }

    /// The next names in the listing of `dir`, sorted. They end early at one that cannot be read.
    fn next_children(&mut self, dir: &Path, listing: &mut ReadDir) -> Vec<(OsString, FileType)> {
        let mut children = Vec::new();
        for entry in listing.take(NAMES_AT_ONCE) {
            match entry.and_then(name_and_type) {
                Ok(child) => children.push(child),
                Err(error) => {
                    self.fail(dir, &error);
                    break;
                }
            }
        }
        children.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        children
    }

    fn send_child(&mut self, dir: &Path, name: OsString, kind: FileType) -> io::Result<()> {
        let path = dir.join(&name);
        match name.into_string() {
            Err(_) => self.fail(&path, &io::Error::other("its name is not UTF-8")),
            Ok(_) if self.store_dirs.contains(&path) => self.skip(&path, "it is part of the store"),
            Ok(name) if kind.is_file() => self.send_file(&path, name)?,
            Ok(name) if kind.is_dir() => {
                self.to.send_item(&Item::Enter(name))?;
                self.send_directory(&path)?;
            }
            Ok(_) if kind.is_symlink() => self.skip(&path, "it is a link"),
            Ok(_) => self.skip(&path, "it is neither a file nor a directory"),
        }
        Ok(())
    }

    fn send_file(&mut self, path: &Path, name: String) -> io::Result<()> {
        let read = match open(path) {
            Ok((mut file, metadata)) => {
                let executable = is_executable(&metadata);
                self.to.send_item(&Item::File { name, executable, modified: modified(&metadata) })?;
                self.to.send_bytes(&mut file)?
            }
            Err(error) => Err(error),
        };
        if let Err(error) = read {
            self.fail(path, &error);
        }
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

fn name_and_type(entry: DirEntry) -> io::Result<(OsString, FileType)> {
    Ok((entry.file_name(), entry.file_type()?))
}

fn open(path: &Path) -> io::Result<(impl BufRead + use<>, Metadata)> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    Ok((BufReader::with_capacity(metadata.len().clamp(4 << 10, 256 << 10) as usize, file), metadata))
}
