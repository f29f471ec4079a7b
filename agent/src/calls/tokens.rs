//! Calls on the tokens for parts of the tree.

use serde::{Deserialize, Serialize};

use super::{Call, Io};
use crate::error::Result;
use crate::store::Store;
use crate::tokens::Grant;

/// Replies with the new token's secret.
#[derive(Serialize, Deserialize)]
pub(crate) struct AddToken {
    pub name: String,
    pub path: String,
    pub read_only: bool,
}

impl Call for AddToken {
    const NAME: &str = "add-token";
    type Reply = String;

    fn run(self, store: &Store, _: &mut Io) -> Result<String> {
        store.add_token(&self.name, &self.path, self.read_only)
    }

    fn catches_up(&self) -> bool {
        false
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ListTokens;

impl Call for ListTokens {
    const NAME: &str = "list-tokens";
    type Reply = Vec<Grant>;

    fn run(self, store: &Store, _: &mut Io) -> Result<Vec<Grant>> {
        store.grants()
    }

    fn catches_up(&self) -> bool {
        false
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RevokeToken(pub String);

impl Call for RevokeToken {
    const NAME: &str = "revoke-token";
    type Reply = ();

    fn run(self, store: &Store, _: &mut Io) -> Result<()> {
        store.revoke_token(&self.0)
    }

    fn catches_up(&self) -> bool {
        false
    }
}
