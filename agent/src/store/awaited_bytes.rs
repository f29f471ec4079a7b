//! Has the features check the bytes outside the logs that records name. That may read gigabytes, so it takes no lock.

use leaflog_format::NodePath;

use super::{Published, Store};
use crate::cached::AwaitingBytes;
use crate::error::Result;
use crate::objects::ArrivalChecker;
use crate::problem::Problem;
use crate::replica::CheckedBytes;
use crate::tree::{Cell, Origin};

impl Store {
    /// Checks all bytes that are awaited, and says whether the result is news.
    pub(super) fn check_awaited_bytes(&self) -> Result<bool> {
        match self.with_published(|now| self.check_all(now))? {
            Some(checked) => self.with_engine(|engine| engine.note_checked_bytes(&checked)),
            None => Ok(false),
        }
    }

    /// Awaits the bytes of the records at these paths again, so that the status names them until they pass. This is for
    /// bytes that went bad after they were verified, and for this machine's own.
    pub(crate) fn await_bytes_again(&self, records: &[NodePath]) -> Result<()> {
        self.await_records_again(|now| now.cached.records_at(records))
    }

    /// The same for the records that `choose` gives, from a state that cannot change meanwhile.
    pub(crate) fn await_records_again(
        &self,
        choose: impl Fn(&Published) -> Result<Vec<(NodePath, Cell<'static>)>>,
    ) -> Result<()> {
        let mut is_any_new = false;
        self.with_engine(|engine| {
            let records = choose(&engine.published())?;
            engine.edit_cache(|edit| {
                is_any_new = edit.await_bytes_again(&records)?;
                Ok(())
            })
        })?;
        if is_any_new {
            self.check_awaited_bytes()?;
            self.heed_findings()?;
        }
        Ok(())
    }

    /// Checks the bytes of each record that awaits some. Returns `None` if no record does, or the folder has not been
    /// read.
    fn check_all(&self, now: &Published) -> Result<Option<CheckedBytes>> {
        if !now.survey.surveyed {
            return Ok(None);
        }
        let mut checker = ArrivalChecker::default();
        let mut checked = None::<CheckedBytes>;
        for awaited in now.cached.awaiting_bytes(None) {
            let awaited = awaited?;
            let origin = awaited.record.origin;
            let checked = checked.get_or_insert_default();
            match self.check_one(now, &awaited, &mut checker)? {
                None => checked.pass(awaited.key),
                Some(problem) if problem.damaged => checked.fail(&awaited, problem),
                Some(problem) => {
                    let time = now.shared.host.clock.now();
                    checked.fail(&awaited, now.shared.folder.judge(origin.machine, problem, time));
                }
            }
        }
        Ok(checked)
    }

    fn check_one(
        &self,
        now: &Published,
        awaited: &AwaitingBytes,
        checker: &mut ArrivalChecker,
    ) -> Result<Option<Problem>> {
        // What is longer than any value may be is never read, so it names nothing.
        if awaited.record.is_oversized() {
            return Ok(None);
        }
        // An heir's copy of the record is checked in its place.
        let Origin { machine, day, log } = awaited.record.origin;
        let writer = now.survey.machines.get(&machine);
        if writer.is_some_and(|known| known.estate.unread().records(day, log) > awaited.number) {
            return Ok(None);
        }
        for feature in self.features() {
            if let Some(problem) = feature.check_bytes(now, awaited.path, &awaited.record, checker)? {
                return Ok(Some(problem));
            }
        }
        Ok(None)
    }
}
