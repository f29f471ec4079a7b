//! Makes all machines agree on an entry that one twin has carried over and the other's index says is gone.
//!
//! That index may be overwritten before the carrier has read it, while those who did read it have dropped the
//! entry for good. So they say so in the reserved tree, and the carrier does as it would have on reading the index.

use data_encoding::HEXLOWER;
use leaflog_format::{Hash, Kind, MachineId, NodePath, PathRef};

use super::Engine;
use crate::batch::{Batch, Op};
use crate::cached::bad_row;
use crate::cached::keys::Space;
use crate::error::Result;
use crate::json::Doc;
use crate::tree::{Cell, KeyRange, Origin, Shown, View};

fn notes() -> NodePath {
    NodePath::reserved().child("disowned")
}

/// Marks that `writer` has replaced the tombstone of `other` with its own. Two carriers would do so in turn for ever.
fn outbid(key: &[u8], writer: MachineId, other: MachineId) -> NodePath {
    NodePath::reserved().child("outbid").child(&format!("{} {writer} {other}", HEXLOWER.encode(key)))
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

impl Disowned {
    pub fn all(view: &View) -> Result<Vec<Self>> {
        let (notes, mut all) = (notes(), Vec::new());
        for note in view.children(notes.as_ref(), &view.locate(notes.as_ref())?.0, KeyRange::ALL)? {
            let note = note?;
            if let (Ok(key), Shown::Leaf(cell)) = (HEXLOWER.decode(note.key.as_bytes()), note.shown)
                && let Some(id) = key.last_chunk().copied().map(Hash)
            {
                // Any value but a hash says that the history is not known, which keeps the entry.
                let (history, is_settled) =
                    (serde_json::from_slice(&cell.value).ok(), *cell.value == *SETTLED.as_bytes());
                all.push(Self { key, id, origin: cell.origin, history, is_settled });
            }
        }
        Ok(all)
    }

    /// The write that says that `entry` has a new name.
    pub fn settle(entry: PathRef) -> Option<Op> {
        let key = Space::Disowned.of_entry(entry.entry_name()?, entry.address().id());
        Some(Op::Put(notes().child(&HEXLOWER.encode(&key[1..])).into(), Doc::Value(SETTLED.into())))
    }
}

impl Engine {
    /// Publishes a note for each carried entry of a twin that is gone here, and says whether there was any.
    pub(super) fn disown(&mut self) -> Result<bool> {
        let (view, mut keys, mut ops) =
            (View::new(&self.cached, &self.shared.objects), Vec::new(), Vec::new());
        for twin in self.progress.twins() {
            for row in self.cached.scan(&Space::Disowned.key(&[&twin.creator()])) {
                let (key, path) = row?;
                let name = PathRef::decode(path).map_err(bad_row)?.entry_name().ok_or_else(|| bad_row(()))?;
                let (note, day) =
                    (notes().child(&HEXLOWER.encode(&key[1..])), self.cached.taken_day(twin, name.born())?);
                if view.read(note.as_ref())?.1 == Shown::Absent {
                    let history = (!day.forked).then_some(day.first_hash);
                    let value = serde_json::to_string(&history).expect("plain data is always JSON");
                    ops.push(Op::Put(note.into(), Doc::Value(value)));
                }
                keys.push(key.to_vec());
            }
        }
        let any = self.commit_if_any(Batch { ops, ..Batch::new() })?;
        if !keys.is_empty() {
            self.edit(|edit| {
                keys.iter().for_each(|key| edit.delete(key));
                Ok(())
            })?;
        }
        Ok(any)
    }

    /// Heeds the notes on entries that this machine has carried over. If both twins sealed the entry's day alike,
    /// the other has deleted it. If not, it may never have had it, and the entry becomes an orphan.
    pub(super) fn heed_disowned(&mut self) -> Result<bool> {
        if self.state.ancestors.is_empty() && self.progress.twins().next().is_none() {
            return Ok(false);
        }
        let view = View::new(&self.cached, &self.shared.objects);
        let (mut ops, mut orphans) = (Vec::new(), Vec::new());
        for Disowned { key, history, is_settled, .. } in Disowned::all(&view)? {
            let Some(path) = self.cached.get(&Space::Entry.key(&[&key]))? else { continue };
            let path = PathRef::decode(path).map_err(bad_row)?;
            let Some(name) = path.entry_name() else { continue };
            let creator =
                self.state.ancestors.iter().find(|ancestor| ancestor.id.creator() == name.creator());
            let (creator, (spot, node)) = (creator.filter(|it| it.is_carried_over()), view.locate(path)?);
            let is_mine = |cell: &Cell| self.has_been(cell.origin.machine);
            let must_go = match (spot.live(&node).filter(|cell| cell.kind == Kind::Entry), creator) {
                (Some(_), _) if is_settled => true,
                (Some(container), Some(creator)) if is_mine(container) => {
                    let is_deleted = history.is_some() && history == creator.first_hash(name.born());
                    orphans.extend((!is_deleted).then(|| path.to_path()));
                    is_deleted
                }
                // Another machine's tombstone may go before the container that this one has carried over.
                (None, Some(_)) => match &node.content {
                    Some(cell) if cell.kind == Kind::Tombstone && !is_mine(cell) => {
                        let mark = outbid(&key, self.me(), cell.origin.machine);
                        let is_first = view.read(mark.as_ref())?.1 == Shown::Absent;
                        ops.extend(is_first.then(|| Op::Put(mark.into(), Doc::Value("true".into()))));
                        is_first
                    }
                    _ => false,
                },
                _ => false,
            };
            ops.extend(must_go.then(|| Op::Remove(path.to_path().into())));
        }
        self.orphans.extend(orphans);
        self.commit_if_any(Batch { ops, ..Batch::verbatim() })
    }

    fn commit_if_any(&mut self, batch: Batch) -> Result<bool> {
        if batch.ops.is_empty() {
            return Ok(false);
        }
        self.commit(batch).map(|()| true)
    }
}
