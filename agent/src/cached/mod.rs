//! What the engine keeps in the cache: the winning records by path, and notes on what it has verified.
//!
//! Every ancestor of a node has a row, so a missing row proves that nothing lies beneath. Records that
//! can never matter again are swept out, but no answer depends on that: reads apply the whole merge.

pub(crate) mod changes;
mod edit;
pub(crate) mod garbage;
mod ingest;
pub(crate) mod keys;
mod notes;
mod storage;
mod sweep;

use leaflog_format::bytes::{Malformed, Put, Reader};
use leaflog_format::{Day, EntryName, Hash, Kind, MachineId, NodePath, PathRef, Version};
use serde::de::DeserializeOwned;

pub(crate) use self::edit::Edit;
use self::keys::Space;
pub(crate) use self::notes::Answer;
pub(crate) use self::storage::CacheDir;
use crate::error::{Error, ErrorKind, Result};
use crate::tree::{Cell, Children, KeyRange, Node, Origin, Source};

impl From<leaflog_cache::Error> for Error {
    fn from(error: leaflog_cache::Error) -> Self {
        let damaged = matches!(error, leaflog_cache::Error::Damaged { .. });
        Self::new(if damaged { ErrorKind::Cache } else { ErrorKind::Io }, error)
    }
}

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
}

/// A node's row: its clear, then its content, each if it has one.
fn encode_node(node: &Node, to: &mut Vec<u8>) {
    for cell in node.clear.iter().chain(&node.content) {
        to.push(cell.kind as u8);
        to.put_u64(cell.version.0);
        to.put(&cell.hash.0);
        to.put_u64(cell.replaced.0);
        to.put(&cell.origin.machine.0);
        to.put_u32(cell.origin.day.number());
        to.put_u32(cell.origin.log);
        to.put(&cell.value);
    }
}

#[inline]
fn decode_node(row: &[u8]) -> Result<Node<'_>> {
    let (mut from, mut node) = (Reader(row), Node::default());
    let mut read = || -> Result<(), Malformed> {
        while !from.0.is_empty() {
            let (kind, version, hash) = (Kind::new(from.u8()?)?, Version(from.u64()?), Hash(from.array()?));
            let replaced = Version(from.u64()?);
            let origin =
                Origin { machine: MachineId(from.array()?), day: Day::read(&mut from)?, log: from.u32()? };
            let value = from.take(if kind == Kind::Clear { 0 } else { from.0.len() })?.into();
            *node.register(kind) = Some(Cell { kind, version, hash, replaced, origin, value });
        }
        Ok(())
    };
    read().map_err(bad_row)?;
    Ok(node)
}

impl Source for Cached {
    #[inline]
    fn node(&self, path: PathRef) -> Result<Option<Node<'_>>> {
        keys::with_node(path, |key| self.0.get(key))?.map(decode_node).transpose()
    }

    fn children(&self, parent: PathRef, range: &KeyRange) -> Result<Children<'_>> {
        let ((from, until), skip) = (keys::children(parent, range), parent.bytes().len() + 2);
        Ok(Box::new(self.0.range(&from, &until, range.reverse).map(move |row| {
            let (key, row) = row?;
            Ok((str::from_utf8(&key[skip..]).map_err(bad_row)?.into(), decode_node(row)?))
        })))
    }

    fn is_gone(&self, entry: PathRef, name: EntryName) -> Result<bool> {
        let rewritten = self.get(&Space::Births.of_birth(&name.creator(), name.born(), &[]))?.is_some();
        Ok(rewritten && self.get(&Space::Births.of_entry(name, entry.address().id()))?.is_none())
    }

    fn referrers(&self, entry: PathRef) -> Result<Vec<NodePath>> {
        let prefix = Space::Target.key(&[&entry.address().id().0]);
        self.scan(&prefix).map(|row| Ok(PathRef::trusted(&row?.0[prefix.len()..]).to_path())).collect()
    }
}
