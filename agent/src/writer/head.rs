//! Publishing `head.json`, which says how far this machine has written and what it holds of the others.

use leaflog_format::{FORMAT, Head, encode_checked, names};

use super::Writer;
use crate::error::{Error, Result};
use crate::folder::TopFile;
use crate::json::quote;
use crate::shared::Receipts;

const MAX_NAME_BYTES: usize = 100;

pub(crate) fn check_name(name: &str) -> Result<()> {
    if !name.trim().is_empty() && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control) {
        return Ok(());
    }
    let rule = format_args!("use 1 to {MAX_NAME_BYTES} bytes, on one line");
    Err(Error::invalid(format_args!("{} cannot name a machine: {rule}", quote(name))))
}

impl Writer {
    /// The last head that was published, or is about to be.
    pub fn head(&self) -> &Head {
        &self.state.head
    }

    /// The head as it would be now, with the counter and the time of the last one. Without `receipts` it repeats those
    /// of the last one too.
    fn next_head(&self, receipts: Option<Receipts>) -> Head {
        let written = self.written();
        let last = &self.state.head;
        let Receipts { verified, on_demand } = receipts.unwrap_or_else(|| Receipts {
            verified: last.verified.clone(),
            on_demand: last.on_demand.clone(),
        });
        Head {
            name: self.state.name.clone(),
            host: self.state.computer().hash().unwrap_or_default(),
            root: written.sealed.root,
            day: written.day,
            logs: written.logs,
            verified,
            on_demand,
            reads: Some(FORMAT),
            ..last.clone()
        }
    }

    /// Whether the last head is out of date.
    pub fn has_news(&self, receipts: Option<Receipts>) -> bool {
        !self.shared.folder.is_guest() && self.next_head(receipts) != self.state.head
    }

    pub fn publish_head(&mut self, receipts: Option<Receipts>) -> Result<()> {
        self.must_keep_its_id()?;
        let counter = self.state.head.counter.saturating_add(1);
        let head = Head { counter, time: self.now(), ..self.next_head(receipts) };
        // The counter is durable first: two heads with one counter would mean a twin.
        self.save_state(|state| state.head = head)?;
        self.write_head().inspect_err(|error| self.queued = Some(error.to_string()))
    }

    pub(super) fn write_head(&self) -> Result<()> {
        self.shared.folder.replace(&names::head_file(self.me()), &encode_checked(&self.state.head))
    }

    /// Looks at the head in the folder, since a twin is best noticed before its history and this one's part.
    pub fn look_for_twin(&mut self) {
        // A twin leaves a sign. Any other error is met again by the next pass.
        let _ = self.is_stale(TopFile::Head);
    }

    pub fn rename(&mut self, name: &str) -> Result<()> {
        check_name(name)?;
        self.save_state(|state| state.name = name.into())
    }
}
