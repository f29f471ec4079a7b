//! Who belongs to a store, by the statements that one machine knows.
//!
//! The *members* are the keys that can be reached from the recovery key through admissions, without passing through a removed
//! key. Say that the recovery key admits a laptop, and the laptop admits a phone. Removing the laptop then cuts the phone off
//! too, unless somebody else admits it. So a thief gains nothing by admitting spare keys.

use std::collections::{BTreeMap, BTreeSet};

use super::keys::{KeyName, PublicKeys, StoreId, StoreRoot};
use super::statement::{Claim, Statement};
use crate::MachineId;

const MANY_STATEMENTS: usize = 1000;

/// How one key stands to the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It belongs to the store.
    Member,
    /// It was a member through a key that has been removed. A new admission makes it one again.
    CutOff,
    /// It is shut out for good.
    Removed,
    /// Nobody has admitted it.
    Stranger,
}

/// Statements whose signatures have been checked, and what follows from them.
#[derive(Clone)]
pub struct Roster {
    store: StoreId,
    recovery: KeyName,
    statements: BTreeSet<Statement>,
    /// The recovery key's public keys, and all that have ever been admitted.
    keys: BTreeMap<KeyName, PublicKeys>,
    /// The keys that each signer has admitted.
    admitted: BTreeMap<KeyName, BTreeSet<KeyName>>,
    /// Each removed key, with the machines that have said that they take over its data.
    heirs: BTreeMap<KeyName, BTreeSet<MachineId>>,
    members: BTreeSet<KeyName>,
}

impl Roster {
    /// A roster of statements that have been checked before.
    pub fn of_checked(root: &StoreRoot, statements: impl IntoIterator<Item = Statement>) -> Self {
        let recovery = root.recovery.name();
        let mut roster = Self {
            store: root.id(),
            recovery,
            statements: BTreeSet::new(),
            keys: BTreeMap::from([(recovery, root.recovery.clone())]),
            admitted: BTreeMap::new(),
            heirs: BTreeMap::new(),
            members: BTreeSet::new(),
        };
        statements.into_iter().for_each(|statement| roster.insert(statement));
        roster.members = roster.members_if(&roster.removed(), &BTreeSet::new());
        roster
    }

    fn insert(&mut self, statement: Statement) {
        match &statement.claim {
            Claim::Admit(keys) => {
                self.admitted.entry(statement.signer).or_default().insert(keys.name());
                self.keys.insert(keys.name(), keys.clone());
            }
            Claim::Remove { keys, heir } => _ = self.heirs.entry(*keys).or_default().insert(*heir),
        }
        self.statements.insert(statement);
    }

    /// Takes those of one file's statements that the recovery key or a member has signed. Nobody else can make a roster grow.
    pub fn take_signed_by_members(&mut self, offered: &[Statement]) {
        self.take(offered, Self::may_admit);
    }

    /// Takes those of `offered` that anyone has signed who has ever been admitted. They must come from a member, which
    /// passes on what it took while the signer was one too. Such statements say who has been cut off.
    pub fn take_from_member(&mut self, offered: &[Statement]) {
        self.take(offered, |_, _| true);
    }

    fn take(&mut self, offered: &[Statement], may_sign: impl Fn(&Self, KeyName) -> bool) {
        let mut waiting: Vec<_> = offered.iter().filter(|new| !self.statements.contains(new)).collect();
        // Removals come first, so that they stop the admissions that come with them.
        waiting.sort_by_key(|statement| matches!(statement.claim, Claim::Admit(_)));
        while let Some(at) = waiting
            .iter()
            .position(|next| self.keys.contains_key(&next.signer) && may_sign(self, next.signer))
        {
            let statement = waiting.remove(at);
            // No member passes on a false statement, and whoever has could make a reader check any number of them.
            if !self.is_valid(statement) {
                return;
            }
            self.insert(statement.clone());
            match &statement.claim {
                Claim::Admit(keys) if !self.admitted.contains_key(&keys.name()) => {
                    self.add_newcomer(keys.name(), statement.signer)
                }
                _ => self.members = self.members_if(&self.removed(), &BTreeSet::new()),
            }
        }
    }

    /// Follows the admission of a key that has admitted nobody, and so can change the standing of no other.
    fn add_newcomer(&mut self, key: KeyName, signer: KeyName) {
        if self.may_admit(signer) && !self.heirs.contains_key(&key) {
            self.members.insert(key);
        }
    }

    fn may_admit(&self, signer: KeyName) -> bool {
        signer == self.recovery || self.members.contains(&signer)
    }

    fn is_valid(&self, statement: &Statement) -> bool {
        let is_allowed = match &statement.claim {
            Claim::Admit(keys) => keys.are_usable() && keys.name() != self.recovery,
            Claim::Remove { keys, .. } => statement.signer == self.recovery && *keys != self.recovery,
        };
        is_allowed && statement.is_signed_by(self.store, &self.keys[&statement.signer])
    }

    /// The keys that would be members if just these were `removed`, and the recovery key had admitted those that are `kept`.
    pub fn members_if(&self, removed: &BTreeSet<KeyName>, kept: &BTreeSet<KeyName>) -> BTreeSet<KeyName> {
        let mut members = kept - removed;
        let mut unfollowed = Vec::from_iter(members.iter().copied().chain([self.recovery]));
        while let Some(signer) = unfollowed.pop() {
            let admitted = self.admitted.get(&signer).into_iter().flatten().copied();
            unfollowed.extend(admitted.filter(|key| !removed.contains(key) && members.insert(*key)));
        }
        members
    }

    /// All its statements.
    pub fn statements(&self) -> &BTreeSet<Statement> {
        &self.statements
    }

    /// The statements for a key file. That is all of them, unless there are very many. Those that no longer make anybody a
    /// member are then left out, so that a thief cannot make the file with its own removal too long to be read.
    pub fn statements_to_pass_on(&self) -> Vec<&Statement> {
        let has_room = self.statements.len() <= MANY_STATEMENTS;
        self.statements.iter().filter(|statement| has_room || self.may_admit(statement.signer)).collect()
    }

    /// The members. The recovery key is not among them.
    pub fn members(&self) -> &BTreeSet<KeyName> {
        &self.members
    }

    /// The keys that are removed.
    pub fn removed(&self) -> BTreeSet<KeyName> {
        self.heirs.keys().copied().collect()
    }

    /// The machines on which a key was removed.
    pub fn heirs_of(&self, key: KeyName) -> impl Iterator<Item = MachineId> {
        self.heirs.get(&key).into_iter().flatten().copied()
    }

    /// The public keys of the recovery key, or of one that has ever been admitted.
    pub fn keys(&self, name: KeyName) -> Option<&PublicKeys> {
        self.keys.get(&name)
    }

    /// Whom a key file is sealed to: the recovery key and each member.
    pub fn recipients(&self) -> impl Iterator<Item = (KeyName, &PublicKeys)> {
        std::iter::once(&self.recovery).chain(&self.members).map(|name| (*name, &self.keys[name]))
    }

    /// How a key stands.
    pub fn standing(&self, key: KeyName) -> Standing {
        if self.members.contains(&key) {
            Standing::Member
        } else if self.heirs.contains_key(&key) {
            Standing::Removed
        } else if self.keys.contains_key(&key) && key != self.recovery {
            Standing::CutOff
        } else {
            Standing::Stranger
        }
    }
}
