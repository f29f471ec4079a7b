//! What building, examining and sweeping share: the operation lock, the references, and reports of progress.

use leaflog_format::BlobRef;
use parking_lot::MutexGuard;

use super::Objects;
use crate::error::{Error, Result};
use crate::problem::Problem;

/// Visits the blob of every record that still needs its bytes, as of the moment of the call.
pub(crate) type References<'a> = &'a dyn Fn(&mut dyn FnMut(&BlobRef) -> Result<()>) -> Result<()>;

/// Hears what is being counted and how far the count is, and stops the work by failing.
pub(crate) type OnProgress<'a> = &'a dyn Fn(&str, u64) -> Result<()>;

pub(crate) const UNWATCHED: OnProgress = &|_, _| Ok(());

/// The right to build and to sweep. Readers and writers go on meanwhile, under their leases.
pub(crate) struct Operation<'a> {
    pub(super) objects: &'a Objects,
    pub(super) references: References<'a>,
    pub(super) progress: OnProgress<'a>,
    _lock: MutexGuard<'a, ()>,
}

impl Objects {
    /// Waits for the operation lock.
    pub fn operation<'a>(
        &'a self,
        references: References<'a>,
        progress: OnProgress<'a>,
    ) -> Result<Operation<'a>> {
        let operation =
            Operation { objects: self, references, progress, _lock: self.shared.operation.lock() };
        if self.folder.is_present() { Ok(operation) } else { Err(self.folder.absent()) }
    }

    /// Whether a build or a sweep is under way.
    pub fn is_busy(&self) -> bool {
        self.shared.operation.is_locked()
    }

    /// The error for a problem with one of this machine's own files.
    pub(super) fn own_error(&self, problem: Problem) -> Error {
        self.judge(self.me(), problem).into()
    }
}
