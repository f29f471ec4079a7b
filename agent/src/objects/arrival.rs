//! Whether another machine's objects have arrived, which a receipt has to wait for.

use std::collections::BTreeMap;

use leaflog_format::objects::names;
use leaflog_format::{BlobRef, MachineId};

use super::Objects;
use super::pack_hashes::{PackHashes, Rehash};
use super::reader::CopyReader;
use super::resolver::Resolver;
use super::table::Table;
use crate::problem::{Problem, Reason};

/// After so many of a machine's blobs have failed in one pass, its others wait for the next.
const MAX_FAILURES: usize = 64;
/// For how many blobs the place of a failure is remembered.
const MAX_FAILED_OFFSETS: usize = 1024;

/// Where in each blob its last check failed.
pub(super) type FailedOffsets = BTreeMap<(MachineId, BlobRef), u64>;

/// Checks many blobs in one pass, and keeps their packs open meanwhile.
#[derive(Default)]
pub(crate) struct ArrivalChecker {
    last_reader: Option<CopyReader>,
    /// How many of each machine's blobs have failed, and the problem of the latest.
    failures: BTreeMap<MachineId, (usize, Problem)>,
}

impl ArrivalChecker {
    /// Whether all the bytes of a blob of `machine` are here and right.
    pub fn check(&mut self, objects: &Objects, machine: MachineId, blob: &BlobRef) -> Result<(), Problem> {
        let failed = match self.failures.get(&machine) {
            Some((MAX_FAILURES, last)) => return Err(last.clone()),
            earlier => earlier.map_or(0, |(count, _)| *count),
        };
        let reader = CopyReader::new(objects, machine, blob).after(self.last_reader.take());
        let checked = objects.read_through(self.last_reader.insert(reader), machine, blob);
        if let Err(problem) = &checked {
            self.failures.insert(machine, (failed + 1, problem.clone()));
        }
        checked
    }
}

impl Objects {
    /// [`ArrivalChecker::check`] for one blob.
    pub fn check(&self, machine: MachineId, blob: &BlobRef) -> Result<(), Problem> {
        ArrivalChecker::default().check(self, machine, blob)
    }

    /// Whether a blob's files are there, and its last check has not met a bad chunk.
    pub fn is_likely_whole(&self, machine: MachineId, blob: &BlobRef) -> bool {
        let has_failed = self.shared.failed_offsets.lock().contains_key(&(machine, *blob));
        !has_failed && self.has_arrived(machine, blob)
    }

    /// Reads a blob to its end. Each pass asks again about a blob that is late or damaged, so the cheap ways to fail
    /// come first: the chunk that failed last time, and then a file that is missing or short.
    fn read_through(
        &self,
        reader: &mut CopyReader,
        machine: MachineId,
        blob: &BlobRef,
    ) -> Result<(), Problem> {
        let key = (machine, *blob);
        let failed_at = self.shared.failed_offsets.lock().get(&key).copied();
        if let Some(offset) = failed_at {
            reader.seek(offset);
            reader.next_chunk()?;
            self.shared.failed_offsets.lock().remove(&key);
        }
        reader.rewind_without_repeats();
        if blob.manifest != blob.sha256 {
            reader.check_presence(0..blob.size)?;
        }
        // Repeated chunks are not counted, so this may fall short. The next check then only tries an earlier chunk first.
        let mut offset = 0;
        loop {
            match reader.next_chunk() {
                Ok(Some(chunk)) => offset += chunk.len() as u64,
                Ok(None) => return Ok(()),
                Err(problem) => {
                    self.remember_failure(key, offset);
                    return Err(problem);
                }
            }
        }
    }

    fn remember_failure(&self, key: (MachineId, BlobRef), offset: u64) {
        let mut offsets = self.shared.failed_offsets.lock();
        if offsets.len() == MAX_FAILED_OFFSETS {
            offsets.clear();
        }
        if offset > 0 {
            offsets.insert(key, offset);
        }
    }

    /// Whether every object of a blob of `machine` is in a file that is long enough.
    pub fn has_arrived(&self, machine: MachineId, blob: &BlobRef) -> bool {
        self.check_presence(machine, blob).is_ok()
    }

    /// The same, and names a file that is not.
    pub fn check_presence(&self, machine: MachineId, blob: &BlobRef) -> Result<(), Problem> {
        CopyReader::new(self, machine, blob).check_presence(0..blob.size)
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
            // If the generation has arrived this very moment, the next look finds it.
            let problem = Table::of_generation(&self.folder, &dir, number).err();
            return Err(problem.unwrap_or_else(|| Problem::new(dir, Reason::Missing)));
        };
        for pack in &table.rules.packs {
            self.folder.check_len(&names::pack(machine, pack.hash), pack.bytes)?;
        }
        let mut hashed = PackHashes::new(self, machine, Rehash::IfChanged);
        let checked: Vec<_> = table.rules.packs.iter().map(|pack| hashed.check(pack)).collect();
        hashed.forget_others();
        checked.into_iter().collect()
    }
}
