//! A database that lives inside any synced folder.

mod error;
mod folder;
mod host;
mod objects;
mod problem;
mod sorter;

pub use error::{Error, ErrorKind, Result};
pub use problem::{Problem, Reason};

/// The engine's parameters, for Leaflog's own tests. Nothing here is stable.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::host::*;
}
