//! Keeps what a twin's rewritten indexes said. They stand in for tombstones, and the other twin may overwrite them.
//!
//! Say that twin A deletes an entry and compacts, so that only its index of the birth day tells of the deletion. Twin B
//! then overwrites that index. A machine that was away meanwhile would keep the entry for ever. So when A takes a new
//! id, it repeats the survivors of each rewritten day in a note in the reserved tree, and the machine that was away
//! does what it would have done on reading the index.

use std::collections::BTreeSet;

use leaflog_format::{Day, Hash, Kind, MachineId, NodePath};
use serde::{Deserialize, Serialize};

use super::OwnIds;
use super::forks::{self, LogEnds};
use super::gone::entries_born;
use crate::batch::Op;
use crate::cached::Cached;
use crate::cached::days::TakenDay;
use crate::cached::keys::Space;
use crate::error::Result;
use crate::json::Doc;
use crate::limits::MAX_VALUE_BYTES;
use crate::tree::{Cell, KeyRange, Origin, Shown, View};

/// The survivors of one rewritten day.
#[derive(Serialize, Deserialize)]
pub(crate) struct SurvivorNote {
    pub day: Day,
    /// These two say which history of the day it is: the hash of its first index, and where its logs ended then.
    first_hash: Hash,
    first_ends: LogEnds,
    /// The IDs of the entries that survive.
    entries: BTreeSet<Hash>,
}

/// What the cache is to hold of a day once a note has been applied.
pub(crate) struct NewSurvivors {
    pub taken: TakenDay,
    pub survivors: BTreeSet<Hash>,
}

fn notes_on(twin: MachineId) -> NodePath {
    NodePath::reserved().child("births").child(&twin.to_string())
}

impl SurvivorNote {
    /// The writes by which `me` leaves a note for each day that it has rewritten under the id `twin`.
    pub fn write_all(cached: &Cached, twin: MachineId, me: MachineId) -> Result<Vec<Op>> {
        let mut ops = Vec::new();
        for row in cached.days_of(twin) {
            let (day, taken) = row?;
            if taken.survivors_revision == 0 {
                continue;
            }
            let first_ends = taken.logs.iter().map(|(&number, log)| (number, log.first_end)).collect();
            let entries = cached.ids_born(Space::Survivors, twin, day)?;
            // In an array, so that it is one value.
            let note = [Self { day, first_hash: taken.first_hash, first_ends, entries }];
            let text = serde_json::to_string(&note).expect("plain data is always JSON");
            // Without a note, a machine that was away keeps too much, and nothing is lost.
            if text.len() <= MAX_VALUE_BYTES {
                let path = notes_on(twin).child(&format!("{day} {me}"));
                ops.push(Op::Put(path.into(), Doc::Value(text.into())));
            }
        }
        Ok(ops)
    }

    /// The record of each note on the days of the id `twin`.
    pub fn records<'v>(view: &'v View, twin: MachineId) -> Result<Vec<Cell<'v>>> {
        let path = notes_on(twin);
        let mut records = Vec::new();
        for child in view.children(path.as_ref(), &view.locate(path.as_ref())?.0, KeyRange::ALL)? {
            if let Shown::Leaf(record) = child?.shown {
                records.push(record);
            }
        }
        Ok(records)
    }

    /// What this note, which `writer` has left on a day of the id `twin`, changes in the cache; `None` if no entry goes.
    ///
    /// An entry that the note does not list goes if its container is only in the old id's logs, and was read from the
    /// history that the note is of.
    ///
    /// On the machine that wrote the note, such an entry also goes if the other twin has carried it over. If this machine
    /// once had the entry, it has deleted it, so that is right. If it never had it, the other twin gives the entry a new
    /// name, under which it comes back.
    pub fn apply(
        &self,
        twin: MachineId,
        writer: MachineId,
        read_while_open: &LogEnds,
        cached: &Cached,
        view: &View,
        ids: OwnIds,
    ) -> Result<Option<NewSurvivors>> {
        let mut taken = cached.taken_day(twin, self.day)?;
        let has_read_this_history = !taken.forked
            && [Hash::default(), self.first_hash].contains(&taken.first_hash)
            && forks::can_lead_to(read_while_open, &self.first_ends);
        // A twin has carried over all of its own containers, so one that is still only in the old id's logs is the other's.
        let is_from_other_twin =
            ids.former(twin).is_some_and(|former| former.sign.is_twin) && !ids.contains(writer);
        let may_go = |container: Origin| {
            if container.machine == twin {
                has_read_this_history
                    || self.speaks_for_log(container, read_while_open, &taken)
                    || is_from_other_twin && self.has_read_log_to_its_end(container, &taken)
            } else {
                ids.contains(writer) && !ids.contains(container.machine)
            }
        };
        let mut gone = BTreeSet::new();
        for entry in entries_born(cached, twin, self.day) {
            let entry = entry?;
            let id = entry.address().id();
            let (spot, node) = view.locate(entry)?;
            let container = spot.live(&node).filter(|record| record.kind == Kind::Entry);
            if container.is_some_and(|container| may_go(container.origin)) && !self.entries.contains(&id) {
                gone.insert(id);
            }
        }
        if gone.is_empty() {
            return Ok(None);
        }
        // Every other entry that has survived here so far goes on doing so.
        let so_far = match cached.survivors(twin, self.day)? {
            Some(survivors) => survivors,
            None => &self.entries | &cached.ids_born(Space::Entry, twin, self.day)?,
        };
        if has_read_this_history {
            taken.first_hash = self.first_hash;
        } else {
            taken.forked = true;
        }
        Ok(Some(NewSurvivors { taken, survivors: &so_far - &gone }))
    }

    /// Whether the cache has taken this note's version of a sealed log, whatever else it has read under that name.
    fn has_read_log_to_its_end(&self, log: Origin, taken: &TakenDay) -> bool {
        let first_end = taken.logs.get(&log.log).map(|taken| &taken.first_end);
        log.day == self.day && first_end.is_some() && first_end == self.first_ends.get(&log.log)
    }

    /// Where a day has two histories, a note speaks only for a log that was read to the very end that it states.
    fn speaks_for_log(&self, log: Origin, read_while_open: &LogEnds, taken: &TakenDay) -> bool {
        let mut ends = forks::ends_read(read_while_open, taken);
        ends.retain(|(number, _)| *number == log.log);
        log.day == self.day
            && !taken.doubted.contains(&log.log)
            && !ends.is_empty()
            && ends.iter().all(|(number, end)| self.first_ends.get(number) == Some(end))
    }
}
