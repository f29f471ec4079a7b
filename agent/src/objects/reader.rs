//! Reading a blob from any offset: walking its manifests, and decoding chunks ahead of the caller.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use leaflog_format::objects::{Manifest, Part, names};
use leaflog_format::{BlobRef, MachineId, Sha256};

use super::Objects;
use super::jobs::{DEPTH, Jobs};
use super::leases::Lease;
use super::resolver::{Bytes, Resolver};
use crate::problem::Problem;

/// How many parts a walk that skips repeats remembers, besides further manifests.
const REMEMBERED_PARTS: usize = 1 << 16;

/// A part that is still to be visited.
#[derive(Clone, Copy)]
enum Node {
    Chunk(Part),
    /// With the level that its parent gives it.
    Manifest(Part, Option<u8>),
}

/// The objects of a blob, in order. It holds one manifest of each level.
pub(super) struct Walk {
    /// The next one is last.
    stack: Vec<Node>,
    /// The bytes still to be passed over.
    skip: u64,
    /// Where in the first chunk the wanted offset lies.
    within: u64,
    /// The parts that have been visited, if each is wanted only once.
    visited: Option<HashSet<(Sha256, u64)>>,
}

impl Walk {
    pub fn new(blob: &BlobRef, offset: u64) -> Self {
        let root = Part { digest: blob.manifest, len: blob.size };
        let root = if blob.manifest == blob.sha256 { Node::Chunk(root) } else { Node::Manifest(root, None) };
        Self { stack: vec![root], skip: offset, within: 0, visited: None }
    }

    /// Goes through a whole blob, but passes over parts that it has visited. A few small manifests that repeat
    /// each other can stand for exabytes, and checking those must not take for ever.
    fn without_repeats(blob: &BlobRef) -> Self {
        Self { visited: Some(HashSet::new()), ..Self::new(blob, 0) }
    }

    fn has_visited(&self, part: &Part) -> bool {
        self.visited.as_ref().is_some_and(|visited| visited.contains(&(part.digest, part.len)))
    }

