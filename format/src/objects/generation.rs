//! The two JSON files: a generation's `index.meta.json`, and `CURRENT`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{TableRules, names};
use crate::Hash;
use crate::bytes::{Malformed, ensure};
use crate::head::{decode_checked, encode_checked};

const VERSION: u32 = 3;
const KIND: &str = "pack-v3";

/// A pack, as these files list it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PackInfo {
    /// The hash of the whole file. It is written as the file's name, and no other name is read, so none
    /// can lead out of the directory of packs.
    #[serde(rename = "name", with = "pack_name")]
    pub hash: Hash,
    /// The file's length.
    pub bytes: u64,
}

mod pack_name {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Hash, names};

    pub fn serialize<S: Serializer>(hash: &Hash, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&names::pack_name(*hash))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Hash, D::Error> {
        names::parse_pack(&String::deserialize(from)?).ok_or_else(|| D::Error::custom("not a pack's name"))
    }
}

/// What a generation's two tables hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    /// The number in its directory's name.
    pub generation: u64,
    /// The raw length of every block but an object's last.
    pub block_size: u32,
    /// The number of object records.
    pub objects: u64,
    /// The number of block records.
    pub blocks: u64,
    /// Its packs, which block records name by their place here.
    pub packs: Vec<PackInfo>,
    /// The hash of `objects.idx`.
    pub objects_hash: Hash,
    /// The hash of `blocks.idx`.
    pub blocks_hash: Hash,
}

impl Meta {
    /// No `index.meta.json` or `CURRENT` is longer.
    pub const MAX_BYTES: u64 = 64 << 20;

    /// The file's bytes.
    pub fn encode(&self) -> Vec<u8> {
        seal(self)
    }

    /// Reads the file that lies in the directory of `generation`.
    pub fn decode(bytes: &[u8], generation: u64) -> Result<Self, Malformed> {
        let meta: Self = unseal(bytes)?;
        ensure(meta.generation == generation, "it describes another generation")?;
        meta.rules().check().map(|()| meta)
    }

    /// What the tables must keep to.
    pub fn rules(&self) -> TableRules {
        let Self { objects, blocks, block_size, .. } = *self;
        TableRules { objects, blocks, block_bytes: block_size, packs: self.packs.clone() }
    }
}

/// What a machine's object store should consist of, apart from loose objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Current {
    /// Higher in each replacement of the file.
    pub counter: u64,
    /// The live generation; 0 before the first.
    pub generation: u64,
    /// The packs that have been written since.
    pub packs: Vec<PackInfo>,
}

impl Current {
    /// The file's bytes.
    pub fn encode(&self) -> Vec<u8> {
        seal(self)
    }

    /// Reads the file.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        unseal(bytes)
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    kind: String,
    #[serde(flatten)]
    body: T,
}

fn seal(body: &impl Serialize) -> Vec<u8> {
    encode_checked(&Versioned { version: VERSION, kind: KIND.into(), body })
}

fn unseal<T: DeserializeOwned>(file: &[u8]) -> Result<T, Malformed> {
    let Versioned { version, kind, body } = decode_checked(file)?;
    ensure(version == VERSION && kind == KIND, "it is not of version 3").map(|()| body)
}
