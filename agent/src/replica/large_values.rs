//! The cache holds the text of each live large value, so that a value is as safe as a small one if the folder loses it.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{BlobRef, MachineId};

use super::Replica;
use crate::cached::large::large_blob;
use crate::error::Result;
use crate::objects::Objects;
use crate::problem::Problem;
use crate::tree::View;

/// A large value that a pass has left for its caller to read.
#[derive(Clone, Copy)]
pub(crate) struct WantedValue {
    pub(super) machine: MachineId,
    pub(super) blob: BlobRef,
    /// Whether no record is known to have replaced it.
    pub(super) may_win: bool,
}

/// Large values of other machines that have been read between two passes, so that no commit had to wait for that.
#[derive(Clone, Default)]
pub(crate) struct FetchedValues(BTreeMap<(MachineId, BlobRef), Result<(), Problem>>);

impl FetchedValues {
    /// Checks a value in the folder, and gives the cache a copy of one that may win. Says whether it was there and right.
    pub fn fetch(&mut self, objects: &Objects, wanted: WantedValue) -> bool {
        let WantedValue { machine, blob, may_win } = wanted;
        let checked = objects.check(machine, &blob);
        let is_right = checked.is_ok();
        if is_right && may_win {
            // If this fails, the pass tries again and reports the error.
            let _ = objects.cache_text(machine, &blob);
        }
        self.0.insert((machine, blob), checked);
        is_right
    }

    /// The outcome of its check, if the value has been fetched.
    pub(super) fn outcome(&self, machine: MachineId, blob: BlobRef) -> Option<Result<(), Problem>> {
        self.0.get(&(machine, blob)).cloned()
    }
}

impl Replica {
    /// Has the cache hold the text of each live large value, and of no other.
    pub fn tidy_large_values(&mut self) -> Result<()> {
        // Until the folder has been read, a new cache does not know which of the texts are live.
        if !self.has_read_all_machines {
            return Ok(());
        }
        self.list_large_values()?;
        let cached = self.cached.clone();
        let mut live = BTreeSet::new();
        let mut replaced = Vec::new();
        for path in cached.large_paths() {
            let path = path?;
            let Some((cell, blob)) = cached.large_at(path)? else {
                replaced.push(path);
                continue;
            };
            // A full disk must not stop the upkeep that frees it. The next look tries again.
            let objects = &self.shared.objects;
            if !objects.is_content_on_demand(cell.origin.machine, path)
                && let Err(error) = objects.cache_text(cell.origin.machine, &blob)
            {
                tracing::warn!("the cache has no copy of the large value at {path:?}: {error}");
            }
            live.insert(blob.sha256);
        }
        self.shared.objects.forget_cached_texts(&live)?;
        if replaced.is_empty() {
            return Ok(());
        }
        self.edit(|edit| {
            replaced.iter().for_each(|&path| edit.forget_large(path));
            Ok(())
        })
    }

    /// Gives a cache that release 1 has built the text of each live large value.
    pub fn copy_large_values(&mut self) -> Result<()> {
        self.list_large_values()?;
        for path in self.cached.large_paths() {
            if let Some((cell, blob)) = self.cached.large_at(path?)? {
                self.shared.objects.cache_text(cell.origin.machine, &blob)?;
            }
        }
        Ok(())
    }

    /// A cache that release 1 has built does not say where its large values are.
    fn list_large_values(&mut self) -> Result<()> {
        if self.progress.lists_large_values {
            return Ok(());
        }
        let cached = self.cached.clone();
        let shared = self.shared.clone();
        self.edit(|edit| {
            View::new(&cached, &shared.objects).each_live(&mut |path, cell| {
                if large_blob(cell.kind, &cell.value).is_some() {
                    edit.note_large(path);
                }
                Ok(())
            })
        })?;
        self.progress.lists_large_values = true;
        Ok(())
    }
}
