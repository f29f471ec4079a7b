//! Decides what is changed back when one batch is reversed.
//!
//! A path is changed back if it still is as the batch left it. That goes by values, so that batches can be undone one after
//! another, newest first, and an app that has saved the same value again does not stand in the way. Versions count only where
//! values cannot tell: for a later removal, and for a batch that has been undone before.
//!
//! Paths here are those of the batch's time, unless they are called *present*.

use std::collections::BTreeSet;

use leaflog_format::{MachineId, NodePath, PathRef, Version};

use super::notes::Undos;
use crate::batch::{Batch, Op};
use crate::error::{Error, Result};
use crate::history::restoration::{Purpose, Restoration};
use crate::json::Doc;
use crate::tree::{Shown, View};

pub(super) struct Reversal<'a> {
    pub version: Version,
    pub undos: &'a Undos,
    /// Has the tree before the batch and the present one, and gathers the entries that come back.
    pub restoration: Restoration<'a>,
    pub after: View<'a>,
    /// What is to be written and removed, by present paths.
    pub writes: Vec<(NodePath, Doc)>,
    pub removals: Vec<NodePath>,
    /// What is to be done to texts and counters.
    pub edits: Vec<Op>,
    /// The paths that are copied from before the batch.
    pub written_back: Vec<NodePath>,
    pub left_alone: BTreeSet<NodePath>,
}

pub(super) fn keys(doc: Option<&Doc>) -> impl Iterator<Item = &str> {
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
            edits: Vec::new(),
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
    pub fn present(&self, path: PathRef) -> Result<Option<(NodePath, Shown<'a>)>> {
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
        if before == after || self.reverse_parts(path, before, after)? {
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
                && spot
                    .live(&node)
                    .is_some_and(|record| record.kind.is_leaf() && is_later(record.batch_version())))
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
}
