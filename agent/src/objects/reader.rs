//! Reading a blob from any offset: decoding chunks ahead of the caller, and turning to other machines' copies.

use std::ops::Range;
use std::sync::Arc;

use leaflog_format::objects::{Part, names};
use leaflog_format::{BlobRef, MachineId};

use super::Objects;
use super::jobs::{DEPTH, Jobs};
use super::leases::Lease;
use super::resolver::{Bytes, Resolver};
use super::walk::BlobWalk;
use crate::problem::Problem;

/// A blob's chunks, in order, each checked before it is given out.
pub(super) struct ChunkReader {
    walk: BlobWalk,
    /// Chunks that are being decoded. One that fails is read again, with care, when its turn comes.
    ahead: Jobs<(Part, Option<Vec<u8>>)>,
    /// How many chunks are decoded ahead. It grows while the caller reads on, so that a short range costs little.
    depth: usize,
}

impl ChunkReader {
    /// Starts with the chunk that holds `offset`.
    pub fn new(blob: &BlobRef, offset: u64) -> Self {
        Self { walk: BlobWalk::new(blob, offset), ahead: Jobs::new(), depth: 0 }
    }

    pub fn next(&mut self, resolver: &mut Resolver) -> Result<Option<Bytes>, Problem> {
        // A manifest that cannot be read is reported below, once the chunks before it have been served.
        while self.ahead.len() < self.depth
            && let Ok(Some(part)) = self.walk.next(resolver, drop)
        {
            let encoded = resolver.fetch_any(&part.digest);
            // A chunk that fails here is read again below, which gives its problem.
            self.ahead.push(part.len as usize, move || {
                (part, encoded.ok().and_then(|object| object.decode().ok()))
            });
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
    chunks: ChunkReader,
    /// The offset of the next byte to give out.
    position: u64,
    _lease: Option<Lease>,
}

impl CopyReader {
    pub fn new(objects: &Objects, machine: MachineId, blob: &BlobRef) -> Self {
        let mut lease =
            if machine == objects.me() { Some(objects.shared.leases.lease(Some(*blob))) } else { None };
        let catalog = objects.catalog(machine);
        if let (Some(lease), Some((number, _))) = (&mut lease, &catalog.generation) {
            lease.hold(&names::generation(machine, *number));
        }
        let resolver = Resolver::new(objects, machine, catalog);
        Self { blob: *blob, resolver, chunks: ChunkReader::new(blob, 0), position: 0, _lease: lease }
    }

    /// Takes over the packs that an earlier reader has open, which spares opening them for each small blob.
    pub fn after(mut self, earlier: Option<Self>) -> Self {
        if let Some(earlier) = earlier {
            self.resolver.files = earlier.resolver.files;
        }
        self
    }

    /// Whether every object that `range` needs is in a file that is long enough.
    pub fn check_presence(&mut self, range: Range<u64>) -> Result<(), Problem> {
        let is_whole = range == (0..self.blob.size);
        let mut walk = if is_whole {
            BlobWalk::without_repeats(&self.blob)
        } else {
            BlobWalk::new(&self.blob, range.start)
        };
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
        self.chunks = ChunkReader::new(&self.blob, offset);
        self.position = offset;
    }

    /// Starts again, and from then on leaves out chunks that it has given. That is enough to check a blob.
    pub fn rewind_without_repeats(&mut self) {
        self.seek(0);
        self.chunks.walk = BlobWalk::without_repeats(&self.blob);
    }

    /// The bytes from here to the end of a chunk. After a failure, the same bytes can be asked for again.
    pub fn next_chunk(&mut self) -> Result<Option<Bytes>, Problem> {
        let next = self.chunks.next(&mut self.resolver);
        if next.is_err() {
            self.seek(self.position);
        }
        let Some(chunk) = next? else { return Ok(None) };
        let within = std::mem::take(&mut self.chunks.walk.within) as usize;
        let rest = if within == 0 { chunk } else { Arc::new(chunk[within..].to_vec()) };
        self.position += rest.len() as u64;
        Ok(Some(rest))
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

    /// Takes a `step` in the copy that is open or, failing that, in any other, which then stays open. If every copy
    /// fails, it reports the problem of the writer's copy.
    fn with_any_copy<T>(
        &mut self,
        step: impl Fn(&mut CopyReader) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let mut problem = match step(&mut self.copy) {
            Ok(done) => return Ok(done),
            Err(problem) => problem,
        };
        self.objects.note_damage(self.copy.resolver.machine, &problem);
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
