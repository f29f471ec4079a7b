//! Reading the folder while files in it are being replaced.
//!
//! A seal or a compaction replaces several files, one after another. Whoever reads them meanwhile finds an index that
//! its parent does not name, or a log that has gone. That is no fault of the store, so the reader looks again.

use std::time::Duration;

use leaflog_format::index::FileId;

use super::{Published, Store};
use crate::error::{Error, Result};
use crate::folder::{Fingerprint, TopFile};

/// How often a reader starts again because files were replaced beneath it.
const ATTEMPTS: usize = 40;
/// How long another machine on the same directory is given to finish replacing its files. A reader waits for that only
/// after it has met a problem.
const WRITER_PAUSE: Duration = Duration::from_millis(400);

/// Stands for which version of each machine's root is in use. It changes with each seal and each rewrite of a day.
#[derive(PartialEq)]
pub(crate) struct Roots {
    own: u64,
    read: Vec<Option<FileId>>,
    in_folder: Vec<Option<Fingerprint>>,
}

impl Roots {
    pub fn of(now: &Published) -> Self {
        let folder = &now.shared.folder;
        let machines = &now.survey.machines;
        let in_folder = |&machine| Some(folder.stat(&TopFile::Root.file(machine)).ok()?.fingerprint());
        Self {
            own: now.written.sealed.root,
            read: machines.values().map(|known| Some(known.root.as_ref()?.file)).collect(),
            in_folder: machines.keys().map(in_folder).collect(),
        }
    }
}

impl Store {
    /// Calls `read` until it gives a result that `is_troubled` has nothing against, or gives one while no root changes.
    pub(crate) fn read_steadily<T>(
        &self,
        mut read: impl FnMut() -> Result<T>,
        is_troubled: impl Fn(&Result<T>) -> bool,
    ) -> Result<T> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let now = self.published();
            let roots = Roots::of(&now);
            let shortages = now.shared.folder.shortages();
            let outcome = read();
            if !is_troubled(&outcome) {
                return outcome;
            }
            now.shared.folder.must_have_had_descriptors(shortages)?;
            if attempts.next().is_none() || !self.have_roots_changed(&roots)? {
                return outcome;
            }
        }
    }

    /// [`read_steadily`](Self::read_steadily) for a read whose only trouble is an error about a file.
    pub(crate) fn read_folder<T>(&self, read: impl FnMut() -> Result<T>) -> Result<T> {
        self.read_steadily(read, |outcome| outcome.as_ref().is_err_and(Error::is_about_a_file))
    }

    /// Lets whoever is replacing files finish, and says whether the roots then differ from those of `before`.
    pub(crate) fn have_roots_changed(&self, before: &Roots) -> Result<bool> {
        // This machine replaces its indexes within one step of the engine.
        self.with_engine(|_| Ok(()))?;
        let now = self.published();
        if Roots::of(&now) == *before && now.survey.machines.len() > 1 {
            now.shared.host.clock.pause(WRITER_PAUSE);
        }
        Ok(Roots::of(&self.published()) != *before)
    }
}
