//! Every way in which bytes reach the folder. Nothing outside this layer holds a file of the folder open for writing.
//!
//! | Way | For |
//! |---|---|
//! | [`Folder::replace_with`] | A file that appears whole: a head, an index, a rewritten log, a large pack log |
//! | [`StreamedFile`] | A pack, a loose object or a generation, which is written under a temporary name and then renamed |
//! | [`Folder::write_in_place`] | A pack log that grows |
//! | [`AppendedLog`](super::AppendedLog) | An open day's log, which grows without a sync |
//!
//! All of them get their path from `own_path`, which keeps a machine within its own directory, and all their bytes pass
//! through an [`Output`], which encrypts them if the store is encrypted.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use leaflog_format::encryption::PageSize;
use leaflog_format::encryption::names::member_file;
use leaflog_format::{Hash, names};

use super::output::{Ending, FromStart, Output};
use super::{FileVersion, Folder};
use crate::error::{Error, IoContext, Result};
use crate::host::{File, FileKind, Fs, if_present};

/// Sync tools miss new bytes that come with the old size and nearly the old modified time.
const REPLACEMENT_GAP_NS: u64 = 2_000_000_000;
/// Those gaps add up when a file is replaced many times in a row, but they never date it further ahead than this.
const MAX_LEAD_NS: u64 = 30_000_000_000;
/// At that limit, each version is still dated later than the one before.
const LEAST_GAP_NS: u64 = 1_000_000;
const BUFFER_BYTES: usize = 1 << 20;
/// No file that grows in place comes near this length.
const MAX_GROWING_BYTES: u64 = 256 << 20;

impl Folder {
    /// Creates the directory that holds all machines' directories, and the folder itself if need be.
    pub fn create_machines_dir(&self) -> Result<()> {
        let dir = self.path(names::MACHINES);
        create_dirs(&*self.fs, &dir).at("create", &dir)
    }

    /// Creates this machine's directory. Only a caller who knows that this is the right folder may do so.
    pub fn create_own_dir(&self) -> Result<()> {
        // A link in the place of `machines`, or of an encrypted store's directory, would lead writes out of the folder.
        for above in self.path(names::MACHINES).ancestors().take_while(|above| **above != *self.root) {
            if if_present(self.fs.stat(above))
                .at("examine", above)?
                .is_some_and(|found| found.kind != FileKind::Dir)
            {
                return Err(not_a_directory(above));
            }
        }
        let dir = self.path(&names::machine_dir(self.me));
        create_dirs(&*self.fs, &dir).at("create", &dir)
    }

