//! The two tables that say where objects lie. A generation has them as files, for many packs, and each
//! pack ends with its own.

use super::{Encoding, MAX_OBJECT_BYTES, MIN_BLOCK_BYTES, PackInfo};
use crate::bytes::{Malformed, Put, Reader, ensure};
use crate::{Hash, Sha256};

/// An object, and which block records are its.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectRecord {
    /// Its name, by which the table is sorted.
    pub digest: Sha256,
    /// Its length.
    pub raw_len: u64,
    /// The number of its first block record.
    pub first_block: u64,
    /// How many block records it has.
    pub block_count: u32,
}

impl ObjectRecord {
    /// The width of a record.
    pub const BYTES: usize = 52;

    /// Appends the record.
    pub fn write(&self, to: &mut Vec<u8>) {
        to.put(&self.digest.0);
        to.put_u64(self.raw_len);
        to.put_u64(self.first_block);
        to.put_u32(self.block_count);
    }

    /// Reads a record.
    pub fn read(from: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self {
            digest: Sha256(from.array()?),
            raw_len: from.u64()?,
            first_block: from.u64()?,
            block_count: from.u32()?,
        })
    }
}

/// Where one block lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockRecord {
    /// The pack's place in the generation's list; 0 in a pack's own table.
    pub pack: u32,
    /// Where it starts in the pack.
    pub offset: u64,
    /// Its length there.
    pub stored_len: u64,
    /// Where it starts in its object.
    pub raw_offset: u64,
    /// Its length there.
    pub raw_len: u64,
    /// The digest of its decoded bytes.
    pub digest: Sha256,
    /// How it is stored.
    pub encoding: Encoding,
}

impl BlockRecord {
    /// The width of a record.
    pub const BYTES: usize = 69;

    /// Appends the record.
    pub fn write(&self, to: &mut Vec<u8>) {
        to.put_u32(self.pack);
        for field in [self.offset, self.stored_len, self.raw_offset, self.raw_len] {
            to.put_u64(field);
        }
        to.put(&self.digest.0);
        to.push(self.encoding as u8);
    }

    /// Reads a record.
    pub fn read(from: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self {
            pack: from.u32()?,
            offset: from.u64()?,
            stored_len: from.u64()?,
            raw_offset: from.u64()?,
            raw_len: from.u64()?,
            digest: Sha256(from.array()?),
            encoding: Encoding::read(from)?,
        })
    }
}

/// What the records of one pair of tables must keep to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRules {
    /// The number of object records.
    pub objects: u64,
    /// The number of block records.
    pub blocks: u64,
    /// The raw length of every block but an object's last.
    pub block_bytes: u32,
    /// The packs that block records point into.
    pub packs: Vec<PackInfo>,
}

impl TableRules {
    /// Checks the counts, after which the tables' lengths can be computed without overflow.
    pub(super) fn check(&self) -> Result<(), Malformed> {
        let sizes = MIN_BLOCK_BYTES..=MAX_OBJECT_BYTES as u32;
        ensure(sizes.contains(&self.block_bytes), "the block size is out of range")?;
        ensure(self.objects <= self.blocks && self.blocks < 1 << 48, "the counts are out of range")
    }

    /// The length of the table of objects.
    pub fn objects_len(&self) -> u64 {
        self.objects * ObjectRecord::BYTES as u64
    }

    /// The length of the table of blocks.
    pub fn blocks_len(&self) -> u64 {
        self.blocks * BlockRecord::BYTES as u64
    }

    /// Checks that `object` may come after `previous` in the table.
    pub fn check_order(previous: Option<&ObjectRecord>, object: &ObjectRecord) -> Result<(), Malformed> {
        ensure(previous.is_none_or(|before| before.digest != object.digest), "an object is listed twice")?;
        ensure(previous.is_none_or(|before| before.digest < object.digest), "the objects are not sorted")?;
        let next = previous.map_or(0, |before| before.first_block.saturating_add(before.block_count.into()));
        ensure(object.first_block == next, "an object's blocks do not follow those of the one before")
    }

