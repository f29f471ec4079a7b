//! The synced folder: anyone's files for reading, and one machine's directory for writing. Nothing outside this layer
//! opens or measures a file there.
//!
//! Files are named by their path within the folder, with `/` between the parts. A failed read is a [`Problem`], since the
//! file may be late; a failed write is an error.
//!
//! Encryption ends here too. In an encrypted store, names count from the store's own directory, and callers see only plaintext
//! that a member has signed for its place.

mod copy;
mod doubts;
mod encrypted;
mod evicted;
mod file;
mod forgotten;
mod key_files;
mod kinds;
mod layout;
mod litter;
mod machine_files;
mod mark;
mod open_log;
mod output;
mod own_days;
mod own_files;
mod page_reader;
mod probe;
mod problems;
mod real_path;
mod sizes;
mod verified;
mod version;
mod walk;
mod write;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use leaflog_format::{MachineId, names};
use parking_lot::{Mutex, RwLock};

pub(crate) use self::doubts::Doubts;
use self::encrypted::Access;
pub(crate) use self::evicted::NoDownloads;
pub(crate) use self::file::FolderFile;
pub(crate) use self::key_files::Outsiders;
use self::key_files::SetAside;
pub(crate) use self::kinds::{Role, original_of};
pub(crate) use self::layout::Layout;
pub(crate) use self::litter::Litter;
pub(crate) use self::machine_files::{LOG_PARTS, TopFile, whole_batches};
pub use self::mark::Mark;
pub(crate) use self::open_log::AppendedLog;
pub(crate) use self::own_days::LOG_LIST;
pub(crate) use self::own_files::{NewFile, OwnFiles, private_name};
pub(crate) use self::problems::{Finding, Findings};
pub(crate) use self::real_path::{is_known_to_be_synced, resolve};
pub(crate) use self::verified::{Check, Verified};
pub(crate) use self::version::{FileVersion, Fingerprint};
pub(crate) use self::walk::{Visit, Visitor, find_day, walk};
pub(crate) use self::write::StreamedFile;
use crate::error::{DESCRIPTOR_ADVICE, Error, ErrorKind};
use crate::host::{Fs, if_present, is_out_of_descriptors};
use crate::keyring::Keyring;
use crate::problem::{Problem, Reason};

/// One machine's access to the folder.
#[derive(Clone)]
pub(crate) struct Folder {
    fs: Arc<dyn Fs>,
    root: Arc<Path>,
    /// The store's directory, which for a plain store is `root`.
    dir: Arc<Path>,
    me: MachineId,
    keyring: Option<Arc<Keyring>>,
    access: Access,
    memory: Arc<Memory>,
}

/// What all clones of one [`Folder`] have in common.
#[derive(Default)]
struct Memory {
    verified: Verified,
    doubts: Doubts,
    /// How often a file could not be opened because too many were open.
    shortages: AtomicU64,
    /// If this machine is a *guest*, which could not create its directory and so only reads: the machines that it found
    /// when it joined. Otherwise none.
    guest_of: Mutex<Vec<MachineId>>,
    /// Held for writing while the last page of an encrypted log is being replaced.
    appending: RwLock<()>,
    /// For each encrypted file that has a temporary name, the name that it is to get.
    destinations: Mutex<BTreeMap<String, String>>,
    set_aside: Mutex<SetAside>,
    outsiders: Mutex<Outsiders>,
}

impl Folder {
    /// The plain store in `root`.
    pub fn new(fs: Arc<dyn Fs>, root: &Path, me: MachineId) -> Self {
        let root: Arc<Path> = root.into();
        Self {
            fs,
            dir: root.clone(),
            root,
            me,
            keyring: None,
            access: Access::Members,
            memory: Arc::default(),
        }
    }

    /// The same folder, for a machine that has taken the id `me`.
    pub fn written_by(&self, me: MachineId) -> Self {
        Self { me, ..self.clone() }
    }

    /// A private directory at `root` that is laid out as the folder is, for spare copies of the files of `machine`. They
    /// have the same names, and are never encrypted.
    pub fn mirror(&self, root: &Path, machine: MachineId) -> Self {
        Self { keyring: self.keyring.clone(), ..Self::new(self.fs.clone(), root, machine) }.as_stored()
    }

    /// Which versions of its files have passed which checks.
    pub fn verified(&self) -> &Verified {
        &self.memory.verified
    }

