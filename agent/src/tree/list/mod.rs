//! Listing an object's children: ranges of keys, filters, ordering and pages.

mod filter;
mod options;
mod order;

use itertools::Itertools;
use leaflog_format::PathRef;
use serde_json::value::RawValue;

use self::filter::Test;
pub use self::filter::{Comparison, Filter};
pub use self::options::{Child, ListOptions, Order};
use self::order::{Place, SortKey, Sorting};
use super::{Field, KeyRange, Shown, ShownChild, Spot, View};
use crate::error::{Error, ErrorKind, Result};
use crate::json::quote;

/// A listing of the children of `parent`, whose options have been checked.
pub(crate) struct Listing<'l> {
    parent: PathRef<'l>,
    options: &'l ListOptions,
    tests: Vec<(Field, Test)>,
    sorting: Sorting,
    /// The fields of `sorting`.
    sorted_by: Vec<Field>,
    /// The fields that make up each child's value, each with its name.
    selected: Vec<(&'l str, Field)>,
    /// The place of the cursor.
    resumes_after: Option<Place>,
}

impl ListOptions {
    fn all_filters(&self) -> impl Iterator<Item = Filter> {
        let equal = |(field, json): &(String, String)| Filter {
            field: field.clone(),
            comparison: Comparison::Equal,
            json: json.clone(),
        };
        self.filters.iter().map(equal).chain(self.comparisons.iter().cloned())
    }

    fn whole_order(&self) -> Vec<Order> {
        self.order_by.clone().map(Order::Ascending).into_iter().chain(self.order.iter().cloned()).collect()
    }

    /// The keys that start with the prefix.
    fn range_of_prefix(&self) -> KeyRange {
        let until = self.prefix.as_ref().map(|prefix| [prefix.as_bytes(), b"\xff"].concat());
        KeyRange { from: self.prefix.clone().unwrap_or_default().into_bytes(), until, ..KeyRange::default() }
    }
}

impl<'l> Listing<'l> {
    pub fn new(parent: PathRef<'l>, options: &'l ListOptions) -> Result<Self> {
        let test = |filter: Filter| Ok((Field::parse(&filter.field)?, Test::of(&filter)?));
        let select = |name: &'l String| Ok((name.as_str(), Field::parse(name)?));
        let sorting = Sorting { fields: options.whole_order(), reverse: options.reverse };
        Ok(Self {
            parent,
            options,
            tests: options.all_filters().map(test).collect::<Result<_>>()?,
            sorted_by: sorting
                .fields
                .iter()
                .map(|order| Field::parse(order.field()))
                .collect::<Result<_>>()?,
            selected: options.fields.iter().unique().map(select).collect::<Result<_>>()?,
            resumes_after: options
                .cursor
                .as_ref()
                .map_or(Ok(None), |cursor| sorting.place_of(parent, cursor))?,
            sorting,
        })
    }

    /// The keys that may be listed. In the order of keys, this is also where a page starts.
    fn range(&self) -> KeyRange {
        let KeyRange { mut from, until, .. } = self.options.range_of_prefix();
        let mut ends =
            Vec::from_iter(until.into_iter().chain(self.options.before.clone().map(String::into_bytes)));
        if self.sorted_by.is_empty() {
            let mut passed = Vec::from_iter(&self.options.after);
            match &self.resumes_after {
                Some(place) if self.options.reverse => ends.push(place.key.clone().into_bytes()),
                place => passed.extend(place.as_ref().map(|place| &place.key)),
            }
            from = passed.into_iter().map(|key| [key.as_bytes(), b"\0"].concat()).fold(from, Ord::max);
        }
        KeyRange { from, until: ends.into_iter().min(), reverse: self.options.reverse, ..KeyRange::default() }
    }