    /// Where to write one of this machine's files. Directories below the machine's own are created if
    /// `create`, never that one itself, and none of them may be a link.
    fn own_path(&self, name: &str, create: bool) -> Result<PathBuf> {
        let own = names::machine_dir(self.me);
        let below = name.strip_prefix(&own).and_then(|rest| rest.strip_prefix('/'));
        let mut parts = below.expect("a machine writes only in its own directory").split('/');
        let last = parts.next_back().unwrap_or_default();
        // A machine that waits for approval has to show its keys.
        if self.is_guest() && (self.lacks_own_dir() || name != member_file(self.me)) {
            return Err(self.guest_error());
        }
        if !self.is_present() {
            return Err(self.absent());
        }
        let mut path = self.path(&own);
        for part in parts {
            let parent = path.clone();
            path.push(part);
            match if_present(self.fs.stat(&path)).at("examine", &path)? {
                Some(found) if found.kind == FileKind::Dir => {}
                Some(_) => return Err(not_a_directory(&path)),
                None if create => match self.fs.create_dir(&path, false) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    made => made.and_then(|()| self.fs.sync_dir(&parent)).at("create", &path)?,
                },
                None => {}
            }
        }
        Ok(path.join(last))
    }

    /// Opens one of this machine's files for writing, creating it and its directories if need be.
    pub(super) fn open_write(&self, name: &str) -> Result<Box<dyn File>> {
        let path = self.own_path(name, true)?;
        self.fs.open_write(&path).at("write", &path)
    }

    /// Creates one of this machine's directories, and those above it.
    pub fn create_dir(&self, name: &str) -> Result<()> {
        self.own_path(&format!("{name}/"), true).map(drop)
    }

    /// Makes the name of one of this machine's files durable.
    pub fn sync_name(&self, name: &str) -> Result<()> {
        let path = self.path(name);
        let dir = path.parent().unwrap_or(&path);
        self.fs.sync_dir(dir).at("sync", dir)
    }

    /// Makes it durable that one of this machine's files is gone. Its directory may be gone too.
    pub fn sync_removal(&self, name: &str) -> Result<()> {
        let path = self.path(name);
        let dir = path.parent().unwrap_or(&path);
        if_present(self.fs.sync_dir(dir)).map(drop).at("sync", dir).map_err(Error::of_tidying)
    }

    /// The same for all files that have been removed from this machine's directory.
    pub fn sync_all_removals(&self) -> Result<()> {
        let dir = self.path(&names::machine_dir(self.me));
        self.fs.sync_dirs_beneath(&dir).at("sync", &dir)
    }

    /// Publishes one of this machine's files whole and durably, with the bytes that `fill` writes.
    pub fn replace_with(
        &self,
        name: &str,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let path = self.own_path(name, true)?;
        let old_time = self.fs.stat(&path).map(|old| old.modified_ns).ok();
        let replaced = self.fs.replace_with(&path, |file| {
            let mut output = FromStart::new(file, self.output_for(name));
            fill(&mut output)?;
            output.finish()?;
            let now = file.stat()?.modified_ns;
            if let Some(time) = old_time.map(|old| time_of_replacement(old, now)).filter(|&time| time > now) {
                // Some shares let nobody set a time. The file then keeps the one that it has.
                let _ = file.set_modified(time);
            }
            Ok(())
        });
        replaced.at("write", &path)
    }

    /// [`replace_with`](Self::replace_with) for bytes in memory.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.replace_with(name, |file| file.write_all(bytes))
    }

    /// Moves one of this machine's files or directories. It is durable after [`sync_name`](Self::sync_name).
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        let path = self.own_path(from, false)?;
        self.fs.rename(&path, &self.own_path(to, true)?).at("rename", &path)?;
        self.memory.destinations.lock().remove(from);
        Ok(())
    }

    /// Removes one of this machine's files, if it is there.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.own_path(name, false)?;
        self.memory.destinations.lock().remove(name);
        if_present(self.fs.remove_file(&path)).map(drop).at("remove", &path).map_err(Error::of_tidying)
    }

    /// Removes one of this machine's regular files if it `is_as_expected`, and returns how much of the disk that has freed.
    pub fn remove_if(
        &self,
        name: &str,
        is_as_expected: impl FnOnce(FileVersion) -> bool,
    ) -> Result<Option<u64>> {
        let path = self.path(name);
        let found =
            if_present(self.fs.stat(&path)).at("examine", &path)?.map(|stat| self.version_of(name, stat));
        let Some(found) = found.filter(|found| found.is_file() && is_as_expected(*found)) else {
            return Ok(None);
        };
        self.remove(name)?;
        Ok(Some(found.disk_bytes()))
    }

    /// Removes one of this machine's directories, unless something, such as litter, is still in it.
    pub fn remove_dir(&self, name: &str) -> Result<()> {
        let path = self.own_path(name, false)?;
        match self.fs.remove_dir(&path) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
            removed => if_present(removed).map(drop).at("remove", &path).map_err(Error::of_tidying),
        }
    }

    /// Durably puts `bytes` at `offset` in one of this machine's files, which starts with `header`. It says whether the
    /// header had to be written too, in which case the file is new and its name has yet to be synced.
    pub fn write_in_place(&self, name: &str, header: &[u8], offset: u64, bytes: &[u8]) -> Result<bool> {
        if self.has_pages(name) {
            return self.replace_part(name, header, offset, bytes).map(|()| false);
        }
        let file = self.open_write(name)?;
        // If the header merely cannot be read, writing it again does no harm.
        let is_new = self.open(name).and_then(|file| file.read(0, header.len())).as_deref() != Ok(header);
        let write = || {
            if is_new {
                Output::Plain(0).write(&*file, header, Ending::Now)?;
            }
            Output::Plain(offset).write(&*file, bytes, Ending::Now)?;
            file.sync()
        };
        write().at("write", &self.path(name))?;
        Ok(is_new)
    }

    /// Does the same for an encrypted file, by replacing it whole. A page that was torn in place would take earlier packs with
    /// it, which no cache holds. As in a plain file, what is lost reads as zeros, and all that is still right stays.
    fn replace_part(&self, name: &str, header: &[u8], offset: u64, bytes: &[u8]) -> Result<()> {
        let page_bytes = PageSize::of(name).plain();
        let mut content = Vec::new();
        match self.open(name) {
            Ok(old) => {
                for start in (0..old.len().min(MAX_GROWING_BYTES)).step_by(page_bytes) {
                    let page = old.read_sound_part(start, page_bytes)?;
                    if !page.is_empty() {
                        content.resize(start as usize, 0);
                        content.extend(page);
                    }
                }
            }
            Err(problem) if problem.reason.may_be_whole() => return Err(problem.into()),
            Err(_) => {}
        }
        let end = offset as usize + bytes.len();
        content.resize(content.len().max(end).max(header.len()), 0);
        content[..header.len()].copy_from_slice(header);
        content[offset as usize..end].copy_from_slice(bytes);
        self.replace(name, &content)
    }
}

