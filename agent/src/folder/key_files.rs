//! Reads the `member` files and the key files of an encrypted store into the keyring, and publishes this machine's own.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::encryption::{
    KeyFile, MAX_KEY_FILE_BYTES, MEMBER_FILE_BYTES, MemberFile, RecoverySecret, StoreId, names,
};
use leaflog_format::{Hash, MachineId};

use super::{Check, Fingerprint, Folder, Layout};
use crate::error::Result;
use crate::keyring::Keys;
use crate::problem::Reason;

/// The name under which it is remembered how all key files together looked.
const KEY_FILES: &str = "keys";

/// What lies in the folder beside the files of the store's members. None of it is ever read as data.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Outsiders {
    /// The machines that have a `member` file, and that nobody has admitted.
    pub applicants: BTreeMap<MachineId, MemberFile>,
    /// The directories that are named like a machine's, and whose `member` file is missing or wrong.
    pub unknown: BTreeSet<MachineId>,
    /// The top of the folder, unless it could not be listed.
    pub layout: Option<Layout>,
}

/// The key files that were of no use when they were last read, by name. Each is read again once it has changed, or once
/// the number of known statements has.
pub(super) type SetAside = BTreeMap<String, (Fingerprint, usize)>;

impl Folder {
    /// Each machine's key files, with the hashes in their names. What cannot be listed now is found by a later look.
    fn key_file_names(&self) -> Vec<(MachineId, Hash)> {
        let hashes_of = |machine| {
            let listed = self.list(&names::keys_dir(machine)).unwrap_or_default();
            listed.into_iter().filter_map(move |name| Some((machine, name.parse().ok()?)))
        };
        self.machine_dirs().unwrap_or_default().into_iter().flat_map(hashes_of).collect()
    }

    /// The key file, unless it is cut, garbled or forged. It fails only if the file cannot be read.
    fn key_file(&self, store: StoreId, machine: MachineId, hash: Hash) -> Result<Option<KeyFile>, Reason> {
        let bytes = match self.read(&names::key_file(machine, hash), MAX_KEY_FILE_BYTES) {
            Err(problem) if problem.reason.may_be_whole() => return Err(problem.reason),
            read => read.ok().filter(|bytes| Hash::of(bytes) == hash),
        };
        Ok(bytes
            .and_then(|bytes| KeyFile::decode(&bytes, store).ok())
            .filter(|file| file.writer.id() == machine))
    }

    /// Every key file of `store` that can be read, with its hash. This must be the directory of that store.
    pub fn key_files(&self, store: StoreId) -> Vec<(Hash, KeyFile)> {
        let read = |(machine, hash)| Some((hash, self.key_file(store, machine, hash).ok()??));
        self.key_file_names().into_iter().filter_map(read).collect()
    }

    /// The key files that may have something to tell a machine which knows what `keys` does, and those that are set aside now.
    fn new_key_files(&self, keys: &Keys) -> (Vec<(Hash, KeyFile)>, SetAside) {
        let before = self.memory.set_aside.lock().clone();
        let mut set_aside = SetAside::new();
        let mut files = Vec::new();
        for (machine, hash) in self.key_file_names().into_iter().filter(|&(_, hash)| !keys.has_read(hash)) {
            let name = names::key_file(machine, hash);
            let Ok(version) = self.stat(&name) else { continue };
            let state = (version.fingerprint(), keys.roster().statements().len());
            if before.get(&name) != Some(&state) {
                let Ok(file) = self.key_file(keys.store(), machine, hash) else { continue };
                files.extend(file.map(|file| (hash, file)));
            }
            set_aside.insert(name, state);
        }
        (files, set_aside)
    }

    /// Takes in the statements and the keys that have arrived, and says whether there was any news. In a plain store it does
    /// nothing. It must come before the other machines' files are read, so that a removal stops that.
    pub fn learn_keys(&self) -> Result<bool> {
        let Some(keyring) = &self.keyring else { return Ok(false) };
        let before = keyring.keys();
        // A new statement may make a member of the writer of a file that was set aside.
        loop {
            let keys = keyring.keys();
            let (files, set_aside) = self.new_key_files(&keys);
            if !files.is_empty() {
                keyring.change(|keys| {
                    keys.take_key_files(&files);
                    Ok(())
                })?;
            }
            *self.memory.set_aside.lock() = set_aside;
            if keyring.keys().roster().statements().len() == keys.roster().statements().len() {
                break;
            }
        }
        let mut outsiders = self.find_outsiders(&keyring.keys());
        if !outsiders.applicants.is_empty() {
            keyring.change(|keys| {
                outsiders.applicants.values().for_each(|member| keys.note_machine(member));
                outsiders.applicants.retain(|id, _| !keys.machines().contains_key(id));
                Ok(())
            })?;
        }
        let has_new_outsiders =
            std::mem::replace(&mut *self.memory.outsiders.lock(), outsiders.clone()) != outsiders;
        Ok(has_new_outsiders || !std::sync::Arc::ptr_eq(&before, &keyring.keys()))
    }

