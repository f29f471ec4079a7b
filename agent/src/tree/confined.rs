//! Keeps the removals of a [confined](crate::batch::Batch::confined_to) batch within their part of the tree.

use std::collections::BTreeSet;

use leaflog_format::PathRef;

use super::Plan;
use crate::error::{Error, Result};

impl Plan<'_> {
    /// Deleting an entry also deletes the entries that it owns, and those that they own, wherever they are. This fails if removing
    /// `path` would so delete an entry outside the part that the batch is confined to.
    pub(super) fn must_delete_nothing_outside(&self, path: PathRef) -> Result<()> {
        let Some(part) = self.confined_to else { return Ok(()) };
        let view = self.view();
        let mut seen = BTreeSet::new();
        let mut doomed = vec![path.to_path()];
        while let Some(mut top) = doomed.pop() {
            view.walk(&mut top, &Default::default(), &mut |at, _| {
                if at.entry_name().is_none() || !seen.insert(at.to_path()) {
                    return Ok(());
                }
                // The other paths that refer to an entry are links.
                for owned in view.refs(at)?.into_iter().filter(|other| other.as_ref().entry_name().is_some()) {
                    if !part.as_ref().contains(owned.as_ref()) {
                        return Err(Error::forbidden(format_args!(
                            "removing {path} would also delete an entry outside {part}, which this token may not change"
                        )));
                    }
                    doomed.push(owned);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
