//! The hooks by which stored files take part in commits, receipts, passes and upkeep.

use std::time::Duration;

use leaflog_format::PathRef;

use super::adopt::adopt_files;
use super::misplaced::refuse_files_in_arrays;
use super::packing::Packing;
use crate::batch::Batch;
use crate::error::Result;
use crate::folder::Role;
use crate::objects::{ArrivalChecker, Staged, announced_generation, is_announcement};
use crate::problem::{Problem, Reason};
use crate::store::{Feature, Published, Store};
use crate::tree::Cell;

pub(crate) struct Files;

impl Feature for Files {
    /// Makes each file that the batch names one of this machine's own.
    fn before_commit(&self, store: &Store, batch: &mut Batch) -> Result<Vec<Staged>> {
        refuse_files_in_arrays(store, batch)?;
        adopt_files(store, batch)
    }

    fn check_bytes(
        &self,
        now: &Published,
        path: PathRef,
        record: &Cell,
        blobs: &mut ArrivalChecker,
    ) -> Result<Option<Problem>> {
        let objects = &now.shared.objects;
        let machine = record.origin.machine;
        if let Some(blob) = record.kind.blob(&record.value) {
            return Ok(blobs.check(objects, machine, &blob).err());
        }
        if !is_announcement(record.kind, path) || objects.is_on_demand(machine) {
            return Ok(None);
        }
        Ok(announced_generation(path, record)
            .and_then(|number| objects.check_generation(machine, number).err()))
    }

    /// Looks again at the files that were found to be bad.
    fn after_catch_up(&self, store: &Store) -> Result<bool> {
        store.shared().objects.review_findings()
    }

    fn before_announcing(&self, store: &Store) -> Result<()> {
        store.shared().objects.look_over()?;
        outgrow_lost_files(store)
    }

    fn maintain(&self, store: &Store) -> Result<Duration> {
        Packing::new(store).maintain()
    }
}

/// Builds the next generation if that may end the report of a loss.
///
/// A rollback of the folder may take a generation that peers wait for, and the next one can be built once the large values
/// in it have been published again. After a rollback of the whole disk, the ledger may name a pack that had been collected.
fn outgrow_lost_files(store: &Store) -> Result<()> {
    let shared = store.shared();
    let may_be_outgrown = |problem: &Problem| match Role::of(&problem.file) {
        Role::Generation => problem.damaged,
        Role::Pack(_) => problem.damaged && problem.reason == Reason::Missing,
        _ => false,
    };
    // A build would have to wait for a seal that is under way, and the next sync will do as well.
    if !shared.findings.of(shared.folder.me()).iter().any(may_be_outgrown) || store.is_sealing() {
        return Ok(());
    }
    match Packing::new(store).build(true) {
        // The status goes on naming what is lost.
        Err(error) if error.is_about_a_file() => Ok(()),
        built => built.map(drop),
    }
}
