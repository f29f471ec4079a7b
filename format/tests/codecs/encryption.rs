//! The primitives against their published answers, and the pages, codes and key files that are built from them.

use std::collections::BTreeSet;
use std::convert::Infallible;

use aes_gcm_siv::{AeadInOut, Aes256GcmSiv, KeyInit, Nonce};
use data_encoding::HEXLOWER;
use ed25519_dalek::{Signer, SigningKey};
use hpke::rand_core::{TryCryptoRng, TryRng};
use hpke::{Deserializable, Kem};
use leaflog_format::MachineId;
use leaflog_format::encryption::*;

use crate::{for_seeds, garbled};

fn hex(text: &str) -> Vec<u8> {
    HEXLOWER.decode(text.as_bytes()).unwrap()
}

fn identity(byte: u8) -> Identity {
    Identity::of(&Secret([byte; 32].into()))
}

fn recovery() -> RecoverySecret {
    RecoverySecret([1; 20].into())
}

fn data_key(byte: u8) -> DataKey {
    DataKey::of_member(&Secret([byte; 32].into()), recovery().root().id(), &BTreeSet::new())
}

#[test]
fn blake3_derives_the_key_of_its_authors_first_vector() {
    let key = blake3::derive_key("BLAKE3 2019-12-27 16:29:52 test vectors context", b"");
    assert_eq!(key[..], hex("2cc39783c223154fea8dfb7c1b1660f2ac2dcbd1c1de8277b0b0dd39b7e50d7d"));
    let by_definition = blake3::derive_key("leaflog 2 page", b"\0\0\0\0\0\0\0\x02ab\0\0\0\0\0\0\0\0");
    assert_eq!(derive::<32>("page", &[b"ab", b""]), by_definition);
}

#[test]
fn aes_gcm_siv_gives_the_answer_of_rfc_8452() {
    let (mut key, mut nonce, mut text) = ([0; 32], Nonce::default(), [0; 8]);
    (key[0], nonce[0], text[0]) = (1, 3, 1);
    let tag =
        Aes256GcmSiv::new(&key.into()).encrypt_inout_detached(&nonce, b"", (&mut text[..]).into()).unwrap();
    assert_eq!([&text[..], &tag].concat(), hex("c2ef328e5c71c83b843122130f7364b761e0b97427e3df28"));
}

#[test]
fn ed25519_gives_the_answer_of_rfc_8032() {
    let key = hex("9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60");
    let expected = "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e06522490155\
                    5fb8821590a33bacc61e39701cf9b46bd25bf5f0595bbe24655141438e7a100b";
    assert_eq!(SigningKey::from_bytes(&key.try_into().unwrap()).sign(b"").to_bytes()[..], hex(expected));
}

#[test]
fn hpke_opens_the_first_message_of_rfc_9180() {
    use hpke::{aead::AesGcm128, kdf::HkdfSha256, kem::X25519HkdfSha256};
    let opened = hpke::single_shot_open::<AesGcm128, HkdfSha256, X25519HkdfSha256>(
        &hpke::OpModeR::Base,
        &Deserializable::from_bytes(&hex("4612c550263fc8ad58375df3f557aac531d26850903e55a9f23f21d8534e8ac8"))
            .unwrap(),
        &Deserializable::from_bytes(&hex("37fda3567bdbd628e88668c3c8d7e97d1d1253b6d4ea6d44c150f741f1bf4431"))
            .unwrap(),
        b"Ode on a Grecian Urn",
        &hex("f938558b5d72f1a23810b4be2ab4f84331acc02fc97babc53a52ae8218a355a96d8770ac83d07bea87e13c512a"),
        b"Count-0",
    );
    assert_eq!(opened.unwrap(), b"Beauty is truth, truth beauty");
}

/// Gives these bytes in the place of random ones.
struct Given(Vec<u8>);

impl TryRng for Given {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        unreachable!("an encapsulation asks for bytes")
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        unreachable!("an encapsulation asks for bytes")
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.copy_from_slice(&self.0);
        Ok(())
    }
}

impl TryCryptoRng for Given {}