    fn passes<'a>(&self, view: &View<'a>, child: &ShownChild<'a>) -> Result<bool> {
        for (field, test) in &self.tests {
            if !test.passes(view.field(self.parent, child, field)?.as_ref()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn place<'a>(&self, view: &View<'a>, child: &ShownChild<'a>) -> Result<Place> {
        let value = |field| Ok(SortKey::of(view.field(self.parent, child, field)?.as_ref()));
        Ok(Place {
            values: self.sorted_by.iter().map(value).collect::<Result<_>>()?,
            key: child.key.to_string(),
        })
    }

    /// The place of the child that [`ListOptions::after`] names in an order by fields.
    fn place_of_key(&self, view: &View, key: &str) -> Result<Place> {
        let Some(child) = view.child(self.parent, key)? else {
            return Err(Error::refused(format_args!(
                "{} has no child {}, so there is no telling where that stood in this order; page with a cursor, which \
                 outlives its child",
                self.parent,
                quote(key)
            )));
        };
        self.place(view, &child)
    }

    /// Calls `each` with the chosen children, in order. `spot` is the parent's.
    pub fn select<'a>(
        &self,
        view: &View<'a>,
        spot: &Spot,
        each: &mut dyn FnMut(ShownChild<'a>) -> Result<()>,
    ) -> Result<()> {
        let keep = |child: Result<ShownChild<'a>>| -> Result<_> {
            let child = child?;
            Ok(self.passes(view, &child)?.then_some(child))
        };
        let chosen = view.children(self.parent, spot, &self.range())?.map(keep).filter_map(Result::transpose);
        let limit = self.options.limit.unwrap_or(usize::MAX);
        if self.sorted_by.is_empty() {
            return chosen.take(limit).try_for_each(|child| each(child?));
        }

        let after = self.options.after.as_ref().map(|key| self.place_of_key(view, key)).transpose()?;
        let order = |(a, _): &(Place, ShownChild), (b, _): &(Place, ShownChild)| self.sorting.compare(a, b);
        let mut best = Vec::new();
        for child in chosen {
            let child = child?;
            let place = self.place(view, &child)?;
            if after.iter().chain(&self.resumes_after).all(|last| self.sorting.compare(&place, last).is_gt())
            {
                best.push((place, child));
            }
            // Cutting the list now and then keeps the memory in proportion to the limit.
            if best.len() / 2 > limit {
                best.select_nth_unstable_by(limit, order);
                best.truncate(limit);
            }
        }
        best.sort_unstable_by(order);
        best.into_iter().take(limit).try_for_each(|(_, child)| each(child))
    }

    /// A child as callers get it.
    pub fn describe<'a>(&self, view: &View<'a>, child: ShownChild<'a>) -> Result<Child> {
        let path = self.parent.child(&child.key);
        let value = if self.selected.is_empty() {
            self.options.values.then(|| view.raw(path.as_ref(), &child.spot, &child.shown)).transpose()?
        } else {
            Some(self.selected_fields(view, &child)?)
        };
        let place = self.options.cursor.as_ref().map(|_| self.place(view, &child)).transpose()?;
        let cursor = place.map(|place| self.sorting.cursor(self.parent, &place));
        Ok(Child { key: child.key.into_owned(), path: path.to_string(), value, cursor })
    }

    fn selected_fields<'a>(&self, view: &View<'a>, child: &ShownChild<'a>) -> Result<Box<RawValue>> {
        let mut members = Vec::new();
        for (name, field) in &self.selected {
            let found = view.field(self.parent, child, field)?;
            members.extend(found.map(|doc| format!("{}:{}", quote(name), doc.to_json())));
        }
        as_raw(format!("{{{}}}", members.join(",")).as_bytes(), self.parent.child(&child.key).as_ref())
    }

    /// The fields that the options name and that no child with the prefix has. There are none if there is no such child.
    pub fn unknown_fields(&self, view: &View, spot: &Spot) -> Result<Vec<String>> {
        let filtered = self.options.all_filters().map(|filter| filter.field);
        let sorted = self.sorting.fields.iter().map(|order| order.field().to_owned());
        let named = filtered.chain(sorted).chain(self.options.fields.iter().cloned()).unique();
        let mut unknown = named.map(|name| Ok((Field::parse(&name)?, name))).collect::<Result<Vec<_>>>()?;
        if unknown.is_empty() {
            return Ok(Vec::new());
        }
        let mut has_children = false;
        for child in view.children(self.parent, spot, &self.options.range_of_prefix())? {
            let child = child?;
            has_children = true;
            // A value that cannot be read is there all the same. Whoever needs it gets the error.
            unknown.retain(|(field, _)| matches!(view.field(self.parent, &child, field), Ok(None)));
            if unknown.is_empty() {
                break;
            }
        }
        Ok(unknown.into_iter().filter(|_| has_children).map(|(_, name)| name).collect())
    }
}

fn as_raw(text: &[u8], path: PathRef) -> Result<Box<RawValue>> {
    serde_json::from_slice(text).map_err(|error| {
        Error::new(ErrorKind::Damaged, format_args!("what is stored at {path} is not JSON: {error}"))
    })
}

impl View<'_> {
    /// The JSON that shows at `path`, which is not absent.
    pub fn raw(&self, path: PathRef, spot: &Spot, shown: &Shown) -> Result<Box<RawValue>> {
        as_raw(&self.text(path, spot, shown)?, path)
    }
}
