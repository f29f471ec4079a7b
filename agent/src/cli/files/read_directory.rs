//! Reading a directory for `file put -r`. The call is told of every name, even of one that is left out, so that
//! `--replace` never takes it for deleted.

use std::ffi::OsString;
use std::fs::{self, FileType, Metadata, ReadDir};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use leaflog_format::{NodePath, Time};

use super::Warn;
use super::permissions::{Mode, mode_of};
use crate::calls::files::directory::{Exclusions, Tally};
use crate::calls::files::stream::{FileItem, Item, ItemSender};
use crate::cli::steady::{SteadyFile, read_steadily};
use crate::error::ErrorKind;
use crate::host::Fs;

/// So many names of a directory are sorted together. Files that are stored in order are read back faster.
const NAMES_AT_ONCE: usize = 100_000;

/// When a file was last changed, if its file system says.
pub(super) fn modified(metadata: &Metadata) -> Option<Time> {
    let since_1970 = metadata.modified().ok()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    // A time past the year 9999 says nothing, and cannot be sent to the service.
    jiff::Timestamp::UNIX_EPOCH.checked_add(since_1970).ok()?;
    Some(Time(since_1970.as_micros() as u64))
}

/// Walks a directory on disk, and sends what is in it to the call that stores it. Only a failure to send is an error.
pub(super) struct DirectoryReader<'a, W> {
    pub fs: &'a dyn Fs,
    pub to: ItemSender<W>,
    /// The store's own directories, which would grow while they are read.
    pub store_dirs: Vec<PathBuf>,
    pub exclusions: &'a Exclusions,
    pub warn: Warn<'a>,
    /// What has been left out.
    pub tally: Tally,
}

impl<W: Write> DirectoryReader<'_, W> {
    /// Sends what is in `dir`, which is canonical, and then a `Leave`. `within` leads to it from the top of the walk.
    pub fn send_listing(&mut self, dir: &Path, within: &NodePath, mut listing: ReadDir) -> io::Result<()> {
        loop {
            let mut children = Vec::new();
            let listed = listing.by_ref().take(NAMES_AT_ONCE).try_for_each(|entry| {
                entry.map(|entry| children.push((entry.file_name(), entry.file_type())))
            });
            let is_last = children.len() < NAMES_AT_ONCE;
            children.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            for (name, kind) in children {
                self.send_child(dir, within, name, kind)?;
            }
            if let Err(error) = listed {
                self.fail(dir, &error);
                self.to.send_item(&Item::Unlisted)?;
            }
            if is_last {
                return self.to.send_item(&Item::Leave);
            }
        }
    }

    fn send_child(
        &mut self,
        dir: &Path,
        within: &NodePath,
        name: OsString,
        kind: io::Result<FileType>,
    ) -> io::Result<()> {
        let path = dir.join(&name);
        let within = within.child(&name.to_string_lossy());
        let is_dir = kind.as_ref().is_ok_and(FileType::is_dir);
        match (name.to_str(), kind) {
            _ if self.exclusions.cover(NodePath::root().as_ref(), within.as_ref(), is_dir) => {
                self.tally.excluded += 1;
            }
            (None, _) => {
                self.fail(&path, &io::Error::other("its name is not UTF-8"));
                // It may be a stored file under a new name, which `--replace` would take for deleted.
                self.to.send_item(&Item::Unlisted)?;
            }
            (_, Err(error)) => self.fail(&path, &error),
            _ if self.store_dirs.contains(&path) => self.skip(&path, "it is part of the store"),
            (Some(name), Ok(kind)) if kind.is_file() => match self.send_file(&path, name)? {
                Ok(()) => return Ok(()),
                Err(error) => self.fail(&path, &error),
            },
            (Some(name), _) if is_dir => match fs::read_dir(&path) {
                Ok(listing) => {
                    self.to.send_item(&Item::Enter(name.into()))?;
                    return self.send_listing(&path, &within, listing);
                }
                Err(error) => self.fail(&path, &error),
            },
            (_, Ok(kind)) if kind.is_symlink() => self.skip(&path, "it is a link"),
            _ => self.skip(&path, "it is neither a file nor a directory"),
        }
        self.to.send_item(&Item::Skipped(within.as_ref().key().into()))
    }

    /// The outer error is a failure to send, and the inner one a failure to read.
    fn send_file(&mut self, path: &Path, name: &str) -> io::Result<io::Result<()>> {
        let open = || SteadyFile::open(self.fs, path, fs::symlink_metadata(path)?);
        let send = |file: &mut SteadyFile| {
            let Mode { executable, private } = file.metadata.as_ref().map(mode_of).unwrap_or_default();
            self.to.send_item(&Item::File(FileItem {
                name: name.into(),
                size: file.size(),
                executable,
                private,
                modified: file.metadata.as_ref().and_then(modified),
                sha256: None,
            }))?;
            self.to.send_bytes(&mut BufReader::with_capacity(file.buffer_bytes(), file))
        };
        read_steadily(open, send).unwrap_or_else(|error| Ok(Err(error)))
    }

    fn skip(&mut self, path: &Path, why: &str) {
        self.tally.skipped += 1;
        (self.warn)(&format!("skipped {}: {why}", path.display()));
    }

    fn fail(&mut self, path: &Path, error: &io::Error) {
        self.tally.add_failure(ErrorKind::Io);
        (self.warn)(&format!("skipped {}: {error}", path.display()));
    }
}
