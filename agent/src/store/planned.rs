//! Commits a batch that is made from what the tree holds, with no other write in between.

use super::{Published, Store};
use crate::batch::{Batch, Committed};
use crate::error::{Error, ErrorKind, Result};

/// How often the files that a batch names may change under it before it gives up.
const MAX_ATTEMPTS: usize = 8;

impl Store {
    /// Commits the batch that `plan` makes of the very state that it is applied to, and returns what else `plan`
    /// gave with it. `plan` is called more than once, and must not call the store.
    pub(crate) fn commit_planned<T>(
        &self,
        plan: impl Fn(&Published) -> Result<(Batch, T)>,
    ) -> Result<(Committed, T)> {
        for _ in 0..MAX_ATTEMPTS {
            // Copying a file can take minutes, so a draft says which are needed before the engine is locked.
            let (mut draft, _) = self.with_published(&plan)?;
            let _files = self.prepare_batch(&mut draft)?;
            let done = self.with_engine(|engine| {
                let (mut batch, extra) = plan(&engine.published())?;
                if !batch.files_named().is_subset(&draft.files_named()) {
                    return Ok(None);
                }
                batch.unheld_files.clone_from(&draft.unheld_files);
                batch.files_held_by = draft.files_held_by;
                let mut answers = engine.commit_group(&mut vec![batch], |_| ())?;
                let committed = answers.pop().expect("each batch has an answer")?;
                Ok(Some((committed, extra)))
            })?;
            if let Some(done) = done {
                return Ok(done);
            }
        }
        Err(Error::new(ErrorKind::Busy, "the files that this would copy keep changing; try again"))
    }
}
