//! The half that runs git and the half that has the store, in one process, so that tests can put the store on a
//! simulated disk.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::path::Path;

use serde_json::value::RawValue;

use super::client::{self, Remote, Transport};
use super::report::Inspection;
use super::{Request, Tidied, pipe_failed, serve};
use crate::error::{Error, Result};
use crate::problem::Problem;
use crate::store::Store;

/// One request as the store gets it.
#[derive(Clone)]
pub struct Call {
    name: String,
    request: Request,
    input: Vec<u8>,
}

impl Call {
    /// Whether it is meant to change the repository.
    pub fn writes(&self) -> bool {
        matches!(self.request, Request::Push(_) | Request::Recompact { .. } | Request::Remove)
    }

    /// Has the store answer it.
    pub fn make(&self, store: &Store, output: &mut dyn Write) -> Result<Box<RawValue>> {
        serve(store, &self.name, self.request.clone(), &mut &self.input[..], output)
    }
}

/// The half that runs git, for one repository. It hands each [`Call`] to `make`.
pub struct Client<'a> {
    /// The repository in the store.
    pub name: &'a str,
    /// Usually [`Call::make`].
    pub make: &'a Make<'a>,
}

type Make<'a> = dyn Fn(Call, &mut dyn Write) -> Result<Box<RawValue>> + 'a;

impl Transport for &Client<'_> {
    fn request(
        &mut self,
        name: &str,
        request: Request,
        from: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<Box<RawValue>> {
        let mut input = Vec::new();
        io::copy(from, &mut input).map_err(pipe_failed)?;
        (self.make)(Call { name: name.into(), request, input }, output)
    }
}

impl Client<'_> {
    /// What the remote helper answers to git's `commands`, and its warnings.
    pub fn converse(mut self: &Self, git_dir: Option<&Path>, commands: &str) -> Result<(String, String)> {
        let mut answers = Vec::new();
        let warnings = RefCell::new(String::new());
        let warn = |text: &str| warnings.borrow_mut().push_str(text);
        let remote = Remote { name: self.name, transport: &mut self };
        client::converse(remote, git_dir, &mut commands.as_bytes(), &mut answers, &warn)?;
        Ok((String::from_utf8(answers).map_err(Error::invalid)?, warnings.take()))
    }

    /// `agent repo recompact`. Returns what it is waiting for.
    pub fn recompact(mut self: &Self) -> Result<Vec<String>> {
        Ok(Remote { name: self.name, transport: &mut self }.recompact(false)?.waiting_for)
    }

    /// `agent repo rm`.
    pub fn remove(mut self: &Self) -> Result<()> {
        Remote { name: self.name, transport: &mut self }.ask::<Tidied>(Request::Remove).map(drop)
    }

    /// The problems that hashing every pack finds.
    pub fn inspect(mut self: &Self) -> Result<Vec<Problem>> {
        let found: Inspection = Remote { name: self.name, transport: &mut self }.ask(Request::Inspect)?;
        Ok(found.problems.into_iter().collect())
    }
}
