//! Paths in the tree, and the IDs that follow from them.
//!
//! A path is one byte for its tree (0 for users', 1 for the reserved one), then `FF` and the UTF-8 text
//! of each key. UTF-8 never holds `FF`, so nothing is escaped.

use std::cell::RefCell;
use std::fmt::{self, Write};

use crate::bytes::{Malformed, ensure};
use crate::{EntryName, Hash};

/// The most keys that a path may have.
pub const MAX_DEPTH: usize = 128;
/// The most bytes that a path may have.
pub const MAX_PATH_BYTES: usize = 32 << 10;

pub(crate) const SEPARATOR: u8 = 0xFF;

/// A path from the root of a tree.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodePath(Vec<u8>);

/// A borrowed [`NodePath`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathRef<'a>(&'a [u8]);

impl NodePath {
    /// The root of the users' tree.
    pub fn root() -> Self {
        Self(vec![0])
    }

    /// The root of the tree that holds Leaflog's own records. No pointer reaches it.
    pub fn reserved() -> Self {
        Self(vec![1])
    }

    /// Reads a JSON Pointer in which `/` is the root and `~2` stands for nothing.
    pub fn parse(pointer: &str) -> Result<Self, Malformed> {
        let mut path = Self(Vec::with_capacity(pointer.len() + 1));
        path.0.push(0);
        if pointer != "/" {
            ensure(!pointer.is_empty(), "a path starts with /")?;
            path.push_pointer(pointer)?;
        }
        Ok(path)
    }

    /// Appends each key of a pointer, which may be empty.
    pub fn push_pointer(&mut self, pointer: &str) -> Result<(), Malformed> {
        self.0.reserve(pointer.len());
        let bytes = pointer.as_bytes();
        let is_odd =
            |(&byte, &next): (&u8, &u8)| (next == b'~') | (byte == b'/') & matches!(next, b'/' | b'.');
        if let [b'/', rest @ ..] = bytes
            && bytes.last() != Some(&b'/')
            && !bytes.iter().zip(rest).map(is_odd).fold(false, |any, odd| any | odd)
        {
            self.0.extend(bytes.iter().map(|&byte| if byte == b'/' { SEPARATOR } else { byte }));
            return Ok(());
        }
        let mut segments = pointer.split('/');
        ensure(segments.next() == Some(""), "a path starts with /")?;
        for segment in segments {
            ensure(!segment.is_empty(), "it has an empty segment; write the empty key as ~2")?;
            ensure(
                !matches!(segment, "." | ".."),
                "it has a . or .. segment; write such a key as ~2. or ~2..",
            )?;
            let mut pieces = segment.split('~');
            self.push(pieces.next().unwrap_or_default());
            for piece in pieces {
                match piece.as_bytes().first() {
                    Some(b'0') => self.0.push(b'~'),
                    Some(b'1') => self.0.push(b'/'),
                    Some(b'2') => {}
                    _ => {
                        return Err(Malformed::Invalid(
                            "~ must be followed by 0, 1 or 2; write ~ itself as ~0",
                        ));
                    }
                }
                self.0.extend_from_slice(&piece.as_bytes()[1..]);
            }
        }
        Ok(())
    }

    /// This path, borrowed.
    #[inline]
    pub fn as_ref(&self) -> PathRef<'_> {
        PathRef(&self.0)
    }

    /// The path of a child.
    pub fn child(&self, key: &str) -> NodePath {
        self.as_ref().child(key)
    }

    /// Each key, from the root down.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.as_ref().keys()
    }

    /// Goes down to a child.
    #[inline]
    pub fn push(&mut self, key: &str) {
        self.0.push(SEPARATOR);
        self.0.extend_from_slice(key.as_bytes());
    }

    /// Goes up to the parent. A root stays as it is.
    #[inline]
    pub fn pop(&mut self) {
        let len = self.as_ref().parent().map_or(1, |parent| parent.0.len());
        self.0.truncate(len);
    }
}

