//! Pages, key files, `member` files and codes. Nothing but the genuine bytes may pass, and nothing may panic.
//!
//! An input's first byte picks the parser. A stolen machine can sign anything, so one of them signs the input as a key file, and
//! goes on to take its statements and open its seals.
#![no_main]

use std::sync::LazyLock;

use ed25519_dalek::{Signer, SigningKey};
use leaflog_format::encryption::*;
use leaflog_fuzz::mutate::mutate;
use leaflog_fuzz::plant_seeds;

const MEMBER_KEY: [u8; 32] = [1; 32];
const FILE: &str = "machines/0123456789abcdef/head.json";

/// A store with one member, and with one genuine input for each parser.
struct Sample {
    recovery: RecoverySecret,
    root: StoreRoot,
    member: Identity,
    data_key: DataKey,
    page: Vec<u8>,
    member_file: MemberFile,
    key_file: Vec<u8>,
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let (recovery, secret) = (RecoverySecret([7; 20].into()), Secret(MEMBER_KEY.into()));
    let (root, member) = (recovery.root(), Identity::of(&secret));
    let (store, stolen) = (root.id(), Identity::of(&Secret([2; 32].into())).public_keys());
    let member_file = MemberFile::new(store, &member, member.public_keys(), [0; 16]);
    let removal = Claim::Remove { keys: stolen.name(), heir: member_file.id() };
    let claims = [Claim::Admit(member.public_keys()), Claim::Admit(stolen), removal];
    let roster =
        Roster::of_checked(&root, claims.map(|claim| Statement::new(store, claim, &recovery.identity())));
    let data_key = DataKey::of_member(&secret, store, &roster.removed());
    let keys = SharedKeys { name_key: recovery.name_key(), data_keys: vec![data_key.clone()] };
    let key_file = KeyFile::encode(&root, &member_file, &member, &roster, &keys, &[0; 32]);
    let mut page = Vec::new();
    FileCipher::new(&data_key, store, FILE).seal(&place(store), &member, b"some plaintext", &mut page);
    Sample { recovery, root, member, data_key, page, member_file, key_file }
});

fn place(store: StoreId) -> PagePlace<'static> {
    PagePlace { store, file: FILE, number: 0, previous: Tag::default() }
}

/// Each says whether it has accepted its input.
const PARSERS: [fn(&[u8]) -> bool; 5] = [page, member_file, key_file, key_file_of_a_member, code];

fn start() {
    let unsigned = &SAMPLE.key_file[..SAMPLE.key_file.len() - 64];
    let (member_file, code) = (SAMPLE.member_file.encode(), SAMPLE.recovery.text());
    let genuine = [&SAMPLE.page[..], &member_file, &SAMPLE.key_file, unsigned, code.as_bytes()];
    assert!(PARSERS.iter().zip(genuine).all(|(parser, bytes)| parser(bytes)));
    plant_seeds("encryption", (0..).zip(genuine).map(|(number, bytes)| [&[number], bytes].concat()));
}

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| {
    if let [number, bytes @ ..] = input {
        PARSERS[usize::from(*number) % PARSERS.len()](bytes);
    }
});

fn page(bytes: &[u8]) -> bool {
    let store = SAMPLE.root.id();
    let Ok(page) = SignedPage::parse(place(store), bytes) else { return false };
    let is_signed = page.is_signed_by(&SAMPLE.member_file.keys.verifier());
    assert_eq!(is_signed, bytes == SAMPLE.page);
    if let Ok(plain) = FileCipher::new(&SAMPLE.data_key, store, FILE).open(&page) {
        assert_eq!(plain, b"some plaintext");
    }
    is_signed
}

fn member_file(bytes: &[u8]) -> bool {
    let is_accepted = MemberFile::decode(bytes, SAMPLE.root.id()).is_ok();
    assert_eq!(is_accepted, bytes == SAMPLE.member_file.encode());
    is_accepted
}

fn key_file(bytes: &[u8]) -> bool {
    let is_accepted = KeyFile::decode(bytes, SAMPLE.root.id()).is_ok();
    assert_eq!(is_accepted, bytes == SAMPLE.key_file);
    is_accepted
}

/// Whatever a member signs, it adds no statement in the recovery key's name, and passes off no other key for the true one.
fn key_file_of_a_member(unsigned: &[u8]) -> bool {
    let signing_key = SigningKey::from_bytes(&derive("signing key", &[&MEMBER_KEY]));
    let signature = signing_key.sign(&derive::<32>("key file", &[unsigned]));
    let Ok(file) = KeyFile::decode(&[unsigned, &signature.to_bytes()].concat(), SAMPLE.root.id()) else {
        return false;
    };
    let mut roster = Roster::of_checked(&SAMPLE.root, []);
    roster.take_signed_by_members(&file.statements);
    roster.take_from_member(&file.statements);
    let genuine = KeyFile::decode(&SAMPLE.key_file, SAMPLE.root.id()).unwrap().statements;
    assert!(roster.statements().iter().all(|statement| genuine.contains(statement)));
    let opened = file.open(SAMPLE.member_file.keys.name(), &SAMPLE.member);
    opened.inspect(|keys| assert!(keys.data_keys == [SAMPLE.data_key.clone()])).is_some()
}

fn code(bytes: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(bytes) else { return false };
    if let Ok(code) = Code::of_store(text) {
        assert_eq!(Code::of_store(&code.to_string()), Ok(code));
    }
    RecoverySecret::parse(text).is_ok()
}
