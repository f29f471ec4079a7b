//! Takes the records that arrive together out of their bundles, and finds the *families* among them: the fields of a flat
//! document that one batch has written. If that document is new, the merge makes its row in one step.

use std::ops::Range;

use bumpalo::Bump;
use leaflog_format::{Fact, Hash, Kind, Member, Members, PathRef, Version};

use super::garbage::{weight, weight_of_member};
use crate::tree::{Cell, Origin};

/// One single record, or one member of a bundle.
pub(super) struct Arrival<'f> {
    pub depth: usize,
    pub path: PathRef<'f>,
    pub cell: Cell<'f>,
}

/// Plain values beneath one parent, with ascending keys, and all with the same version, wall time and replaced
/// version. No other record that arrives with them lies beneath that parent.
pub(super) struct Family<'f> {
    pub parent: PathRef<'f>,
    /// The record of the first value. The others differ from it only in what a [`Field`] has.
    pub first: Cell<'f>,
    /// Where its values are in [`Arrivals::fields`].
    fields: Range<usize>,
}

/// One value of a family.
pub(super) struct Field<'f> {
    pub key: &'f [u8],
    pub value: &'f [u8],
    pub stored_hash: Option<&'f Hash>,
}

/// The records of one step of a merge.
pub(super) struct Arrivals<'f> {
    /// Holds the paths of members, which a bundle does not spell out.
    paths: &'f Bump,
    pub families: Vec<Family<'f>>,
    fields: Vec<Field<'f>>,
    /// The records that are in no family.
    pub others: Vec<Arrival<'f>>,
    /// The sum of the [`weight`] of all records.
    pub weight: u64,
}

impl<'f> Arrivals<'f> {
    pub fn of(facts: &[Fact<'f>], origin: Origin, paths: &'f Bump) -> Self {
        let fields = Vec::with_capacity(facts.iter().map(Fact::singles).sum());
        let mut arrivals = Self { paths, families: Vec::new(), fields, others: Vec::new(), weight: 0 };
        for fact in facts {
            let cell = Cell::of(fact, origin);
            match fact.members() {
                Some(members) => arrivals.add_bundle(fact.payload.path, &cell, members),
                None => arrivals.add(fact.payload.path, cell, Some(&fact.record.hash)),
            }
        }
        arrivals.keep_true_families();
        arrivals
    }

    pub fn fields_of(&self, family: &Family) -> &[Field<'f>] {
        &self.fields[family.fields.clone()]
    }

    /// The path that these parts make up.
    fn join(&self, parts: &[&[u8]]) -> PathRef<'f> {
        let mut path = bumpalo::collections::Vec::with_capacity_in(
            parts.iter().map(|part| part.len()).sum(),
            self.paths,
        );
        parts.iter().for_each(|part| path.extend_from_slice_copy(part));
        PathRef::trusted(path.into_bump_slice())
    }

    fn add_bundle(&mut self, path: PathRef<'f>, bundle: &Cell, members: Members<'f>) {
        // What the last member has replaced, if it was a plain value directly in the bundle's object.
        let mut run: Option<Version> = None;
        for member in members {
            let Member { below, replaced, value } = member;
            // Most members are such values, and their paths are never needed.
            let Some(key) = member.child_key().filter(|key| is_plain(key, member.kind())) else {
                let path = if below.is_empty() { path } else { self.join(&[path.bytes(), below]) };
                self.add(path, bundle.member(&member), None);
                run = None;
                continue;
            };
            self.weight += weight_of_member(key, value);
            let field = Field { key, value, stored_hash: None };
            let goes_on = run.replace(replaced) == Some(replaced);
            match self.families.last_mut().filter(|_| goes_on) {
                Some(family) => {
                    family.fields.end += 1;
                    self.fields.push(field);
                }
                None => self.add_field(path, bundle.member(&member), field),
            }
        }
    }

    fn add(&mut self, path: PathRef<'f>, cell: Cell<'f>, stored_hash: Option<&'f Hash>) {
        let key = path.key().as_bytes();
        self.weight += weight(path, &cell);
        match (path.parent(), &cell.value) {
            (Some(parent), &std::borrow::Cow::Borrowed(value)) if is_plain(key, cell.kind) => {
                self.add_field(parent, cell, Field { key, value, stored_hash });
            }
            _ => self.others.push(Arrival { depth: path.depth(), path, cell }),
        }
    }

    /// Adds a value to the last family if it can belong there, and otherwise begins another.
    #[inline]
    fn add_field(&mut self, parent: PathRef<'f>, cell: Cell<'f>, field: Field<'f>) {
        let stamp = |cell: &Cell| -> (Version, _, Version) { (cell.version, cell.wall, cell.replaced) };
        let is_ascending = self.fields.last().is_some_and(|last| last.key < field.key);
        let end = self.fields.len() + 1;
        match self.families.last_mut() {
            Some(last) if is_ascending && stamp(&last.first) == stamp(&cell) && last.parent == parent => {
                last.fields.end = end;
            }
            _ => self.families.push(Family { parent, first: cell, fields: end - 1..end }),
        }
        self.fields.push(field);
    }

    /// Breaks up each family that has only one value, or beneath whose parent anything else has arrived.
    fn keep_true_families(&mut self) {
        let (families, lone): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.families).into_iter().partition(|family| family.fields.len() > 1);
        lone.iter().for_each(|family| self.break_up(family));
        if families.is_empty() {
            return;
        }
        // Any other path beneath a parent would start with the parent's prefix, and so would sort right after it.
        let prefixes: Vec<_> =
            families.iter().map(|family| self.join(&[family.parent.bytes(), b"\xff"])).collect();
        let mut paths: Vec<_> =
            self.others.iter().map(|other| other.path).chain(prefixes.iter().copied()).collect();
        paths.sort();
        for (family, prefix) in families.into_iter().zip(prefixes) {
            let next = paths.get(paths.partition_point(|path| *path < prefix) + 1);
            if next.is_some_and(|next| next.bytes().starts_with(prefix.bytes())) {
                self.break_up(&family);
            } else {
                self.families.push(family);
            }
        }
    }

    /// Adds the values of a family to the other records.
    pub fn break_up(&mut self, family: &Family<'f>) {
        let depth = family.parent.depth() + 1;
        for number in family.fields.clone() {
            let Field { key, value, stored_hash } = self.fields[number];
            let cell = Cell { stored_hash: stored_hash.copied(), value: value.into(), ..family.first };
            self.others.push(Arrival {
                depth,
                path: self.join(&[family.parent.bytes(), b"\xff", key]),
                cell,
            });
        }
    }
}

/// Whether a record with this key and kind can be in a family.
#[inline]
fn is_plain(key: &[u8], kind: Kind) -> bool {
    kind == Kind::Value && key.first() != Some(&b'$')
}
