//! Turns what a reversal has decided into a batch, and gives each entry that comes back its place.

use std::collections::BTreeMap;

use leaflog_format::{MachineId, NodePath, PathRef, Time};

use super::notes::Note;
use super::reversal::{Reversal, keys};
use super::successors;
use crate::batch::{Batch, Op, Summary, Target};
use crate::error::Result;
use crate::json::Doc;

impl Reversal<'_> {
    /// Whether an earlier undo has used this name. Its entry has then been deleted again, which is a later change.
    fn is_taken(&self, path: &NodePath) -> Result<bool> {
        Ok(self.restoration.now.source.node(path.as_ref())?.is_some_and(|node| node.content.is_some()))
    }

    /// The path that `path` will have, given the entries that have `returned` so far.
    fn future_path(
        &self,
        path: PathRef,
        returned: &BTreeMap<NodePath, NodePath>,
    ) -> Result<Option<NodePath>> {
        let Some(entry) = path.descent().filter(|above| above.entry_name().is_some()).last() else {
            return Ok(Some(path.to_path()));
        };
        match returned.get(&entry.to_path()) {
            Some(successor) => Ok(Some(
                path.keys().skip(entry.depth()).fold(successor.clone(), |above, key| above.child(key)),
            )),
            None => self.restoration.present_path(path),
        }
    }

    /// What a dead entry comes back as, unless its parent or its owner stays dead.
    fn successor(
        &self,
        entry: PathRef,
        returned: &BTreeMap<NodePath, NodePath>,
    ) -> Result<Option<Successor>> {
        let (Some(old), Some(parent)) = (entry.entry_name(), entry.parent()) else { return Ok(None) };
        let Some(parent) = self.future_path(parent, returned)? else { return Ok(None) };
        let container = self.restoration.then.source.node(entry)?.and_then(|node| node.content);
        let owner = match container.as_ref().and_then(|container| container.target()) {
            Some(owner) => match self.future_path(owner, returned)? {
                None => return Ok(None),
                owner => owner,
            },
            None => None,
        };
        let cleared = self.restoration.now.locate(parent.as_ref())?.0.cleared;
        let time = successors::container_time(self.version.max(cleared));
        let name = successors::name(old, container.as_ref(), time, owner.as_ref());
        let path = parent.child(&name.text(parent.as_ref().address().id()));
        Ok(Some(Successor { path, owner, time }))
    }

    pub fn finish(mut self, mut batch: Batch, me: MachineId) -> Result<Batch> {
        let mut changes: Vec<_> =
            self.writes.drain(..).map(|(path, doc)| Op::Put(path.into(), doc)).collect();
        changes.append(&mut self.edits);
        let mut returned = BTreeMap::new();
        let mut reborn = Vec::new();
        let mut note = Note { of: self.version, empty: Vec::new() };
        for entry in self.restoration.renaming().order {
            match self.successor(entry.as_ref(), &returned)? {
                Some(Successor { path, owner, time }) if !self.is_taken(&path)? => {
                    changes.push(Op::AddNamed { at: path.clone().into(), owner: owner.map(Target::from) });
                    let (doc, _) = &self.restoration.dead[&entry];
                    note.empty.extend(keys(Some(doc)).next().is_none().then(|| path.to_string()));
                    changes.push(Op::Put(path.clone().into(), doc.clone()));
                    batch.backdated.insert(path.clone(), time);
                    reborn.push(entry.to_string());
                    returned.insert(entry, path);
                }
                _ => _ = self.left_alone.insert(entry),
            }
        }
        for (link, target) in &self.restoration.links {
            match self.future_path(link.as_ref(), &returned)?.zip(returned.get(target)) {
                Some((link, target)) => changes.push(Op::Put(link.into(), Doc::Link(target.to_string()))),
                None => _ = self.left_alone.insert(link.clone()),
            }
        }
        // Removals come last, since an entry may own one that is written to.
        changes.extend(self.removals.iter().map(|path| Op::Remove(path.clone().into())));

        // No lock is held until the commit. So it is to fail if another writer changes one of these paths before then.
        for change in &changes {
            if let Op::Put(Target::Path(path), _) | Op::Remove(Target::Path(path)) = change {
                batch.push(match self.restoration.now.etag(path.as_ref())? {
                    Some(tag) => Op::IfMatch(path.clone().into(), tag),
                    None => Op::Test(path.clone().into(), None),
                });
            }
        }
        if !changes.is_empty() {
            changes.push(note.write(me)?);
        }
        batch.ops.extend(changes);
        // What was passed over may have come back all the same, as part of something else.
        let written = |path: &NodePath| {
            self.written_back.iter().chain(returned.keys()).any(|top| top.as_ref().contains(path.as_ref()))
        };
        let passed_over = self.restoration.passed_over.iter().filter(|path| !written(path));
        self.left_alone.extend(passed_over.cloned());
        let left_alone = self.left_alone.iter().map(ToString::to_string).collect();
        batch.summary = Some(Summary { reborn, left_alone, ..Summary::default() });
        Ok(batch)
    }
}

/// An entry that is about to come back.
struct Successor {
    path: NodePath,
    owner: Option<NodePath>,
    /// The time in the version of its container.
    time: Time,
}
