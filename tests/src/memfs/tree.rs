//! Files and directories in memory, each as it reads now and as a power cut would leave it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

pub(super) type SharedFile = Arc<Mutex<FileData>>;

#[derive(Clone, Default)]
pub(super) struct FileData {
    pub inode: u64,
    pub modified_ns: u64,
    pub changed_ns: u64,
    pub bytes: Arc<Vec<u8>>,
    durable: Arc<Vec<u8>>,
    unsynced: Vec<Edit>,
}

#[derive(Clone)]
pub(super) enum Edit {
    Write { offset: usize, bytes: Vec<u8> },
    SetLen(usize),
}

impl Edit {
    fn apply(&self, to: &mut Arc<Vec<u8>>) {
        let to = Arc::make_mut(to);
        match self {
            Edit::Write { offset, bytes } => {
                to.resize(to.len().max(*offset), 0);
                let (over, beyond) = bytes.split_at(bytes.len().min(to.len() - offset));
                to[*offset..][..over.len()].copy_from_slice(over);
                to.extend_from_slice(beyond);
            }
            Edit::SetLen(len) => to.resize(*len, 0),
        }
    }
}

impl FileData {
    /// A file whose bytes are durable.
    pub fn new(tick: u64, bytes: Arc<Vec<u8>>) -> SharedFile {
        let (durable, unsynced) = (bytes.clone(), Vec::new());
        Arc::new(Mutex::new(FileData {
            inode: tick,
            modified_ns: tick,
            changed_ns: tick,
            bytes,
            durable,
            unsynced,
        }))
    }

    pub fn edit(&mut self, edit: Edit, tick: u64) {
        edit.apply(&mut self.bytes);
        self.unsynced.push(edit);
        (self.modified_ns, self.changed_ns) = (tick, tick);
    }

    pub fn sync(&mut self) {
        self.unsynced.clear();
        self.durable = self.bytes.clone();
    }

    pub fn rot(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        change(Arc::make_mut(&mut self.bytes));
        self.durable = self.bytes.clone();
        self.unsynced.clear();
    }

    /// With `luck`, each unsynced edit is kept, lost, or kept in part with or without the length it gave.
    fn cut_power(&mut self, luck: Option<&mut Rng>, tick: u64) {
        if self.unsynced.is_empty() {
            return;
        }
        let edits = std::mem::take(&mut self.unsynced);
        if let Some(rng) = luck {
            for mut edit in edits {
                match (rng.u8(..5), &mut edit) {
                    (0, _) => continue,
                    (1, Edit::Write { bytes, .. }) => bytes.truncate(rng.usize(..=bytes.len())),
                    (2, Edit::Write { offset, bytes }) => {
                        let len = self.durable.len().max(*offset + bytes.len());
                        Edit::SetLen(len).apply(&mut self.durable);
                        bytes.truncate(rng.usize(..=bytes.len()));
                    }
                    _ => {}
                }
                edit.apply(&mut self.durable);
            }
        }
        if self.bytes != self.durable {
            (self.bytes, self.changed_ns) = (self.durable.clone(), tick);
        }
    }
}

#[derive(Clone)]
pub(super) enum Node {
    File(SharedFile),
    /// An index into [`Tree::dirs`].
    Dir(usize),
}

#[derive(Clone, Default)]
pub(super) struct Dir {
    pub names: BTreeMap<String, Node>,
    pub changed_ns: u64,
    durable: BTreeMap<String, Node>,
}

/// Gives a name in a directory a new meaning, or none.
pub(super) type Naming = (usize, String, Option<Node>);

#[derive(Clone)]
pub(super) struct Tree {
    /// The first is the root.
    pub dirs: Vec<Dir>,
    /// Oldest first. The namings of one call, such as the two of a rename, last or are lost together.
    unsynced: Vec<Vec<Naming>>,
}

fn rebind(names: &mut BTreeMap<String, Node>, name: String, node: Option<Node>) {
    match node {
        Some(node) => names.insert(name, node),
        None => names.remove(&name),
    };
}

impl Tree {
    pub fn new() -> Tree {
        Tree { dirs: vec![Dir::default()], unsynced: Vec::new() }
    }

    pub fn find(&self, path: &Path) -> io::Result<Node> {
        let mut node = &Node::Dir(0);
        for part in path.components() {
            let Component::Normal(name) = part else { continue };
            let Node::Dir(dir) = node else { return Err(ErrorKind::NotADirectory.into()) };
            node = self.dirs[*dir].names.get(&*name.to_string_lossy()).ok_or(ErrorKind::NotFound)?;
        }
        Ok(node.clone())
    }

