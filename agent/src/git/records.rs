//! A repository's values in the reserved part of the tree. `docs/format-git.md` lists the paths.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use leaflog_format::packlog::{Bookmark, LogId, Move, PackId, RefRecord, Start};
use leaflog_format::{MachineId, NodePath, PathRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::refs::Ref;
use crate::Store;
use crate::batch::{Batch, Op};
use crate::cached::Cached;
use crate::engine::Survey;
use crate::error::{Error, ErrorKind, Result};
use crate::json::Doc;
use crate::store::{Published, Shared};
use crate::tree::{KeyRange, Shown, View};

fn top() -> NodePath {
    NodePath::reserved().child("git")
}

fn path(name: &str, keys: &[&str]) -> NodePath {
    keys.iter().fold(top().child(name), |path, key| path.child(key))
}

/// A path within one machine's part of an epoch.
fn part(name: &str, epoch: u32, machine: MachineId, keys: &[&str]) -> NodePath {
    path(name, &[&["epochs", &epoch.to_string(), &machine.to_string()], keys].concat())
}

/// What the keys of the bookmarks at one place start with. They sort as the places do.
fn place_key(log: u64, offset: u64) -> String {
    format!("{log:010}-{offset:015}")
}

pub(super) fn bookmark_path(name: &str, PackId { log, offset, tag }: PackId) -> NodePath {
    part(name, log.epoch, log.machine, &["packs", &format!("{}-{tag:08x}", place_key(log.number, offset))])
}

/// The repository's name, if this is the path of a bookmark.
pub(super) fn bookmark_repository(path: PathRef<'_>) -> Option<&str> {
    match path.is_reserved().then(|| path.keys().collect::<Vec<_>>())?[..] {
        ["git", name, "epochs", _, _, "packs", _] => Some(name),
        _ => None,
    }
}

pub(super) fn repository_names(now: &Published) -> Result<Vec<String>> {
    keys(&now.view(), &top())
}

/// Those keys beneath `path` that are a `K`, in order.
fn keys<K: FromStr + Ord>(view: &View, path: &NodePath) -> Result<Vec<K>> {
    let mut keys = Vec::new();
    for child in view.children(path.as_ref(), &view.locate(path.as_ref())?.0, KeyRange::ALL)? {
        keys.extend(child?.key.parse().ok());
    }
    keys.sort();
    Ok(keys)
}

fn decode<T: DeserializeOwned>(view: &View, parent: PathRef, shown: &Shown) -> Result<Option<T>> {
    let Shown::Leaf(cell) = shown else { return Ok(None) };
    serde_json::from_slice(&view.leaf_text(cell)?).map(|[value]: [T; 1]| Some(value)).map_err(|error| {
        Error::new(
            ErrorKind::Damaged,
            format_args!("a record in {parent} is not understood ({error}); upgrade Leaflog"),
        )
    })
}

/// One repository's values at one moment.
pub(super) struct Records<'a> {
    pub name: &'a str,
    pub survey: Arc<Survey>,
    cached: Cached,
    shared: Arc<Shared>,
}

impl<'a> Records<'a> {
    pub fn new(now: &Published, name: &'a str) -> Self {
        Self { name, survey: now.survey.clone(), cached: now.cached.clone(), shared: now.shared.clone() }
    }

