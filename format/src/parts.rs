//! The records of texts and counters.
//!
//! Each is one *head*, at its path, and some *parts* directly beneath it. The head's version is the *id* of the text or
//! counter, and each part's key names that id. So a part belongs to one head for ever, whatever its own version.

use std::collections::BTreeMap;

use data_encoding::BASE64URL_NOPAD;

use crate::bytes::{Malformed, Put, Reader, ensure};
use crate::{Hash, Kind, MachineId, Time, Version};

/// An update that is longer than this is cut into pieces, each of which is a record.
const PIECE_BYTES: usize = 60_000;

/// What a part is to its head. The number is the second byte of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Role {
    /// A Yjs update that a user has made.
    Edit = b'e',
    /// A Yjs update that says nothing new: it holds earlier updates, or the string that the text was made from.
    Squash = b's',
    /// The sum of one writer's increments.
    Total = b't',
    /// The value that a counter was last set to.
    Setting = b'v',
}

impl Role {
    /// The kind of the head that such a part belongs to.
    pub fn head(self) -> Kind {
        match self {
            Role::Edit | Role::Squash => Kind::Text,
            Role::Total | Role::Setting => Kind::Counter,
        }
    }
}

/// Tells the parts of one role apart: the start of an update's hash, or whose total it is. A setting has zeros.
pub type PartName = [u8; 8];

/// The key of a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartKey {
    /// The version of its head.
    pub id: Version,
    /// What it is.
    pub role: Role,
    /// Which one it is.
    pub name: PartName,
    /// Which piece of an update it is, from 0.
    pub piece: u16,
}

impl PartKey {
    /// Every part's key starts with this.
    pub const PREFIX: u8 = 0;

    /// Reads a key, if it is one that [`text`](Self::text) makes.
    #[inline]
    pub fn parse(key: &str) -> Option<Self> {
        let [Self::PREFIX, role, encoded @ ..]: [u8; 26] = key.as_bytes().try_into().ok()? else {
            return None;
        };
        let roles = [Role::Edit, Role::Squash, Role::Total, Role::Setting];
        let role = roles.into_iter().find(|known| *known as u8 == role)?;
        let mut bytes = [0; 18];
        BASE64URL_NOPAD.decode_mut(&encoded, &mut bytes).ok()?;
        let mut from = Reader(&bytes);
        Some(Self { id: Version(from.u64().ok()?), role, name: from.array().ok()?, piece: from.u16().ok()? })
    }

    /// The key.
    pub fn text(&self) -> String {
        let bytes = [&self.id.0.to_be_bytes()[..], &self.name, &self.piece.to_be_bytes()].concat();
        format!(
            "{}{}{}",
            char::from(Self::PREFIX),
            char::from(self.role as u8),
            BASE64URL_NOPAD.encode(&bytes)
        )
    }
}

/// The value of a head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeadValue {
    /// The version of the batch that wrote it. The head's own version is usually lower.
    pub written: Version,
    /// The number that a counter was made from, or zero. A text has none.
    pub start: i128,
}

impl HeadValue {
    /// Reads the value of a head of this kind.
    pub fn decode(kind: Kind, bytes: &[u8]) -> Result<Self, Malformed> {
        let mut from = Reader(bytes);
        let written = Version(from.u64()?);
        let start = if kind == Kind::Counter { i128::from_be_bytes(from.array()?) } else { 0 };
        from.finish().map(|()| Self { written, start })
    }

    /// The value of a head of this kind.
    pub fn encode(&self, kind: Kind) -> Vec<u8> {
        let mut bytes = self.written.0.to_be_bytes().to_vec();
        if kind == Kind::Counter {
            bytes.put(&self.start.to_be_bytes());
        }
        bytes
    }
}

/// The value of an edit or a squash: one piece of its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Piece<'a> {
    /// How many pieces there are.
    pub count: u16,
    /// For an edit, how many edits its batch had before it.
    pub ordinal: u16,
    /// For a squash, the version of the oldest write that it holds anything of.
    pub oldest: Version,
    /// Its share of the bytes.
    pub bytes: &'a [u8],
}

