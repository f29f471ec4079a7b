//! The file `member`, which says whose keys sign a machine's files. The machine's id is its hash.

use super::derive;
use super::keys::{Identity, PublicKeys, SIGNATURE_BYTES, StoreId};
use crate::MachineId;
use crate::bytes::{Malformed, Reader, ensure};

const MAGIC: [u8; 8] = *b"LLMEMBv2";
/// Its length.
pub const MEMBER_FILE_BYTES: usize = MAGIC.len() + PublicKeys::BYTES + size_of::<Salt>() + SIGNATURE_BYTES;

/// Tells apart the ids that one member has over time.
pub type Salt = [u8; 16];

/// A `member` file whose signature has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberFile {
    /// The machine's keys.
    pub keys: PublicKeys,
    salt: Salt,
    signature: [u8; SIGNATURE_BYTES],
}

fn digest(store: StoreId, keys: &PublicKeys, salt: &Salt) -> [u8; 32] {
    derive("member", &[&store.0, &keys.encode(), salt])
}

impl MemberFile {
    /// The file of a machine that has this `identity`, whose public half is `keys`.
    pub fn new(store: StoreId, identity: &Identity, keys: PublicKeys, salt: Salt) -> Self {
        Self { signature: identity.sign(&digest(store, &keys, &salt)), keys, salt }
    }

    /// The machine that it describes.
    pub fn id(&self) -> MachineId {
        MachineId(derive("machine id", &[&self.encode()]))
    }

    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        [&MAGIC[..], &self.keys.encode(), &self.salt, &self.signature].concat()
    }

    /// Reads the file of a machine of `store`.
    pub fn decode(bytes: &[u8], store: StoreId) -> Result<Self, Malformed> {
        let mut from = Reader(bytes);
        let file = Self::read(&mut from, store)?;
        from.finish().map(|()| file)
    }

    pub(super) fn read(from: &mut Reader, store: StoreId) -> Result<Self, Malformed> {
        ensure(from.array()? == MAGIC, "it is not a member file")?;
        let file = Self { keys: PublicKeys::read(from)?, salt: from.array()?, signature: from.array()? };
        let is_signed = file.keys.verifier().accepts(&digest(store, &file.keys, &file.salt), &file.signature);
        ensure(is_signed && file.keys.are_usable(), "it is not signed for this store").map(|()| file)
    }
}
