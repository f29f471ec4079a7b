//! How many bytes of the folder a machine's blobs take, after compression and without the chunks that they share.

use std::collections::HashSet;
use std::sync::Arc;

use leaflog_format::encryption::PageSize;
use leaflog_format::objects::{BlockRecord, Footer, ObjectRecord, PackInfo, names};
use leaflog_format::{BlobRef, Hash, MachineId};

use super::Objects;
use super::resolver::{CopyPlace, Resolver};
use super::table::Table;
use super::walk::BlobWalk;
use crate::problem::Problem;

/// Measures blobs of one machine. It reads their manifests, and none of their chunks.
pub(crate) struct Measurer {
    resolver: Resolver,
    /// The first bytes of the name of each object that has been counted.
    objects: HashSet<[u8; 12]>,
    /// The packs whose footers have been counted.
    packs: HashSet<Hash>,
}

impl Measurer {
    pub fn new(objects: &Objects, machine: MachineId) -> Self {
        let resolver = Resolver::new(objects, machine, objects.fresh_catalog(machine));
        Self { resolver, objects: HashSet::new(), packs: HashSet::new() }
    }

    /// The bytes that a blob adds to those that have been measured before it. What has not arrived takes none.
    pub fn measure(&mut self, blob: &BlobRef) -> u64 {
        let Self { resolver, objects, packs } = self;
        let mut bytes = 0;
        // A manifest that cannot be read ends the walk. The status names its file.
        let _ = BlobWalk::each(blob, resolver, |resolver, digest| {
            if !objects.insert(*digest.0.first_chunk().expect("a digest is longer")) {
                return Ok::<_, Problem>(());
            }
            bytes += match resolver.places(digest).first() {
                Some(CopyPlace::Packed(packed)) => {
                    let footer = if packs.insert(packed.pack.hash) { Footer::BYTES } else { 0 };
                    let tables = footer + ObjectRecord::BYTES + packed.blocks.len() * BlockRecord::BYTES;
                    tables as u64 + packed.blocks.iter().map(|block| block.stored_len).sum::<u64>()
                }
                Some(CopyPlace::Loose) => resolver
                    .files
                    .folder
                    .stat(&names::loose(resolver.machine, digest))
                    .map_or(0, |file| file.len()),
                None => 0,
            };
            Ok(())
        });
        bytes
    }
}

impl Objects {
    /// How much of a machine's packs is padding, signatures and tags. A pack that cannot be read counts for none.
    pub fn bytes_for_encryption(&self, machine: MachineId) -> u64 {
        if !self.folder.is_encrypted() {
            return 0;
        }
        let of_table = |table: &Arc<Table>| {
            let rules = &table.rules;
            let mut content =
                rules.objects_len() + rules.blocks_len() + (rules.packs.len() * Footer::BYTES) as u64;
            let scanned = table.scan::<Problem>(&self.folder, |_, packed| {
                content =
                    packed.blocks.iter().fold(content, |sum, block| sum.saturating_add(block.stored_len));
                Ok(())
            });
            let stored_len =
                |pack: &PackInfo| PageSize::of(&names::pack_name(pack.hash)).stored_len(pack.bytes);
            let stored = rules.packs.iter().map(stored_len).fold(0, u64::saturating_add);
            scanned.map_or(0, |()| stored.saturating_sub(content))
        };
        self.catalog(machine).tables().map(of_table).fold(0, u64::saturating_add)
    }
}
