//! One pass over the folder: each machine's head and root, and then only what has changed beneath them.

use std::collections::BTreeSet;
use std::sync::Arc;

use leaflog_cache::Merging;
use leaflog_format::{MachineId, Period, Position, names};

use super::ancestor::Sign;
use super::mend::Top;
use super::progress::{KnownRoot, Retirement};
use super::state::Spare;
use super::{Engine, Survey};
use crate::error::Result;
use crate::problem::{Problem, Reason};
use crate::store::MachineState;
use crate::tree::View;

/// A pass stops after taking about so many records, so that commits need not wait for a long catch-up.
const RECORDS_PER_PASS: usize = 1 << 19;

pub(crate) struct Pass {
    /// Whether anything has changed.
    pub news: bool,
    /// Whether another pass would get further.
    pub unfinished: bool,
}

/// What is left of a pass's share of work.
pub(super) struct Budget(usize);

impl Budget {
    pub fn spend(&mut self, records: usize) {
        self.0 = self.0.saturating_sub(records);
    }

    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }
}

impl Engine {
    pub fn pass(&mut self) -> Result<Pass> {
        let (before, edits) = (self.survey.clone(), self.schedule.edits);
        self.leave_if_twin()?;
        // Either way of failing shows in the status as a folder that is absent.
        self.present = self.shared.folder.is_present() || self.may_publish().is_ok();
        let mut budget = Budget(RECORDS_PER_PASS);
        if self.present {
            self.all_or_nothing(&mut budget, Self::read_machines)?;
        } else if self.state.open.iter().flat_map(|open| &open.logs).any(|log| log.print.is_none()) {
            self.queued = Some(self.shared.folder.absent().to_string());
        }
        let retired =
            |engine: &Engine| engine.progress.machines.values().filter(|known| known.is_given_up()).count();
        let given_up = retired(self);
        self.make_survey()?;
        let again = !budget.is_spent() && self.settle_identity()?;
        let differs = before.machines != self.survey.machines;
        self.cache_is_behind |= differs && !before.saved_form().eq(self.survey.saved_form());
        let news = differs || before.complete != self.survey.complete || edits != self.schedule.edits;
        Ok(Pass { news, unfinished: again || budget.is_spent() || given_up != retired(self) })
    }

    /// Reads this machine's own sealed days, and nobody else's.
    pub(super) fn read_own_tree(&mut self) -> Result<()> {
        self.all_or_nothing(&mut Budget(usize::MAX), Self::read_own)?;
        self.make_survey()
    }

    /// What `step` takes into the cache shows only once it is durable there, so that reads never go backwards.
    fn all_or_nothing(
        &mut self,
        budget: &mut Budget,
        step: fn(&mut Self, &mut Budget) -> Result<()>,
    ) -> Result<()> {
        let (cached, progress, edits) = (self.cached.clone(), self.progress.clone(), self.schedule.edits);
        let done = step(self, budget).and_then(|()| match self.schedule.edits == edits {
            true => Ok(()),
            false => self.checkpoint_merging(if budget.is_spent() { Merging::Lazy } else { Merging::Eager }),
        });
        done.inspect_err(|_| (self.cached, self.progress) = (cached, progress))
    }

    fn read_machines(&mut self, budget: &mut Budget) -> Result<()> {
        let (me, listed) = (self.me(), self.shared.folder.machines());
        self.forget_hearsay();
        let mut unread: BTreeSet<MachineId> =
            self.progress.machines.keys().chain(listed.iter().flatten()).copied().collect();
        let mut others = BTreeSet::new();
        unread.extend(self.announcements().map(|(machine, _)| machine));
        // A head may name a machine whose directory has not come.
        while let Some(machine) = unread.pop_first() {
            if machine != me && others.insert(machine) {
                self.read_top(machine);
                unread.extend(self.progress.machines[&machine].mentions().map(|(named, _)| named));
            }
        }
        let written = self.written().position();
        let is_another = |seen: &Position| {
            !written.covers(seen) || seen.root == written.root && seen.root_hash != written.root_hash
        };
        let overstates =
            |known: &&super::Known| known.mentions().any(|(named, seen)| named == me && is_another(seen));
        if let Some(witness) = others.iter().map(|id| &self.progress.machines[id]).find(overstates) {
            self.meet_twin(Sign::receipt(&witness.name(me)));
        }
        // A failure is kept in `queued`, and must not stop others from being read.
        let _ = self.deliver();
        if self.twin.is_some() {
            return Ok(());
        }
        self.read_own(budget)?;
        for machine in others {
            self.read_other(machine, budget)?;
        }
        self.known(me).problems.extend(listed.err());
        self.surveyed = true;
        Ok(())
    }

