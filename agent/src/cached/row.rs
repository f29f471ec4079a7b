//! A node's row. A few small children that have none of their own are *packed* into it, so that a typical
//! document is one row. Otherwise they are *spread*: each has a row.
//!
//! ```text
//! row    = u32 length of node, node, below
//! node   = its clear, then its content, each if it has one
//! cell   = kind, hash, stamp, value            one from a bundle has no hash, and a member leaves out its pack's stamp
//! stamp  = version, wall time, replaced, origin
//! below  = nothing | SPREAD | count, stamp, a tag per member, a u16 end per member, the members by key
//! member = u8 length of key, key, node
//! ```

use leaflog_format::bytes::{Malformed, Put, Reader};
use leaflog_format::{Day, Hash, Kind, MachineId, Time, Version};

use super::bad_row;
use super::families::Field;
use crate::error::Result;
use crate::tree::{Cell, Node, Origin};

/// A pack is kept small, because each write to a member copies all of it.
const MAX_PACK_BYTES: usize = 4096;
/// Says that the children are spread. It stands where a pack would have its count.
pub(super) const SPREAD: u8 = u8::MAX;
/// Is added to the kind of a cell that has its pack's stamp.
const SHARES_STAMP: u8 = 0x80;
/// Is added to the kind of a cell that has no hash.
const LACKS_HASH: u8 = 0x40;
const KIND_BITS: u8 = !(SHARES_STAMP | LACKS_HASH);
const HASH_BYTES: usize = 16;
const STAMP_BYTES: usize = 40;

type Stamp = [u8; STAMP_BYTES];
const NO_STAMP: &Stamp = &[0; STAMP_BYTES];

#[inline]
pub(super) fn encode_node(node: &Node, to: &mut Vec<u8>) {
    for cell in [&node.clear, &node.content].into_iter().flatten() {
        to.reserve(1 + HASH_BYTES + STAMP_BYTES + cell.value.len());
        put_kind_and_hash(cell.kind as u8, cell.stored_hash.as_ref().map_or(&[], |hash| &hash.0), to);
        put_stamp(cell, to);
        to.put(&cell.value);
    }
}

/// `hash` is empty if the cell has none.
#[inline]
fn put_kind_and_hash(kind: u8, hash: &[u8], to: &mut Vec<u8>) {
    to.push(if hash.is_empty() { kind | LACKS_HASH } else { kind });
    to.put(hash);
}

#[inline]
fn put_stamp(cell: &Cell, to: &mut Vec<u8>) {
    to.put_u64(cell.version.0);
    to.put_u64(cell.wall.0);
    to.put_u64(cell.replaced.0);
    to.put(&cell.origin.machine.0);
    to.put_u32(cell.origin.day.number());
    to.put_u32(cell.origin.log);
}

/// The parts of an encoded node that has content and no clear.
struct LoneCell<'a> {
    kind: u8,
    /// Empty if it has none.
    hash: &'a [u8],
    stamp: &'a Stamp,
    value: &'a [u8],
}

/// An encoded node, with the stamp of its pack, which it may have left out.
#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    bytes: &'a [u8],
    shared: &'a Stamp,
}