    /// Looks at the directories of the machines that `keys` does not know.
    fn find_outsiders(&self, keys: &Keys) -> Outsiders {
        let mut outsiders = Outsiders { layout: self.layout().ok(), ..Outsiders::default() };
        for id in
            self.machine_dirs().unwrap_or_default().into_iter().filter(|id| !keys.machines().contains_key(id))
        {
            let bytes = self.read(&names::member_file(id), MEMBER_FILE_BYTES as u64).unwrap_or_default();
            match MemberFile::decode(&bytes, keys.store()) {
                Ok(member) if member.id() == id => _ = outsiders.applicants.insert(id, member),
                _ => _ = outsiders.unknown.insert(id),
            }
        }
        outsiders
    }

    /// What the last [`learn_keys`](Self::learn_keys) has found. It does not touch the folder.
    pub fn outsiders(&self) -> Outsiders {
        self.memory.outsiders.lock().clone()
    }

    /// Takes every key that has been sealed to the store's recovery key, and has that key admit this machine.
    pub fn recover_keys(&self, recovery: &RecoverySecret) -> Result<()> {
        let Some(keyring) = &self.keyring else { return Ok(()) };
        let files = self.key_files(keyring.keys().store());
        keyring.change(|keys| {
            keys.take_key_files(&files);
            keys.recover(recovery, &files);
            Ok(())
        })
    }

    /// Makes sure that each member and the recovery key could still get every key out of the folder, by having this machine write a key file
    /// if another's has been lost. It reads the key files only if any has changed since the last call.
    pub fn look_over_key_files(&self) -> Result<()> {
        let Some(keyring) = self.keyring.as_ref().filter(|_| !self.is_guest()) else { return Ok(()) };
        let names = self.key_file_names().into_iter().map(|(machine, hash)| names::key_file(machine, hash));
        let versions = names.filter_map(|name| self.stat(&name).ok());
        let all = versions.fold(Fingerprint::NO_FILES, |all, version| all.and(version.fingerprint()));
        // A file may have come, been read and gone again since the last call.
        let read = Hash::of(&keyring.keys().files_read().to_be_bytes());
        if !self.verified().has_passed(Check::Published, KEY_FILES, all, read) {
            let files = self.key_files(keyring.keys().store());
            keyring.change(|keys| {
                keys.heed_lost_key_files(&files);
                Ok(())
            })?;
            self.verified().remember(Check::Published, KEY_FILES, all, read);
        }
        Ok(())
    }

    /// The key files whose bytes are not those that their names stand for.
    pub fn damaged_key_files(&self) -> Vec<String> {
        let Some(keyring) = &self.keyring else { return Vec::new() };
        let is_damaged =
            |&(machine, hash): &_| matches!(self.key_file(keyring.keys().store(), machine, hash), Ok(None));
        self.key_file_names()
            .into_iter()
            .filter(is_damaged)
            .map(|(machine, hash)| names::key_file(machine, hash))
            .collect()
    }

    /// This machine's `member` file and its latest key file, as far as the folder lacks them, each with its bytes.
    pub fn unpublished_keys(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let Some(keyring) = &self.keyring else { return Ok(Vec::new()) };
        keyring.renew_key_file(self.me)?;
        let keys = keyring.keys();
        let member = || keys.member_file(self.me).map(|file| file.encode()).unwrap_or_default();
        let key_file = keys.own_file_hash(self.me).filter(|_| keys.may_write());
        let key_file = key_file.map(|hash| names::key_file(self.me, hash));
        Ok(self
            .unless_published(names::member_file(self.me), member)
            .into_iter()
            .chain(key_file.and_then(|name| self.unless_published(name, || keys.own_file_bytes())))
            .collect())
    }

    /// A file that never changes, with its bytes, unless the folder has it.
    fn unless_published(&self, name: String, bytes: impl Fn() -> Vec<u8>) -> Option<(String, Vec<u8>)> {
        let Ok(version) = self.stat(&name) else { return Some((name, bytes())) };
        if self.verified().has_passed(Check::Published, &name, version.fingerprint(), Hash::default()) {
            return None;
        }
        let bytes = bytes();
        match self.read(&name, bytes.len() as u64) {
            Ok(found) if found == bytes => {
                self.verified().remember(Check::Published, &name, version.fingerprint(), Hash::default());
                None
            }
            // A placeholder has lost nothing.
            Err(problem) if problem.reason.may_be_whole() => None,
            _ => Some((name, bytes)),
        }
    }
}
