//! Puts a day's new index into the tree: its month, its year and the root follow, with their merged tables.

use std::collections::BTreeMap;

use leaflog_format::index::{Branch, FileId, MergedRef, Part, Root};
use leaflog_format::{Day, Hash, MachineId, Period, Position, Time};

use super::Engine;
use super::index::{META, build_merged};
use super::kept::{Draft, kept_name};
use super::mend::Top;
use super::state::{Expiring, Spare, State};
use crate::error::{ErrorKind, Result};
use crate::problem::{Problem, Reason};
use crate::store::Shared;

/// A new revision of a day.
pub(super) struct NewDay {
    pub part: Part,
    /// Its new logs, and last its index.
    pub files: Vec<Draft>,
    /// What it makes unneeded.
    pub spares: Vec<Spare>,
    /// The latest time at which anything that it drops became garbage.
    pub horizon: Time,
    /// What had been read when that was decided.
    pub evidence: BTreeMap<MachineId, Position>,
    /// A period that holds it, whose merged table has to be built again.
    pub broken_merged: Option<Period>,
}

impl NewDay {
    pub fn of(part: Part, files: Vec<Draft>) -> Self {
        Self {
            part,
            files,
            spares: Vec::new(),
            horizon: Time(0),
            evidence: BTreeMap::new(),
            broken_merged: None,
        }
    }
}

/// The files of a new root.
struct Changes {
    sequence: u64,
    sealed: Day,
    broken_merged: Option<Period>,
    /// Leaves first.
    outbox: Vec<(String, Hash)>,
    /// What goes once no peer is awaited, and what can go at once.
    spares: Vec<Spare>,
    superseded: Vec<Spare>,
}

impl Shared {
    pub(super) fn own_root(&self, file: FileId) -> Result<Root> {
        let me = self.folder.me();
        let other = || Problem::new(Top::Root.file(me), Reason::Mismatched);
        let read = |bytes| {
            Root::decode(bytes, me).and_then(|(root, id)| if id == file { Ok(root) } else { Err(other()) })
        };
        self.read_own(&Top::Root.file(me), file.hash, read)
    }

    fn own_branch(&self, part: &Part) -> Result<Branch> {
        let me = self.folder.me();
        self.read_own(&part.period.index_file(me), part.index.hash, |file| Branch::decode(file, me, part))
    }

    /// How a sealed day of this machine is listed beneath a root.
    pub(super) fn own_part(&self, root: &Root, day: Day) -> Result<Option<Part>> {
        let [_, year, month, day] = Period::down_to(day);
        let Some(year) = root.years.part(year).map(|part| self.own_branch(part)).transpose()? else {
            return Ok(None);
        };
        let month = year.part(month).map(|part| self.own_branch(part)).transpose()?;
        Ok(month.and_then(|month| month.part(day).copied()))
    }

    pub(super) fn own_days(&self, branch: &Branch) -> Result<Vec<Part>> {
        if matches!(branch.period, Period::Month(..)) {
            return Ok(branch.parts.clone());
        }
        Ok(branch
            .parts
            .iter()
            .map(|month| self.own_days(&self.own_branch(month)?))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }
}

impl Engine {
    /// All that has been read of each other machine.
    pub(super) fn evidence(&self) -> BTreeMap<MachineId, Position> {
        self.survey.evidence(self.me())
    }

    /// Makes the day part of this machine's tree, together with `change` to the state, and then publishes it.
    pub(super) fn publish_day(&mut self, new: NewDay, change: impl FnOnce(&mut State)) -> Result<()> {
        let (me, day, now) = (self.me(), new.part.period.first_day(), self.now());
        let empty = || Root {
            years: Branch::new(me, Period::All),
            sealed: day,
            horizon: Time(0),
            evidence: BTreeMap::new(),
        };
        let mut root =
            self.state.root.map(|file| self.shared.own_root(file)).transpose()?.unwrap_or_else(empty);
        let was_last = std::mem::replace(&mut root.sealed, day.max(self.state.sealed.sealed.unwrap_or(day)));
        let (sequence, sealed) = (self.state.sealed.root.saturating_add(1), root.sealed);
        let mut changes = Changes {
            sequence,
            sealed,
            broken_merged: new.broken_merged,
            outbox: Vec::new(),
            spares: new.spares,
            superseded: Vec::new(),
        };
        new.files.into_iter().try_for_each(|draft| self.add_spare_file(draft, &mut changes))?;

        // The month and the year that were the latest may be finished now.
        let touched: Vec<Day> = if was_last < day { vec![was_last, day] } else { vec![day] };
        self.renew(&mut root.years, &touched, &new.part, &mut changes)?;
        (root.years.sequence, root.horizon) = (sequence, root.horizon.max(new.horizon));
        for (machine, seen) in new.evidence.iter().chain(&self.evidence()) {
            root.evidence.entry(*machine).or_default().include(seen);
        }
        let mut own = self.written().position();
        own.open.retain(|&open, _| open > sealed);
        root.evidence.insert(me, Position { open: own.open, ..Position::default() });

        let ((bytes, file), name) = (root.encode(), Top::Root.file(me));
        changes.superseded.extend(self.state.root.map(|old| Spare::Kept(kept_name(&name, old.hash))));
        changes.outbox.push(self.keep(Draft::of(&self.shared, name, file.hash, &bytes)?)?);
        self.sync_kept()?;
        self.save_state(|state| {
            let Changes { outbox, spares, superseded, .. } = changes;
            // An earlier entry must not take away what this root names.
            let is_named = |spare: &Spare| {
                spares.contains(spare)
                    || matches!(spare, Spare::Replaced(old, _) if outbox.iter().any(|(new, _)| new == old))
            };
            state.expiring.retain(|earlier| !is_named(&earlier.file));
            state.expiring.extend(spares.into_iter().map(|file| Expiring {
                file,
                root: sequence,
                since: now,
            }));
            state.expiring.extend(superseded.into_iter().map(|file| Expiring {
                file,
                root: 0,
                since: Time(0),
            }));
            state.outbox.retain(|(earlier, _)| outbox.iter().all(|(name, _)| name != earlier));
            state.outbox.extend(outbox);
            (state.root, state.sealed) = (Some(file), root.position(file));
            change(state);
        })?;
        self.known(me).prints[Top::Root as usize] = None;
        Ok(())
    }

