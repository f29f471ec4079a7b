//! Collects from the folder the records that bear on the conflicts of one path.

use leaflog_format::{Kind, PathRef, Version};

use super::losers::KeptLoser;
use crate::error::Result;
use crate::history::{entry_killers, removals};
use crate::tree::{Cell, Fate, Spot, View};
use crate::uncached::{Archive, Found};

/// All the records that bear on one path, as far as compaction has left them.
pub(super) struct Evidence {
    spot: Spot,
    /// Its content register, oldest first, with the losers that have been kept.
    pub writes: Vec<Found>,
    /// The clears and tombstones at and above it.
    removals: Vec<Found>,
    /// The removals that have killed an entry at or above it, or an owner of one.
    entry_killers: Vec<Found>,
    /// The unbroken run of leaves at the ancestor that hides it, oldest first.
    hiders: Vec<Found>,
    /// Whether a loser is kept here in an entry that has no container. An heir drops the container of a dead entry even where
    /// no list can make that entry gone.
    has_lost_its_entry: bool,
}

/// What has become of one write.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Shows,
    /// A later write at its path is live.
    Replaced,
    /// It has been removed, and so has every later write at its path.
    Removed,
    /// It is live, but a leaf above it hides it.
    Hidden,
}

/// The records that have put one write out of sight.
pub(super) struct Opposition<'e> {
    pub standing: Standing,
    /// The later writes at its path or, if there are none, the leaves that hide it.
    pub writes: &'e [Found],
    pub removals: Vec<&'e Found>,
}

impl Evidence {
    /// `folder` is the present tree of `archive`.
    pub fn gather(archive: &Archive, folder: &View, path: PathRef, kept: &[KeptLoser]) -> Result<Self> {
        let mut writes = archive.register(path, Kind::Value)?;
        for KeptLoser { write, .. } in kept.iter().filter(|kept| !kept.is_of_part) {
            match writes.iter_mut().find(|logged| logged.cell.version == write.cell.version) {
                Some(original) if original.collected => *original = write.clone(),
                Some(_) => {}
                None => writes.push(write.clone()),
            }
        }
        writes.sort_by(Found::rank_against);
        let spot = folder.locate(path)?.0;
        let entry_killers = if spot.fate == Fate::Dead { entry_killers(archive, path)? } else { Vec::new() };
        let hiders = if spot.is_hidden() { hiders(archive, folder, path)? } else { Vec::new() };
        let has_lost_its_entry =
            spot.fate == Fate::Pending && !kept.is_empty() && archive.has_heirs_and_whole_tree();
        Ok(Self {
            spot,
            writes,
            removals: removals(archive, path)?,
            entry_killers,
            hiders,
            has_lost_its_entry,
        })
    }

    /// Whether an entry at or above the path is dead.
    pub fn is_dead(&self) -> bool {
        self.spot.fate == Fate::Dead || self.has_lost_its_entry
    }

    pub fn all_removals(&self) -> impl Iterator<Item = &Found> {
        self.removals.iter().chain(&self.entry_killers)
    }

    /// The records that have ended the text or counter with this id and kind, oldest first.
    pub fn against_head(&self, head: (Version, Kind)) -> Vec<&Found> {
        let clears = self.removals.iter().filter(|removal| removal.cell.version > head.0);
        let writes = self.writes.iter().filter(|write| (write.cell.version, write.cell.kind) > head);
        let mut all: Vec<_> = clears.chain(&self.entry_killers).chain(writes).collect();
        all.sort_by_key(|record| record.cell.version);
        all
    }

    /// The live write at the path, or else the latest removal of it.
    pub fn standing_record(&self) -> Option<&Found> {
        let live =
            self.writes.last().filter(|last| !self.spot.makes_garbage(last.cell.kind, last.cell.version));
        live.or_else(|| {
            self.all_removals()
                .max_by_key(|removal| (removal.cell.kind == Kind::Tombstone, removal.cell.version))
        })
    }

    /// What stands against `self.writes[at]`.
    pub fn against(&self, at: usize) -> Opposition<'_> {
        let write = &self.writes[at];
        let later = &self.writes[at + 1..];
        let last = later.last().unwrap_or(write);
        let standing =
            if self.spot.makes_garbage(last.cell.kind, last.cell.version) || self.has_lost_its_entry {
                Standing::Removed
            } else if !later.is_empty() {
                Standing::Replaced
            } else if self.hiders.is_empty() {
                Standing::Shows
            } else {
                Standing::Hidden
            };
        let clears = self.removals.iter().filter(|removal| removal.cell.version > write.cell.version);
        // Objects that two machines have made at one path are one object.
        let is_object = |record: &Found| record.cell.kind == Kind::Object;
        let merged = later.iter().take_while(|next| is_object(write) && is_object(next)).count();
        Opposition {
            standing,
            writes: if standing == Standing::Hidden { &self.hiders } else { &later[merged..] },
            removals: clears.chain(&self.entry_killers).collect(),
        }
    }
}

impl Opposition<'_> {
    /// The record that first put the write out of sight.
    pub fn first(&self) -> Option<&Found> {
        let candidates = self.writes.first().into_iter().chain(self.removals.iter().copied());
        candidates.min_by_key(|record| record.cell.version)
    }

    /// The record that stands in the place of the write now, unless compaction has dropped it.
    pub fn winner(&self) -> Option<&Found> {
        if self.standing != Standing::Removed {
            return self.writes.last();
        }
        self.removals
            .iter()
            .copied()
            .max_by_key(|removal| (removal.cell.kind == Kind::Tombstone, removal.cell.version))
    }

    /// Whether the write had been cleared by the time of `later`, which then names nothing as replaced.
    pub fn is_cleared_before(&self, later: &Cell) -> bool {
        self.removals
            .iter()
            .any(|removal| removal.cell.kind == Kind::Clear && removal.cell.version <= later.version)
    }
}

fn hiders(archive: &Archive, folder: &View, path: PathRef) -> Result<Vec<Found>> {
    for above in path.parent().into_iter().flat_map(PathRef::descent) {
        let spot = folder.locate(above)?.0;
        if spot.hides_children() {
            let mut writes = archive.register(above, Kind::Value)?;
            let is_in_run = |write: &Found| write.cell.kind.is_leaf() && write.cell.version >= spot.cleared;
            let start = writes.iter().rposition(|write| !is_in_run(write)).map_or(0, |last| last + 1);
            return Ok(writes.split_off(start));
        }
    }
    Ok(Vec::new())
}