impl<'a> PathRef<'a> {
    /// Checks bytes that should be a path.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        ensure(matches!(bytes, [0 | 1] | [0 | 1, SEPARATOR, ..]), "a path has no root")?;
        let path = Self(bytes);
        let is_ascii = bytes.iter().fold(true, |all, &byte| all & (byte.is_ascii() | (byte == SEPARATOR)));
        ensure(is_ascii || path.segments().all(|key| str::from_utf8(key).is_ok()), "a key is not UTF-8")?;
        ensure(path.is_within_limits(), "a path is too deep or too long").map(|()| path)
    }

    /// Bytes that have been through [`PathRef::decode`] before. Others give wrong keys, but no panic.
    #[inline]
    pub fn trusted(bytes: &'a [u8]) -> Self {
        Self(if bytes.is_empty() { &[0] } else { bytes })
    }

    /// Whether a record may have this path.
    #[inline]
    pub fn is_within_limits(self) -> bool {
        self.0.len() <= MAX_DEPTH || self.0.len() <= MAX_PATH_BYTES && self.depth() <= MAX_DEPTH
    }

    /// The stored form.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// A copy that owns its bytes.
    pub fn to_path(self) -> NodePath {
        NodePath(self.0.to_vec())
    }

    /// The path of a child.
    pub fn child(self, key: &str) -> NodePath {
        NodePath([self.0, &[SEPARATOR], key.as_bytes()].concat())
    }

    /// Whether this is the root of either tree.
    #[inline]
    pub fn is_root(self) -> bool {
        self.0.len() == 1
    }

    /// Whether this is the root of the reserved tree, or one of its children.
    pub fn is_reserved_top(self) -> bool {
        self.is_reserved() && self.depth() <= 1
    }

    /// Whether this is in the reserved tree.
    pub fn is_reserved(self) -> bool {
        self.0[0] == 1
    }

    /// How many keys it has.
    #[inline]
    pub fn depth(self) -> usize {
        self.0.iter().filter(|&&byte| byte == SEPARATOR).count()
    }

    fn segments(self) -> impl Iterator<Item = &'a [u8]> {
        self.0.split(|&byte| byte == SEPARATOR).skip(1)
    }

    /// Each key, from the root down.
    pub fn keys(self) -> impl Iterator<Item = &'a str> {
        self.segments().map(|key| str::from_utf8(key).unwrap_or_default())
    }

    /// The parent, unless this is a root.
    #[inline]
    pub fn parent(self) -> Option<PathRef<'a>> {
        self.0.iter().rposition(|&byte| byte == SEPARATOR).map(|at| Self::trusted(&self.0[..at]))
    }

    /// The last key; empty for a root.
    #[inline]
    pub fn key(self) -> &'a str {
        let key = self.parent().and_then(|parent| self.0.get(parent.0.len() + 1..));
        key.and_then(|key| str::from_utf8(key).ok()).unwrap_or_default()
    }

    /// The root, each ancestor below it, and last this path itself.
    #[inline]
    pub fn descent(self) -> impl Iterator<Item = PathRef<'a>> {
        let ends =
            (1..=self.0.len()).filter(move |&end| self.0.get(end).is_none_or(|&byte| byte == SEPARATOR));
        ends.map(move |end| Self(&self.0[..end]))
    }

    /// Whether `other` is this path or lies beneath it.
    #[inline]
    pub fn contains(self, other: PathRef) -> bool {
        other.0.strip_prefix(self.0).is_some_and(|rest| matches!(rest, [] | [SEPARATOR, ..]))
    }

    /// The bytes of the key of this path's child that is `other` or has it beneath it, if there is such a child.
    #[inline]
    pub fn key_towards<'o>(self, other: PathRef<'o>) -> Option<&'o [u8]> {
        other.0.strip_prefix(self.0)?.strip_prefix(&[SEPARATOR])?.split(|&byte| byte == SEPARATOR).next()
    }

    /// Whether either path contains the other.
    pub fn overlaps(self, other: PathRef) -> bool {
        self.contains(other) || other.contains(self)
    }

    /// The generated name in the last key, if this is an entry.
    #[inline]
    pub fn entry_name(self) -> Option<EntryName> {
        let split = self.0.len().checked_sub(EntryName::TEXT_BYTES + 1).filter(|&split| split > 0)?;
        match self.0.split_at(split) {
            (parent, [SEPARATOR, text @ ..]) => EntryName::parse(text, || Self(parent).remembered_id()),
            _ => None,
        }
    }

    /// This path's ID. The entries of one collection tend to come in runs, so each thread remembers the last answer.
    fn remembered_id(self) -> Hash {
        thread_local! {
            /// No path is empty, so the first question is never taken for a repeated one.
            static LAST: RefCell<(Vec<u8>, Hash)> = RefCell::default();
        }
        LAST.with_borrow_mut(|(path, id)| {
            if path != self.0 {
                *id = self.address().id();
                self.0.clone_into(path);
            }
            *id
        })
    }

    /// Where this path is, in a record's terms.
    pub fn address(self) -> Address {
        Addresses::default().of(self)
    }
}

