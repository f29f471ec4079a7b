//! The keys of a store and of its members, and the names that follow from them.

use std::collections::BTreeSet;
use std::convert::Infallible;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use hpke::aead::AesGcm256;
use hpke::kdf::HkdfSha256;
use hpke::kem::XWing;
use hpke::rand_core::{TryCryptoRng, TryRng};
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use zeroize::Zeroizing;

use super::codes::{Code, CodeError, CodeKind};
use super::{derive, serde_as_base64, stream};
use crate::Hash;
use crate::bytes::{Malformed, Put, Reader};

/// The length of a public key for sealing, and of the encapsulation that each seal starts with.
const SEALING_KEY_BYTES: usize = 1216;
const ENCAPSULATION_BYTES: usize = 1120;
pub(super) const SIGNATURE_BYTES: usize = 64;

/// Names a store, and its directory.
pub type StoreId = Hash;
/// Names the public keys of a member, or those of the recovery key.
pub type KeyName = Hash;
/// Names a data key.
pub type KeyId = u64;

/// 32 secret bytes, which are wiped when they are dropped. They have no `Debug` and no `Display`.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub Zeroizing<[u8; 32]>);

impl Secret {
    fn derived(label: &str, parts: &[&[u8]]) -> Self {
        Self(Zeroizing::new(derive(label, parts)))
    }

    pub(super) fn read(from: &mut Reader) -> Result<Self, Malformed> {
        from.array().map(Zeroizing::new).map(Self)
    }

    fn encode(&self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new(self.0.to_vec())
    }

    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::read(&mut Reader(bytes))
    }
}
serde_as_base64!(Secret);

/// Encrypts pages.
#[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct DataKey(pub(super) Secret);

impl DataKey {
    /// The key of the member that has this `secret`, for as long as it knows of just these `removed` keys.
    ///
    /// It does not depend on randomness. So a computer that goes back to a snapshot cannot make a key again which it has
    /// meanwhile given to a member that is now removed.
    pub fn of_member(secret: &Secret, store: StoreId, removed: &BTreeSet<KeyName>) -> Self {
        Self(Secret::derived("data key", &[&*secret.0, &store.0, &joined(removed)]))
    }

    /// The name of a pack that starts with `content`. Unless that is all of it, `more` must be unique.
    pub fn pack_name(&self, content: &[u8], more: &[u8]) -> Hash {
        Hash(derive("pack name", &[&*self.0.0, more, content]))
    }

    /// What a page calls it.
    pub fn id(&self) -> KeyId {
        u64::from_be_bytes(derive("key id", &[&*self.0.0]))
    }
}

/// Hides the names of files and directories that are hashes of something which could be guessed.
#[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct NameKey(pub(super) Secret);

impl NameKey {
    /// What stands in the folder in the place of `hash`.
    pub fn disguise(&self, hash: Hash) -> Hash {
        Hash(derive("name", &[&*self.0.0, &hash.0]))
    }

    pub(super) fn hash(&self) -> [u8; 32] {
        derive("name key hash", &[&*self.0.0])
    }
}

/// The bytes of the recovery key.
#[derive(Clone, PartialEq, Eq)]
pub struct RecoverySecret(pub Zeroizing<[u8; 20]>);

impl RecoverySecret {
    /// Reads the key as people write it.
    pub fn parse(text: &str) -> Result<Self, CodeError> {
        CodeKind::RecoveryKey.read(text).map(Zeroizing::new).map(Self)
    }

    /// The key as people write it.
    pub fn text(&self) -> Zeroizing<String> {
        CodeKind::RecoveryKey.write(&*self.0)
    }

    /// Its keys for signing and for opening seals.
    pub fn identity(&self) -> Identity {
        Identity::of(&Secret::derived("recovery", &[&*self.0]))
    }

    /// The store's name key.
    pub fn name_key(&self) -> NameKey {
        NameKey(Secret::derived("name key", &[&*self.0]))
    }

    /// The store that it belongs to.
    pub fn root(&self) -> StoreRoot {
        StoreRoot { recovery: self.identity().public_keys(), name_key_hash: self.name_key().hash() }
    }
}

/// What a store's id is the hash of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreRoot {
    /// The public keys of the recovery key.
    pub recovery: PublicKeys,
    pub(super) name_key_hash: [u8; 32],
}

impl StoreRoot {
    /// The store's id.
    pub fn id(&self) -> StoreId {
        Hash(derive("store id", &[&self.recovery.encode(), &self.name_key_hash]))
    }

    /// The code that a member shows who knows of these `removed` keys.
    pub fn code(&self, removed: &BTreeSet<KeyName>) -> Code {
        Code { kind: CodeKind::StoreCode, bytes: derive("store code", &[&self.id().0, &joined(removed)]) }
    }

    pub(super) fn read(from: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self { recovery: PublicKeys::read(from)?, name_key_hash: from.array()? })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [&self.recovery.encode()[..], &self.name_key_hash].concat()
    }

    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::read(&mut Reader(bytes))
    }
}
serde_as_base64!(StoreRoot);