#[test]
fn the_hybrid_encapsulation_gives_the_first_answer_of_the_x_wing_draft() {
    use hpke::kem::XWing;
    let private =
        Deserializable::from_bytes(&hex("7f9c2ba4e88f827d616045507605853ed73b8093f6efbc88eb1a6eacfa66ef26"))
            .unwrap();
    let seed = "3cb1eea988004b93103cfb0aeefd2a686e01fa4a58e8a3639ca8a1e3f9ae57e2\
                35b8cc873c23dc62b8d260169afa2f75ab916a58d974918835d25e6a435085b2";
    let (secret, _) = XWing::encap_with_rng(&XWing::sk_to_pk(&private), None, &mut Given(hex(seed))).unwrap();
    assert_eq!(secret.0[..], hex("d2df0522128f09dd8e2c92b1e905c793d8f57a54c3da25861f10bf4ca613e384"));
}

#[test]
fn a_page_opens_only_unchanged_in_its_own_place_and_under_its_writers_keys() {
    let (store, writer) = (recovery().root().id(), identity(2));
    let place = PagePlace { store, file: "machines/a/index", number: 3, previous: [9; 16] };
    let cipher = FileCipher::new(&data_key(2), store, place.file);
    let seal = || {
        let mut page = Vec::new();
        cipher.seal(&place, &writer, b"some plaintext", &mut page);
        page
    };
    let page = seal();
    assert_eq!((page.len(), &page), (14 + PAGE_OVERHEAD, &seal()));
    let verifier = writer.public_keys().verifier();
    let is_signed =
        |place, bytes: &[u8]| SignedPage::parse(place, bytes).is_ok_and(|page| page.is_signed_by(&verifier));
    assert!(is_signed(place, &page));
    let parsed = SignedPage::parse(place, &page).unwrap();
    assert_eq!(cipher.open(&parsed).unwrap(), b"some plaintext");
    assert!(!parsed.is_signed_by(&identity(3).public_keys().verifier()));
    assert!(FileCipher::new(&data_key(3), store, place.file).open(&parsed).is_err());
    assert!(FileCipher::new(&data_key(2), store, "machines/a/head.json").open(&parsed).is_err());

    for at in 0..page.len() {
        let mut flipped = page.clone();
        flipped[at] ^= 1;
        assert!(!is_signed(place, &flipped) && !is_signed(place, &page[..at]), "byte {at}");
    }
    for elsewhere in [
        PagePlace { store: StoreId::default(), ..place },
        PagePlace { file: "machines/b/index", ..place },
        PagePlace { number: 4, ..place },
        PagePlace { previous: [0; 16], ..place },
    ] {
        assert!(!is_signed(elsewhere, &page));
    }
}

#[test]
fn lengths_convert_both_ways_and_padding_stays_within_its_bound() {
    for size in ["index", "pack-0.pack"].map(PageSize::of) {
        for pages in 0..3 {
            for len in [0, 1, size.plain() - 1].map(|rest| (pages * size.plain() + rest) as u64) {
                assert_eq!(size.plain_len(size.stored_len(len)), len);
                assert_eq!(size.stored_len(len), len + (pages as u64 + 1) * PAGE_OVERHEAD as u64);
            }
        }
    }
    assert_eq!([100, 1000, 1_000_000].map(padded_len), [104, 1024, 1_015_808]);
    assert!((100..100_000).all(|len| (len..=len + len * 12 / 100).contains(&padded_len(len))));
}

#[test]
fn a_code_reads_back_however_it_is_typed_and_each_slip_is_named() {
    let root = recovery().root();
    let (key, code) = (recovery().text(), root.code(&BTreeSet::new()));
    let sloppy = format!(" {}\r\n", key.to_lowercase().replace('-', " ").replace('0', "O").replace('1', "l"));
    assert!(RecoverySecret::parse(&sloppy) == Ok(recovery()));
    assert_eq!(Code::of_store(&code.to_string()), Ok(code));
    assert_eq!(
        Code::of_machine(&code.to_string()),
        Err(CodeError::OtherKind(CodeKind::MachineCode, CodeKind::StoreCode))
    );
    assert_eq!(Code::of_store(&key), Err(CodeError::OtherKind(CodeKind::StoreCode, CodeKind::RecoveryKey)));
    assert!(RecoverySecret::parse(&key[1..]) == Err(CodeError::Shape(CodeKind::RecoveryKey)));
    for (at, letter) in key.char_indices().filter(|(_, letter)| *letter != '-') {
        let wrong = format!("{}{}{}", &key[..at], if letter == 'X' { 'Y' } else { 'X' }, &key[at + 1..]);
        assert!(RecoverySecret::parse(&wrong) == Err(CodeError::Check(CodeKind::RecoveryKey)));
    }
}