    /// What readers have failed to read.
    pub fn doubts(&self) -> &Doubts {
        &self.memory.doubts
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The machine that writes through this.
    pub fn me(&self) -> MachineId {
        self.me
    }

    /// Where a name lies on this computer. Outside this layer, it serves only for messages and for watching directories.
    pub fn path(&self, name: &str) -> PathBuf {
        let mut path = self.dir.to_path_buf();
        path.extend(name.split('/'));
        path
    }

    pub fn stat(&self, name: &str) -> Result<FileVersion, Problem> {
        let stat = self
            .must_be_safe_to_name(name)
            .and_then(|()| self.fs.stat(&self.path(name)))
            .map_err(|error| Problem::io(name, &error))?;
        Ok(self.version_of(name, stat))
    }

    /// Fails unless a file has at least `len` bytes.
    pub fn check_min_len(&self, name: &str, len: u64) -> Result<(), Problem> {
        if self.stat(name)?.len() < len { Err(Problem::new(name, Reason::Short)) } else { Ok(()) }
    }

    /// Fails unless a file has exactly `len` bytes.
    pub fn check_len(&self, name: &str, len: u64) -> Result<FileVersion, Problem> {
        let found = self.stat(name)?;
        match found.len().cmp(&len) {
            Ordering::Less => Err(Problem::new(name, Reason::Short)),
            Ordering::Equal => Ok(found),
            Ordering::Greater => Err(Problem::new(name, Reason::Mismatched)),
        }
    }

    /// The names in a directory, sorted; none if it is missing.
    pub fn list(&self, dir: &str) -> Result<Vec<String>, Problem> {
        let names = if_present(self.open_with(dir, |path| self.fs.list(path)))
            .map_err(|error| Problem::io(dir, &error))?;
        Ok(names.unwrap_or_default())
    }

    pub fn open(&self, name: &str) -> Result<FolderFile, Problem> {
        self.decrypting(FolderFile::of(self.open_with(name, |path| self.fs.open(path)), name)?)
    }

    /// Makes a call that opens a file or a directory for reading.
    fn open_with<T>(&self, name: &str, call: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        self.must_not_be_spared(name)?;
        self.must_be_safe_to_name(name)?;
        let outcome = call(&self.path(name));
        if outcome.as_ref().is_err_and(is_out_of_descriptors) {
            self.memory.shortages.fetch_add(1, Relaxed);
        }
        outcome
    }

    /// How often a file could not be opened because too many were open.
    pub fn shortages(&self) -> u64 {
        self.memory.shortages.load(Relaxed)
    }

    /// Fails if there have been more [`shortages`](Self::shortages) than `before`. Whatever has seemed to be late or
    /// damaged since then may be neither.
    pub fn must_have_had_descriptors(&self, before: u64) -> Result<(), Error> {
        if self.shortages() == before {
            return Ok(());
        }
        let what = "the folder cannot be read, because this process may open no more files";
        Err(Error::new(ErrorKind::Io, format_args!("{what}; {DESCRIPTOR_ADVICE}")))
    }

    /// How many more bytes the folder's disk would take, if it says.
    pub fn free_bytes(&self) -> Option<u64> {
        self.fs.free_bytes(&self.root)
    }

    /// A whole file, which is mismatched if it is longer than `max_bytes`.
    pub fn read(&self, name: &str, max_bytes: u64) -> Result<Vec<u8>, Problem> {
        let file = self.open(name)?;
        if file.len() > max_bytes {
            return Err(file.problem(Reason::Mismatched));
        }
        file.read(0, file.len() as usize)
    }

    /// Whether this machine's directory is there. If not, the folder is unmounted or is another one. For a guest, the
    /// directory of any machine that it found when it joined will do.
    pub fn is_present(&self) -> bool {
        let has_dir = |machine| self.stat(&names::machine_dir(machine)).is_ok_and(|found| found.is_dir());
        let guest_of = self.memory.guest_of.lock().clone();
        if guest_of.is_empty() { has_dir(self.me) } else { guest_of.into_iter().any(has_dir) }
    }

    /// Whether this machine only reads: it could not create its directory, or it is no member of an encrypted store.
    pub fn is_guest(&self) -> bool {
        self.lacks_own_dir() || self.keyring.as_ref().is_some_and(|keyring| !keyring.keys().may_write())
    }

    fn lacks_own_dir(&self) -> bool {
        !self.memory.guest_of.lock().is_empty()
    }

    pub fn set_guest_of(&self, machines: &[MachineId]) {
        *self.memory.guest_of.lock() = machines.to_vec();
    }

    /// The error for anything that a guest tries to write.
    pub fn guest_error(&self) -> Error {
        if let Some(refusal) = self.refusal_of_non_member().filter(|_| !self.lacks_own_dir()) {
            return refusal;
        }
        Error::refused(format_args!(
            "this machine only reads, because it cannot write to {}; once it can, it joins at its next start",
            self.root.display()
        ))
    }

    /// The error for work that cannot wait for a folder that is away.
    pub fn absent(&self) -> Error {
        Error::refused(format_args!(
            "the folder {} is missing, or holds another store: it has no {}machines/{}; mount it or move it back",
            self.root.display(),
            self.store_prefix(),
            self.me
        ))
    }
}
