//! What each machine had read when it made a write, from the records that `cached::awareness` describes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use leaflog_format::{Kind, MachineId, Time, Version};

use crate::cached::awareness::{ReadUpTo, Statement, stated_awareness};
use crate::error::Result;
use crate::store::Published;
use crate::tree::{Cell, Source};
use crate::uncached::{Archive, Found};

/// How to answer where compaction has dropped some of a machine's statements.
#[derive(Clone, Copy)]
pub(super) enum Doubt {
    /// Say that it had read the write if it may have.
    MayHave,
    /// Say so only if a statement that is still kept proves it.
    SurelyHad,
}

pub(super) struct Knowledge<'a> {
    now: &'a Published,
    archive: &'a Archive,
    timelines: RefCell<HashMap<MachineId, Rc<Timelines>>>,
    /// Whether an answer has taken a machine for one of release 1, only because no statement of it has arrived.
    has_guessed: std::cell::Cell<bool>,
}

/// What one machine had read.
struct Timelines {
    /// Answers for [`Doubt::MayHave`].
    at_most: Timeline,
    /// Answers for [`Doubt::SurelyHad`].
    at_least: Timeline,
    /// The statements that were made after its clock had been set back, by their wall times. Until the clock has caught up,
    /// each is sure only for the batch that it was written with, since a later wall time may be that of an earlier write.
    misdated: HashMap<Time, ReadUpTo>,
    /// When it made its first statement, if that one is still kept.
    began: Option<Time>,
}

/// What a machine had read from each time on, by its own clock.
///
/// A write goes by the step that is closest before it. The steps need not rise: if the clock was set back, a statement that
/// knows more has an earlier time, and it must not speak for the writes that were made before it.
struct Timeline(Vec<(Time, ReadUpTo)>);

impl Timeline {
    /// Of two steps with one time, the later in `steps` counts.
    fn of(mut steps: Vec<(Time, ReadUpTo)>) -> Self {
        steps.sort_by_key(|(from, _)| *from);
        Self(steps)
    }

    fn covers(&self, time: Time, write: &Cell) -> bool {
        let steps = &self.0[..self.0.partition_point(|(from, _)| *from <= time)];
        steps.last().is_some_and(|(_, read)| read.covers(write.version, write.wall))
    }
}

impl Timelines {
    /// `statements` are the kept records of one machine's register, oldest first.
    fn of(statements: &[Found]) -> Self {
        let mut at_most = Vec::new();
        let mut at_least = Vec::new();
        let mut misdated = HashMap::new();
        let mut previous: Option<&Cell> = None;
        let mut so_far = ReadUpTo::default();
        for Found { cell, .. } in statements {
            let Some(mut read) = stated_awareness(cell) else { continue };
            read.include(&so_far);
            so_far.clone_from(&read);
            // The first statement also stands for all that the machine wrote before it, with an older release.
            let is_first = cell.replaced == Version(0);
            let surely_from = if is_first { Time(0) } else { cell.wall };
            // The statements that were dropped before this one said no more than it does.
            let perhaps_from = match previous {
                Some(previous) if previous.version == cell.replaced => surely_from,
                Some(previous) => surely_from.min(previous.wall),
                None => Time(0),
            };
            at_most.extend([(perhaps_from, read.clone()), (cell.wall, read.clone())]);
            // Two statements in one tick of the clock differ only in their versions.
            let same_tick = Some(cell.version.time()).filter(|_| cell.has_raised_version());
            let past_earlier_writes = read.clock_had_reached.map(|reached| Time(reached.0.saturating_add(1)));
            if let Some(sure_again_from) = past_earlier_writes.max(same_tick) {
                at_least.push((sure_again_from, read.clone()));
                misdated.insert(cell.wall, read);
            } else {
                at_least.extend([(surely_from, read.clone()), (cell.wall, read)]);
            }
            previous = Some(cell);
        }
        let first = statements.first().filter(|first| first.cell.replaced == Version(0));
        let began = first.map(|first| first.cell.wall);
        Self { at_most: Timeline::of(at_most), at_least: Timeline::of(at_least), misdated, began }
    }
}

impl<'a> Knowledge<'a> {
    pub fn new(now: &'a Published, archive: &'a Archive) -> Self {
        Self { now, archive, timelines: RefCell::default(), has_guessed: false.into() }
    }

