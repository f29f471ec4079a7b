//! A *guest* is a machine that has joined a folder which it cannot write, such as a backup or a read-only share. It has
//! a state and a cache like any other, but no directory in the folder. It reads everything, and refuses every write.
//!
//! A machine that is no member of an encrypted store refuses writes in the same way, although it has a directory.

use leaflog_format::MachineId;

use super::Writer;
use crate::error::Result;

impl Writer {
    /// Lets a guest write if its directory can now be created, and says whether that has happened.
    pub fn stop_being_guest(&mut self) -> Result<bool> {
        let folder = &self.shared.folder;
        let may_write = self.state.is_guest() && folder.is_present() && folder.create_own_dir().is_ok();
        if may_write {
            self.set_guest_of(&[])?;
        }
        Ok(may_write)
    }

    /// Makes this machine a guest in the store of these `machines`, or with none a machine like any other.
    pub fn set_guest_of(&mut self, machines: &[MachineId]) -> Result<()> {
        self.save_state(|state| state.guest_of = machines.to_vec())?;
        self.shared.folder.set_guest_of(machines);
        Ok(())
    }

    pub fn lacks_own_dir(&self) -> bool {
        self.state.is_guest()
    }

    pub(super) fn must_not_be_guest(&self) -> Result<()> {
        if self.shared.folder.is_guest() { Err(self.shared.folder.guest_error()) } else { Ok(()) }
    }
}
