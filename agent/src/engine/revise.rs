//! The steps by which compaction, `doctor --repair` and the upkeep change this machine's sealed days and their tables.

use leaflog_format::index::{DayMeta, Part};
use leaflog_format::{Day, MachineId, Time};

use super::Engine;
use crate::error::Result;
use crate::replica::Reading;
use crate::writer::{BuiltTable, DueTable, Evidence, LargeTables, NewDay};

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

    /// Publishes a root that takes on a horizon and evidence, if the machine still has the id `me` and has sealed a day.
    pub fn take_on(&mut self, me: MachineId, horizon: Time, evidence: &Evidence) -> Result<()> {
        self.prepare_to_write_as(me)?;
        let Some(day) = self.writer.written().sealed.sealed else { return Ok(()) };
        let unchanged = NewDay::of(self.writer.sealed_part(day)?, Vec::new());
        self.revise_day(me, &mut Some(NewDay { horizon, evidence: evidence.clone(), ..unchanged }))
    }

    /// Like [`revise_day`](Self::revise_day), for a revision that only leaves records out. It takes only the first step of
    /// [reading it back](Self::read_back), and says whether more are needed.
    pub fn compact_day(
        &mut self,
        me: MachineId,
        new: &mut Option<NewDay>,
        mut reading: Reading,
    ) -> Result<bool> {
        if self.add_revision(me, new)? {
            self.replica.begin_reading_back();
        }
        self.publish_root_within(&mut reading)?;
        Ok(reading.is_over_budget())
    }

    /// Makes the revision in `new` part of this machine's tree, and says whether there was one.
    fn add_revision(&mut self, me: MachineId, new: &mut Option<NewDay>) -> Result<bool> {
        if new.is_some() {
            self.prepare_to_write_as(me)?;
            self.writer.deliver()?;
        }
        let Some(new) = new.take() else { return Ok(false) };
        self.add_day(new).map(|()| true)
    }

    /// Makes a new revision of a sealed day part of this machine's tree, within a step.
    pub(super) fn add_day(&mut self, new: NewDay) -> Result<()> {
        self.writer.add_day(new, self.survey.evidence(self.me()), self.large_tables())
    }

    /// A large merged table is put off only if some thread will come by to build it.
    pub(super) fn large_tables(&self) -> LargeTables {
        if self.schedule.has_regular_upkeep(self.elapsed()) {
            LargeTables::Later
        } else {
            LargeTables::AtOnce
        }
    }

    /// Whether merged tables have been put off, and it is time to try to build them.
    pub fn take_table_turn(&mut self) -> bool {
        self.writer.has_due_tables()
            && self.shared().folder.is_present()
            && self.schedule.take_table_turn(self.elapsed())
    }

    /// The next merged table that has been put off. It is built without the engine's lock.
    pub fn due_table(&mut self) -> Result<Option<DueTable>> {
        self.writer.due_table()
    }

    /// Publishes what has been built for `due`, or gives that table up if nothing could be. The table is taken out of
    /// `built`, so after an error of the cache this finishes the work if it is called again.
    pub fn publish_table(&mut self, due: &DueTable, built: &mut Option<BuiltTable>) -> Result<()> {
        self.prepare_to_write_as(due.machine())?;
        let Some(table) = built.take() else {
            self.writer.give_up_tables_above(due.day);
            return self.publish_root();
        };
        self.writer.deliver()?;
        let unchanged = NewDay::of(self.writer.sealed_part(due.day)?, Vec::new());
        self.add_day(NewDay { built_table: Some(table), ..unchanged })?;
        self.publish_root()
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