    pub fn file(&self, path: &Path) -> io::Result<SharedFile> {
        match self.find(path)? {
            Node::File(file) => Ok(file),
            Node::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn dir(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            Node::Dir(dir) => Ok(dir),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// The naming that would make `path` mean `node`.
    pub fn naming(&self, path: &Path, node: Option<Node>) -> io::Result<Naming> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.dir(parent)?, name.to_string_lossy().into_owned(), node))
    }

    pub fn new_dir(&mut self) -> Node {
        self.dirs.push(Dir::default());
        Node::Dir(self.dirs.len() - 1)
    }

    pub fn name(&mut self, namings: Vec<Naming>, tick: u64) {
        for (dir, name, node) in namings.clone() {
            rebind(&mut self.dirs[dir].names, name, node);
            self.dirs[dir].changed_ns = tick;
        }
        self.unsynced.push(namings);
    }

    /// As [`name`](Self::name), but it lasts, without making any other name last.
    pub fn name_durably(&mut self, (dir, name, node): Naming, tick: u64) {
        for namings in &mut self.unsynced {
            namings.retain(|earlier| (earlier.0, &earlier.1) != (dir, &name));
        }
        rebind(&mut self.dirs[dir].names, name.clone(), node.clone());
        rebind(&mut self.dirs[dir].durable, name, node);
        self.dirs[dir].changed_ns = tick;
    }

    pub fn sync_dir(&mut self, dir: usize) {
        // A move between directories takes with it what came before in the other one.
        let (mut reached, mut due) = (BTreeSet::from([dir]), Vec::new());
        for index in (0..self.unsynced.len()).rev() {
            if self.unsynced[index].iter().any(|naming| reached.contains(&naming.0)) {
                reached.extend(self.unsynced[index].iter().map(|naming| naming.0));
                due.push(self.unsynced.remove(index));
            }
        }
        for (dir, name, node) in due.into_iter().rev().flatten() {
            rebind(&mut self.dirs[dir].durable, name, node);
        }
    }

    pub fn sync_all(&mut self) {
        (0..self.dirs.len()).for_each(|dir| self.sync_dir(dir));
        for node in self.dirs.iter().flat_map(|dir| dir.names.values()) {
            if let Node::File(file) = node {
                file.lock().sync();
            }
        }
    }

    /// With `luck`, each directory keeps some first part of its unsynced changes.
    pub fn cut_power(&mut self, mut luck: Option<&mut Rng>, tick: u64) {
        let mut stopped = BTreeSet::new();
        for namings in std::mem::take(&mut self.unsynced) {
            let lucky = luck.as_mut().is_some_and(|rng| rng.u8(..3) > 0);
            if lucky && namings.iter().all(|naming| !stopped.contains(&naming.0)) {
                namings
                    .into_iter()
                    .for_each(|(dir, name, node)| rebind(&mut self.dirs[dir].durable, name, node));
            } else {
                stopped.extend(namings.iter().map(|naming| naming.0));
            }
        }
        for dir in stopped {
            (self.dirs[dir].names, self.dirs[dir].changed_ns) = (self.dirs[dir].durable.clone(), tick);
        }
        for node in self.dirs.iter().flat_map(|dir| dir.names.values()) {
            if let Node::File(file) = node {
                file.lock().cut_power(luck.as_deref_mut(), tick);
            }
        }
    }

    /// A copy that shares no file with this.
    pub fn fork(&self) -> Tree {
        let (mut tree, mut copies) = (self.clone(), BTreeMap::new());
        let named =
            tree.dirs.iter_mut().flat_map(|dir| dir.names.values_mut().chain(dir.durable.values_mut()));
        for node in named.chain(tree.unsynced.iter_mut().flatten().filter_map(|naming| naming.2.as_mut())) {
            if let Node::File(file) = node {
                let data = file.lock().clone();
                *file = copies.entry(data.inode).or_insert_with(|| Arc::new(Mutex::new(data))).clone();
            }
        }
        tree
    }

    /// Calls `visit` with each file beneath `dir`, and its name after `prefix`.
    pub fn walk(&self, dir: usize, prefix: &str, visit: &mut dyn FnMut(String, &FileData)) {
        for (name, node) in &self.dirs[dir].names {
            match node {
                Node::File(file) => visit([prefix, name].concat(), &file.lock()),
                Node::Dir(dir) => self.walk(*dir, &[prefix, name, "/"].concat(), visit),
            }
        }
    }
}
