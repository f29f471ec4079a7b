//! The synced folder: anyone's files for reading, and one machine's directory for writing.
//!
//! Files are named by their path within the folder, with `/` between the parts. A failed read is a
//! [`Problem`], since the file may be late; a failed write is an error.

mod machine_files;
mod mark;
mod open_log;
mod own_days;
mod own_files;
mod verified;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leaflog_format::{MachineId, names};

pub(crate) use self::machine_files::{LOG_PARTS, TopFile};
pub use self::mark::Mark;
pub(crate) use self::open_log::AppendedLog;
pub(crate) use self::own_days::LOG_LIST;
pub(crate) use self::own_files::{NewFile, OwnFiles, private_name};
pub(crate) use self::verified::{Check, Fingerprint, Verified};
use crate::error::{Error, IoContext, Result};
use crate::host::{File, FileKind, Fs, Stat, if_present};
use crate::problem::{Problem, Reason};

/// Sync tools miss new bytes that come with the old size and nearly the old modified time.
const REPLACEMENT_GAP_NS: u64 = 2_000_000_000;

/// One machine's access to the folder.
#[derive(Clone)]
pub(crate) struct Folder {
    fs: Arc<dyn Fs>,
    root: Arc<Path>,
    me: MachineId,
    verified: Arc<Verified>,
}

/// A file of the folder, open for reading.
pub(crate) struct FolderFile {
    pub name: String,
    pub stat: Stat,
    file: Box<dyn File>,
}

impl FolderFile {
    /// Opens the file at `path`, which is the folder's file `name` or a private copy of it.
    fn open(fs: &dyn Fs, path: &Path, name: &str) -> Result<Self, Problem> {
        let opened = fs.open(path).and_then(|file| Ok((file.stat()?, file)));
        match opened.map_err(|error| Problem::io(name, &error))? {
            (stat, file) if stat.kind == FileKind::File => Ok(Self { name: name.into(), stat, file }),
            _ => Err(Problem::new(name, Reason::Unreadable)),
        }
    }

    /// Exactly `len` bytes at `offset`. Nothing is allocated for bytes that the file does not have.
    pub fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>, Problem> {
        if offset.checked_add(len as u64).is_none_or(|end| end > self.stat.len) {
            return Err(self.problem(Reason::Short));
        }
        let bytes = self.file.read_vec(offset, len).map_err(|error| Problem::io(&self.name, &error))?;
        if bytes.len() == len { Ok(bytes) } else { Err(self.problem(Reason::Short)) }
    }

    /// Fills `bytes` from `offset`.
    pub fn read_into(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Problem> {
        let read = self.file.read_at(bytes, offset).map_err(|error| Problem::io(&self.name, &error))?;
        if read == bytes.len() { Ok(()) } else { Err(self.problem(Reason::Short)) }
    }

    pub fn problem(&self, reason: Reason) -> Problem {
        Problem::new(&self.name, reason)
    }
}

impl Folder {
    pub fn new(fs: Arc<dyn Fs>, root: &Path, me: MachineId) -> Self {
        Self { fs, root: root.into(), me, verified: Arc::default() }
    }

    /// The same folder, for a machine that has taken the id `me`.
    pub fn written_by(&self, me: MachineId) -> Self {
        Self { me, ..self.clone() }
    }

