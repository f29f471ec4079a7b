//! A directory in memory that can fail and lose power.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Mutex, MutexGuard};

use leaflog_cache::Storage;

#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<State>>);

#[derive(Clone, Default)]
pub struct State {
    pub files: BTreeMap<String, File>,
    pub calls: u64,
    /// The value of `calls` at which one call fails.
    pub fail_at: Option<u64>,
}

#[derive(Clone, Default, PartialEq)]
pub struct File {
    pub bytes: Vec<u8>,
    synced: bool,
}

impl Disk {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn copy(&self) -> Disk {
        Disk(Arc::new(Mutex::new(self.state().clone())))
    }

    /// Each file that was not synced is lost, cut or zeroed.
    pub fn cut_power(&self, rng: &mut fastrand::Rng) {
        self.state().files.retain(|_, file| {
            if !file.synced {
                let from = rng.usize(..=file.bytes.len());
                if rng.bool() { file.bytes.truncate(from) } else { file.bytes[..from].fill(0) }
            }
            file.synced || rng.bool()
        });
    }

    fn call(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        state.calls += 1;
        if state.fail_at == Some(state.calls) { Err(ErrorKind::StorageFull.into()) } else { Ok(state) }
    }
}

impl Storage for Disk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.call()?.files.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        Ok(self.call()?.files.get(name).ok_or(ErrorKind::NotFound)?.bytes.clone())
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.call()?.files.insert(name.into(), File { bytes: bytes.into(), synced: true });
        // It can also fail after it has taken effect.
        self.call().map(drop)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn Write>> {
        let replaced = self.call()?.files.insert(name.into(), File::default());
        assert!(replaced.is_none(), "{name} was written twice");
        Ok(Box::new(Appender(self.clone(), name.into())))
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        self.call()?.files.get_mut(name).ok_or(ErrorKind::NotFound)?.synced = true;
        Ok(())
    }

    fn map(&self, name: &str) -> io::Result<Box<dyn leaflog_cache::Mapping>> {
        Ok(Box::new(self.read(name)?))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.call()?.files.remove(name).map(drop).ok_or(ErrorKind::NotFound.into())
    }
}

struct Appender(Disk, String);

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.call()?.files.get_mut(&self.1).unwrap().bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
