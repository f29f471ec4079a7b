//! Lookups over every machine, newest first, skipping periods by version, merged table and Bloom filter.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use leaflog_format::index::{Branch, DayIndex, Hit, MergedTable, Part, Place};
use leaflog_format::{Day, EntryName, Hash, Kind, MachineId, NodePath, PathRef, Period, Version};

use super::bundles::{Needed, OpenBundle, bundle_ids};
use super::day::{Found, IndexedDay};
use super::files::IndexBytes;
use super::{Archive, Moment};
use crate::errand;
use crate::error::{Error, Result};
use crate::folder::{Visit, Visitor, walk};
use crate::identity::gone;
use crate::problem::Problem;
use crate::tree::KeyRange;

type IndexRows<T> = Result<Vec<T>, Problem>;
type TakeRows<'a, T> = dyn FnMut(&IndexedDay, Vec<T>) -> Result<(), Halt> + 'a;
type DaysToAsk<'a> = dyn Fn(&MergedTable<IndexBytes>, &Part) -> Option<Vec<Day>> + 'a;

/// One question to the indexes.
pub(super) struct Search<'a, T> {
    /// Periods whose versions are all below this are skipped. It may rise as the search goes on.
    pub floor: &'a Cell<Version>,
    /// The days of a finished period that have to be asked; `None` for all of them.
    pub days: &'a DaysToAsk<'a>,
    /// Looks the question up in one day's index.
    pub rows: &'a dyn Fn(&DayIndex<IndexBytes>) -> IndexRows<T>,
    /// Is given what `rows` has found in each day.
    pub take: &'a mut TakeRows<'a, T>,
}

/// Why a search has ended early.
pub(super) enum Halt {
    /// An index or a log has failed, which leaves a gap.
    File(Problem),
    /// Anything else has, such as whoever is given the records.
    Other(Error),
}

impl From<Problem> for Halt {
    fn from(problem: Problem) -> Self {
        Halt::File(problem)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Halt::Other(error)
    }
}

impl<T> Search<'_, T> {
    fn may_skip(&self, part: &Part) -> bool {
        part.records == 0 || part.max_version < self.floor.get()
    }
}

/// Where the records of one register can be: in rows of their own, or in bundles.
struct Register<'p> {
    path: PathRef<'p>,
    id: Hash,
    bundle_ids: Vec<Hash>,
}

impl<'p> Register<'p> {
    /// The register at `path` for which records of this kind compete.
    fn of(path: PathRef<'p>, kind: Kind) -> Self {
        let address = path.address();
        let id = if kind == Kind::Clear { address.clear_id() } else { address.id() };
        let may_be_bundled = kind != Kind::Clear && path.entry_name().is_none();
        Self { path, id, bundle_ids: if may_be_bundled { bundle_ids(path) } else { Vec::new() } }
    }

    fn rows(&self, index: &DayIndex<IndexBytes>) -> IndexRows<(Hash, Hit)> {
        let mut rows = bundle_rows(index, &self.bundle_ids)?;
        rows.extend(index.by_id(self.id)?.into_iter().map(|hit| (self.id, hit)));
        Ok(rows)
    }
}

/// The rows of one day that lead to children of a path.
struct RowsOfChildren {
    /// The records at or beneath a child.
    beneath: Vec<Place>,
    /// The bundles at or above the parent, each with the ID under which it is listed.
    above: Vec<(Hash, Hit)>,
}

/// Is given a child, and a record at or beneath it.
pub(super) type ChildVisitor<'v> = dyn FnMut(PathRef, Found) -> Result<()> + 'v;

/// The rows of the bundles that have any of these IDs, each with its ID.
fn bundle_rows(index: &DayIndex<IndexBytes>, ids: &[Hash]) -> IndexRows<(Hash, Hit)> {
    let mut rows = Vec::new();
    for &id in ids.iter().filter(|_| index.may_have_bundles) {
        rows.extend(index.by_id(id)?.into_iter().map(|hit| (id, hit)));
    }
    Ok(rows)
}

