//! Blobs that are durable and that no record names yet, and taking in blobs that a write merely names.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use leaflog_format::{BlobRef, MachineId};
use parking_lot::Mutex;

use super::leases::Lease;
use super::{BlobReader, Objects, Writer};
use crate::error::{Error, Result};

/// The blobs that are staged now, each with what keeps it so.
pub(super) type Registry = Arc<Mutex<BTreeMap<BlobRef, Weak<Guard>>>>;

/// Keeps some blobs' objects from collection. Hold it until the records that name them are committed.
#[derive(Clone)]
pub(crate) struct Staged {
    _guard: Arc<Guard>,
}

pub(super) struct Guard {
    blobs: Vec<BlobRef>,
    registry: Registry,
    _lease: Lease,
}

impl Drop for Guard {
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
        let guard = Arc::new(Guard { blobs, registry: self.shared.staged.clone(), _lease: lease });
        self.shared.staged.lock().extend(guard.blobs.iter().map(|blob| (*blob, Arc::downgrade(&guard))));
        Staged { _guard: guard }
    }
}

/// Makes blobs this machine's own, so that its records may name them.
pub(crate) struct Adoption<'a> {
    objects: &'a Objects,
    writer: Option<Writer>,
    staged: Vec<Staged>,
}

impl<'a> Adoption<'a> {
    /// Touches no file until a blob has to be copied.
    pub fn new(objects: &'a Objects) -> Self {
        Self { objects, writer: None, staged: Vec::new() }
    }

    /// Whether `blob` is staged here; if so it stays, and needs no copy.
    pub fn hold_staged(&mut self, blob: &BlobRef) -> bool {
        let guard = self.objects.shared.staged.lock().get(blob).and_then(Weak::upgrade);
        guard.map(|guard| self.staged.push(Staged { _guard: guard })).is_some()
    }

    /// Copies what this machine lacks of a blob of `machine`, and returns the name by which to refer to it.
    /// Every byte is read, even from this machine: that proves the blob and leases its files.
    pub fn copy(&mut self, machine: MachineId, blob: &BlobRef) -> Result<BlobRef> {
        let mut writer = self.writer.take().map_or_else(|| Writer::new(self.objects), Ok)?;
        let mut reader = BlobReader::new(self.objects, machine, blob);
        let mut read = || {
            while let Some(chunk) = reader.next_chunk()? {
                writer.read_from(&mut &chunk[..])?;
            }
            Ok::<_, Error>(())
        };
        let read = read();
        // A blob that breaks off is ended all the same, so that the next one starts afresh.
        let copied = writer.end_blob()?;
        self.writer = Some(writer);
        read?;
        if (copied.size, copied.sha256) != (blob.size, blob.sha256) {
            return Err(Error::invalid("the manifest does not list the bytes that its sha256 names"));
        }
        Ok(copied)
    }

    /// Makes the copies durable.
    pub fn finish(mut self) -> Result<Vec<Staged>> {
        self.staged.extend(self.writer.map(Writer::finish).transpose()?);
        Ok(self.staged)
    }
}
