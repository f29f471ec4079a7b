//! Takes what purges cover out of the cache's files.
//!
//! The cache's tree has none of it, since it is garbage. But a replaced row stays in its file until that file is merged, and
//! the log of changes for watchers holds values too. So do the tables, whose file is deleted and later built anew.

use super::Work;
use crate::error::{IoContext, Result};
use crate::shared::Shared;

impl Work<'_> {
    /// Cleans the cache if that is due, and says whether it is clean. A merge that is under way may put that off.
    pub(super) fn clean_cache(&mut self) -> Result<bool> {
        let purges = self.cleaning(self.digest());
        let purges_and_marks = self.cleaning(self.digest_with_marks());
        if self.progress.cache_cleaned.is_some_and(|cleaned| cleaned.makes_needless(purges_and_marks)) {
            return Ok(true);
        }
        // A covered write that arrives after its purge never shows, so watchers are never told of it.
        let may_have_told_watchers =
            !self.progress.changes_forgotten.is_some_and(|done| done.makes_needless(purges));
        let mark = self.store.with_engine_then_merge(|engine| {
            if may_have_told_watchers {
                engine.edit_cache(|edit| edit.forget_changes())?;
            }
            engine.tidy_large_values()?;
            engine.begin_rewriting_cache()
        })?;
        if may_have_told_watchers {
            self.store.features().try_for_each(|feature| feature.drop_copies_of_values(self.store))?;
            // Another program, which has tables, may have used this home before.
            #[cfg(not(feature = "sql"))]
            self.now.shared.cache_dir().remove_tables()?;
        }
        let is_clean = self.store.with_engine(|engine| Ok(engine.is_cache_rewritten_since(mark)))?;
        let Shared { host, cache, .. } = &*self.now.shared;
        host.fs.sync_dirs_beneath(cache).at("sync", cache)?;
        self.note(|progress| {
            if may_have_told_watchers {
                progress.changes_forgotten = Some(purges);
            }
            progress.cache_cleaned = is_clean.then_some(purges_and_marks);
        })?;
        Ok(is_clean)
    }
}
