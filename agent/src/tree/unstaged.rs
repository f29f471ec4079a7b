//! The plain values of an object that a plan leaves in their document.
//!
//! They are those of a new object, and those that only take the place of a plain value or of nothing. Nothing is in their
//! way, and staging them would take several times the memory of the document. They are staged only if a later operation
//! of the batch could meet them.

use itertools::Either;
use leaflog_format::{Kind, MAX_DEPTH, MAX_PATH_BYTES, NodePath, PathRef, Version};

use super::plan::Plan;
use crate::batch::MAX_MEMBER_BYTES;
use crate::error::Result;
use crate::json::{Doc, Text};

type Field = (Text, Doc);

/// Some fields of one object, in the order of their keys.
pub(super) enum Unstaged<'a> {
    /// Each of these fields of a new object that [`small_value`] accepts.
    New(&'a [Field]),
    /// Fields of an object that was there before.
    Edited {
        /// Each with the version that it replaces, or zero.
        values: Vec<(&'a Field, Version)>,
        /// The batch's version must be above this.
        floor: Version,
    },
}

/// The text of a value that is short enough to be a member of a bundle.
#[inline]
pub(super) fn small_value(doc: &Doc) -> Option<&str> {
    match doc {
        Doc::Value(text) if text.len() <= MAX_MEMBER_BYTES => Some(text),
        _ => None,
    }
}

/// Whether the object at `path` would refuse none of the keys of these `fields`, and take none for the name of an entry.
pub(super) fn has_only_plain_keys(path: PathRef, fields: &[Field]) -> bool {
    let room = MAX_PATH_BYTES - path.bytes().len();
    path.depth() < MAX_DEPTH && fields.iter().all(|(key, _)| key.len() < room && !key.starts_with('@'))
}

impl<'a> Unstaged<'a> {
    /// Each key with the version that it replaces, and its JSON text.
    pub fn values(&self) -> impl Iterator<Item = (&'a str, Version, &'a str)> {
        let fields = match self {
            Unstaged::New(fields) => Either::Left(fields.iter().map(|field| (field, Version(0)))),
            Unstaged::Edited { values, .. } => Either::Right(values.iter().copied()),
        };
        fields.filter_map(|((key, doc), replaced)| Some((key.as_str(), replaced, small_value(doc)?)))
    }

    /// The version that the batch must be above. For a new object, its own record sees to that.
    pub fn floor(&self) -> Version {
        match self {
            Unstaged::New(_) => Version(0),
            Unstaged::Edited { floor, .. } => *floor,
        }
    }
}

impl Plan<'_> {
    /// Stages the unstaged values that an operation on `path` could read or replace.
    pub(super) fn stage_values_near(&mut self, path: &NodePath) -> Result<()> {
        if self.unstaged.is_empty() {
            return Ok(());
        }
        let above = path.as_ref().descent().map(PathRef::to_path);
        let beneath = self.unstaged.range(path.child("")..).map(|(object, _)| object.clone());
        let beneath = beneath.take_while(|object| path.as_ref().contains(object.as_ref()));
        for object in above.chain(beneath).collect::<Vec<_>>() {
            let Some(unstaged) = self.unstaged.remove(&object) else { continue };
            let spot = self.view().locate(object.as_ref())?.0;
            for (key, _, text) in unstaged.values() {
                let child = object.child(key);
                let mut site = self.enter(&spot, child.as_ref())?;
                self.emit(child.as_ref(), &mut site, Kind::Value, text.as_bytes().into())?;
            }
        }
        Ok(())
    }
}
