//! Makes all machines agree on an entry that one twin has carried over, and that the other's index says is gone.
//!
//! Say that twin A carries an entry over, and twin B's index of the birth day does not list it. A third machine reads
//! that index and drops the entry for good. The index may then be overwritten before A has read it, and A would keep
//! the entry. So the third machine *disowns* the entry in a note in the reserved tree, and A does what it would have
//! done on reading the index.

use data_encoding::HEXLOWER;
use leaflog_format::{Hash, Kind, MachineId, NodePath, PathRef};

use super::OwnIds;
use crate::batch::Op;
use crate::cached::keys::Space;
use crate::cached::{Cached, bad_row};
use crate::error::Result;
use crate::json::Doc;
use crate::tree::{KeyRange, Origin, Shown, View};

fn notes() -> NodePath {
    NodePath::reserved().child("disowned")
}

/// The note for the entry that has this key in [`Space::Disowned`].
fn note_for(cache_key: &[u8]) -> NodePath {
    notes().child(&HEXLOWER.encode(&cache_key[1..]))
}

/// The value of a note once a repair has given its entry a new name.
const SETTLED: &str = "true";

/// A note that an entry is gone for its writer.
pub(crate) struct Disowned {
    /// The entry's creator, birth day and ID.
    key: Vec<u8>,
    pub id: Hash,
    pub origin: Origin,
    /// The hash of the first index of the birth day, if the writer has seen only one.
    history: Option<Hash>,
    pub is_settled: bool,
}

/// The notes that this machine owes.
#[derive(Default)]
pub(crate) struct Owed {
    pub ops: Vec<Op>,
    /// The rows of the cache that can go once those are committed.
    pub reminders: Vec<Vec<u8>>,
}

/// What this machine has to do about the notes that there are.
#[derive(Default)]
pub(crate) struct Answer {
    /// Each of these stands for exactly one record.
    pub ops: Vec<Op>,
    /// Entries that need new names.
    pub orphans: Vec<NodePath>,
}

impl Disowned {
    pub fn all(view: &View) -> Result<Vec<Self>> {
        let notes = notes();
        let mut all = Vec::new();
        for note in view.children(notes.as_ref(), &view.locate(notes.as_ref())?.0, KeyRange::ALL)? {
            let note = note?;
            if let (Ok(key), Shown::Leaf(record)) = (HEXLOWER.decode(note.key.as_bytes()), note.shown)
                && let Some(id) = key.last_chunk().copied().map(Hash)
            {
                // Any value but a hash says that the history is not known, which keeps the entry.
                let history = serde_json::from_slice(&record.value).ok();
                let is_settled = *record.value == *SETTLED.as_bytes();
                all.push(Self { key, id, origin: record.origin, history, is_settled });
            }
        }
        Ok(all)
    }

    /// The write that says that `entry` has a new name.
    pub fn settle(entry: PathRef) -> Option<Op> {
        let key = Space::Disowned.of_entry(entry.entry_name()?, entry.address().id());
        Some(Op::Put(note_for(&key).into(), Doc::Value(SETTLED.into())))
    }

    /// A note for each entry of these `twins` that is gone here, has been carried over, and has no note yet.
    pub fn owed(twins: &[MachineId], cached: &Cached, view: &View) -> Result<Owed> {
        let mut owed = Owed::default();
        for &twin in twins {
            for row in cached.scan(&Space::Disowned.key(&[&twin.creator()])) {
                let (key, path) = row?;
                let name = PathRef::decode(path).map_err(bad_row)?.entry_name().ok_or_else(|| bad_row(()))?;
                let birth_day = cached.taken_day(twin, name.born())?;
                let note = note_for(key);
                if view.read(note.as_ref())?.1 == Shown::Absent {
                    let history = (!birth_day.forked).then_some(birth_day.first_hash);
                    let value = serde_json::to_string(&history).expect("plain data is always JSON");
                    owed.ops.push(Op::Put(note.into(), Doc::Value(value.into())));
                }
                owed.reminders.push(key.to_vec());
            }
        }
        Ok(owed)
    }

    /// Works out this machine's answer to all notes.
    pub fn answer_all(cached: &Cached, view: &View, ids: OwnIds) -> Result<Answer> {
        let mut answer = Answer::default();
        for note in Self::all(view)? {
            if let Some(entry) = cached.get(&Space::Entry.key(&[&note.key]))? {
                note.answer(PathRef::decode(entry).map_err(bad_row)?, view, ids, &mut answer)?;
            }
        }
        Ok(answer)
    }

    fn answer(&self, entry: PathRef, view: &View, ids: OwnIds, answer: &mut Answer) -> Result<()> {
        let Some(name) = entry.entry_name() else { return Ok(()) };
        let removal = Op::Remove(entry.to_path().into());
        let (spot, node) = view.locate(entry)?;
        let container = spot.live(&node).filter(|record| record.kind == Kind::Entry);
        if container.is_some() && self.is_settled {
            // It lives on under its new name.
            answer.ops.push(removal);
            return Ok(());
        }
        let creator = ids.former.iter().find(|former| former.id.creator() == name.creator());
        let Some(creator) = creator.filter(|creator| creator.is_carried_over()) else { return Ok(()) };
        match (container, &node.content) {
            (Some(container), _) if ids.contains(container.origin.machine) => {
                // If both twins sealed the day alike, the other had the entry and has deleted it. If they did not, the
                // other may never have had it.
                if self.history.is_some() && self.history == creator.first_hash(name.born()) {
                    answer.ops.push(removal);
                } else {
                    answer.orphans.push(entry.to_path());
                }
            }
            // Another machine's tombstone may be compacted away before the container that this one has carried over,
            // so this one writes its own. It does so once: two carriers would otherwise outbid each other for ever.
            // A tombstone that is only in the old id's logs is the other twin's, since this one has carried over its own.
            (None, Some(record))
                if record.kind == Kind::Tombstone
                    && (!ids.contains(record.origin.machine) || record.origin.machine == creator.id) =>
            {
                let key = format!("{} {} {}", HEXLOWER.encode(&self.key), ids.me, record.origin.machine);
                let mark = NodePath::reserved().child("outbid").child(&key);
                if view.read(mark.as_ref())?.1 == Shown::Absent {
                    answer.ops.extend([Op::Put(mark.into(), Doc::Value("true".into())), removal]);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
