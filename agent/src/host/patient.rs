//! Reads of the folder that give up. A cloud placeholder's read may hang for ever, and cannot be cancelled.
//!
//! So whatever may wait for a download runs on a helper thread, which is left behind if it takes too long.
//! The file then fails at once, until that thread comes back: by then the download is over, or has failed.
//!
//! Since all use of the folder passes here, this is also where a listener hears of writes to it.

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{File, Fs, Lock, Mapped, Stat};

/// How long a read may take in work that somebody asked for: long enough for a disk to spin up, or for a small download.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long a read may take in work that will be repeated anyway.
const HURRIED: Duration = Duration::from_millis(500);
/// Placeholders come in crowds, so once one hangs, hurried work gives the next ones less time.
const HURRIED_AGAIN: Duration = Duration::from_millis(50);
/// A long read gets the time that it would take at this speed, on top.
const SLOW_BYTES_PER_SECOND: f64 = 4e6;
/// With this many threads left behind, no more are risked.
const MAX_STUCK: usize = 256;
/// How many threads are kept for later reads.
const MAX_IDLE: usize = 4;
/// How long a thread polls for a message before it goes to sleep.
const POLLING_TIME: Duration = Duration::from_micros(50);

thread_local! {
    static IN_A_HURRY: Cell<bool> = const { Cell::new(false) };
}

/// While it lives, this thread's reads give up within a second.
pub(crate) struct Hurry {
    was_in_a_hurry: bool,
}

impl Hurry {
    pub fn begin() -> Self {
        Self { was_in_a_hurry: IN_A_HURRY.replace(true) }
    }
}

impl Drop for Hurry {
    fn drop(&mut self) {
        IN_A_HURRY.set(self.was_in_a_hurry);
    }
}

/// A listener that is told the path within the folder of each file that has just been written, renamed or removed.
pub type OnWrite = Arc<dyn Fn(&Path) + Send + Sync>;

/// A file system on which no read beneath one folder waits for ever.
#[derive(Clone)]
pub struct Patient {
    fs: Arc<dyn Fs>,
    folder: Arc<Path>,
    helpers: Arc<Helpers>,
    on_write: OnWrite,
}

impl Patient {
    /// Guards the reads of `fs` that are beneath `folder`.
    pub fn new(fs: Arc<dyn Fs>, folder: &Path, on_write: OnWrite) -> Self {
        Self { fs, folder: folder.into(), helpers: Arc::default(), on_write }
    }

    fn wrap(&self, file: Box<dyn File>, path: &Path) -> Box<dyn File> {
        Box::new(PatientFile { file: file.into(), path: path.into(), fs: self.clone() })
    }

    fn report_write(&self, path: &Path) {
        if let Ok(within) = path.strip_prefix(&self.folder) {
            (self.on_write)(within);
        }
    }
}

/// The message that comes within [`POLLING_TIME`], if one does. Files are opened in runs, and going to sleep costs more
/// than opening one.
fn poll_briefly<T>(from: &Receiver<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        if let Ok(message) = from.try_recv() {
            return Some(message);
        }
        // The other thread may be waiting for this very core.
        std::thread::yield_now();
        if started.elapsed() >= POLLING_TIME {
            return None;
        }
    }
}

type ReadJob = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Helpers {
    idle: Mutex<Vec<Sender<ReadJob>>>,
    /// One entry for each thread that was left behind, which removes it when it comes back.
    stuck: Mutex<Vec<Arc<Path>>>,
}

fn hangs() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "reading it hangs, as a cloud placeholder's does")
}

impl Helpers {
    /// How long a read of `bytes` from `path` may take. It is an error if that read should not be tried at all.
    fn patience_for(&self, path: &Path, bytes: usize) -> io::Result<Duration> {
        let stuck = self.stuck.lock();
        if stuck.len() >= MAX_STUCK || stuck.iter().any(|other| **other == *path) {
            return Err(hangs());
        }
        let hurried = if stuck.is_empty() { HURRIED } else { HURRIED_AGAIN };
        drop(stuck);
        let patience = if IN_A_HURRY.get() { hurried } else { PATIENCE };
        Ok(patience + Duration::from_secs_f64(bytes as f64 / SLOW_BYTES_PER_SECOND))
    }

