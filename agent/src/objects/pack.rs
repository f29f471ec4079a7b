//! Writing packs. A pack gets its name, which is its hash, only once it is whole and durable.
//!
//! In an encrypted store, a hash would confirm a guess at the content, and so would an exact length. There the name tells nothing
//! without a secret key, and zeros come before the tables.

use std::collections::BTreeMap;

use leaflog_format::encryption::padded_len;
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
    secret_name: Option<Hash>,
}

impl PackWriter {
    pub fn create(objects: &Objects, lease: &mut Lease) -> Result<Self> {
        let output = StreamedFile::create(&objects.folder, objects.temporary(lease))?;
        Ok(Self { objects: objects.clone(), output, index: BTreeMap::new(), secret_name: None })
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
        if self.output.has_full_buffer() && self.secret_name.is_none() {
            self.name_by_chance()?;
        }
        self.output.spill()
    }

    /// Names a pack of an encrypted store whose first pages must be written before the rest is known. Twins may draw the same
    /// random bytes, so the time and the content so far count too.
    fn name_by_chance(&mut self) -> Result<()> {
        let Objects { host, folder, .. } = &self.objects;
        if folder.is_encrypted() {
            let mut random = [0; 32];
            host.random.fill(&mut random).at("choose a name for", &folder.path(self.output.name()))?;
            self.name_secretly(&[&random[..], &host.clock.now().0.to_be_bytes()].concat());
        }
        Ok(())
    }

    /// In an encrypted store, names the pack after its buffer and `more`, under this machine's data key. A small pack needs
    /// nothing more. To write it again then mends a damaged copy, as it does in a plain store.
    fn name_secretly(&mut self, more: &[u8]) {
        let folder = &self.objects.folder;
        if let Some(keyring) = folder.keyring() {
            let name = keyring.keys().own_key().1.pack_name(&self.output.buffer, more);
            self.output.set_destination(&names::pack(folder.me(), name));
            self.secret_name = Some(name);
        }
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
        if self.objects.folder.is_encrypted() {
            let len = self.output.len() + (objects.len() + blocks.len() + Footer::BYTES) as u64;
            self.output.buffer.extend(std::iter::repeat_n(0, (padded_len(len) - len) as usize));
        }
        self.output.buffer.extend(objects);
        self.output.buffer.extend(blocks);
        footer.write(&mut self.output.buffer);
        if self.secret_name.is_none() {
            self.name_secretly(&[]);
        }
        let hash = self.output.finish()?;
        let pack = PackInfo { hash: self.secret_name.unwrap_or(hash), bytes: self.output.len() };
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
