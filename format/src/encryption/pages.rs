//! Pages, into which every file of a machine is cut. Each is encrypted and signed for one place in one file.
//!
//! ```text
//! 64  signature
//!  8  key id
//!  …  ciphertext
//! 16  tag
//! ```
//!
//! All pages of a file are full but the last, which is shorter and may be empty. So a file that has been cut between two pages
//! does not pass for a whole one.

use aes_gcm_siv::{AeadInOut, Aes256GcmSiv, KeyInit, Nonce};
use zeroize::Zeroizing;

use super::derive;
use super::keys::{DataKey, Identity, KeyId, SIGNATURE_BYTES, StoreId, Verifier};
use crate::bytes::{Malformed, Put, Reader};

/// The length of a tag.
pub const TAG_BYTES: usize = 16;
/// How much longer a page is than its plaintext.
pub const PAGE_OVERHEAD: usize = SIGNATURE_BYTES + size_of::<KeyId>() + TAG_BYTES;

/// The last bytes of a page, to which the next page is bound.
pub type Tag = [u8; TAG_BYTES];

/// How much plaintext a full page of some file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageSize(usize);

impl PageSize {
    /// That of the file with this name. Packs are mostly read in long runs, so they have fewer signatures to check.
    pub fn of(name: &str) -> Self {
        Self(if name.ends_with(".pack") || name.ends_with(".keeper") { 64 << 10 } else { 16 << 10 })
    }

    /// The plaintext of a full page.
    pub fn plain(self) -> usize {
        self.0
    }

    /// The length of a full page in its file.
    pub fn stored(self) -> usize {
        self.0 + PAGE_OVERHEAD
    }

    /// The number of the page that holds the plaintext at `offset`.
    pub fn page_at(self, offset: u64) -> u64 {
        offset / self.0 as u64
    }

    /// Where a page starts in its file.
    pub fn start_of(self, page: u64) -> u64 {
        page.saturating_mul(self.stored() as u64)
    }

    /// The length of a file that holds so much plaintext.
    pub fn stored_len(self, plain_len: u64) -> u64 {
        plain_len.saturating_add((self.page_at(plain_len) + 1) * PAGE_OVERHEAD as u64)
    }

    /// How much plaintext a file of this length holds, if all its pages are right.
    pub fn plain_len(self, stored_len: u64) -> u64 {
        let (full_pages, rest) = (stored_len / self.stored() as u64, stored_len % self.stored() as u64);
        full_pages * self.0 as u64 + rest.saturating_sub(PAGE_OVERHEAD as u64)
    }
}

/// Where a page belongs.
#[derive(Clone, Copy)]
pub struct PagePlace<'a> {
    /// Its store.
    pub store: StoreId,
    /// The name of its file, within the store's directory.
    pub file: &'a str,
    /// Its number in that file, from 0.
    pub number: u64,
    /// The tag of the page before it, or zeros.
    pub previous: Tag,
}

impl PagePlace<'_> {
    fn nonce(&self) -> Nonce {
        let mut nonce = Nonce::default();
        nonce[4..].copy_from_slice(&self.number.to_be_bytes());
        nonce
    }

    fn digest(&self, signed: &[u8]) -> [u8; 32] {
        derive(
            "page",
            &[&self.store.0, self.file.as_bytes(), &self.number.to_be_bytes(), &self.previous, signed],
        )
    }
}

/// Encrypts and decrypts the pages of one file, under one data key.
pub struct FileCipher {
    key_id: KeyId,
    cipher: Aes256GcmSiv,
}

impl FileCipher {
    /// The cipher for the file with this name.
    pub fn new(key: &DataKey, store: StoreId, file: &str) -> Self {
        let file_key = Zeroizing::new(derive::<32>("file", &[&*key.0.0, &store.0, file.as_bytes()]));
        Self { key_id: key.id(), cipher: Aes256GcmSiv::new((&*file_key).into()) }
    }

    /// The data key that it was made from.
    pub fn key_id(&self) -> KeyId {
        self.key_id
    }

    /// Appends to `to` the page that holds `plain`, and returns its tag. The same arguments always give the same bytes.
    pub fn seal(&self, place: &PagePlace, signer: &Identity, plain: &[u8], to: &mut Vec<u8>) -> Tag {
        let start = to.len();
        to.put(&[0; SIGNATURE_BYTES]);
        to.put_u64(self.key_id);
        let text_start = to.len();
        to.put(plain);
        let tag = self
            .cipher
            .encrypt_inout_detached(&place.nonce(), &place.previous, (&mut to[text_start..]).into())
            .expect("a page is far shorter than the cipher's limit");
        to.put(&tag);
        let (signature, signed) = to[start..].split_at_mut(SIGNATURE_BYTES);
        signature.copy_from_slice(&signer.sign(&place.digest(signed)));
        tag.into()
    }

    /// The plaintext of a page. It does not check the signature.
    pub fn open(&self, page: &SignedPage) -> Result<Vec<u8>, Malformed> {
        let mut plain = page.ciphertext.to_vec();
        let place = &page.place;
        self.cipher
            .decrypt_inout_detached(
                &place.nonce(),
                &place.previous,
                (&mut plain[..]).into(),
                (&page.tag).into(),
            )
            .map_err(|_| Malformed::Invalid("a page does not decrypt"))?;
        Ok(plain)
    }
}

/// A page that has been taken apart, but not checked.
pub struct SignedPage<'a> {
    place: PagePlace<'a>,
    signature: [u8; SIGNATURE_BYTES],
    digest: [u8; 32],
    /// The data key that it says it is encrypted with.
    pub key_id: KeyId,
    ciphertext: &'a [u8],
    /// Its tag.
    pub tag: Tag,
}

impl<'a> SignedPage<'a> {
    /// Takes apart the bytes that were found at `place`.
    pub fn parse(place: PagePlace<'a>, bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut from = Reader(bytes);
        let signature = from.array()?;
        let digest = place.digest(from.0);
        let key_id = from.u64()?;
        let (ciphertext, &tag) = from.0.split_last_chunk().ok_or(Malformed::Short)?;
        Ok(Self { place, signature, digest, key_id, ciphertext, tag })
    }

    /// Whether the owner of these keys has signed it for its place.
    pub fn is_signed_by(&self, verifier: &Verifier) -> bool {
        verifier.accepts(&self.digest, &self.signature)
    }

    /// Stands for its place and all its bytes, so that a reader can remember having checked it.
    pub fn fingerprint(&self) -> [u8; 32] {
        derive("checked page", &[&self.digest, &self.signature])
    }
}

/// The length to which a pack of `len` bytes is padded, by the Padmé rule. It adds at most 12%, and less the longer the pack is.
pub fn padded_len(len: u64) -> u64 {
    let exponent = len.max(2).ilog2();
    let free_bits = exponent - (exponent.ilog2() + 1);
    len.next_multiple_of(1 << free_bits)
}
