//! The calls behind `agent repo` and `git-remote-leaflog`.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Call, Io, check_complete};
use crate::error::Result;
use crate::git::{self, Request, Summary};
use crate::store::Store;

#[derive(Serialize, Deserialize)]
pub(crate) struct ListRepositories {
    pub require_complete: bool,
}

impl Call for ListRepositories {
    const NAME: &str = "repo-list";
    type Reply = Vec<Summary>;

    fn run(self, store: &Store, io: &mut Io) -> Result<Self::Reply> {
        check_complete(store.arrived(), self.require_complete, io.caller)?;
        git::repositories(store)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AskRepository {
    pub name: String,
    pub request: Request,
}

impl Call for AskRepository {
    const NAME: &str = "repo";
    type Reply = Box<RawValue>;

    fn run(self, store: &Store, io: &mut Io) -> Result<Self::Reply> {
        git::serve(store, &self.name, self.request, io.input, io.output)
    }
}
