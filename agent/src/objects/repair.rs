//! Mending this machine's objects from other copies in the folder. It removes nothing.

use std::collections::BTreeSet;

use leaflog_format::objects::{Encoded, names};
use leaflog_format::{Hash, MachineId, Sha256};

use super::examine::{Depth, Examiner};
use super::operation::Operation;
use super::pack::Output;
use super::{Adoption, Effort, Engine};
use crate::error::Result;

const COPY_BYTES: u64 = 1 << 20;

impl Operation<'_> {
    /// Puts good conflict copies in the place of bad files, and then takes the blobs that are still broken
    /// from whichever of `peers` stored the same. Returns how many references that made whole.
    pub fn repair(&self, peers: &[MachineId], engine: &dyn Engine) -> Result<u64> {
        let (objects, me) = (self.objects, self.objects.me());
        let examine = || Examiner::new(objects, me, Depth::Rebuild).run(self.references, self.progress);
        let before = examine()?;
        if before.problems.is_empty() {
            return Ok(0);
        }
        self.restore_packs()?;
        self.restore_loose()?;
        let (mut adoption, mut tried) = (Adoption::new(objects), BTreeSet::new());
        (self.references)(&mut |blob| {
            if objects.check(me, blob).is_err() && tried.insert(*blob) {
                // The repair ends by listing each blob that still cannot be read.
                adoption.copy_from_any(peers, blob)?.ok();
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

    /// Sync tools keep the start of a file's name in that of its conflict copy.
    fn restore_packs(&self) -> Result<()> {
        let (folder, me) = (&self.objects.folder, self.objects.me());
        let dir = names::packs_dir(me);
        for name in folder.list(&dir)?.into_iter().filter(|name| names::parse_pack(name).is_none()) {
            let hash = name.strip_prefix("pack-").and_then(|rest| rest.get(..32)?.parse::<Hash>().ok());
            let (Some(hash), Ok(copy)) = (hash, folder.open(&format!("{dir}/{name}"))) else { continue };
            let pieces = (0..copy.stat.len).step_by(COPY_BYTES as usize);
            let pieces =
                pieces.map(|offset| copy.read(offset, COPY_BYTES.min(copy.stat.len - offset) as usize));
            self.restore(&names::pack(me, hash), pieces.map_while(Result::ok), |written| written == hash)?;
        }
        Ok(())
    }

    fn restore_loose(&self) -> Result<()> {
        let (folder, me) = (&self.objects.folder, self.objects.me());
        // A file that cannot be read is no good copy. The repair ends by listing what is still lost.
        let good_file = |name: &str, digest| {
            let file = folder.read(name, Encoded::MAX_LOOSE_BYTES).ok()?;
            Encoded::from_loose(digest, &file).and_then(|object| object.decode()).is_ok().then_some(file)
        };
        for (_, dir) in self.objects.loose_dirs()? {
            for name in folder.list(&dir)?.into_iter().filter(|name| name.len() > 64) {
                let Some(digest) = name.get(..64).and_then(|start| start.parse::<Sha256>().ok()) else {
                    continue;
                };
                let target = names::loose(me, &digest);
                if good_file(&target, digest).is_none()
                    && let Some(file) = good_file(&format!("{dir}/{name}"), digest)
                {
                    self.restore(&target, [file].into_iter(), |_| true)?;
                }
            }
        }
        Ok(())
    }

    /// Gives `name` these bytes, if their hash is right.
    fn restore(
        &self,
        name: &str,
        pieces: impl Iterator<Item = Vec<u8>>,
        is_right: impl FnOnce(Hash) -> bool,
    ) -> Result<()> {
        let objects = self.objects;
        let mut lease = objects.shared.leases.lease(None);
        let temporary = objects.temporary(&mut lease);
        let mut output = Output::create(&objects.folder, temporary.clone())?;
        for piece in pieces {
            output.buffer.extend(piece);
            output.spill()?;
        }
        if !is_right(output.finish()?) {
            return objects.folder.remove(&temporary);
        }
        objects.folder.rename(&temporary, name)?;
        objects.sync_names([name])
    }
}
