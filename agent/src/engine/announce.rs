//! Tells the other machines how far this one has written, and what it holds of them.

use super::Engine;
use crate::error::Result;
use crate::replica::Reading;
use crate::shared::Receipts;

/// What is reason enough for a new head. Whatever the reason, a new head carries the latest receipts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum News {
    Writes,
    WritesOrReceipts,
}

impl Engine {
    /// Publishes all that the folder lacks, and then a head if there are writes that the last one does not cover.
    pub fn announce_writes(&mut self) -> Result<()> {
        self.announce(News::Writes)
    }

    /// The same, but a new receipt alone is worth a head too.
    pub fn announce_all(&mut self) -> Result<()> {
        self.announce(News::WritesOrReceipts)
    }

    fn announce(&mut self, news: News) -> Result<()> {
        if self.writer.is_seal_cut_off() || self.has(news) {
            self.take_new_id_if_needed()?;
        }
        if self.writer.is_seal_cut_off() {
            self.seal_at_once()?;
        }
        self.publish(news)
    }

    /// What this machine holds of the others. Until the folder has been read, that is not known.
    fn receipts(&self) -> Option<Receipts> {
        self.has_read_folder().then(|| self.replica.receipts())
    }

    pub(super) fn has(&self, news: News) -> bool {
        self.writer.has_news(if news == News::WritesOrReceipts { self.receipts() } else { None })
    }

    /// Announces within a step.
    pub(super) fn publish(&mut self, news: News) -> Result<()> {
        self.writer.deliver()?;
        if !self.has(news) {
            return Ok(());
        }
        let published = self.writer.publish_head(self.receipts());
        self.schedule.note_head(self.elapsed());
        published?;
        self.replica.note_own_head(self.writer.head().clone());
        self.update_survey()
    }

    /// Copies a new root and all beneath it into the folder, announces it, and reads it back.
    pub(super) fn publish_root(&mut self) -> Result<()> {
        self.publish_root_within(&mut Reading::unlimited())
    }

    /// The same, but it reads back only as much as `reading` allows.
    pub(super) fn publish_root_within(&mut self, reading: &mut Reading) -> Result<()> {
        let published = self.publish(News::Writes);
        self.read_own_tree_within(reading).and(published)
    }

    pub fn rename(&mut self, name: &str) -> Result<()> {
        self.writer.rename(name)?;
        // The name is safe, and the status says so if it has to wait for the folder.
        let _ = self.announce_writes();
        self.update_survey()
    }
}