impl fmt::Display for PathRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() {
            return f.write_char('/');
        }
        for key in self.keys() {
            f.write_str(if matches!(key, "" | "." | "..") { "/~2" } else { "/" })?;
            key.chars().try_for_each(|letter| match letter {
                '~' => f.write_str("~0"),
                '/' => f.write_str("~1"),
                _ => f.write_char(letter),
            })?;
        }
        Ok(())
    }
}

impl fmt::Display for NodePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_ref().fmt(f)
    }
}

impl fmt::Debug for PathRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{self}", if self.is_reserved() { "reserved:" } else { "" })
    }
}

impl fmt::Debug for NodePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.as_ref(), f)
    }
}

/// A node, as its parent's ID and its own name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// The parent's ID; zero for a root.
    pub parent: Hash,
    /// The hash of the key, or an entry's generated name.
    pub name: Hash,
}

impl Address {
    /// The node's ID, which is also that of its content register.
    #[inline]
    pub fn id(&self) -> Hash {
        Hash::of([self.parent.0, self.name.0].as_flattened())
    }

    /// The ID of the node's clear register.
    pub fn clear_id(&self) -> Hash {
        Hash::of(&[&self.parent.0[..], &self.name.0, b"clear"].concat())
    }

    /// The ID under which an index lists the node's bundles. It ends in four zeros, by which a merged table knows it.
    pub fn bundle_id(&self) -> Hash {
        let mut id = Hash::of([self.parent.0, self.name.0, *b"bundle of fields"].as_flattened());
        id.0[12..].fill(0);
        id
    }
}

/// Finds the addresses of many paths, hashing again only what differs from the last one's ancestors.
#[derive(Default)]
pub struct Addresses {
    /// The last path's parent.
    parent: Vec<u8>,
    /// The root and each node down to that parent: the length of its path, and its ID.
    ancestors: Vec<(usize, Hash)>,
    /// Some recent keys with their hashes, since the documents of a batch tend to share them.
    names: Vec<Option<(Vec<u8>, Hash)>>,
    hashed: usize,
}

/// The size of [`Addresses::names`], which is made once so many keys have been hashed.
const KEPT_NAMES: usize = 256;

impl Addresses {
    /// The address of `path`.
    pub fn of(&mut self, path: PathRef) -> Address {
        self.with_ancestors(path, |_| ())
    }

    /// As [`Addresses::of`], and reports each ancestor that the last path did not have.
    pub fn with_ancestors(&mut self, path: PathRef, mut fresh: impl FnMut(Address)) -> Address {
        let Some(parent) = path.parent() else { return self.below(path) };
        if parent.0 != self.parent {
            let kept = |&&(len, _): &&(usize, Hash)| PathRef(&self.parent[..len]).contains(parent);
            self.ancestors.truncate(self.ancestors.iter().take_while(kept).count());
            for ancestor in parent.descent().skip(self.ancestors.len()) {
                let address = self.below(ancestor);
                fresh(address);
                self.ancestors.push((ancestor.0.len(), address.id()));
            }
            parent.0.clone_into(&mut self.parent);
        }
        self.below(path)
    }

    /// The address of a root, or of a child of the last ancestor.
    fn below(&mut self, path: PathRef) -> Address {
        match self.ancestors.last().filter(|_| !path.is_root()) {
            None => Address { parent: Hash::default(), name: Hash::of(&[SEPARATOR, path.0[0]]) },
            Some(&(len, parent)) => {
                let key = &path.0[len + 1..];
                let name =
                    EntryName::parse(key, || parent).map_or_else(|| self.name(key), |entry| Hash(entry.0));
                Address { parent, name }
            }
        }
    }

    fn name(&mut self, key: &[u8]) -> Hash {
        self.hashed += 1;
        if self.hashed < KEPT_NAMES {
            return Hash::of(key);
        }
        self.names.resize(KEPT_NAMES, None);
        let slot = key.iter().fold(0, |sum: usize, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        match &mut self.names[slot % KEPT_NAMES] {
            Some((kept, hash)) if kept == key => *hash,
            other => other.insert((key.into(), Hash::of(key))).1,
        }
    }
}