/// Adds to `days` those that have a bundle with any of these IDs. It is `None` if the table cannot be read.
fn with_days_of_bundles(
    table: &MergedTable<IndexBytes>,
    ids: &[Hash],
    mut days: Vec<Day>,
) -> Option<Vec<Day>> {
    for &id in ids {
        days.extend(table.days_of_node(id).ok()?);
    }
    days.sort();
    days.dedup();
    Some(days)
}

/// Puts a question to the sealed days of one machine.
struct TreeSearch<'a, 's, T> {
    archive: &'a Archive,
    search: &'a mut Search<'s, T>,
}

impl<T> Visitor for TreeSearch<'_, '_, T> {
    fn branch(&mut self, machine: MachineId, part: &Part) -> Result<Visit> {
        if self.search.may_skip(part) {
            return Ok(Visit::Done);
        }
        let Some(branch) = self.archive.branch(machine, part) else { return Ok(Visit::Gap) };
        let is_settled = self.archive.search_merged(&branch, part, self.search)?;
        Ok(if is_settled { Visit::Done } else { Visit::Enter(branch) })
    }

    fn day(&mut self, machine: MachineId, part: &Part) -> Result<bool> {
        Ok(self.search.may_skip(part) || self.archive.search_day(machine, part, self.search)?)
    }
}

impl Archive {
    pub(super) fn search<T>(&self, mut search: Search<T>) -> Result<()> {
        for (&id, machine) in &self.machines {
            for day in machine.open.iter().rev().filter(|day| day.max_version >= search.floor.get()) {
                let rows = (search.rows)(&day.index).map_err(Into::into);
                let outcome = rows.and_then(|rows| (search.take)(day, rows));
                outcome.map_err(|halt| self.error_of(id, halt))?;
            }
        }
        for (_, root) in self.roots() {
            walk(&root.years, &mut TreeSearch { archive: self, search: &mut search })?;
        }
        Ok(())
    }

    /// The error for a search of this machine's files that has ended early.
    fn error_of(&self, machine: MachineId, halt: Halt) -> Error {
        match halt {
            Halt::File(problem) => {
                self.sealed.note_gap(machine, Period::All);
                problem.into()
            }
            Halt::Other(error) => error,
        }
    }

