//! Who belongs to an encrypted store: approving a newcomer, removing a stolen machine, and what every member then has to do.
//!
//! The statements themselves are kept and passed on by the [keyring](crate::keyring).

mod approve;
mod inherit;
mod recovery_key;
mod remove;
mod status;

use std::time::Duration;

pub use self::recovery_key::RecoveryKey;
pub use self::remove::{RemoveOptions, Removed};
use crate::error::{Error, Result};
use crate::keyring::Keyring;
use crate::store::{Feature, Published, Status, Store};

/// Takes over what this machine has verified of machines that are shut out, and adds to the status.
pub(crate) struct Members;

impl Feature for Members {
    fn before_announcing(&self, store: &Store) -> Result<()> {
        inherit::take_over_what_is_due(store);
        Ok(())
    }

    fn maintain(&self, store: &Store) -> Result<Duration> {
        if !inherit::due(&store.published()).is_empty()
            && store.with_engine(|engine| Ok(engine.take_duty_turn()))?
        {
            inherit::take_over_what_is_due(store);
        }
        Ok(Duration::MAX)
    }

    fn add_to_status(&self, now: &Published, status: &mut Status) -> Result<()> {
        status::add(now, status);
        Ok(())
    }
}

/// The keyring, if this machine may change who belongs to the store. `what` is the work, for the error.
fn keyring_of_member<'a>(now: &'a Published, what: &str) -> Result<&'a Keyring> {
    let folder = &now.shared.folder;
    match folder.keyring() {
        None => Err(Error::refused(format_args!(
            "this store is not encrypted, so whoever can write to its folder belongs to it, and {what}"
        ))),
        Some(_) if folder.is_guest() => Err(folder.guest_error()),
        Some(_) if !folder.is_present() => Err(folder.absent()),
        Some(keyring) => Ok(keyring),
    }
}
