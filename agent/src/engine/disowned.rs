//! Makes all machines agree on an entry that one twin has carried over and the other's index says is gone.
//!
//! That index may be overwritten before the carrier has read it, while those who did read it have dropped the
//! entry for good. So they say so in the reserved tree, and the carrier does as it would have on reading the index.

use data_encoding::HEXLOWER;
use leaflog_format::{Hash, NodePath, PathRef};

use super::Engine;
use crate::batch::{Batch, Op};
use crate::cached::bad_row;
use crate::cached::keys::Space;
use crate::error::Result;
use crate::json::Doc;
use crate::tree::{KeyRange, Shown, View};

fn notes() -> NodePath {
    NodePath::reserved().child("disowned")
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
        if self.state.ancestors.is_empty() {
            return Ok(false);
        }
        let (view, notes) = (View::new(&self.cached, &self.shared.objects), notes());
        let (mut deleted, mut orphans) = (Vec::new(), Vec::new());
        for note in view.children(notes.as_ref(), &view.locate(notes.as_ref())?.0, KeyRange::ALL)? {
            let note = note?;
            let (Ok(key), Shown::Leaf(history)) = (HEXLOWER.decode(note.key.as_bytes()), note.shown) else {
                continue;
            };
            let Some(path) = self.cached.get(&Space::Entry.key(&[&key]))? else { continue };
            let path = PathRef::decode(path).map_err(bad_row)?;
            let Some(name) = path.entry_name() else { continue };
            let creator =
                self.state.ancestors.iter().find(|ancestor| ancestor.id.creator() == name.creator());
            let Some(creator) = creator.filter(|creator| creator.is_carried_over()) else { continue };
            let (spot, node) = view.locate(path)?;
            if spot.live(&node).is_some_and(|container| self.has_been(container.origin.machine)) {
                let theirs = serde_json::from_slice::<Hash>(&history.value).ok();
                if theirs.is_some() && theirs == creator.first_hash(name.born()) {
                    deleted.push(Op::Remove(path.to_path().into()));
                } else {
                    orphans.push(path.to_path());
                }
            }
        }
        self.orphans.extend(orphans);
        self.commit_if_any(Batch { ops: deleted, ..Batch::verbatim() })
    }

    fn commit_if_any(&mut self, batch: Batch) -> Result<bool> {
        if batch.ops.is_empty() {
            return Ok(false);
        }
        self.commit(batch).map(|()| true)
    }
}