/// A new file, written from its start and hashed on the way. It is removed if it is dropped unfinished.
pub(crate) struct StreamedFile {
    folder: Folder,
    name: String,
    file: Option<Box<dyn File>>,
    output: Output,
    /// What is appended here is written by [`spill`](Self::spill) or [`finish`](Self::finish).
    pub buffer: Vec<u8>,
    written: u64,
    hasher: blake3::Hasher,
}

impl StreamedFile {
    pub fn create(folder: &Folder, name: String) -> Result<Self> {
        // Whatever has the name is not written through: it may be a hard link to a file elsewhere.
        folder.remove(&name)?;
        let file = folder.open_write(&name)?;
        Ok(Self {
            folder: folder.clone(),
            output: folder.output_for(&name),
            name,
            file: Some(file),
            buffer: Vec::new(),
            written: 0,
            hasher: blake3::Hasher::new(),
        })
    }

    /// Says which name it is to get. Pages are bound to that, so in an encrypted store this must come before any is written.
    pub fn set_destination(&mut self, destination: &str) {
        if self.folder.has_pages(destination) {
            assert_eq!(self.written, 0, "some pages are bound to another name");
            self.output = self.folder.output_for(destination);
            self.folder.memory.destinations.lock().insert(self.name.clone(), destination.into());
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn len(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Whether [`spill`](Self::spill) would write.
    pub fn has_full_buffer(&self) -> bool {
        self.buffer.len() >= BUFFER_BYTES
    }

    /// Writes the buffer if it is large.
    pub fn spill(&mut self) -> Result<()> {
        if self.has_full_buffer() { self.write(Ending::Later) } else { Ok(()) }
    }

    fn write(&mut self, ending: Ending) -> Result<()> {
        let file = self.file.as_deref().expect("it is open until it is finished");
        let sync = |()| if ending == Ending::Now { file.sync() } else { Ok(()) };
        let written = self.output.write(file, &self.buffer, ending).and_then(sync);
        written.at("write", &self.folder.path(&self.name))?;
        self.hasher.update(&self.buffer);
        self.written = self.len();
        self.buffer.clear();
        Ok(())
    }

    /// Syncs the bytes, but not the name, and returns their hash.
    pub fn finish(&mut self) -> Result<Hash> {
        self.write(Ending::Now)?;
        self.file = None;
        Ok(self.hasher.finalize().into())
    }
}

impl Drop for StreamedFile {
    fn drop(&mut self) {
        if self.file.take().is_some() {
            // A full disk gets its space back. If this fails too, the next sweep removes the file.
            let _ = self.folder.remove(&self.name);
        }
    }
}

/// The earliest modified time for a file that `now` replaces one whose modified time is `old`.
fn time_of_replacement(old: u64, now: u64) -> u64 {
    let wanted = old.saturating_add(REPLACEMENT_GAP_NS).min(now.saturating_add(MAX_LEAD_NS));
    wanted.max(old.saturating_add(LEAST_GAP_NS))
}

fn not_a_directory(path: &Path) -> Error {
    Error::refused(format_args!("{} is not a real directory; move it away", path.display()))
}

/// Creates a directory of the folder and its missing parents, durably.
pub(super) fn create_dirs(fs: &dyn Fs, path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    match fs.create_dir(path, false) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create_dirs(fs, parent)?;
            match fs.create_dir(path, false) {
                // Another machine on this computer is creating the same store.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => made?,
            }
        }
        made => made?,
    }
    fs.sync_dir(parent)
}
