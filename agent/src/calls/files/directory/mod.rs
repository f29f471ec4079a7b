//! Storing a whole directory, and reading one out, in bounded memory.

mod batch;
mod compare;
mod exclude;
mod get;
mod put;
mod remove;
mod tally;

pub(crate) use self::exclude::Exclusions;
pub(crate) use self::get::GetDirectory;
pub(crate) use self::put::PutDirectory;
pub(crate) use self::tally::{Outcome, Tally};
