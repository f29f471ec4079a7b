//! Finds what has changed between the state after a batch and the present, in which entries may have other names.

use std::collections::BTreeSet;

use leaflog_format::{NodePath, PathRef};

use super::reversal::Reversal;
use crate::batch::parse_path;
use crate::error::Result;
use crate::json::Doc;
use crate::tree::{KeyRange, Shown};

impl Reversal<'_> {
    /// A link to one of these entries, or an entry that one of them owns, that was not there after the batch.
    pub fn first_later_referrer(&self, entries: &[NodePath]) -> Result<Option<NodePath>> {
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
    pub fn first_difference(&self, path: PathRef, doc: Option<&Doc>) -> Result<Option<NodePath>> {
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
            (Some(doc), Shown::Leaf(cell)) => now.leaf_doc(present.as_ref(), &cell)?.same(doc),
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
}
