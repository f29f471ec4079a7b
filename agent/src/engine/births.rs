//! Keeps what a twin's rewritten indexes said. They stand in for tombstones, and the other twin may overwrite them.
//!
//! So a twin that takes a new id repeats each one's list of entries in the reserved tree. A machine that was away,
//! and still holds an entry that no list has and nobody has carried over, then does as it would have on reading the index.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{Day, Hash, Kind, LogCursor, MachineId, NodePath, PathRef};
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::batch::Op;
use crate::cached::keys::Space;
use crate::cached::{Cached, bad_row};
use crate::error::Result;
use crate::json::Doc;
use crate::limits::MAX_VALUE_BYTES;
use crate::tree::{Cell, KeyRange, Origin, Shown, View};

/// One rewritten day.
#[derive(Serialize, Deserialize)]
pub(crate) struct BirthNote {
    day: Day,
    /// Which history of the day it is: the hash of its first index, and where its logs ended then.
    first_hash: Hash,
    first_ends: BTreeMap<u32, LogCursor>,
    /// The IDs of the entries that are left.
    entries: BTreeSet<Hash>,
}

fn notes_on(twin: MachineId) -> NodePath {
    NodePath::reserved().child("births").child(&twin.to_string())
}

/// The IDs of entries that `space` has for one birth day.
fn ids_in(cached: &Cached, space: Space, creator: MachineId, day: Day) -> Result<BTreeSet<Hash>> {
    let prefix = space.of_birth(&creator.creator(), day, &[]);
    let id = |key: &[u8]| key[prefix.len()..].try_into().ok().map(Hash);
    cached.scan(&prefix).filter_map(|row| row.map(|(key, _)| id(key)).transpose()).collect()
}

impl Engine {
    /// Writes a note for each day that this machine has rewritten under the id `twin`.
    pub(super) fn birth_notes(&self, twin: MachineId) -> Result<Vec<Op>> {
        let mut ops = Vec::new();
        for row in self.cached.days_of(twin) {
            let (day, taken) = row?;
            if taken.births == 0 {
                continue;
            }
            let first_ends = taken.logs.iter().map(|(&number, log)| (number, log.first_end)).collect();
            let entries = ids_in(&self.cached, Space::Births, twin, day)?;
            // In an array, so that it is one value.
            let note = [BirthNote { day, first_hash: taken.first_hash, first_ends, entries }];
            let text = serde_json::to_string(&note).expect("plain data is always JSON");
            // Without a note, a machine that was away keeps too much, and nothing is lost.
            if text.len() <= MAX_VALUE_BYTES {
                let path = notes_on(twin).child(&format!("{day} {}", self.me()));
                ops.push(Op::Put(path.into(), Doc::Value(text)));
            }
        }
        Ok(ops)
    }

    /// Heeds the notes that are new, and all on a twin whose records are. Says whether any entry has gone.
    pub(super) fn heed_births(&mut self) -> Result<bool> {
        let (cached, shared, mut any) = (self.cached.clone(), self.shared.clone(), false);
        let view = View::new(&cached, &shared.objects);
        for twin in self.progress.twins().collect::<Vec<_>>() {
            // Until this machine has carried its own entries over, the other twin's notes would call them gone.
            if self.state.ancestors.iter().any(|ancestor| ancestor.id == twin && !ancestor.is_carried_over())
            {
                continue;
            }
            let (path, mut notes) = (notes_on(twin), Vec::<Cell>::new());
            for child in view.children(path.as_ref(), &view.locate(path.as_ref())?.0, KeyRange::ALL)? {
                if let Shown::Leaf(cell) = child?.shown {
                    notes.push(cell);
                }
            }
            if self.known(twin).heeded_notes == notes.len() {
                continue;
            }
            for cell in &notes {
                if let Some([note]) = view.parse::<[BirthNote; 1]>(cell)? {
                    any |= self.heed_note(twin, note, self.has_been(cell.origin.machine))?;
                }
            }
            (self.known(twin).heeded_notes, self.cache_is_behind) = (notes.len(), true);
        }
        Ok(any)
    }

    /// Its writer also lets go of what the other twin has carried over. That may be an entry that it deleted, and
    /// if it is not, the other gives it a new name.
    fn heed_note(&mut self, twin: MachineId, note: BirthNote, is_mine: bool) -> Result<bool> {
        let (day, mut taken) = (note.day, self.cached.taken_day(twin, note.day)?);
        let is_this_history = !taken.forked
            && [Hash::default(), note.first_hash].contains(&taken.first_hash)
            && self.known(twin).has_read_a_start_of(day, |number| note.first_ends.get(&number).copied());
        // Among two histories, the note speaks only for a log that was read to the very same end.
        let read = self.known(twin).ends_read(day, &taken);
        let is_of_this_history = |origin: Origin| {
            let mut ends = read.iter().filter(|(number, _)| *number == origin.log).peekable();
            is_this_history
                || origin.day == day
                    && !taken.doubted.contains(&origin.log)
                    && ends.peek().is_some()
                    && ends.all(|(number, end)| note.first_ends.get(number) == Some(end))
        };
        let (view, mut deleted) = (View::new(&self.cached, &self.shared.objects), BTreeSet::new());
        for row in self.cached.scan(&Space::Entry.of_birth(&twin.creator(), day, &[])) {
            let path = PathRef::decode(row?.1).map_err(bad_row)?;
            let (id, (spot, node)) = (path.address().id(), view.locate(path)?);
            let is_left = |cell: &Cell| {
                cell.kind == Kind::Entry
                    && match cell.origin.machine == twin {
                        true => is_of_this_history(cell.origin),
                        false => is_mine && !self.has_been(cell.origin.machine),
                    }
            };
            deleted
                .extend((spot.live(&node).is_some_and(is_left) && !note.entries.contains(&id)).then_some(id));
        }
        if deleted.is_empty() {
            return Ok(false);
        }
        // Of the entries that are known here, only those go.
        let mut listed = ids_in(&self.cached, Space::Births, twin, day)?;
        if self.cached.get(&Space::Births.of_birth(&twin.creator(), day, &[]))?.is_none() {
            listed = &note.entries | &ids_in(&self.cached, Space::Entry, twin, day)?;
        }
        match is_this_history {
            true => taken.first_hash = note.first_hash,
            false => taken.forked = true,
        }
        self.edit(|edit| {
            edit.set_json(&Space::Day.of_day(twin, day), &taken);
            edit.set_births(twin, day, listed.difference(&deleted).copied().map(Ok))
        })?;
        self.checkpoint().map(|()| true)
    }
}
