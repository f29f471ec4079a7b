//! What a caller can ask of a listing, and what it gets.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Filter;

/// Which children to list, and how. The default is all of them, in the byte order of their keys.
///
/// A field is a key of the child, or a pointer into it if it starts with `/`. Filters and orders read every child.
///
/// Values have one order, whatever their types: numbers, strings, arrays, `false`, `null`, `true`, objects. Numbers go
/// by value, and strings by their code points. Arrays and objects go by their JSON text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ListOptions {
    /// Only keys that start with this.
    pub prefix: Option<String>,
    /// Only keys above this. In an order by fields, it is only the children that come after the one with this key.
    pub after: Option<String>,
    /// Only keys below this.
    pub before: Option<String>,
    /// Last first.
    pub reverse: bool,
    /// At most so many.
    pub limit: Option<usize>,
    /// Only children in which each of these fields equals the JSON text beside it.
    pub filters: Vec<(String, String)>,
    /// Only children that pass each of these too.
    pub comparisons: Vec<Filter>,
    /// Orders by this field, lowest first. It counts before those in [`order`](Self::order).
    pub order_by: Option<String>,
    /// Orders by these fields, and then by key. Children that lack a field come after those that have it.
    pub order: Vec<Order>,
    /// Gives each child's value too.
    pub values: bool,
    /// Gives as each child's value an object of only these fields.
    pub fields: Vec<String>,
    /// Lists a page, and gives each child a [`cursor`](Child::cursor). It is `"start"` for the first page, and the cursor of
    /// the last child for the next. That works even if the child has been changed or removed since.
    pub cursor: Option<String>,
}

/// A field to sort by, and in which direction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Lowest first.
    Ascending(String),
    /// Highest first.
    Descending(String),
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
    /// Where the listing goes on after it, if a [`cursor`](ListOptions::cursor) was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}
