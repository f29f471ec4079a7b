//! A record and its payload: one self-contained fact about one path.

use crate::bytes::{Malformed, Put, Reader, ensure};
use crate::{Address, Addresses, BlobRef, FileRef, Hash, MAX_PATH_BYTES, PathRef, Time, Version};

/// The length of a record in a log.
pub const RECORD_BYTES: usize = 64;
/// The longest JSON value that a payload holds. Longer ones go to the object store.
pub const MAX_INLINE_BYTES: usize = 64 << 10;
/// The longest payload.
pub const MAX_PAYLOAD_BYTES: usize = PAYLOAD_HEAD_BYTES + MAX_PATH_BYTES + MAX_INLINE_BYTES;

const PAYLOAD_HEAD_BYTES: usize = 19;
const ENDS_BATCH: u32 = 1 << 24;

/// What a record says of its path. Between equal versions the higher kind wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Everything at or beneath the path with a lower version is deleted.
    Clear = 1,
    /// An entry's container. The value is its owner's path, or empty.
    Entry,
    /// A file. The value is a [`BlobRef`], then 1 if it is executable and else 0.
    File,
    /// A link. The value is its target's path.
    Link,
    /// The path is an object, even if nothing is in it.
    Object,
    /// The entry is deleted for ever.
    Tombstone,
    /// The value is JSON text.
    Value,
    /// The value is a [`BlobRef`] to JSON text.
    Large,
}

impl Kind {
    /// The kind with this number.
    #[inline]
    pub fn new(number: u8) -> Result<Self, Malformed> {
        use Kind::*;
        let kinds = [Clear, Entry, File, Link, Object, Tombstone, Value, Large];
        kinds
            .get(usize::from(number).wrapping_sub(1))
            .copied()
            .ok_or(Malformed::Invalid("an unknown kind of record"))
    }

    /// Whether a live record of this kind hides what is beneath it.
    #[inline]
    pub fn is_leaf(self) -> bool {
        matches!(self, Kind::Value | Kind::Large | Kind::Link | Kind::File)
    }

    /// The content in the object store that a record of this kind with this value names.
    #[inline]
    pub fn blob(self, value: &[u8]) -> Option<BlobRef> {
        matches!(self, Kind::File | Kind::Large).then(|| BlobRef::read(&mut Reader(value)).ok())?
    }

    /// Whether a record, as a log holds it, is of a kind that names content in the object store.
    #[inline]
    pub fn names_blob(record: &[u8; RECORD_BYTES]) -> bool {
        [Kind::File as u8, Kind::Large as u8].contains(&(record[56] >> 4))
    }

    /// The link's target or the entry's owner that a record of this kind with this value names.
    #[inline]
    pub fn target(self, value: &[u8]) -> Option<PathRef<'_>> {
        (matches!(self, Kind::Link | Kind::Entry) && !value.is_empty()).then(|| PathRef::trusted(value))
    }
}

impl FileRef {
    /// The value of a [`Kind::File`] record.
    pub fn encode(&self) -> Vec<u8> {
        let mut value = Vec::new();
        self.blob.write(&mut value);
        value.push(self.executable.into());
        value
    }

    /// Reads what [`FileRef::encode`] wrote.
    pub fn decode(value: &[u8]) -> Result<Self, Malformed> {
        let mut from = Reader(value);
        let file = Self { blob: BlobRef::read(&mut from)?, executable: from.u8()? != 0 };
        from.finish().map(|()| file)
    }
}

/// A record without its framing, which is the same wherever it is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its node.
    pub address: Address,
    /// Its batch's version.
    pub version: Version,
    /// The hash of its payload.
    pub hash: Hash,
    /// What it says.
    pub kind: Kind,
    /// The length of its payload.
    pub payload_bytes: u32,
}

impl Record {
    /// The ID of its register.
    pub fn id(&self) -> Hash {
        if self.kind == Kind::Clear { self.address.clear_id() } else { self.address.id() }
    }

    /// The first 60 bytes of a record: all but the CRC.
    pub fn encode(&self, ends_batch: bool) -> [u8; 60] {
        let packed = (self.kind as u32) << 28 | if ends_batch { ENDS_BATCH } else { 0 } | self.payload_bytes;
        let mut bytes = [0; 60];
        bytes[..16].copy_from_slice(&self.address.parent.0);
        bytes[16..32].copy_from_slice(&self.address.name.0);
        bytes[32..40].copy_from_slice(&self.version.0.to_be_bytes());
        bytes[40..56].copy_from_slice(&self.hash.0);
        bytes[56..].copy_from_slice(&packed.to_be_bytes());
        bytes
    }

    /// Reads the first 60 bytes of a record, and whether it ends its batch.
    pub fn decode(bytes: &[u8]) -> Result<(Self, bool), Malformed> {
        let mut from = Reader(bytes);
        let address = Address { parent: Hash(from.array()?), name: Hash(from.array()?) };
        let (version, hash, packed) = (Version(from.u64()?), Hash(from.array()?), from.u32()?);
        let (kind, payload_bytes) = (Kind::new((packed >> 28) as u8)?, packed & (ENDS_BATCH - 1));
        ensure(packed & 0x0E00_0000 == 0, "a record has an unknown flag")?;
        ensure(version < Version::LIMIT, "a version is out of range")?;
        ensure(payload_bytes as usize <= MAX_PAYLOAD_BYTES, "a payload is too long")?;
        Ok((Self { address, version, hash, kind, payload_bytes }, packed & ENDS_BATCH != 0))
    }
}