fn joined(names: &BTreeSet<KeyName>) -> Vec<u8> {
    names.iter().flat_map(|name| name.0).collect()
}

/// The public half of an [`Identity`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PublicKeys {
    signing: [u8; 32],
    sealing: Box<[u8; SEALING_KEY_BYTES]>,
}

impl PublicKeys {
    pub(super) const BYTES: usize = 32 + SEALING_KEY_BYTES;

    /// What statements and key files call them.
    pub fn name(&self) -> KeyName {
        Hash(derive("key name", &[&self.encode()]))
    }

    /// The code that a newcomer with these keys shows.
    pub fn code(&self, store: StoreId) -> Code {
        Code { kind: CodeKind::MachineCode, bytes: derive("machine code", &[&store.0, &self.encode()]) }
    }

    /// Checks the signatures of their owner.
    pub fn verifier(&self) -> Verifier {
        Verifier(VerifyingKey::from_bytes(&self.signing).ok())
    }

    /// Whether anything can be sealed to them.
    pub(super) fn are_usable(&self) -> bool {
        <XWing as Kem>::PublicKey::from_bytes(&*self.sealing).is_ok()
    }

    /// Encrypts `message` so that only their owner can read it, and only with this `info`. `seed` must be secret, and must
    /// differ whenever `info` or the keys do. It gives `None` if they are no valid keys.
    pub(super) fn seal(&self, info: &[u8], message: &[u8], seed: &[&[u8]]) -> Option<Vec<u8>> {
        let key = <XWing as Kem>::PublicKey::from_bytes(&*self.sealing).ok()?;
        let mut random = Expanded(stream("seal", seed));
        let (encapsulation, sealed) = hpke::single_shot_seal_with_rng::<AesGcm256, HkdfSha256, XWing>(
            &OpModeS::Base,
            &key,
            info,
            message,
            &[],
            &mut random,
        )
        .ok()?;
        Some([&encapsulation.to_bytes()[..], &sealed].concat())
    }

    pub(super) fn read(from: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self { signing: from.array()?, sealing: Box::new(from.array()?) })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = self.signing.to_vec();
        bytes.put(&*self.sealing);
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::read(&mut Reader(bytes))
    }
}
serde_as_base64!(PublicKeys);

/// Checks signatures. One that was made from bytes which are no key accepts none.
#[derive(Clone)]
pub struct Verifier(Option<VerifyingKey>);

impl Verifier {
    pub(super) fn accepts(&self, digest: &[u8; 32], signature: &[u8; SIGNATURE_BYTES]) -> bool {
        self.0.is_some_and(|key| key.verify_strict(digest, &Signature::from_bytes(signature)).is_ok())
    }
}

/// The private keys of a member or of the recovery key: one signs, and one opens seals.
#[derive(Clone)]
pub struct Identity {
    signing: SigningKey,
    sealing: Secret,
}

impl Identity {
    /// The keys that follow from one secret.
    pub fn of(secret: &Secret) -> Self {
        let signing = SigningKey::from_bytes(&Secret::derived("signing key", &[&*secret.0]).0);
        Self { signing, sealing: Secret::derived("sealing key", &[&*secret.0]) }
    }

    fn sealing_key(&self) -> <XWing as Kem>::PrivateKey {
        Deserializable::from_bytes(&*self.sealing.0).expect("any 32 bytes are a private key")
    }

    /// Its public half.
    pub fn public_keys(&self) -> PublicKeys {
        let sealing = XWing::sk_to_pk(&self.sealing_key()).to_bytes();
        let sealing = sealing[..].try_into().expect("a public key has this length");
        PublicKeys { signing: self.signing.verifying_key().to_bytes(), sealing: Box::new(sealing) }
    }

    pub(super) fn sign(&self, digest: &[u8; 32]) -> [u8; SIGNATURE_BYTES] {
        self.signing.sign(digest).to_bytes()
    }

    /// A secret of this identity from which the randomness of seals may be derived.
    pub(super) fn seed(&self) -> Secret {
        Secret::derived("seed", &[&*self.sealing.0])
    }

    /// The message of a seal that was made for this identity and this `info`.
    pub(super) fn open(&self, info: &[u8], seal: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (encapsulation, sealed) = seal.split_at_checked(ENCAPSULATION_BYTES)?;
        let encapsulation = Deserializable::from_bytes(encapsulation).ok()?;
        let opened = hpke::single_shot_open::<AesGcm256, HkdfSha256, XWing>(
            &OpModeR::Base,
            &self.sealing_key(),
            &encapsulation,
            info,
            sealed,
            &[],
        );
        opened.ok().map(Zeroizing::new)
    }
}

/// Hands BLAKE3's output stream to HPKE, which asks for its randomness through this trait.
struct Expanded(Zeroizing<blake3::OutputReader>);

impl Expanded {
    fn next<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.fill(&mut bytes);
        bytes
    }
}

impl TryRng for Expanded {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(u32::from_le_bytes(self.next()))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(u64::from_le_bytes(self.next()))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill(bytes);
        Ok(())
    }
}

impl TryCryptoRng for Expanded {}
