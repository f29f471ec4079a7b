//! The fields of a child, as listings and tables name them: a key, or a pointer into the child.

use leaflog_format::{NodePath, PathRef};

use super::arrays::may_be_array;
use super::{Shown, ShownChild, View};
use crate::error::{Error, Result};
use crate::json::{Doc, quote};

/// The keys that lead from a child to one of its fields. There is at least one.
#[derive(Clone, Debug)]
pub(crate) struct Field(Vec<String>);

impl Field {
    pub fn parse(text: &str) -> Result<Self> {
        if !text.starts_with('/') {
            return Ok(Self(vec![text.into()]));
        }
        let mut path = NodePath::root();
        path.push_pointer(text)
            .map_err(|why| Error::invalid(format_args!("{} is not a field: {why}", quote(text))))?;
        Ok(Self(path.keys().map(String::from).collect()))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

impl<'a> View<'a> {
    /// The child of `parent` with this key, if it shows.
    pub fn child(&self, parent: PathRef, key: &str) -> Result<Option<ShownChild<'a>>> {
        let (spot, shown) = self.read(parent.child(key).as_ref())?;
        Ok((shown != Shown::Absent).then(|| ShownChild { key: key.to_owned().into(), spot, shown }))
    }

    /// What shows at a field of a child of `parent`.
    pub fn field(&self, parent: PathRef, child: &ShownChild<'a>, field: &Field) -> Result<Option<Doc>> {
        let (mut path, mut spot, mut shown) = (parent.child(&child.key), child.spot, child.shown.clone());
        for (depth, key) in field.keys().enumerate() {
            match &shown {
                Shown::Object => path.push(key),
                Shown::Leaf(cell) if may_be_array(cell) => {
                    let array = self.leaf_doc(path.as_ref(), cell).map_err(|error| error.within(&path))?;
                    return array.part(field.keys().skip(depth));
                }
                _ => return Ok(None),
            }
            let node = self.source.node(path.as_ref())?.unwrap_or_default();
            spot = self.step(&spot, path.as_ref(), &node)?;
            shown = self.shown(path.as_ref(), &spot, node)?;
        }
        self.doc_at(path.as_ref(), &spot, &shown)
    }
}
