//! Batches in which each operation stands for exactly one record. They reach what a value hides and what has not
//! all arrived, which no user's write may.

use std::borrow::Cow;

use leaflog_format::{Kind, NodePath};

use super::plan::Plan;
use crate::batch::{Op, Target};
use crate::error::Result;
use crate::json::Doc;

impl<'a> Plan<'a> {
    /// An `add` writes a container, a `put` a leaf or an empty object, and an `rm` an entry's tombstone.
    pub(super) fn apply_verbatim(&mut self, op: &'a Op) -> Result<()> {
        match op {
            Op::Add { under, owner, .. } => {
                let owner = owner.as_ref().map(|owner| self.path_bytes(owner)).transpose()?;
                let path = self.name_entry(self.resolve(under)?);
                self.added.push(path.clone());
                self.emit_at(&path, Kind::Entry, owner.unwrap_or_default().into())
            }
            Op::Put(at, Doc::Link(entry)) => {
                self.emit_at(&self.resolve(at)?, Kind::Link, self.path_bytes(&Target::parse(entry)?)?.into())
            }
            Op::Put(at, doc @ (Doc::Text(_) | Doc::Counter(_))) => {
                let path = self.resolve(at)?;
                let mut site = self.enter(&self.view().spot_above(path.as_ref())?, path.as_ref())?;
                self.write_copy_of_head(path.as_ref(), &mut site, doc)
            }
            Op::Put(at, doc) => {
                let path = self.resolve(at)?;
                let (kind, value) = self.leaf(doc)?;
                self.emit_at(&path, kind, value)
            }
            Op::Remove(entry) => self.emit_at(&self.resolve(entry)?, Kind::Tombstone, Cow::default()),
            _ => unreachable!("only the engine makes such batches"),
        }
    }

    fn path_bytes(&self, entry: &Target) -> Result<Vec<u8>> {
        Ok(self.resolve(entry)?.as_ref().bytes().to_vec())
    }

    /// Stages one record, and leaves its ancestors as they are.
    fn emit_at(&mut self, path: &NodePath, kind: Kind, value: Cow<'a, [u8]>) -> Result<()> {
        let mut site = self.enter(&self.view().spot_above(path.as_ref())?, path.as_ref())?;
        self.emit(path.as_ref(), &mut site, kind, value)
    }
}
