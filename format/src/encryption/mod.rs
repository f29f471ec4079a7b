//! The bytes of an encrypted store: its pages, its keys, and the statements that say who belongs to it.
//!
//! `docs/format-encrypted.md` is the specification. Every primitive comes from a crate. Nothing here draws random bytes, so
//! the caller passes them in.

mod codes;
mod key_file;
mod keys;
mod member_file;
pub mod names;
mod pages;
mod roster;
mod statement;

pub use codes::{Code, CodeError, CodeKind};
pub use key_file::{KeyFile, MAX_KEY_FILE_BYTES, SharedKeys};
pub use keys::{
    DataKey, Identity, KeyId, KeyName, NameKey, PublicKeys, RecoverySecret, Secret, StoreId, StoreRoot,
    Verifier,
};
pub use member_file::{MEMBER_FILE_BYTES, MemberFile, Salt};
pub use pages::{FileCipher, PAGE_OVERHEAD, PagePlace, PageSize, SignedPage, TAG_BYTES, Tag, padded_len};
pub use roster::{Roster, Standing};
pub use statement::{Claim, Statement};
use zeroize::Zeroizing;

/// The endless output of a hash for one purpose, which has taken each of `parts` after its length.
fn stream(label: &str, parts: &[&[u8]]) -> Zeroizing<blake3::OutputReader> {
    let mut hasher = Zeroizing::new(blake3::Hasher::new_derive_key(&format!("leaflog 2 {label}")));
    for part in parts {
        hasher.update(&(part.len() as u64).to_be_bytes()).update(part);
    }
    Zeroizing::new(hasher.finalize_xof())
}

/// The first `N` bytes of what the specification calls `D(label, parts…)`. Each purpose has a label of its own.
pub fn derive<const N: usize>(label: &str, parts: &[&[u8]]) -> [u8; N] {
    let mut bytes = [0; N];
    stream(label, parts).fill(&mut bytes);
    bytes
}

/// Gives a type that has `encode` and `decode` those bytes in JSON, in base 64.
macro_rules! serde_as_base64 {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(&zeroize::Zeroizing::new(data_encoding::BASE64.encode(&self.encode())))
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = zeroize::Zeroizing::new(String::deserialize(from)?);
                let bytes =
                    data_encoding::BASE64.decode(text.as_bytes()).map_err(serde::de::Error::custom)?;
                Self::decode(&zeroize::Zeroizing::new(bytes)).map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_as_base64;
