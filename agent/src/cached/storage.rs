//! The cache's directory, on the host's file system.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leaflog_cache::{Cache, Storage, Tuning};

use super::{Cached, keys};
use crate::error::{IoContext, Result};
use crate::host::{Appender, Fs, Mapped, if_present};

/// The name of a file that a reader leaves when it meets damage and has no engine to rebuild the cache.
const DAMAGED: &str = "damaged";
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct CacheDir {
    fs: Arc<dyn Fs>,
    dir: PathBuf,
}

impl CacheDir {
    pub fn new(fs: Arc<dyn Fs>, cache: &Path) -> Self {
        Self { fs, dir: cache.join("index") }
    }

    /// The cache at its last checkpoint, or an empty one.
    pub fn open(&self, tuning: Tuning) -> Result<(Cache, Cached)> {
        let (cache, snapshot) = Cache::open(Arc::new(self.clone()), keys::SCHEMA, tuning)?;
        let marker = self.dir.with_file_name(DAMAGED);
        // If the marker is lost too early, the damage is only met again.
        let snapshot = if self.fs.remove_file(&marker).is_ok() { cache.empty() } else { snapshot };
        Ok((cache, Cached(snapshot)))
    }

    /// Has the next [`CacheDir::open`] start afresh.
    pub fn mark_damaged(&self) {
        // Without the marker, the next process meets the same damage, and rebuilds the cache then.
        let _ = self.fs.open_write(&self.dir.with_file_name(DAMAGED));
    }

    /// The directory of the SQLite file that holds the tables.
    pub fn tables(&self) -> PathBuf {
        self.dir.with_file_name("tables")
    }

    /// Deletes that file. It goes before its write-ahead log, without which it might not be whole.
    pub fn remove_tables(&self) -> Result<()> {
        let dir = self.tables();
        for name in if_present(self.fs.list(&dir)).at("list", &dir)?.unwrap_or_default() {
            let file = dir.join(name);
            if_present(self.fs.remove_file(&file)).at("remove", &file)?;
        }
        Ok(())
    }

    /// The directory may be deleted at any time, so it is made for each new file.
    fn new_path(&self, name: &str) -> io::Result<PathBuf> {
        self.fs.create_private_dirs(&self.dir)?;
        Ok(self.dir.join(name))
    }
}

impl Storage for CacheDir {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(if_present(self.fs.list(&self.dir))?.unwrap_or_default())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let file = self.fs.open(&self.dir.join(name))?;
        file.read_vec(0, file.stat()?.len.min(MAX_MANIFEST_BYTES) as usize)
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.new_path(name)?;
        // Before the first checkpoint, the directories that lead here become durable. Otherwise a power cut could take
        // the whole cache, and reads would go backwards wherever the folder has lost files since.
        if if_present(self.fs.stat(&path))?.is_none() {
            self.fs.sync_dir_and_parents(self.dir.parent().unwrap_or(&self.dir), 2)?;
        }
        self.fs.replace(&path, bytes)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn io::Write>> {
        // An old file of this name is removed and not truncated, because a reader may still have it mapped.
        let path = self.new_path(name)?;
        if_present(self.fs.remove_file(&path))?;
        Ok(Box::new(Appender::new(self.fs.open_write(&path)?)))
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        let path = self.dir.join(name);
        self.fs.stat(&path)?;
        self.fs.open_write(&path)?.sync()
    }

    fn map(&self, name: &str) -> io::Result<Mapped> {
        self.fs.map(&self.dir.join(name))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.fs.remove_file(&self.dir.join(name))
    }
}
