//! Admits a machine that waits for approval.

use leaflog_format::encryption::{Code, Standing};

use super::keyring_of_member;
use crate::error::{Error, ErrorKind, Result};
use crate::store::Store;

impl Store {
    /// Admits to an encrypted store the machine that shows this [machine code](crate::Encryption::machine_code), and says
    /// whether it was not a member before. That machine can then read everything, past and future.
    ///
    /// The code must come from that machine's own screen. It is what proves that the request is not the cloud's.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) for a mistyped code, and [`Pending`](ErrorKind::Pending) if no request with that code
    /// has arrived.
    pub fn approve(&self, machine_code: &str) -> Result<bool> {
        let code = Code::of_machine(machine_code).map_err(Error::invalid)?;
        self.catch_up()?;
        let now = self.published();
        let keyring = keyring_of_member(&now, "there is nobody to approve")?;
        let keys = keyring.keys();
        let applicants = now.shared.folder.outsiders().applicants;
        let known = keys.machines().keys().filter_map(|&machine| keys.signer(machine));
        let mut candidates = applicants.values().map(|member| &member.keys).chain(known);
        let Some(newcomer) = candidates.find(|public| public.code(keys.store()) == code) else {
            return Err(Error::new(
                ErrorKind::Pending,
                "no machine with this code has asked to join this store; if it has just asked, let the folder sync and try \
                 again",
            ));
        };
        let standing = keys.roster().standing(newcomer.name());
        if standing == Standing::Removed {
            return Err(Error::refused(
                "that machine has been removed, and its keys can never return; it has to join anew",
            ));
        }
        if standing != Standing::Member {
            keyring.change(|keys| {
                keys.admit(newcomer);
                Ok(())
            })?;
        }
        // An approval that is repeated may have been lost on its way.
        now.shared.folder.look_over_key_files()?;
        self.catch_up()?;
        self.flush().map(|()| standing != Standing::Member)
    }
}