/// What a writer says of one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Payload<'a> {
    /// As in the record, so that the hash covers it.
    pub kind: Kind,
    /// The writer's clock.
    pub wall: Time,
    /// The highest version that the writer knew this to replace or delete; zero for none.
    pub replaced: Version,
    /// The full path.
    pub path: PathRef<'a>,
    /// See [`Kind`].
    pub value: &'a [u8],
}

impl<'a> Payload<'a> {
    fn encode(&self, to: &mut Vec<u8>) {
        assert!(self.path.is_within_limits() && self.value.len() <= MAX_INLINE_BYTES, "writers check limits");
        to.push(self.kind as u8);
        to.put_u64(self.wall.0);
        to.put_u64(self.replaced.0);
        to.put(&(self.path.bytes().len() as u16).to_be_bytes());
        to.put(self.path.bytes());
        to.put(self.value);
    }

    #[inline]
    pub(crate) fn split(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut from = Reader(bytes);
        let (kind, wall, replaced) = (Kind::new(from.u8()?)?, Time(from.u64()?), Version(from.u64()?));
        let path_bytes = from.u16()?;
        ensure(path_bytes > 0, "a path has no root")?;
        Ok(Self {
            kind,
            wall,
            replaced,
            path: PathRef::trusted(from.take(path_bytes.into())?),
            value: from.0,
        })
    }

    /// Reads the payload of `record`, and checks it against the record's hash and the rules of its kind.
    pub fn decode(record: &Record, bytes: &'a [u8]) -> Result<Self, Malformed> {
        ensure(Hash::of(bytes) == record.hash, "a payload does not match its hash")?;
        let payload = Self::split(bytes).map_err(|_| Malformed::Invalid("a payload is not well formed"))?;
        let Self { kind, path, value, .. } = payload;
        PathRef::decode(path.bytes())?;
        let names_entry = || PathRef::decode(value).is_ok_and(|target| target.entry_name().is_some());
        let value_fits = match kind {
            Kind::Clear | Kind::Object | Kind::Tombstone => value.is_empty(),
            Kind::Entry => value.is_empty() || names_entry(),
            Kind::Link => names_entry(),
            Kind::File => FileRef::decode(value).is_ok(),
            Kind::Large => value.len() == 72,
            Kind::Value => !value.is_empty() && (value.is_ascii() || str::from_utf8(value).is_ok()),
        };
        let path_fits = match kind {
            Kind::Entry | Kind::Tombstone => path.entry_name().is_some(),
            Kind::Clear => path.entry_name().is_none(),
            _ => !path.is_root() && path.entry_name().is_none(),
        };
        ensure(kind == record.kind && value_fits && path_fits, "a payload does not fit its kind")
            .map(|()| payload)
    }
}

/// A record with its payload.
#[derive(Clone, Copy, Debug)]
pub struct Fact<'a> {
    /// The fixed part.
    pub record: &'a Record,
    /// The rest.
    pub payload: Payload<'a>,
    raw: &'a [u8],
}

/// Records with their payloads, each well formed and matching its hash.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub(crate) records: Vec<Record>,
    /// One after another, in the records' order.
    pub(crate) payloads: Vec<u8>,
}

impl Facts {
    /// Makes room for so many more records, and bytes of their paths and values.
    pub fn reserve(&mut self, records: usize, bytes: usize) {
        self.records.reserve(records);
        self.payloads.reserve(records * PAYLOAD_HEAD_BYTES + bytes);
    }

    /// Adds a new fact. Its path and value must be within the limits.
    pub fn write(&mut self, addresses: &mut Addresses, version: Version, payload: Payload) {
        let start = self.payloads.len();
        payload.encode(&mut self.payloads);
        let raw = &self.payloads[start..];
        let (address, hash) = (addresses.of(payload.path), Hash::of(raw));
        self.records.push(Record {
            address,
            version,
            hash,
            kind: payload.kind,
            payload_bytes: raw.len() as u32,
        });
    }

    /// Adds a fact unchanged.
    pub fn copy(&mut self, fact: &Fact) {
        self.records.push(*fact.record);
        self.payloads.put(fact.raw);
    }

    /// Adds a record that was read, once its payload has passed [`Payload::decode`].
    pub fn read(&mut self, record: Record, raw: &[u8]) -> Result<(), Malformed> {
        ensure(raw.len() == record.payload_bytes as usize, "a payload has the wrong length")?;
        let payload = Payload::decode(&record, raw)?;
        self.copy(&Fact { record: &record, payload, raw });
        Ok(())
    }

    /// Adds all of `other` with this version, which no hash covers.
    pub fn extend_at(&mut self, version: Version, other: &Facts) {
        self.records.extend(other.records.iter().map(|record| Record { version, ..*record }));
        self.payloads.put(&other.payloads);
    }

    /// Moves all of `other` to the end.
    pub fn append(&mut self, mut other: Facts) {
        if self.is_empty() {
            *self = other;
        } else {
            self.records.append(&mut other.records);
            self.payloads.append(&mut other.payloads);
        }
    }

    /// Each fact, in order.
    pub fn iter(&self) -> impl Iterator<Item = Fact<'_>> {
        let mut rest = &self.payloads[..];
        self.records.iter().map(move |record| {
            let raw;
            (raw, rest) = rest.split_at(record.payload_bytes as usize);
            Fact { record, payload: Payload::split(raw).expect("checked when it was added"), raw }
        })
    }

    /// Whether any is of this kind.
    pub fn has_kind(&self, kind: Kind) -> bool {
        self.records.iter().any(|record| record.kind == kind)
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The length of all payloads, uncompressed.
    pub fn payload_bytes(&self) -> usize {
        self.payloads.len()
    }
}
