//! Walking a blob's manifests down to its chunks.

use std::collections::HashSet;

use leaflog_format::objects::{Manifest, Part};
use leaflog_format::{BlobRef, Sha256};

use super::resolver::Resolver;
use crate::problem::Problem;

/// How many parts a walk that skips repeats remembers, besides further manifests.
const REMEMBERED_PARTS: usize = 1 << 16;

/// A part that is still to be visited.
#[derive(Clone, Copy)]
enum Unvisited {
    Chunk(Part),
    /// A manifest, with the level that its parent gives it. The root has no parent.
    Manifest(Part, Option<u8>),
}

/// The objects of a blob, in order. It holds one manifest of each level.
pub(super) struct BlobWalk {
    /// The parts that are still to be visited, with the next one last.
    stack: Vec<Unvisited>,
    /// The bytes still to be passed over.
    skip: u64,
    /// Where in the first chunk the wanted offset lies.
    pub within: u64,
    /// The parts that have been visited, if each is wanted only once.
    visited: Option<HashSet<(Sha256, u64)>>,
}

impl BlobWalk {
    pub fn new(blob: &BlobRef, offset: u64) -> Self {
        let root = Part { digest: blob.manifest, len: blob.size };
        let root = if blob.manifest == blob.sha256 {
            Unvisited::Chunk(root)
        } else {
            Unvisited::Manifest(root, None)
        };
        Self { stack: vec![root], skip: offset, within: 0, visited: None }
    }

    /// Goes through a whole blob, but passes over parts that it has visited. A few small manifests that repeat
    /// each other can stand for exabytes, and checking those must not take for ever.
    pub fn without_repeats(blob: &BlobRef) -> Self {
        Self { visited: Some(HashSet::new()), ..Self::new(blob, 0) }
    }

    fn has_visited(&self, part: &Part) -> bool {
        self.visited.as_ref().is_some_and(|visited| visited.contains(&(part.digest, part.len)))
    }

    /// The next chunk. Each manifest that is read on the way is told to `on_manifest`. After a failure, the same
    /// step can be tried again.
    pub fn next(
        &mut self,
        resolver: &mut Resolver,
        mut on_manifest: impl FnMut(Sha256),
    ) -> Result<Option<Part>, Problem> {
        while let Some(&node) = self.stack.last() {
            let rest = self.stack.len() - 1;
            match node {
                Unvisited::Chunk(part) | Unvisited::Manifest(part, _) if part.len <= self.skip => {
                    self.skip -= part.len;
                    self.stack.truncate(rest);
                }
                Unvisited::Chunk(part) | Unvisited::Manifest(part, _) if self.has_visited(&part) => {
                    self.stack.truncate(rest)
                }
                Unvisited::Chunk(part) => {
                    if let Some(visited) =
                        self.visited.as_mut().filter(|visited| visited.len() < REMEMBERED_PARTS)
                    {
                        visited.insert((part.digest, part.len));
                    }
                    self.within += std::mem::take(&mut self.skip);
                    self.stack.truncate(rest);
                    return Ok(Some(part));
                }
                Unvisited::Manifest(part, level) => {
                    let manifest = Manifest::decode(&resolver.read(&part.digest)?, part.len).ok();
                    let manifest = manifest.filter(|found| level.is_none_or(|level| level == found.level));
                    let manifest = manifest.ok_or_else(|| resolver.misdescribed(&part.digest))?;
                    on_manifest(part.digest);
                    if let Some(visited) = &mut self.visited {
                        visited.insert((part.digest, part.len));
                    }
                    self.stack.truncate(rest);
                    self.stack.extend(manifest.parts.iter().rev().map(|part| match manifest.level {
                        0 => Unvisited::Chunk(*part),
                        level => Unvisited::Manifest(*part, Some(level - 1)),
                    }));
                }
            }
        }
        Ok(None)
    }

    /// Visits every object of `blob` at least once, manifests too.
    pub fn each<E: From<Problem>>(
        blob: &BlobRef,
        resolver: &mut Resolver,
        mut visit: impl FnMut(&mut Resolver, &Sha256) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut walk = Self::without_repeats(blob);
        let mut digests = Vec::new();
        while let Some(chunk) = walk.next(resolver, |manifest| digests.push(manifest))? {
            digests.push(chunk.digest);
            digests.drain(..).try_for_each(|digest| visit(resolver, &digest))?;
        }
        Ok(())
    }
}