impl<'a> Encoded<'a> {
    /// What [`encode_node`] wrote.
    pub const fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, shared: NO_STAMP }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// Whether it has content of this kind, and no clear.
    #[inline]
    pub fn is_only(self, kind: Kind) -> bool {
        self.bytes.first().is_some_and(|first| first & KIND_BITS == kind as u8)
    }

    /// Its text, if it has a plain value and no clear.
    #[inline]
    pub fn json(self) -> Option<&'a [u8]> {
        self.lone_cell().filter(|cell| cell.kind == Kind::Value as u8).map(|cell| cell.value)
    }

    #[inline]
    pub fn decode(self) -> Result<Node<'a>> {
        let mut from = Reader(self.bytes);
        let mut read = || -> Result<_, Malformed> {
            let is_cleared = from.0.first().is_some_and(|first| first & KIND_BITS == Kind::Clear as u8);
            let clear = if is_cleared { Some(self.cell(&mut from)?) } else { None };
            let content = if from.0.is_empty() { None } else { Some(self.cell(&mut from)?) };
            Ok(Node { content, clear })
        };
        read().map_err(bad_row)
    }

    #[inline(always)]
    fn cell(self, from: &mut Reader<'a>) -> Result<Cell<'a>, Malformed> {
        let first = from.u8()?;
        let stored_hash = if first & LACKS_HASH == 0 { Some(Hash(from.array()?)) } else { None };
        let kind = Kind::new(first & KIND_BITS)?;
        let stamp =
            &mut Reader(if first & SHARES_STAMP == 0 { from.take(STAMP_BYTES)? } else { self.shared });
        let version = Version(stamp.u64()?);
        let wall = Time(stamp.u64()?);
        let replaced = Version(stamp.u64()?);
        let origin = Origin { machine: MachineId(stamp.array()?), day: Day::read(stamp)?, log: stamp.u32()? };
        let value = from.take(if kind == Kind::Clear { 0 } else { from.0.len() })?.into();
        Ok(Cell { kind, version, stored_hash, wall, replaced, origin, value })
    }

    #[inline]
    fn lone_cell(self) -> Option<LoneCell<'a>> {
        let (first, rest) = self.bytes.split_first()?;
        let (hash, rest) = rest.split_at_checked(if first & LACKS_HASH == 0 { HASH_BYTES } else { 0 })?;
        let (stamp, value) =
            if first & SHARES_STAMP == 0 { rest.split_first_chunk()? } else { (self.shared, rest) };
        let kind = first & KIND_BITS;
        (kind != Kind::Clear as u8).then_some(LoneCell { kind, hash, stamp, value })
    }

    /// Appends the node, and leaves its stamp out if that is `shared`.
    #[inline]
    fn write(self, shared: Option<&Stamp>, to: &mut Vec<u8>) {
        let Some(LoneCell { kind, hash, stamp, value }) = self.lone_cell() else { return to.put(self.bytes) };
        let is_shared = shared == Some(stamp);
        put_kind_and_hash(if is_shared { kind | SHARES_STAMP } else { kind }, hash, to);
        to.put(if is_shared { &[] } else { stamp });
        to.put(value);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub node: Encoded<'a>,
    pub below: Below<'a>,
}

impl<'a> Row<'a> {
    /// What stands for a node that has no row.
    pub const ABSENT: Self = Self { node: Encoded::whole(&[]), below: Below(&[]) };

    #[inline]
    pub fn split(row: &'a [u8]) -> Result<Self> {
        let mut from = Reader(row);
        Ok(Self { node: Encoded::whole(from.sized().map_err(bad_row)?), below: Below(from.0) })
    }

    pub fn write(self, to: &mut Vec<u8>) {
        let start = to.len();
        to.put_u32(0);
        self.node.write(None, to);
        let len = (to.len() - start - 4) as u32;
        to[start..][..4].copy_from_slice(&len.to_be_bytes());
        to.put(self.below.0);
    }
}

/// What a row says of its node's children. The default is that there are none.
#[derive(Clone, Copy, Default)]
pub(super) struct Below<'a>(pub &'a [u8]);

/// A key and its node.
pub(super) type Member<'a> = (&'a [u8], Encoded<'a>);

/// A one-byte hash of a key. It tells most keys of a pack apart, so that a search need not decode every member.
#[inline]
fn tag(key: &[u8]) -> u8 {
    key.iter().fold(0, |tag: u8, &byte| tag.wrapping_mul(31).wrapping_add(byte))
}

impl<'a> Below<'a> {
    #[inline]
    pub fn is_spread(self) -> bool {
        self.0 == [SPREAD]
    }

    /// How many children are packed.
    #[inline]
    pub fn len(self) -> usize {
        self.tags().len()
    }