    /// Forgets the machines of which nothing has come, if one that is no longer believed has named them.
    /// The pass finds again those that have a directory, or that another names.
    fn forget_hearsay(&mut self) {
        let disbelieved = self.progress.machines.values().filter(|known| known.is_disbelieved());
        let named: BTreeSet<MachineId> =
            disbelieved.flat_map(|known| known.all_mentions()).map(|(id, _)| id).collect();
        let me = self.me();
        self.progress.machines.retain(|id, known| {
            *id == me || !named.contains(id) || known.prints != [None; 3] || known.retired.is_some()
        });
    }

    /// Each position that any head or root names.
    fn announcements(&self) -> impl Iterator<Item = (MachineId, &Position)> {
        self.progress.machines.values().flat_map(super::Known::mentions)
    }

    /// Reads those of another machine's top files that have changed. An older copy of one is ignored.
    fn read_top(&mut self, machine: MachineId) {
        let (folder, now) = (self.shared.folder.clone(), self.now());
        let known = self.known(machine);
        known.problems.clear();
        known.waiting.clear();
        for top in Top::ALL {
            let read = folder.stat(&top.file(machine)).and_then(|stat| {
                // A cache that release 1 made has the print of `machine.json`, but not its content.
                let lacks_content = top == Top::Machine && known.machine_file.is_none();
                if known.prints[top as usize] == Some(stat.print()) && !lacks_content {
                    return Ok(());
                }
                match top {
                    Top::Machine => {
                        known.machine_file = folder.machine_file(machine)?;
                        known.unsupported = known.machine_file.is_none();
                    }
                    Top::Head => known.offer_head(folder.head(machine)?),
                    Top::Root => {
                        let (root, file) = folder.root_index(machine)?;
                        known.offer_root(KnownRoot::of(&root, file));
                    }
                }
                known.prints[top as usize] = Some(stat.print());
                Ok(())
            });
            let may_lack = top == Top::Root && known.root.is_none();
            let problem = read.err().filter(|problem| !(may_lack && problem.reason == Reason::Missing));
            known.problems.extend(problem.map(|problem| folder.judge(machine, problem, now)));
            if !known.is_readable() {
                break;
            }
        }
    }

    fn read_own(&mut self, budget: &mut Budget) -> Result<()> {
        let (me, written, head) = (self.me(), self.written(), self.state.head.clone());
        let is_new = self.known(me).root.as_ref().map(|root| root.file) != self.state.root;
        let root = self
            .state
            .root
            .filter(|_| is_new)
            .map(|file| Ok(KnownRoot::of(&self.shared.own_root(file)?, file)));
        let known = self.known(me);
        known.problems.clear();
        known.latest_time = known.latest_time.max(head.time);
        (known.head, known.announced) = (Some(head), written.published());
        match root {
            Some(Ok(root)) => known.root = Some(root),
            Some(Err::<_, crate::Error>(_)) => known
                .problems
                .push(Problem { damaged: true, ..Problem::new(Top::Root.file(me), Reason::Mismatched) }),
            None => {}
        }
        let has_sealed = self.read_sealed_days(me, budget)?;
        for (day, (number, &end)) in
            written.day.into_iter().flat_map(|day| std::iter::repeat(day).zip((1..).zip(&written.logs)))
        {
            self.read_own_open_log(leaflog_format::LogId::first(me, day, number), end, budget)?;
        }
        self.judge(me, has_sealed);
        Ok(())
    }