    /// Whether an answer since the last call may change when a file arrives that nothing has announced yet.
    pub fn take_guess(&self) -> bool {
        self.has_guessed.take()
    }

    pub fn writer(&self, cell: &Cell) -> MachineId {
        self.now.survey.first_writer(cell)
    }

    /// Whether the writer of `later` had read `write` by then.
    pub fn knew(&self, later: &Cell, write: &Cell, doubt: Doubt) -> Result<bool> {
        let machine = self.writer(later);
        if machine == self.writer(write) {
            return Ok(true);
        }
        // Release 1 never says what it has read, so it may have read anything. But if files of the machine are still
        // on their way, its first statement may be among them.
        if !self.makes_statements(machine)? {
            let is_given_up = self.now.survey.machines.get(&machine).is_some_and(|known| known.is_given_up());
            self.has_guessed.set(self.has_guessed.get() || !is_given_up);
            return Ok(self.now.survey.has_all_of(machine) || is_given_up);
        }
        let timelines = self.timelines(machine)?;
        if let Some(read) = timelines.misdated.get(&later.wall) {
            return Ok(read.covers(write.version, write.wall));
        }
        let timeline = match doubt {
            Doubt::MayHave => &timelines.at_most,
            Doubt::SurelyHad => &timelines.at_least,
        };
        Ok(timeline.covers(later.wall, write))
    }

    /// Whether the writer of `write` had by then begun to say what it has read.
    pub fn has_statement_for(&self, write: &Cell) -> Result<bool> {
        let machine = self.writer(write);
        let timelines = self.timelines(machine)?;
        // After a clock has been set back, a write is dated before the first statement, and has one of its own.
        let has_begun = timelines.began.is_none_or(|began| began <= write.wall)
            || timelines.misdated.contains_key(&write.wall);
        Ok(self.makes_statements(machine)? && has_begun)
    }

    /// Whether a machine says what it has read.
    fn makes_statements(&self, machine: MachineId) -> Result<bool> {
        Ok(!self.timelines(machine)?.at_most.0.is_empty())
    }

    /// Whether a machine that `is_meant` may have replaced or removed `write` knowingly, with a record that it has
    /// since compacted away.
    pub fn may_have_dropped_an_answer(
        &self,
        is_meant: impl Fn(MachineId) -> bool,
        write: &Cell,
    ) -> Result<bool> {
        for (machine, horizon) in self.archive.horizons() {
            // An heir drops records of the machines that it has taken over.
            let has_meant_records =
                is_meant(machine) || self.now.survey.inherited_by([machine]).into_iter().any(&is_meant);
            if !has_meant_records || horizon < write.version.time() {
                continue;
            }
            // Its word on what it examined, and the losers that it kept, may be among the files that are still to be read.
            if !self.has_read_all_of(machine, horizon) {
                continue;
            }
            // A machine that had examined the write has kept it if it lost. Release 1 does not say what it examined.
            let path = Statement::Examined.path(machine);
            let statement = self.now.cached.node(path.as_ref())?.and_then(|node| node.content);
            let examined = statement.as_ref().and_then(stated_awareness);
            if machine == self.writer(write)
                || examined.is_none_or(|read| read.covers(write.version, write.wall))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the cache has all that a machine wrote up to the compaction that set this `horizon`, or ever will have.
    fn has_read_all_of(&self, machine: MachineId, horizon: Time) -> bool {
        self.now.survey.machines.get(&machine).is_some_and(|known| {
            let has_read_that_root = known.root.as_ref().is_some_and(|root| root.horizon >= horizon);
            machine == self.now.shared.folder.me()
                || known.is_given_up()
                || known.has_all_records() && has_read_that_root
        })
    }

    fn timelines(&self, machine: MachineId) -> Result<Rc<Timelines>> {
        if let Some(timelines) = self.timelines.borrow().get(&machine) {
            return Ok(timelines.clone());
        }
        let statements = self.archive.register(Statement::Read.path(machine).as_ref(), Kind::Value)?;
        let timelines = Rc::new(Timelines::of(&statements));
        self.timelines.borrow_mut().insert(machine, timelines.clone());
        Ok(timelines)
    }
}
