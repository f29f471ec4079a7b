//! Key files, in which a member passes on the statements and the keys that it knows.
//!
//! Keys travel in no other way. So whoever gets a key also gets each removal that its sender knew of.

use std::collections::BTreeSet;

use zeroize::Zeroizing;

use super::derive;
use super::keys::{DataKey, Identity, KeyId, KeyName, NameKey, SIGNATURE_BYTES, Secret, StoreId, StoreRoot};
use super::member_file::MemberFile;
use super::roster::Roster;
use super::statement::{Claim, Statement};
use crate::Hash;
use crate::bytes::{Malformed, Put, Reader, ensure};

const MAGIC: [u8; 8] = *b"LLKEYSv2";
/// The longest key file.
pub const MAX_KEY_FILE_BYTES: u64 = 16 << 20;

/// The secrets that each member holds.
pub struct SharedKeys {
    /// The store's name key.
    pub name_key: NameKey,
    /// Data keys.
    pub data_keys: Vec<DataKey>,
}

/// A key file that its writer has signed. Whether that writer is a member, and whether the statements are genuine, is for a
/// [`Roster`] to say.
pub struct KeyFile {
    /// The store that it belongs to.
    pub root: StoreRoot,
    /// The machine that wrote it.
    pub writer: MemberFile,
    /// All that its writer knew.
    pub statements: Vec<Statement>,
    /// The data keys in each of its seals.
    pub key_ids: Vec<KeyId>,
    /// Whom those seals are for.
    pub recipients: Vec<KeyName>,
    /// The hash of all the above, to which the seals are bound.
    info: [u8; 32],
    seals: Vec<Vec<u8>>,
}

impl KeyFile {
    /// How many data keys fit into a file for this roster. With some thousands of members, none does.
    pub fn room_for_keys(roster: &Roster) -> usize {
        const FIXED_PART: usize = 4096;
        const EMPTY_SEAL: usize = 1200;
        let statements: usize = roster.statements_to_pass_on().iter().map(|it| it.encode().len()).sum();
        let recipients = roster.recipients().count();
        let room =
            (MAX_KEY_FILE_BYTES as usize).saturating_sub(FIXED_PART + statements + recipients * EMPTY_SEAL);
        room / (size_of::<KeyId>() + recipients * size_of::<Secret>())
    }

    /// The bytes of a file in which `writer`, who has this `identity`, gives `keys` to the members and the recovery key.
    ///
    /// Each seal's randomness is derived from `random`, the writer's secret and the file's content. So a random generator
    /// that repeats itself after a snapshot never uses the same randomness for two different messages.
    pub fn encode(
        root: &StoreRoot,
        writer: &MemberFile,
        identity: &Identity,
        roster: &Roster,
        keys: &SharedKeys,
        random: &[u8; 32],
    ) -> Vec<u8> {
        let recipients: Vec<_> = roster.recipients().collect();
        let mut bytes = [&MAGIC[..], &root.encode(), &writer.encode()].concat();
        bytes.put_list(&roster.statements_to_pass_on(), |to, statement| to.put(&statement.encode()));
        bytes.put_list(&keys.data_keys, |to, key| to.put_u64(key.id()));
        bytes.put_list(&recipients, |to, (name, _)| to.put(&name.0));
        let info: [u8; 32] = derive("key file info", &[&bytes]);

        let secrets = std::iter::once(&keys.name_key.0).chain(keys.data_keys.iter().map(|key| &key.0));
        let message = Zeroizing::new(Vec::from_iter(secrets.map(|secret| &secret.0[..])).concat());
        let own_seed = identity.seed();
        for (name, public) in recipients {
            let seal = public.seal(&info, &message, &[random, &*own_seed.0, &info, &name.0]);
            bytes.put_sized(&seal.expect("a roster admits only keys that can be sealed to"));
        }
        let signature = identity.sign(&derive("key file", &[&bytes]));
        bytes.put(&signature);
        bytes
    }

    /// Reads a key file of `store`, and checks its writer's signature.
    pub fn decode(bytes: &[u8], store: StoreId) -> Result<Self, Malformed> {
        let (signed, signature) = bytes.split_last_chunk::<SIGNATURE_BYTES>().ok_or(Malformed::Short)?;
        let mut from = Reader(signed);
        ensure(from.array()? == MAGIC, "it is not a key file")?;
        let root = StoreRoot::read(&mut from)?;
        ensure(root.id() == store, "it belongs to another store")?;
        let writer = MemberFile::read(&mut from, store)?;
        let statements = from.list(Statement::read)?;
        let key_ids = from.list(Reader::u64)?;
        let recipients = from.list(|from| from.array().map(Hash))?;
        let info = derive("key file info", &[&signed[..signed.len() - from.0.len()]]);
        let seals = recipients.iter().map(|_| from.sized().map(<[u8]>::to_vec)).collect::<Result<_, _>>()?;
        from.finish()?;
        let is_signed = writer.keys.verifier().accepts(&derive("key file", &[signed]), signature);
        ensure(is_signed, "its writer has not signed it")?;
        Ok(Self { root, writer, statements, key_ids, recipients, info, seals })
    }

    /// The keys in the seal for `recipient`, who has this `identity`. There are none unless they are the very keys that the
    /// file's open part names.
    pub fn open(&self, recipient: KeyName, identity: &Identity) -> Option<SharedKeys> {
        let seal = &self.seals[self.recipients.iter().position(|&name| name == recipient)?];
        let message = identity.open(&self.info, seal)?;
        let mut from = Reader(&message);
        let name_key = NameKey(Secret::read(&mut from).ok()?);
        let read_key = |&id| Secret::read(&mut from).map(DataKey).ok().filter(|key| key.id() == id);
        let data_keys = self.key_ids.iter().map(read_key).collect::<Option<_>>()?;
        let is_as_named = from.finish().is_ok() && name_key.hash() == self.root.name_key_hash;
        is_as_named.then_some(SharedKeys { name_key, data_keys })
    }

    /// The keys that its statements call removed.
    pub fn removed(&self) -> BTreeSet<KeyName> {
        let removed = |statement: &Statement| match statement.claim {
            Claim::Remove { keys, .. } => Some(keys),
            Claim::Admit(_) => None,
        };
        self.statements.iter().filter_map(removed).collect()
    }
}
