//! The plain values of a new object, which a plan leaves in their document.
//!
//! Nothing can be in their way, so they need no planning. Staging them would take several times the memory of the document.
//! They are staged only if a later operation of the batch could meet them.

use leaflog_format::{Kind, MAX_DEPTH, MAX_PATH_BYTES, NodePath, PathRef};

use super::plan::Plan;
use crate::batch::MAX_MEMBER_BYTES;
use crate::error::Result;
use crate::json::Doc;

/// The fields of an object. Only those that [`small_value`] accepts are unstaged.
#[derive(Clone, Copy, Default)]
pub(super) struct Unstaged<'a>(&'a [(String, Doc)]);

/// The text of a value that is short enough to be a member of a bundle.
#[inline]
pub(super) fn small_value(doc: &Doc) -> Option<&str> {
    match doc {
        Doc::Value(text) if text.len() <= MAX_MEMBER_BYTES => Some(text),
        _ => None,
    }
}

impl<'a> Unstaged<'a> {
    /// The small values among the `fields` of the object at `path`, unless a key might be refused there.
    pub fn of(path: PathRef, fields: &'a [(String, Doc)]) -> Option<Self> {
        let room = MAX_PATH_BYTES - path.bytes().len();
        let is_harmless = |(key, _): &(String, Doc)| key.len() < room && !key.starts_with('@');
        (path.depth() < MAX_DEPTH && fields.iter().all(is_harmless)).then_some(Self(fields))
    }

    /// Each key with its JSON text, in order.
    pub fn values(self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        self.0.iter().filter_map(|(key, doc)| Some((key.as_str(), small_value(doc)?)))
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
            for (key, text) in unstaged.values() {
                let child = object.child(key);
                let mut site = self.enter(&spot, child.as_ref())?;
                self.emit(child.as_ref(), &mut site, Kind::Value, text.as_bytes().into())?;
            }
        }
        Ok(())
    }
}
