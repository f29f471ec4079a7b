//! Writing a file under a temporary name, so that it gets its own name only once it is whole.

use std::cell::Cell;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::TempPath;

use super::permissions::{Mode, create_new, give_permissions};
use super::{BUFFER_BYTES, Warn};
use crate::cli::interrupt;
use crate::error::{Error, IoContext, Result};
use crate::files::SparseWriter;
use crate::host::{File as _, Fs, if_present};

/// The temporary name of the last [`PartialFile`]. If that file was finished, nothing has this name any more.
static LAST_PARTIAL: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Has Ctrl-C remove what is written of a file before it ends the program.
pub(super) fn tidy_up_if_interrupted() -> Result<()> {
    interrupt::tidy_up_if_interrupted(|| {
        let last = LAST_PARTIAL.lock();
        // The process is ending. At worst a partial file stays, under a name that says so.
        if let Some(path) = &*last {
            let _ = fs::remove_file(path);
        }
        last
    })
}

/// The disk that a command writes its files to.
pub(super) struct Disk<'a> {
    pub fs: &'a dyn Fs,
    pub warn: Warn<'a>,
    /// Whether it has let a file be created under a name to which it could not be renamed. A rename that is refused
    /// takes long, since it is tried again.
    refuses_renames: Cell<bool>,
}

impl<'a> Disk<'a> {
    pub fn new(fs: &'a dyn Fs, warn: Warn<'a>) -> Self {
        Self { fs, warn, refuses_renames: Cell::new(false) }
    }

    /// As [`give_permissions`], with a warning for each loss. `path` is what the warnings call the file.
    pub fn give_permissions(
        &self,
        file: &File,
        path: &Path,
        old: Option<&Metadata>,
        mode: Mode,
    ) -> io::Result<()> {
        for loss in give_permissions(file, old, mode)? {
            (self.warn)(&format!("{} is written, but {loss}", path.display()));
        }
        Ok(())
    }
}

/// A file that is being written beside its target. It is removed if it is dropped unfinished.
pub(super) struct PartialFile<'a> {
    pub writer: SparseWriter,
    name: TempPath,
    place: Place<'a>,
}

/// Where a [`PartialFile`] is to go.
struct Place<'a> {
    disk: &'a Disk<'a>,
    target: &'a Path,
    /// What has the name now: a file or a link.
    old: Option<Metadata>,
}

impl<'a> PartialFile<'a> {
    /// Refuses a target that is neither a file nor a link. A link is replaced, and not followed. A file whose `mode` is
    /// private is so from its first byte.
    pub fn create(disk: &'a Disk<'a>, target: &'a Path, mode: Mode) -> Result<Self> {
        let old = if_present(fs::symlink_metadata(target)).at("write", target)?;
        if let Some(old) = old.as_ref().filter(|old| !old.is_file() && !old.is_symlink()) {
            let what = if old.is_dir() { "a directory" } else { "a pipe or a device" };
            let target = target.display();
            return Err(Error::refused(format_args!(
                "cannot write {target}: {what} is in its place; move it away"
            )));
        }
        let place = Place { disk, target, old };
        let mut last = LAST_PARTIAL.lock();
        let mut builder = tempfile::Builder::new();
        builder.prefix(".leaflog-").suffix(".part");
        let created = builder.make_in(place.dir(), |name| create_new(name, place.old_file(), mode));
        let (file, name) = created.at("write", target)?.into_parts();
        *last = Some(name.to_path_buf());
        Ok(Self { writer: SparseWriter::new(file), name, place })
    }

    /// Gives the file its name. It waits for the disk only if it replaces another, which a crash must not cost.
    pub fn finish(self, mode: Mode) -> Result<()> {
        let must_sync = self.place.old.is_some();
        self.put_in_place(mode, must_sync)
    }

    /// Gives the file its name, and waits until the disk has both.
    pub fn finish_durably(self, mode: Mode) -> Result<()> {
        let disk = self.place.disk;
        let dir = self.place.dir();
        self.put_in_place(mode, true)?;
        if let Err(error) = disk.fs.sync_dir(dir) {
            let dir = dir.display();
            (disk.warn)(&format!(
                "the file is written, but a crash may undo that: cannot sync {dir}: {error}"
            ));
        }
        Ok(())
    }

    fn put_in_place(self, mode: Mode, must_sync: bool) -> Result<()> {
        let Self { writer, mut name, place } = self;
        let Place { disk, target, .. } = place;
        let complete = |file: File| {
            #[cfg(target_os = "linux")]
            if place.old_file().is_some() && !mode.private {
                super::permissions::copy_access_list(target, &file)?;
            }
            disk.give_permissions(&file, target, place.old_file(), mode)?;
            if must_sync {
                file.sync()?;
            }
            close(file)
        };
        writer.finish().and_then(complete).at("write", target)?;
        if place.old.is_some() || !disk.refuses_renames.get() {
            match disk.fs.rename(&name, target).at("replace", target) {
                Ok(()) => {
                    name.disable_cleanup(true);
                    return Ok(());
                }
                // Writing over the old file would lose it if the write failed.
                Err(error) if place.old.is_some() => {
                    return Err(error.and("it is as it was, so close it or move it away"));
                }
                Err(_) => {}
            }
        }
        copy_to_new(&name, target, mode).map_err(|error| cannot_create(target, error))?;
        disk.refuses_renames.set(true);
        let left = name.to_path_buf();
        if let Err(error) = name.close() {
            (disk.warn)(&format!("cannot remove {}: {error}", left.display()));
        }
        Ok(())
    }
}

impl<'a> Place<'a> {
    fn dir(&self) -> &'a Path {
        self.target.parent().unwrap_or(self.target)
    }

    fn old_file(&self) -> Option<&Metadata> {
        self.old.as_ref().filter(|old| old.is_file())
    }
}

/// The error for a name that could not be made in a directory which is there.
pub(super) fn cannot_create(path: &Path, cause: io::Error) -> Error {
    use io::ErrorKind::{InvalidFilename, InvalidInput, NotFound};
    let blames_name = matches!(cause.kind(), InvalidFilename | InvalidInput | NotFound);
    let error = Error::of_system(format_args!("cannot create {}: {cause}", path.display()), &cause);
    if blames_name { error.and("this disk may not allow such a name") } else { error }
}

/// Stands in for a rename, on a disk that has none. It leaves nothing at `to` unless it succeeds.
fn copy_to_new(from: &Path, to: &Path, mode: Mode) -> io::Result<()> {
    // Ctrl-C has to wait, or it would leave a part of the file under its own name.
    let _uninterrupted = LAST_PARTIAL.lock();
    let mut from = BufReader::with_capacity(BUFFER_BYTES, File::open(from)?);
    let mut writer = SparseWriter::new(create_new(to, None, mode)?);
    let copied = io::copy(&mut from, &mut writer).and_then(|_| writer.finish()).and_then(|file| {
        // What this disk does not take has been warned of for the temporary file.
        give_permissions(&file, None, mode)?;
        file.sync()?;
        close(file)
    });
    if copied.is_err() {
        // The first error is the one to report.
        let _ = fs::remove_file(to);
    }
    copied
}

/// Closes a file, and reports what dropping it would hide: a network's disk may say only now that it is full.
#[cfg(unix)]
fn close(file: File) -> io::Result<()> {
    // SAFETY: `into_raw_fd` gives the descriptor up, so it is open and nothing else closes it.
    match unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(file)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(windows)]
fn close(_: File) -> io::Result<()> {
    Ok(())
}