fn admits(signer: &Identity, byte: u8) -> Statement {
    Statement::new(recovery().root().id(), Claim::Admit(identity(byte).public_keys()), signer)
}

fn removes(signer: &Identity, byte: u8) -> Statement {
    let claim = Claim::Remove { keys: identity(byte).public_keys().name(), heir: MachineId::default() };
    Statement::new(recovery().root().id(), claim, signer)
}

#[test]
fn membership_follows_from_the_statements_in_any_order() {
    let owner = recovery().identity();
    let other_store = Statement::new(StoreId::default(), Claim::Admit(identity(8).public_keys()), &owner);
    let mut statements = vec![
        admits(&owner, 2),
        admits(&identity(2), 3),
        admits(&identity(2), 4),
        admits(&owner, 4),
        admits(&identity(3), 5),
        admits(&identity(4), 6),
        removes(&owner, 2),
    ];
    // Only the recovery key removes, and only a member admits.
    let false_ones =
        [removes(&identity(2), 4), removes(&identity(4), 6), admits(&identity(7), 7), other_store];
    let members = BTreeSet::from([4, 6].map(|byte| identity(byte).public_keys().name()));
    for_seeds(20, |rng| {
        rng.shuffle(&mut statements);
        let mut roster = Roster::of_checked(&recovery().root(), []);
        // Each key file repeats all that came before, and forged files come in between.
        for count in 1..=statements.len() {
            roster.take_signed_by_members(&statements[..count]);
            false_ones.chunks(1).for_each(|forged| roster.take_from_member(forged));
        }
        assert_eq!((roster.members(), roster.removed().len()), (&members, 1));
        roster.take_from_member(&statements);
        let standings =
            [2, 3, 4, 5, 6, 7, 8].map(|byte| roster.standing(identity(byte).public_keys().name()));
        use Standing::*;
        assert_eq!(standings, [Removed, CutOff, Member, CutOff, Member, Stranger, Stranger]);
    });
}

#[test]
fn a_key_file_opens_for_the_members_and_the_recovery_key_alone_and_never_once_garbled() {
    let (root, owner) = (recovery().root(), recovery().identity());
    let mut roster = Roster::of_checked(&root, []);
    roster.take_signed_by_members(&[admits(&owner, 2), admits(&owner, 3), admits(&owner, 4)]);
    roster.take_signed_by_members(&[removes(&owner, 4)]);
    let writer = MemberFile::new(root.id(), &identity(2), identity(2).public_keys(), [5; 16]);
    let encode = |keys: &[u8]| {
        let keys = SharedKeys {
            name_key: recovery().name_key(),
            data_keys: keys.iter().copied().map(data_key).collect(),
        };
        KeyFile::encode(&root, &writer, &identity(2), &roster, &keys, &[0; 32])
    };
    let bytes = encode(&[2, 3]);
    let file = KeyFile::decode(&bytes, root.id()).unwrap();
    let opened =
        |reader: &Identity| file.open(reader.public_keys().name(), reader).map(|keys| keys.data_keys);
    for reader in [owner, identity(2), identity(3)] {
        assert!(opened(&reader) == Some(vec![data_key(2), data_key(3)]));
    }
    assert!(opened(&identity(4)).is_none());
    assert!(file.recipients.iter().all(|&name| file.open(name, &identity(4)).is_none()));
    assert_eq!((file.writer.id(), file.removed()), (writer.id(), roster.removed()));
    assert!(KeyFile::decode(&bytes, StoreId::default()).is_err());

    // The random bytes are the same, and yet no encapsulation is used for a second message.
    let last_seal = |bytes: &[u8]| bytes[bytes.len() - 64 - 16 - 3 * 32 - 1120..][..1120].to_vec();
    assert_eq!(last_seal(&bytes), last_seal(&encode(&[2, 3])));
    assert_ne!(last_seal(&bytes), last_seal(&encode(&[2, 5])));
    for_seeds(300, |rng| {
        assert!(KeyFile::decode(&garbled(&bytes, rng), root.id()).is_err());
        assert!(MemberFile::decode(&garbled(&writer.encode(), rng), root.id()).is_err());
    });
}
