//! The disk as the engine sees it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use leaflog::internals::{File, FileKind, Fs, Lock, Mapped, Mapping, Stat};
use parking_lot::MutexGuard;

use super::tree::{Edit, FileData, Node, SharedFile};
use super::{Bytes, Disk, Op, State};

#[derive(Clone)]
pub(super) struct Mount {
    pub disk: Disk,
    pub life: u64,
}

impl Mount {
    fn call(&self, op: Op, path: &Path) -> io::Result<MutexGuard<'_, State>> {
        self.disk.run_hook(op, path)?;
        let mut state = self.disk.0.lock();
        state.admit(self.life, op, path).map(|()| state)
    }

    fn handle(&self, path: &Path, data: SharedFile, writable: bool) -> Box<dyn File> {
        Box::new(Handle { mount: self.clone(), path: path.into(), data, writable })
    }
}

impl State {
    fn name(&mut self, path: &Path, node: Option<Node>) -> io::Result<()> {
        let (naming, tick) = (self.tree.naming(path, node)?, self.tick());
        self.tree.name(vec![naming], tick);
        Ok(())
    }

    fn file_or_new(&mut self, path: &Path) -> io::Result<SharedFile> {
        match self.tree.file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let file = FileData::new(self.tick(), Bytes::default());
                self.name(path, Some(Node::File(file.clone()))).map(|()| file)
            }
            found => found,
        }
    }
}

fn describe(file: &FileData) -> Stat {
    let (len, FileData { modified_ns, changed_ns, inode, .. }) = (file.bytes.len() as u64, file);
    Stat {
        kind: FileKind::File,
        len,
        allocated: len.next_multiple_of(4096),
        modified_ns: *modified_ns,
        changed_ns: *changed_ns,
        inode: *inode,
    }
}

impl Fs for Mount {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(self.handle(path, self.call(Op::Open, path)?.tree.file(path)?, false))
    }

    fn open_write(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(self.handle(path, self.call(Op::OpenWrite, path)?.file_or_new(path)?, true))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let state = self.call(Op::Stat, path)?;
        Ok(match state.tree.find(path)? {
            Node::File(file) => describe(&file.lock()),
            Node::Dir(dir) => {
                let (changed_ns, inode) = (state.tree.dirs[dir].changed_ns, u64::MAX - dir as u64);
                Stat { kind: FileKind::Dir, len: 0, allocated: 0, modified_ns: changed_ns, changed_ns, inode }
            }
        })
    }

    fn is_dataless(&self, path: &Path) -> bool {
        self.disk.0.lock().dataless.contains(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let state = self.call(Op::List, dir)?;
        Ok(state.tree.dirs[state.tree.dir(dir)?].names.keys().cloned().collect())
    }

    fn create_dir(&self, path: &Path, _private: bool) -> io::Result<()> {
        let mut state = self.call(Op::CreateDir, path)?;
        if state.tree.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let dir = state.tree.new_dir();
        state.name(path, Some(dir))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.call(Op::Rename, to)?;
        state.written.insert(from.into());
        state.changed.insert(from.into());
        let (node, tick) = (state.tree.find(from)?, state.tick());
        match (&node, state.tree.find(to)) {
            (Node::Dir(_), Ok(_)) => return Err(ErrorKind::AlreadyExists.into()),
            (Node::File(_), Ok(Node::Dir(_))) => return Err(ErrorKind::IsADirectory.into()),
            (Node::File(file), _) => file.lock().changed_ns = tick,
            (Node::Dir(_), Err(_)) => {}
        }
        let namings = vec![state.tree.naming(from, None)?, state.tree.naming(to, Some(node))?];
        state.tree.name(namings, tick);
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut state = self.call(Op::Remove, path)?;
        state.tree.file(path)?;
        state.name(path, None)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.call(Op::Remove, path)?;
        if !state.tree.dirs[state.tree.dir(path)?].names.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        state.name(path, None)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let tree = &mut self.call(Op::SyncDir, path)?.tree;
        tree.dir(path).map(|dir| tree.sync_dir(dir))
    }

    fn map(&self, path: &Path) -> io::Result<Mapped> {
        Ok(Box::new(MappedBytes(self.call(Op::Map, path)?.tree.file(path)?.lock().bytes.clone())))
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        let mut state = self.call(Op::Lock, path)?;
        state.file_or_new(path)?;
        Ok(state.locks.insert(path.into()).then(|| Box::new(Held(self.clone(), path.into())) as Lock))
    }
}

struct MappedBytes(Bytes);

impl Mapping for MappedBytes {}

impl AsRef<[u8]> for MappedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

struct Held(Mount, PathBuf);

impl Drop for Held {
    fn drop(&mut self) {
        let mut state = self.0.disk.0.lock();
        if state.life == self.0.life {
            state.locks.remove(&self.1);
        }
    }
}

struct Handle {
    mount: Mount,
    path: PathBuf,
    data: SharedFile,
    writable: bool,
}

impl Handle {
    fn call(&self, op: Op) -> io::Result<MutexGuard<'_, State>> {
        if op.writes() && !self.writable {
            return Err(ErrorKind::PermissionDenied.into());
        }
        self.mount.call(op, &self.path)
    }
}

impl File for Handle {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        let _state = self.call(Op::Read)?;
        let data = self.data.lock();
        io::Read::read(&mut data.bytes.get(offset as usize..).unwrap_or_default(), into)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        assert!(self.writable, "{} was opened for reading", self.path.display());
        self.mount.disk.run_hook(Op::Write, &self.path)?;
        let mut state = self.mount.disk.0.lock();
        let working = state.life == self.mount.life && !state.full;
        let admitted = state.admit(self.mount.life, Op::Write, &self.path);
        let bytes = if admitted.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
        if working && !bytes.is_empty() {
            self.data.lock().edit(Edit::Write { offset: offset as usize, bytes: bytes.into() }, state.tick());
        }
        admitted
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let mut state = self.call(Op::SetLen)?;
        self.data.lock().edit(Edit::SetLen(len as usize), state.tick());
        Ok(())
    }

    fn set_modified(&self, nanos: u64) -> io::Result<()> {
        let mut state = self.call(Op::SetModified)?;
        let mut data = self.data.lock();
        (data.modified_ns, data.changed_ns) = (nanos, state.tick());
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.call(Op::Sync).map(|_state| self.data.lock().sync())
    }

    fn stat(&self) -> io::Result<Stat> {
        self.call(Op::Stat).map(|_state| describe(&self.data.lock()))
    }
}
