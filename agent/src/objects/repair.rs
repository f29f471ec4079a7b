//! Mending this machine's objects from other copies in the folder. It removes nothing.

use std::collections::BTreeSet;

use leaflog_format::objects::names;
use leaflog_format::{Hash, MachineId};

use super::examine::{Depth, Examiner};
use super::operation::Operation;
use super::{Adoption, Announcer, Effort};
use crate::error::{ErrorKind, Result};
use crate::folder::{FolderFile, Role, StreamedFile};

impl Operation<'_> {
    /// Puts good conflict copies in the place of bad files, and then takes the blobs that are still broken
    /// from whichever of `peers` stored the same. Returns how many references that made whole.
    pub fn repair(&self, peers: &[MachineId], engine: &dyn Announcer) -> Result<u64> {
        let objects = self.objects;
        let me = objects.me();
        let examine = || Examiner::new(objects, me, Depth::Rebuild).run(self.references, self.progress);
        let before = examine()?;
        if before.problems.is_empty() {
            return Ok(0);
        }
        self.restore_from_conflict_copies()?;
        let mut adoption = Adoption::new(objects);
        let mut tried = BTreeSet::new();
        (self.references)(&mut |blob| {
            if objects.check(me, blob).is_err() && tried.insert(*blob) {
                // The repair ends by listing each blob that still cannot be read.
                let _ = adoption.copy_from_any(peers, blob)?;
            }
            Ok(())
        })?;
        adoption.finish()?;
        let after = examine()?;
        // A bad file that nothing needs any more is damage until a generation does without it.
        if after.broken_references == 0 && !after.problems.is_empty() {
            self.build_and_announce(Effort::Incremental, engine)?;
        }
        Ok(before.broken_references.saturating_sub(after.broken_references))
    }

    /// Puts each conflict copy that is a right pack or loose object in the place of its original.
    fn restore_from_conflict_copies(&self) -> Result<()> {
        let folder = &self.objects.folder;
        let loose_dirs = self.objects.loose_dirs()?.into_iter().map(|dir| dir.name);
        for dir in [names::packs_dir(self.objects.me())].into_iter().chain(loose_dirs) {
            for (copy, original) in folder.conflict_copies_in(&dir)? {
                // A file that cannot be read is no good copy. The repair ends by listing what is still lost.
                let Ok(copy) = folder.open(&copy) else { continue };
                let hash = match Role::of(&original) {
                    Role::Pack(hash) => Some(hash),
                    Role::LooseObject(digest) if self.objects.read_loose(&original, digest).is_none() => {
                        self.objects.read_loose(&copy.name, digest).map(|bytes| Hash::of(&bytes))
                    }
                    _ => None,
                };
                if let Some(hash) = hash {
                    self.restore(&original, &copy, hash)?;
                }
            }
        }
        Ok(())
    }

    /// Gives `name` the bytes of `copy`, if they have this `hash`.
    fn restore(&self, name: &str, copy: &FolderFile, hash: Hash) -> Result<()> {
        let objects = self.objects;
        let mut lease = objects.shared.leases.lease(None);
        let temporary = objects.temporary(&mut lease);
        let mut output = StreamedFile::create(&objects.folder, temporary.clone())?;
        output.set_destination(name);
        let copied = copy.read_pieces(copy.len(), |piece| {
            output.buffer.extend(piece);
            output.spill()
        });
        let is_whole = match copied {
            Err(error) if error.kind() == ErrorKind::Pending => false,
            copied => copied.map(|()| copy.len() > 0)?,
        };
        let found = output.finish()?;
        if !is_whole || !objects.folder.is_pack_as_named(found, hash) {
            return objects.folder.remove(&temporary);
        }
        objects.folder.rename(&temporary, name)?;
        objects.sync_names([name])
    }
}
