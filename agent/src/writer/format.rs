//! Which format this machine writes. Moving to a newer one changes `machine.json` and what is written from then on.

use leaflog_format::{FORMAT, MachineFile};

use super::{Durability, Writer};
use crate::error::Result;

/// What a move to the newest format means for the other machines.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Move {
    /// A user has upgraded the store, so they are all to follow.
    Upgrade,
    /// It asks nothing of them.
    Alone,
}

impl Writer {
    pub fn format(&self) -> u32 {
        self.state.machine.format
    }

    /// Moves durably. The next delivery publishes it.
    pub fn move_to_newest_format(&mut self, how: Move) -> Result<()> {
        self.must_not_be_guest()?;
        self.must_keep_its_id()?;
        self.save_state(|state| {
            state.machine.format = FORMAT;
            state.machine.upgraded |= how == Move::Upgrade;
        })
    }

    /// Takes over a newer format from this machine's own `machine.json`. A state that has been restored from before the
    /// move must not undo it.
    pub(super) fn resume_format_of(&mut self, published: &MachineFile) {
        self.state.machine.format = published.format;
        self.state.machine.upgraded = published.upgraded;
        self.durability = Durability::InDoubt;
    }
}
