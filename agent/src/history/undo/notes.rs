//! The notes by which undos are told from other writes.
//!
//! Each undo overwrites `undone/<machine>` in the reserved tree, in its own batch. So that register has a record for every undo
//! of that machine within history.

use std::collections::BTreeMap;

use leaflog_format::{Kind, MachineId, NodePath, Version};
use serde::{Deserialize, Serialize};

use crate::batch::Op;
use crate::error::Result;
use crate::json::Doc;
use crate::tree::{KeyRange, View};
use crate::uncached::Archive;

#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    /// The version of the batch that was undone.
    pub of: Version,
    /// The entries that came back without any field. They have no record with the version of the undo.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty: Vec<String>,
}

fn top() -> NodePath {
    NodePath::reserved().child("undone")
}

impl Note {
    pub fn write(self, machine: MachineId) -> Result<Op> {
        Ok(Op::Put(top().child(&machine.to_string()).into(), Doc::of(&[self])?))
    }
}

/// Every undo within history, by its own version.
pub(in crate::history) struct Undos(BTreeMap<Version, Note>);

impl Undos {
    pub fn of(archive: &Archive, now: &View) -> Result<Self> {
        let mut notes = BTreeMap::new();
        for machine in now.source.children(top().as_ref(), KeyRange::ALL)? {
            let records = archive.register(top().child(&machine?.0).as_ref(), Kind::Value)?;
            for record in records.iter().filter(|record| !record.collected) {
                notes.extend(now.parse::<[Note; 1]>(&record.cell)?.map(|[note]| (record.cell.version, note)));
            }
        }
        Ok(Self(notes))
    }

    pub(super) fn empty_entries(&self, undo: Version) -> &[String] {
        self.0.get(&undo).map_or(&[], |note| &note.empty)
    }

    /// Whether the batch with this version is an undo.
    pub fn includes(&self, version: Version) -> bool {
        self.0.contains_key(&version)
    }

    /// The versions of the undos of this batch.
    pub fn of_batch(&self, batch: Version) -> impl Iterator<Item = Version> {
        self.0.iter().filter(move |(_, note)| note.of == batch).map(|(&undo, _)| undo)
    }

    /// The oldest batch that any undo from the version `since` on has reversed.
    pub fn oldest_reversed_since(&self, since: Version) -> Option<Version> {
        self.0.range(since..).map(|(_, note)| note.of).min()
    }

    /// Whether a write with this version came after `batch`, is no undo, and has not been undone.
    pub fn is_later_change(&self, version: Version, batch: Version) -> bool {
        version > batch && !self.includes(version) && self.of_batch(version).next().is_none()
    }
}
