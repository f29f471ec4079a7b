//! A machine that finds it may not be the only writer of its id takes a new one, and its writes go with it.
//!
//! A *copied* state is noticed before it writes, so the old id's files stay good, and only what the folder
//! lacks of them is carried over. A true *twin* is noticed from the folder, where either's files may have
//! replaced the other's. Then each takes a new id and carries over all that it wrote, and the old id is
//! retired: what verifies of its files is still read, and the rest is no longer awaited.

use std::collections::BTreeMap;
use std::sync::Arc;

use leaflog_format::{Hash, Kind, MachineId, Position};

use super::ancestor::{Ancestor, Sign};
use super::carry::Carrier;
use super::join::new_state;
use super::journal::Journal;
use super::state::{Durability, Spare};
use super::{Engine, Retirement};
use crate::error::{Error, ErrorKind, Result};
use crate::store::Shared;
use crate::tree::{Origin, View};

/// How much of its old name a machine's new name keeps.
const NAME_LETTERS: usize = 22;

const CARRYING_OVER: &str = "carry over the writes of its former id";

/// Work that follows a pass. It says whether it has changed anything.
type Step = fn(&mut Engine) -> Result<bool>;

impl Engine {
    pub(super) fn meet_twin(&mut self, sign: Sign) -> Error {
        self.twin.get_or_insert(sign).error()
    }

    /// Takes a new id if there is any sign that it must.
    pub(super) fn leave_if_twin(&mut self) -> Result<()> {
        let Some(sign) = self.twin.clone() else { return Ok(()) };
        let ancestor = self.as_ancestor(sign)?;
        // The old journal is not replayed after this, and reads must not go backwards.
        self.checkpoint()?;
        let mut state = new_state(&self.setup, String::new(), Some(ancestor.id))?;
        let stem: String = ancestor.name.chars().take(NAME_LETTERS).collect();
        state.name = format!("{stem}-{:.4}", state.machine.id);
        state.ancestors = [&self.state.ancestors[..], &[ancestor]].concat();
        state.stamp = self.state.stamp;
        self.logs = Default::default();
        self.save_state(|old| *old = state)?;
        self.sealing = Default::default();

        let me = self.me();
        self.shared = Arc::new(Shared::new(&self.setup, me));
        self.progress = self.progress.clone().for_successor(me);
        (self.twin, self.journal, self.queued, self.durability) = (None, None, None, Durability::Saved);
        (self.cache_is_behind, self.surveyed) = (true, false);
        tracing::warn!(
            "{}",
            self.state
                .ancestors
                .iter()
                .filter_map(|ancestor| ancestor.notice(self.now()))
                .next_back()
                .unwrap_or_default()
        );
        // A folder that is away delays the rest: the status says why writes are queued, and a later pass does it.
        if self.deliver().is_ok() {
            let carried = self.inherit();
            self.shared.setbacks.note(CARRYING_OVER, carried);
        }
        self.make_survey()
    }

    fn as_ancestor(&self, sign: Sign) -> Result<Ancestor> {
        let (id, written) = (self.me(), self.written());
        let journals = self
            .state
            .expiring
            .iter()
            .filter_map(|spare| if let Spare::Journal(day) = spare.file { Some(day) } else { None });
        let mut days = BTreeMap::new();
        if sign.twin {
            // A twin must leave even if its indexes cannot be read. The cache then says which days it had: without
            // a day here, the other twin's index of it would be believed.
            for row in self.cached.days_of(id) {
                let (day, taken) = row?;
                days.insert(day, taken.first_hash);
            }
            let root = self.state.root.map(|file| self.shared.own_root(file)).transpose().unwrap_or_default();
            for part in root.and_then(|root| self.shared.own_days(&root.years).ok()).unwrap_or_default() {
                let first_hash = self.shared.own_meta(&part).map(|meta| meta.first_hash(part.index));
                // No index has the hash zero, so such a day counts as one on which the twins parted.
                days.insert(part.period.first_day(), first_hash.unwrap_or_default());
            }
            days.extend(self.state.open_days().map(|open| (open.day, Hash::default())));
        }
        Ok(Ancestor {
            id,
            name: self.state.name.clone(),
            sign,
            left: self.now(),
            written: written.position(),
            last_write: written.last_write(),
            unacknowledged: journals.chain(written.day).min(),
            days,
            carried: None,
        })
    }

