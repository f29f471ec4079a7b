//! The order of paths in the cache and in a batch. A node's key is its depth and then its path, so the children of an
//! object lie together, in the order of their own keys.

use leaflog_format::PathRef;

use super::KeyRange;

/// No node's key starts with this byte or a higher one. The cache uses those for its other rows.
pub const FIRST_FREE_BYTE: u8 = 0xE0;

fn depth_byte(depth: usize) -> u8 {
    depth.min(FIRST_FREE_BYTE as usize - 1) as u8
}

pub fn node(path: PathRef) -> Vec<u8> {
    [&[depth_byte(path.depth())], path.bytes()].concat()
}

/// Calls `with` on a node's key, which for a short path is not allocated.
#[inline]
pub fn with_node<T>(path: PathRef, with: impl FnOnce(&[u8]) -> T) -> T {
    let mut buffer = [0; 128];
    let Some(key) = buffer.get_mut(..=path.bytes().len()) else { return with(&node(path)) };
    key[0] = depth_byte(path.depth());
    key[1..].copy_from_slice(path.bytes());
    with(key)
}

/// The path in a node's key.
#[inline]
pub fn path(key: &[u8]) -> PathRef<'_> {
    PathRef::trusted(key.get(1..).unwrap_or_default())
}

/// The first key of a range of children, and the one that ends it.
pub fn children(parent: PathRef, range: &KeyRange) -> (Vec<u8>, Vec<u8>) {
    let depth = [depth_byte(parent.depth() + 1)];
    let bound = |key: &[u8]| [&depth, parent.bytes(), b"\xff", key].concat();
    (bound(&range.from), bound(range.until.as_deref().unwrap_or(b"\xff").max(&range.from)))
}
