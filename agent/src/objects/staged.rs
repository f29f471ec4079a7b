//! Staged blobs, which are durable though no record names them yet, and staging copies of other machines' blobs.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use leaflog_format::{BlobRef, MachineId};
use parking_lot::Mutex;

use super::leases::Lease;
use super::resolver::Resolver;
use super::{BlobWriter, Objects};
use crate::error::{Error, Result};

/// The blobs that are staged now, each with what keeps it so.
pub(super) type Registry = Arc<Mutex<BTreeMap<BlobRef, Weak<StagedBlobs>>>>;

/// Keeps some blobs' objects from collection. Hold it until the records that name them are committed.
#[derive(Clone)]
pub(crate) struct Staged {
    _guard: Arc<StagedBlobs>,
}

pub(super) struct StagedBlobs {
    blobs: Vec<BlobRef>,
    registry: Registry,
    _lease: Lease,
}

impl Drop for StagedBlobs {
    fn drop(&mut self) {
        let mut registry = self.registry.lock();
        for blob in &self.blobs {
            if registry.get(blob).is_some_and(|guard| guard.strong_count() == 0) {
                registry.remove(blob);
            }
        }
    }
}

impl Objects {
    pub(super) fn stage(&self, blobs: Vec<BlobRef>, lease: Lease) -> Staged {
        let guard = Arc::new(StagedBlobs { blobs, registry: self.shared.staged.clone(), _lease: lease });
        self.shared.staged.lock().extend(guard.blobs.iter().map(|blob| (*blob, Arc::downgrade(&guard))));
        Staged { _guard: guard }
    }
}

/// Makes blobs this machine's own, so that its records may name them.
pub(crate) struct Adoption<'a> {
    objects: &'a Objects,
    writer: Option<BlobWriter>,
    sources: BTreeMap<MachineId, Resolver>,
    staged: Vec<Staged>,
}

impl<'a> Adoption<'a> {
    /// Touches no file until a blob has to be copied.
    pub fn new(objects: &'a Objects) -> Self {
        Self { objects, writer: None, sources: BTreeMap::new(), staged: Vec::new() }
    }

    /// Whether `blob` is staged here; if so it stays, and needs no copy.
    pub fn hold_staged(&mut self, blob: &BlobRef) -> bool {
        let guard = self.objects.shared.staged.lock().get(blob).and_then(Weak::upgrade);
        let Some(guard) = guard else { return false };
        self.staged.push(Staged { _guard: guard });
        true
    }

    /// Copies what this machine lacks of `blob` from the first of `machines` that has it whole, or else from the
    /// private copy of a large value. Every byte is read, even from this machine: that proves the blob and leases
    /// its files. The inner error says that none has it, and why the first has not; the adoption can go on after it.
    pub fn copy_from_any(&mut self, machines: &[MachineId], blob: &BlobRef) -> Result<Result<()>> {
        let objects = self.objects;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => self.writer.insert(BlobWriter::new(objects)?),
        };
        let mut first_error = None;
        for &machine in machines {
            let source = self.sources.entry(machine);
            let source = source.or_insert_with(|| Resolver::new(objects, machine, objects.catalog(machine)));
            match writer.copy_blob(source, blob)? {
                Ok(()) => return Ok(Ok(())),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        if let Some(text) = objects.private_text(blob) {
            writer.read_from(&mut &text[..])?;
            if writer.end_blob()? == *blob {
                return Ok(Ok(()));
            }
        }
        Ok(Err(first_error.unwrap_or_else(|| Error::refused("no machine has stored these bytes"))))
    }

    /// Makes the copies durable.
    pub fn finish(mut self) -> Result<Vec<Staged>> {
        if let Some(writer) = self.writer {
            self.staged.push(writer.finish()?);
        }
        Ok(self.staged)
    }
}
