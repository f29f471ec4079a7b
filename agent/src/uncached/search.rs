//! Lookups over every machine, newest first, skipping periods by version, merged table and Bloom filter.

use std::cell::Cell;
use std::cmp::Reverse;

use leaflog_format::index::{Branch, DayIndex, Hit, MergedTable, Part};
use leaflog_format::{Day, EntryName, Hash, Kind, MachineId, PathRef, Period, Version};

use super::day::{Found, IndexedDay};
use super::files::IndexBytes;
use super::{Archive, Moment};
use crate::errand;
use crate::error::Result;
use crate::folder::{Visit, Visitor, walk};
use crate::identity::gone;
use crate::problem::Problem;

type IndexRows<T> = Result<Vec<T>, Problem>;
type DaysToAsk<'a> = dyn Fn(&MergedTable<IndexBytes>, &Part) -> Option<Vec<Day>> + 'a;

/// One question to the indexes.
struct Search<'a, T> {
    /// Periods whose versions are all below this are skipped. It may rise as the search goes on.
    floor: &'a Cell<Version>,
    /// The days of a finished period that have to be asked; `None` for all of them.
    days: &'a DaysToAsk<'a>,
    /// Looks the question up in one day's index.
    rows: &'a dyn Fn(&DayIndex<IndexBytes>) -> IndexRows<T>,
    /// Is given what `rows` has found in each day.
    take: &'a mut dyn FnMut(&IndexedDay, Vec<T>) -> Result<()>,
}

impl<T> Search<'_, T> {
    fn may_skip(&self, part: &Part) -> bool {
        part.records == 0 || part.max_version < self.floor.get()
    }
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
    fn search<T>(&self, mut search: Search<T>) -> Result<()> {
        for (&id, machine) in &self.machines {
            for day in machine.open.iter().rev().filter(|day| day.max_version >= search.floor.get()) {
                let rows = (search.rows)(&day.index).map_err(Into::into);
                let outcome = rows.and_then(|rows| (search.take)(day, rows));
                self.sealed.note_gap_if_failed(id, Period::All, outcome)?;
            }
        }
        for (id, root) in self.roots() {
            let outcome = walk(&root.years, &mut TreeSearch { archive: self, search: &mut search });
            self.sealed.note_gap_if_failed(id, Period::All, outcome)?;
        }
        Ok(())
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

    /// The record that wins the register `id`, or that did at some moment.
    pub fn winner(&self, id: Hash, at: Option<Moment>) -> Result<Option<Found>> {
        let floor = Cell::new(Version(0));
        let mut best = None::<Found>;
        // A merged table names only the day of a register's last record in the period. For a moment within the period, it
        // can therefore tell only that there is no record at all.
        let days = |table: &MergedTable<_>, part: &Part| {
            let is_over = at.is_none_or(|at| at.is_after_all(part.max_version));
            table.days_of_node(id).ok().filter(|days| is_over || days.is_empty())
        };
        let mut take = |day: &IndexedDay, mut hits: Vec<Hit>| {
            hits.sort_by_key(|hit| Reverse(hit.version()));
            for hit in hits.into_iter().take_while(|hit| hit.version() >= floor.get()) {
                let found = day.read_hit(&self.files, id, hit)?;
                if found.counts_at(at)
                    && best.as_ref().is_none_or(|best| best.cell.rank() < found.cell.rank())
                {
                    floor.set(found.cell.version);
                    best = Some(found);
                }
            }
            Ok(())
        };
        self.search(Search { floor: &floor, days: &days, rows: &|index| index.by_id(id), take: &mut take })?;
        Ok(best)
    }

    /// Every record of a path's content register or, for [`Kind::Clear`], of its other one. Oldest first.
    pub fn register(&self, path: PathRef, kind: Kind) -> Result<Vec<Found>> {
        let address = path.address();
        let mut all = Vec::new();
        let id = if kind == Kind::Clear { address.clear_id() } else { address.id() };
        self.search(Search {
            floor: &Cell::default(),
            days: &|table, _| table.days_of_node(id).ok().filter(Vec::is_empty),
            rows: &|index| index.by_id(id),
            take: &mut |day, hits| {
                for hit in hits {
                    all.push(day.read_hit(&self.files, id, hit)?);
                }
                Ok(())
            },
        })?;
        all.extend(self.cached_winner(path, kind)?);
        Found::sort_distinct(&mut all);
        Ok(all)
    }

    /// Visits every record of a child of `parent`, and at least one beneath each child that has none.
    /// A record may be visited twice.
    pub fn beneath(&self, parent: PathRef, visit: &mut dyn FnMut(PathRef, Found)) -> Result<()> {
        let id = parent.address().id();
        let depth = parent.depth();
        self.search(Search {
            floor: &Cell::default(),
            days: &|table, _| table.days_of_parent(id).ok(),
            rows: &|index| index.by_parent(id),
            take: &mut |day, mut places| {
                places.sort_unstable();
                for place in places {
                    let found = day.read(&self.files, place)?;
                    let path = found.path.as_ref();
                    let child = path.descent().nth(depth + 1).filter(|_| parent.contains(path));
                    if let Some(child) = child.map(PathRef::to_path) {
                        visit(child.as_ref(), found);
                    }
                }
                Ok(())
            },
        })?;
        self.cached_children(parent, visit)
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
