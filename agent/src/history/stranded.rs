//! An entry is *stranded* if one twin has carried it over, the other twin's index calls it gone (see
//! `identity/gone.rs`), and the carrier has not heard of that.
//!
//! The carrier gives them new names at its next sync. If it never runs again, a repair does so from its logs.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{EntryName, Kind, MachineId, NodePath, PathRef};

use super::Renamed;
use super::orphans::Belongings;
use crate::error::Result;
use crate::identity::Disowned;
use crate::replica::Known;
use crate::store::{Published, Store};
use crate::tree::{Children, KeyRange, Node, Origin, Source, View};
use crate::uncached::{Archive, Tree};

/// Each stranded entry, with its carrier.
pub(crate) fn stranded(now: &Published) -> Result<BTreeMap<NodePath, MachineId>> {
    let notes = Disowned::all(&now.view())?;
    let mut found = BTreeMap::new();
    if notes.is_empty() || !now.survey.complete {
        return Ok(found);
    }
    let archive = Archive::open(now)?;
    let machines = &now.survey.machines;
    for note in notes.iter().filter(|note| !note.is_settled) {
        let winner = archive.winner_of_entry(note.id)?;
        let Some(container) = winner.filter(|winner| winner.cell.kind == Kind::Entry) else { continue };
        let carrier = container.cell.origin.machine;
        let Origin { machine: writer, day, log } = note.origin;
        let written = machines.get(&writer).map_or(0, |known| known.verified.records(day, log));
        // The survey does not keep every receipt that one other machine has given to another.
        let has_read_note = |known: &Known| {
            let mut receipt = known.acknowledged(writer);
            if let Ok(head) = now.shared.folder.head(carrier) {
                receipt.include(&head.acknowledged(writer));
            }
            receipt.records(day, log) >= written
        };
        if ![writer, now.shared.folder.me()].contains(&carrier)
            && machines.get(&carrier).is_some_and(|known| !has_read_note(known))
        {
            found.insert(container.path, carrier);
        }
    }
    let folder = AsIfNotGone { folder: archive.tree(None), entries: found.keys().cloned().collect() };
    for entry in &folder.entries {
        let (spot, node) = View::new(&folder, &now.shared.objects).locate(entry.as_ref())?;
        if spot.live(&node).is_none() {
            found.remove(entry);
        }
    }
    Ok(found)
}

impl Store {
    /// Gives new names to the stranded entries of retired machines.
    pub(crate) fn rename_stranded(&self) -> Result<Vec<Renamed>> {
        let now = self.published();
        let mut renamed = Vec::new();
        let mut waiting = stranded(&now)?;
        waiting.retain(|_, carrier| now.survey.machines[carrier].retired.is_some());
        while let Some(oldest) = waiting.keys().min_by_key(|path| path.as_ref().entry_name()).cloned() {
            // What arrives for the entry between the reading and the commit would stay behind under its old name.
            let (committed, renaming) = self.commit_planned(|now| {
                let folder = Archive::open(now)?.tree(None);
                let folder = AsIfNotGone { folder, entries: waiting.keys().cloned().collect() };
                let (mut batch, renaming) =
                    Belongings::of(&View::new(&folder, &now.shared.objects), &oldest)?.plan(&oldest);
                let settled = renaming.order.iter().filter(|&entry| waiting.contains_key(entry));
                batch.ops.extend(settled.filter_map(|entry| Disowned::settle(entry.as_ref())));
                Ok((batch, renaming))
            })?;
            waiting.retain(|entry, _| *entry != oldest && !renaming.order.contains(entry));
            renamed.extend(renaming.renamed(committed));
        }
        Ok(renamed)
    }
}

/// The folder as it would read if these entries were not gone.
struct AsIfNotGone {
    folder: Tree,
    entries: BTreeSet<NodePath>,
}

impl Source for AsIfNotGone {
    fn node(&self, path: PathRef) -> Result<Option<Node<'_>>> {
        self.folder.node(path)
    }

    fn children(&self, parent: PathRef, range: &KeyRange) -> Result<Children<'_>> {
        self.folder.children(parent, range)
    }

    fn is_gone(&self, entry: PathRef, name: EntryName) -> Result<bool> {
        Ok(!self.entries.contains(&entry.to_path()) && self.folder.is_gone(entry, name)?)
    }

    fn referrers(&self, entry: PathRef) -> Result<Vec<NodePath>> {
        self.folder.referrers(entry)
    }
}