    /// A tag for each packed child.
    #[inline]
    fn tags(self) -> &'a [u8] {
        let count = self.0.first().copied().unwrap_or(0).into();
        self.0.get(1 + STAMP_BYTES..).and_then(|rest| rest.get(..count)).unwrap_or_default()
    }

    #[inline]
    fn member(self, number: usize) -> Result<Member<'a>> {
        let find = || {
            let (&count, rest) = self.0.split_first()?;
            let (shared, rest) = rest.split_first_chunk()?;
            let (ends, members) = rest.get(count.into()..)?.split_at_checked(2 * usize::from(count))?;
            let end = |number: usize| {
                ends.as_chunks().0.get(number).map_or(0, |&end| u16::from_be_bytes(end).into())
            };
            let (&len, member) = members.get(end(number.wrapping_sub(1))..end(number))?.split_first()?;
            member.split_at_checked(len.into()).map(|(key, bytes)| (key, Encoded { bytes, shared }))
        };
        find().ok_or_else(|| bad_row(()))
    }

    /// The packed children, in the order of their keys.
    #[inline]
    pub fn members(self) -> impl DoubleEndedIterator<Item = Result<Member<'a>>> {
        (0..self.len()).map(move |number| self.member(number))
    }

    /// The packed child with this key.
    #[inline]
    pub fn find(self, key: &[u8]) -> Result<Option<Encoded<'a>>> {
        for number in memchr::memchr_iter(tag(key), self.tags()) {
            let (found, node) = self.member(number)?;
            if found == key {
                return Ok(Some(node));
            }
        }
        Ok(None)
    }
}

/// Whether children with keys and whole nodes of these lengths may be packed.
#[inline]
fn fits(lengths: impl ExactSizeIterator<Item = (usize, usize)>) -> bool {
    let bytes = |(key, node)| if key > u8::MAX.into() { MAX_PACK_BYTES + 1 } else { key + node };
    lengths.len() < SPREAD.into() && lengths.map(bytes).sum::<usize>() <= MAX_PACK_BYTES
}

/// Appends all of a pack that follows its stamp. `write` appends a member's node.
#[inline]
fn put_members<M>(
    members: &[M],
    key: impl Fn(&M) -> &[u8],
    to: &mut Vec<u8>,
    write: impl Fn(&M, &mut Vec<u8>),
) {
    to.extend(members.iter().map(|member| tag(key(member))));
    let ends = to.len();
    let start = ends + 2 * members.len();
    to.resize(start, 0);
    for (number, member) in members.iter().enumerate() {
        to.push(key(member).len() as u8);
        to.put(key(member));
        write(member, to);
        let end = (to.len() - start) as u16;
        to[ends + 2 * number..][..2].copy_from_slice(&end.to_be_bytes());
    }
}

/// Appends these children, which are sorted by key, as a pack. If they do not fit, it appends nothing and returns false.
pub(super) fn pack(members: &[Member], to: &mut Vec<u8>) -> bool {
    if !fits(members.iter().map(|(key, node)| (key.len(), node.bytes.len()))) {
        return false;
    }
    // A pack keeps the stamp that it had, since the first member may be the only one that has been edited.
    let Some((_, typical)) = members.iter().find(|(_, node)| node.shared != NO_STAMP).or(members.first())
    else {
        return true;
    };
    let shared =
        typical.lone_cell().filter(|_| typical.shared == NO_STAMP).map_or(typical.shared, |cell| cell.stamp);
    to.push(members.len() as u8);
    to.put(shared);
    put_members(members, |(key, _)| key, to, |(_, node), to| node.write(Some(shared), to));
    true
}

/// As [`pack`], for the `fields` of a family that is not in the cache yet. They have the stamp of the `first`.
pub(super) fn pack_family(first: &Cell, fields: &[Field], to: &mut Vec<u8>) -> bool {
    fn hash<'f>(field: &Field<'f>) -> &'f [u8] {
        field.stored_hash.map_or(&[], |hash| &hash.0)
    }
    if !fits(fields.iter().map(|field| (field.key.len(), 1 + hash(field).len() + field.value.len()))) {
        return false;
    }
    to.push(fields.len() as u8);
    put_stamp(first, to);
    let write = |field: &Field, to: &mut Vec<u8>| {
        put_kind_and_hash(Kind::Value as u8 | SHARES_STAMP, hash(field), to);
        to.put(field.value);
    };
    put_members(fields, |field| field.key, to, write);
    true
}
