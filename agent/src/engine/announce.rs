//! Publishing `head.json`: how far this machine has written, and its receipts.

use leaflog_format::{Head, Position, encode_checked, names};

use super::Engine;
use super::join::check_name;
use super::mend::Top;
use crate::error::Result;

impl Engine {
    /// The head as it would be now, with the counter and the time of the last one.
    fn next_head(&self, receipts: bool) -> Head {
        let (written, last) = (self.written(), &self.state.head);
        let mut verified = last.verified.clone();
        if receipts && self.surveyed && self.present {
            // A machine that took over from another is named even before it has written. That tells readers
            // that this one has run since, and so is not the id that was left behind.
            let others = self.progress.machines.iter().filter(|(id, known)| {
                **id != self.me() && (known.receipt != Position::default() || known.predecessor().is_some())
            });
            verified = others.map(|(&id, known)| (id, known.receipt.clone())).collect();
        }
        let name = self.state.name.clone();
        Head {
            name,
            host: self.state.computer().hash().unwrap_or_default(),
            root: written.sealed.root,
            day: written.day,
            logs: written.logs,
            verified,
            ..last.clone()
        }
    }

    /// Whether the last head is out of date.
    pub(super) fn has_news(&self, receipts: bool) -> bool {
        self.next_head(receipts) != self.state.head
    }

    /// Publishes all that the folder lacks, and then a head if there is news. With `receipts`, a new receipt
    /// alone is news.
    pub fn announce(&mut self, receipts: bool) -> Result<()> {
        if self.is_seal_cut_off() {
            self.seal()?;
        }
        if self.has_news(receipts) {
            self.leave_if_twin()?;
        }
        self.deliver()?;
        if !self.has_news(receipts) {
            return Ok(());
        }
        let head = Head {
            counter: self.state.head.counter.saturating_add(1),
            time: self.now(),
            ..self.next_head(true)
        };
        // The counter is durable first: two heads with one counter would mean a twin.
        self.save_state(|state| state.head = head)?;
        self.schedule.head_published(self.setup.host.clock.elapsed());
        self.publish_head().inspect_err(|error| self.queued = Some(error.to_string()))?;
        self.make_survey()
    }

    pub(super) fn publish_head(&mut self) -> Result<()> {
        let (me, head) = (self.me(), self.state.head.clone());
        self.known(me).prints[Top::Head as usize] = None;
        self.shared.folder.replace(&names::head_file(me), &encode_checked(&head))?;
        self.known(me).head = Some(head);
        self.cache_is_behind = true;
        Ok(())
    }

    pub fn rename(&mut self, name: &str) -> Result<()> {
        check_name(name)?;
        self.save_state(|state| state.name = name.into())?;
        // The name is safe, and the status says so if it has to wait for the folder.
        let _ = self.announce(false);
        self.make_survey()
    }
}