    /// Which versions of its files have passed which checks.
    pub fn verified(&self) -> &Verified {
        &self.verified
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The machine that writes through this.
    pub fn me(&self) -> MachineId {
        self.me
    }

    pub fn path(&self, name: &str) -> PathBuf {
        let mut path = self.root.to_path_buf();
        path.extend(name.split('/'));
        path
    }

    pub fn stat(&self, name: &str) -> Result<Stat, Problem> {
        self.fs.stat(&self.path(name)).map_err(|error| Problem::io(name, &error))
    }

    /// The names in a directory, sorted; none if it is missing.
    pub fn list(&self, dir: &str) -> Result<Vec<String>, Problem> {
        let names = if_present(self.fs.list(&self.path(dir))).map_err(|error| Problem::io(dir, &error))?;
        Ok(names.unwrap_or_default())
    }

    pub fn open(&self, name: &str) -> Result<FolderFile, Problem> {
        FolderFile::open(&*self.fs, &self.path(name), name)
    }

    /// A whole file, which is mismatched if it is longer than `max_bytes`.
    pub fn read(&self, name: &str, max_bytes: u64) -> Result<Vec<u8>, Problem> {
        let file = self.open(name)?;
        if file.stat.len > max_bytes {
            return Err(file.problem(Reason::Mismatched));
        }
        file.read(0, file.stat.len as usize)
    }

    /// Whether this machine's directory is there. If not, the folder is unmounted or is another one.
    pub fn is_present(&self) -> bool {
        self.stat(&format!("machines/{}", self.me)).is_ok_and(|found| found.kind == FileKind::Dir)
    }

    /// The error for work that cannot wait for a folder that is away.
    pub fn absent(&self) -> Error {
        Error::refused(format_args!(
            "the folder {} is missing, or holds another store: it has no machines/{}; mount it or move it back",
            self.root.display(),
            self.me
        ))
    }

    /// Creates the directory that holds all machines' directories, and the folder itself if need be.
    pub fn create_machines_dir(&self) -> Result<()> {
        let dir = self.path(names::MACHINES);
        create_dirs(&*self.fs, &dir).at("create", &dir)
    }

    /// Creates this machine's directory. Only a caller who knows that this is the right folder may do so.
    pub fn create_own_dir(&self) -> Result<()> {
        // A link in the place of `machines` would lead this machine's writes out of the folder.
        let machines = self.path(names::MACHINES);
        let found = if_present(self.fs.stat(&machines)).at("examine", &machines)?;
        if found.is_some_and(|found| found.kind != FileKind::Dir) {
            return Err(not_a_directory(&machines));
        }
        let dir = self.path(&names::machine_dir(self.me));
        create_dirs(&*self.fs, &dir).at("create", &dir)
    }

    /// Where to write one of this machine's files. Directories below the machine's own are created if
    /// `create`, never that one itself, and none of them may be a link.
    fn own_path(&self, name: &str, create: bool) -> Result<PathBuf> {
        let own = format!("machines/{}", self.me);
        let below = name.strip_prefix(&own).and_then(|rest| rest.strip_prefix('/'));
        let mut parts = below.expect("a machine writes only in its own directory").split('/');
        let last = parts.next_back().unwrap_or_default();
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
    pub fn open_write(&self, name: &str) -> Result<Box<dyn File>> {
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

    /// Publishes one of this machine's files whole and durably, with the bytes that `fill` writes.
    pub fn replace_with(&self, name: &str, fill: impl FnOnce(&dyn File) -> io::Result<()>) -> Result<()> {
        let path = self.own_path(name, true)?;
        let earliest =
            self.fs.stat(&path).map_or(0, |old| old.modified_ns.saturating_add(REPLACEMENT_GAP_NS));
        let replaced = self.fs.replace_with(&path, |file| {
            fill(file)?;
            if file.stat()?.modified_ns < earliest { file.set_modified(earliest) } else { Ok(()) }
        });
        replaced.at("write", &path)
    }

    /// [`replace_with`](Self::replace_with) for bytes in memory.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.replace_with(name, |file| file.write_at(bytes, 0))
    }

    /// Moves one of this machine's files or directories. It is durable after [`sync_name`](Self::sync_name).
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        let (from, to) = (self.own_path(from, false)?, self.own_path(to, true)?);
        self.fs.rename(&from, &to).at("rename", &from)
    }

    /// Removes one of this machine's files, if it is there.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.own_path(name, false)?;
        if_present(self.fs.remove_file(&path)).map(drop).at("remove", &path)
    }

    /// Removes one of this machine's directories, unless something, such as litter, is still in it.
    pub fn remove_dir(&self, name: &str) -> Result<()> {
        let path = self.own_path(name, false)?;
        match self.fs.remove_dir(&path) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
            removed => if_present(removed).map(drop).at("remove", &path),
        }
    }
}

fn not_a_directory(path: &Path) -> Error {
    Error::refused(format_args!("{} is not a real directory; move it away", path.display()))
}

/// Creates a directory of the folder and its missing parents, durably.
fn create_dirs(fs: &dyn Fs, path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    match fs.create_dir(path, false) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create_dirs(fs, parent)?;
            fs.create_dir(path, false)?;
        }
        made => made?,
    }
    fs.sync_dir(parent)
}