    /// Has a helper thread do `work`, which reads `bytes` from `path`, and gives up if that takes too long.
    fn run<T: Send + 'static>(
        self: &Arc<Self>,
        path: &Path,
        bytes: usize,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let patience = self.patience_for(path, bytes)?;
        let path = Arc::<Path>::from(path);
        let (reply, replied) = mpsc::sync_channel(1);
        let helpers = self.clone();
        let own_path = path.clone();
        let helper = self.start(Box::new(move || {
            // A panic goes to the caller. Ending this thread would make the file seem to hang for ever.
            let outcome = panic::catch_unwind(AssertUnwindSafe(work));
            // The reply is sent under the lock, so that the caller either gets the reply or has already made its entry.
            let mut stuck = helpers.stuck.lock();
            stuck.retain(|other| !Arc::ptr_eq(other, &own_path));
            // Nobody listens if the caller has given up, and has reported that the file hangs.
            let _ = reply.send(outcome);
        }))?;
        let mut outcome = poll_briefly(&replied).or_else(|| replied.recv_timeout(patience).ok());
        if outcome.is_none() {
            let mut stuck = self.stuck.lock();
            outcome = replied.try_recv().ok();
            if outcome.is_none() {
                stuck.push(path);
            }
        }
        let mut idle = self.idle.lock();
        if outcome.is_some() && idle.len() < MAX_IDLE {
            idle.push(helper);
        }
        match outcome {
            Some(Ok(done)) => done,
            Some(Err(panic)) => panic::resume_unwind(panic),
            None => Err(hangs()),
        }
    }

    /// Gives `job` to a thread that has no other. The thread ends once what is returned is dropped.
    fn start(&self, job: ReadJob) -> io::Result<Sender<ReadJob>> {
        let idle = self.idle.lock().pop();
        let helper = match idle {
            Some(helper) => helper,
            None => {
                let (helper, jobs) = mpsc::channel::<ReadJob>();
                let thread = std::thread::Builder::new().name("leaflog-read".into());
                let next = move || poll_briefly(&jobs).or_else(|| jobs.recv().ok());
                thread.spawn(move || std::iter::from_fn(next).for_each(|job| job()))?;
                helper
            }
        };
        helper.send(job).map_err(|_| io::Error::other("a reading thread has ended"))?;
        Ok(helper)
    }
}

impl Fs for Patient {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        if !path.starts_with(&self.folder) {
            return self.fs.open(path);
        }
        let fs = self.fs.clone();
        let own_path = path.to_owned();
        Ok(self.wrap(self.helpers.run(path, 0, move || fs.open(&own_path))?, path))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        if !dir.starts_with(&self.folder) {
            return self.fs.list(dir);
        }
        let fs = self.fs.clone();
        let own_path = dir.to_owned();
        self.helpers.run(dir, 0, move || fs.list(&own_path))
    }

    fn open_write(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let file = self.fs.open_write(path)?;
        Ok(if path.starts_with(&self.folder) { self.wrap(file, path) } else { file })
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        self.fs.stat(path)
    }

    fn measure(&self, path: &Path) -> io::Result<(u64, u64)> {
        self.fs.measure(path)
    }

    fn file_id(&self, path: &Path) -> io::Result<u64> {
        self.fs.file_id(path)
    }

    fn is_dataless(&self, path: &Path) -> bool {
        self.fs.is_dataless(path)
    }

    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        self.fs.free_bytes(dir)
    }

    fn create_dir(&self, path: &Path, private: bool) -> io::Result<()> {
        self.fs.create_dir(path, private)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.fs.rename(from, to)?;
        self.report_write(to);
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.fs.remove_file(path)?;
        self.report_write(path);
        Ok(())
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.fs.remove_dir(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.fs.sync_dir(path)
    }

    fn map(&self, path: &Path) -> io::Result<Mapped> {
        self.fs.map(path)
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        self.fs.try_lock(path)
    }
}

struct PatientFile {
    file: Arc<dyn File>,
    path: PathBuf,
    fs: Patient,
}

impl File for PatientFile {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        let ready = self.file.read_ready(into, offset);
        let rest = &mut into[ready..];
        if rest.is_empty() {
            return Ok(ready);
        }
        let file = self.file.clone();
        let len = rest.len();
        let bytes =
            self.fs.helpers.run(&self.path, len, move || file.read_vec(offset + ready as u64, len))?;
        rest[..bytes.len()].copy_from_slice(&bytes);
        Ok(ready + bytes.len())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_at(bytes, offset)?;
        self.fs.report_write(&self.path);
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn set_modified(&self, nanos: u64) -> io::Result<()> {
        self.file.set_modified(nanos)
    }

    fn begin_sync(&self) {
        self.file.begin_sync();
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }

    fn stat(&self) -> io::Result<Stat> {
        self.file.stat()
    }
}
