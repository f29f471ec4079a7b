//! Batches in which each operation stands for exactly one record. They reach what a value hides and what has not
//! all arrived, which no user's write may.

use std::borrow::Cow;

use leaflog_format::Kind;

use super::plan::Plan;
use crate::batch::{Op, Target};
use crate::error::Result;
use crate::json::Doc;

impl<'a> Plan<'a> {
    /// An `add` writes a container, a `put` a leaf or an empty object, and an `rm` an entry's tombstone.
    pub(super) fn apply_verbatim(&mut self, op: &'a Op) -> Result<()> {
        let bytes_of =
            |plan: &Self, entry: &Target| plan.resolve(entry).map(|path| path.as_ref().bytes().to_vec());
        let (path, (kind, value)) = match op {
            Op::Add { under, owner, .. } => {
                let owner = owner.as_ref().map(|owner| bytes_of(self, owner)).transpose()?;
                let path = self.name_entry(self.resolve(under)?);
                self.added.push(path.clone());
                (path, (Kind::Entry, owner.unwrap_or_default().into()))
            }
            Op::Put(at, Doc::Link(entry)) => {
                (self.resolve(at)?, (Kind::Link, bytes_of(self, &Target::parse(entry)?)?.into()))
            }
            Op::Put(at, doc) => (self.resolve(at)?, self.leaf(doc)?),
            Op::Remove(entry) => (self.resolve(entry)?, (Kind::Tombstone, Cow::default())),
            _ => unreachable!("only the engine makes such batches"),
        };
        let parent = path.as_ref().parent().map(|parent| self.view().locate(parent).map(|found| found.0));
        let mut at = self.enter(&parent.transpose()?.unwrap_or_default(), path.as_ref(), false)?;
        self.emit(path.as_ref(), &mut at, kind, value)
    }
}
