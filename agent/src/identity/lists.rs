//! *Lists*: which entries of a machine that has been taken over still exist.
//!
//! Such a machine never rewrites an index again, and its indexes may be deleted. So its heir says in a list what the index of
//! one birth day would. A list counts as a rewritten index (see [`gone`](super::gone)): an entry is gone if any list omits it.
//!
//! ```text
//! lists/<writer>/after                        the writer's root that a reader needs before it believes these lists
//! lists/<writer>/<machine>/<day>/about        which history of that day the list is of
//! lists/<writer>/<machine>/<day>/<n> of <m>   the IDs that fall to one part
//! ```
//!
//! A list has parts so that each is a small value, which even a machine that keeps files on demand has at hand. An ID always
//! falls to the same part, and a part only ever loses IDs. So parts that were written at different times still make a list.
//!
//! Each change writes the whole list again, and `after` with it. So a later change has a higher version than all earlier ones.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{
    Addresses, Day, Facts, Hash, Kind, MachineId, NodePath, PathRef, Payload, Position, Version,
};
use serde::{Deserialize, Serialize};

use super::estate::{keys_beneath, put, value_at};
use super::forks::{self, LogEnds};
use crate::batch::Op;
use crate::cached::days::TakenDay;
use crate::error::Result;
use crate::tree::{LISTS, Shown, View};

/// About how many IDs a part has at most when its list is first written.
const IDS_IN_A_PART: usize = 1024;

/// Which history of a day a list is of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct About {
    /// The hash of the day's first index, and where its logs ended then.
    pub first_hash: Hash,
    pub first_ends: LogEnds,
    /// The list omits all that the day's index omits up to this revision.
    pub revision: u32,
    parts: u32,
}

/// The entries of one birth day that are not gone.
#[derive(Clone, PartialEq)]
pub(crate) struct List {
    pub about: About,
    pub entries: BTreeSet<Hash>,
}

/// A machine that has been taken over, and one of its days.
pub(crate) type BirthDay = (MachineId, Day);

fn top() -> NodePath {
    NodePath::reserved().child(LISTS)
}

/// Whether a path belongs to some machine's lists.
pub(crate) fn contain(path: PathRef) -> bool {
    path.is_reserved() && top().as_ref().contains(path)
}

/// Where all lists of one writer are.
fn place_of(writer: MachineId) -> NodePath {
    top().child(&writer.to_string())
}

fn place_of_list(writer: MachineId, (creator, day): BirthDay) -> NodePath {
    place_of(writer).child(&creator.to_string()).child(&day.to_string())
}

/// Each machine that has written lists, with the position of its own that they rest on. That root has the horizon and the
/// evidence for the entries that they omit.
pub(crate) fn writers(view: &View) -> Result<BTreeMap<MachineId, Position>> {
    let mut writers = BTreeMap::new();
    for writer in keys_beneath(view, &top())? {
        writers.extend(value_at(view, &place_of(writer).child("after"))?.map(|after| (writer, after)));
    }
    Ok(writers)
}

/// The write that goes with every change to a writer's lists.
pub(crate) fn rest_on(writer: MachineId, root: &Position) -> Op {
    put(place_of(writer).child("after"), root)
}

/// Adds the removal of the lists of `writer` that are known here. Its version is just above theirs, so it spares any list
/// that the writer has changed since, which may be the only trace of a deletion.
pub(crate) fn remove_known(view: &View, writer: MachineId, facts: &mut Facts) -> Result<()> {
    let place = place_of(writer);
    let Shown::Leaf(last) = view.read(place.child("after").as_ref())?.1 else { return Ok(()) };
    let version = Version(last.version.0 + 1);
    // No writer reaches the last version, and a record above it could not be read.
    if version < Version::LIMIT {
        let payload = Payload {
            kind: Kind::Clear,
            wall: last.wall,
            replaced: last.version,
            path: place.as_ref(),
            value: &[],
        };
        facts.write(&mut Addresses::default(), version, payload);
    }
    Ok(())
}

/// The machines of whose days `writer` has lists.
pub(crate) fn creators(view: &View, writer: MachineId) -> Result<Vec<MachineId>> {
    keys_beneath(view, &place_of(writer))
}

/// The days of which `writer` has lists.
pub(crate) fn days(view: &View, writer: MachineId) -> Result<Vec<BirthDay>> {
    let mut all = Vec::new();
    for creator in creators(view, writer)? {
        let days = keys_beneath::<Day>(view, &place_of(writer).child(&creator.to_string()))?;
        all.extend(days.into_iter().map(|day| (creator, day)));
    }
    Ok(all)
}

impl List {
    /// A list of the day of which `taken` has been read.
    pub fn new(taken: &TakenDay, entries: BTreeSet<Hash>) -> Self {
        let about = About {
            first_hash: taken.first_hash,
            first_ends: taken.first_ends(),
            revision: taken.survivors_revision.max(1),
            parts: (entries.len() / IDS_IN_A_PART + 1) as u32,
        };
        Self { about, entries }
    }

    /// One writer's list of a day, if all its parts are here.
    pub fn read(view: &View, writer: MachineId, day: BirthDay) -> Result<Option<Self>> {
        let place = place_of_list(writer, day);
        let about = value_at::<About>(view, &place.child("about"))?;
        let Some(about) = about.filter(|about| about.parts > 0) else { return Ok(None) };
        let mut entries = BTreeSet::new();
        for part in 0..about.parts {
            let Some(ids) = value_at::<Vec<Hash>>(view, &place.child(&about.key_of(part)))? else {
                return Ok(None);
            };
            entries.extend(ids);
        }
        Ok(Some(Self { about, entries }))
    }

    /// The writes that make this the list of `writer`. They belong in a verbatim batch, which logs unchanged values too.
    pub fn writes(&self, writer: MachineId, day: BirthDay) -> Vec<Op> {
        let place = place_of_list(writer, day);
        let mut parts = vec![Vec::new(); self.about.parts as usize];
        for id in &self.entries {
            parts[(id.prefix() % u64::from(self.about.parts)) as usize].push(id);
        }
        let of_parts = (0..).zip(parts).map(|(part, ids)| put(place.child(&self.about.key_of(part)), &ids));
        of_parts.chain([put(place.child("about"), &self.about)]).collect()
    }

    /// What this list and another of the same day say together. A list of a twin's history adds nothing.
    pub fn narrowed_by(mut self, other: &List) -> Self {
        if self.about.first_hash == other.about.first_hash {
            self.entries.retain(|id| other.entries.contains(id));
            self.about.revision = self.about.revision.max(other.about.revision);
        }
        self
    }
}

impl About {
    fn key_of(&self, part: u32) -> String {
        format!("{part} of {}", self.parts)
    }

    /// Whether a reader has read nothing of the day that belongs to another history.
    pub fn agrees_with(&self, taken: &TakenDay, read_while_open: &LogEnds) -> bool {
        !taken.forked
            && [Hash::default(), self.first_hash].contains(&taken.first_hash)
            && forks::can_lead_to(read_while_open, &self.first_ends)
    }
}
