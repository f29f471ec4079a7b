//! Where the engine meets what keeps bytes outside the logs: files, and git repositories.

use std::time::Duration;

use leaflog_format::{BlobRef, Kind, NodePath, PathRef};

use super::{Published, Status, Store};
use crate::batch::Batch;
use crate::cached::bad_row;
use crate::cached::keys::{self, Space};
use crate::error::{Error, ErrorKind, Result};
use crate::files::{self, Packing};
use crate::git;
use crate::objects::{Checker, Staged};
use crate::problem::Problem;
use crate::reserved::{self, Large};
use crate::tree::Cell;

/// Whether a record names bytes that must be verified before a receipt covers it.
/// The record shows either way, unless it is a large value, whose whole batch waits for that value.
pub(crate) fn names_bytes(kind: Kind, path: PathRef) -> bool {
    kind == Kind::File || files::is_announcement(kind, path) || git::is_bookmark(path)
}

/// Checks the bytes that such a record of another machine names. The engine's lock is not held.
/// It is asked again at each pass until it has no problem.
pub(crate) fn check_bytes(
    now: &Published,
    path: PathRef,
    record: &Cell,
    blobs: &mut Checker,
) -> Result<Option<Problem>> {
    let (objects, machine) = (&now.shared.objects, record.origin.machine);
    if record.is_oversized() {
        return Ok(None);
    }
    // First, since a bookmark may itself be a large value.
    if let Some(blob) = record.kind.blob(&record.value)
        && let Err(problem) = blobs.check(objects, machine, &blob)
    {
        return Ok(Some(problem));
    }
    if git::is_bookmark(path) {
        return git::check_pack(now, path);
    }
    if files::is_announcement(record.kind, path) {
        let generation = files::announced_generation(path, record);
        return Ok(generation.and_then(|number| objects.check_generation(machine, number).err()));
    }
    Ok(None)
}

/// Makes each file that the batch names one of this machine's own, and holds it until the batch is committed.
pub(super) fn secure_files(store: &Store, batch: &mut Batch) -> Result<Vec<Staged>> {
    files::refuse_files_in_arrays(store, batch)?;
    files::secure(store, batch)
}

/// Upkeep that is due, and how long until more may be. The engine's lock is not held.
pub(super) fn maintain(store: &Store) -> Result<Duration> {
    let (files, git) = (Packing::new(store).maintain(), git::tidy_if_due(store));
    Ok(files?.min(git?))
}

/// Upkeep for [`Store::sync`], which is all that a machine without a service gets.
pub(super) fn before_announcing(store: &Store) -> Result<()> {
    let files = store.shared().objects.look_over().and_then(|_| replace_lost_generation(store));
    let git = git::tidy_all(store);
    files.and(git)
}

/// A rollback of the folder may take a generation that peers wait for. Once the large values in it have been
/// published again, the next one can be built.
fn replace_lost_generation(store: &Store) -> Result<()> {
    let shared = store.shared();
    let is_of_generation = |problem: &Problem| problem.damaged && problem.file.contains("/objects/gen-");
    if !shared.objects.findings(shared.folder.me()).iter().any(is_of_generation) {
        return Ok(());
    }
    match Packing::new(store).build(true) {
        // The status goes on naming what is lost.
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Pending) => Ok(()),
        built => built.map(drop),
    }
}

/// Looks again at the files that were found to be bad, and says whether any has changed.
pub(super) fn review(store: &Store) -> Result<bool> {
    store.shared().objects.review_findings()
}

/// Frees what a compaction that the user asked for has left unneeded, and returns how many bytes that was.
pub(super) fn after_compaction(store: &Store) -> Result<u64> {
    Ok(Packing::new(store).collect()?.bytes_freed)
}

/// Adds warnings and figures. It must not read the folder, which may hang.
pub(super) fn add_to_status(now: &Published, status: &mut Status) -> Result<()> {
    files::add_findings(now, status);
    match git::splits(now) {
        Ok(splits) => status.warnings.extend(splits.into_iter().map(|split| split.warning)),
        Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
        Err(error) => status.warnings.push(format!("the refs of a repository cannot be read: {error}")),
    }
    let misfits = reserved::misfits(&now.view(), &now.survey, &NodePath::reserved(), Large::Skip)?;
    status.warnings.extend(reserved::warnings(&now.survey, &misfits));
    Ok(())
}

impl Published {
    /// Visits the content of each of this machine's records that still needs it, garbage within the history
    /// window included. It refuses unless all of this machine's logs have been read.
    pub(crate) fn own_blobs(&self, visit: &mut dyn FnMut(&BlobRef) -> Result<()>) -> Result<()> {
        if !self.survey.has_all_of(self.shared.folder.me()) {
            let why = "some of this machine's own logs are not verified, so it is not known which objects they need";
            return Err(Error::new(ErrorKind::Pending, format_args!("{why}; see `agent status`")));
        }
        for row in self.cached.scan(&Space::Blob.key(&[&self.shared.folder.me().0])) {
            let (key, value) = row?;
            let blob = Kind::Large.blob(value).ok_or_else(|| bad_row(()))?;
            let (origin, _) = keys::origin(key).ok_or_else(|| bad_row(()))?;
            // A large value that is queued has no objects yet, and that is no damage.
            let may_be_queued =
                self.written.queued.is_some() && Some(origin.day) > self.written.sealed.sealed;
            if !(may_be_queued && self.shared.objects.is_only_private(&blob)) {
                visit(&blob)?;
            }
        }
        Ok(())
    }
}