    /// The next chunk. Each manifest that is read on the way is told to `passed`. After a failure, the same
    /// step can be tried again.
    pub fn next(
        &mut self,
        resolver: &mut Resolver,
        mut passed: impl FnMut(Sha256),
    ) -> Result<Option<Part>, Problem> {
        while let Some(&node) = self.stack.last() {
            let rest = self.stack.len() - 1;
            match node {
                Node::Chunk(part) | Node::Manifest(part, _) if part.len <= self.skip => {
                    self.skip -= part.len;
                    self.stack.truncate(rest);
                }
                Node::Chunk(part) | Node::Manifest(part, _) if self.has_visited(&part) => {
                    self.stack.truncate(rest)
                }
                Node::Chunk(part) => {
                    if let Some(visited) =
                        self.visited.as_mut().filter(|visited| visited.len() < REMEMBERED_PARTS)
                    {
                        visited.insert((part.digest, part.len));
                    }
                    self.within += std::mem::take(&mut self.skip);
                    self.stack.truncate(rest);
                    return Ok(Some(part));
                }
                Node::Manifest(part, level) => {
                    let manifest = Manifest::decode(&resolver.read(&part.digest)?, part.len).ok();
                    let manifest = manifest.filter(|found| level.is_none_or(|level| level == found.level));
                    let manifest = manifest.ok_or_else(|| resolver.misdescribed(&part.digest))?;
                    passed(part.digest);
                    if let Some(visited) = &mut self.visited {
                        visited.insert((part.digest, part.len));
                    }
                    self.stack.truncate(rest);
                    self.stack.extend(manifest.parts.iter().rev().map(|part| match manifest.level {
                        0 => Node::Chunk(*part),
                        level => Node::Manifest(*part, Some(level - 1)),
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
        let (mut walk, mut digests) = (Self::without_repeats(blob), Vec::new());
        while let Some(chunk) = walk.next(resolver, |manifest| digests.push(manifest))? {
            digests.push(chunk.digest);
            digests.drain(..).try_for_each(|digest| visit(resolver, &digest))?;
        }
        Ok(())
    }
}

/// A blob's chunks, in order, each checked before it is given out.
pub(super) struct Chunks {
    walk: Walk,
    /// Chunks that are being decoded. One that fails is read again, with care, when its turn comes.
    ahead: Jobs<(Part, Option<Vec<u8>>)>,
    /// It grows while the caller reads on, so that a short range costs little.
    depth: usize,
}

impl Chunks {
    /// Starts with the chunk that holds `offset`.
    pub fn new(blob: &BlobRef, offset: u64) -> Self {
        Self { walk: Walk::new(blob, offset), ahead: Jobs::new(), depth: 0 }
    }

    pub fn next(&mut self, resolver: &mut Resolver) -> Result<Option<Bytes>, Problem> {
        // A manifest that cannot be read is reported below, once the chunks before it have been served.
        while self.ahead.len() < self.depth
            && let Ok(Some(part)) = self.walk.next(resolver, drop)
        {
            let encoded = resolver.search(&part.digest, |this, place| this.fetch(&part.digest, &place));
            // A chunk that fails here is read again below, which gives its problem.
            self.ahead.push(part.len as usize, move || (part, encoded.ok().and_then(|it| it.decode().ok())));
        }
        self.depth = (self.depth * 2).clamp(1, DEPTH);
        let (part, decoded) = match self.ahead.pop_beyond(0) {
            Some(next) => next,
            None => match self.walk.next(resolver, drop)? {
                Some(part) => (part, None),
                None => return Ok(None),
            },
        };
        let bytes = decoded.map_or_else(|| resolver.read(&part.digest), |bytes| Ok(Arc::new(bytes)))?;
        if bytes.len() as u64 == part.len {
            Ok(Some(bytes))
        } else {
            Err(resolver.misdescribed(&part.digest))
        }
    }
}

/// One machine's copy of a blob, open for reading. If it is this machine's, it and the generation it was opened
/// in stay until this is dropped.
pub(super) struct CopyReader {
    blob: BlobRef,
    resolver: Resolver,
    chunks: Chunks,
    /// The offset of the next byte to give out.
    position: u64,
    _lease: Option<Lease>,
}

impl CopyReader {
    pub fn new(objects: &Objects, machine: MachineId, blob: &BlobRef) -> Self {
        let mut lease = (machine == objects.me()).then(|| objects.shared.leases.lease(Some(*blob)));
        let catalog = objects.catalog(machine);
        if let (Some(lease), Some((number, _))) = (&mut lease, &catalog.generation) {
            lease.hold(&names::generation(machine, *number));
        }
        let resolver = Resolver::new(objects, machine, catalog);
        Self { blob: *blob, resolver, chunks: Chunks::new(blob, 0), position: 0, _lease: lease }
    }

    /// Takes over the packs that an earlier reader has open, which spares opening them for each small blob.
    pub fn after(mut self, earlier: Option<Self>) -> Self {
        earlier.into_iter().for_each(|earlier| self.resolver.files = earlier.resolver.files);
        self
    }

    /// Whether every object that `range` needs is in a file that is long enough.
    pub fn check_presence(&mut self, range: Range<u64>) -> Result<(), Problem> {
        let is_whole = range == (0..self.blob.size);
        let mut walk =
            if is_whole { Walk::without_repeats(&self.blob) } else { Walk::new(&self.blob, range.start) };
        let mut covered = 0;
        while covered < range.end - range.start + walk.within
            && let Some(Part { digest, len }) = walk.next(&mut self.resolver, drop)?
        {
            self.resolver.search_afresh(&digest, |this, place| this.probe(&digest, &place))?;
            covered += len;
        }
        Ok(())
    }

    pub fn seek(&mut self, offset: u64) {
        self.chunks = Chunks::new(&self.blob, offset);
        self.position = offset;
    }

    /// Starts again, and from then on leaves out chunks that it has given. That is enough to check a blob.
    pub fn rewind_without_repeats(&mut self) {
        self.seek(0);
        self.chunks.walk = Walk::without_repeats(&self.blob);
    }

    /// The bytes from here to the end of a chunk. After a failure, the same bytes can be asked for again.
    pub fn next_chunk(&mut self) -> Result<Option<Bytes>, Problem> {
        let next = self.chunks.next(&mut self.resolver).inspect_err(|_| self.seek(self.position))?;
        Ok(next.map(|chunk| {
            let within = std::mem::take(&mut self.chunks.walk.within) as usize;
            let rest = if within == 0 { chunk } else { Arc::new(chunk[within..].to_vec()) };
            self.position += rest.len() as u64;
            rest
        }))
    }
}

/// An open blob. Where its writer's copy fails, any other machine's serves: a record that a twin or a repair has
/// logged again has several writers, and a reader knows only one.
pub(crate) struct BlobReader {
    objects: Objects,
    writer: MachineId,
    copy: CopyReader,
}

impl BlobReader {
    pub fn new(objects: &Objects, writer: MachineId, blob: &BlobRef) -> Self {
        Self { objects: objects.clone(), writer, copy: CopyReader::new(objects, writer, blob) }
    }

    /// As [`CopyReader::after`].
    pub fn after(self, earlier: Option<Self>) -> Self {
        Self { copy: self.copy.after(earlier.map(|earlier| earlier.copy)), ..self }
    }

    /// As [`CopyReader::check_presence`].
    pub fn check_presence(&mut self, range: Range<u64>) -> Result<(), Problem> {
        self.with_any_copy(|copy| copy.check_presence(range.clone()))
    }

    pub fn seek(&mut self, offset: u64) {
        self.copy.seek(offset);
    }

    /// As [`CopyReader::next_chunk`].
    pub fn next_chunk(&mut self) -> Result<Option<Bytes>, Problem> {
        self.with_any_copy(CopyReader::next_chunk)
    }

    /// If every copy fails, the problem is that of the writer's.
    fn with_any_copy<T>(
        &mut self,
        step: impl Fn(&mut CopyReader) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let mut problem = match step(&mut self.copy) {
            Ok(done) => return Ok(done),
            Err(problem) => problem,
        };
        // If no other copy can be found, the first problem stands.
        let mut machines = self.objects.folder.machines().unwrap_or_default();
        machines.retain(|machine| *machine != self.copy.resolver.machine);
        for machine in machines {
            let mut copy = CopyReader::new(&self.objects, machine, &self.copy.blob);
            copy.seek(self.copy.position);
            match step(&mut copy) {
                Ok(done) => {
                    self.copy = copy;
                    return Ok(done);
                }
                Err(other) if machine == self.writer => problem = other,
                Err(_) => {}
            }
        }
        Err(problem)
    }
}
