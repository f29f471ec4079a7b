//! The rules by which statements and keys pass from machine to machine.

use std::collections::BTreeSet;

use data_encoding::BASE64;
use leaflog_format::encryption::{
    Claim, Identity, KeyFile, KeyId, KeyName, MemberFile, PublicKeys, RecoverySecret, SharedKeys, Standing,
    Statement,
};
use leaflog_format::{Hash, MachineId};

use super::keys::{Keys, OwnKeyFile};

impl Keys {
    /// Whether the key file with this hash has nothing more to tell.
    pub fn has_read(&self, hash: Hash) -> bool {
        self.held.files_read.contains(&hash)
    }

    /// How many such files there are.
    pub fn files_read(&self) -> usize {
        self.held.files_read.len()
    }

    /// Takes in key files, each with its hash. Statements count wherever they are found, but keys only from a member.
    pub fn take_key_files(&mut self, files: &[(Hash, KeyFile)]) {
        // Removals come first, so that a thief's files in the same batch add nothing.
        for (_, file) in files {
            let removals =
                file.statements.iter().filter(|statement| matches!(statement.claim, Claim::Remove { .. }));
            self.take_statements(&Vec::from_iter(removals.cloned()));
        }
        // One file may make a member of the signer of another's statements.
        let mut known = None;
        while known.replace(self.roster.statements().len()) != Some(self.roster.statements().len()) {
            files.iter().for_each(|(_, file)| self.take_statements(&file.statements));
        }
        // A member passes on what it took from anyone. That can only add keys that are cut off, and so no member.
        for (_, file) in files {
            if self.is_from_member(file) {
                self.roster.take_from_member(&file.statements);
            }
        }
        for (hash, file) in files {
            self.note_machine(&file.writer);
            let is_from_member = self.is_from_member(file);
            if is_from_member {
                self.note_seals(file);
                self.take_keys(file.open(self.name(), self.identity()));
            }
            // Any other writer may yet become a member.
            if is_from_member || self.roster.standing(file.writer.keys.name()) == Standing::Removed {
                self.held.files_read.insert(*hash);
            }
        }
    }

    /// Takes those of one key file's statements that the recovery key or a member has signed.
    pub fn take_statements(&mut self, statements: &[Statement]) {
        self.roster.take_signed_by_members(statements);
    }

    fn is_from_member(&self, file: &KeyFile) -> bool {
        self.roster.members().contains(&file.writer.keys.name())
    }

    /// Remembers whose keys a machine has, unless nobody has ever admitted those. The first word on a machine stands.
    pub fn note_machine(&mut self, member: &MemberFile) {
        if self.roster.standing(member.keys.name()) != Standing::Stranger {
            self.held.machines.entry(member.id()).or_insert(member.keys.name());
        }
    }

    /// Notes who has been given which keys by a member's file, and which removals its writer knew of.
    fn note_seals(&mut self, file: &KeyFile) {
        for &recipient in file.recipients.iter().filter(|name| self.roster.members().contains(name)) {
            self.held.sealed_to.entry(recipient).or_default().extend(&file.key_ids);
        }
        self.held.removals_heard.entry(file.writer.id()).or_default().extend(file.removed());
    }

    fn take_keys(&mut self, opened: Option<SharedKeys>) {
        let Some(SharedKeys { name_key, data_keys }) = opened else { return };
        self.held.name_key = Some(name_key);
        for key in data_keys {
            self.held.data_keys.entry(key.id()).or_insert(key);
        }
    }

    /// Takes the keys that members have sealed to the recovery key in these `files`, which have been taken in before. It
    /// admits this machine too, unless that is a member already or has been removed.
    pub fn recover(&mut self, recovery: &RecoverySecret, files: &[(Hash, KeyFile)]) {
        let identity = recovery.identity();
        let name = self.held.root.recovery.name();
        self.held.name_key = Some(recovery.name_key());
        if matches!(self.standing(), Standing::Stranger | Standing::CutOff) {
            self.state(Claim::Admit(self.held.public.clone()), &identity);
        }
        for (_, file) in files {
            let has_news = file.key_ids.iter().any(|&id| self.data_key(id).is_none());
            if has_news && self.is_from_member(file) {
                self.take_keys(file.open(name, &identity));
            }
        }
    }

    fn state(&mut self, claim: Claim, signer: &Identity) {
        self.roster.take_signed_by_members(&[Statement::new(self.store(), claim, signer)]);
    }

