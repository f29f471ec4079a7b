//! The object store's upkeep, as the engine and its users call it.

use std::sync::Arc;
use std::time::Duration;

use leaflog_format::{BlobRef, Time};

use crate::batch::{Batch, Op};
use crate::error::{Error, ErrorKind, Result};
use crate::folder::Mark;
use crate::json::Doc;
use crate::objects::{
    Announcer, Depth, Effort, MAX_WORKERS, OnProgress, Operation, PackBuild, PackHealth, Retirement, Scope,
    UNWATCHED, announcement_path,
};
use crate::shared::Shared;
use crate::store::Store;

/// The object store of the id that this machine has when the work begins.
pub(crate) struct Packing<'a> {
    store: &'a Store,
    shared: Arc<Shared>,
    progress: OnProgress<'a>,
}

impl<'a> Packing<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self::watched(store, UNWATCHED)
    }

    pub fn watched(store: &'a Store, progress: OnProgress<'a>) -> Self {
        Self { store, shared: store.shared(), progress }
    }

    /// Visits the blob of each of this machine's records that still needs its bytes.
    fn references(&self, visit: &mut dyn FnMut(&BlobRef) -> Result<()>) -> Result<()> {
        self.store.with_published(|now| {
            if now.shared.folder.me() != self.shared.folder.me() {
                return Err(Error::new(
                    ErrorKind::Pending,
                    "this machine has just taken a new id; try again",
                ));
            }
            now.own_blobs(visit)
        })
    }

    fn operate<T>(&self, work: impl FnOnce(&Operation) -> Result<T>) -> Result<T> {
        work(&self.shared.objects.operation(&|visit| self.references(visit), self.progress)?)
    }

    /// Takes the steps that are due, and says how soon more may be.
    pub fn maintain(&self) -> Result<Duration> {
        self.shared.objects.maintain(&|visit| self.references(visit), self)
    }

    /// Frees what compaction has left unneeded, unless a peer is awaited.
    pub fn collect(&self) -> Result<PackBuild> {
        self.operate(|operation| operation.pack(Effort::IfDue, Scope::Everything, self))
    }

    /// The same, but it lets a wait for peers run out first. So it gets to an end even if this machine keeps writing.
    pub fn finish_collecting(&self) -> Result<()> {
        self.operate(|operation| operation.finish_collecting(self))
    }

    /// Removes the packs that a failed write of this process has left, if there may be any.
    pub fn remove_strays(&self) -> Result<()> {
        if self.shared.objects.is_untidy() {
            self.operate(|operation| operation.remove_strays())
        } else {
            Ok(())
        }
    }

    pub fn build(&self, incremental: bool) -> Result<PackBuild> {
        let effort = if incremental { Effort::Incremental } else { Effort::Rewrite };
        self.operate(|operation| operation.pack(effort, Scope::Replaced, self))
    }

    pub fn retire_loose(&self, apply: bool, workers: usize) -> Result<Retirement> {
        if workers > MAX_WORKERS {
            return Err(Error::invalid(format_args!(
                "there can be 1 to {MAX_WORKERS} workers, or 0 to choose"
            )));
        }
        self.operate(|operation| operation.retire_loose(apply, workers, self))
    }

    pub fn examine(&self, depth: Depth) -> Result<PackHealth> {
        let Shared { folder, objects, .. } = &*self.shared;
        if !folder.is_present() {
            return Err(folder.absent());
        }
        objects.examine(depth, &|visit| self.references(visit), self.progress)
    }

    /// Mends what conflict copies and other machines' objects can, and returns how many references that was.
    pub fn repair(&self) -> Result<u64> {
        let me = self.shared.folder.me();
        let peers: Vec<_> =
            self.store.published().survey.machines.keys().copied().filter(|id| *id != me).collect();
        self.operate(|operation| operation.repair(&peers, self))
    }
}

impl Announcer for Packing<'_> {
    fn revision(&self) -> u64 {
        self.store.published().written.position().root
    }

    fn announce(&self, generation: u64) -> Result<Mark> {
        if generation > 0 {
            let path = announcement_path(self.shared.folder.me());
            let mut batch = Batch::new();
            batch.push(Op::Merge(path.into(), Doc::Value(generation.to_string().into())));
            self.store.commit(batch)?;
        }
        self.store.flush()?;
        Ok(self.store.published().mark_with_root())
    }

    fn awaited(&self, mark: Option<(&Mark, Time)>) -> Vec<String> {
        self.store.published().awaited_for(mark)
    }
}

/// How objects are packed is no promise to apps, for which [`Store::maintain`] does all of this.
#[cfg(feature = "internals")]
impl Store {
    /// Packs and indexes this machine's objects now, which [`Store::maintain`] does when it is due. Unless
    /// `incremental`, it writes every pack anew.
    ///
    /// # Errors
    ///
    /// [`Damaged`](ErrorKind::Damaged) if an object that is needed has no good copy.
    pub fn pack_build(&self, incremental: bool) -> Result<PackBuild> {
        Packing::new(self).build(incremental)
    }

    /// Reads all of this machine's packs, puts each of its files together, and reports what is wrong.
    pub fn pack_doctor(&self) -> Result<PackHealth> {
        Packing::new(self).examine(Depth::Rebuild)
    }

    /// Removes the loose objects that are also packed, or without `apply` only counts them. There may be
    /// up to 16 `workers`; 0 chooses.
    ///
    /// # Errors
    ///
    /// [`Damaged`](ErrorKind::Damaged) unless [`Store::pack_doctor`] would find nothing, and
    /// [`Pending`](ErrorKind::Pending) while another machine has yet to acknowledge the packs.
    pub fn pack_retire_loose(&self, apply: bool, workers: usize) -> Result<Retirement> {
        Packing::new(self).retire_loose(apply, workers)
    }
}
