//! This machine's sealed files, each of which has a private copy before it is published.
//!
//! A new file goes three steps: it is written to the scratch directory, it is moved among the private copies before
//! the state names it, and only then is it copied into the folder. So it can be published again if a sync tool removes
//! it or rolls it back.
//!
//! The copies of the root, year and month indexes stay for good, so that this machine never builds on what the folder
//! says of it. The others stay until no peer is awaited.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use leaflog_format::Hash;
use leaflog_format::index::identify;

use super::output::{FromStart, Output};
use super::{Folder, FolderFile, Role};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::host::{Fs, Host, if_present};
use crate::problem::Problem;

const COPY_BYTES: u64 = 1 << 20;

/// A durable file in the scratch directory, which is removed when this is dropped.
pub(crate) struct NewFile {
    /// Its name in the folder.
    pub name: String,
    /// The hash by which an index or the state names it.
    pub hash: Hash,
    fs: Arc<dyn Fs>,
    path: PathBuf,
}

impl Drop for NewFile {
    fn drop(&mut self) {
        // What is left behind goes when the scratch directory is next cleared.
        let _ = self.fs.remove_file(&self.path);
    }
}

/// The name of the private copy of one version of a file.
pub(crate) fn private_name(name: &str, hash: Hash) -> String {
    Hash::of(&[name.as_bytes(), &hash.0].concat()).to_string()
}

pub(crate) struct OwnFiles {
    host: Host,
    pub(super) folder: Folder,
    copies: PathBuf,
    scratch: PathBuf,
}

impl OwnFiles {
    /// `state` is the private directory of this machine's id.
    pub fn new(host: Host, folder: Folder, state: &Path, scratch: PathBuf) -> Self {
        Self { host, folder, copies: state.join("kept"), scratch }
    }

    /// Removes the temporary files that an earlier process has left. What will not go costs only space.
    pub fn clear_scratch(&self) {
        for name in self.host.fs.list(&self.scratch).unwrap_or_default() {
            let _ = self.host.fs.remove_file(&self.scratch.join(name));
        }
    }

    /// Writes a new file with `fill`, which returns the file's name, its hash and whatever else its caller needs.
    pub fn write<T>(
        &self,
        fill: impl FnOnce(&mut dyn Write, &Path) -> Result<(String, Hash, T)>,
    ) -> Result<(NewFile, T)> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let fs = &self.host.fs;
        let path = self.scratch.join(format!("draft-{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        // It exists before the file does, so that a failure removes the file.
        let mut new = NewFile { name: String::new(), hash: Hash::default(), fs: fs.clone(), path };
        fs.create_private_dirs(&self.scratch).at("create", &new.path)?;
        let file = fs.open_write(&new.path).at("create", &new.path)?;
        file.set_len(0).at("create", &new.path)?;
        let (name, hash, rest) = fill(&mut FromStart::new(&*file, Output::Plain(0)), &new.path)?;
        file.sync().at("write", &new.path)?;
        new.name = name;
        new.hash = hash;
        Ok((new, rest))
    }

    /// [`write`](Self::write) for bytes in memory.
    pub fn write_bytes(&self, name: String, hash: Hash, bytes: &[u8]) -> Result<NewFile> {
        let (new, ()) =
            self.write(|to, path| to.write_all(bytes).at("write", path).map(|()| (name, hash, ())))?;
        Ok(new)
    }

    /// Makes a new file a private copy. Its name is durable after [`sync_copies`](Self::sync_copies).
    pub fn keep(&self, new: NewFile) -> Result<()> {
        let path = self.copies.join(private_name(&new.name, new.hash));
        self.host.fs.create_private_dirs(&self.copies).at("write", &path)?;
        self.host.fs.rename(&new.path, &path).at("write", &path)
    }

    pub fn sync_copies(&self) -> Result<()> {
        self.host.fs.sync_dir_and_parents(&self.copies, 1).at("sync", &self.copies)
    }

    /// Removes the copy that has this [`private_name`], if it is there.
    pub fn remove_copy(&self, private_name: &str) -> Result<()> {
        let path = self.copies.join(private_name);
        if_present(self.host.fs.remove_file(&path)).map(drop).at("remove", &path)
    }

    fn open_copy(&self, name: &str, hash: Hash) -> Result<FolderFile, Problem> {
        FolderFile::open_copy(&*self.host.fs, &self.copies.join(private_name(name, hash)), name)
    }

    /// Reads one version of a file from its private copy or, failing that, from the folder.
    pub(super) fn read<T>(
        &self,
        name: &str,
        hash: Hash,
        read: impl Fn(FolderFile) -> Result<T, Problem>,
    ) -> Result<T> {
        let from_copy = self.open_copy(name, hash).and_then(&read);
        from_copy.or_else(|_| self.folder.open(name).and_then(&read)).map_err(|problem| self.error(problem))
    }

    /// The error for a problem with one of this machine's own files.
    pub fn error(&self, problem: Problem) -> Error {
        self.folder.judge(self.folder.me(), problem, self.host.clock.now()).into()
    }

    /// Publishes a file from its private copy, once that has matched its hash.
    pub fn publish(&self, name: &str, hash: Hash) -> Result<()> {
        let hash_of = |file: FolderFile| match Role::of(name) {
            Role::Log(..) => file.hash(file.len()),
            _ => identify(file).map(|id| id.hash),
        };
        if self.open_copy(name, hash).and_then(hash_of) != Ok(hash) {
            return Err(Error::new(
                ErrorKind::Damaged,
                format_args!("the private copy of {name} cannot be read; run `agent doctor`"),
            ));
        }
        self.copy_into_folder(&self.copies.join(private_name(name, hash)), name)
    }

    /// Publishes a file that has been built again, and keeps no copy of it.
    pub fn publish_rebuilt(&self, new: NewFile) -> Result<()> {
        self.copy_into_folder(&new.path, &new.name)
    }

    fn copy_into_folder(&self, path: &Path, name: &str) -> Result<()> {
        let unreadable =
            |problem: Problem| io::Error::other(format!("its private copy is {}", problem.reason));
        let from = FolderFile::open_copy(&*self.host.fs, path, name).map_err(unreadable).at("read", path)?;
        self.folder.replace_with(name, |to| {
            for offset in (0..from.len()).step_by(COPY_BYTES as usize) {
                let len = COPY_BYTES.min(from.len() - offset) as usize;
                to.write_all(&from.read(offset, len).map_err(unreadable)?)?;
            }
            Ok(())
        })
    }
}
