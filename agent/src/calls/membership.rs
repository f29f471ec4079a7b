//! The calls that change who belongs to an encrypted store.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroizing;

use super::{Call, Demand, Io};
use crate::error::Result;
use crate::membership::{RecoveryKey, RemoveOptions, Removed};
use crate::store::{Machine, Store};

/// The recovery key on its way to the service, over the socket that only this user can open.
pub(crate) struct SentKey(pub RecoveryKey);

impl Serialize for SentKey {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.0.0.text())
    }
}

impl<'de> Deserialize<'de> for SentKey {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Zeroizing::new(String::deserialize(from)?).parse().map(Self).map_err(serde::de::Error::custom)
    }
}

/// Takes a machine code.
#[derive(Serialize, Deserialize)]
pub(crate) struct Approve(pub String);

impl Call for Approve {
    const NAME: &str = "machine-approve";
    type Reply = bool;

    fn run(self, store: &Store, _: &mut Io) -> Result<bool> {
        store.approve(&self.0)
    }
}

/// Asks on which machines the owner has yet to decide before a removal.
#[derive(Serialize, Deserialize)]
pub(crate) struct PlanRemoval {
    pub machine: String,
    pub options: RemoveOptions,
}

impl Call for PlanRemoval {
    const NAME: &str = "machine-plan-removal";
    type Reply = Vec<Machine>;

    fn run(self, store: &Store, _: &mut Io) -> Result<Vec<Machine>> {
        store.undecided_by(&self.machine, &self.options)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Remove {
    pub machine: String,
    pub key: SentKey,
    pub options: RemoveOptions,
}

impl Call for Remove {
    const NAME: &str = "machine-remove";
    type Reply = Removed;

    fn demand(&self) -> Demand {
        Demand::Check
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<Removed> {
        store.remove_machine_watched(&self.machine, &self.key.0, &self.options, &io.reporter())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RecoverKeys(pub SentKey);

impl Call for RecoverKeys {
    const NAME: &str = "recover-keys";
    type Reply = ();

    fn catches_up(&self) -> bool {
        false
    }

    fn run(self, store: &Store, _: &mut Io) -> Result<()> {
        store.recover_keys(&self.0.0)
    }
}
