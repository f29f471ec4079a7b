//! Whether another machine's objects have arrived, which a receipt has to wait for.

use std::collections::BTreeMap;

use leaflog_format::objects::names;
use leaflog_format::{BlobRef, MachineId};

use super::Objects;
use super::operation::PackHashes;
use super::reader::CopyReader;
use super::resolver::Resolver;
use super::table::Table;
use crate::problem::{Problem, Reason};

/// After so many of a machine's blobs have failed in one pass, its others wait for the next.
const MAX_FAILURES: usize = 64;
/// For how many blobs the place of a failure is remembered.
const MAX_SNAGS: usize = 1024;

/// Where in each blob its last check failed.
pub(super) type Snags = BTreeMap<(MachineId, BlobRef), u64>;

/// Checks many blobs in one pass, and keeps their packs open meanwhile.
#[derive(Default)]
pub(crate) struct Checker {
    last: Option<CopyReader>,
    failures: BTreeMap<MachineId, (usize, Problem)>,
}

impl Checker {
    /// Whether all the bytes of a blob of `machine` are here and right.
    pub fn check(&mut self, objects: &Objects, machine: MachineId, blob: &BlobRef) -> Result<(), Problem> {
        let failed = match self.failures.get(&machine) {
            Some((MAX_FAILURES, last)) => return Err(last.clone()),
            earlier => earlier.map_or(0, |(count, _)| *count),
        };
        let reader = CopyReader::new(objects, machine, blob).after(self.last.take());
        let checked = objects.read_through(self.last.insert(reader), machine, blob);
        checked.inspect_err(|problem| drop(self.failures.insert(machine, (failed + 1, problem.clone()))))
    }
}

impl Objects {
    /// [`Checker::check`] for one blob.
    pub fn check(&self, machine: MachineId, blob: &BlobRef) -> Result<(), Problem> {
        Checker::default().check(self, machine, blob)
    }

    /// A blob that is late or damaged is asked about again and again, so whatever can fail without hashing
    /// its start comes first.
    fn read_through(
        &self,
        reader: &mut CopyReader,
        machine: MachineId,
        blob: &BlobRef,
    ) -> Result<(), Problem> {
        let snag = self.shared.snags.lock().get(&(machine, *blob)).copied();
        if let Some(offset) = snag {
            reader.seek(offset);
            reader.next_chunk()?;
            self.shared.snags.lock().remove(&(machine, *blob));
        }
        reader.rewind_without_repeats();
        if blob.manifest != blob.sha256 {
            reader.check_presence(0..blob.size)?;
        }
        // It falls short after a repeat. The next check then tries an earlier chunk first, which costs only time.
        let mut offset = 0;
        let remember = |offset| {
            let mut snags = self.shared.snags.lock();
            if snags.len() == MAX_SNAGS {
                snags.clear();
            }
            snags.extend((offset > 0).then_some(((machine, *blob), offset)));
        };
        while let Some(chunk) = reader.next_chunk().inspect_err(|_| remember(offset))? {
            offset += chunk.len() as u64;
        }
        Ok(())
    }

    /// Whether every object of a blob of `machine` is in a file that is long enough.
    pub fn has_arrived(&self, machine: MachineId, blob: &BlobRef) -> bool {
        CopyReader::new(self, machine, blob).check_presence(0..blob.size).is_ok()
    }

    /// Whether `machine` seems to have stored this blob, whole or not.
    pub fn lists(&self, machine: MachineId, blob: &BlobRef) -> bool {
        let is_in = |catalog| !Resolver::new(self, machine, catalog).places(&blob.manifest).is_empty();
        blob.size == 0 || is_in(self.catalog(machine)) || is_in(self.fresh_catalog(machine))
    }

    /// Whether this generation of `machine`, or a later one, is here with all its packs.
    pub fn check_generation(&self, machine: MachineId, number: u64) -> Result<(), Problem> {
        let catalog = self.fresh_catalog(machine);
        let Some((_, table)) = catalog.generation.as_ref().filter(|(found, _)| *found >= number) else {
            let number = number.max(catalog.current.generation);
            let dir = names::generation(machine, number);
            // If it has come this very moment, the next look finds it.
            let problem = Table::of_generation(&self.folder, &dir, number).err();
            return Err(problem.unwrap_or_else(|| Problem::new(dir, Reason::Missing)));
        };
        for pack in &table.rules.packs {
            self.folder.check_len(&names::pack(machine, pack.hash), pack.bytes)?;
        }
        let mut hashed = PackHashes::new(self, machine, false);
        let checked: Vec<_> = table.rules.packs.iter().map(|pack| hashed.check(pack)).collect();
        // If this fails, the cache only keeps some rows that it no longer needs.
        let _ = hashed.forget_others();
        checked.into_iter().collect()
    }
}
