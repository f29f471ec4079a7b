//! Bytes outside the logs that other machines' records name. A receipt stops before the first that has not come.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{Day, MachineId, NodePath};

use super::{Engine, Known};
use crate::cached::Cached;
use crate::error::Result;
use crate::objects::Checker;
use crate::problem::Problem;
use crate::store::{Published, Store, hooks};

/// What keeps one machine's wanted bytes from being verified.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Problems {
    files: BTreeSet<Problem>,
    days: BTreeSet<Day>,
}

impl Problems {
    pub fn add_to(&self, known: &mut Known) {
        known.problems.extend(self.files.iter().cloned());
        let newly_pending = self.days.iter().filter(|&&day| known.pending_days.insert(day)).count() as u32;
        known.days.verified = known.days.verified.saturating_sub(newly_pending);
        known.days.pending = known.days.pending.saturating_add(newly_pending);
    }
}

#[derive(Default)]
pub(crate) struct Checked {
    /// The keys of the wants that are met.
    met: Vec<Vec<u8>>,
    problems: BTreeMap<MachineId, Problems>,
}

/// Checks all that is wanted, if anything is. It may read gigabytes, so it needs no lock.
pub(crate) fn check_wants(now: &Published) -> Result<Option<Checked>> {
    let (mut checked, clock) = (None::<Checked>, now.shared.host.clock.now());
    let mut blobs = Checker::default();
    for want in now.cached.wants(None).take_while(|_| now.survey.surveyed) {
        let (want, checked) = (want?, checked.get_or_insert_default());
        let origin = want.record.origin;
        match hooks::check_bytes(now, want.path, &want.record, &mut blobs)? {
            None => checked.met.push(want.key.to_vec()),
            Some(problem) => {
                let problems = checked.problems.entry(origin.machine).or_default();
                problems.files.insert(if problem.damaged {
                    problem
                } else {
                    now.shared.folder.judge(origin.machine, problem, clock)
                });
                problems.days.insert(origin.day);
            }
        }
    }
    Ok(checked)
}

impl Engine {
    /// Takes in what [`check_wants`] found, and says whether any of it is news.
    pub fn settle_wants(&mut self, checked: &Checked) -> Result<bool> {
        let news = !checked.met.is_empty() || checked.problems != self.want_problems;
        if !checked.met.is_empty() {
            self.edit(|edit| {
                checked.met.iter().for_each(|key| edit.delete(key));
                Ok(())
            })?;
        }
        self.want_problems.clone_from(&checked.problems);
        self.make_survey().map(|()| news)
    }
}

impl Store {
    /// For bytes that went bad after they were verified, or that are this machine's own: the status names
    /// them until they pass again.
    pub(crate) fn want_again(&self, records: &[NodePath]) -> Result<()> {
        let mut news = false;
        self.with_engine(|engine| {
            engine.edit(|edit| {
                records.iter().try_for_each(|path| edit.want_again(path.as_ref()).map(|new| news |= new))
            })
        })?;
        if news && let Some(checked) = self.with_published(check_wants)? {
            self.with_engine(|engine| engine.settle_wants(&checked))?;
        }
        Ok(())
    }
}

impl Known {
    /// Raises the receipt as far as nothing is wanted, and nothing has been passed over.
    pub(super) fn weigh_wants(&mut self, machine: MachineId, cached: &Cached) -> Result<()> {
        let mut held = self.verified.clone();
        self.has_bytes = true;
        for want in cached.wants(Some(machine)) {
            let (want, sealed) = (want?, held.sealed);
            self.has_bytes = false;
            let origin = want.record.origin;
            if Some(origin.day) <= sealed {
                return Ok(());
            }
            if let Some(records) = held.open.get_mut(&origin.day).and_then(|logs| logs.get_mut(&origin.log)) {
                *records = want.number.min(*records);
            }
        }
        // Nothing waits for a value that was passed over, but its writer must not be told that it is held.
        for record in cached.passed_over(machine) {
            let origin = record?.origin;
            if Some(origin.day) <= held.sealed {
                return Ok(());
            }
            if let Some(logs) = held.open.get_mut(&origin.day) {
                logs.remove(&origin.log);
            }
        }
        held.open.retain(|_, logs| !logs.is_empty());
        self.receipt.include(&held);
        Ok(())
    }
}