    /// Asks only the days that a period's merged table names, and says whether that has settled the period. It has not
    /// if one of those days is not whole: the next best record may then be in any other day, and leaving it out could
    /// show part of its batch.
    fn search_merged<T>(&self, branch: &Branch, part: &Part, search: &mut Search<T>) -> Result<bool> {
        let Some(days) = self.merged(branch).and_then(|table| (search.days)(&table, part)) else {
            return Ok(false);
        };
        for day in days.into_iter().rev() {
            match self.part_of(branch.machine, day) {
                Some(part) if self.search_day(branch.machine, &part, search)? => {}
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Asks one sealed day, and says whether its answer was whole.
    fn search_day<T>(&self, machine: MachineId, part: &Part, search: &mut Search<T>) -> Result<bool> {
        errand::check()?;
        self.ask_day(machine, part, search).map_err(|halt| self.error_of(machine, halt))
    }

    fn ask_day<T>(&self, machine: MachineId, part: &Part, search: &mut Search<T>) -> Result<bool, Halt> {
        let Some(day) = self.day(machine, part)? else { return Ok(false) };
        let rows = (search.rows)(&day.index)?;
        if rows.is_empty() {
            return Ok(true);
        }
        let Some(partial) = self.partial_index(&day)? else {
            (search.take)(&day, rows)?;
            return Ok(true);
        };
        (search.take)(&partial, (search.rows)(&partial.index)?)?;
        Ok(false)
    }

    /// The bundle that a row leads to, unless it is known to have nothing that is `needed`.
    fn bundle(
        &self,
        day: &IndexedDay,
        id: Hash,
        hit: Hit,
        needed: Needed,
    ) -> Result<Option<Arc<OpenBundle>>, Problem> {
        let row = (day.log(hit.log())?.id, hit);
        self.bundles.open_for(needed, row, || day.read_hit(&self.files, id, hit))
    }

    /// The record of `register` that one of its rows leads to. A bundle may hold none.
    fn read_row(
        &self,
        day: &IndexedDay,
        register: &Register,
        (id, hit): (Hash, Hit),
    ) -> Result<Option<Found>, Problem> {
        let found = if id == register.id {
            Some(day.read_hit(&self.files, id, hit)?)
        } else {
            self.bundle(day, id, hit, Needed::At(register.path))?.and_then(|bundle| bundle.at(register.path))
        };
        Ok(found.filter(|found| !self.is_purged(found)))
    }

    /// The record that wins a path's content register or, for [`Kind::Clear`], its other one. With `at`, it is the record
    /// that won at that moment.
    pub fn winner(&self, path: PathRef, kind: Kind, at: Option<Moment>) -> Result<Option<Found>> {
        self.winner_in(&Register::of(path, kind), at)
    }

    /// The container or the tombstone that wins for the entry with this ID.
    pub fn winner_of_entry(&self, id: Hash) -> Result<Option<Found>> {
        // No bundle holds either, so the path is not needed.
        self.winner_in(&Register { path: NodePath::root().as_ref(), id, bundle_ids: Vec::new() }, None)
    }

    fn winner_in(&self, register: &Register, at: Option<Moment>) -> Result<Option<Found>> {
        let floor = Cell::new(Version(0));
        let mut best = None::<Found>;
        // A merged table names only the day of a register's last single record in the period. For a moment within the
        // period, it can therefore tell only that there is no such record at all.
        let days = |table: &MergedTable<_>, part: &Part| {
            let is_over = at.is_none_or(|at| at.is_after_all(part.max_version));
            let days = table.days_of_node(register.id).ok().filter(|days| is_over || days.is_empty())?;
            with_days_of_bundles(table, &register.bundle_ids, days)
        };
        let mut take = |day: &IndexedDay, mut rows: Vec<(Hash, Hit)>| {
            rows.sort_by_key(|(_, hit)| Reverse(hit.version()));
            for row in rows.into_iter().take_while(|(_, hit)| hit.version() >= floor.get()) {
                let Some(found) = self.read_row(day, register, row)? else { continue };
                if found.counts_at(at) && best.as_ref().is_none_or(|best| found.rank_against(best).is_gt()) {
                    floor.set(found.cell.version);
                    best = Some(found);
                }
            }
            Ok(())
        };
        self.search(Search {
            floor: &floor,
            days: &days,
            rows: &|index| register.rows(index),
            take: &mut take,
        })?;
        Ok(best)
    }

    /// Every record of a path's content register or, for [`Kind::Clear`], of its other one. Oldest first.
    pub fn register(&self, path: PathRef, kind: Kind) -> Result<Vec<Found>> {
        let mut all = self.logged(path, kind)?;
        all.extend(self.cached_winner(path, kind)?);
        Found::sort_distinct(&mut all);
        Ok(all)
    }

    /// Those of them that are in a log, in any order and with every copy.
    pub fn logged(&self, path: PathRef, kind: Kind) -> Result<Vec<Found>> {
        let register = Register::of(path, kind);
        let mut all = Vec::new();
        self.search(Search {
            floor: &Cell::default(),
            days: &|table, _| {
                let days = table.days_of_node(register.id).ok().filter(Vec::is_empty)?;
                with_days_of_bundles(table, &register.bundle_ids, days)
            },
            rows: &|index| register.rows(index),
            take: &mut |day, rows| {
                for row in rows {
                    all.extend(self.read_row(day, &register, row)?);
                }
                Ok(())
            },
        })?;
        Ok(all)
    }

    /// Visits every record of a child of `parent`, and at least one beneath each child that has none.
    /// A record may be visited twice. One that [is purged](Self::is_purged) is visited too, since it may stand for others.
    pub fn beneath(&self, parent: PathRef, visit: &mut ChildVisitor) -> Result<()> {
        self.beneath_within(parent, &RefCell::default(), visit)
    }

    /// The same for the children whose keys are `wanted`. The visitor may narrow that range as the search goes on.
    pub(super) fn beneath_within(
        &self,
        parent: PathRef,
        wanted: &RefCell<KeyRange>,
        visit: &mut ChildVisitor,
    ) -> Result<()> {
        let id = parent.address().id();
        let bundle_ids = bundle_ids(parent);
        let is_wanted_key = |key: &[u8]| wanted.borrow().contains(key);
        let is_wanted = |path: PathRef| parent.key_towards(path).is_some_and(is_wanted_key);
        let mut visit_child_of = |found: Found| {
            let path = found.path.as_ref();
            let child = path.descent().find(|at| at.bytes().len() > parent.bytes().len());
            match child.filter(|_| is_wanted(path)).map(PathRef::to_path) {
                Some(child) => visit(child.as_ref(), found).map_err(Halt::Other),
                None => Ok(()),
            }
        };
        self.search(Search {
            floor: &Cell::default(),
            days: &|table, _| with_days_of_bundles(table, &bundle_ids, table.days_of_parent(id).ok()?),
            rows: &|index| {
                let (beneath, above) = (index.by_parent(id)?, bundle_rows(index, &bundle_ids)?);
                let is_empty = beneath.is_empty() && above.is_empty();
                Ok(Vec::from_iter((!is_empty).then_some(RowsOfChildren { beneath, above })))
            },
            take: &mut |day, rows| {
                for RowsOfChildren { mut beneath, above } in rows {
                    // Keys are often written in their order. Those that are wanted first then come first, and narrow the range.
                    beneath
                        .sort_unstable_by_key(|place| u64::from(place.log) << 32 | u64::from(place.record));
                    if wanted.borrow().reverse {
                        beneath.reverse();
                    }
                    day.read_each(&self.files, &beneath, is_wanted, |found| {
                        visit_child_of(found.first_single())
                    })?;
                    for (id, hit) in above {
                        if let Some(bundle) = self.bundle(day, id, hit, Needed::Beneath(parent))? {
                            bundle.children(parent, is_wanted_key).try_for_each(&mut visit_child_of)?;
                        }
                    }
                }
                Ok(())
            },
        })?;
        let still_wanted = wanted.borrow().clone();
        self.cached_children(parent, &still_wanted, &mut |child, found| {
            if is_wanted(child) { visit(child, found) } else { Ok(()) }
        })
    }

    /// Visits every record that has this version, some perhaps twice. No table is sorted by version, so it goes through all
    /// the rows of each day that reaches that version.
    pub fn with_version(&self, version: Version, visit: &mut dyn FnMut(Found)) -> Result<()> {
        self.search(Search {
            floor: &Cell::new(version),
            days: &|_, _| None,
            rows: &|index| index.hits().filter_ok(|(_, hit)| hit.version() == version).collect(),
            take: &mut |day, rows| {
                for (id, hit) in rows {
                    let singles = day.read_hit(&self.files, id, hit)?.singles();
                    singles.into_iter().filter(|found| !self.is_purged(found)).for_each(&mut *visit);
                }
                Ok(())
            },
        })
    }

    /// Every link to `entry`, and every container that it owns, live or not.
    pub(super) fn pointing_at(&self, entry: PathRef) -> Result<Vec<Found>> {
        let id = entry.address().id();
        let mut all = Vec::new();
        self.search(Search {
            floor: &Cell::default(),
            days: &|_, _| None,
            rows: &|index| index.by_target(id),
            take: &mut |day, places| {
                for place in places {
                    all.push(day.read(&self.files, place)?);
                }
                Ok(())
            },
        })?;
        Ok(all)
    }

    /// Whether a rewritten index of the entry's birth day does not list it.
    pub(super) fn is_gone(&self, entry: PathRef, name: EntryName) -> Result<bool> {
        if self.is_cached_entry(entry, name)? {
            return Ok(false);
        }
        for (machine, _) in self.roots().filter(|(id, _)| id.creator() == name.creator()) {
            let Some(part) = self.part_of(machine, name.born()) else { continue };
            let Some(day) = self.day(machine, &part)? else { continue };
            let is_gone = gone::is_gone_by(&day.index, entry);
            if self.sealed.note_gap_if_failed(machine, part.period, is_gone)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