    /// Admits a newcomer in this machine's name.
    pub fn admit(&mut self, newcomer: &PublicKeys) {
        self.state(Claim::Admit(newcomer.clone()), &self.identity().clone());
    }

    /// In the name of the recovery key, removes some keys and admits others again. `heir` is this machine.
    pub fn remove(
        &mut self,
        recovery: &RecoverySecret,
        removed: &BTreeSet<KeyName>,
        kept: &BTreeSet<KeyName>,
        heir: MachineId,
    ) {
        let identity = recovery.identity();
        for public in Vec::from_iter(kept.iter().filter_map(|&name| self.roster.keys(name).cloned())) {
            self.state(Claim::Admit(public), &identity);
        }
        removed.iter().for_each(|&keys| self.state(Claim::Remove { keys, heir }, &identity));
    }

    /// Whether `me` has to write a key file: it has none, it knows of a new removal, or some member lacks one of its keys.
    pub(super) fn is_key_file_due(&self, me: MachineId) -> bool {
        let has_file = self.held.own_file.as_ref().is_some_and(|file| file.machine == me);
        let is_any_lacked = || self.held.data_keys.keys().any(|&id| self.is_lacked(id));
        self.may_write()
            && (!has_file || !self.has_heard_of_removals(me) || is_any_lacked())
            && !self.has_too_many_members()
    }

    /// Whether some member has not been given this key.
    fn is_lacked(&self, key: KeyId) -> bool {
        let lacks = |member| self.held.sealed_to.get(member).is_none_or(|sealed| !sealed.contains(&key));
        self.roster.members().iter().any(lacks)
    }

    /// Whether no key file can hold them all. Keys then stay where they are until a removal has made room.
    pub fn has_too_many_members(&self) -> bool {
        // Each file has its writer's own key, and needs room for one more if the others are ever to be passed on.
        KeyFile::room_for_keys(&self.roster) < 2
    }

    /// Goes by these `files`, which are all that the folder has whole, for who has been given which keys. So if a file has been
    /// lost, this machine writes one in its place.
    pub fn heed_lost_key_files(&mut self, files: &[(Hash, KeyFile)]) {
        self.held.sealed_to.clear();
        let own = KeyFile::decode(&self.own_file_bytes(), self.store()).ok();
        for file in files.iter().map(|(_, file)| file).chain(&own) {
            if self.is_from_member(file) {
                self.note_seals(file);
            }
        }
    }

    /// Whether this machine is a member, has been given the name key, and has a way to pass on its own key.
    pub fn may_write(&self) -> bool {
        self.is_member() && self.held.name_key.is_some() && !self.is_crowded_out()
    }

    /// Whether this machine has joined a store that has too many members for its first key file.
    pub fn is_crowded_out(&self) -> bool {
        self.is_member() && self.held.own_file.is_none() && self.has_too_many_members()
    }

    pub(super) fn write_key_file(&mut self, me: MachineId, random: &[u8; 32]) {
        let (Some(writer), Some(name_key)) = (self.member_file(me), self.held.name_key.clone()) else {
            return;
        };
        // They all fit, unless a thief has made up a great many. Further files then follow with those that are still lacked.
        let mut ids = Vec::from_iter(self.held.data_keys.keys().copied());
        ids.sort_by_cached_key(|&id| (id != self.own_key().0, !self.is_lacked(id)));
        ids.truncate(KeyFile::room_for_keys(&self.roster));
        let keys = SharedKeys {
            name_key,
            data_keys: ids.iter().map(|id| self.held.data_keys[id].clone()).collect(),
        };
        let bytes = KeyFile::encode(&self.held.root, &writer, self.identity(), &self.roster, &keys, random);
        self.note_seals(&KeyFile::decode(&bytes, self.store()).expect("it has just been encoded"));
        let hash = Hash::of(&bytes);
        self.held.files_read.insert(hash);
        self.held.own_file = Some(OwnKeyFile { machine: me, hash, base64: BASE64.encode(&bytes) });
    }

    /// The hash of the latest key file of `me`, if it has written one.
    pub fn own_file_hash(&self, me: MachineId) -> Option<Hash> {
        self.held.own_file.as_ref().filter(|file| file.machine == me).map(|file| file.hash)
    }

    /// The bytes of that file.
    pub fn own_file_bytes(&self) -> Vec<u8> {
        let decoded = self.held.own_file.as_ref().map(|file| BASE64.decode(file.base64.as_bytes()));
        decoded.and_then(Result::ok).unwrap_or_default()
    }
}
