//! The signed statements by which keys are admitted to a store and removed from it.

use super::keys::{Identity, KeyName, PublicKeys, SIGNATURE_BYTES, StoreId};
use super::{derive, serde_as_base64};
use crate::bytes::{Malformed, Reader};
use crate::{Hash, MachineId};

const ADMIT: u8 = 1;
const REMOVE: u8 = 2;

/// What a statement says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// Whoever has these keys is a member for as long as the signer is.
    Admit(PublicKeys),
    /// These keys are shut out for good. Only the recovery key can say so.
    Remove {
        /// The keys.
        keys: KeyName,
        /// The machine on which they were removed, which goes on to take over their machines.
        heir: MachineId,
    },
}

/// A claim with a signature, which has not necessarily been checked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Statement {
    /// What it says.
    pub claim: Claim,
    /// Whose signature it should be.
    pub signer: KeyName,
    signature: [u8; SIGNATURE_BYTES],
}

fn body(claim: &Claim, signer: KeyName) -> Vec<u8> {
    match claim {
        Claim::Admit(keys) => [&[ADMIT][..], &signer.0, &keys.encode()].concat(),
        Claim::Remove { keys, heir } => [&[REMOVE][..], &signer.0, &keys.0, &heir.0].concat(),
    }
}

fn digest(store: StoreId, claim: &Claim, signer: KeyName) -> [u8; 32] {
    derive("statement", &[&store.0, &body(claim, signer)])
}

impl Statement {
    /// Signs a claim about `store`.
    pub fn new(store: StoreId, claim: Claim, identity: &Identity) -> Self {
        let signer = identity.public_keys().name();
        Self { signature: identity.sign(&digest(store, &claim, signer)), claim, signer }
    }

    /// Whether the owner of `keys` has signed it for `store`.
    pub(super) fn is_signed_by(&self, store: StoreId, keys: &PublicKeys) -> bool {
        keys.verifier().accepts(&digest(store, &self.claim, self.signer), &self.signature)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [&body(&self.claim, self.signer)[..], &self.signature].concat()
    }

    pub(super) fn read(from: &mut Reader) -> Result<Self, Malformed> {
        let (kind, signer) = (from.u8()?, Hash(from.array()?));
        let claim = match kind {
            ADMIT => Claim::Admit(PublicKeys::read(from)?),
            REMOVE => Claim::Remove { keys: Hash(from.array()?), heir: MachineId(from.array()?) },
            _ => return Err(Malformed::Invalid("a statement is of no known kind")),
        };
        Ok(Self { claim, signer, signature: from.array()? })
    }

    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::read(&mut Reader(bytes))
    }
}
serde_as_base64!(Statement);
