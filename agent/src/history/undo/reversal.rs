//! The operations that reverse one batch.
//!
//! A path is changed back if it still is as the batch left it. That goes by values, so that batches can be undone one after
//! another, newest first, and an app that has saved the same value again does not stand in the way. Versions count only where
//! values cannot tell: for a later removal, and for a batch that has been undone before.
//!
//! Paths here are those of the batch's time, unless they are called *present*.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{MachineId, NodePath, PathRef, Time, Version};

use super::notes::{Note, Undos};
use super::successors;
use crate::batch::{Batch, Op, Summary, Target, parse_path};
use crate::error::{Error, Result};
use crate::history::restoration::{Purpose, Restoration};
use crate::json::Doc;
use crate::tree::{KeyRange, Shown, View};

pub(super) struct Reversal<'a> {
    version: Version,
    undos: &'a Undos,
    /// Has the tree before the batch and the present one, and gathers the entries that come back.
    restoration: Restoration<'a>,
    after: View<'a>,
    /// What is to be written and removed, by present paths.
    writes: Vec<(NodePath, Doc)>,
    removals: Vec<NodePath>,
    /// The paths that are copied from before the batch.
    written_back: Vec<NodePath>,
    left_alone: BTreeSet<NodePath>,
}

fn keys(doc: Option<&Doc>) -> impl Iterator<Item = &str> {
    let fields = if let Some(Doc::Object(fields)) = doc { &fields[..] } else { &[] };
    fields.iter().map(|(key, _)| key.as_str())
}

/// The entries at and beneath `path`, which has this document.
fn entries_in(path: PathRef, doc: &Doc, entries: &mut Vec<NodePath>) {
    let Doc::Object(fields) = doc else { return };
    entries.extend(path.entry_name().map(|_| path.to_path()));
    fields.iter().for_each(|(key, field)| entries_in(path.child(key).as_ref(), field, entries));
}

impl<'a> Reversal<'a> {
    pub fn new(version: Version, undos: &'a Undos, before: View<'a>, after: View<'a>, now: View<'a>) -> Self {
        Self {
            version,
            undos,
            restoration: Restoration::new(before, now, Purpose::Undo(version, undos)),
            after,
            writes: Vec::new(),
            removals: Vec::new(),
            written_back: Vec::new(),
            left_alone: BTreeSet::new(),
        }
    }

    /// Adds to `batch` the operations that reverse what was `written` at these paths.
    pub fn plan(mut self, batch: Batch, written: &[NodePath], me: MachineId) -> Result<Batch> {
        for path in written.iter().map(NodePath::as_ref) {
            let before = self.restoration.then.doc(path)?;
            let after = self.after.doc(path)?;
            if before == after {
                continue;
            }
            if self.still_has_its_parent(path)? {
                self.reverse(path, before.as_ref(), after.as_ref())?;
            } else if before.is_some() {
                self.left_alone.insert(path.to_path());
            }
        }
        self.restoration.follow_references(None)?;
        self.finish(batch, me)
    }

    /// The present path of `path`, and what shows there, unless an entry on its way is dead.
    fn present(&self, path: PathRef) -> Result<Option<(NodePath, Shown<'a>)>> {
        let Some(present) = self.restoration.present_path(path)? else { return Ok(None) };
        let (_, shown) = self.restoration.now.read(present.as_ref())?;
        Ok(Some((present, shown)))
    }

    /// Whether the object that holds `path` has been neither removed nor replaced since the batch.
    fn still_has_its_parent(&self, path: PathRef) -> Result<bool> {
        let Some(parent) = path.parent() else { return Ok(true) };
        Ok(match self.present(parent)? {
            Some((_, Shown::Object)) => true,
            // An object without a record of its own goes with its last key.
            Some((_, Shown::Absent)) => {
                self.after.read(parent)?.1 == Shown::Absent && self.still_has_its_parent(parent)?
            }
            _ => false,
        })
    }

    fn reverse(&mut self, path: PathRef, before: Option<&Doc>, after: Option<&Doc>) -> Result<()> {
        if before == after {
            return Ok(());
        }
        let is_object_now = matches!(self.present(path)?, Some((_, Shown::Object)));
        match (before, after) {
            (Some(Doc::Object(_)), Some(Doc::Object(_)) | None) if is_object_now => {
                self.reverse_keys(path, before, after)
            }
            (_, Some(made @ Doc::Object(_))) if is_object_now => self.unmake(path, before, made),
            _ if self.first_difference(path, before)?.is_none() => Ok(()),
            _ if self.first_difference(path, after)?.is_none() && !self.was_written_again(path)? => {
                self.write_back(path, before)
            }
            _ => {
                self.left_alone.insert(path.to_path());
                Ok(())
            }
        }
    }

    /// Whether a path that is as the batch left it has got there again, by a later change.
    fn was_written_again(&self, path: PathRef) -> Result<bool> {
        let (spot, node) = self.restoration.locate_place_of(path)?;
        let is_later = |version| self.undos.is_later_change(version, self.version);
        let is_repeated = self.undos.of_batch(self.version).next().is_some();
        Ok(is_later(spot.cleared)
            || is_repeated
                && spot.live(&node).is_some_and(|record| record.kind.is_leaf() && is_later(record.version)))
    }

