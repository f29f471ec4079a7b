//! The records of purges, in the reserved tree, and which other records they *cover*.
//!
//! A purge is an ordinary removal, so the merge knows nothing of it: all that it covers is garbage anyway. These records add
//! that such garbage is no part of history, and is dropped at once.
//!
//! ```text
//! purges/<key>/paths/0           the path that was purged
//! purges/<key>/paths/1, 2, …     each entry elsewhere that died with it
//! purges/<key>/done/<machine>    that machine has dropped it all, as of its root with this sequence number
//! ```

use std::collections::{BTreeMap, HashMap};

use leaflog_format::{Addresses, Facts, Kind, MachineId, NodePath, PathRef, Payload, Time, Version};

use crate::error::Result;
use crate::json::path_as_base64;
use crate::tree::{Cell, KeyRange, Shown, View};

const PATHS: &str = "paths";
const DONE: &str = "done";

/// One purge.
#[derive(Clone)]
pub(crate) struct PurgeRecord {
    /// Where its records are.
    pub place: NodePath,
    pub path: NodePath,
    /// The entries elsewhere that died with it.
    owned: Vec<NodePath>,
    pub version: Version,
    pub wall: Time,
    /// Each machine that says that it is done, with the sequence number of the root that shows it.
    pub done: BTreeMap<MachineId, u64>,
}

/// All purges that one state of the tree has.
#[derive(Default)]
pub(crate) struct Purges {
    pub all: Vec<PurgeRecord>,
    /// For the bytes of each path that a purge names, the highest version of such a purge.
    latest: HashMap<Vec<u8>, Version>,
}

fn top() -> NodePath {
    NodePath::reserved().child("purges")
}

/// The place of the purge of `path` that has this version.
pub(crate) fn place_of(path: PathRef, version: Version) -> NodePath {
    top().child(&format!("{version}-{}", path.address().id()))
}

/// Adds the records of a purge. The first of `paths` is the one that is purged, and the others are the entries that it owns.
pub(crate) fn write(paths: &[NodePath], version: Version, wall: Time, facts: &mut Facts) {
    let Some(purged) = paths.first() else { return };
    let parent = place_of(purged.as_ref(), version).child(PATHS);
    let mut addresses = Addresses::default();
    for (number, named) in paths.iter().enumerate() {
        let path = parent.child(&number.to_string());
        let value = path_as_base64::write(named.as_ref().bytes());
        let payload =
            Payload { kind: Kind::Value, wall, replaced: Version(0), path: path.as_ref(), value: &value };
        facts.write(&mut addresses, version, payload);
    }
}

/// The path that a record beneath `paths` names, if the record is as [`write`] makes it.
pub(crate) fn path_in(record: &Cell) -> Option<NodePath> {
    let path = path_as_base64::read(&record.value).filter(|_| record.kind == Kind::Value);
    path.filter(|path| !path.as_ref().is_reserved())
}

/// Calls `visit` with the key and the record of each leaf directly beneath `parent`.
fn each_leaf(view: &View, parent: &NodePath, mut visit: impl FnMut(&str, &Cell)) -> Result<()> {
    for child in view.children(parent.as_ref(), &view.locate(parent.as_ref())?.0, KeyRange::ALL)? {
        let child = child?;
        if let Shown::Leaf(record) = &child.shown {
            visit(&child.key, record);
        }
    }
    Ok(())
}

impl PurgeRecord {
    /// The purge at `place`. Records that are not as they should be count for nothing, and the status names them.
    fn read(view: &View, place: NodePath) -> Result<Option<Self>> {
        let mut first = None;
        let mut owned = Vec::new();
        each_leaf(view, &place.child(PATHS), |key, record| match path_in(record) {
            Some(path) if key == "0" => first = Some((path, record.version, record.wall)),
            path => owned.extend(path),
        })?;
        let mut done = BTreeMap::new();
        each_leaf(view, &place.child(DONE), |key, record| {
            done.extend(key.parse::<MachineId>().ok().zip(serde_json::from_slice::<u64>(&record.value).ok()));
        })?;
        Ok(first.map(|(path, version, wall)| Self { place, path, owned, version, wall, done }))
    }

    /// Where `machine` says that it is done.
    pub fn mark_of(&self, machine: MachineId) -> NodePath {
        self.place.child(DONE).child(&machine.to_string())
    }
}

impl FromIterator<PurgeRecord> for Purges {
    fn from_iter<I: IntoIterator<Item = PurgeRecord>>(purges: I) -> Self {
        let all = Vec::from_iter(purges);
        let mut latest = HashMap::<_, Version>::new();
        for purge in &all {
            for path in purge.owned.iter().chain([&purge.path]) {
                let version = latest.entry(path.as_ref().bytes().to_vec()).or_default();
                *version = purge.version.max(*version);
            }
        }
        Self { all, latest }
    }
}

impl Purges {
    pub fn of(view: &View) -> Result<Self> {
        let top = top();
        let places = view.source.children(top.as_ref(), KeyRange::ALL)?;
        places
            .filter_map(|child| {
                child.and_then(|(key, _)| PurgeRecord::read(view, top.child(&key))).transpose()
            })
            .collect()
    }

    /// Whether there may be any. This costs one look-up, however many there are.
    pub fn exist(view: &View) -> Result<bool> {
        Ok(view.source.children(top().as_ref(), KeyRange::ALL)?.next().is_some())
    }

    /// Whether a purge covers a record at `path`, given its [oldest version](Cell::oldest_version).
    pub fn cover(&self, path: PathRef, version: Version) -> bool {
        !self.latest.is_empty()
            && path
                .descent()
                .any(|above| self.latest.get(above.bytes()).is_some_and(|&latest| version < latest))
    }

    /// Whether any purge is later than this version.
    pub fn has_any_after(&self, version: Version) -> bool {
        self.all.iter().any(|purge| version < purge.version)
    }
}
