//! A disk in memory that counts calls, fails on request and loses power.
//!
//! The engine uses it through [`Disk::mount`]. The other methods are the test's own hands, which stand for a
//! sync tool or a user: they are never counted, never fail, and what they do is durable.

mod mount;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use leaflog::internals::Fs;
use parking_lot::Mutex;
use tree::{FileData, Node, Tree};

/// Where a machine has its copy of the folder.
pub const FOLDER: &str = "/folder";

/// A file's contents, cheap to clone.
pub type Bytes = Arc<Vec<u8>>;

/// One computer's disk. Clones are handles to the same disk.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

/// A kind of call on [`Fs`] or on one of its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named for its call")]
pub enum Op {
    Open,
    Stat,
    List,
    Read,
    Map,
    Lock,
    Sync,
    SyncDir,
    OpenWrite,
    Write,
    SetLen,
    SetModified,
    CreateDir,
    Rename,
    Remove,
}

impl Op {
    /// Whether it can change what a sync tool sees.
    pub fn writes(self) -> bool {
        use Op::*;
        matches!(self, OpenWrite | Write | SetLen | SetModified | CreateDir | Rename | Remove)
    }
}

/// One call that the engine made.
#[derive(Clone, Debug)]
pub struct Call {
    /// What it did.
    pub op: Op,
    /// To what. For a rename, the new name.
    pub path: PathBuf,
}

/// What happens to a chosen call. A write that fails leaves the first half of its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It fails, and later calls work.
    Once(ErrorKind),
    /// It and every later write and sync fail for want of space, until [`Disk::heal`]. Removing still works.
    Full,
    /// It and every later call of its kind beneath the folder fail for want of permission, until [`Disk::heal`].
    Refused,
    /// It and every later change beneath the folder fail as on a read-only disk, until [`Disk::heal`].
    ReadOnly,
    /// The process dies in it, as by [`Disk::kill`].
    Kill,
}

struct State {
    tree: Tree,
    /// Rises with every change; it serves as file times and inode numbers.
    ticks: u64,
    /// Mounts made before the last kill are dead.
    life: u64,
    locks: BTreeSet<PathBuf>,
    calls: u64,
    fault: Option<(u64, Fault)>,
    full: bool,
    refused: Option<Op>,
    read_only: bool,
    unreadable: BTreeSet<PathBuf>,
    dataless: BTreeSet<PathBuf>,
    written: BTreeSet<PathBuf>,
    /// Those of `written` that a mount has tried to do more to than remove.
    changed: BTreeSet<PathBuf>,
    trace: Option<Vec<Call>>,
    hook: Option<Hook>,
}

type Hook = Arc<dyn Fn(&Call) -> io::Result<()> + Send + Sync>;

impl State {
    fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }

    fn kill(&mut self) {
        self.life += 1;
        self.locks.clear();
    }

    /// Counts and logs a call, and says whether it may go ahead.
    fn admit(&mut self, life: u64, op: Op, path: &Path) -> io::Result<()> {
        if life != self.life {
            return Err(io::Error::other("the process is dead"));
        }
        self.calls += 1;
        if let Some(trace) = &mut self.trace {
            trace.push(Call { op, path: path.into() });
        }
        if op.writes() {
            self.written.insert(path.into());
            self.changed.extend((op != Op::Remove).then(|| path.into()));
        }
        match self.fault.take_if(|(call, _)| *call == self.calls) {
            Some((_, Fault::Once(kind))) => return Err(kind.into()),
            Some((_, Fault::Full)) => self.full = true,
            Some((_, Fault::Refused)) => self.refused = Some(op),
            Some((_, Fault::ReadOnly)) => self.read_only = true,
            Some((_, Fault::Kill)) => {
                self.kill();
                return Err(io::Error::other("the process is dead"));
            }
            None => {}
        }
        if self.full && matches!(op, Op::Write | Op::CreateDir | Op::Sync | Op::SyncDir) {
            return Err(ErrorKind::StorageFull.into());
        }
        if self.refused == Some(op) && path.starts_with(FOLDER) {
            return Err(ErrorKind::PermissionDenied.into());
        }
        if self.read_only && op.writes() && path.starts_with(FOLDER) {
            return Err(ErrorKind::ReadOnlyFilesystem.into());
        }
        if matches!(op, Op::Read | Op::List | Op::Map) && self.unreadable.contains(path) {
            return Err(ErrorKind::TimedOut.into());
        }
        Ok(())
    }

    fn set(&mut self, path: &Path, node: Option<Node>) {
        if node.is_some() {
            self.create_dirs(path.parent().expect("the root cannot be replaced"));
        }
        let tick = self.tick();
        if let Ok(naming) = self.tree.naming(path, node) {
            self.tree.name_durably(naming, tick);
        }
    }

    fn create_dirs(&mut self, path: &Path) {
        if self.tree.dir(path).is_err() {
            let dir = self.tree.new_dir();
            self.set(path, Some(dir));
        }
    }
}

