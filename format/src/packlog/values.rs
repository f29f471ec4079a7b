//! The JSON values that a repository keeps in the reserved part of the tree.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{ObjectFormat, ObjectId, PackId, Place};
use crate::{Hash, MachineId};

/// The bytes of one pack and of its index run, wherever they are put.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackInfo {
    /// How its objects are named.
    pub format: ObjectFormat,
    /// How many records it has.
    pub objects: u32,
    /// Their length.
    pub bytes: u64,
    /// Their hash.
    pub hash: Hash,
    /// The length of the run.
    pub run_bytes: u64,
    /// The hash of the run.
    pub run_hash: Hash,
}

/// A pack in a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// Where its records start.
    pub pack: PackId,
    /// Where its run starts in the log's index file.
    pub run_offset: u64,
    /// What is found at those two places.
    pub info: PackInfo,
    /// The commits that it builds on, all in packs of its own epoch.
    pub bases: Vec<Place>,
    /// Packs that took its place after its bytes were lost. With any, the bytes are no longer expected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub heirs: Vec<PackId>,
}

impl Bookmark {
    /// Where it ends in the log and in the index file.
    pub fn ends(&self) -> [u64; 2] {
        [
            self.pack.offset.saturating_add(self.info.bytes),
            self.run_offset.saturating_add(self.info.run_bytes),
        ]
    }
}

/// What one push made a ref point at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tip {
    /// Who pushed it.
    pub machine: MachineId,
    /// The time in microseconds, raised above every stamp that the pusher had seen on this ref.
    pub stamp: u64,
    /// The object.
    pub id: ObjectId,
    /// For an annotated tag, what it finally points at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peeled: Option<ObjectId>,
    /// The pack that holds the object.
    pub pack: PackId,
}

impl Tip {
    /// The object and its pack.
    pub fn place(&self) -> Place {
        Place { id: self.id, pack: self.pack }
    }
}

/// What one machine says of one ref.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefRecord {
    /// Its own tips that it did not know to be replaced.
    pub tips: Vec<Tip>,
    /// The highest stamp that it had heard of from each machine.
    pub seen: BTreeMap<MachineId, u64>,
    /// The tips up to those stamps that still stood. All others up to them are replaced.
    pub kept: BTreeSet<(MachineId, u64)>,
}

/// One step in the history of a ref, to fall back on while a later pack is late.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// As a tip's stamp.
    pub stamp: u64,
    /// What it replaced.
    pub from: Vec<Tip>,
    /// What it pushed; nothing for a deletion.
    pub to: Option<Tip>,
}

/// The beginning of an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// A pack that builds on nothing and holds all that the refs reached; none if there were no refs.
    pub root: Option<PackId>,
}
