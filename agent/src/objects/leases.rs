//! What readers and writers are using, which a sweep must leave alone.
//!
//! Only the process that holds the lock in `state` can have this machine's store open, so leases are kept
//! in its memory, and a crash leaves none behind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leaflog_format::BlobRef;
use parking_lot::Mutex;

use crate::error::Result;

#[derive(Default)]
pub(super) struct Leases(Mutex<Holdings>);

#[derive(Default)]
struct Holdings {
    /// Files and generations, with the number of leases on each.
    names: BTreeMap<String, usize>,
    /// Blobs that are being read.
    blobs: Vec<BlobRef>,
    /// How many sweeps or builds are watching. While any is, a name stays listed when its last lease ends:
    /// its writer may have committed a reference that the sweep has not seen.
    watches: usize,
}

impl Holdings {
    fn covers(&self, name: &str) -> bool {
        let dir = format!("{name}/");
        let beneath = self.names.range(dir.clone()..).next().is_some_and(|(held, _)| held.starts_with(&dir));
        beneath || self.names.contains_key(name)
    }
}

/// Keeps files of this machine from being removed, until it is dropped.
pub(super) struct Lease {
    leases: Arc<Leases>,
    names: BTreeSet<String>,
    blob: Option<BlobRef>,
}

/// A sweep's right to remove files. It must be taken before the references are read.
pub(super) struct LeaseWatch {
    leases: Arc<Leases>,
}

impl Leases {
    /// A lease that so far holds only what `blob` needs.
    pub fn lease(self: &Arc<Self>, blob: Option<BlobRef>) -> Lease {
        self.0.lock().blobs.extend(blob);
        Lease { leases: self.clone(), names: BTreeSet::new(), blob }
    }

    pub fn watch(self: &Arc<Self>) -> LeaseWatch {
        self.0.lock().watches += 1;
        LeaseWatch { leases: self.clone() }
    }
}

impl Lease {
    /// Protects the file `name`. If the caller then finds that the file exists, no sweep will remove it.
    pub fn hold(&mut self, name: &str) {
        if !self.names.contains(name) {
            self.names.insert(name.into());
            *self.leases.0.lock().names.entry(name.into()).or_default() += 1;
        }
    }

    /// Calls `remove` unless another lease holds `name` too. Nobody can take a name meanwhile.
    pub fn unless_shared(&self, name: &str, remove: impl FnOnce() -> Result<()>) -> Result<()> {
        let held = self.leases.0.lock();
        if held.names.get(name).is_some_and(|&leases| leases > 1) { Ok(()) } else { remove() }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut held = self.leases.0.lock();
        for name in &self.names {
            let count = held.names.get_mut(name).expect("a held name is listed");
            *count -= 1;
            if *count == 0 && held.watches == 0 {
                held.names.remove(name);
            }
        }
        if let Some(at) = held.blobs.iter().position(|blob| Some(*blob) == self.blob) {
            held.blobs.swap_remove(at);
        }
    }
}

impl LeaseWatch {
    /// The blobs that are being read now.
    pub fn blobs(&self) -> Vec<BlobRef> {
        self.leases.0.lock().blobs.clone()
    }

    /// Whether `name`, or a name beneath it, has been held since the watch began.
    pub fn is_held(&self, name: &str) -> bool {
        self.leases.0.lock().covers(name)
    }

    /// Calls `remove` unless [`is_held`](Self::is_held). Nobody can take a name meanwhile.
    pub fn unless_held<T>(&self, name: &str, remove: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let held = self.leases.0.lock();
        if held.covers(name) { Ok(None) } else { remove().map(Some) }
    }
}

impl Drop for LeaseWatch {
    fn drop(&mut self) {
        let mut held = self.leases.0.lock();
        held.watches -= 1;
        if held.watches == 0 {
            held.names.retain(|_, count| *count > 0);
        }
    }
}
