//! The names under which an undo brings entries back.
//!
//! Two machines that undo one deletion while apart must make the same entry. So a *successor* has a name that follows from the
//! old one, and its container is *backdated* to just after the deletion. If it had the version of the undo, a late undo on one
//! machine would outrank the other's deletion of the successor, and a dead entry would return.
//!
//! | Part of the name | Is |
//! |---|---|
//! | stamp | the old entry's, so that it keeps its place among its siblings |
//! | birth day | a *lineage*: a hash of the first entry's name, which later successors inherit |
//! | creator | a hash of the old name, the container's time and the owner |
//!
//! No machine has that creator, so no index ever calls the entry gone, and its tombstone stays.

use leaflog_format::{EntryName, Hash, NodePath, PathRef, Time, Version};

use crate::error::Result;
use crate::history::restoration::by_name;
use crate::tree::{Cell, Fate, KeyRange, View};

/// How far a container is dated after the removals that it has to beat. A version that is raised above one of those gains
/// only a microsecond, so it does not fall between the containers that two machines write.
const MICROS_AFTER_REMOVAL: u64 = 1000;
/// The `@` and the letters of a key that depend on its stamp alone.
const STAMP_LETTERS: usize = 13;

type Lineage = [u8; 3];

fn lineage_in(successor: EntryName) -> Lineage {
    [successor.0[8], successor.0[9], successor.0[10]]
}

fn lineage_of_first(name: EntryName) -> Lineage {
    let Hash(hash) = Hash::of(&name.0);
    // With 21 bits it is a day before the year 9999.
    [hash[0] & 0x1F, hash[1], hash[2]]
}

/// The time in the version of a container that has to beat this removal.
pub(super) fn container_time(removal: Version) -> Time {
    Time(removal.time().0 + MICROS_AFTER_REMOVAL)
}

/// The name of the successor of `old`, whose own container is `old_container`.
pub(super) fn name(
    old: EntryName,
    old_container: Option<&Cell>,
    time: Time,
    owner: Option<&NodePath>,
) -> EntryName {
    let is_successor = old_container.is_some_and(Cell::is_backdated);
    let owner = owner.map_or(&[][..], |owner| owner.as_ref().bytes());
    let Hash(creator) = Hash::of(&[&old.0[..], &time.0.to_be_bytes(), owner].concat());
    let mut name = old;
    name.0[8..11].copy_from_slice(&if is_successor { lineage_in(old) } else { lineage_of_first(old) });
    name.0[11..].copy_from_slice(&creator[..5]);
    name
}

/// The present path of `path`, in which each dead entry is replaced by its successor. It is `None` if one has none that shows.
pub(in crate::history) fn by_lineage(now: &View, path: PathRef) -> Result<Option<NodePath>> {
    let mut present = NodePath::root();
    for step in path.descent().skip(1) {
        let same = present.child(step.key());
        present = match step.entry_name() {
            None => same,
            Some(_) if same.as_ref() == step && by_name(now, step)?.is_some() => same,
            Some(name) => match living_successor(now, &present, name)? {
                Some(successor) => successor,
                None => return Ok(None),
            },
        };
    }
    Ok(Some(present))
}

/// The child of `parent` that shows, and that an undo has made of `old` or of one of its successors.
fn living_successor(now: &View, parent: &NodePath, old: EntryName) -> Result<Option<NodePath>> {
    let stamp = old.text(Hash::default()).as_bytes()[..STAMP_LETTERS].to_vec();
    let until = Some([&stamp[..], b"\xff"].concat());
    let range = KeyRange { from: stamp, until, may_skip_dead: true, ..KeyRange::default() };
    for child in now.source.children(parent.as_ref(), &range)? {
        let (key, node) = child?;
        let path = parent.child(&key);
        let is_related = path.as_ref().entry_name().is_some_and(|name| {
            name.stamp() == old.stamp()
                && [lineage_in(old), lineage_of_first(old)].contains(&lineage_in(name))
        });
        if is_related
            && node.content.as_ref().is_some_and(Cell::is_backdated)
            && now.locate(path.as_ref())?.0.fate == Fate::Shows
        {
            return Ok(Some(path));
        }
    }
    Ok(None)
}
