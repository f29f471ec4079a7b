//! A bundle: one record that stands for an object's plain values and nested objects.
//!
//! Its value is a `u16` count, and then the *members*, parents first and siblings by key. No key and no JSON text holds
//! the bytes `FD`, `FE` or `FF`, so those mark where each part begins:
//!
//! ```text
//! member = (FF key)* [FD replaced] FE value        the value of an object is empty
//! ```
//!
//! So a new `{"a": 1, "b": {"c": 2}}` is `0004  FE  FF a FE 1  FF b FE  FF b FF c FE 2`. The first member has no keys, and is
//! the object at the bundle's own path.

use std::cmp::Ordering;

use crate::bytes::{Malformed, Put, ensure};
use crate::path::SEPARATOR;
use crate::{
    Addresses, EntryName, Facts, Kind, MAX_DEPTH, MAX_INLINE_BYTES, PathRef, Payload, Time, Version,
};

const BEFORE_REPLACED: u8 = 0xFD;
const BEFORE_VALUE: u8 = 0xFE;
const COUNT_BYTES: usize = 2;
/// The most that the number of members, times the length of the bundle's path, may come to. It keeps a few bytes from
/// standing for gigabytes of paths.
const MAX_REPEATED_PATH_BYTES: usize = 1 << 20;

/// One of the records that a bundle stands for. It has the bundle's version and wall time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member<'a> {
    /// What follows the bundle's path in the member's: `FF` and a key for each step down.
    pub below: &'a [u8],
    /// As in a [`Payload`].
    pub replaced: Version,
    /// JSON text, or nothing for an object.
    pub value: &'a [u8],
}

impl<'a> Member<'a> {
    /// [`Kind::Object`] or [`Kind::Value`].
    #[inline]
    pub fn kind(&self) -> Kind {
        if self.value.is_empty() { Kind::Object } else { Kind::Value }
    }

    /// Its key, if it is a child of the bundle's own path.
    #[inline]
    pub fn child_key(&self) -> Option<&'a [u8]> {
        self.below.get(1..).filter(|key| !key.contains(&SEPARATOR))
    }

    /// Its payload as a single record. `path` is filled with its path.
    pub fn payload<'p>(&self, bundle: &Payload, path: &'p mut Vec<u8>) -> Payload<'p>
    where
        'a: 'p,
    {
        path.clear();
        path.put(bundle.path.bytes());
        path.put(self.below);
        let Member { replaced, value, .. } = *self;
        Payload { kind: self.kind(), wall: bundle.wall, replaced, path: PathRef::trusted(path), value }
    }

    /// Appends the bytes of a member that is a plain value directly in its bundle's object, and replaces nothing.
    #[inline]
    pub fn write_child(key: &str, value: &str, to: &mut Vec<u8>) {
        to.push(SEPARATOR);
        to.put(key.as_bytes());
        to.push(BEFORE_VALUE);
        to.put(value.as_bytes());
    }

    /// The order of members, by their `below`: an object comes before all that is in it, and that before its next sibling.
    #[inline]
    pub fn order(first: &[u8], second: &[u8]) -> Ordering {
        // Adding one makes the separator the lowest byte.
        let rank = |byte: &u8| byte.wrapping_add(1);
        first.iter().map(rank).cmp(second.iter().map(rank))
    }
}

/// The members of a bundle, in order. It ends early at bytes that are no member.
#[derive(Clone)]
pub struct Members<'a>(&'a [u8]);

impl<'a> Members<'a> {
    /// The members in the value of a bundle.
    #[inline]
    pub fn of(value: &'a [u8]) -> Self {
        Self(value.get(COUNT_BYTES..).unwrap_or_default())
    }

    /// How many members the value of a bundle has.
    #[inline]
    pub fn count_in(value: &[u8]) -> usize {
        value.first_chunk().map_or(0, |&count| u16::from_be_bytes(count).into())
    }

    /// The members that have yet to be given, as bytes from which [`Members::resume`] goes on.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// Goes on from a place that [`Members::rest`] has given.
    pub fn resume(rest: &'a [u8]) -> Self {
        Self(rest)
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = Member<'a>;

    #[inline]
    fn next(&mut self) -> Option<Member<'a>> {
        // Keys are too short for a faster search to pay.
        let end_of_path = self.0.iter().position(|&byte| matches!(byte, BEFORE_REPLACED | BEFORE_VALUE))?;
        let (below, mut rest) = self.0.split_at(end_of_path);
        let mut replaced = Version(0);
        if let [BEFORE_REPLACED, after @ ..] = rest {
            let (version, after) = after.split_first_chunk()?;
            replaced = Version(u64::from_be_bytes(*version));
            rest = after;
        }
        let rest = rest.strip_prefix(&[BEFORE_VALUE])?;
        let (value, rest) = rest.split_at(memchr::memchr(SEPARATOR, rest).unwrap_or(rest.len()));
        self.0 = rest;
        Some(Member { below, replaced, value })
    }
}

/// Whether a bundle at `path` with this value is well formed, and each member would be valid as a single record.
pub(crate) fn is_valid(path: PathRef, value: &[u8]) -> bool {
    let count = Members::count_in(value);
    let has_fitting_size =
        count > 0 && value.len() <= MAX_INLINE_BYTES && count * path.bytes().len() <= MAX_REPEATED_PATH_BYTES;
    has_fitting_size && !path.is_reserved() && !path.is_root() && check_members(path, value) == Ok(count)
}

