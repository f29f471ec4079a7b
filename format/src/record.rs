//! A record and its payload: one self-contained fact about one path.

use crate::bytes::{Malformed, Put, Reader, ensure};
use crate::parts::{HeadValue, PartKey};
use crate::{Address, BlobRef, FIRST_FORMAT, FileRef, Hash, MAX_PATH_BYTES, PathRef, Time, Version, bundle};

/// The length of a record in a log.
pub const RECORD_BYTES: usize = 64;
/// The longest JSON value that a payload holds. Longer ones go to the object store.
pub const MAX_INLINE_BYTES: usize = 64 << 10;
/// The longest payload.
pub const MAX_PAYLOAD_BYTES: usize = PAYLOAD_HEAD_BYTES + MAX_PATH_BYTES + MAX_INLINE_BYTES;

pub(crate) const PAYLOAD_HEAD_BYTES: usize = 19;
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
    /// Shorthand for several records of the kinds `Object` and `Value`. The value holds its [`Members`](crate::Members).
    Bundle,
    /// A file that only its owner could read. The value is as for `File`.
    PrivateFile,
    /// The head of a text. The value is a [`HeadValue`].
    Text,
    /// The head of a counter, with the same.
    Counter,
    /// A part of the text or counter directly above it. Its key is a [`PartKey`], which says what the value is.
    Part,
}

impl Kind {
    /// The kind with this number.
    #[inline]
    pub fn new(number: u8) -> Result<Self, Malformed> {
        use Kind::*;
        let kinds = [
            Clear,
            Entry,
            File,
            Link,
            Object,
            Tombstone,
            Value,
            Large,
            Bundle,
            PrivateFile,
            Text,
            Counter,
            Part,
        ];
        kinds
            .get(usize::from(number).wrapping_sub(1))
            .copied()
            .ok_or(Malformed::Invalid("an unknown kind of record"))
    }

    /// The first format that has this kind.
    #[inline]
    pub fn format(self) -> u32 {
        if self <= Kind::Large { FIRST_FORMAT } else { 2 }
    }

    /// Whether it is a file, private or not.
    #[inline]
    pub fn is_file(self) -> bool {
        matches!(self, Kind::File | Kind::PrivateFile)
    }

    /// The file that a record of this kind with this value is, if it is one.
    pub fn file(self, value: &[u8]) -> Option<FileRef> {
        let mut from = Reader(value);
        let blob = BlobRef::read(&mut from).ok().filter(|_| self.is_file())?;
        let file = FileRef { blob, executable: from.u8().ok()? != 0, private: self == Kind::PrivateFile };
        from.finish().is_ok().then_some(file)
    }

    /// Whether a live record of this kind hides what is beneath it.
    #[inline]
    pub fn is_leaf(self) -> bool {
        matches!(self, Kind::Value | Kind::Large | Kind::Link) || self.is_file() || self.is_head()
    }

    /// Whether it is the head of a text or a counter.
    #[inline]
    pub fn is_head(self) -> bool {
        matches!(self, Kind::Text | Kind::Counter)
    }

    /// The content in the object store that a record of this kind with this value names.
    #[inline]
    pub fn blob(self, value: &[u8]) -> Option<BlobRef> {
        (self.is_file() || self == Kind::Large).then(|| BlobRef::read(&mut Reader(value)).ok())?
    }

    /// Whether a record, as a log holds it, is of a kind that names content in the object store.
    #[inline]
    pub fn names_blob(record: &[u8; RECORD_BYTES]) -> bool {
        [Kind::File as u8, Kind::PrivateFile as u8, Kind::Large as u8].contains(&(record[56] >> 4))
    }

    /// The link's target or the entry's owner that a record of this kind with this value names.
    #[inline]
    pub fn target(self, value: &[u8]) -> Option<PathRef<'_>> {
        (matches!(self, Kind::Link | Kind::Entry) && !value.is_empty()).then(|| PathRef::trusted(value))
    }
}

impl FileRef {
    /// The kind of its record.
    pub fn kind(&self) -> Kind {
        if self.private { Kind::PrivateFile } else { Kind::File }
    }

    /// The value of its record, which [`Kind::file`] reads.
    pub fn encode(&self) -> Vec<u8> {
        let mut value = Vec::new();
        self.blob.write(&mut value);
        value.push(self.executable.into());
        value
    }
}

/// A record without its framing, which is the same wherever it is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// The ID of its register. A bundle has none, and gives the ID under which it is listed.
    pub fn id(&self) -> Hash {
        match self.kind {
            Kind::Clear => self.address.clear_id(),
            Kind::Bundle => self.address.bundle_id(),
            _ => self.address.id(),
        }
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
    /// The hash that its record has.
    pub fn hash(&self) -> Hash {
        let mut bytes = Vec::with_capacity(self.encoded_len());
        self.encode(&mut bytes);
        Hash::of(&bytes)
    }

    /// Its length in a log, before compression.
    #[inline]
    pub fn encoded_len(&self) -> usize {
        PAYLOAD_HEAD_BYTES + self.path.bytes().len() + self.value.len()
    }

    pub(crate) fn encode(&self, to: &mut Vec<u8>) {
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

    /// The path in a payload that has not been checked. It may be no valid path.
    #[inline]
    pub fn unchecked_path(bytes: &'a [u8]) -> Option<PathRef<'a>> {
        Self::split(bytes).ok().map(|payload| payload.path)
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
            Kind::File | Kind::PrivateFile => kind.file(value).is_some(),
            Kind::Bundle => bundle::is_valid(path, value),
            Kind::Large => value.len() == 72,
            Kind::Text | Kind::Counter => HeadValue::decode(kind, value).is_ok(),
            // A part that makes no sense harms only its own text or counter, and not the rest of its log.
            Kind::Part => true,
            Kind::Value => !value.is_empty() && (value.is_ascii() || str::from_utf8(value).is_ok()),
        };
        let path_fits = match kind {
            Kind::Entry | Kind::Tombstone => path.entry_name().is_some(),
            Kind::Clear => path.entry_name().is_none(),
            Kind::Bundle => true,
            Kind::Text | Kind::Counter => may_have_head(path),
            Kind::Part => path.parent().is_some_and(may_have_head) && PartKey::parse(path.key()).is_some(),
            _ => !path.is_root() && path.entry_name().is_none(),
        };
        ensure(kind == record.kind && value_fits && path_fits, "a payload does not fit its kind")
            .map(|()| payload)
    }
}

fn may_have_head(path: PathRef) -> bool {
    !path.is_reserved() && !path.is_root() && path.entry_name().is_none()
}
