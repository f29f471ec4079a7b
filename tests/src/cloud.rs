//! A cloud drive for the real programs: the real disk, on which a test can turn files into placeholders.
//!
//! The test and the program share a directory. Its file `evicted` says which files are placeholders and how
//! they behave, and the program leaves a line in `hung` for each read that starts to hang.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

use leaflog::internals::{File, Fs, Host, Lock, Mapped, Stat};
use serde::{Deserialize, Serialize};

use crate::programs::Agent;

/// Names the shared directory. Unless that exists when the program starts, the disk is the plain one.
pub(crate) const VARIABLE: &str = "LEAFLOG_TEST_CLOUD";

/// What a placeholder does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    /// Opening it waits for the download.
    OpenHangs,
    /// Reading it waits for the download.
    ReadHangs,
    /// Reading it is an error.
    ReadFails,
    /// Opening it panics, as a mistake in Leaflog would.
    OpenPanics,
    /// Reading it waits, once its start has been read.
    HangsMidway,
    /// It gains a byte with every read.
    Grows,
    /// Its name stands for every other that differs only in case.
    IgnoresCase,
}

/// The drive of one home.
#[derive(Clone)]
pub struct Drive(PathBuf);

impl Drive {
    /// Puts the programs that `agent` starts from now on onto a drive.
    pub fn of(agent: &Agent) -> Self {
        let dir = agent.home.with_extension("cloud");
        fs::create_dir(&dir).unwrap();
        Self(dir)
    }

    /// Makes placeholders of the files that have `part` in their path.
    pub fn evict(&self, part: &str, fault: Fault) {
        fs::write(self.0.join("next"), serde_json::to_vec(&(part, fault)).unwrap()).unwrap();
        fs::rename(self.0.join("next"), self.0.join("evicted")).unwrap();
    }

    /// Brings their bytes back, which ends the reads that hang.
    pub fn download(&self) {
        fs::remove_file(self.0.join("evicted")).unwrap();
    }

    /// How many reads have ever begun to hang.
    pub fn hung(&self) -> usize {
        fs::read_to_string(self.0.join("hung")).unwrap_or_default().lines().count()
    }

    fn has(&self, path: &Path, wanted: Fault) -> bool {
        let Ok(evicted) = fs::read(self.0.join("evicted")) else { return false };
        let (part, fault): (String, Fault) = serde_json::from_slice(&evicted).unwrap();
        fault == wanted && path.to_string_lossy().replace('\\', "/").contains(&part)
    }

    /// The name under which the disk has `path`.
    fn spelling(&self, path: &Path) -> PathBuf {
        let lower = |path: &Path| path.to_string_lossy().to_lowercase();
        let dir = path.parent().filter(|_| self.has(path, Fault::IgnoresCase));
        let siblings = dir.into_iter().flat_map(fs::read_dir).flatten().flatten();
        siblings.map(|found| found.path()).find(|found| lower(found) == lower(path)).unwrap_or(path.into())
    }

    fn hang_if(&self, path: &Path, fault: Fault) -> io::Result<()> {
        if self.has(path, fault) {
            fs::File::options().append(true).create(true).open(self.0.join("hung"))?.write_all(b"\n")?;
        }
        while self.has(path, fault) {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}

/// The host of a program that a test has started.
pub fn host() -> Host {
    let real = Host::real();
    match env::var_os(VARIABLE).map(PathBuf::from).filter(|dir| dir.is_dir()) {
        Some(dir) => Host { fs: Arc::new(Cloud { disk: real.fs.clone(), drive: Drive(dir) }), ..real },
        None => real,
    }
}

struct Cloud {
    disk: Arc<dyn Fs>,
    drive: Drive,
}

struct CloudFile {
    file: Box<dyn File>,
    path: PathBuf,
    drive: Drive,
}

/// Passes these methods on to a field.
macro_rules! pass_on {
    ($field:ident: $($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $kind),*) -> io::Result<$result> { self.$field.$name($($argument),*) })*
    };
}

impl Fs for Cloud {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let file = self.disk.open(path)?;
        assert!(!self.drive.has(path, Fault::OpenPanics), "a panic that the test asked for");
        self.drive.hang_if(path, Fault::OpenHangs)?;
        Ok(Box::new(CloudFile { file, path: path.into(), drive: self.drive.clone() }))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        self.disk.stat(&self.drive.spelling(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.disk.rename(from, &self.drive.spelling(to))
    }

    pass_on! { disk:
        open_write(path: &Path) -> Box<dyn File>;
        list(dir: &Path) -> Vec<String>;
        create_dir(path: &Path, private: bool) -> ();
        remove_file(path: &Path) -> ();
        remove_dir(path: &Path) -> ();
        sync_dir(path: &Path) -> ();
        map(path: &Path) -> Mapped;
        try_lock(path: &Path) -> Option<Lock>;
    }
}

impl File for CloudFile {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        self.drive.hang_if(&self.path, Fault::ReadHangs)?;
        if offset > 0 {
            self.drive.hang_if(&self.path, Fault::HangsMidway)?;
        }
        if self.drive.has(&self.path, Fault::Grows) {
            fs::File::options().append(true).open(&self.path)?.write_all(b"\n")?;
        }
        if self.drive.has(&self.path, Fault::ReadFails) {
            return Err(io::Error::other("the cloud is out of reach"));
        }
        self.file.read_at(into, offset)
    }

    pass_on! { file:
        write_at(bytes: &[u8], offset: u64) -> ();
        set_len(len: u64) -> ();
        set_modified(nanos: u64) -> ();
        sync() -> ();
        stat() -> Stat;
    }
}
