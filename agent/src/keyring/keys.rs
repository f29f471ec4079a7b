//! What a keyring holds at one moment.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::encryption::{
    Code, DataKey, Identity, KeyId, KeyName, MemberFile, NameKey, PublicKeys, Roster, Salt, Secret, Standing,
    Statement, StoreId, StoreRoot,
};
use leaflog_format::{Hash, MachineId, Time};
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub(crate) struct Keys {
    pub(super) held: Held,
    pub(super) roster: Roster,
    store: StoreId,
    identity: Identity,
    name: KeyName,
    /// The one key that this machine encrypts with. It changes with each removal that becomes known.
    own_key: (KeyId, DataKey),
}

/// The content of `keys.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    held: Held,
    statements: Vec<Statement>,
}

/// All that is saved, but for the statements.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Held {
    pub root: StoreRoot,
    /// This machine's member key, and the public keys that follow from it.
    secret: Secret,
    pub public: PublicKeys,
    /// The salt of each id that this machine has had.
    salts: BTreeMap<MachineId, Salt>,
    /// It comes with the first data keys.
    pub name_key: Option<NameKey>,
    pub data_keys: BTreeMap<KeyId, DataKey>,
    /// Whose keys each machine has. Machines that nobody has ever admitted are left out, except for this one.
    pub machines: BTreeMap<MachineId, KeyName>,
    /// The key files that have nothing more to tell.
    pub files_read: BTreeSet<Hash>,
    /// The data keys that some member's key file gives to each member.
    pub sealed_to: BTreeMap<KeyName, BTreeSet<KeyId>>,
    /// The removed keys that each machine's key files name.
    pub removals_heard: BTreeMap<MachineId, BTreeSet<KeyName>>,
    /// When this machine learned of each removal.
    removed_since: BTreeMap<KeyName, Time>,
    /// This machine's latest key file. It has every removal that the earlier ones had.
    pub own_file: Option<OwnKeyFile>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct OwnKeyFile {
    pub machine: MachineId,
    pub hash: Hash,
    pub base64: String,
}

impl Keys {
    pub(super) fn new(root: StoreRoot, statements: Vec<Statement>, secret: Secret) -> Self {
        let held = Held {
            root,
            public: Identity::of(&secret).public_keys(),
            secret,
            salts: BTreeMap::new(),
            name_key: None,
            data_keys: BTreeMap::new(),
            machines: BTreeMap::new(),
            files_read: BTreeSet::new(),
            sealed_to: BTreeMap::new(),
            removals_heard: BTreeMap::new(),
            removed_since: BTreeMap::new(),
            own_file: None,
        };
        Self::from_saved(Saved { held, statements })
    }

    pub(super) fn from_saved(Saved { held, statements }: Saved) -> Self {
        let roster = Roster::of_checked(&held.root, statements);
        let store = held.root.id();
        let own_key = DataKey::of_member(&held.secret, store, &roster.removed());
        Self {
            identity: Identity::of(&held.secret),
            name: held.public.name(),
            own_key: (own_key.id(), own_key),
            held,
            roster,
            store,
        }
    }

    pub(super) fn to_saved(&self) -> Saved {
        Saved { held: self.held.clone(), statements: self.roster.statements().iter().cloned().collect() }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.held == other.held && self.roster.statements().len() == other.roster.statements().len()
    }

    /// Moves on to the data key that goes with the removals which are known now. Every change ends with this.
    pub(super) fn follow_removals(&mut self, now: Time) {
        let removed = self.roster.removed();
        let own_key = DataKey::of_member(&self.held.secret, self.store, &removed);
        self.own_key = (own_key.id(), own_key.clone());
        if self.is_member() {
            self.held.data_keys.insert(own_key.id(), own_key);
        }
        for key in removed {
            self.held.removed_since.entry(key).or_insert(now);
        }
    }

    pub(super) fn add_own_id(&mut self, salt: Salt) -> MachineId {
        let id = self.member_file_with(salt).id();
        self.held.salts.insert(id, salt);
        self.held.machines.insert(id, self.name);
        id
    }

    fn member_file_with(&self, salt: Salt) -> MemberFile {
        MemberFile::new(self.store, &self.identity, self.held.public.clone(), salt)
    }

    /// The `member` file of one of this machine's ids.
    pub fn member_file(&self, id: MachineId) -> Option<MemberFile> {
        self.held.salts.get(&id).map(|&salt| self.member_file_with(salt))
    }

    pub fn store(&self) -> StoreId {
        self.store
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// What statements call this machine's keys.
    pub fn name(&self) -> KeyName {
        self.name
    }

    pub fn standing(&self) -> Standing {
        self.roster.standing(self.name)
    }

    pub fn is_member(&self) -> bool {
        self.standing() == Standing::Member
    }

    /// The code with which a newcomer recognises this store, and is sure to know of each removal that this machine does.
    pub fn store_code(&self) -> Code {
        self.held.root.code(&self.roster.removed())
    }

    /// The code with which a member approves this machine.
    pub fn machine_code(&self) -> Code {
        self.held.public.code(self.store)
    }

    pub fn own_key(&self) -> (KeyId, &DataKey) {
        (self.own_key.0, &self.own_key.1)
    }

    pub fn data_key(&self, id: KeyId) -> Option<&DataKey> {
        self.held.data_keys.get(&id)
    }

    pub fn name_key(&self) -> Option<&NameKey> {
        self.held.name_key.as_ref()
    }

    /// Each machine that is or was a member, and this one, with the name of its keys.
    pub fn machines(&self) -> &BTreeMap<MachineId, KeyName> {
        &self.held.machines
    }

    /// The keys that sign the files of one of those machines.
    pub fn signer(&self, machine: MachineId) -> Option<&PublicKeys> {
        let name = *self.held.machines.get(&machine)?;
        if name == self.name { Some(&self.held.public) } else { self.roster.keys(name) }
    }

    /// Whether another machine has stopped being a member, because it has been removed or cut off.
    pub fn is_shut_out(&self, machine: MachineId) -> bool {
        let is_no_member = |&name: &KeyName| name != self.name && !self.roster.members().contains(&name);
        self.held.machines.get(&machine).is_some_and(is_no_member)
    }

    /// When this machine learned that a key is removed.
    pub fn removed_since(&self, key: KeyName) -> Option<Time> {
        self.held.removed_since.get(&key).copied()
    }

    /// Whether any key file of a machine has been read while that was a member.
    pub fn has_key_file_of(&self, machine: MachineId) -> bool {
        self.held.removals_heard.contains_key(&machine)
    }

    /// Whether a machine's key files show that it knows of every removal that this one does.
    pub fn has_heard_of_removals(&self, machine: MachineId) -> bool {
        let heard = self.held.removals_heard.get(&machine);
        self.held.removed_since.keys().all(|key| heard.is_some_and(|heard| heard.contains(key)))
    }
}
