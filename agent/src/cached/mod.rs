//! What the engine keeps in the cache: the winning records by path, and notes on what it has verified.
//!
//! Every ancestor of a node has a node too, so a missing node proves that nothing lies beneath its path. Records
//! that can never matter again are swept out, but no answer depends on that: reads apply the whole merge.

pub(crate) mod awareness;
mod buried;
pub(crate) mod changes;
pub(crate) mod days;
mod descent;
mod edit;
mod families;
pub(crate) mod garbage;
mod ingest;
pub(crate) mod keys;
pub(crate) mod large;
mod notes;
mod parts;
mod place;
mod row;
mod storage;
pub(crate) mod suspects;
mod sweep;

use std::borrow::Cow;

use leaflog_format::{EntryName, Kind, NodePath, PathRef};
use serde::de::DeserializeOwned;

pub(crate) use self::descent::Descent;
pub(crate) use self::edit::Edit;
use self::keys::Space;
pub(crate) use self::notes::AwaitingBytes;
use self::row::{Below, Encoded, Row};
pub(crate) use self::storage::CacheDir;
use crate::error::{Error, ErrorKind, Result};
use crate::tree::{Children, KeyRange, Node, Plain, Source};

pub(crate) fn bad_row<E>(_: E) -> Error {
    Error::new(ErrorKind::Cache, "the cache holds a row that is not well formed")
}

/// One state of the cache. It is cheap to clone, and never changes under a reader.
#[derive(Clone)]
pub(crate) struct Cached(pub leaflog_cache::Snapshot);

impl Cached {
    pub fn get(&self, key: &[u8]) -> Result<Option<&[u8]>> {
        Ok(self.0.get(key)?)
    }

    /// A row that [`Edit::set_json`] wrote.
    pub fn json<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|row| serde_json::from_slice(row).map_err(bad_row)).transpose()
    }

    /// The rows whose keys start with `prefix`, which opens with a [`Space`].
    pub fn scan<'a>(&'a self, prefix: &[u8]) -> impl Iterator<Item = Result<(&'a [u8], &'a [u8])>> + use<'a> {
        self.0.range(prefix, &keys::after(prefix), false).map(|row| Ok(row?))
    }

    /// The row of a node that has one of its own.
    #[inline]
    fn row(&self, path: PathRef) -> Result<Option<Row<'_>>> {
        match keys::with_node(path, |key| self.0.get(key))? {
            Some(row) => Row::split(row).map(Some),
            None => self.buried_row(path),
        }
    }

    /// What the row of `parent` says of its children.
    #[inline]
    fn below(&self, parent: PathRef) -> Result<Below<'_>> {
        Ok(self.row(parent)?.map(|row| row.below).unwrap_or_default())
    }

    /// The root and each path down to `path`, with its row. For a packed or missing node, the row is made up.
    #[inline]
    fn rows_down_to<'p>(&self, path: PathRef<'p>) -> impl Iterator<Item = Result<(PathRef<'p>, Row<'_>)>> {
        let mut siblings = ChildRows::ROOTS;
        path.descent().map(move |at| {
            let row = self.row_among(siblings, at)?;
            siblings = ChildRows::of(at, row);
            Ok((at, row))
        })
    }

    #[inline]
    fn row_among<'a>(&'a self, siblings: ChildRows<'a>, path: PathRef) -> Result<Row<'a>> {
        let row = if siblings.below.is_spread() {
            self.row(path)?
        } else {
            siblings.below.find(&path.bytes()[siblings.key_start..])?.map(|node| Row { node, ..Row::ABSENT })
        };
        Ok(row.unwrap_or(Row::ABSENT))
    }
}

/// Where the children of one node are. With it, a child that is packed into its parent's row is found without any search of the cache.
#[derive(Clone, Copy)]
struct ChildRows<'a> {
    below: Below<'a>,
    /// Where a child's key starts in its path.
    key_start: usize,
}

impl<'a> ChildRows<'a> {
    /// The roots, as if they were the children of something.
    const ROOTS: Self = Self { below: Below(&[row::SPREAD]), key_start: 0 };

    #[inline]
    fn of(parent: PathRef, row: Row<'a>) -> Self {
        Self { below: row.below, key_start: parent.bytes().len() + 1 }
    }
}

fn child<'a>(key: &'a [u8], node: Encoded<'a>) -> Result<(Cow<'a, str>, Node<'a>)> {
    Ok((str::from_utf8(key).map_err(bad_row)?.into(), node.decode()?))
}

impl Source for Cached {
    fn node(&self, path: PathRef) -> Result<Option<Node<'_>>> {
        let node = match (self.row(path)?, path.parent()) {
            (None, Some(parent)) => self.below(parent)?.find(&path.bytes()[parent.bytes().len() + 1..])?,
            (row, _) => row.map(|row| row.node),
        };
        node.map(Encoded::decode).transpose()
    }

    fn descend(
        &self,
        path: PathRef,
        visit: &mut dyn FnMut(PathRef, &Node) -> Result<()>,
    ) -> Result<Node<'_>> {
        self.rows_down_to(path).try_fold(Node::default(), |_, row| {
            let (at, row) = row?;
            let node = row.node.decode()?;
            visit(at, &node)?;
            Ok(node)
        })
    }

    fn plain(&self, path: PathRef) -> Result<Option<Plain<'_>>> {
        let mut last = Row::ABSENT;
        for row in self.rows_down_to(path) {
            let (at, row) = row?;
            if !(last.node.is_empty() || last.node.is_only(Kind::Object)) || at.entry_name().is_some() {
                return Ok(None);
            }
            last = row;
        }
        if !last.node.is_only(Kind::Object) || last.below.is_spread() {
            return Ok(last.node.json().map(Plain::Value));
        }
        let mut members = Vec::with_capacity(last.below.len());
        for member in last.below.members() {
            let (key, node) = member?;
            let Some(json) = node.json().filter(|_| key.first() != Some(&b'$')) else { return Ok(None) };
            members.push((key, json));
        }
        Ok(Some(Plain::Object(members)))
    }

    fn children(&self, parent: PathRef, range: &KeyRange) -> Result<Children<'_>> {
        let below = self.below(parent)?;
        if !below.is_spread() {
            let reverse = range.reverse;
            let range = range.clone();
            let members = below
                .members()
                .filter(move |member| member.as_ref().map_or(true, |(key, _)| range.contains(key)));
            let members = members.map(|member| member.and_then(|(key, node)| child(key, node)));
            return Ok(if reverse { Box::new(members.rev()) } else { Box::new(members) });
        }
        Ok(Box::new(self.spread_rows(parent, range).map(|row| {
            let (key, row) = row?;
            child(key, Row::split(row)?.node)
        })))
    }

    /// Applies the lists that [`Edit::set_survivors`] has stored. The rule is in `identity/gone.rs`.
    fn is_gone(&self, entry: PathRef, name: EntryName) -> Result<bool> {
        let has_survivor_list =
            self.get(&Space::Survivors.of_birth(&name.creator(), name.born(), &[]))?.is_some();
        Ok(has_survivor_list && self.get(&Space::Survivors.of_entry(name, entry.address().id()))?.is_none())
    }

    fn referrers(&self, entry: PathRef) -> Result<Vec<NodePath>> {
        let prefix = Space::Target.key(&[&entry.address().id().0]);
        self.scan(&prefix).map(|row| Ok(PathRef::trusted(&row?.0[prefix.len()..]).to_path())).collect()
    }
}
