//! Puts a day's new index into this machine's tree. Its month, its year and the root get new versions, and a period
//! that is finished gets its merged table.

use std::collections::BTreeMap;

use leaflog_format::index::{Branch, DayMeta, MergedRef, Part, Root};
use leaflog_format::{Day, Hash, MachineId, Period, Position, Time};

use super::Writer;
use super::build::build_merged;
use super::state::{Expiring, Spare, State};
use super::tables::{BuiltTable, LargeTables, QUICKLY_MERGED_RECORDS, needs_table, records_in};
use crate::error::{Error, Result};
use crate::folder::{LOG_LIST, NewFile, TopFile, private_name};
use crate::shared::Shared;

/// How far each other machine had been read.
pub(crate) type Evidence = BTreeMap<MachineId, Position>;

/// A new revision of a day.
pub(crate) struct NewDay {
    pub part: Part,
    /// Its new logs, and last its index.
    pub files: Vec<NewFile>,
    /// What it makes unneeded.
    pub spares: Vec<Spare>,
    /// Damaged files that it replaces. They are never deleted.
    pub spared: Vec<String>,
    /// The latest time at which anything that it drops became garbage.
    pub horizon: Time,
    /// What had been read when that was decided.
    pub evidence: Evidence,
    /// A period that holds it, whose merged table has to be built again.
    pub broken_merged: Option<Period>,
    /// The merged table of a period that holds it, if that has been built ahead.
    pub built_table: Option<BuiltTable>,
}

impl NewDay {
    pub fn of(part: Part, files: Vec<NewFile>) -> Self {
        Self {
            part,
            files,
            spares: Vec::new(),
            spared: Vec::new(),
            horizon: Time(0),
            evidence: Evidence::new(),
            broken_merged: None,
            built_table: None,
        }
    }
}

/// Collects the files of a new root, and gives each its private copy.
struct NewRoot<'a> {
    shared: &'a Shared,
    sequence: u64,
    last_sealed_day: Day,
    /// The day's new index.
    part: Part,
    broken_merged: Option<Period>,
    built_table: Option<BuiltTable>,
    large_tables: LargeTables,
    /// A day of each period whose table it goes without for now.
    tables_put_off: Vec<Day>,
    /// The files to publish, leaves first.
    outbox: Vec<(String, Hash)>,
    /// What goes once no peer is awaited for this root.
    spares: Vec<Spare>,
    /// Private copies of earlier versions, which can go at once.
    superseded: Vec<Spare>,
}

