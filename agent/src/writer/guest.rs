//! A *guest* is a machine that has joined a folder which it cannot write, such as a backup or a read-only share. It has
//! a state and a cache like any other, but no directory in the folder. It reads everything, and refuses every write.

use super::Writer;
use crate::error::Result;

impl Writer {
    pub fn become_guest(&mut self) -> Result<()> {
        self.set_guest(true)
    }

    /// Lets a guest write if its directory can now be created, and says whether that has happened.
    pub fn stop_being_guest(&mut self) -> Result<bool> {
        let folder = &self.shared.folder;
        let may_write = self.state.is_guest && folder.is_present() && folder.create_own_dir().is_ok();
        if may_write {
            self.set_guest(false)?;
        }
        Ok(may_write)
    }

    fn set_guest(&mut self, is_guest: bool) -> Result<()> {
        self.save_state(|state| state.is_guest = is_guest)?;
        self.shared.folder.set_guest(is_guest);
        Ok(())
    }

    pub(super) fn must_not_be_guest(&self) -> Result<()> {
        if self.state.is_guest { Err(self.shared.folder.guest_error()) } else { Ok(()) }
    }
}
