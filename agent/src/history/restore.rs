//! Brings an earlier state back as one new batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use leaflog_format::Hash;
use serde::{Deserialize, Serialize};

use super::past::Past;
use super::renaming::Renamed;
use super::restoration::{Purpose, Restoration, files_are_late};
use crate::batch::{Batch, Committed, Summary, parse_path};
use crate::error::Result;
use crate::store::{Published, Store};
use crate::tree::{View, plan};
use crate::uncached::Archive;

/// How [`Store::restore_with`] and [`Store::undo`] work.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// Says what would change, and writes nothing.
    pub dry_run: bool,
    /// As [`Batch::idempotency_key`].
    pub idempotency_key: Option<String>,
}

/// What a restore or an undo changed, or in a dry run would change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Restored {
    /// Each path at which it wrote a value or an empty object.
    pub wrote: Vec<String>,
    /// Each path that it removed, with all that was beneath it.
    pub removed: Vec<String>,
    /// The deleted entries that came back. A dry run gives no new names: `to` is empty, and `wrote` has the old ones.
    pub renamed: Vec<Renamed>,
    /// Each path that an undo did not change back, because it has been changed again since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_alone: Vec<String>,
    /// The version of the write, unless there was none.
    pub version: Option<String>,
}

impl Store {
    /// Makes `path` what it was at `time` (see [`Store::snapshot_at`]), as one new write. If nothing was
    /// there, that removes it.
    ///
    /// Entries that have been deleted since return under new names, with the entries that died with them, and
    /// links and owners follow. An entry whose owner stays deleted returns without one, and a link to an entry
    /// that stays deleted is left out.
    ///
    /// # Errors
    ///
    /// [`Refused`](crate::ErrorKind::Refused) if `path` lies inside a deleted entry, and
    /// [`Pending`](crate::ErrorKind::Pending) if files that may hold part of that state are not in the folder.
    pub fn restore(&self, path: &str, time: &str) -> Result<Vec<Renamed>> {
        Ok(self.restore_with(path, time, &RestoreOptions::default())?.renamed)
    }

    /// As [`restore`](Self::restore), and says what it wrote and removed.
    pub fn restore_with(&self, path: &str, time: &str, options: &RestoreOptions) -> Result<Restored> {
        let path = parse_path(path)?;
        self.write_from_past(&format!("restore {time:?} {path}"), options, |now, archive, batch| {
            let past = Past::at(now, archive, time)?;
            let then = View::new(&past, &now.shared.objects);
            Restoration::new(then, now.view(), Purpose::Restore).plan(batch, &path, now.survey.has_whole_tree)
        })
    }

    /// Commits the batch that `fill` makes of an empty one. `description` stands for the request under an idempotency key.
    pub(super) fn write_from_past(
        &self,
        description: &str,
        options: &RestoreOptions,
        fill: impl Fn(&Published, &Arc<Archive>, Batch) -> Result<Batch>,
    ) -> Result<Restored> {
        let mut request = Batch { allow_root: true, is_deliberate: true, ..Batch::default() };
        request.idempotency_key = options.idempotency_key.clone().filter(|_| !options.dry_run);
        // A retry would plan other operations, since the first attempt has changed the present.
        request.state_digest(Hash::of(description.as_bytes()));
        if let Some(answer) = self.earlier_answer(&request)? {
            return Ok(Restored::of(answer));
        }
        let batch = self.look_back(|now, archive| {
            let planned = fill(now, archive, request.clone());
            // A read may do without what has not arrived yet. A restore would remove it.
            if archive.lacks_announced() { Err(files_are_late()) } else { planned }
        })?;
        if options.dry_run { self.dry_run_restore(&batch) } else { self.commit(batch).map(Restored::of) }
    }

    fn dry_run_restore(&self, batch: &Batch) -> Result<Restored> {
        self.with_published(|now| {
            let plan = plan(&now.cached, &now.shared.objects, batch, now.written.author(&now.shared))?;
            let Summary { wrote, removed, reborn, left_alone, .. } = plan.summary(batch)?.unwrap_or_default();
            // The new names are chosen again at the real commit, so they would mislead.
            let old_names: BTreeMap<_, _> = plan.added.iter().map(ToString::to_string).zip(&reborn).collect();
            let under_old_name = |path: String| {
                let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
                let innermost = ends.filter_map(|end| Some((old_names.get(&path[..end])?, end))).next_back();
                innermost.map(|(old, end)| format!("{old}{}", &path[end..])).unwrap_or(path)
            };
            let wrote = wrote.into_iter().map(under_old_name).collect();
            let renamed =
                reborn.iter().map(|from| Renamed { from: from.clone(), to: String::new() }).collect();
            Ok(Restored { wrote, removed, renamed, left_alone, version: None })
        })
    }
}

impl Restored {
    fn of(committed: Committed) -> Self {
        let Summary { wrote, removed, reborn, left_alone, .. } = committed.summary.unwrap_or_default();
        let renamed =
            reborn.into_iter().zip(committed.added).map(|(from, to)| Renamed { from, to }).collect();
        Self { wrote, removed, renamed, left_alone, version: committed.version }
    }
}
