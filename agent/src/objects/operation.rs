//! What building, examining and sweeping share: the operation lock, the references, and remembered hashes.

use std::collections::BTreeMap;

use leaflog_format::objects::{Meta, PackInfo, names};
use leaflog_format::{BlobRef, Hash, MachineId, Sha256};
use parking_lot::MutexGuard;

use super::Objects;
use super::table::check_len;
use crate::error::{Error, Result};
use crate::host::Stat;
use crate::problem::{Problem, Reason};

const HASH_READ_BYTES: u64 = 1 << 20;

/// Visits the blob of every record that still needs its bytes, as of the moment of the call.
pub(crate) type References<'a> = &'a dyn Fn(&mut dyn FnMut(&BlobRef) -> Result<()>) -> Result<()>;

/// Hears what is being counted and how far the count is, and stops the work by failing.
pub(crate) type Progress<'a> = &'a dyn Fn(&str, u64) -> Result<()>;

pub(crate) const UNWATCHED: Progress = &|_, _| Ok(());

/// The right to build and to sweep. Readers and writers go on meanwhile, under their leases.
pub(crate) struct Operation<'a> {
    pub(super) objects: &'a Objects,
    pub(super) references: References<'a>,
    pub(super) progress: Progress<'a>,
    _lock: MutexGuard<'a, ()>,
}

impl Objects {
    /// Waits for the operation lock.
    pub fn operation<'a>(
        &'a self,
        references: References<'a>,
        progress: Progress<'a>,
    ) -> Result<Operation<'a>> {
        let operation =
            Operation { objects: self, references, progress, _lock: self.shared.operation.lock() };
        if self.folder.is_present() { Ok(operation) } else { Err(self.folder.absent()) }
    }

    /// Whether a build or a sweep is under way.
    pub fn is_busy(&self) -> bool {
        self.shared.operation.is_locked()
    }

    /// The error for a problem with one of this machine's own files.
    pub(super) fn own_error(&self, problem: Problem) -> Error {
        self.judge(self.me(), problem).into()
    }

    /// The directories of this machine's loose objects, as their first byte and their path.
    pub(super) fn loose_dirs(&self) -> Result<Vec<(u8, String)>, Problem> {
        let root = names::loose_dir(self.me());
        let dirs = self.folder.list(&root)?.into_iter().filter_map(|name| {
            let first = u8::from_str_radix(&name, 16).ok().filter(|first| format!("{first:02x}") == name)?;
            Some((first, format!("{root}/{name}")))
        });
        Ok(dirs.collect())
    }

    /// The objects in one such directory.
    pub(super) fn loose_in(&self, (first, dir): &(u8, String)) -> Result<Vec<Sha256>, Problem> {
        let digests = self.folder.list(dir)?.into_iter().filter_map(|name| name.parse::<Sha256>().ok());
        Ok(digests.filter(|digest| digest.0[0] == *first).collect())
    }

    pub(super) fn count_loose(&self) -> Result<u64, Problem> {
        self.loose_dirs()?.iter().map(|dir| Ok(self.loose_in(dir)?.len() as u64)).sum()
    }
}

/// The packs of one machine that have matched their names, and how they looked then.
pub(super) struct Hashed<'a> {
    objects: &'a Objects,
    machine: MachineId,
    before: BTreeMap<Hash, Stat>,
    now: BTreeMap<Hash, Stat>,
    rehash: bool,
}

impl<'a> Hashed<'a> {
    /// With `rehash`, what is remembered is not believed.
    pub fn load(objects: &'a Objects, machine: MachineId, rehash: bool) -> Self {
        let mut hashed = Self { objects, machine, before: BTreeMap::new(), now: BTreeMap::new(), rehash };
        // If this cannot be read, the packs are only hashed once more.
        let bytes = objects.host.fs.read(&hashed.path(), Meta::MAX_BYTES).unwrap_or_default();
        hashed.before = serde_json::from_slice(&bytes).unwrap_or_default();
        hashed
    }

    fn path(&self) -> std::path::PathBuf {
        self.objects.shared.state.join(format!("hashed-{}.json", self.machine))
    }

    /// Whether every byte of the pack is as it was written.
    pub fn check(&mut self, pack: &PackInfo) -> Result<(), Problem> {
        let file = self.objects.folder.open(&names::pack(self.machine, pack.hash))?;
        check_len(&file.name, file.stat.len, pack.bytes)?;
        let known = self.now.get(&pack.hash).or(self.before.get(&pack.hash).filter(|_| !self.rehash));
        if known != Some(&file.stat) {
            let mut hasher = blake3::Hasher::new();
            for offset in (0..pack.bytes).step_by(HASH_READ_BYTES as usize) {
                hasher.update(&file.read(offset, HASH_READ_BYTES.min(pack.bytes - offset) as usize)?);
            }
            if Hash::from(hasher.finalize()) != pack.hash {
                return Err(file.problem(Reason::Mismatched));
            }
        }
        self.now.insert(pack.hash, file.stat);
        Ok(())
    }

    /// Remembers the packs that have passed since [`load`](Self::load), and no others.
    pub fn save(self) -> Result<()> {
        if self.now == self.before {
            return Ok(());
        }
        let _one_at_a_time = self.objects.shared.ledger.lock();
        self.objects.save_state(&self.path(), &self.now)
    }
}
