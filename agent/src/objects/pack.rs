//! Writing packs. A pack gets its name, which is its hash, only once it is whole and durable.
//!
//! In an encrypted store, a hash would confirm a guess at the content, and so would an exact length. There the name is random,
//! and zeros come before the tables.

use std::collections::BTreeMap;

use leaflog_format::encryption::{derive, padded_len};
use leaflog_format::objects::{BlockRecord, Encoded, Footer, ObjectRecord, PackInfo, names};
use leaflog_format::{Hash, Sha256};

use super::Objects;
use super::leases::Lease;
use crate::error::{IoContext, Result};
use crate::folder::StreamedFile;

/// A pack that is being written.
pub(super) struct PackWriter {
    objects: Objects,
    output: StreamedFile,
    index: BTreeMap<Sha256, Vec<BlockRecord>>,
    /// What stands in its name in the place of its hash, once that has been chosen.
    random_name: Option<Hash>,
}

impl PackWriter {
    pub fn create(objects: &Objects, lease: &mut Lease) -> Result<Self> {
        let output = StreamedFile::create(&objects.folder, objects.temporary(lease))?;
        Ok(Self { objects: objects.clone(), output, index: BTreeMap::new(), random_name: None })
    }

    pub fn is_full(&self) -> bool {
        let sizes = &self.objects.sizes;
        self.output.len() >= sizes.pack_bytes || self.index.len() >= sizes.pack_objects
    }

    pub fn digests(&self) -> impl Iterator<Item = &Sha256> {
        self.index.keys()
    }

    pub fn add(&mut self, object: &Encoded) -> Result<()> {
        let mut records = Vec::with_capacity(object.blocks.len());
        let mut raw_offset = 0;
        for block in &object.blocks {
            records.push(BlockRecord {
                pack: 0,
                offset: self.output.len(),
                stored_len: block.stored.len() as u64,
                raw_offset,
                raw_len: block.raw_len as u64,
                digest: block.digest,
                encoding: block.encoding,
            });
            raw_offset += block.raw_len as u64;
            self.output.buffer.extend_from_slice(&block.stored);
        }
        self.index.insert(object.digest, records);
        if self.output.has_full_buffer() {
            self.choose_name()?;
        }
        self.output.spill()
    }

    /// In an encrypted store, chooses the name before the first page is written. Twins may draw the same random bytes, so the
    /// time and the content so far count too.
    fn choose_name(&mut self) -> Result<()> {
        let Objects { host, folder, .. } = &self.objects;
        if !folder.is_encrypted() || self.random_name.is_some() {
            return Ok(());
        }
        let mut random = [0; 32];
        host.random.fill(&mut random).at("choose a name for", &folder.path(self.output.name()))?;
        let digests: Vec<u8> = self.index.keys().flat_map(|digest| digest.0).collect();
        let name = Hash(derive("pack name", &[&random, &host.clock.now().0.to_be_bytes(), &digests]));
        self.output.set_destination(&names::pack(folder.me(), name));
        self.random_name = Some(name);
        Ok(())
    }

    /// Adds the tables, syncs the pack and gives it its name, which the caller must sync.
    pub fn finish(mut self, lease: &mut Lease) -> Result<PackInfo> {
        let mut objects = Vec::new();
        let mut blocks = Vec::new();
        let mut block_count = 0;
        for (digest, records) in &self.index {
            write_rows(digest, records, &mut block_count, &mut objects, &mut blocks);
        }
        let footer = Footer {
            objects: self.index.len() as u64,
            blocks: block_count,
            block_bytes: self.objects.sizes.block_bytes,
            objects_hash: Hash::of(&objects),
            blocks_hash: Hash::of(&blocks),
        };
        self.choose_name()?;
        if self.random_name.is_some() {
            let len = self.output.len() + (objects.len() + blocks.len() + Footer::BYTES) as u64;
            self.output.buffer.extend(std::iter::repeat_n(0, (padded_len(len) - len) as usize));
        }
        self.output.buffer.extend(objects);
        self.output.buffer.extend(blocks);
        footer.write(&mut self.output.buffer);
        let hash = self.output.finish()?;
        let pack = PackInfo { hash: self.random_name.unwrap_or(hash), bytes: self.output.len() };
        let name = names::pack(self.objects.me(), pack.hash);
        lease.hold(&name);
        self.objects.claim([&pack.hash.0[..]])?;
        self.objects.folder.rename(self.output.name(), &name)?;
        Ok(pack)
    }
}

/// Appends an object to both tables, and counts its blocks.
pub(super) fn write_rows(
    digest: &Sha256,
    records: &[BlockRecord],
    block_count: &mut u64,
    objects: &mut Vec<u8>,
    blocks: &mut Vec<u8>,
) {
    let raw_len = records.iter().map(|record| record.raw_len).sum();
    ObjectRecord { digest: *digest, raw_len, first_block: *block_count, block_count: records.len() as u32 }
        .write(objects);
    for record in records {
        record.write(blocks);
    }
    *block_count += records.len() as u64;
}
