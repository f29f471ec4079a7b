//! The names of objects, repositories, logs and packs.

use std::fmt;
use std::str::FromStr;

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};

use crate::bytes::{Malformed, Reader, serde_as_text};
use crate::{Hash, MachineId};

/// The hash function that names a repository's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ObjectFormat {
    /// Ids of 20 bytes.
    Sha1,
    /// Ids of 32 bytes.
    Sha256,
}

impl ObjectFormat {
    /// The length of an id, and of a pack's trailer.
    pub fn id_bytes(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }
}

impl fmt::Display for ObjectFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
        })
    }
}

impl FromStr for ObjectFormat {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        match text {
            "sha1" => Ok(Self::Sha1),
            "sha256" => Ok(Self::Sha256),
            _ => Err(Malformed::Invalid("not an object format that Leaflog knows")),
        }
    }
}

/// Git's name for an object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId {
    bytes: [u8; 32],
    format: ObjectFormat,
}

impl ObjectId {
    /// Reads as many bytes as an id of `format` has.
    pub fn read(from: &mut Reader, format: ObjectFormat) -> Result<Self, Malformed> {
        let mut bytes = [0; 32];
        bytes[..format.id_bytes()].copy_from_slice(from.take(format.id_bytes())?);
        Ok(Self { bytes, format })
    }

    /// Its 20 or 32 bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.format.id_bytes()]
    }

    /// The hash function that made it.
    pub fn format(&self) -> ObjectFormat {
        self.format
    }

    /// Whether it is git's way of saying "no object".
    pub fn is_null(&self) -> bool {
        self.bytes == [0; 32]
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&HEXLOWER.encode(self.as_bytes()))
    }
}

impl fmt::Debug for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for ObjectId {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        match HEXLOWER.decode(text.as_bytes()) {
            Ok(bytes) if bytes.len() == 20 => Self::read(&mut Reader(&bytes), ObjectFormat::Sha1),
            Ok(bytes) if bytes.len() == 32 => Self::read(&mut Reader(&bytes), ObjectFormat::Sha256),
            _ => Err(Malformed::Invalid("not a git object id")),
        }
    }
}

serde_as_text!(ObjectId);

/// What names the directory of one epoch of a repository. Machines agree on it without talking.
pub fn repository_id(name: &str, epoch: u32) -> Hash {
    Hash::of(&[&epoch.to_be_bytes(), name.as_bytes()].concat())
}

/// Where `machine` keeps its logs of the epoch that has this [`repository_id`], within the folder.
pub fn repository_dir(machine: MachineId, id: Hash) -> String {
    format!("machines/{machine}/git/{id}")
}

/// The number of the log that a file belongs to; `None` for litter.
pub fn parse_file_name(file: &str) -> Option<u64> {
    let digits = file.strip_suffix(".keeper").or_else(|| file.strip_suffix(".idx"))?;
    digits.parse().ok().filter(|number| format!("{number:010}") == digits)
}

/// One log of a repository, with its index file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId {
    /// The epoch that it belongs to.
    pub epoch: u32,
    /// Its writer.
    pub machine: MachineId,
    /// Counts up across all of the writer's repositories.
    pub number: u64,
}

impl LogId {
    /// The log and its index file, given their [`repository_dir`].
    pub fn files_in(&self, dir: &str) -> [String; 2] {
        ["keeper", "idx"].map(|extension| format!("{dir}/{:010}.{extension}", self.number))
    }
}

/// Where a pack starts. Its text is `epoch/machine/log/offset/tag`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackId {
    /// The log that holds it.
    pub log: LogId,
    /// The position of its first record.
    pub offset: u64,
    /// The start of its hash. Twins may put different packs in one place, and this keeps them apart.
    pub tag: u32,
}

impl PackId {
    /// The name of a pack whose records have this hash.
    pub fn new(log: LogId, offset: u64, hash: Hash) -> Self {
        let [a, b, c, d, ..] = hash.0;
        Self { log, offset, tag: u32::from_be_bytes([a, b, c, d]) }
    }
}

impl fmt::Display for PackId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { log: LogId { epoch, machine, number }, offset, tag } = self;
        write!(f, "{epoch}/{machine}/{number}/{offset}/{tag:08x}")
    }
}

impl FromStr for PackId {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let mut parts = text.splitn(5, '/');
        let mut parse = || {
            let log = LogId {
                epoch: parts.next()?.parse().ok()?,
                machine: parts.next()?.parse().ok()?,
                number: parts.next()?.parse().ok()?,
            };
            let offset = parts.next()?.parse().ok()?;
            Some(Self { log, offset, tag: u32::from_str_radix(parts.next()?, 16).ok()? })
        };
        parse().ok_or(Malformed::Invalid("not the place of a pack"))
    }
}

serde_as_text!(PackId);

/// An object and a pack that holds it. That pack and those it builds on hold all that the object reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// The object.
    pub id: ObjectId,
    /// The pack.
    pub pack: PackId,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_names_are_logs() {
        assert_eq!(parse_file_name("0000000012.keeper"), Some(12));
        assert_eq!(parse_file_name("0000000012.idx"), Some(12));
        for litter in ["12.keeper", "+000000012.idx", "0000000012 2.keeper", "0000000012.keeper.tmp"] {
            assert_eq!(parse_file_name(litter), None, "{litter}");
        }
    }
}
