//! Who a machine is: copied homes, twins, retired ids, heirs, and the rule for entries that are gone.
//!
//! A machine that finds that it may not be the only writer of its id takes a new one, and its writes go with it.
//!
//! - A *copied* state is noticed before it writes. The old id's files stay good, and only what the folder lacks of
//!   them is carried over.
//! - A *twin* is noticed from the folder, where either's files may have replaced the other's. Each twin takes a new id
//!   and carries over all that it wrote. The old id is retired: what verifies of its files is still read, and the rest
//!   is no longer awaited.
//! - A machine that finds that another has [taken it over](estate) does as a twin does, since its files may be deleted.
//!
//! This module holds the rules, as functions that read the cache and return what is to be done. The engine does it, in
//! `engine/new_id.rs`.

mod carry;
mod disowned;
pub(crate) mod estate;
pub(crate) mod forks;
mod former_id;
pub(crate) mod gone;
pub(crate) mod lists;
mod retirement;
mod sign;
mod survivor_notes;
pub(crate) mod whereabouts;

pub(crate) use self::carry::Carrier;
pub(crate) use self::disowned::Disowned;
pub(crate) use self::estate::{Estate, Succession};
pub(crate) use self::former_id::{Carried, FormerId, OwnIds};
pub(crate) use self::retirement::Retirement;
pub(crate) use self::sign::Sign;
pub(crate) use self::survivor_notes::SurvivorNote;
