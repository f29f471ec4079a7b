//! Moves this machine to the newest format, when a user asks for that or the other machines have moved.

use leaflog_format::FORMAT;

use super::Engine;
use crate::error::Result;
use crate::writer::Move;

impl Engine {
    /// Moves this machine, and has every other follow that can.
    pub fn upgrade(&mut self) -> Result<()> {
        self.take_new_id_if_needed()?;
        self.move_to_newest_format(Move::Upgrade)
    }

    /// Follows the other machines if a pass has found that they have moved, and says whether it did.
    ///
    /// A store that was begun in the newest format has had no upgrade, and a machine may have joined it before it could
    /// tell. That machine follows too. But it does not if it would shut an older program out: the newer machine may
    /// merely have been started on a folder that the sync tool had yet to fill.
    pub(super) fn follow_upgrade(&mut self) -> Result<bool> {
        let others =
            || self.survey.machines.iter().filter(|(id, _)| **id != self.me()).map(|(_, known)| known);
        let shuts_nobody_out =
            || !self.survey.awaitable().any(|(id, known)| id != self.me() && known.runs_older_program());
        let is_due = self.writer.format() < FORMAT && !self.shared().folder.is_guest();
        if is_due && others().any(|known| known.tells_of_upgrade()) {
            self.move_to_newest_format(Move::Upgrade)?;
        } else if is_due && others().any(|known| known.writes_newest_format()) && shuts_nobody_out() {
            self.move_to_newest_format(Move::Alone)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn move_to_newest_format(&mut self, how: Move) -> Result<()> {
        self.writer.move_to_newest_format(how)?;
        // The move is durable. If the folder cannot be told now, the status says why, and a later pass tells it.
        let _ = self.writer.deliver();
        self.update_survey()
    }
}