impl Default for Disk {
    fn default() -> Disk {
        Disk::holding(Tree::new(), 0)
    }
}

impl Disk {
    fn holding(tree: Tree, ticks: u64) -> Disk {
        Disk(Arc::new(Mutex::new(State {
            tree,
            ticks,
            life: 0,
            locks: BTreeSet::new(),
            calls: 0,
            fault: None,
            full: false,
            refused: None,
            read_only: false,
            unreadable: BTreeSet::new(),
            dataless: BTreeSet::new(),
            written: BTreeSet::new(),
            changed: BTreeSet::new(),
            trace: None,
            hook: None,
        })))
    }

    /// The file system as one process sees it. Every call on it fails once that process is killed.
    pub fn mount(&self) -> Arc<dyn Fs> {
        Arc::new(mount::Mount { disk: self.clone(), life: self.0.lock().life })
    }

    /// Another disk with the same files, synced and not, and no process or fault.
    pub fn fork(&self) -> Disk {
        let state = self.0.lock();
        Disk::holding(state.tree.fork(), state.ticks)
    }

    /// Kills every process that has the disk mounted. What they wrote stays, synced or not.
    pub fn kill(&self) {
        self.0.lock().kill();
    }

    /// Kills every process, and loses the bytes and names that were not synced: all, or with `luck` only some.
    pub fn cut_power(&self, luck: Option<&mut Rng>) {
        let mut state = self.0.lock();
        let tick = state.tick();
        state.kill();
        state.tree.cut_power(luck, tick);
    }

    /// Makes all that was written durable, as an operating system does within a minute.
    pub fn write_back(&self) {
        self.0.lock().tree.sync_all();
    }

    /// Lets `calls` calls through, and gives the next the fault.
    pub fn fail_after(&self, calls: u64, fault: Fault) {
        let mut state = self.0.lock();
        state.fault = Some((state.calls + calls + 1, fault));
    }

    /// Ends the fault of [`fail_after`](Self::fail_after), and says whether its call was reached.
    pub fn heal(&self) -> bool {
        let mut state = self.0.lock();
        state.full = false;
        state.refused = None;
        state.read_only = false;
        state.fault.take().is_none()
    }

    /// Calls `hook` before each call from now on. It may use the disk or panic, and its error fails the call.
    pub fn before_each_call(&self, hook: impl Fn(&Call) -> io::Result<()> + Send + Sync + 'static) {
        self.0.lock().hook = Some(Arc::new(hook));
    }

    /// Removes the hook of [`before_each_call`](Self::before_each_call).
    pub fn unhook(&self) {
        let _dropped_outside_the_lock = self.0.lock().hook.take();
    }

    fn run_hook(&self, op: Op, path: &Path) -> io::Result<()> {
        let hook = self.0.lock().hook.clone();
        hook.map_or(Ok(()), |hook| hook(&Call { op, path: path.into() }))
    }

    /// Makes reads of a file or directory fail, as a cloud placeholder's do, or work again.
    pub fn set_unreadable(&self, path: impl AsRef<Path>, unreadable: bool) {
        let paths = &mut self.0.lock().unreadable;
        if unreadable {
            paths.insert(path.as_ref().into())
        } else {
            paths.remove(path.as_ref())
        };
    }

    /// Has a file say that a cloud drive would have to download it. It can still be read.
    pub fn make_dataless(&self, path: impl AsRef<Path>) {
        self.0.lock().dataless.insert(path.as_ref().into());
    }

    /// How many calls all mounts have made.
    pub fn calls(&self) -> u64 {
        self.0.lock().calls
    }

