//! Reverses one batch, as a new batch.
//!
//! This module finds the paths that the batch wrote. [`reversal`] compares each before the batch, after it and now,
//! [`successors`] names the entries that come back, and [`notes`] tells earlier undos from other writes.

mod compare;
mod notes;
mod operations;
mod parts;
mod reversal;
mod successors;

use std::collections::BTreeSet;

use leaflog_format::{NodePath, PathRef, Version};

pub(super) use self::notes::Undos;
use self::reversal::Reversal;
pub(super) use self::successors::by_lineage;
use super::past::Past;
use super::{RestoreOptions, Restored, moment};
use crate::batch::parse_path;
use crate::error::{Error, ErrorKind, Result};
use crate::json::quote;
use crate::store::Store;
use crate::tree::View;
use crate::uncached::Archive;

/// How often other writers may change a path between the planning of an undo and its commit.
const MAX_ATTEMPTS: usize = 4;

impl Store {
    /// Reverses the batch with this [version](crate::Committed::version), which any machine may have written. A path that has
    /// been changed again since is [left alone](Restored::left_alone).
    ///
    /// Deleted entries return under new names, with their links and the entries that they owned. Those names are the same on
    /// every machine, so undoing a batch twice, or on two machines that are apart, gives one result.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = leaflog::Store::open(dir.path().join("synced"), dir.path().join("private"))?;
    /// let note = store.add("/notes", &serde_json::json!({"title": "Milk"}))?;
    /// let deletion = store.remove(&note)?.version.unwrap();
    ///
    /// let undone = store.undo(&deletion, &Default::default())?;
    /// let title = store.get::<String>(&format!("{}/title", undone.renamed[0].to))?;
    /// assert_eq!(title.as_deref(), Some("Milk"));
    /// assert_eq!(store.undo(&deletion, &Default::default())?.version, None);
    /// # Ok::<(), leaflog::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Refused`](ErrorKind::Refused) if it would have to delete a later change, which the error names, or if history does
    /// not reach back to the batch. [`NotFound`](ErrorKind::NotFound) if no write has that version, and
    /// [`Pending`](ErrorKind::Pending) while records are on their way.
    pub fn undo(&self, version: &str, options: &RestoreOptions) -> Result<Restored> {
        let version = moment::version_in(version).ok_or_else(|| {
            let advice = "take one from `agent history` or `agent ls --deleted`";
            Error::invalid(format_args!("{} is not a version; {advice}", quote(version)))
        })?;
        for _ in 0..MAX_ATTEMPTS {
            let undone = self.write_from_past(&format!("undo {version}"), options, |now, archive, batch| {
                let [before, after] = Past::around(now, archive, version).map_err(beyond_history)?;
                let [before, after] = [&before, &after].map(|past| View::new(past, &now.shared.objects));
                let undos = Undos::of(archive, &now.view())?;
                let written = written_by(archive, &after, &undos, version)?;
                Reversal::new(version, &undos, before, after, now.view()).plan(
                    batch,
                    &written,
                    now.shared.folder.me(),
                )
            });
            match undone {
                Err(error) if error.kind() == ErrorKind::Condition => {}
                undone => return undone,
            }
        }
        Err(Error::new(
            ErrorKind::Busy,
            "what this would undo keeps changing, so nothing was written; try again",
        ))
    }
}

fn beyond_history(error: Error) -> Error {
    if error.kind() != ErrorKind::Refused {
        return error;
    }
    Error::refused("that write cannot be undone, since compaction has dropped the history from before it")
}

/// The paths that the batch with this version wrote or removed, apart from those that lie beneath another.
fn written_by(archive: &Archive, after: &View, undos: &Undos, version: Version) -> Result<Vec<NodePath>> {
    let mut paths: BTreeSet<_> =
        undos.empty_entries(version).iter().map(|entry| parse_path(entry)).collect::<Result<_>>()?;
    let mut times = BTreeSet::new();
    archive.with_version(version, &mut |found| {
        let path = found.path.as_ref();
        if !path.is_reserved() && !found.cell.is_backdated() {
            times.insert(found.cell.wall);
            paths.insert(found.cell.subject(path).to_path());
        }
    })?;
    if paths.is_empty() {
        let message =
            format!("no write that is kept here has the version {version}; `agent history /` lists them");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    // Versions that are raised above the same write of a faster clock are equal.
    if times.len() > 1 {
        return Err(Error::refused(format_args!(
            "{} separate writes share the version {version}, so nothing was changed; use `agent restore`",
            times.len()
        )));
    }
    // If the batch was an undo, the containers that it wrote have lower versions.
    let above = paths.iter().flat_map(|path| path.as_ref().descent());
    let entries: BTreeSet<_> =
        above.filter(|path| path.entry_name().is_some()).map(PathRef::to_path).collect();
    for entry in entries {
        let container = after.source.node(entry.as_ref())?.and_then(|node| node.content);
        if container.is_some_and(|container| container.batch_version() == version) {
            paths.insert(entry);
        }
    }
    let lies_beneath_another = |path: &NodePath| {
        let mut above = path.as_ref().parent().into_iter().flat_map(PathRef::descent);
        above.any(|above| paths.contains(&above.to_path()))
    };
    Ok(paths.iter().filter(|path| !lies_beneath_another(path)).cloned().collect())
}
