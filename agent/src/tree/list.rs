//! Listing an object's children: ranges of keys, filters and ordering.

use leaflog_format::{NodePath, PathRef};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::view::ShownChild;
use super::{KeyRange, Shown, Spot, View};
use crate::error::{Error, ErrorKind, Result};
use crate::json::{Doc, Number, quote};

/// Which children to list, and how. The default is all of them, in the byte order of their keys.
///
/// A field is a key of the child, or a pointer into it if it starts with `/`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ListOptions {
    /// Only keys that start with this.
    pub prefix: Option<String>,
    /// Only keys above this.
    pub after: Option<String>,
    /// Only keys below this.
    pub before: Option<String>,
    /// Last first.
    pub reverse: bool,
    /// At most so many.
    pub limit: Option<usize>,
    /// Only children in which each of these fields equals the JSON text beside it. It reads every child.
    pub filters: Vec<(String, String)>,
    /// Orders by this field: numbers, strings, other values, then children without it. It reads every child.
    pub order_by: Option<String>,
    /// Gives each child's value too.
    pub values: bool,
}

/// One child of an object.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Child {
    /// Its key.
    pub key: String,
    /// Its path.
    pub path: String,
    /// Its JSON, if that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Box<RawValue>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Number(Number),
    String(String),
    Other(String),
    Missing,
}

impl SortKey {
    fn of(field: Option<Doc>) -> Self {
        let Some(text) = field.as_ref().map(Doc::to_json) else { return SortKey::Missing };
        let number = Number::parse(&text).map(SortKey::Number);
        number
            .or_else(|| serde_json::from_str(&text).ok().map(SortKey::String))
            .unwrap_or(SortKey::Other(text.into()))
    }
}

impl ListOptions {
    fn range(&self) -> KeyRange {
        let with =
            |key: &Option<String>, suffix: &[u8]| key.as_ref().map(|key| [key.as_bytes(), suffix].concat());
        let from = with(&self.prefix, b"").max(with(&self.after, b"\0")).unwrap_or_default();
        let until = with(&self.prefix, b"\xff").into_iter().chain(with(&self.before, b"")).min();
        KeyRange { from, until, reverse: self.reverse, ..KeyRange::default() }
    }
}

fn field_path(child: PathRef, field: &str) -> Result<NodePath> {
    if !field.starts_with('/') {
        return Ok(child.child(field));
    }
    let mut path = child.to_path();
    path.push_pointer(field)
        .map_err(|why| Error::invalid(format_args!("{} is not a field: {why}", quote(field))))?;
    Ok(path)
}

impl<'a> View<'a> {
    /// Calls `each` with the chosen children of the object at `path`, in order.
    pub fn select(
        &self,
        path: PathRef,
        spot: &Spot,
        options: &ListOptions,
        each: &mut dyn FnMut(ShownChild<'a>) -> Result<()>,
    ) -> Result<()> {
        let field = |child: &ShownChild, field: &str| {
            self.doc(field_path(path.child(&child.key).as_ref(), field)?.as_ref())
        };
        let filters = options.filters.iter().map(|(field, json)| {
            let within = |error: Error| error.within(format_args!("the filter on {}", quote(field)));
            Doc::parse(json).map(|wanted| (field, wanted)).map_err(within)
        });
        let filters = filters.collect::<Result<Vec<_>>>()?;
        let keep = |child: Result<ShownChild<'a>>| -> Result<_> {
            let child = child?;
            for (name, wanted) in &filters {
                if !field(&child, name)?.is_some_and(|found| found.same(wanted)) {
                    return Ok(None);
                }
            }
            Ok(Some(child))
        };
        let chosen = self.children(path, spot, &options.range())?.map(keep).filter_map(Result::transpose);
        let limit = options.limit.unwrap_or(usize::MAX);
        let Some(order_by) = &options.order_by else {
            return chosen.take(limit).try_for_each(|child| each(child?));
        };

        let order = |(a_field, a): &(SortKey, ShownChild), (b_field, b): &(SortKey, ShownChild)| {
            let ascending = (a_field, &a.key).cmp(&(b_field, &b.key));
            if options.reverse { ascending.reverse() } else { ascending }
        };
        let mut best = Vec::new();
        for child in chosen {
            let child = child?;
            best.push((SortKey::of(field(&child, order_by)?), child));
            // Cutting the list now and then keeps the memory in proportion to the limit.
            if best.len() / 2 > limit {
                best.sort_unstable_by(order);
                best.truncate(limit);
            }
        }
        best.sort_unstable_by(order);
        best.into_iter().take(limit).try_for_each(|(_, child)| each(child))
    }

    /// A child as callers get it.
    pub fn describe(&self, parent: PathRef, child: ShownChild, with_value: bool) -> Result<Child> {
        let path = parent.child(&child.key);
        let value = with_value.then(|| self.raw(path.as_ref(), &child.spot, &child.shown)).transpose()?;
        Ok(Child { key: child.key.into_owned(), path: path.to_string(), value })
    }

    /// The JSON that shows at `path`, which is not absent.
    pub fn raw(&self, path: PathRef, spot: &Spot, shown: &Shown) -> Result<Box<RawValue>> {
        serde_json::from_slice(&self.text(path, spot, shown)?).map_err(|error| {
            Error::new(ErrorKind::Damaged, format_args!("what is stored at {path} is not JSON: {error}"))
        })
    }
}
