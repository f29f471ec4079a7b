//! The steps by which compaction and `doctor --repair` change this machine's sealed days.

use leaflog_format::index::{DayMeta, Part};
use leaflog_format::{Day, MachineId};

use super::Engine;
use crate::error::Result;
use crate::writer::NewDay;

impl Engine {
    /// How one of this machine's sealed days is listed in its month, and what its index says. It fails if the machine no
    /// longer has the id `me`.
    pub fn sealed_day(&self, me: MachineId, day: Day) -> Result<(Part, DayMeta)> {
        self.writer.must_be(me)?;
        self.writer.sealed_day(day)
    }

    /// Publishes the next revision of a sealed day, if the machine still has the id `me`. The revision is taken out of
    /// `new` once it is durable, so this can be called again after an error of the cache.
    pub fn revise_day(&mut self, me: MachineId, new: &mut Option<NewDay>) -> Result<()> {
        if new.is_some() {
            self.prepare_to_write_as(me)?;
            self.writer.deliver()?;
        }
        match new.take() {
            Some(new) => self.publish_day(new),
            None => self.publish_root(),
        }
    }

    /// Has the cache know where every live large value is, and hold its text.
    pub fn tidy_large_values(&mut self) -> Result<()> {
        self.replica.tidy_large_values()
    }
}