    /// Keeps a file that need not be kept once no peer is awaited.
    fn add_spare_file(&self, draft: Draft, changes: &mut Changes) -> Result<()> {
        if draft.name.ends_with(META) {
            return self.keep(draft).map(drop);
        }
        changes.spares.push(Spare::Kept(kept_name(&draft.name, draft.hash)));
        self.keep(draft).map(|file| changes.outbox.push(file))
    }

    /// Renews the parts of `parent` that hold the `touched` days, and says whether any has changed.
    fn renew(&self, parent: &mut Branch, touched: &[Day], new: &Part, changes: &mut Changes) -> Result<bool> {
        let (me, day) = (self.me(), new.period.first_day());
        let depth = match parent.period {
            Period::All => 1,
            Period::Year(_) => 2,
            _ => {
                let holds_it = parent.period.contains(day);
                if let Some(old) = parent.part(new.period).filter(|old| *old != new) {
                    changes
                        .superseded
                        .push(Spare::Kept(kept_name(&(old.period.index_file(me) + META), old.index.hash)));
                }
                holds_it.then(|| parent.set(*new));
                return Ok(holds_it);
            }
        };
        let within = touched.iter().filter(|&&day| parent.period.contains(day));
        let (mut periods, mut any): (Vec<_>, _) =
            (within.map(|&day| Period::down_to(day)[depth]).collect(), false);
        periods.dedup();
        for period in periods {
            let old = parent.part(period).copied();
            let mut branch = old
                .map(|part| self.shared.own_branch(&part))
                .transpose()?
                .unwrap_or_else(|| Branch::new(me, period));
            if self.renew(&mut branch, touched, new, changes)? | self.renew_merged(&mut branch, changes)? {
                branch.sequence = changes.sequence;
                let ((bytes, file), name) = (branch.encode(), period.index_file(me));
                changes.superseded.extend(old.map(|old| Spare::Kept(kept_name(&name, old.index.hash))));
                changes.outbox.push(self.keep(Draft::of(&self.shared, name, file.hash, &bytes)?)?);
                parent.set(branch.as_part(file));
                any = true;
            }
        }
        Ok(any)
    }

    /// Gives a finished period a merged table if it has none, or if most of the one that it has is dead.
    fn renew_merged(&self, branch: &mut Branch, changes: &mut Changes) -> Result<bool> {
        let records = branch.parts.iter().map(|part| part.records).fold(0, u64::saturating_add);
        let is_good = |merged: MergedRef| {
            records >= merged.records.div_ceil(2) && changes.broken_merged != Some(branch.period)
        };
        if branch.period.contains(changes.sealed) || branch.merged.is_some_and(is_good) {
            return Ok(false);
        }
        let (draft, merged) = match self
            .shared
            .own_days(branch)
            .and_then(|days| build_merged(&self.shared, branch.period, &days))
        {
            // An old index that is damaged must not stop new days from being sealed. Readers can do without the table.
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Pending) => {
                return Ok(false);
            }
            built => built?,
        };
        let replaced = branch.merged.replace(merged).filter(|old| old.file != merged.file);
        changes.spares.extend(
            replaced.map(|old| {
                Spare::Replaced(branch.period.merged_file(self.me(), old.file.hash), old.file.bytes)
            }),
        );
        self.add_spare_file(draft, changes).map(|()| true)
    }
}
