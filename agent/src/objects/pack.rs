//! Writing packs. A pack gets its name, which is its hash, only once it is whole and durable.

use std::collections::BTreeMap;

use leaflog_format::objects::{BlockRecord, Encoded, Footer, ObjectRecord, PackInfo, names};
use leaflog_format::{Hash, Sha256};

use super::Objects;
use super::leases::Lease;
use crate::error::{IoContext, Result};
use crate::folder::Folder;
use crate::host::File;

const BUFFER_BYTES: usize = 1 << 20;

/// A new file, written from its start and hashed on the way. It is removed if it is dropped unfinished.
pub(super) struct Output {
    folder: Folder,
    name: String,
    file: Option<Box<dyn File>>,
    /// What is appended here is written by [`spill`](Self::spill) or [`finish`](Self::finish).
    pub buffer: Vec<u8>,
    written: u64,
    hasher: blake3::Hasher,
}

impl Output {
    pub fn create(folder: &Folder, name: String) -> Result<Self> {
        // Whatever has the name is not written through: it may be a hard link to a file elsewhere.
        folder.remove(&name)?;
        let file = folder.open_write(&name)?;
        let (folder, hasher) = (folder.clone(), blake3::Hasher::new());
        Ok(Self { folder, name, file: Some(file), buffer: Vec::new(), written: 0, hasher })
    }

    fn len(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Writes the buffer if it is large.
    pub fn spill(&mut self) -> Result<()> {
        if self.buffer.len() < BUFFER_BYTES { Ok(()) } else { self.write(|_| Ok(())) }
    }

    fn write(&mut self, then: impl FnOnce(&dyn File) -> std::io::Result<()>) -> Result<()> {
        let file = self.file.as_deref().expect("it is open until it is finished");
        let written = file.write_at(&self.buffer, self.written).and_then(|()| then(file));
        written.at("write", &self.folder.path(&self.name))?;
        self.hasher.update(&self.buffer);
        self.written = self.len();
        self.buffer.clear();
        Ok(())
    }

    /// Syncs the bytes, but not the name, and returns their hash.
    pub fn finish(&mut self) -> Result<Hash> {
        self.write(|file| file.sync())?;
        self.file = None;
        Ok(self.hasher.finalize().into())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.file.take().is_some() {
            // A full disk gets its space back. If this fails too, the next sweep removes the file.
            let _ = self.folder.remove(&self.name);
        }
    }
}

/// A pack that is being written.
pub(super) struct PackWriter {
    objects: Objects,
    output: Output,
    index: BTreeMap<Sha256, Vec<BlockRecord>>,
}

impl PackWriter {
    pub fn create(objects: &Objects, lease: &mut Lease) -> Result<Self> {
        let output = Output::create(&objects.folder, objects.temporary(lease))?;
        Ok(Self { objects: objects.clone(), output, index: BTreeMap::new() })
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
        self.output.spill()
    }

    /// Adds the tables, syncs the pack and gives it its name, which the caller must sync.
    pub fn finish(mut self, lease: &mut Lease) -> Result<PackInfo> {
        let (mut objects, mut blocks, mut block_count) = (Vec::new(), Vec::new(), 0);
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
        self.output.buffer.extend(objects);
        self.output.buffer.extend(blocks);
        footer.write(&mut self.output.buffer);
        let pack = PackInfo { hash: self.output.finish()?, bytes: self.output.len() };
        let name = names::pack(self.objects.me(), pack.hash);
        lease.hold(&name);
        self.objects.claim([&pack.hash.0[..]])?;
        self.objects.folder.rename(&self.output.name, &name)?;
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
    records.iter().for_each(|record| record.write(blocks));
    *block_count += records.len() as u64;
}