    fn reverse_keys(&mut self, path: PathRef, before: Option<&Doc>, after: Option<&Doc>) -> Result<()> {
        for key in keys(before).chain(keys(after)).collect::<BTreeSet<_>>() {
            let [before, after] = [before, after].map(|doc| doc.and_then(|doc| doc.field(key)));
            self.reverse(path.child(key).as_ref(), before, after)?;
        }
        Ok(())
    }

    /// Takes back an object that the batch has `made`, and that still is an object.
    fn unmake(&mut self, path: PathRef, before: Option<&Doc>, made: &Doc) -> Result<()> {
        let mut entries = Vec::new();
        entries_in(path, made, &mut entries);
        let changed = self.first_difference(path, Some(made))?;
        let may_stay = before.is_none() && path.entry_name().is_none();
        // A collection stays even if it looks unchanged, since another machine's entries may be on their way to it.
        if may_stay && (changed.is_some() || !entries.is_empty()) {
            return self.reverse_keys(path, None, Some(made));
        }
        match changed.map_or_else(|| self.first_later_referrer(&entries), |changed| Ok(Some(changed)))? {
            None => self.write_back(path, before),
            Some(changed) => Err(Error::refused(format_args!(
                "undoing that write would delete {path}, and with it the later change to {changed}, so nothing was \
                 changed; undo that change first, with its version from `agent history`"
            ))),
        }
    }

    /// A link to one of these entries, or an entry that one of them owns, that was not there after the batch.
    fn first_later_referrer(&self, entries: &[NodePath]) -> Result<Option<NodePath>> {
        for entry in entries {
            let Some(present) = self.restoration.present_path(entry.as_ref())? else { continue };
            let mut referrers = BTreeSet::from_iter(self.restoration.now.refs(present.as_ref())?);
            if referrers.is_empty() {
                continue;
            }
            for known in self.after.refs(entry.as_ref())? {
                if let Some(known) = self.restoration.present_path(known.as_ref())? {
                    referrers.remove(&known);
                }
            }
            if !referrers.is_empty() {
                return Ok(referrers.pop_first());
            }
        }
        Ok(None)
    }

    /// A path at or beneath `path` at which the present is not as in `doc`.
    fn first_difference(&self, path: PathRef, doc: Option<&Doc>) -> Result<Option<NodePath>> {
        let Some((present, shown)) = self.present(path)? else { return Ok(doc.map(|_| path.to_path())) };
        let now = &self.restoration.now;
        let is_same = match (doc, shown) {
            (None, Shown::Absent) => true,
            (None, Shown::Object) => self.is_hollow(present.as_ref())?,
            (Some(Doc::Object(fields)), Shown::Object) => {
                let mut known = BTreeSet::new();
                for (key, field) in fields {
                    let child = path.child(key);
                    if let Some(difference) = self.first_difference(child.as_ref(), Some(field))? {
                        return Ok(Some(difference));
                    }
                    known.extend(self.restoration.present_path(child.as_ref())?);
                }
                for child in
                    now.children(present.as_ref(), &now.locate(present.as_ref())?.0, KeyRange::ALL)?
                {
                    let child = present.child(&child?.key);
                    if !known.contains(&child) && !self.is_hollow(child.as_ref())? {
                        return Ok(Some(child));
                    }
                }
                true
            }
            (Some(Doc::Link(target)), Shown::Leaf(cell)) => {
                let target = self.restoration.present_path(parse_path(target)?.as_ref())?;
                target.is_some_and(|target| cell.target() == Some(target.as_ref()))
            }
            (Some(doc), Shown::Leaf(cell)) => now.leaf_doc(&cell)?.same(doc),
            _ => false,
        };
        Ok((!is_same).then_some(present))
    }

    /// Whether a present path holds only empty collections, such as the undoing of a first `add` leaves. Those are no change.
    fn is_hollow(&self, path: PathRef) -> Result<bool> {
        let now = &self.restoration.now;
        let (spot, shown) = now.read(path)?;
        let record = now.source.node(path)?.and_then(|node| node.content);
        let is_later = record.is_some_and(|record| self.undos.is_later_change(record.version, self.version));
        if shown != Shown::Object || path.entry_name().is_some() || is_later {
            return Ok(false);
        }
        for child in now.children(path, &spot, KeyRange::ALL)? {
            if !self.is_hollow(path.child(&child?.key).as_ref())? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Makes `path` what it was `before`. Entries that have to come back are set aside in the restoration.
    fn write_back(&mut self, path: PathRef, before: Option<&Doc>) -> Result<()> {
        let present = self.restoration.present_path(path)?;
        if before.is_none() {
            self.removals.extend(present);
        } else {
            let (spot, shown) = self.restoration.then.read(path)?;
            let doc = self.restoration.copy(path, &spot, shown)?;
            self.writes.extend(present.zip(doc));
            self.written_back.push(path.to_path());
        }
        Ok(())
    }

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

    fn finish(mut self, mut batch: Batch, me: MachineId) -> Result<Batch> {
        let mut changes: Vec<_> =
            self.writes.drain(..).map(|(path, doc)| Op::Put(path.into(), doc)).collect();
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
