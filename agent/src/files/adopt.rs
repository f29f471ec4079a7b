//! A batch may name any file that `get` has printed. A machine's records refer only to its own objects, so
//! such a file's bytes are copied first.

use std::collections::BTreeSet;

use leaflog_format::BlobRef;

use crate::batch::{Batch, Op};
use crate::error::{Error, ErrorKind, Result};
use crate::json::Doc;
use crate::objects::{Adoption, Staged};
use crate::store::{Published, Store};
use crate::tree::plan;

fn find_files(doc: &Doc, found: &mut BTreeSet<BlobRef>) {
    match doc {
        Doc::File(file) => {
            found.insert(file.blob);
        }
        Doc::Object(fields) => fields.iter().for_each(|(_, field)| find_files(field, found)),
        Doc::Value(_) | Doc::Link(_) | Doc::Text(_) | Doc::Counter(_) => {}
    }
}

impl Batch {
    /// The content of each file that a batch names, whether it writes that file or leaves it as it is.
    pub(crate) fn files_named(&self) -> BTreeSet<BlobRef> {
        let mut named = BTreeSet::new();
        for op in &self.ops {
            if let Op::Put(_, doc) | Op::Patch(_, doc) | Op::Merge(_, doc) | Op::Add { doc, .. } = op {
                find_files(doc, &mut named);
            }
        }
        named
    }
}

/// Makes the files that `batch` writes this machine's own. They stay for as long as the result is held.
///
/// A document that is saved whole names files that it leaves as they are. Those are not copied, and need
/// not have arrived.
pub(super) fn adopt_files(store: &Store, batch: &mut Batch) -> Result<Vec<Staged>> {
    let shared = store.shared();
    let mut adoption = Adoption::new(&shared.objects);
    batch.unheld_files.clear();
    batch.files_held_by = None;
    let mut unheld = batch.files_named();
    unheld.retain(|blob| !adoption.hold_staged(blob));
    // A retry writes nothing, and its files may have been collected since.
    if !unheld.is_empty() && store.earlier_answer(batch)?.is_none() {
        let written = store.with_published(|now| {
            plan(&now.cached, &now.shared.objects, batch, now.written.author(&now.shared))?.files()
        });
        // If the batch cannot be applied, the commit says why.
        for blob in written.unwrap_or_default() {
            if unheld.remove(&blob) {
                copy(&store.published(), &mut adoption, &blob)?;
            }
        }
    }
    let staged = adoption.finish()?;
    batch.unheld_files = unheld;
    batch.files_held_by = (!staged.is_empty()).then(|| shared.folder.me());
    Ok(staged)
}

fn copy(now: &Published, adoption: &mut Adoption, blob: &BlobRef) -> Result<()> {
    let objects = &now.shared.objects;
    let me = now.shared.folder.me();
    // An id that this machine has just left is not among the machines until the next pass.
    let others = now.survey.machines.keys().chain(&now.survey.former_ids).copied().filter(|id| *id != me);
    let holders: Vec<_> =
        [me].into_iter().chain(others).filter(|machine| objects.lists(*machine, blob)).collect();
    let copied = match adoption.copy_from_any(&holders, blob)? {
        Err(_) if holders.is_empty() && now.survey.complete => Err(Error::refused(
            "this store does not have its bytes; store them with `agent file put`, or move a whole store with `export` and `load`",
        )),
        Err(_) if holders.is_empty() => Err(Error::new(
            ErrorKind::Pending,
            "its bytes have not arrived; `agent wait` returns once they have",
        )),
        copied => copied,
    };
    copied.map_err(|error| error.within(format_args!("cannot copy the file {}", blob.sha256)))
}