    /// Does `work`, and also returns the calls made meanwhile.
    pub fn trace<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Call>) {
        self.0.lock().trace = Some(Vec::new());
        let result = work();
        (result, self.0.lock().trace.take().unwrap_or_default())
    }

    /// Every path that a mount has tried to change since this was last called.
    pub fn take_written(&self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut self.0.lock().written)
    }

    /// The same, without those that it has only tried to remove.
    pub fn take_changed(&self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut self.0.lock().changed)
    }

    /// A file's contents.
    pub fn get(&self, path: impl AsRef<Path>) -> Option<Bytes> {
        Some(self.0.lock().tree.file(path.as_ref()).ok()?.lock().bytes.clone())
    }

    /// Every file beneath a directory, by its path from there with `/` between the parts.
    pub fn files(&self, dir: impl AsRef<Path>) -> BTreeMap<String, Bytes> {
        let (state, mut files) = (self.0.lock(), Vec::new());
        if let Ok(dir) = state.tree.dir(dir.as_ref()) {
            state.tree.walk(dir, "", &mut |name, file| files.push((name, file.bytes.clone())));
        }
        files.into_iter().collect()
    }

    /// Moves a new file into place, as sync tools do: whoever has the old one open still has the old one.
    pub fn put(&self, path: impl AsRef<Path>, bytes: impl Into<Bytes>) {
        let mut state = self.0.lock();
        let file = FileData::new(state.tick(), bytes.into());
        state.set(path.as_ref(), Some(Node::File(file)));
    }

    /// Changes a file's bytes in place and leaves its times alone, as a failing disk does.
    pub fn rot(&self, path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) {
        let file = self.0.lock().tree.file(path.as_ref()).expect("only a file can rot");
        file.lock().rot(change);
    }

    /// Creates a directory and its parents.
    pub fn create_dirs(&self, path: impl AsRef<Path>) {
        self.0.lock().create_dirs(path.as_ref());
    }

    /// Removes a file, or a directory with all that is in it, if it is there.
    pub fn remove(&self, path: impl AsRef<Path>) {
        self.0.lock().set(path.as_ref(), None);
    }

    /// Moves a file or a directory over whatever has the new name.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        let mut state = self.0.lock();
        let node = state.tree.find(from.as_ref()).expect("there is nothing to move");
        state.set(from.as_ref(), None);
        state.set(to.as_ref(), Some(node));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(fs: &dyn Fs, path: &str, bytes: &[u8]) -> io::Result<Box<dyn leaflog::internals::File>> {
        let file = fs.open_write(path.as_ref())?;
        file.write_at(bytes, 0).map(|()| file)
    }

    #[test]
    fn a_power_cut_keeps_only_synced_bytes_under_synced_names() {
        let disk = Disk::default();
        let fs = disk.mount();
        write(&*fs, "/bytes-not-synced", b"abc").unwrap();
        fs.replace("/whole".as_ref(), b"abc").unwrap();
        write(&*fs, "/whole", b"overwritten").unwrap();
        write(&*fs, "/name-not-synced", b"abc").unwrap().sync().unwrap();
        let twin = disk.fork();
        disk.cut_power(None);
        let expected =
            [("bytes-not-synced".into(), Bytes::default()), ("whole".into(), b"abc".to_vec().into())];
        assert_eq!(disk.files("/"), BTreeMap::from(expected));
        assert!(fs.stat("/whole".as_ref()).is_err(), "the process outlived the cut");
        assert_eq!(**twin.get("/whole").unwrap(), *b"overwritten");
    }

    #[test]
    fn a_replacement_cut_at_any_call_leaves_the_old_bytes_or_the_new() {
        let mut seen = BTreeSet::new();
        for seed in 0..200 {
            let disk = Disk::default();
            disk.put("/dir/file", b"old".to_vec());
            disk.fail_after(seed % 8, Fault::Kill);
            let replaced = disk.mount().replace("/dir/file".as_ref(), b"new").is_ok();
            assert_eq!(disk.heal(), !replaced, "seed {seed}");
            disk.cut_power(Some(&mut Rng::with_seed(seed)));
            seen.insert((replaced, String::from_utf8_lossy(&disk.get("/dir/file").unwrap()).into_owned()));
        }
        assert_eq!(seen, [(false, "old".into()), (false, "new".into()), (true, "new".into())].into());
    }

    #[test]
    fn a_lock_is_held_until_it_is_dropped_or_its_process_dies() {
        let disk = Disk::default();
        let lock = || disk.mount().try_lock("/lock".as_ref()).unwrap();
        drop(lock().unwrap());
        let of_the_dead = lock().unwrap();
        assert!(lock().is_none());
        disk.kill();
        let _held = lock().unwrap();
        drop(of_the_dead);
        assert!(lock().is_none());
    }
}
