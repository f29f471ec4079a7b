//! Whether another machine's objects have arrived, which a receipt has to wait for.

use leaflog_format::objects::names;
use leaflog_format::{BlobRef, MachineId};

use super::operation::Hashed;
use super::resolver::Resolver;
use super::table::{Table, check_len};
use super::{BlobReader, Objects};
use crate::problem::{Problem, Reason};

impl Objects {
    /// Whether all the bytes of a blob of `machine` are here and right.
    pub fn check(&self, machine: MachineId, blob: &BlobRef) -> Result<(), Problem> {
        let mut reader = BlobReader::new(self, machine, blob);
        // A blob that is still arriving is asked about again and again; do not hash its start each time.
        reader.check_presence(0..blob.size)?;
        while reader.next_chunk()?.is_some() {}
        Ok(())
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
            let name = names::pack(machine, pack.hash);
            check_len(&name, self.folder.stat(&name)?.len, pack.bytes)?;
        }
        let mut hashed = Hashed::load(self, machine, false);
        let checked: Vec<_> = table.rules.packs.iter().map(|pack| hashed.check(pack)).collect();
        // If that cannot be remembered, the packs are only hashed once more.
        let _ = hashed.save();
        checked.into_iter().collect()
    }
}
