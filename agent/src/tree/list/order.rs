//! The order of values, a child's place in a listing, and the cursor that names such a place.

use std::cmp::Ordering;

use data_encoding::BASE64URL_NOPAD;
use leaflog_format::{Hash, PathRef};
use serde::{Deserialize, Serialize};

use super::Order;
use crate::error::{Error, Result};
use crate::json::{Doc, Number};

/// The cursor that asks for the first page.
const START: &str = "start";

/// A field's value, in a form that sorts.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum SortKey {
    Number(Number),
    String(String),
    /// By its JSON text, which puts arrays, `false`, `null`, `true` and objects in that order.
    Other(String),
    Missing,
}

impl SortKey {
    pub fn of(field: Option<&Doc>) -> Self {
        let Some(text) = field.map(Doc::to_json) else { return SortKey::Missing };
        let known = if text.starts_with('"') {
            serde_json::from_str(&text).ok().map(SortKey::String)
        } else {
            Number::parse(&text).map(SortKey::Number)
        };
        known.unwrap_or_else(|| SortKey::Other(text.into()))
    }
}

/// Where a child stands in a listing. No two children have one place.
#[derive(Serialize, Deserialize)]
pub(super) struct Place {
    /// One for each field of the order.
    pub values: Vec<SortKey>,
    pub key: String,
}

/// The order of one listing.
pub(super) struct Sorting {
    pub fields: Vec<Order>,
    pub reverse: bool,
}

impl Order {
    pub(super) fn field(&self) -> &str {
        let (Order::Ascending(field) | Order::Descending(field)) = self;
        field
    }

    fn compare(&self, a: &SortKey, b: &SortKey) -> Ordering {
        let are_present = *a != SortKey::Missing && *b != SortKey::Missing;
        if are_present && matches!(self, Order::Descending(_)) { b.cmp(a) } else { a.cmp(b) }
    }
}

impl Sorting {
    pub fn compare(&self, a: &Place, b: &Place) -> Ordering {
        let by_fields = self.fields.iter().zip(a.values.iter().zip(&b.values));
        let decided = by_fields.map(|(order, (a, b))| order.compare(a, b)).find(|ordering| ordering.is_ne());
        let forward = decided.unwrap_or_else(|| a.key.cmp(&b.key));
        if self.reverse { forward.reverse() } else { forward }
    }

    /// Tells the cursors of this order of the children of `parent` from all others.
    fn signature(&self, parent: PathRef) -> u64 {
        let text = serde_json::to_vec(&(parent.to_string(), &self.fields, self.reverse));
        u128::from_be_bytes(Hash::of(&text.expect("plain data is always JSON")).0) as u64
    }

    pub fn cursor(&self, parent: PathRef, place: &Place) -> String {
        let text = serde_json::to_vec(&(self.signature(parent), place)).expect("plain data is always JSON");
        BASE64URL_NOPAD.encode(&text)
    }

    /// The place that a cursor names; `None` for the start.
    pub fn place_of(&self, parent: PathRef, cursor: &str) -> Result<Option<Place>> {
        if cursor == START {
            return Ok(None);
        }
        let text = BASE64URL_NOPAD.decode(cursor.as_bytes()).ok();
        match text.and_then(|text| serde_json::from_slice::<(u64, Place)>(&text).ok()) {
            Some((signature, place))
                if signature == self.signature(parent) && place.values.len() == self.fields.len() =>
            {
                Ok(Some(place))
            }
            Some(_) => Err(Error::invalid(format_args!(
                "the cursor is of another path or another order; begin again with the cursor `{START}`"
            ))),
            None => Err(Error::invalid(format_args!(
                "that is no cursor of a listing; give `{START}` for the first page, and the last child's cursor for the next"
            ))),
        }
    }
}