/// Checks each member, and returns how many there are.
fn check_members(bundle: PathRef, value: &[u8]) -> Result<usize, Malformed> {
    let mut members = Members::of(value);
    let mut last = None;
    let mut count = 0;
    // So many more bytes cannot hold enough keys to make a path too deep or too long.
    let harmless_bytes = (MAX_DEPTH - bundle.depth()).min(crate::MAX_PATH_BYTES - bundle.bytes().len());
    for Member { below, value, .. } in &mut members {
        let is_plain = |&byte: &u8| byte.is_ascii() & (byte != b'@') | (byte == SEPARATOR);
        let is_harmless = below.first() == Some(&SEPARATOR)
            && below.len() <= harmless_bytes
            && below.iter().fold(true, |all, byte| all & is_plain(byte));
        if !is_harmless {
            check_path(bundle, below)?;
        }
        ensure(!below.is_empty() || value.is_empty(), "a bundle's own path has a value")?;
        ensure(value.is_ascii() || str::from_utf8(value).is_ok(), "a value is not UTF-8")?;
        let is_in_order = last.replace(below).is_none_or(|last| Member::order(last, below).is_lt());
        ensure(is_in_order, "members are out of order")?;
        count += 1;
    }
    ensure(members.0.is_empty(), "bytes follow the last member").map(|()| count)
}

fn check_path(bundle: PathRef, below: &[u8]) -> Result<(), Malformed> {
    if below.is_empty() {
        return ensure(bundle.entry_name().is_none(), "a member is an entry");
    }
    ensure(below[0] == SEPARATOR, "a member's path does not start with a key")?;
    let path = [bundle.bytes(), below].concat();
    let path = PathRef::decode(&path)?;
    ensure(below.len() <= EntryName::TEXT_BYTES || path.entry_name().is_none(), "a member is an entry")
}

/// Writes members as bundles of one path, and begins another bundle whenever one is full.
pub struct BundleWriter<'a> {
    facts: &'a mut Facts,
    addresses: &'a mut Addresses,
    version: Version,
    wall: Time,
    path: PathRef<'a>,
    /// Where in the payloads of `facts` the bundle that is being filled starts, and where its value does.
    starts: (usize, usize),
    count: usize,
}

impl<'a> BundleWriter<'a> {
    /// Starts to add bundles to `facts`. `path` must be in the users' tree, and not its root.
    pub fn new(
        facts: &'a mut Facts,
        addresses: &'a mut Addresses,
        version: Version,
        wall: Time,
        path: PathRef<'a>,
    ) -> Self {
        Self { facts, addresses, version, wall, path, starts: (0, 0), count: 0 }
    }

    /// Adds the next member in [order](Member::order). It must fit in a bundle by itself.
    #[inline]
    pub fn push(&mut self, member: Member) {
        self.push_at([member.below, &[], &[]], member.replaced, member.value);
    }

    /// The same, for the child with this `key` of the object that is so far `below` the bundle's path.
    #[inline]
    pub fn push_child(&mut self, below: &[u8], key: &[u8], replaced: Version, value: &[u8]) {
        self.push_at([below, &[SEPARATOR], key], replaced, value);
    }

    /// Adds `count` members as [`Member::write_child`] has written them, if they fit in the bundle that has been begun.
    /// Says whether they do.
    pub fn push_written(&mut self, members: &[u8], count: usize) -> bool {
        let fits = self.count > 0 && self.has_room_for(count, members.len());
        if fits {
            self.facts.payloads.put(members);
            self.count += count;
        }
        fits
    }

    #[inline]
    fn has_room_for(&self, members: usize, bytes: usize) -> bool {
        self.facts.payloads.len() - self.starts.1 + bytes <= MAX_INLINE_BYTES
            && (self.count + members) * self.path.bytes().len() <= MAX_REPEATED_PATH_BYTES
    }

    #[inline]
    fn push_at(&mut self, below: [&[u8]; 3], replaced: Version, value: &[u8]) {
        let replaces = replaced != Version(0);
        let bytes =
            below.map(<[u8]>::len).iter().sum::<usize>() + usize::from(replaces) * 9 + 1 + value.len();
        if !self.has_room_for(1, bytes) {
            self.end_bundle();
        }
        if self.count == 0 {
            assert!(COUNT_BYTES + bytes <= MAX_INLINE_BYTES, "writers check limits");
            self.begin_bundle();
        }
        let to = &mut self.facts.payloads;
        below.into_iter().for_each(|part| to.put(part));
        if replaces {
            to.push(BEFORE_REPLACED);
            to.put_u64(replaced.0);
        }
        to.push(BEFORE_VALUE);
        to.put(value);
        self.count += 1;
    }

    fn begin_bundle(&mut self) {
        let to = &mut self.facts.payloads;
        let start = to.len();
        let Self { wall, path, .. } = *self;
        Payload { kind: Kind::Bundle, wall, replaced: Version(0), path, value: &[0; COUNT_BYTES] }.encode(to);
        self.starts = (start, to.len() - COUNT_BYTES);
    }

    fn end_bundle(&mut self) {
        let (start, value_start) = self.starts;
        let count = std::mem::take(&mut self.count) as u16;
        if count > 0 {
            self.facts.payloads[value_start..][..COUNT_BYTES].copy_from_slice(&count.to_be_bytes());
            self.facts.add_record_for(start, self.addresses.of(self.path), self.version, Kind::Bundle);
        }
    }

    /// Ends the last bundle. Without any members, nothing has been added.
    pub fn finish(mut self) {
        self.end_bundle();
    }
}