    fn view(&self) -> View<'_> {
        View::new(&self.cached, &self.shared.objects)
    }

    pub fn value<T: DeserializeOwned>(&self, path: PathRef) -> Result<Option<T>> {
        let view = self.view();
        decode(&view, path, &view.read(path)?.1)
    }

    /// The first `limit` values in a range of the keys beneath `path`.
    fn values<T: DeserializeOwned>(&self, path: &NodePath, range: &KeyRange, limit: usize) -> Result<Vec<T>> {
        let (view, path) = (self.view(), path.as_ref());
        let children = view.children(path, &view.locate(path)?.0, range)?;
        children
            .take(limit)
            .filter_map(|child| child.and_then(|child| decode(&view, path, &child.shown)).transpose())
            .collect()
    }

    fn all<T: DeserializeOwned>(&self, path: &NodePath) -> Result<Vec<T>> {
        self.values(path, KeyRange::ALL, usize::MAX)
    }

    /// The path of each value in a machine's part of an epoch.
    pub fn paths_in(&self, epoch: u32, machine: MachineId) -> Result<Vec<NodePath>> {
        let (view, part) = (self.view(), |key| part(self.name, epoch, machine, &[key]));
        let children = |parent: &NodePath| -> Result<Vec<NodePath>> {
            Ok(keys::<String>(&view, parent)?.iter().map(|key| parent.child(key)).collect())
        };
        let parents = [part("packs"), part("starts")].into_iter().chain(children(&part("moves"))?);
        Ok(parents.map(|parent| children(&parent)).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn head(&self) -> Result<Option<String>> {
        self.value(path(self.name, &["head"]).as_ref())
    }

    pub fn floor(&self, machine: MachineId) -> Result<u32> {
        Ok(self.value(path(self.name, &["floors", &machine.to_string()]).as_ref())?.unwrap_or(0))
    }

    pub fn refs(&self) -> Result<BTreeMap<String, Ref>> {
        let (view, all, mut refs) = (self.view(), path(self.name, &["refs"]), BTreeMap::new());
        for child in view.children(all.as_ref(), &view.locate(all.as_ref())?.0, KeyRange::ALL)? {
            let (child, mut records) = (child?, Ref::default());
            let path = all.child(&child.key);
            for record in view.children(path.as_ref(), &child.spot, KeyRange::ALL)? {
                let record = record?;
                records.0.extend(record.key.parse().ok().zip(decode(&view, path.as_ref(), &record.shown)?));
            }
            refs.insert(child.key.into_owned(), records);
        }
        Ok(refs)
    }

    /// Each epoch, earliest first, with the machines that still have values in it.
    pub fn epochs(&self) -> Result<Vec<(u32, Vec<MachineId>)>> {
        let (view, all) = (self.view(), path(self.name, &["epochs"]));
        let writers = |epoch: u32| Ok((epoch, keys(&view, &all.child(&epoch.to_string()))?));
        keys(&view, &all)?.into_iter().map(writers).collect()
    }

    /// Each machine's part of each epoch from `first` on, earliest first.
    pub fn parts(&self, first: u32) -> Result<Vec<(u32, MachineId)>> {
        let epochs = self.epochs()?.into_iter().filter(|(epoch, _)| *epoch >= first);
        Ok(epochs
            .flat_map(|(epoch, writers)| writers.into_iter().map(move |writer| (epoch, writer)))
            .collect())
    }

    pub fn latest_epoch(&self) -> Result<u32> {
        Ok(keys(&self.view(), &path(self.name, &["epochs"]))?.pop().unwrap_or(0))
    }

    /// Earliest first.
    pub fn starts(&self) -> Result<Vec<(u32, Start)>> {
        let mut starts = Vec::new();
        for (epoch, writer) in self.parts(1)? {
            let begun = self.all(&part(self.name, epoch, writer, &["starts"]))?;
            starts.extend(begun.into_iter().map(|start| (epoch, start)));
        }
        Ok(starts)
    }

    /// Every push and deletion of a ref that the epochs from `first` on remember.
    pub fn moves(&self, of: &str, first: u32) -> Result<Vec<Move>> {
        let mut moves = Vec::new();
        for (epoch, writer) in self.parts(first)? {
            moves.extend(self.all(&part(self.name, epoch, writer, &["moves", of]))?);
        }
        Ok(moves)
    }

    pub fn bookmark(&self, pack: PackId) -> Result<Option<Bookmark>> {
        self.value(bookmark_path(self.name, pack).as_ref())
    }

    /// A machine's bookmarks in an epoch that have no heirs, in the order of their places.
    pub fn expected(&self, epoch: u32, machine: MachineId) -> Result<Vec<Bookmark>> {
        let all: Vec<Bookmark> = self.all(&part(self.name, epoch, machine, &["packs"]))?;
        Ok(all.into_iter().filter(|bookmark| bookmark.heirs.is_empty()).collect())
    }

    /// The bookmarks of a log whose packs start within `offsets`.
    pub fn bookmarks_in(&self, log: LogId, offsets: std::ops::RangeInclusive<u64>) -> Result<Vec<Bookmark>> {
        let from = place_key(log.number, *offsets.start()).into();
        let until = Some((place_key(log.number, *offsets.end()) + "~").into());
        let range = KeyRange { from, until, reverse: false };
        self.values(&part(self.name, log.epoch, log.machine, &["packs"]), &range, usize::MAX)
    }

    pub fn last_bookmark(&self, epoch: u32, machine: MachineId) -> Result<Option<Bookmark>> {
        let range = KeyRange { reverse: true, ..KeyRange::default() };
        Ok(self.values(&part(self.name, epoch, machine, &["packs"]), &range, 1)?.pop())
    }

    pub fn has_packs_since(&self, first: u32) -> Result<bool> {
        for (epoch, writer) in self.parts(first)? {
            if self.last_bookmark(epoch, writer)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn machine_name(&self, machine: MachineId) -> String {
        match self.survey.machines.get(&machine) {
            _ if machine == self.shared.folder.me() => self.survey.name.clone(),
            Some(known) => known.name(machine),
            None => machine.to_string(),
        }
    }

    /// The machines whose pushes may still come. No length of silence takes one off this list.
    pub fn awaited_machines(&self) -> Vec<MachineId> {
        let machines = self.survey.machines.iter();
        machines
            .filter(|(_, known)| known.retired.is_none() || known.has_written_since_retiring())
            .map(|(&id, _)| id)
            .collect()
    }
}

/// Changes to one repository, which become one batch.
pub(super) struct Writes<'a> {
    store: &'a Store,
    name: &'a str,
    me: MachineId,
    batch: Batch,
}

impl<'a> Writes<'a> {
    pub fn new(store: &'a Store, name: &'a str, me: MachineId) -> Self {
        Self { store, name, me, batch: Batch::new() }
    }

    /// In an array, a value is replaced as a whole and does not merge field by field.
    fn put(&mut self, path: NodePath, value: &impl Serialize) {
        let text = serde_json::to_string(&[value]).expect("plain data is always JSON");
        self.batch.push(Op::Put(path.into(), Doc::Value(text)));
    }

    pub fn head(&mut self, branch: &str) {
        self.put(path(self.name, &["head"]), &branch);
    }

    pub fn floor(&mut self, epoch: u32) {
        self.put(path(self.name, &["floors", &self.me.to_string()]), &epoch);
    }

    pub fn bookmark(&mut self, bookmark: &Bookmark) {
        self.put(bookmark_path(self.name, bookmark.pack), bookmark);
    }

    pub fn start(&mut self, epoch: u32, start: Start) {
        let tag = start.root.map_or_else(|| "none".into(), |root| format!("{:08x}", root.tag));
        self.put(part(self.name, epoch, self.me, &["starts", &tag]), &start);
    }

    pub fn ref_change(&mut self, epoch: u32, of: &str, record: &RefRecord, step: &Move) {
        self.put(path(self.name, &["refs", of, &self.me.to_string()]), record);
        self.step(epoch, of, step);
    }

    pub fn step(&mut self, epoch: u32, of: &str, step: &Move) {
        let id = step.to.map_or_else(|| "none".into(), |tip| format!("{:.8}", tip.id));
        self.put(part(self.name, epoch, self.me, &["moves", of, &format!("{}-{id}", step.stamp)]), step);
    }

    pub fn remove(&mut self, path: NodePath) {
        self.batch.push(Op::Remove(path.into()));
    }

    pub fn remove_part(&mut self, epoch: u32) {
        self.remove(part(self.name, epoch, self.me, &[]));
    }

    /// Says whether there was anything to write.
    pub fn commit(self) -> Result<bool> {
        if self.batch.ops.is_empty() { Ok(false) } else { self.store.commit(self.batch).map(|_| true) }
    }
}