    fn read_other(&mut self, machine: MachineId, budget: &mut Budget) -> Result<()> {
        let mut announced = self.progress.machines[&machine].own_claim();
        self.announcements()
            .filter(|(named, _)| *named == machine)
            .for_each(|(_, seen)| announced.include(seen));
        let known = self.known(machine);
        (known.announced, known.has_records) = (announced, false);
        if !known.is_readable() {
            return Ok(());
        }
        let has_sealed = self.read_sealed_days(machine, budget)?;
        self.read_open_days(machine, budget)?;
        self.take_late_values(machine)?;
        let (known, root) = (self.known(machine), Top::Root.file(machine));
        let sequence = known.root.as_ref().map(|root| root.position.root);
        if known.announced.root > sequence.unwrap_or(0)
            && known.problems.iter().all(|problem| problem.file != root)
        {
            known.problems.push(Problem::new(
                root,
                if sequence.is_some() { Reason::Mismatched } else { Reason::Missing },
            ));
        }
        self.judge(machine, has_sealed);
        Ok(())
    }

    /// Decides whether all of a machine's announced records are in the cache.
    fn judge(&mut self, machine: MachineId, has_sealed: bool) {
        let known = self.known(machine);
        known.has_records = has_sealed && known.head.is_some() && known.verified.covers(&known.announced);
        let sealed = known.root.as_ref().and_then(|root| root.position.sealed);
        let open: BTreeSet<_> =
            known.open.keys().chain(&known.pending_days).filter(|&&day| Some(day) > sealed).collect();
        let pending = open.iter().filter(|day| known.pending_days.contains(day)).count();
        known.days.verified = known.days.verified.saturating_add((open.len() - pending) as u32);
        known.days.pending = known.days.pending.saturating_add(pending as u32);
    }

    /// Sums up what is known, for readers.
    pub(super) fn make_survey(&mut self) -> Result<()> {
        let (me, view) = (self.me(), View::new(&self.cached, &self.shared.objects));
        self.progress.machines.entry(me).or_default();
        for (&machine, known) in &mut self.progress.machines {
            known.retired = Retirement::of(&view, machine)?;
            known.weigh_wants(machine, &self.cached)?;
            if known.has_records && known.has_bytes {
                known.complete_up_to = known.head.as_ref().map(|head| head.time);
            }
        }
        let mut survey = Survey {
            machines: self.progress.machines.clone(),
            name: self.state.name.clone(),
            host: self.computer_hash(),
            rebuilds: self.rebuilds,
            surveyed: self.surveyed && self.present && self.twin.is_none(),
            warnings: self
                .state
                .ancestors
                .iter()
                .filter_map(|ancestor| ancestor.notice(self.now()))
                .collect(),
            former_ids: self.state.ancestors.iter().map(|ancestor| ancestor.id).collect(),
            inherited: self.state.ancestors.iter().filter_map(|ancestor| ancestor.to_hold()).collect(),
            ..Survey::default()
        };
        for (machine, known) in &mut survey.machines {
            self.want_problems
                .get(machine)
                .filter(|_| !known.has_bytes)
                .into_iter()
                .for_each(|found| found.add_to(known));
            if *machine == me && !self.present {
                known.problems.push(Problem::new(names::machine_file(me), Reason::Missing));
                survey.warnings.push(self.shared.folder.absent().to_string());
            }
            known.problems.sort();
            known.problems.dedup_by(|later, earlier| later.file == earlier.file);
        }
        survey.complete =
            survey.surveyed && survey.machines.values().all(|known| known.state() == MachineState::Complete);
        survey.watched = self.watched(&survey);
        let replaced = self
            .state
            .expiring
            .iter()
            .map(|spare| if let Spare::Replaced(_, len) = spare.file { len } else { 0 });
        survey.obsolete_bytes = replaced.sum();
        self.survey = Arc::new(survey);
        Ok(())
    }

    /// The directories in which a file may arrive that a pass would read.
    fn watched(&self, survey: &Survey) -> BTreeSet<String> {
        let mut dirs = BTreeSet::from([names::MACHINES.to_owned()]);
        for (&machine, known) in &survey.machines {
            dirs.insert(names::machine_dir(machine));
            let open = known.open_days(self.now()).into_iter().filter(|_| machine != self.me());
            dirs.extend(open.flat_map(Period::down_to).map(|period| period.dir(machine)));
            for problem in &known.problems {
                dirs.extend(problem.file.match_indices('/').map(|(end, _)| problem.file[..end].to_owned()));
            }
        }
        dirs
    }
}
