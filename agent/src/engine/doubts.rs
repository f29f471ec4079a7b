//! Looks into what readers have failed to read, and tells the other machines of what this one has lost.

use super::Engine;
use crate::error::Result;

impl Engine {
    /// Has the next pass, and the check of awaited bytes after it, verify again all that readers have doubted.
    pub(super) fn heed_doubts(&mut self) -> Result<()> {
        let doubted = self.shared().folder.doubts().take();
        self.distrust(doubted.files.iter().map(String::as_str))?;
        if doubted.records.is_empty() {
            return Ok(());
        }
        let records = self.replica.cached().records_at(&doubted.records)?;
        self.replica.edit(|edit| edit.await_bytes_again(&records).map(drop))
    }

    /// Forgets that these files were verified, so that the next pass checks them again.
    pub(super) fn distrust<'a>(&mut self, files: impl Iterator<Item = &'a str>) -> Result<()> {
        for file in files {
            let Some(log) = self.replica.distrust(file)? else { continue };
            // The cache has this machine's open logs from the journal, so it is the folder's copy that is in doubt.
            if log.machine == self.me() && Some(log.day) == self.writer.open_day_label() {
                self.writer.doubt_log(&log);
            } else {
                self.replica.read_again(&log);
            }
        }
        Ok(())
    }

    /// Brings the receipts up to date with the findings. If one has been withdrawn, the head says so at once: its
    /// machine may be about to count this one as a copy.
    pub fn heed_findings(&mut self) -> Result<()> {
        self.update_survey()?;
        if !self.has_unannounced_loss() {
            return Ok(());
        }
        match self.announce_all() {
            // The status says why the folder lacks the head, and the next pass publishes it.
            Err(_) if self.writer.has_undelivered() => Ok(()),
            announced => announced,
        }
    }

    /// Whether the last head has a receipt that this machine has since withdrawn, or lacks one that it can give again.
    pub(super) fn has_unannounced_loss(&self) -> bool {
        let is_outdated = |(machine, given)| {
            self.replica.machines().get(machine).is_some_and(|known| known.is_outdated_by_loss(given))
        };
        self.has_read_folder() && self.writer.head().verified.iter().any(is_outdated)
    }
}
