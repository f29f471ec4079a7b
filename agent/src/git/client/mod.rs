//! The half that runs git: the remote helper, and the commands that need a repository's objects.

mod config;
mod copy;
mod fetch;
mod helper;
mod lookups;
mod options;
mod pack;
mod plan;
mod program;
mod push;
mod temporary;
mod walk;

use std::io::{self, Read, Write};

use leaflog_format::packlog::ObjectFormat;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub(crate) use self::copy::{export_bundle, load_bundle};
pub(crate) use self::helper::converse;
pub(crate) use self::temporary::remove_temporary_dirs;
use super::listing::Listing;
use super::{Request, serve};
use crate::error::{Error, Result};
use crate::store::Store;

/// A way to the store: directly, or through the service.
pub(crate) trait Transport {
    /// Has the store [`serve`] a request.
    fn request(
        &mut self,
        name: &str,
        request: Request,
        input: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<Box<RawValue>>;

    /// Lets other commands have the store until the next request.
    fn release(&mut self) {}
}

impl Transport for &Store {
    fn request(
        &mut self,
        name: &str,
        request: Request,
        input: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<Box<RawValue>> {
        serve(self, name, request, input, output)
    }
}

/// One repository in the store.
pub(crate) struct Remote<'a> {
    pub name: &'a str,
    pub transport: &'a mut dyn Transport,
}

impl Remote<'_> {
    pub fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        self.stream(request, &mut io::empty(), &mut io::sink())
    }

    /// Makes a request that reads `input` or writes `output`, and returns the store's answer.
    fn stream<T: DeserializeOwned>(
        &mut self,
        request: Request,
        input: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<T> {
        serde_json::from_str(self.transport.request(self.name, request, input, output)?.get())
            .map_err(Error::invalid)
    }

    /// The refs of a repository that is to be pushed to. If it does not exist yet, there are none.
    fn list_for_push(&mut self, format: ObjectFormat) -> Result<Listing> {
        self.ask(Request::List { preferred: Some(format), or_empty: true })
    }

    /// The refs of a repository that exists.
    fn list(&mut self, preferred: Option<ObjectFormat>) -> Result<Listing> {
        self.ask(Request::List { preferred, or_empty: false })
    }
}
