//! Writing a directory, for `file get -r`. Neither a stored name nor a link that is already on the disk can lead
//! outside the directory that the user has named. What cannot be written is skipped, and the rest goes on.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use leaflog_format::Sha256;
use sha2::Digest;

use super::BUFFER_BYTES;
use super::names::{DirectoryNames, is_file_name};
use super::partial::{Disk, PartialFile, cannot_create};
use super::permissions::Mode;
use crate::calls::files::directory::{Outcome, Tally};
use crate::calls::files::stream::{FileItem, Item, ItemReceiver, broke_off};
use crate::error::{Error, IoContext, Result};
use crate::host::{FileKind, Stat, if_present};

/// Writes to disk the files and directories that a call sends.
pub(super) struct DirectoryWriter<'a, R> {
    pub from: ItemReceiver<R>,
    pub disk: Disk<'a>,
    /// What has been written, and what could not be.
    pub tally: Tally,
}

/// A directory that is being filled.
struct Directory<'a> {
    path: &'a Path,
    names: DirectoryNames,
}

impl<R: BufRead> DirectoryWriter<'_, R> {
    /// Fills the directory that was named to the command. It is created only once there is something to read.
    pub fn write_all(&mut self, dir: &Path) -> Result<()> {
        let first = self.next_item()?;
        fs::create_dir_all(dir).at("create", dir)?;
        self.write_directory(dir, first)
    }

    fn next_item(&mut self) -> Result<Item> {
        self.from.next_item().map_err(broke_off)
    }

    /// Writes `item` and those after it into the directory at `path`, up to its `Leave`. Only a failure of the stream
    /// is an error.
    fn write_directory(&mut self, path: &Path, mut item: Item) -> Result<()> {
        let mut dir = Directory { path, names: DirectoryNames::new(self.disk.fs.list(path).ok()) };
        loop {
            match item {
                Item::Leave => return Ok(()),
                Item::Enter(name) => match self.make_directory(&mut dir, &name) {
                    Ok(path) => {
                        let first = self.next_item()?;
                        self.write_directory(&path, first)?;
                    }
                    Err(error) => {
                        self.fail(&error);
                        self.from.pass_over_directory().map_err(broke_off)?;
                    }
                },
                Item::File(file) => {
                    let written = self.write_file(&mut dir, &file);
                    self.from.pass_over_file().map_err(broke_off)?;
                    match written {
                        // The sender has warned of this file, and counts it.
                        _ if !self.from.was_whole() => {}
                        Ok(outcome) => self.tally.add_file(outcome, file.size),
                        Err(error) => self.fail(&error),
                    }
                }
                Item::Skipped(_) | Item::Unlisted => {}
            }
            item = self.next_item()?;
        }
    }

    fn fail(&mut self, error: &Error) {
        self.tally.add_failure(error.kind());
        (self.disk.warn)(&error.to_string());
    }

    /// The path of `name` in `dir`, and what is there now.
    fn find_room(&self, dir: &Directory, name: &str) -> Result<(PathBuf, Option<Stat>)> {
        if !is_file_name(name) {
            return Err(skipped(dir, name, "a file cannot have this name"));
        }
        let path = dir.path.join(name);
        let found = if_present(self.disk.fs.stat(&path)).map_err(|error| cannot_create(&path, error))?;
        if found.is_some() && dir.names.is_taken(name) {
            let why = "this disk does not tell its name from that of another which was just written";
            return Err(skipped(dir, name, why));
        }
        Ok((path, found))
    }

    fn make_directory(&self, dir: &mut Directory, name: &str) -> Result<PathBuf> {
        let (path, found) = self.find_room(dir, name)?;
        match found {
            None => self.disk.fs.create_dir(&path, false).map_err(|error| cannot_create(&path, error))?,
            Some(found) if found.kind == FileKind::Dir => {}
            Some(_) => {
                return Err(skipped(dir, name, "a file or a link is in the directory's place; move it away"));
            }
        }
        dir.names.note_written(name, found.is_some());
        Ok(path)
    }

    /// After an error, a part of the file's bytes may not have been read.
    fn write_file(&mut self, dir: &mut Directory, file: &FileItem) -> Result<Outcome> {
        let (path, found) = self.find_room(dir, &file.name)?;
        let mode = Mode { executable: file.executable, private: file.private };
        let may_be_same = found.is_some_and(|found| found.kind == FileKind::File && found.len == file.size);
        let same = if may_be_same { open_if_same(&path, file) } else { None };
        let outcome = if let Some(same) = same {
            self.from.pass_over_file().map_err(broke_off)?;
            self.check_whole()?;
            self.set_mode(&same, &path, mode).at("write", &path)?
        } else {
            let mut partial = PartialFile::create(&self.disk, &path, mode)?;
            let mut to = BufWriter::with_capacity(64 << 10, &mut partial.writer);
            io::copy(&mut self.from, &mut to).and_then(|_| to.flush()).at("write", &path)?;
            drop(to);
            self.check_whole()?;
            partial.finish(mode)?;
            if found.is_some() { Outcome::Changed } else { Outcome::New }
        };
        dir.names.note_written(&file.name, found.is_some());
        Ok(outcome)
    }

    fn check_whole(&self) -> Result<()> {
        if self.from.was_whole() { Ok(()) } else { Err(broke_off(io::ErrorKind::UnexpectedEof.into())) }
    }

    /// Corrects the one thing that may be wrong with a file which has the right bytes.
    fn set_mode(&self, file: &File, path: &Path, mode: Mode) -> io::Result<Outcome> {
        let before = file.metadata()?;
        if mode.is_met_by(&before) {
            return Ok(Outcome::Unchanged);
        }
        self.disk.give_permissions(file, path, Some(&before), mode)?;
        Ok(if mode.is_met_by(&file.metadata()?) { Outcome::Changed } else { Outcome::Unchanged })
    }
}

fn skipped(dir: &Directory, name: &str, why: &str) -> Error {
    Error::refused(format_args!("skipped {name:?} in {}: {why}", dir.path.display()))
}

/// Opens the file at `path` if it has the bytes of `wanted`. One that cannot be read is taken to differ.
fn open_if_same(path: &Path, wanted: &FileItem) -> Option<File> {
    let file = File::open(path).ok()?;
    let mut hasher = sha2::Sha256::new();
    io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, &file), &mut hasher).ok()?;
    (Some(Sha256(hasher.finalize().into()).to_string()) == wanted.sha256).then_some(file)
}
