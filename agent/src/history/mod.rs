//! The past: earlier states, earlier writes, and writes that lost to a concurrent one.
//!
//! The cache holds only winners, so all of this reads the folder. It reaches back as far as compaction has
//! left records, which is at least the history window.

mod candidates;
#[cfg(feature = "service")]
pub(crate) mod changes;
mod conflicts;
mod deleted;
mod lacking;
mod moment;
mod orphans;
mod parts;
mod past;
mod places;
mod purge;
mod renaming;
mod restoration;
mod restore;
mod revisions;
mod stranded;
mod undo;

use std::collections::BTreeSet;
use std::sync::Arc;

use leaflog_format::{Kind, NodePath, PathRef};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::conflicts::{Conflict, Resolved};
pub use self::deleted::{Deleted, DeletedOptions};
pub(crate) use self::orphans::Orphans;
use self::past::Past;
pub use self::renaming::Renamed;
pub use self::restore::{RestoreOptions, Restored};
pub use self::revisions::HistoryOptions;
pub(crate) use self::stranded::stranded;
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Published, Snapshot, Store};
use crate::tree::{Cell, Shown, View};
use crate::uncached::{Archive, Found};

/// Up to so many records beneath a path are looked up one by one. For more, the logs are scanned.
const FEW_RECORDS: usize = 1000;

/// One write to one path.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Revision {
    /// What it wrote to.
    pub path: String,
    /// `put`, `rm`, `add` for the birth of an entry, or `push` for a git ref, which has no version.
    pub op: String,
    /// What it put there; `{}` for an object, whose keys are writes of their own. `None` for a removal, and
    /// for a value that is no longer kept or is not JSON.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "even_null")]
    pub value: Option<Box<RawValue>>,
    /// The name of the machine that wrote it.
    pub machine: String,
    /// When, by that machine's clock, in RFC 3339.
    pub time: String,
    /// Its batch's version, which [`Store::snapshot_at`] takes.
    pub version: String,
}

/// Reads a `null` as a value, where serde would read it as `None`.
fn even_null<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

impl Store {
    /// The tree as it was. `time` is RFC 3339, a date (its start, in UTC), an age such as `2h` or `3d 12h`, or
    /// a version. It has every write made by then on any machine, even one that arrived here later.
    ///
    /// # Errors
    ///
    /// Here or from a read of the snapshot, [`Refused`](ErrorKind::Refused) if compaction has dropped records that
    /// were live at that time, and [`Pending`](ErrorKind::Pending) if files that this machine has read are not in the
    /// folder just now.
    pub fn snapshot_at(&self, time: &str) -> Result<Snapshot> {
        self.look_back(|now, archive| {
            Ok(Snapshot::detached(Arc::new(Past::at(now, archive, time)?), now.shared.clone()))
        })
    }
}

/// A read can reach into an array, but only the whole array is ever written.
fn must_not_be_in_array(view: &View, path: &NodePath) -> Result<()> {
    if view.read(path.as_ref())?.1 != Shown::Absent || view.part_of_array(path.as_ref())?.is_none() {
        return Ok(());
    }
    Err(Error::refused(format_args!(
        "{path} is part of an array, which is one value; ask for the whole array"
    )))
}

