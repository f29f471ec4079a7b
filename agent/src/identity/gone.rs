//! The rule for when an entry is *gone*: dead for good, with no tombstone needed to say so.
//!
//! Only an entry's creator logs its container, on the entry's *birth day*. When compaction rewrites that day, the new
//! index lists the entries that survive. So an entry is gone once its birth day has a rewritten index that does not
//! list it.
//!
//! Twins are the exception, since an index of one twin does not list the entries that the other made:
//!
//! - A machine that has read two histories of a day takes nothing as gone from either.
//! - A twin that reads the other's index first gives new names to its own entries of that day, its *orphans*.
//! - [`SurvivorNote`](super::SurvivorNote) and [`Disowned`](super::Disowned) say what an index said, for machines that
//!   only come to read the day after the other twin has overwritten that index.

use leaflog_format::index::{Bytes, DayIndex};
use leaflog_format::{Day, Hash, Kind, MachineId, NodePath, PathRef};

use super::{FormerId, OwnIds};
use crate::cached::days::TakenDay;
use crate::cached::keys::Space;
use crate::cached::{Cached, bad_row};
use crate::error::Result;
use crate::folder::FolderFile;
use crate::problem::Problem;
use crate::tree::{Source, View};

/// Whether a day's index of this revision says which of the day's entries survive. The first one is written before any
/// entry can have been dropped, so it says nothing.
fn lists_survivors(revision: u32) -> bool {
    revision > 1
}

/// Whether the index of an entry's birth day says that the entry is gone.
pub(crate) fn is_gone_by(
    index: &DayIndex<impl Bytes<Error = Problem>>,
    entry: PathRef,
) -> Result<bool, Problem> {
    Ok(lists_survivors(index.meta.revision) && index.lacks_container(entry.address().id())?)
}

/// What the cache is to take from a day's index.
pub(crate) enum Verdict {
    /// The index adds nothing to what the cache knows.
    NoNews,
    /// Of the entries that were born that day, all but those with these IDs are gone.
    Survivors(Vec<Hash>),
    /// The day has forked, so what the cache took from an earlier index of it no longer counts.
    Disbelieve,
    /// The index is a twin's, and must wait until this machine has carried its writes over and renamed these entries.
    Wait {
        orphans: Vec<NodePath>,
    },
    Unreadable(Problem),
}

/// Decides what an index says of the entries that were born on its day. `taken` is what has been read of that day.
pub(crate) fn judge(
    index: &DayIndex<FolderFile>,
    taken: &TakenDay,
    cached: &Cached,
    view: &View,
    ids: OwnIds,
) -> Result<Verdict> {
    let revision = index.meta.revision;
    let twin = twin_that_wrote_otherwise(index, ids);
    if let Some(twin) = twin.filter(|_| lists_survivors(revision)) {
        if !twin.is_carried_over() {
            return Ok(Verdict::Wait { orphans: Vec::new() });
        }
        match orphans(index, cached, view, ids)? {
            Ok(orphans) if orphans.is_empty() => {}
            Ok(orphans) => return Ok(Verdict::Wait { orphans }),
            Err(problem) => return Ok(Verdict::Unreadable(problem)),
        }
    }
    if taken.forked {
        return Ok(if taken.survivors_revision > 0 { Verdict::Disbelieve } else { Verdict::NoNews });
    }
    if !lists_survivors(revision) || revision <= taken.survivors_revision {
        return Ok(Verdict::NoNews);
    }
    let mut survivors = match index.containers().collect::<Result<Vec<_>, _>>() {
        Ok(listed) => listed,
        Err(problem) => return Ok(Verdict::Unreadable(problem)),
    };
    if twin.is_some() {
        survivors.extend(deleted_here(index, cached, ids)?);
    }
    Ok(Verdict::Survivors(survivors))
}

/// The former id whose index this is, if the index tells another history of its day than this machine wrote.
fn twin_that_wrote_otherwise<'a>(index: &DayIndex<FolderFile>, ids: OwnIds<'a>) -> Option<&'a FormerId> {
    let former = ids.former(index.meta.machine)?;
    (former.first_hash(index.meta.day)? != index.first_hash()).then_some(former)
}

/// The path of each entry of one birth day that the cache knows.
pub(super) fn entries_born(
    cached: &Cached,
    creator: MachineId,
    day: Day,
) -> impl Iterator<Item = Result<PathRef<'_>>> {
    let rows = cached.scan(&Space::Entry.of_birth(&creator.creator(), day, &[]));
    rows.map(|row| PathRef::decode(row?.1).map_err(bad_row))
}

/// The entries that this machine has carried over, and that its twin's index does not list.
fn orphans(
    index: &DayIndex<FolderFile>,
    cached: &Cached,
    view: &View,
    ids: OwnIds,
) -> Result<Result<Vec<NodePath>, Problem>> {
    let old_id = index.meta.machine;
    let mut orphans = Vec::new();
    for entry in entries_born(cached, old_id, index.meta.day) {
        let entry = entry?;
        let (spot, node) = view.locate(entry)?;
        let logged_by = spot.live(&node).map(|container| container.origin.machine);
        if logged_by.is_some_and(|machine| machine != old_id && ids.contains(machine)) {
            match is_gone_by(index, entry) {
                Ok(true) => orphans.push(entry.to_path()),
                Ok(false) => {}
                Err(problem) => return Ok(Err(problem)),
            }
        }
    }
    Ok(Ok(orphans))
}

/// The entries of a twin's day that this machine has deleted.
///
/// If they counted as gone here, this machine would compact their tombstones away. But a third machine that has read both
/// histories of the day believes neither index, and only those tombstones can tell it of the deletions. So they are added
/// to the survivors, which keeps the tombstones.
fn deleted_here(index: &DayIndex<FolderFile>, cached: &Cached, ids: OwnIds) -> Result<Vec<Hash>> {
    let mut deleted = Vec::new();
    for entry in entries_born(cached, index.meta.machine, index.meta.day) {
        let entry = entry?;
        let record = cached.node(entry)?.and_then(|node| node.content);
        if record.is_some_and(|record| record.kind == Kind::Tombstone && ids.contains(record.origin.machine))
        {
            deleted.push(entry.address().id());
        }
    }
    Ok(deleted)
}