impl<'a> Piece<'a> {
    /// Reads the value of a part with this role.
    pub fn decode(role: Role, value: &'a [u8]) -> Result<Self, Malformed> {
        let mut from = Reader(value);
        let count = from.u16()?;
        let (ordinal, oldest) =
            if role == Role::Squash { (0, Version(from.u64()?)) } else { (from.u16()?, Version(0)) };
        ensure(count > 0, "an update has no pieces").map(|()| Self { count, ordinal, oldest, bytes: from.0 })
    }

    /// Cuts `self.bytes` into the keys and values of its records. It is `None` if that takes too many.
    pub fn cut(self, id: Version, role: Role) -> Option<Vec<(PartKey, Vec<u8>)>> {
        let name = name_of(self.bytes);
        let count = u16::try_from(self.bytes.len().div_ceil(PIECE_BYTES)).ok()?;
        let records = (0..).zip(self.bytes.chunks(PIECE_BYTES)).map(|(piece, bytes)| {
            let mut value = count.to_be_bytes().to_vec();
            match role {
                Role::Squash => value.put_u64(self.oldest.0),
                _ => value.put(&self.ordinal.to_be_bytes()),
            }
            value.put(bytes);
            (PartKey { id, role, name, piece }, value)
        });
        Some(records.collect())
    }
}

/// The name of the part with these bytes.
pub fn name_of(bytes: &[u8]) -> PartName {
    let hash = Hash::of(bytes);
    std::array::from_fn(|at| hash.0[at])
}

/// What is remembered of an edit that a squash holds, so that it can still lose a conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    /// Its version.
    pub version: Version,
    /// Its writer's clock.
    pub wall: Time,
    /// The machine in whose log it was.
    pub machine: MachineId,
}

/// The bytes of a squash, once its pieces are joined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Squash<'a> {
    /// The latest edit of each writer.
    pub edits: Vec<Stamp>,
    /// The Yjs update.
    pub update: &'a [u8],
}

impl<'a> Squash<'a> {
    /// Reads one.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut from = Reader(bytes);
        let edits = from.list(|from| {
            let (version, wall, machine) =
                (Version(from.u64()?), Time(from.u64()?), MachineId(from.array()?));
            ensure(version < Version::LIMIT, "a version is out of range").map(|()| Stamp {
                version,
                wall,
                machine,
            })
        })?;
        Ok(Self { edits, update: from.0 })
    }

    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_list(&self.edits, |to, stamp| {
            to.put_u64(stamp.version.0);
            to.put_u64(stamp.wall.0);
            to.put(&stamp.machine.0);
        });
        bytes.put(self.update);
        bytes
    }
}

/// The value of a total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    /// How often it has been written. That tells which of two states of it is the later.
    pub steps: u64,
    /// The sum of the increments.
    pub sum: i128,
}

impl Total {
    fn read(from: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self { steps: from.u64()?, sum: i128::from_be_bytes(from.array()?) })
    }

    /// Reads one.
    pub fn decode(value: &[u8]) -> Result<Self, Malformed> {
        let mut from = Reader(value);
        let total = Self::read(&mut from)?;
        from.finish().map(|()| total)
    }

    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        [&self.steps.to_be_bytes()[..], &self.sum.to_be_bytes()].concat()
    }
}

/// The value of a setting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Setting {
    /// What the counter was set to.
    pub value: i128,
    /// The totals that its writer had read. Only what they have grown by since then counts.
    pub seen: BTreeMap<PartName, Total>,
}

impl Setting {
    /// Reads one.
    pub fn decode(value: &[u8]) -> Result<Self, Malformed> {
        let mut from = Reader(value);
        let value = i128::from_be_bytes(from.array()?);
        let seen = from.list(|from| Ok((from.array()?, Total::read(from)?)))?;
        from.finish().map(|()| Self { value, seen: seen.into_iter().collect() })
    }

    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.value.to_be_bytes().to_vec();
        bytes.put_list(&Vec::from_iter(&self.seen), |to, (name, total)| {
            to.put(*name);
            to.put(&total.encode());
        });
        bytes
    }
}