    /// Carries over the writes of each former id for which that is not done, and says whether there was any.
    pub(super) fn inherit(&mut self) -> Result<bool> {
        // What the folder lacks of a mere copy is known only once the folder has been read.
        let is_due =
            |ancestor: &Ancestor| ancestor.carried.is_none() && (ancestor.sign.twin || self.surveyed);
        let Some(at) = self.state.ancestors.iter().position(is_due) else { return Ok(false) };
        let (ancestor, me) = (self.state.ancestors[at].clone(), self.me());
        let in_folder = self.known(ancestor.id).verified.clone();
        let lacks = |origin: Origin| {
            let (day, log) = (origin.day, origin.log);
            let is_recent = ancestor.unacknowledged.is_some_and(|first| day >= first);
            ancestor.sign.twin
                || is_recent && in_folder.records(day, log) < ancestor.written.records(day, log)
        };
        self.take_old_journals(ancestor.id, &lacks)?;
        let (cached, shared) = (self.cached.clone(), self.shared.clone());
        let mut carrier = Carrier::new(&shared, self.progress.machines.keys().copied().collect());
        let is_any_lacking = ancestor.sign.twin || !in_folder.covers(&ancestor.last_write);
        if is_any_lacking {
            View::new(&cached, &shared.objects).each_live(&mut |path, cell| {
                // The other twin's index may tell its writer that such a tombstone can go.
                let is_at_risk = ancestor.sign.twin
                    && cell.kind == Kind::Tombstone
                    && path.entry_name().is_some_and(|name| name.creator() == ancestor.id.creator());
                if is_at_risk || cell.origin.machine == ancestor.id && lacks(cell.origin) {
                    carrier.add_cell(path, cell)?;
                }
                carrier.commit_if_full(|facts| self.while_still(me)?.commit_copies(facts))
            })?;
        }
        let (carried, lost) = carrier.finish(|facts| self.while_still(me)?.commit_copies(facts))?;
        if ancestor.sign.twin {
            let retirement = Retirement { at: Position::default(), accept_loss: true, twin: true };
            let mut batch = retirement.batch(ancestor.id);
            batch.ops.extend(self.birth_notes(ancestor.id)?);
            self.while_still(me)?.commit(batch)?;
        }
        self.save_state(|state| state.ancestors[at].carried = Some((carried, lost.len() as u64)))?;
        self.announce(false).map(|()| true)
    }

    /// Carries over the records that had to be left for want of their content, as far as that has come since.
    pub(super) fn inherit_late(&mut self) -> Result<()> {
        for at in 0..self.state.ancestors.len() {
            let Ancestor { id, carried: Some((carried, missing @ 1..)), .. } = self.state.ancestors[at]
            else {
                continue;
            };
            let (me, cached, shared) = (self.me(), self.cached.clone(), self.shared.clone());
            let machines: Vec<_> = self.progress.machines.keys().copied().collect();
            let (mut carrier, mut late) = (Carrier::new(&shared, machines.clone()), 0);
            View::new(&cached, &shared.objects).each_live(&mut |path, cell| {
                let is_left = |blob: &_| cell.origin.machine == id && !shared.objects.has_arrived(me, blob);
                match cell.kind.blob(&cell.value).filter(is_left) {
                    Some(blob)
                        if machines.iter().any(|&holder| shared.objects.has_arrived(holder, &blob)) =>
                    {
                        carrier.add_cell(path, cell)?
                    }
                    left => late += u64::from(left.is_some()),
                }
                Ok(())
            })?;
            let (more, lost) = carrier.finish(|facts| self.while_still(me)?.commit_copies(facts))?;
            let now = (carried + more, late + lost.len() as u64);
            if now != (carried, missing) {
                self.save_state(|state| state.ancestors[at].carried = Some(now))?;
                self.make_survey()?;
            }
        }
        Ok(())
    }

    /// Takes a former id's journals into the cache, which may have been lost since they were written.
    fn take_old_journals(&mut self, machine: MachineId, wanted: &dyn Fn(Origin) -> bool) -> Result<()> {
        for found in Journal::batches_of(&self.setup.clone(), machine) {
            let (log, facts) = found?;
            if wanted(log.into()) {
                self.edit(|edit| edit.merge(log.into(), &facts.iter().collect::<Vec<_>>()))?;
            }
        }
        Ok(())
    }

    /// Fails if the machine has taken a new id since the work on the files of `machine` began.
    pub(super) fn must_be(&self, machine: MachineId) -> Result<()> {
        let refusal = || Error::refused("this machine has just taken a new id; try again");
        (self.me() == machine).then_some(()).ok_or_else(refusal)
    }

    /// Whether this is the machine's id, or one that it had.
    pub(super) fn has_been(&self, machine: MachineId) -> bool {
        machine == self.me() || self.state.ancestors.iter().any(|ancestor| ancestor.id == machine)
    }

    /// Does what a pass has found to be needed, and says whether another pass should follow.
    pub(super) fn settle_identity(&mut self) -> Result<bool> {
        let me = self.me();
        if self.known(me).retired.as_ref().is_some_and(|retired| retired.twin) {
            self.meet_twin(Sign::retired());
        }
        if self.twin.is_some() {
            return self.leave_if_twin().map(|()| true);
        }
        if !self.present {
            return Ok(false);
        }
        let steps: [(&str, Step); 4] = [
            (CARRYING_OVER, Self::inherit),
            ("say which entries of a twin are gone", Self::disown),
            ("heed what others say of the entries that it carried over", Self::heed_disowned),
            ("heed which entries a twin has deleted", Self::heed_births),
        ];
        for (task, step) in steps {
            let outcome = match step(self) {
                Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
                outcome => outcome,
            };
            // The later steps must see what this one has changed, so they wait for the pass that follows at once.
            if self.shared.setbacks.note(task, outcome) == Some(true) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