    /// Checks an object record, after which its block records are few and lie within their table.
    pub fn check_object(&self, object: &ObjectRecord) -> Result<(), Malformed> {
        ensure(
            (1..=MAX_OBJECT_BYTES as u64).contains(&object.raw_len),
            "an object's length is out of range",
        )?;
        let count = u64::from(object.block_count);
        ensure(
            count == object.raw_len.div_ceil(self.block_bytes.into()),
            "an object's block count is wrong",
        )?;
        let end = object.first_block.checked_add(count);
        ensure(end.is_some_and(|end| end <= self.blocks), "an object's blocks lie outside the table")
    }

    /// Reads and checks the block records of an object that has passed [`check_object`](Self::check_object).
    pub fn read_blocks(&self, object: &ObjectRecord, bytes: &[u8]) -> Result<Vec<BlockRecord>, Malformed> {
        let mut from = Reader(bytes);
        let mut blocks = Vec::<BlockRecord>::new();
        for raw_offset in (0..object.raw_len).step_by(self.block_bytes as usize) {
            let block = BlockRecord::read(&mut from)?;
            let raw_len = (object.raw_len - raw_offset).min(self.block_bytes.into());
            let tiles = (block.raw_offset, block.raw_len) == (raw_offset, raw_len);
            ensure(tiles, "the blocks do not make up their object")?;
            let plausible = match block.encoding {
                Encoding::Raw => block.stored_len == raw_len,
                Encoding::Zstd => (1..raw_len).contains(&block.stored_len),
            };
            ensure(plausible, "a block's stored length is wrong")?;
            let pack = self.packs.get(block.pack as usize);
            let pack = pack.ok_or(Malformed::Invalid("a block is in a pack that is not listed"))?;
            ensure(blocks.first().is_none_or(|first| first.pack == block.pack), "an object spans packs")?;
            let end = block.offset.checked_add(block.stored_len);
            ensure(end.is_some_and(|end| end <= pack.bytes), "a block lies outside its pack")?;
            blocks.push(block);
        }
        Ok(blocks)
    }
}

/// The last bytes of a pack. Before it come the pack's blocks, its object records and its block records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footer {
    /// The number of object records.
    pub objects: u64,
    /// The number of block records.
    pub blocks: u64,
    /// The block size.
    pub block_bytes: u32,
    /// The hash of the object records.
    pub objects_hash: Hash,
    /// The hash of the block records.
    pub blocks_hash: Hash,
}

impl Footer {
    /// Its length.
    pub const BYTES: usize = 60;
    const MAGIC: [u8; 8] = *b"LLPACKv3";

    /// Appends the footer.
    pub fn write(&self, to: &mut Vec<u8>) {
        to.put_u64(self.objects);
        to.put_u64(self.blocks);
        to.put_u32(self.block_bytes);
        to.put(&self.objects_hash.0);
        to.put(&self.blocks_hash.0);
        to.put(&Self::MAGIC);
    }

    /// Reads a pack's last bytes. A pack that does not end in a footer is taken to be cut short.
    pub fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut from = Reader(bytes.strip_suffix(&Self::MAGIC).ok_or(Malformed::Short)?);
        Ok(Self {
            objects: from.u64()?,
            blocks: from.u64()?,
            block_bytes: from.u32()?,
            objects_hash: Hash(from.array()?),
            blocks_hash: Hash(from.array()?),
        })
    }

    /// The rules for the tables of a pack of `bytes` bytes, and the offset at which those tables start.
    pub fn rules(&self, hash: Hash, bytes: u64) -> Result<(TableRules, u64), Malformed> {
        let Self { objects, blocks, block_bytes, .. } = *self;
        let rules = TableRules { objects, blocks, block_bytes, packs: vec![PackInfo { hash, bytes }] };
        rules.check()?;
        let start = bytes.checked_sub(rules.objects_len() + rules.blocks_len() + Self::BYTES as u64);
        Ok((rules, start.ok_or(Malformed::Invalid("a pack is shorter than its tables"))?))
    }
}