/// Visits every record of every path beneath `path`, some perhaps twice. It goes down one depth at a time.
fn visit_beneath(archive: &Archive, path: PathRef, visit: &mut dyn FnMut(Found) -> Result<()>) -> Result<()> {
    let mut parents = archive.sorter();
    parents.push(path.bytes().to_vec())?;
    let mut has_parents = true;
    while std::mem::take(&mut has_parents) {
        for parent in std::mem::replace(&mut parents, archive.sorter()).finish()?.distinct() {
            archive.beneath(PathRef::trusted(&parent?), &mut |child, found| {
                has_parents = true;
                parents.push(child.bytes().to_vec())?;
                if found.path.as_ref() == child && !archive.is_purged(&found) {
                    visit(found)?;
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

/// Every record beneath `path`, some perhaps twice, or `None` if there are so many that a scan of the logs is quicker.
fn few_beneath(archive: &Archive, path: PathRef) -> Result<Option<Vec<Found>>> {
    let is_many = |met: &BTreeSet<NodePath>, records: &[Found]| met.len().max(records.len()) > FEW_RECORDS;
    let mut records = Vec::new();
    let mut met = BTreeSet::new();
    let mut waiting = vec![path.to_path()];
    while let Some(parent) = waiting.pop() {
        if is_many(&met, &records) || archive.has_more_beneath(parent.as_ref(), FEW_RECORDS)? {
            return Ok(None);
        }
        archive.beneath(parent.as_ref(), &mut |child, found| {
            if is_many(&met, &records) {
                return Ok(());
            }
            if met.insert(child.to_path()) {
                waiting.push(child.to_path());
            }
            if found.path.as_ref() == child && !archive.is_purged(&found) {
                records.push(found);
            }
            Ok(())
        })?;
    }
    Ok((!is_many(&met, &records)).then_some(records))
}

/// Visits every record beneath `path` as [`visit_beneath`] does, and returns true. If a scan of the logs would be quicker, it
/// visits nothing and returns false.
fn visit_unless_many(
    archive: &Archive,
    path: PathRef,
    visit: &mut dyn FnMut(Found) -> Result<()>,
) -> Result<bool> {
    if !archive.can_be_scanned() {
        return visit_beneath(archive, path, visit).map(|()| true);
    }
    let Some(records) = few_beneath(archive, path)? else { return Ok(false) };
    records.into_iter().try_for_each(visit).map(|()| true)
}

/// Every clear and tombstone at or above `path`.
fn removals(archive: &Archive, path: PathRef) -> Result<Vec<Found>> {
    let mut all = Vec::new();
    for above in path.descent() {
        let kind = if above.entry_name().is_some() { Kind::Tombstone } else { Kind::Clear };
        all.extend(archive.register(above, kind)?.into_iter().filter(|found| found.cell.kind == kind));
    }
    Ok(all)
}

/// The removals that have killed an entry at or above `path`, or an owner of one.
fn entry_killers(archive: &Archive, path: PathRef) -> Result<Vec<Found>> {
    let mut killers = Vec::new();
    let mut met = BTreeSet::<NodePath>::new();
    let mut waiting = vec![path.to_path()];
    while let Some(inside) = waiting.pop() {
        for entry in inside.as_ref().descent() {
            let Some(name) = entry.entry_name() else { continue };
            if !met.insert(entry.to_path()) {
                continue;
            }
            let records = archive.register(entry, Kind::Entry)?;
            let container = records.iter().map(|record| &record.cell).find(|cell| cell.kind == Kind::Entry);
            waiting.extend(container.and_then(Cell::target).map(PathRef::to_path));
            // Once the container has been dropped, the entry's name still tells when it was made.
            let is_younger = |removal: &Found| match container {
                Some(container) => removal.cell.version > container.version,
                None => removal.cell.version.time() >= name.stamp(),
            };
            let kills = |removal: &Found| removal.cell.kind == Kind::Tombstone || is_younger(removal);
            killers.extend(removals(archive, entry)?.into_iter().filter(kills));
        }
    }
    Found::sort_distinct(&mut killers);
    Ok(killers)
}

fn shows(view: &View, leaf: &Found) -> Result<bool> {
    let is_same = |shown: &Cell| (shown.version, shown.kind) == (leaf.cell.version, leaf.cell.kind);
    Ok(matches!(view.read(leaf.path.as_ref())?.1, Shown::Leaf(shown) if is_same(&shown)))
}

fn revision(now: &Published, found: &Found) -> Result<Revision> {
    let (view, path) = (now.view(), found.path.as_ref());
    let (op, text) = match found.cell.kind {
        Kind::Clear | Kind::Tombstone => ("rm", None),
        Kind::Entry => ("add", Some("{}".into())),
        Kind::Object => ("put", Some("{}".into())),
        Kind::Large if found.collected => ("put", None),
        // The cache has the parts only of the head that shows.
        Kind::Text | Kind::Counter if !shows(&view, found)? => ("put", None),
        _ if view.flaw(path, &found.cell)?.is_some() => ("put", None),
        _ => ("put", Some(view.leaf_doc(path, &found.cell)?.to_json().into_owned())),
    };
    let not_json = |error| {
        Error::new(ErrorKind::Damaged, format_args!("what was stored at {} is not JSON: {error}", found.path))
    };
    Ok(Revision {
        path: found.path.to_string(),
        op: op.into(),
        value: text.map(RawValue::from_string).transpose().map_err(not_json)?,
        machine: now.name_of(now.survey.first_writer(&found.cell)),
        time: found.cell.wall.to_string(),
        version: found.cell.batch_version().to_string(),
    })
}