impl NewRoot<'_> {
    /// Adds a file whose private copy stays for as long as the tree names it.
    fn add_lasting(&mut self, file: NewFile) -> Result<()> {
        if !file.name.ends_with(LOG_LIST) {
            self.outbox.push((file.name.clone(), file.hash));
        }
        self.shared.own_files.keep(file)
    }

    /// Adds a log, a day's index or a merged table, whose private copy goes once no peer is awaited.
    fn add(&mut self, file: NewFile) -> Result<()> {
        if !file.name.ends_with(LOG_LIST) {
            self.spares.push(Spare::PrivateCopy(private_name(&file.name, file.hash)));
        }
        self.add_lasting(file)
    }

    fn supersede(&mut self, name: &str, hash: Hash) {
        self.superseded.push(Spare::PrivateCopy(private_name(name, hash)));
    }

    /// Renews the parts of `parent` that hold the `touched` days, and says whether any has changed.
    fn renew(&mut self, parent: &mut Branch, touched: &[Day]) -> Result<bool> {
        let depth = match parent.period {
            Period::All => 1,
            Period::Year(_) => 2,
            _ => return Ok(self.set_day(parent)),
        };
        let within = touched.iter().filter(|&&day| parent.period.contains(day));
        let mut periods: Vec<_> = within.map(|&day| Period::down_to(day)[depth]).collect();
        periods.dedup();
        let mut has_changed = false;
        for period in periods {
            let old = parent.part(period).copied();
            let mut branch = match &old {
                Some(part) => self.shared.own_files.branch(part)?,
                None => Branch::new(parent.machine, period),
            };
            let has_new_parts = self.renew(&mut branch, touched)?;
            let has_new_table = self.renew_merged(&mut branch)?;
            if has_new_parts || has_new_table {
                branch.sequence = self.sequence;
                let (bytes, file) = branch.encode();
                let name = period.index_file(parent.machine);
                if let Some(old) = old {
                    self.supersede(&name, old.index.hash);
                }
                self.add_lasting(self.shared.own_files.write_bytes(name, file.hash, &bytes)?)?;
                parent.set(branch.as_part(file));
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    /// Lists the new index in `month`, and says whether that is its month.
    fn set_day(&mut self, month: &mut Branch) -> bool {
        if !month.period.contains(self.part.period.first_day()) {
            return false;
        }
        if let Some(old) = month.part(self.part.period).filter(|old| **old != self.part) {
            self.supersede(&(old.period.index_file(month.machine) + LOG_LIST), old.index.hash);
        }
        month.set(self.part);
        true
    }

    /// Gives a finished period a merged table if it has none, or if most of the one that it has is dead.
    fn renew_merged(&mut self, branch: &mut Branch) -> Result<bool> {
        let is_broken =
            self.broken_merged == Some(branch.period) && !branch.period.contains(self.last_sealed_day);
        if !is_broken && !needs_table(branch, self.last_sealed_day) {
            return Ok(false);
        }
        let may_wait = !is_broken
            && self.large_tables == LargeTables::Later
            && records_in(branch) > QUICKLY_MERGED_RECORDS;
        let built =
            self.shared.own_files.days(branch).and_then(|days| self.table_of(branch.period, &days, may_wait));
        let (file, merged) = match built {
            // An old index that is damaged must not stop new days from being sealed. Readers can do without the table.
            Err(error) if error.is_about_a_file() => return Ok(false),
            Err(error) => return Err(error),
            Ok(None) => return Ok(false),
            Ok(Some(table)) => table,
        };
        if let Some(old) = branch.merged.replace(merged).filter(|old| old.file != merged.file) {
            let name = self.shared.folder.merged_file(branch.period, branch.machine, old.file.hash);
            self.spares.push(Spare::Replaced(name, old.file.bytes));
        }
        self.add(file)?;
        Ok(true)
    }

    /// The merged table of a period that has these days, unless it has to be built and `may_wait`.
    fn table_of(
        &mut self,
        period: Period,
        days: &[Part],
        may_wait: bool,
    ) -> Result<Option<(NewFile, MergedRef)>> {
        if let Some(built) = self.built_table.take_if(|built| built.period == period && built.days == days) {
            return Ok(Some((built.file, built.merged)));
        }
        if may_wait {
            self.tables_put_off.extend(days.last().map(|last| last.period.first_day()));
            return Ok(None);
        }
        build_merged(self.shared, period, days).map(Some)
    }

    /// Enters its files in the state.
    fn enter(self, state: &mut State, now: Time) {
        let Self { outbox, spares, superseded, sequence, tables_put_off, .. } = self;
        state.tables_due.extend(tables_put_off);
        // An earlier entry must not take away what this root names.
        let is_published = |name: &str| outbox.iter().any(|(new, _)| new == name);
        let is_named = |spare: &Spare| {
            spares.contains(spare) || matches!(spare, Spare::Replaced(old, _) if is_published(old))
        };
        state.expiring.retain(|earlier| !is_named(&earlier.file));
        state.outbox.retain(|(earlier, _)| !is_published(earlier));
        state.expiring.extend(spares.into_iter().map(|file| Expiring { file, root: sequence, since: now }));
        state.expiring.extend(superseded.into_iter().map(|file| Expiring { file, root: 0, since: Time(0) }));
        state.outbox.extend(outbox);
    }
}

impl Writer {
    /// How one of this machine's sealed days is listed in its month.
    pub fn sealed_part(&self, day: Day) -> Result<Part> {
        let own = &self.shared.own_files;
        let part = match self.state.root {
            Some(file) => own.part_of(&own.root(file)?, day)?,
            None => None,
        };
        part.ok_or_else(|| Error::refused(format_args!("{day} is not a sealed day of this machine")))
    }

    /// The same, with the day's revision and its list of logs.
    pub fn sealed_day(&self, day: Day) -> Result<(Part, DayMeta)> {
        let part = self.sealed_part(day)?;
        Ok((part, self.shared.own_files.day_meta(&part)?))
    }

    /// Makes a day's new revision part of this machine's tree, durably. The next delivery publishes it.
    pub fn add_day(&mut self, new: NewDay, evidence: Evidence, large_tables: LargeTables) -> Result<()> {
        self.add_day_and(new, evidence, large_tables, |_| ())
    }

    /// The same, together with a `change` to the state.
    pub(super) fn add_day_and(
        &mut self,
        new: NewDay,
        evidence: Evidence,
        large_tables: LargeTables,
        change: impl FnOnce(&mut State),
    ) -> Result<()> {
        let shared = self.shared.clone();
        let me = self.me();
        let day = new.part.period.first_day();
        let mut root = match self.state.root {
            Some(file) => shared.own_files.root(file)?,
            None => Root {
                years: Branch::new(me, Period::All),
                sealed: day,
                horizon: Time(0),
                evidence: Evidence::new(),
            },
        };
        // A later day may finish the month and the year that were the latest so far.
        let touched = if root.sealed < day { vec![root.sealed, day] } else { vec![day] };
        root.sealed = day.max(self.state.sealed.sealed.unwrap_or(day));
        let mut files = NewRoot {
            shared: &shared,
            sequence: self.state.sealed.root.saturating_add(1),
            last_sealed_day: root.sealed,
            part: new.part,
            broken_merged: new.broken_merged,
            built_table: new.built_table,
            large_tables,
            tables_put_off: Vec::new(),
            outbox: Vec::new(),
            spares: new.spares,
            superseded: Vec::new(),
        };
        new.files.into_iter().try_for_each(|file| files.add(file))?;
        files.renew(&mut root.years, &touched)?;

        root.years.sequence = files.sequence;
        root.horizon = root.horizon.max(new.horizon);
        for (machine, seen) in new.evidence.iter().chain(&evidence) {
            root.evidence.entry(*machine).or_default().include(seen);
        }
        let mut own_open_logs = self.written().position().open;
        own_open_logs.retain(|&open, _| open > root.sealed);
        root.evidence.insert(me, Position { open: own_open_logs, ..Position::default() });

        let (bytes, file) = root.encode();
        let name = TopFile::Root.file(me);
        if let Some(old) = self.state.root {
            files.supersede(&name, old.hash);
        }
        files.add_lasting(shared.own_files.write_bytes(name, file.hash, &bytes)?)?;
        shared.own_files.sync_copies()?;
        let now = self.now();
        self.save_state(|state| {
            files.enter(state, now);
            state.spared.extend(new.spared);
            state.root = Some(file);
            state.sealed = root.position(file);
            change(state);
        })
    }
}
