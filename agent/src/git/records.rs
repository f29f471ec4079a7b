//! A repository's values in the reserved part of the tree. `docs/format-git.md` lists the paths.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use leaflog_format::packlog::{Bookmark, LogId, Move, PackId, RefRecord, Start};
use leaflog_format::{MachineId, NodePath, PathRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::refs::Ref;
use crate::batch::{Batch, Op};
use crate::cached::Cached;
use crate::engine::Survey;
use crate::error::Result;
use crate::identity::estate::put;
use crate::packlog::paths::{bookmark_path, is_bookmark, part, path, place_key, top};
use crate::reserved::{self, Large};
use crate::shared::Shared;
use crate::store::{Published, Store};
use crate::tree::{Cell, KeyRange, Shown, View};

pub(crate) fn repository_names(now: &Published) -> Result<Vec<String>> {
    keys(&now.view(), &top())
}

/// The number of a repository's latest epoch.
pub(crate) fn latest_epoch(now: &Published, name: &str) -> Result<u32> {
    Records::new(now, name).latest_epoch()
}

/// Whether readers still expect the bytes of a pack. They stop once its bookmark names heirs.
pub(super) fn is_expected(bookmark: &Bookmark) -> bool {
    bookmark.heirs.is_empty()
}

/// Whether a record is a bookmark that expects its pack in the logs of one of these machines. No other machine may log it
/// again without that pack, or readers would await the pack of that machine.
pub(crate) fn expects_pack_of(
    view: &View,
    path: PathRef,
    record: &Cell,
    machines: &BTreeSet<MachineId>,
) -> Result<bool> {
    if !is_bookmark(path) {
        return Ok(false);
    }
    let bookmark = view.parse::<[Bookmark; 1]>(record)?;
    Ok(bookmark
        .is_some_and(|[bookmark]| is_expected(&bookmark) && machines.contains(&bookmark.pack.log.machine)))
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

/// A record that is not a `T` counts as absent. [`reserved`] finds those, for the status.
fn decode<T: DeserializeOwned>(view: &View, shown: &Shown) -> Result<Option<T>> {
    let Shown::Leaf(cell) = shown else { return Ok(None) };
    Ok(view.parse::<[T; 1]>(cell)?.map(|[value]| value))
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

    fn value<T: DeserializeOwned>(&self, path: PathRef) -> Result<Option<T>> {
        let view = self.view();
        decode(&view, &view.read(path)?.1)
    }

    fn values_beneath<T: DeserializeOwned>(&self, path: &NodePath) -> Result<Vec<T>> {
        let view = self.view();
        let path = path.as_ref();
        let mut values = Vec::new();
        for child in view.children(path, &view.locate(path)?.0, KeyRange::ALL)? {
            values.extend(decode(&view, &child?.shown)?);
        }
        Ok(values)
    }

    /// The first `limit` bookmarks in a range of the keys of a machine's part of an epoch.
    fn bookmarks(
        &self,
        epoch: u32,
        machine: MachineId,
        range: &KeyRange,
        limit: usize,
    ) -> Result<Vec<Bookmark>> {
        let view = self.view();
        let packs = part(self.name, epoch, machine, &["packs"]);
        let mut bookmarks = Vec::new();
        for child in view.children(packs.as_ref(), &view.locate(packs.as_ref())?.0, range)? {
            let child = child?;
            if let Some(bookmark) = decode(&view, &child.shown)?
                && self.belongs_at(&bookmark, packs.child(&child.key).as_ref())
            {
                bookmarks.push(bookmark);
            }
            if bookmarks.len() == limit {
                break;
            }
        }
        Ok(bookmarks)
    }

    /// Whether `path` is the one for this bookmark's pack. A bookmark at any other path counts as absent.
    fn belongs_at(&self, bookmark: &Bookmark, path: PathRef) -> bool {
        bookmark_path(self.name, bookmark.pack).as_ref() == path
    }

    pub fn bookmark_at(&self, path: PathRef) -> Result<Option<Bookmark>> {
        Ok(self.value(path)?.filter(|bookmark| self.belongs_at(bookmark, path)))
    }

    /// A warning for the records of this repository that are not understood, if it has any.
    pub fn misfit_warnings(&self) -> Result<Vec<String>> {
        let misfits = reserved::misfits(&self.view(), &self.survey, &path(self.name, &[]), Large::Read)?;
        Ok(reserved::warnings(&self.survey, &misfits))
    }

    /// The path of each value in a machine's part of an epoch.
    pub fn paths_in(&self, epoch: u32, machine: MachineId) -> Result<Vec<NodePath>> {
        let view = self.view();
        let part = |key| part(self.name, epoch, machine, &[key]);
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
        let view = self.view();
        let refs_path = path(self.name, &["refs"]);
        let mut refs = BTreeMap::new();
        for child in view.children(refs_path.as_ref(), &view.locate(refs_path.as_ref())?.0, KeyRange::ALL)? {
            let child = child?;
            let ref_path = refs_path.child(&child.key);
            let mut records = BTreeMap::new();
            for record in view.children(ref_path.as_ref(), &child.spot, KeyRange::ALL)? {
                let record = record?;
                if let Some(value) = decode(&view, &record.shown)?
                    && let Ok(machine) = record.key.parse()
                {
                    records.insert(machine, value);
                }
            }
            refs.insert(child.key.into_owned(), Ref(records));
        }
        Ok(refs)
    }

    /// Each epoch, earliest first, with the machines that still have values in it.
    pub fn epochs(&self) -> Result<Vec<(u32, Vec<MachineId>)>> {
        let view = self.view();
        let epochs = path(self.name, &["epochs"]);
        let with_writers = |epoch: u32| Ok((epoch, keys(&view, &epochs.child(&epoch.to_string()))?));
        keys(&view, &epochs)?.into_iter().map(with_writers).collect()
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

    /// Each beginning of an epoch, with the epoch, earliest first.
    pub fn starts(&self) -> Result<Vec<(u32, Start)>> {
        let mut starts = Vec::new();
        for (epoch, writer) in self.parts(1)? {
            let begun = self.values_beneath(&part(self.name, epoch, writer, &["starts"]))?;
            starts.extend(begun.into_iter().map(|start| (epoch, start)));
        }
        Ok(starts)
    }

    /// Every push and deletion of a ref that the epochs from `first` on remember.
    pub fn moves(&self, ref_name: &str, first: u32) -> Result<Vec<Move>> {
        let mut moves = Vec::new();
        for (epoch, writer) in self.parts(first)? {
            moves.extend(self.values_beneath(&part(self.name, epoch, writer, &["moves", ref_name]))?);
        }
        Ok(moves)
    }

    pub fn bookmark(&self, pack: PackId) -> Result<Option<Bookmark>> {
        self.bookmark_at(bookmark_path(self.name, pack).as_ref())
    }

    /// A machine's bookmarks in an epoch that have no heirs, in the order of their places.
    pub fn expected(&self, epoch: u32, machine: MachineId) -> Result<Vec<Bookmark>> {
        Ok(self.all_bookmarks(epoch, machine)?.into_iter().filter(is_expected).collect())
    }

    /// The same, with those that have heirs.
    pub fn all_bookmarks(&self, epoch: u32, machine: MachineId) -> Result<Vec<Bookmark>> {
        self.bookmarks(epoch, machine, KeyRange::ALL, usize::MAX)
    }

    /// The bookmarks of a log whose packs start within `offsets`.
    pub fn bookmarks_in(&self, log: LogId, offsets: RangeInclusive<u64>) -> Result<Vec<Bookmark>> {
        let from = place_key(log.number, *offsets.start()).into();
        let until = Some((place_key(log.number, *offsets.end()) + "~").into());
        let range = KeyRange { from, until, ..KeyRange::default() };
        self.bookmarks(log.epoch, log.machine, &range, usize::MAX)
    }

    pub fn last_bookmark(&self, epoch: u32, machine: MachineId) -> Result<Option<Bookmark>> {
        let range = KeyRange { reverse: true, ..KeyRange::default() };
        Ok(self.bookmarks(epoch, machine, &range, 1)?.pop())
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
        if machine == self.shared.folder.me() {
            return self.survey.name.clone();
        }
        self.survey.machines.get(&machine).map_or_else(|| machine.to_string(), |known| known.name(machine))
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

    fn put(&mut self, path: NodePath, value: &impl Serialize) {
        self.batch.push(put(path, value));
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

    /// Writes this machine's new record of a ref, and the move that tells of the change.
    pub fn ref_change(&mut self, epoch: u32, ref_name: &str, record: &RefRecord, ref_move: &Move) {
        self.put(path(self.name, &["refs", ref_name, &self.me.to_string()]), record);
        self.add_move(epoch, ref_name, ref_move);
    }

    pub fn add_move(&mut self, epoch: u32, ref_name: &str, ref_move: &Move) {
        let id = ref_move.to.map_or_else(|| "none".into(), |tip| format!("{:.8}", tip.id));
        self.put(
            part(self.name, epoch, self.me, &["moves", ref_name, &format!("{}-{id}", ref_move.stamp)]),
            ref_move,
        );
    }

    pub fn remove(&mut self, path: NodePath) {
        self.batch.push(Op::Remove(path.into()));
    }

    pub fn remove_part(&mut self, epoch: u32) {
        self.remove(part(self.name, epoch, self.me, &[]));
    }

    /// Says whether there was anything to write.
    pub fn commit(self) -> Result<bool> {
        if self.batch.ops.is_empty() {
            return Ok(false);
        }
        self.store.commit(self.batch)?;
        Ok(true)
    }
}
