//! The steps by which compaction and `doctor --repair` change this machine's sealed days.

use leaflog_format::index::{DayMeta, Part};
use leaflog_format::{Day, MachineId};

use super::Engine;
use super::announce::News;
use crate::error::Result;
use crate::replica::Reading;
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
        self.add_revision(me, new)?;
        self.publish_root()
    }

    /// Like [`revise_day`](Self::revise_day), for a revision that only leaves records out. It takes only the first step of
    /// [reading it back](Self::read_back), and says whether more are needed.
    pub fn compact_day(&mut self, me: MachineId, new: &mut Option<NewDay>, reading: Reading) -> Result<bool> {
        if self.add_revision(me, new)? {
            self.replica.begin_reading_back();
        }
        let published = self.publish(News::Writes);
        let is_unfinished = self.read_back(reading)?;
        published.map(|()| is_unfinished)
    }

    /// Makes the revision in `new` part of this machine's tree, and says whether there was one.
    fn add_revision(&mut self, me: MachineId, new: &mut Option<NewDay>) -> Result<bool> {
        if new.is_some() {
            self.prepare_to_write_as(me)?;
            self.writer.deliver()?;
        }
        let Some(new) = new.take() else { return Ok(false) };
        self.writer.add_day(new, self.survey.evidence(me)).map(|()| true)
    }

    /// Reads some of what is new in this machine's own files, and says whether more is left.
    pub fn read_back(&mut self, mut reading: Reading) -> Result<bool> {
        self.read_own_tree_within(&mut reading)?;
        Ok(reading.is_over_budget())
    }

    /// Has the cache know where every live large value is, and hold its text.
    pub fn tidy_large_values(&mut self) -> Result<()> {
        self.replica.tidy_large_values()
    }
}
